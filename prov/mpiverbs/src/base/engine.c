#include "base/engine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/service.h"
#include "base/settings.h"

#define SPINS_BEFORE_NAP 200

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

/* It waits for an RCU grace period, some ten milliseconds that MPI_Init has better uses for. */
static void *register_process(void *argument)
{
	struct mv_engine *engine = argument;

	if (!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
		__atomic_store_n(&engine->registered, true, __ATOMIC_RELEASE);
	return NULL;
}

static bool start_registrar(struct mv_engine *engine)
{
	return membarrier(MEMBARRIER_CMD_QUERY) > 0 &&
	       !mv_thread_start(&engine->registrar, register_process, engine, "mpiverbs-start");
}

void mv_engine_join_registrar(struct mv_engine *engine)
{
	if (engine->has_registrar)
		pthread_join(engine->registrar, NULL);
	engine->has_registrar = false;
}

static void release(struct mv_engine *engine)
{
	mv_engine_join_registrar(engine);
	mv_fork_close(engine->epoll);
	mv_fork_close(engine->alarm);
	pthread_mutex_destroy(&engine->mutex);
}

int mv_engine_open(struct mv_engine *engine, bool serialised)
{
	int error;

	*engine = (struct mv_engine){
		.revoked = true,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.epoll = mv_fork_claim(epoll_create1(EPOLL_CLOEXEC)),
		.alarm = mv_fork_claim(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)),
		.beat_mask = UINT8_MAX,
		.hurry = MV_NEVER,
		.alarm_time = MV_NEVER,
	};
	mv_list_init(&engine->clients);
	error = engine->epoll < 0 || engine->alarm < 0 ? -errno : 0;
	engine->biased = engine->has_registrar = !error && serialised && start_registrar(engine);
	if (error || (error = mv_service_add(engine))) {
		mv_say("cannot start the service thread: %s", strerror(-error));
		release(engine);
	}
	return error;
}

void mv_engine_close(struct mv_engine *engine)
{
	mv_service_remove(engine);
	release(engine);
}

/* With the mutex held: waits until no data call is inside, and keeps new ones out. */
static bool revoke_bias(struct mv_engine *engine, uint64_t deadline)
{
	if (!engine->biased)
		return true;
	if (!engine->revoked) {
		__atomic_store_n(&engine->revoked, true, __ATOMIC_RELAXED);
		/* After this, a data call either sees `revoked` or has shown us `inside`. */
		membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
	}
	for (unsigned spins = 0; __atomic_load_n(&engine->inside, __ATOMIC_ACQUIRE); spins++) {
		if (spins < SPINS_BEFORE_NAP)
			continue;
		if (mv_now() > deadline)
			return false;
		mv_nap();
	}
	return true;
}

/* Not pthread_mutex_clocklock, which ThreadSanitizer does not know for a lock. */
static int lock_until(pthread_mutex_t *mutex, uint64_t deadline)
{
	struct timespec until;

	if (deadline == MV_NEVER)
		return pthread_mutex_lock(mutex);
	clock_gettime(CLOCK_REALTIME, &until);
	until = mv_timespec(until.tv_sec * MV_SECOND + until.tv_nsec + deadline - mv_now());
	return pthread_mutex_timedlock(mutex, &until);
}

bool mv_engine_seize(struct mv_engine *engine, uint64_t deadline)
{
	int error;

	__atomic_store_n(&engine->wanted, true, __ATOMIC_RELAXED);
	error = lock_until(&engine->mutex, deadline);
	__atomic_store_n(&engine->wanted, false, __ATOMIC_RELAXED);
	if (error)
		return false;
	if (revoke_bias(engine, deadline))
		return true;
	pthread_mutex_unlock(&engine->mutex);
	return false;
}

/* The application may now leave work behind that raises no event, so ticks must start again. */
static void come_back(struct mv_engine *engine)
{
	if (engine->absent) {
		__atomic_store_n(&engine->absent, false, __ATOMIC_RELAXED);
		mv_service_wake();
	}
}

void mv_engine_lock(struct mv_engine *engine)
{
	mv_engine_seize(engine, MV_NEVER);
	come_back(engine);
}

void mv_engine_unlock(struct mv_engine *engine)
{
	pthread_mutex_unlock(&engine->mutex);
}

void mv_engine_enter_slowly(struct mv_engine *engine)
{
	/* A mutex is unfair: a thread that polls would win it back for ever. */
	if (__atomic_load_n(&engine->wanted, __ATOMIC_RELAXED))
		sched_yield();
	pthread_mutex_lock(&engine->mutex);
	come_back(engine);
	if (engine->biased) {
		if (__atomic_load_n(&engine->registered, __ATOMIC_ACQUIRE))
			__atomic_store_n(&engine->revoked, false, __ATOMIC_RELAXED);
		__atomic_store_n(&engine->inside, true, __ATOMIC_RELAXED);
		pthread_mutex_unlock(&engine->mutex);
	}
}

uint64_t mv_engine_tick(struct mv_engine *engine)
{
	uint64_t now = mv_now(), due = MV_NEVER;

	__atomic_store_n(&engine->beat_mask, UINT8_MAX, __ATOMIC_RELAXED);
	engine->hurry = MV_NEVER;
	mv_list_each(&engine->clients, struct mv_client, member, client)
		if (client->tick)
			due = mv_min(due, client->tick(client, now));
	return due;
}

void mv_engine_set_alarm(struct mv_engine *engine, uint64_t time)
{
	struct itimerspec setting = {.it_value =
					     mv_timespec(time == MV_NEVER ? 0 : mv_max(time, 1))};

	timerfd_settime(engine->alarm, TFD_TIMER_ABSTIME, &setting, NULL);
}

MV_NOINLINE void mv_engine_beat(struct mv_engine *engine)
{
	uint64_t now = mv_now();

	if (now >= engine->next_beat && !engine->absent) {
		engine->next_beat = now + MV_TICK_STRETCH / 2 * mv_settings.tick;
		mv_engine_set_alarm(engine, now + MV_TICK_STRETCH * mv_settings.tick);
	} else if (now < engine->hurry && __atomic_load_n(&engine->beat_mask, __ATOMIC_RELAXED)) {
		return;
	}
	mv_engine_tick(engine);
}

void mv_engine_rest(struct mv_engine *engine)
{
	__atomic_store_n(&engine->resting, true, __ATOMIC_RELAXED);
	mv_service_wake();
}

void mv_engine_pass_time(struct mv_engine *engine)
{
	if (mv_engine_progress(engine))
		return;
	/* The service thread has events to answer, and may serve the peer in another domain. */
	mv_engine_unlock(engine);
	mv_nap();
	mv_engine_lock(engine);
}

bool mv_engine_linger(struct mv_engine *engine, struct mv_client *client)
{
	uint64_t deadline = mv_now() + mv_settings.timeout;

	while (!client->settle(client)) {
		if (mv_now() > deadline)
			return false;
		mv_engine_pass_time(engine);
	}
	return true;
}

bool mv_engine_has_events(const struct mv_engine *engine)
{
	struct epoll_event event;

	return epoll_wait(engine->epoll, &event, 1, 0) == 1;
}

int mv_engine_watch(struct mv_engine *engine, struct mv_watch *watch)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};

	if (fcntl(watch->descriptor, F_SETFL, O_NONBLOCK) ||
	    epoll_ctl(engine->epoll, EPOLL_CTL_ADD, watch->descriptor, &event)) {
		int error = errno;

		if (!engine->watch_failed)
			mv_say("cannot watch a descriptor: %s", strerror(error));
		engine->watch_failed = true;
		return -error;
	}
	return 0;
}

void mv_engine_unwatch(struct mv_engine *engine, struct mv_watch *watch)
{
	epoll_ctl(engine->epoll, EPOLL_CTL_DEL, watch->descriptor, NULL);
}
