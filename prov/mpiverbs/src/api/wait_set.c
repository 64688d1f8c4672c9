#include "api/wait_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "api/fabric.h"
#include "base/fork.h"

struct mv_wait_set {
	struct fid_wait fid;
	struct mv_object object;
	enum fi_wait_obj kind;
	int epoll;
	pthread_mutex_t mutex;
	struct mv_list members;
};

static struct mv_wait_set *set_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_wait_set, fid.fid);
}

int mv_wait_set_join(struct fid_wait *fid, struct mv_waitable *waitable)
{
	struct epoll_event event = {.events = EPOLLIN};
	struct mv_wait_set *set;

	if (!fid || fid->fid.fclass != FI_CLASS_WAIT)
		return mv_refuse(FI_EINVAL, "FI_WAIT_SET needs a wait set in wait_set");
	set = set_of(&fid->fid);
	if (epoll_ctl(set->epoll, EPOLL_CTL_ADD, waitable->descriptor, &event)) {
		int error = errno;

		return mv_refuse(error, "cannot join a wait set: %s", strerror(error));
	}
	waitable->set = fid;
	mv_object_hold(&set->object);
	pthread_mutex_lock(&set->mutex);
	mv_list_append(&set->members, &waitable->member);
	pthread_mutex_unlock(&set->mutex);
	return 0;
}

void mv_wait_set_leave(struct mv_waitable *waitable)
{
	struct mv_wait_set *set = set_of(&waitable->set->fid);

	pthread_mutex_lock(&set->mutex);
	mv_list_unlink(&waitable->member);
	pthread_mutex_unlock(&set->mutex);
	epoll_ctl(set->epoll, EPOLL_CTL_DEL, waitable->descriptor, NULL);
	mv_object_release(&set->object);
}

int mv_wait_set_try(struct fid_wait *fid)
{
	struct mv_wait_set *set = set_of(&fid->fid);
	int error = 0;

	pthread_mutex_lock(&set->mutex);
	mv_list_each(&set->members, struct mv_waitable, member, waitable) {
		error = mv_waitable_try(waitable);
		if (error)
			break;
	}
	pthread_mutex_unlock(&set->mutex);
	return error;
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	uint64_t deadline = mv_wait_deadline(timeout);
	int error;

	while (!(error = mv_wait_set_try(fid))) {
		if (mv_now() >= deadline)
			return -FI_ETIMEDOUT;
		mv_wait_sleep(set_of(&fid->fid)->epoll, deadline);
	}
	return error == -FI_EAGAIN ? 0 : error;
}

static int set_control(struct fid *fid, int command, void *argument)
{
	return mv_wait_control(set_of(fid)->kind, set_of(fid)->epoll, command, argument);
}

static int set_close(struct fid *fid)
{
	struct mv_wait_set *set = set_of(fid);
	int result;

	if (mv_object_stays(&set->object, "wait set", &result))
		return result;
	mv_fork_close(set->epoll);
	pthread_mutex_destroy(&set->mutex);
	mv_object_fini(&set->object);
	free(set);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(set_close, mv_no_bind, set_control);
static struct fi_ops_wait wait_ops = {.size = sizeof(struct fi_ops_wait), .wait = set_wait};

int mv_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **result)
{
	struct mv_wait_set *set;
	int kind, epoll;

	if (!attr || attr->flags || attr->wait_obj == FI_WAIT_NONE || attr->wait_obj == FI_WAIT_SET)
		return mv_refuse(FI_EINVAL, "a wait set needs a wait object, and takes no flags");
	kind = mv_wait_choose_kind(attr->wait_obj);
	if (kind < 0)
		return kind;
	epoll = mv_fork_claim(epoll_create1(EPOLL_CLOEXEC));
	if (epoll < 0) {
		int error = errno;

		return mv_refuse(error, "cannot make a wait set: %s", strerror(error));
	}
	set = malloc(sizeof(*set));
	if (!set) {
		mv_fork_close(epoll);
		return -FI_ENOMEM;
	}
	*set = (struct mv_wait_set){
		.fid = {{FI_CLASS_WAIT, NULL, &fid_ops}, &wait_ops},
		.kind = (enum fi_wait_obj)kind,
		.epoll = epoll,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	mv_list_init(&set->members);
	mv_object_init(&set->object, &mv_fabric_of(fabric)->object);
	*result = &set->fid;
	return 0;
}
