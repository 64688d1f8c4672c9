#include "proto/completion.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/log.h"

/* A queue starts no larger than this whatever was asked, because it grows when it has to. */
#define FIRST_CAPACITY_MAX 1024
#define FIRST_CAPACITY_MIN 64

const struct mv_sink mv_silence;

int mv_queue_init(struct mv_queue *queue, size_t capacity)
{
	*queue = (struct mv_queue){.capacity = FIRST_CAPACITY_MIN, .bell = -1};
	while (queue->capacity < mv_min(capacity, FIRST_CAPACITY_MAX))
		queue->capacity *= 2;
	queue->ring = calloc(queue->capacity, sizeof(*queue->ring));
	return queue->ring ? 0 : -FI_ENOMEM;
}

void mv_queue_fini(struct mv_queue *queue)
{
	for (struct mv_completion *oldest; (oldest = mv_queue_peek(queue)); queue->head++)
		free(oldest->failure);
	free(queue->ring);
}

void mv_bell_ring(int *bell)
{
	if (*bell >= 0)
		eventfd_write(*bell, 1);
	*bell = -1;
}

void mv_counter_notify(struct mv_counter *counter)
{
	mv_bell_ring(&counter->bell);
	if (counter->changed_list)
		mv_list_join(counter->changed_list, &counter->changed_entry);
}

static void overrun(struct mv_queue *queue)
{
	if (!queue->overrun)
		mv_say("out of memory: a completion queue has lost an entry");
	queue->overrun = true;
	mv_bell_ring(&queue->bell);
}

/* Doubles a full ring. Both halves then hold each entry, so the indices need not change. */
static MV_NOINLINE bool grow(struct mv_queue *queue)
{
	struct mv_completion *ring = reallocarray(queue->ring, 2 * queue->capacity, sizeof(*ring));

	if (!ring) {
		overrun(queue);
		return false;
	}
	memcpy(ring + queue->capacity, ring, queue->capacity * sizeof(*ring));
	queue->ring = ring;
	queue->capacity *= 2;
	return true;
}

MV_INLINE struct mv_completion *extend(struct mv_queue *queue)
{
	if (mv_unlikely(queue->tail - queue->head == queue->capacity) && !grow(queue))
		return NULL;
	if (mv_unlikely(queue->bell >= 0))
		mv_bell_ring(&queue->bell);
	return &queue->ring[queue->tail++ & (queue->capacity - 1)];
}

struct fi_cq_tagged_entry *mv_queue_append(struct mv_queue *queue, fi_addr_t source)
{
	static struct fi_cq_tagged_entry lost;
	struct mv_completion *completion = extend(queue);

	if (mv_unlikely(!completion))
		return &lost;
	completion->source = source;
	completion->failure = NULL;
	return &completion->entry;
}

static void queue_failure(struct mv_queue *queue, const struct fi_cq_tagged_entry *entry,
			  struct mv_failure *failure)
{
	struct mv_completion *completion = extend(queue);

	queue->direct_end = queue->direct;
	if (completion)
		*completion = (struct mv_completion){*entry, FI_ADDR_NOTAVAIL, failure};
	else
		free(failure);
}

void mv_sink_fail(const struct mv_sink *sink, const struct fi_cq_tagged_entry *entry, int error,
		  size_t dropped, const char *text, const struct mv_name *sender)
{
	size_t text_size = strlen(text) + 1;
	struct mv_failure *failure;

	if (sink->counter) {
		sink->counter->failures++;
		mv_counter_notify(sink->counter);
	}
	if (!sink->queue)
		return;
	failure = malloc(sizeof(*failure) + text_size);
	if (!failure) {
		overrun(sink->queue);
		return;
	}
	*failure = (struct mv_failure){.error = error, .dropped = dropped};
	if (sender)
		failure->sender = *sender;
	memcpy(failure->text, text, text_size);
	queue_failure(sink->queue, entry, failure);
}
