/*
 * An unmap is reported after the fact, when another thread may have reused the address. From
 * before the change until its event is read, though, mv_userfault_confirm gives MV_CHANGING for
 * every page. Events are read and passed on under one hold of the lock, so MV_CONFIRMED under the
 * lock proves that the watchers are up to date.
 *
 * A discard (MADV_DONTNEED) is reported before the fact, and its end is not reported at all. Pages
 * pinned in between would be stale for good, so they stay out of the caches for a while.
 *
 * Mappings are watched whole. To watch a part would split the mapping, which uses up the process's
 * limit and makes mremap fail. A watched mapping may grow, split or merge with no event, so the
 * monitor keeps no record of them: to unwatch, its thread scans the current list of mappings.
 *
 * The kernel reports nothing when shmat with SHM_REMAP replaces pages. The new mapping is not
 * watched, so confirmation fails, and regions in it are invalidated before it can be watched again.
 */
#include "mem/monitor.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/service.h"
#include "mem/timer.h"

#define DISCARDS 64
#define DISCARD_TIME (100 * MV_MILLISECOND)
/*
 * A watched mapping does not merge with new neighbours, so we add none once the process has used
 * half of the default vm.max_map_count. To count them is slow, and is done now and then.
 */
#define CROWD 32768
#define WATCHES_PER_CENSUS 64
/* Limits the rate of scans, each of which reads all mappings and walks the unwatched page tables.
 */
#define UNWATCH_DELAY (500 * MV_MILLISECOND)

struct discard {
	struct mv_range pages;
	uint64_t until;
};

static struct {
	/* Guards starting and stopping. Its holder may allocate; the thread never takes it. */
	pthread_mutex_t life;
	pthread_t thread;
	int events, stop, unwatch_timer;
	atomic_uint watches;
	atomic_bool crowded;

	pthread_mutex_t lock;
	struct mv_list watchers; /* changed under both locks */
	struct discard discards[DISCARDS];
	unsigned discard_count;
	bool unwatch_scheduled;
} monitor = {
	.life = PTHREAD_MUTEX_INITIALIZER,
	.events = -1,
	.stop = -1,
	.unwatch_timer = -1,
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.watchers = {&monitor.watchers, &monitor.watchers},
};

void mv_monitor_lock(void)
{
	pthread_mutex_lock(&monitor.lock);
}

void mv_monitor_unlock(void)
{
	pthread_mutex_unlock(&monitor.lock);
}

void mv_monitor_schedule_unwatch(void)
{
	if (!monitor.unwatch_scheduled)
		mv_timer_arm(monitor.unwatch_timer, UNWATCH_DELAY);
	monitor.unwatch_scheduled = true;
}

static void invalidate_range(struct mv_range range)
{
	mv_list_each(&monitor.watchers, struct mv_watcher, link, watcher)
		watcher->invalidate(watcher, range);
}

static void dispatch_event(const struct uffd_msg *event)
{
	struct mv_range pages = {event->arg.remove.start, event->arg.remove.end};

	if (event->event == UFFD_EVENT_REMAP) {
		uintptr_t from = event->arg.remap.from, to = event->arg.remap.to;

		/* The mapping stays watched, and would confirm a stale region at its destination.
		 */
		invalidate_range((struct mv_range){to, to + event->arg.remap.len});
		pages = (struct mv_range){from, from + event->arg.remap.len};
	}
	invalidate_range(pages);
	if (event->event == UFFD_EVENT_REMOVE)
		monitor.discards[monitor.discard_count++ % DISCARDS] =
			(struct discard){pages, mv_now() + DISCARD_TIME};
	else
		/* A moved mapping, or one side of a hole, may have no cached region. */
		mv_monitor_schedule_unwatch();
}

static void read_events(void)
{
	struct uffd_msg events[16];
	ssize_t size;

	mv_monitor_lock();
	/* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): it is non-blocking */
	size = read(monitor.events, events, sizeof(events));
	for (ssize_t i = 0; i < size / (ssize_t)sizeof(events[0]); i++)
		dispatch_event(&events[i]);
	mv_monitor_unlock();
}

/* Under the lock. */
static const struct mv_range *find_cached_region(struct mv_range range)
{
	mv_list_each(&monitor.watchers, struct mv_watcher, link, watcher) {
		const struct mv_range *pages = watcher->find_cached(watcher, range);

		if (pages)
			return pages;
	}
	return NULL;
}

/* Under the lock. */
static bool is_mapping_in_use(struct mv_range mapping)
{
	mv_list_each(&monitor.watchers, struct mv_watcher, link, watcher)
		if (mv_range_overlaps(watcher->pending, mapping))
			return true;
	return find_cached_region(mapping);
}

/* False if an unread event prevented it, in which case another scan follows. */
static bool try_unwatch_if_unused(struct mv_range mapping)
{
	bool done;

	mv_monitor_lock();
	done = is_mapping_in_use(mapping) || mv_userfault_try_unregister(monitor.events, mapping);
	if (!done)
		mv_monitor_schedule_unwatch();
	mv_monitor_unlock();
	return done;
}

static void unwatch_unused_mappings(void)
{
	struct mv_maps_reader reader;
	struct mv_mapping mapping;
	bool opened = mv_maps_open(&reader);

	mv_monitor_lock();
	mv_timer_disarm(monitor.unwatch_timer);
	monitor.unwatch_scheduled = false;
	if (!opened)
		mv_monitor_schedule_unwatch();
	mv_monitor_unlock();
	if (!opened)
		return;
	while (mv_maps_read(&reader, &mapping))
		if (mapping.private_anonymous && !try_unwatch_if_unused(mapping.range))
			read_events();
	mv_maps_close(&reader);
}

static void close_descriptor(int *descriptor)
{
	mv_fork_close(*descriptor);
	*descriptor = -1;
}

static void *run(void *)
{
	struct pollfd waits[] = {{monitor.events, POLLIN, 0},
				 {monitor.stop, POLLIN, 0},
				 {monitor.unwatch_timer, POLLIN, 0}};

	while (!waits[1].revents) {
		if (poll(waits, MV_COUNT(waits), -1) <= 0)
			continue;
		/* The application has closed our descriptor: nothing is confirmed again. */
		if (waits[0].revents & POLLNVAL)
			return NULL;
		if (waits[0].revents)
			read_events();
		if (waits[2].revents & POLLNVAL)
			waits[2].fd = -1;
		else if (waits[2].revents)
			unwatch_unused_mappings();
	}
	/* An exiting thread discards its stack, which may be part of a watched mapping. */
	mv_monitor_lock();
	if (!(waits[1].revents & POLLNVAL))
		close_descriptor(&monitor.events);
	mv_monitor_unlock();
	return NULL;
}

/* Returns 0 or an errno. */
static int open_descriptors(void)
{
	int events = mv_userfault_open();

	if (events < 0)
		return -events;
	monitor.events = events;
	monitor.unwatch_timer = mv_timer_open();
	if (monitor.unwatch_timer < 0)
		return errno;
	monitor.stop = mv_fork_claim(eventfd(0, EFD_CLOEXEC));
	return monitor.stop < 0 ? errno : 0;
}

static void close_descriptors(void)
{
	close_descriptor(&monitor.events);
	close_descriptor(&monitor.stop);
	close_descriptor(&monitor.unwatch_timer);
}

static bool start(void)
{
	int error = open_descriptors();

	monitor.unwatch_scheduled = false;
	monitor.watches = 0;
	memset(monitor.discards, 0, sizeof(monitor.discards));
	if (!error)
		error = -mv_thread_start(&monitor.thread, run, NULL, "mpiverbs-unmap");
	if (error) {
		mv_info("registrations are not cached: cannot monitor a userfaultfd: %s",
			strerror(error));
		close_descriptors();
	}
	return !error;
}

static void stop(void)
{
	eventfd_write(monitor.stop, 1);
	pthread_join(monitor.thread, NULL);
	close_descriptors();
}

/* Not the monitor's lock: fork goes on to take the allocator's, whose holder may be unmapping. */
static void before_fork(void)
{
	pthread_mutex_lock(&monitor.life);
}

static void after_fork_in_parent(void)
{
	mv_monitor_lock();
	mv_list_each(&monitor.watchers, struct mv_watcher, link, watcher)
		if (watcher->fears_fork)
			watcher->invalidate(watcher, (struct mv_range){0, UINTPTR_MAX});
	mv_monitor_unlock();
	pthread_mutex_unlock(&monitor.life);
}

static void after_fork_in_child(void)
{
	monitor.events = monitor.stop = monitor.unwatch_timer = -1;
	mv_list_init(&monitor.watchers);
	pthread_mutex_init(&monitor.lock, NULL);
	pthread_mutex_unlock(&monitor.life);
}

__attribute__((constructor)) static void follow_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

bool mv_monitor_join(struct mv_watcher *watcher)
{
	bool running;

	pthread_mutex_lock(&monitor.life);
	running = !mv_list_empty(&monitor.watchers) || start();
	if (running) {
		mv_monitor_lock();
		mv_list_append(&monitor.watchers, &watcher->link);
		mv_monitor_unlock();
	}
	pthread_mutex_unlock(&monitor.life);
	return running;
}

void mv_monitor_leave(struct mv_watcher *watcher)
{
	pthread_mutex_lock(&monitor.life);
	mv_monitor_lock();
	mv_list_unlink(&watcher->link);
	mv_monitor_schedule_unwatch();
	mv_monitor_unlock();
	if (mv_list_empty(&monitor.watchers))
		stop();
	pthread_mutex_unlock(&monitor.life);
}

/*
 * Under the lock. Invalidates the cached regions in `mapping` if it has replaced theirs, which no
 * confirmation could detect once it is watched. A mapping is watched whole or not at all, so one
 * region decides for all. False if an unread event leaves it undecided.
 */
static bool try_invalidate_replaced(struct mv_range mapping)
{
	const struct mv_range *cached = find_cached_region(mapping);
	enum mv_confirmation confirmation;
	uintptr_t start;

	if (!cached)
		return true;
	start = mv_max(cached->start, mapping.start);
	confirmation = mv_userfault_confirm(monitor.events,
					    (struct mv_range){start, start + getpagesize()});
	if (confirmation == MV_REPLACED)
		invalidate_range(mapping);
	return confirmation != MV_CHANGING;
}

/* Under the lock. */
static bool try_register_span(const struct mv_mapping_span *span)
{
	for (size_t i = 0; i < span->count; i++)
		if (!try_invalidate_replaced(mv_span_get_mapping(span, i)))
			return false;
	return mv_userfault_register(monitor.events,
				     (struct mv_range){span->bounds[0], span->bounds[span->count]});
}

bool mv_monitor_begin_watch(struct mv_watcher *watcher, struct mv_range pages,
			    struct mv_mapping_span *span, size_t *mappings_read)
{
	bool watched;

	if (monitor.watches++ % WATCHES_PER_CENSUS == 0)
		monitor.crowded = mv_mappings_exceed(CROWD);
	if (monitor.crowded || !mv_mappings_find_span(pages, span, mappings_read))
		return false;
	mv_monitor_lock();
	watched = try_register_span(span);
	if (watched)
		watcher->pending = pages;
	mv_monitor_unlock();
	return watched;
}

void mv_monitor_end_watch(struct mv_watcher *watcher)
{
	mv_monitor_lock();
	const struct mv_range *cached = watcher->find_cached(watcher, watcher->pending);

	if (!cached || cached->start > watcher->pending.start || cached->end < watcher->pending.end)
		mv_monitor_schedule_unwatch();
	watcher->pending = (struct mv_range){};
	mv_monitor_unlock();
}

/* The kernel confirms one mapping at a time. */
enum mv_confirmation mv_monitor_confirm(struct mv_range pages, const struct mv_mapping_span *span)
{
	enum mv_confirmation confirmation = MV_CONFIRMED;

	for (size_t i = 0; i < span->count && confirmation == MV_CONFIRMED; i++) {
		struct mv_range mapping = mv_span_get_mapping(span, i);

		if (mv_range_overlaps(mapping, pages))
			confirmation = mv_userfault_confirm(monitor.events,
							    mv_range_intersect(mapping, pages));
	}
	return confirmation;
}

bool mv_monitor_discarding(struct mv_range pages)
{
	uint64_t until = 0;

	for (size_t i = 0; i < DISCARDS; i++)
		if (mv_range_overlaps(monitor.discards[i].pages, pages))
			until = mv_max(until, monitor.discards[i].until);
	return until && mv_now() < until;
}
