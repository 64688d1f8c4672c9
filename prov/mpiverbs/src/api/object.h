/* What every libfabric object has: a parent that it keeps open, and users that keep it open. */
#ifndef MV_API_OBJECT_H
#define MV_API_OBJECT_H

#include <rdma/fabric.h>

#include "base/log.h"

/* Logs why a call is refused, and gives the negative code. */
#define mv_refuse(code, text, ...)                        \
	({                                                \
		mv_warn(text __VA_OPT__(, ) __VA_ARGS__); \
		-(code);                                  \
	})

struct mv_object {
	struct mv_object *parent; /* NULL for a fabric */
	unsigned users;
	unsigned generation;
};

/* These four are safe from any thread. */
void mv_object_init(struct mv_object *object, struct mv_object *parent);
void mv_object_fini(struct mv_object *object);
void mv_object_hold(struct mv_object *object);
void mv_object_release(struct mv_object *object);

/*
 * Whether fi_close must leave the object alone, and return `result`: 0 in a forked child, and
 * -FI_EBUSY while it has users.
 */
bool mv_object_stays(const struct mv_object *object, const char *noun, int *result);

/* The struct fi_ops of an object. */
#define MV_FID_OPS(closer, binder, controller) \
	{                                      \
		.size = sizeof(struct fi_ops), \
		.close = (closer),             \
		.bind = (binder),              \
		.control = (controller),       \
		.ops_open = mv_no_ops_open,    \
		.tostr = mv_no_tostr,          \
		.ops_set = mv_no_ops_set,      \
	}

/* Slots that an object does not support. Each gives -FI_ENOSYS. */
int mv_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int mv_no_control(struct fid *fid, int command, void *argument);
int mv_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);
int mv_no_tostr(const struct fid *fid, char *text, size_t size);
int mv_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context);

/* The end of a strerror call: `text`, in the caller's buffer if there is one. */
const char *mv_text_give(const char *text, char *buffer, size_t size);

#endif
