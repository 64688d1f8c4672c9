#include "api/wait.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>

#include "api/object.h"
#include "api/wait_set.h"
#include "base/fork.h"

/* About what a sleep and its two wake-ups cost, so that a prompt answer never pays for them. */
#define POLL_TIME (50 * MV_MICROSECOND)

static int make_descriptor(struct mv_waitable *waitable)
{
	if (waitable->descriptor < 0)
		waitable->descriptor = mv_fork_claim(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (waitable->descriptor < 0) {
		int error = errno;

		return mv_refuse(error, "cannot make a wait object: %s", strerror(error));
	}
	return 0;
}

int mv_wait_choose_kind(enum fi_wait_obj kind)
{
	switch (kind) {
	case FI_WAIT_UNSPEC:
		return FI_WAIT_FD;
	case FI_WAIT_NONE:
	case FI_WAIT_SET:
	case FI_WAIT_FD:
	case FI_WAIT_YIELD:
	case FI_WAIT_POLLFD:
		return (int)kind;
	case FI_WAIT_MUTEX_COND:
		return mv_refuse(FI_ENOSYS, "FI_WAIT_MUTEX_COND is not supported: use FI_WAIT_FD");
	default:
		return mv_refuse(FI_EINVAL, "%d is not a kind of wait object", (int)kind);
	}
}

int mv_waitable_open(struct mv_waitable *waitable, enum fi_wait_obj kind, struct fid_wait *set)
{
	int chosen = mv_wait_choose_kind(kind), error;

	if (chosen < 0)
		return chosen;
	waitable->kind = (enum fi_wait_obj)chosen;
	*waitable->bell = waitable->descriptor = -1;
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD)
		return 0;
	error = make_descriptor(waitable);
	*waitable->bell = waitable->descriptor;
	if (!error && kind == FI_WAIT_SET)
		error = mv_wait_set_join(set, waitable);
	if (error)
		mv_fork_close(waitable->descriptor);
	return error;
}

void mv_waitable_close(struct mv_waitable *waitable)
{
	if (waitable->set)
		mv_wait_set_leave(waitable);
	mv_fork_close(waitable->descriptor);
}

static void enter(struct mv_waitable *waitable)
{
	if (waitable->engine)
		mv_engine_enter(waitable->engine);
	else
		pthread_mutex_lock(waitable->mutex);
}

static void leave(struct mv_waitable *waitable)
{
	if (waitable->engine)
		mv_engine_leave(waitable->engine);
	else
		pthread_mutex_unlock(waitable->mutex);
}

/* -FI_EAGAIN while threads that the last ring woke have yet to run. */
static int arm(struct mv_waitable *waitable)
{
	if (*waitable->bell < 0) {
		int error = waitable->sleepers ? -FI_EAGAIN : make_descriptor(waitable);
		eventfd_t rings;

		if (error)
			return error;
		eventfd_read(waitable->descriptor, &rings);
		*waitable->bell = waitable->descriptor;
	}
	if (waitable->engine)
		mv_engine_rest(waitable->engine);
	return 0;
}

uint64_t mv_wait_deadline(int timeout)
{
	return timeout < 0 ? MV_NEVER : mv_now() + (uint64_t)timeout * MV_MILLISECOND;
}

int mv_wait_sleep(int descriptor, uint64_t deadline)
{
	struct pollfd wait = {descriptor, POLLIN, 0};
	uint64_t now = mv_now();
	struct timespec pause = mv_timespec(deadline > now ? deadline - now : 0);

	return ppoll(&wait, 1, deadline == MV_NEVER ? NULL : &pause, NULL) < 0 ? -FI_EINTR : 0;
}

/* Drops the lock for a sleep, or where that cannot be, for a yield. */
static int pause_unlocked(struct mv_waitable *waitable, uint64_t deadline)
{
	int error = waitable->kind == FI_WAIT_YIELD ? -FI_EAGAIN : arm(waitable);

	if (error == -FI_EAGAIN) {
		leave(waitable);
		sched_yield();
		enter(waitable);
		return 0;
	}
	if (error)
		return error;
	waitable->sleepers++;
	leave(waitable);
	error = mv_wait_sleep(waitable->descriptor, deadline);
	enter(waitable);
	waitable->sleepers--;
	return error;
}

int mv_waitable_wait(struct mv_waitable *waitable, bool (*attempt)(void *argument), void *argument,
		     uint64_t deadline)
{
	uint64_t sleep_at = 0;
	int error = 0;

	enter(waitable);
	while (!error && !attempt(argument)) {
		uint64_t now = mv_now();

		if (!sleep_at)
			sleep_at = waitable->engine ? now + POLL_TIME : now;
		if (now >= deadline) {
			error = -FI_ETIMEDOUT;
		} else if (now >= sleep_at) {
			error = pause_unlocked(waitable, deadline);
			sleep_at = 0;
		} else {
			/* Other threads may need the lock to cause what this one waits for. */
			leave(waitable);
			enter(waitable);
		}
	}
	leave(waitable);
	return error;
}

int mv_waitable_try(struct mv_waitable *waitable)
{
	struct mv_engine *engine = waitable->engine;
	int error;

	if (waitable->kind == FI_WAIT_NONE || waitable->kind == FI_WAIT_YIELD)
		return mv_refuse(FI_EINVAL, "fi_trywait needs objects that have a wait object");
	/* This is a call on the fabric, which the application need not serialise. */
	if (engine) {
		mv_engine_lock(engine);
		mv_engine_progress(engine);
	} else {
		pthread_mutex_lock(waitable->mutex);
	}
	error = waitable->has_news(waitable) ? -FI_EAGAIN : arm(waitable);
	if (engine)
		mv_engine_unlock(engine);
	else
		pthread_mutex_unlock(waitable->mutex);
	return error;
}

static int give_pollfd(int descriptor, struct fi_wait_pollfd *list)
{
	size_t room = list->nfds;

	list->change_index = 1;
	list->nfds = 1;
	if (!room)
		return -FI_ETOOSMALL;
	list->fd[0] = (struct pollfd){descriptor, POLLIN, 0};
	return 0;
}

int mv_wait_control(enum fi_wait_obj kind, int descriptor, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return mv_no_control(NULL, command, argument);
	if (!argument)
		return mv_refuse(FI_EINVAL, "fi_control has nowhere to store the wait object");
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = kind;
	else if (kind == FI_WAIT_FD)
		*(int *)argument = descriptor;
	else if (kind == FI_WAIT_POLLFD)
		return give_pollfd(descriptor, argument);
	else
		return mv_refuse(FI_ENODATA, "FI_GETWAIT needs FI_WAIT_FD or FI_WAIT_POLLFD");
	return 0;
}
