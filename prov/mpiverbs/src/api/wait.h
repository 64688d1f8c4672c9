/*
 * Sleeping on a completion queue, a counter or an event queue.
 *
 * The object has a bell, which its next change rings once. A thread sets the bell to an eventfd
 * in the same hold of the lock in which it found nothing, and then sleeps on that. The eventfd is
 * emptied only when no thread sleeps on it, so none can miss a ring.
 */
#ifndef MV_API_WAIT_H
#define MV_API_WAIT_H

#include <rdma/fi_eq.h>

#include "base/engine.h"

struct mv_waitable {
	/* Set by the owner. The lock is the engine's or, with no engine, the mutex. */
	struct mv_engine *engine;
	pthread_mutex_t *mutex;
	int *bell;
	/* Under the lock: whether there is something that the application has not seen. */
	bool (*has_news)(struct mv_waitable *waitable);

	enum fi_wait_obj kind;
	int descriptor; /* -1 until it is needed */
	unsigned sleepers;
	struct fid_wait *set;
	struct mv_list member;
};

/* Neither call may be made under the lock. */
int mv_waitable_open(struct mv_waitable *waitable, enum fi_wait_obj kind, struct fid_wait *set);
void mv_waitable_close(struct mv_waitable *waitable);

/*
 * Calls `attempt` under the lock until it returns true, sleeping in between. Gives 0,
 * -FI_ETIMEDOUT, -FI_EINTR or the error that kept it from sleeping. It is a data call.
 */
int mv_waitable_wait(struct mv_waitable *waitable, bool (*attempt)(void *argument), void *argument,
		     uint64_t deadline);

/* fi_trywait for one object. */
int mv_waitable_try(struct mv_waitable *waitable);

/* FI_GETWAIT and FI_GETWAITOBJ, for a wait object of that kind. */
int mv_wait_control(enum fi_wait_obj kind, int descriptor, int command, void *argument);

/* `timeout` is libfabric's: milliseconds, or negative for none. */
uint64_t mv_wait_deadline(int timeout);

/* Sleeps until the descriptor is readable or the deadline comes. 0 or -FI_EINTR. */
int mv_wait_sleep(int descriptor, uint64_t deadline);

/* Returns the kind that serves for `kind`, or a negative code. */
int mv_wait_choose_kind(enum fi_wait_obj kind);

#endif
