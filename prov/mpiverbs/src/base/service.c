/*
 * The service thread. For each engine it is in one of two states.
 *
 * Watching: the application polls. The thread wakes each tick, sees that the count of progress
 * runs has moved, and asks the next run to do the timers. It takes the lock only for an event.
 * A wake-up takes the rank's core, so one that polls briskly keeps putting the alarm off instead.
 *
 * Parked: a tick passed with no run, or the application said that it blocks. The thread drives
 * the clients itself and sleeps on their descriptors, until the application enters again.
 *
 * Lock order: `lifecycle`, `service.mutex`, an engine's lock.
 */
#include "base/service.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/fork.h"
#include "base/settings.h"

#define REPRIEVES_MAX 4
/* Work done in one hold of an engine's lock. */
#define RUNS_MAX 64
#define EVENTS_MAX 64
#define NAP (50 * MV_MICROSECOND)

static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;

static struct {
	pthread_mutex_t mutex;
	struct mv_list engines;
	pthread_t thread;
	int epoll, bell;
	bool running;
} service = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void mv_nap(void)
{
	struct timespec nap = mv_timespec(NAP);

	nanosleep(&nap, NULL);
}

void mv_service_wake(void)
{
	eventfd_write(service.bell, 1);
}

/* One at a time, because a handler may remove another watch. */
static void answer_watches(struct mv_engine *engine)
{
	struct epoll_event event;

	for (int i = 0; i < EVENTS_MAX && epoll_wait(engine->epoll, &event, 1, 0) == 1; i++) {
		struct mv_watch *watch = event.data.ptr;

		watch->readable(watch);
	}
}

/* Drives the clients until they are idle and armed. Returns when to come back. */
static uint64_t take_over(struct mv_engine *engine)
{
	uint64_t due;

	__atomic_store_n(&engine->absent, true, __ATOMIC_RELAXED);
	__atomic_store_n(&engine->resting, false, __ATOMIC_RELAXED);
	engine->parked = true;
	for (int runs = 0; runs < RUNS_MAX && mv_engine_progress(engine); runs++)
		;
	mv_list_each(&engine->clients, struct mv_client, member, client)
		if (client->arm)
			client->arm(client);
	due = mv_engine_tick(engine);
	return mv_engine_progress(engine) ? 0 : due;
}

/*
 * A rank that is registering memory, or that this thread has interrupted, will poll again sooner
 * than it could be relieved. One that injects for ever is also inside, so it is spared only a
 * while.
 */
static bool is_in_long_call(struct mv_engine *engine)
{
	return __atomic_load_n(&engine->inside, __ATOMIC_RELAXED) &&
	       engine->reprieves++ < REPRIEVES_MAX;
}

/* Whether the application has left the engine to us. */
static bool is_deserted(struct mv_engine *engine, uint64_t now)
{
	uint64_t runs = __atomic_load_n(&engine->runs, __ATOMIC_RELAXED);

	if (__atomic_load_n(&engine->resting, __ATOMIC_RELAXED))
		return true;
	if (engine->parked) {
		if (__atomic_load_n(&engine->absent, __ATOMIC_RELAXED))
			return now >= engine->next_visit;
		engine->parked = false;
		engine->interval = mv_settings.tick;
	} else if (now < engine->next_visit) {
		return false;
	} else if (runs == engine->seen_runs && !is_in_long_call(engine)) {
		return true;
	} else {
		engine->interval = mv_min(2 * engine->interval, MV_TICK_STRETCH * mv_settings.tick);
	}
	__atomic_store_n(&engine->beat_mask, 0, __ATOMIC_RELAXED);
	if (runs != engine->seen_runs)
		engine->reprieves = 0;
	engine->seen_runs = runs;
	engine->next_visit = now + engine->interval;
	return false;
}

static void visit(struct mv_engine *engine, bool has_events)
{
	bool deserted = is_deserted(engine, mv_now());

	if (!deserted && !has_events)
		return;
	mv_engine_seize(engine, MV_NEVER);
	if (has_events)
		answer_watches(engine);
	if (deserted || engine->absent)
		engine->next_visit = take_over(engine);
	mv_engine_unlock(engine);
}

static bool is_among(const void *source, const struct epoll_event *events, int count)
{
	for (int i = 0; i < count; i++)
		if (events[i].data.ptr == source)
			return true;
	return false;
}

static void visit_all(bool readable)
{
	struct epoll_event events[EVENTS_MAX];
	int count = readable ? epoll_wait(service.epoll, events, EVENTS_MAX, 0) : 0;

	mv_list_each(&service.engines, struct mv_engine, member, engine) {
		bool rang = is_among(&engine->alarm, events, count);

		visit(engine, is_among(engine, events, count));
		if (rang || engine->next_visit != engine->alarm_time)
			mv_engine_set_alarm(engine, engine->alarm_time = engine->next_visit);
	}
}

static void *serve(void *)
{
	struct pollfd waits[] = {{service.epoll, POLLIN, 0}, {service.bell, POLLIN, 0}};

	pthread_mutex_lock(&service.mutex);
	while (service.running) {
		eventfd_t rings;

		visit_all(waits[0].revents);
		pthread_mutex_unlock(&service.mutex);
		poll(waits, MV_COUNT(waits), -1);
		if (waits[1].revents)
			eventfd_read(service.bell, &rings);
		pthread_mutex_lock(&service.mutex);
	}
	pthread_mutex_unlock(&service.mutex);
	return NULL;
}

int mv_thread_start(pthread_t *thread, void *(*body)(void *), void *argument, const char *name)
{
	sigset_t all, before;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(thread, NULL, body, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!error)
		pthread_setname_np(*thread, name);
	return -error;
}

static void close_descriptors(void)
{
	mv_fork_close(service.epoll);
	mv_fork_close(service.bell);
}

static int start(void)
{
	int error;

	mv_list_init(&service.engines);
	service.epoll = mv_fork_claim(epoll_create1(EPOLL_CLOEXEC));
	service.bell = mv_fork_claim(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	service.running = true;
	if (service.epoll < 0 || service.bell < 0)
		error = -errno;
	else
		error = mv_thread_start(&service.thread, serve, NULL, "mpiverbs");
	if (error) {
		service.running = false;
		close_descriptors();
	}
	return error;
}

static void stop_if_unused(void)
{
	if (!service.running || !mv_list_empty(&service.engines))
		return;
	pthread_mutex_lock(&service.mutex);
	service.running = false;
	pthread_mutex_unlock(&service.mutex);
	mv_service_wake();
	pthread_join(service.thread, NULL);
	close_descriptors();
}

int mv_service_add(struct mv_engine *engine)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = engine};
	struct epoll_event alarm = {.events = EPOLLIN, .data.ptr = &engine->alarm};
	int error = 0;

	pthread_mutex_lock(&lifecycle);
	if (!service.running)
		error = start();
	if (!error && (epoll_ctl(service.epoll, EPOLL_CTL_ADD, engine->epoll, &event) ||
		       epoll_ctl(service.epoll, EPOLL_CTL_ADD, engine->alarm, &alarm)))
		error = -errno;
	if (!error) {
		pthread_mutex_lock(&service.mutex);
		mv_list_append(&service.engines, &engine->member);
		pthread_mutex_unlock(&service.mutex);
		mv_service_wake();
	}
	stop_if_unused();
	pthread_mutex_unlock(&lifecycle);
	return error;
}

void mv_service_remove(struct mv_engine *engine)
{
	pthread_mutex_lock(&lifecycle);
	pthread_mutex_lock(&service.mutex);
	epoll_ctl(service.epoll, EPOLL_CTL_DEL, engine->epoll, NULL);
	epoll_ctl(service.epoll, EPOLL_CTL_DEL, engine->alarm, NULL);
	mv_list_unlink(&engine->member);
	pthread_mutex_unlock(&service.mutex);
	stop_if_unused();
	pthread_mutex_unlock(&lifecycle);
}

/* An engine whose lock stays taken is given up: exit was called from inside one of its calls. */
static bool settle_engine(struct mv_engine *engine)
{
	bool settled = true;

	mv_engine_join_registrar(engine);
	if (!mv_engine_seize(engine, mv_now() + MV_SECOND))
		return true;
	mv_list_each(&engine->clients, struct mv_client, member, client)
		if (client->settle)
			settled &= client->settle(client);
	mv_engine_progress(engine);
	mv_engine_unlock(engine);
	return settled;
}

void mv_service_finish(void)
{
	uint64_t deadline = mv_now() + mv_settings.timeout;

	/* The list changes only under `lifecycle`, so the thread can go on serving meanwhile. */
	if (pthread_mutex_trylock(&lifecycle))
		return;
	while (service.running && mv_now() < deadline) {
		bool settled = true;

		mv_list_each(&service.engines, struct mv_engine, member, engine)
			settled &= settle_engine(engine);
		if (settled)
			break;
		mv_nap();
	}
	pthread_mutex_unlock(&lifecycle);
}

/* The thread does not exist in a forked child, and the engines are the parent's. */
static void in_child(void)
{
	pthread_mutex_init(&lifecycle, NULL);
	pthread_mutex_init(&service.mutex, NULL);
	service.running = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}
