/*
 * A domain's engine: its one lock, and the clients (endpoints) that progress under it.
 *
 * The application drives the clients while it polls. The process's service thread (service.c)
 * answers the engine's descriptors, and takes the clients over once a tick passes with no poll.
 *
 * Under FI_THREAD_DOMAIN the lock is biased towards data calls, which pay two plain stores and a
 * load. Everybody else takes the mutex, sets `revoked`, and waits until no data call is inside.
 * That needs membarrier(2), so the bias stays revoked until the process is registered for it.
 */
#ifndef MV_BASE_ENGINE_H
#define MV_BASE_ENGINE_H

#include <pthread.h>

#include "base/idle.h"
#include "base/list.h"

/* Every call comes under the engine's lock, from the application or from the service thread. */
struct mv_client {
	struct mv_list member;
	/* Does what can be done without waiting. Returns false if there was nothing. */
	bool (*progress)(struct mv_client *client);
	/*
	 * Runs timers: about once a tick while the application polls, else after each event.
	 * Returns when it must next be called, or MV_NEVER. May be NULL.
	 */
	uint64_t (*tick)(struct mv_client *client, uint64_t now);
	/*
	 * Makes the next arrival raise a watched descriptor. One more progress call follows before
	 * the thread sleeps, for what arrived meanwhile. May be NULL.
	 */
	void (*arm)(struct mv_client *client);
	/* Starts or goes on saying goodbye. True once nothing sent can be lost. May be NULL. */
	bool (*settle)(struct mv_client *client);
};

/* A descriptor that the service thread reads for a client. Level-triggered. */
struct mv_watch {
	int descriptor;
	void (*readable)(struct mv_watch *watch);
};

struct mv_engine {
	bool biased;
	bool inside;  /* a data call holds the biased lock */
	bool revoked; /* data calls must take the mutex to win the bias back */
	bool absent;  /* the service thread has taken over, until the application returns */
	bool resting; /* the application is about to block: take over at once */
	bool wanted;  /* the service thread is waiting for the mutex */
	/* Runs between looks at the clock, less one. The service thread clears it for a tick. */
	uint8_t beat_mask;
	uint64_t runs, next_beat;
	uint64_t hurry; /* see mv_engine_hurry */
	struct mv_list clients;
	pthread_mutex_t mutex;
	pthread_t registrar; /* of a biased lock */
	bool has_registrar, registered;
	bool watch_failed; /* it has been said, and callers may retry */
	int epoll;
	int alarm; /* a timerfd for the service thread's next visit */

	/* The service thread's own. */
	struct mv_list member;
	uint64_t seen_runs, interval, next_visit, alarm_time;
	unsigned reprieves;
	bool parked;
};

/* `serialised`: the application makes one data call at a time. */
int mv_engine_open(struct mv_engine *engine, bool serialised);
void mv_engine_close(struct mv_engine *engine);
/* For a process that exits with the engine open, and would else leave an ended thread behind. */
void mv_engine_join_registrar(struct mv_engine *engine);

/* The lock, for control calls: safe from any thread. */
void mv_engine_lock(struct mv_engine *engine);
void mv_engine_unlock(struct mv_engine *engine);

MV_NOINLINE void mv_engine_enter_slowly(struct mv_engine *engine);

MV_INLINE void mv_engine_leave_biased(struct mv_engine *engine)
{
	/* Publishes the call's work to the revoker's acquiring load. */
	__atomic_store_n(&engine->inside, false, __ATOMIC_RELEASE);
}

/* Takes a biased lock, unless the bias has been revoked. */
MV_INLINE bool mv_engine_try_enter(struct mv_engine *engine)
{
	__atomic_store_n(&engine->inside, true, __ATOMIC_RELAXED);
	/* Orders the store before the load, together with the revoker's membarrier. */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	/* No acquire: only a data call clears `revoked`, and it holds the mutex to do so. */
	if (mv_likely(!__atomic_load_n(&engine->revoked, __ATOMIC_RELAXED)))
		return true;
	mv_engine_leave_biased(engine);
	return false;
}

/* The lock, for data calls. */
MV_INLINE void mv_engine_enter(struct mv_engine *engine)
{
	if (mv_unlikely(!engine->biased || !mv_engine_try_enter(engine)))
		mv_engine_enter_slowly(engine);
}

MV_INLINE void mv_engine_leave(struct mv_engine *engine)
{
	if (mv_likely(engine->biased))
		mv_engine_leave_biased(engine);
	else
		pthread_mutex_unlock(&engine->mutex);
}

/* The calls below need the lock. */

/* Returns when the clients' timers are next due. */
uint64_t mv_engine_tick(struct mv_engine *engine);

/* Has an application that polls briskly run the timers at that time, and not some ticks later. */
static inline void mv_engine_hurry(struct mv_engine *engine, uint64_t time)
{
	engine->hurry = mv_min(engine->hurry, time);
}

/* Runs the timers if they are due, and then puts the service thread's next visit off. */
void mv_engine_beat(struct mv_engine *engine);

/* One progress run. Returns false if there was nothing to do. */
MV_INLINE bool mv_engine_progress(struct mv_engine *engine)
{
	struct mv_list *node = engine->clients.next;
	bool busy = false;

	__atomic_store_n(&engine->runs, engine->runs + 1, __ATOMIC_RELAXED);
	if (mv_unlikely(!(engine->runs & __atomic_load_n(&engine->beat_mask, __ATOMIC_RELAXED))))
		mv_engine_beat(engine);
	for (; node != &engine->clients; node = node->next) {
		struct mv_client *client = mv_container_of(node, struct mv_client, member);

		busy |= client->progress(client);
	}
	if (busy)
		mv_idle_note_work();
	return busy;
}

/* Hands progress to the service thread. Call it last before leaving the lock to block. */
void mv_engine_rest(struct mv_engine *engine);

/* One step of a wait. Needs mv_engine_lock, which it drops for a moment if it is idle. */
void mv_engine_pass_time(struct mv_engine *engine);

/*
 * Waits, for at most the timeout, until the client has settled. Needs mv_engine_lock, and drops
 * it meanwhile. Returns false if the time ran out.
 */
bool mv_engine_linger(struct mv_engine *engine, struct mv_client *client);

/* Whether a watched descriptor is waiting for the service thread. */
bool mv_engine_has_events(const struct mv_engine *engine);

/* Makes the descriptor non-blocking, and calls `readable` under the lock whenever it is. */
int mv_engine_watch(struct mv_engine *engine, struct mv_watch *watch);
/* Harmless for a watch that was never added. */
void mv_engine_unwatch(struct mv_engine *engine, struct mv_watch *watch);

#endif
