/* The clock, and a binary heap of timers. */
#include <time.h>

#include "model.h"

uint64_t now;
/* An object has at most two, and the ports one each. The root is at 1. */
static struct timer *heap[2 * MAX_HANDLES + MAX_NODES * MAX_RAILS + 1];
static size_t size;

void clock_update(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = MAX(now + 1, time.tv_sec * 1000 * MILLISECOND + time.tv_nsec);
}

uint64_t after_timeout(uint64_t span)
{
	return now + span / settings.speedup;
}

static void put(struct timer *timer, size_t place)
{
	heap[place] = timer;
	timer->place = place;
}

static void settle(struct timer *timer, size_t place)
{
	for (; place > 1 && heap[place / 2]->due > timer->due; place /= 2)
		put(heap[place / 2], place);
	for (size_t child; (child = 2 * place) <= size; place = child) {
		child += child < size && heap[child + 1]->due < heap[child]->due;
		if (heap[child]->due >= timer->due)
			break;
		put(heap[child], place);
	}
	put(timer, place);
}

void timer_stop(struct timer *timer)
{
	size_t place = timer->place;

	if (!place)
		return;
	timer->place = 0;
	if (place != size--)
		settle(heap[size + 1], place);
}

void timer_set(struct timer *timer, uint64_t due)
{
	timer_stop(timer);
	if (due == NEVER)
		return;
	timer->due = due;
	settle(timer, ++size);
}

uint64_t timers_run(void)
{
	/* One that is set for `now` meanwhile waits for the next round, after the sockets. */
	uint64_t start = now;

	while (size && heap[1]->due <= start) {
		struct timer *timer = heap[1];

		timer_stop(timer);
		clock_update();
		timer->expire(timer);
	}
	return size ? heap[1]->due : NEVER;
}
