#include "api/eq.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "proto/completion.h"

struct event {
	struct mv_list member;
	uint32_t kind;
	int error;
	size_t size;
	char bytes[];
};

struct reading {
	struct mv_eq *eq;
	uint32_t *kind;
	void *buffer;
	size_t size;
	uint64_t flags;
	ssize_t result;
};

static int push(struct mv_eq *eq, uint32_t kind, const void *bytes, size_t size, int error)
{
	struct event *event = size < SSIZE_MAX ? malloc(sizeof(*event) + size) : NULL;

	if (!event)
		return mv_refuse(FI_ENOMEM, "no memory for an event of %zu bytes", size);
	*event = (struct event){.kind = kind, .error = error, .size = size};
	memcpy(event->bytes, bytes, size);
	pthread_mutex_lock(&eq->mutex);
	mv_list_append(error ? &eq->failures : &eq->events, &event->member);
	mv_bell_ring(&eq->bell);
	pthread_mutex_unlock(&eq->mutex);
	return 0;
}

int mv_eq_report(struct mv_eq *eq, uint32_t kind, const struct fi_eq_entry *entry, int error)
{
	return push(eq, kind, entry, sizeof(*entry), error);
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *buffer, size_t size,
			[[maybe_unused]] uint64_t flags)
{
	struct mv_eq *eq = mv_eq_of(&fid->fid);
	int error;

	if (!eq->writable)
		return mv_refuse(FI_EINVAL, "fi_eq_write needs a queue opened with FI_WRITE");
	if (!buffer)
		return mv_refuse(FI_EINVAL, "fi_eq_write was given no event");
	error = push(eq, kind, buffer, size, 0);
	return error ? error : (ssize_t)size;
}

static ssize_t take(const struct reading *reading)
{
	struct mv_eq *eq = reading->eq;
	struct event *event;
	size_t size;

	if (!mv_list_empty(&eq->failures))
		return -FI_EAVAIL;
	if (mv_list_empty(&eq->events))
		return -FI_EAGAIN;
	event = mv_list_first(&eq->events, struct event, member);
	size = event->size;
	if (!reading->buffer || reading->size < size)
		return mv_refuse(FI_ETOOSMALL, "the next event needs a buffer of %zu bytes", size);
	if (reading->kind)
		*reading->kind = event->kind;
	memcpy(reading->buffer, event->bytes, size);
	if (!(reading->flags & FI_PEEK))
		free(mv_list_take(&eq->events, struct event, member));
	return (ssize_t)size;
}

static bool attempt_read(void *argument)
{
	struct reading *reading = argument;

	reading->result = take(reading);
	return reading->result != -FI_EAGAIN;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size, int timeout,
			uint64_t flags)
{
	struct reading reading = {mv_eq_of(&fid->fid), kind, buffer, size, flags, -FI_EAGAIN};
	int error = mv_waitable_wait(&reading.eq->waitable, attempt_read, &reading,
				     mv_wait_deadline(timeout));

	return !error || error == -FI_ETIMEDOUT || error == -FI_EINTR ? reading.result : error;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
		       uint64_t flags)
{
	return eq_sread(fid, kind, buffer, size, 0, flags);
}

static void describe(const struct mv_eq *eq, const struct event *event, struct fi_eq_err_entry *to)
{
	memcpy(to, event->bytes, sizeof(struct fi_eq_entry));
	to->err = to->prov_errno = event->error;
	/* The struct of older callers ends before err_data_size. */
	if (eq->fabric->fid.api_version < FI_VERSION(1, 5) || !to->err_data_size)
		to->err_data = NULL;
	else
		to->err_data_size = 0;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *to, uint64_t flags)
{
	struct mv_eq *eq = mv_eq_of(&fid->fid);
	ssize_t result = -FI_EAGAIN;

	pthread_mutex_lock(&eq->mutex);
	if (!mv_list_empty(&eq->failures)) {
		describe(eq, mv_list_first(&eq->failures, struct event, member), to);
		if (!(flags & FI_PEEK))
			free(mv_list_take(&eq->failures, struct event, member));
		result = sizeof(*to);
	}
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static const char *eq_strerror([[maybe_unused]] struct fid_eq *fid, int error,
			       [[maybe_unused]] const void *data, char *buffer, size_t size)
{
	return mv_text_give(fi_strerror(error), buffer, size);
}

static bool has_news(struct mv_waitable *waitable)
{
	struct mv_eq *eq = mv_container_of(waitable, struct mv_eq, waitable);

	return !mv_list_empty(&eq->events) || !mv_list_empty(&eq->failures);
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	struct mv_waitable *waitable = &mv_eq_of(fid)->waitable;

	return mv_wait_control(waitable->kind, waitable->descriptor, command, argument);
}

static void free_events(struct mv_list *events)
{
	mv_list_each(events, struct event, member, event)
		free(event);
}

static int eq_close(struct fid *fid)
{
	struct mv_eq *eq = mv_eq_of(fid);
	int result;

	if (mv_object_stays(&eq->object, "event queue", &result))
		return result;
	mv_waitable_close(&eq->waitable);
	free_events(&eq->events);
	free_events(&eq->failures);
	pthread_mutex_destroy(&eq->mutex);
	mv_object_fini(&eq->object);
	free(eq);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(eq_close, mv_no_bind, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int mv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
	       void *context)
{
	struct mv_eq *eq;
	int error;

	if (!attr)
		return mv_refuse(FI_EINVAL, "fi_eq_open needs attributes");
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return mv_refuse(FI_EINVAL, "an event queue takes FI_WRITE and FI_AFFINITY only");
	eq = malloc(sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	*eq = (struct mv_eq){
		.fid = {{FI_CLASS_EQ, context, &fid_ops}, &eq_ops},
		.fabric = mv_fabric_of(fabric),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.waitable = {.mutex = &eq->mutex, .bell = &eq->bell, .has_news = has_news},
		.writable = attr->flags & FI_WRITE,
	};
	mv_list_init(&eq->events);
	mv_list_init(&eq->failures);
	error = mv_waitable_open(&eq->waitable, attr->wait_obj, attr->wait_set);
	if (error) {
		free(eq);
		return error;
	}
	mv_object_init(&eq->object, &eq->fabric->object);
	*result = &eq->fid;
	return 0;
}

int mv_eq_attach(struct mv_eq **slot, struct fid *fid)
{
	if (!fid || fid->ops != &fid_ops)
		return mv_refuse(FI_EINVAL, "the object to bind is not an event queue of ours");
	if (*slot)
		return mv_refuse(FI_EINVAL, "an event queue is bound already");
	*slot = mv_eq_of(fid);
	mv_object_hold(&(*slot)->object);
	return 0;
}

void mv_eq_detach(struct mv_eq *eq)
{
	if (eq)
		mv_object_release(&eq->object);
}
