#include "api/object.h"

#include <stdio.h>

#include "base/fork.h"

void mv_object_init(struct mv_object *object, struct mv_object *parent)
{
	*object = (struct mv_object){.parent = parent, .generation = mv_fork_generation()};
	if (parent)
		mv_object_hold(parent);
}

void mv_object_fini(struct mv_object *object)
{
	if (object->parent)
		mv_object_release(object->parent);
}

void mv_object_hold(struct mv_object *object)
{
	__atomic_fetch_add(&object->users, 1, __ATOMIC_RELAXED);
}

void mv_object_release(struct mv_object *object)
{
	/* Orders the user's last access before the free that follows mv_object_stays. */
	__atomic_fetch_sub(&object->users, 1, __ATOMIC_RELEASE);
}

bool mv_object_stays(const struct mv_object *object, const char *noun, int *result)
{
	unsigned users = __atomic_load_n(&object->users, __ATOMIC_ACQUIRE);

	*result = 0;
	if (object->generation != mv_fork_generation())
		return true;
	if (users)
		*result = mv_refuse(FI_EBUSY, "cannot close the %s: it still has %u users", noun,
				    users);
	return users;
}

int mv_no_bind([[maybe_unused]] struct fid *fid, [[maybe_unused]] struct fid *other,
	       [[maybe_unused]] uint64_t flags)
{
	return mv_refuse(FI_ENOSYS, "nothing can be bound to this kind of object");
}

int mv_no_control([[maybe_unused]] struct fid *fid, int command, [[maybe_unused]] void *argument)
{
	return mv_refuse(FI_ENOSYS, "this kind of object has no fi_control command %d", command);
}

int mv_no_ops_open([[maybe_unused]] struct fid *fid, [[maybe_unused]] const char *name,
		   [[maybe_unused]] uint64_t flags, [[maybe_unused]] void **ops,
		   [[maybe_unused]] void *context)
{
	return -FI_ENOSYS;
}

int mv_no_tostr([[maybe_unused]] const struct fid *fid, [[maybe_unused]] char *text,
		[[maybe_unused]] size_t size)
{
	return -FI_ENOSYS;
}

int mv_no_ops_set([[maybe_unused]] struct fid *fid, [[maybe_unused]] const char *name,
		  [[maybe_unused]] uint64_t flags, [[maybe_unused]] void *ops,
		  [[maybe_unused]] void *context)
{
	return -FI_ENOSYS;
}

const char *mv_text_give(const char *text, char *buffer, size_t size)
{
	if (!buffer || !size || buffer == text)
		return text;
	snprintf(buffer, size, "%s", text);
	return buffer;
}
