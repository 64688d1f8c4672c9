/* The contexts of a scalable endpoint. Each is a handle on one of the endpoint's sides. */
#include <stdlib.h>

#include "api/endpoint.h"
#include "proto/recall.h"
#include "proto/receive.h"

static void cancel_posted(struct mv_mailbox *mailbox, bool tagged)
{
	struct mv_posted *oldest;

	while ((oldest = mv_matcher_next_posted(mv_mailbox_matcher(mailbox, tagged), NULL)))
		mv_receive_cancel(mv_container_of(oldest, struct mv_receive, match), &mv_silence);
}

/* The side stays taken meanwhile, because a recall may drop the lock. */
static void set_closing(const struct mv_handle *handle, bool closing)
{
	struct mv_transmitter *transmitter = handle->transmitter;

	if (transmitter) {
		transmitter->side.taken = closing;
		transmitter->send.closing = closing;
		transmitter->read.closing = closing;
		transmitter->write.closing = closing;
	} else {
		handle->receiver->side.taken = closing;
		handle->receiver->inbox->receive.closing = closing;
	}
}

static int context_close(struct fid *fid)
{
	struct mv_handle *handle = mv_handle_of(fid);
	const struct mv_receiver *receiver = handle->receiver;
	int result;

	if (mv_object_stays(&handle->object, "context", &result))
		return result;
	mv_engine_lock(handle->engine);
	mv_agenda_disown(&handle->domain->agenda, handle);
	mv_handle_unbind(handle);
	set_closing(handle, true);
	if (receiver && receiver->mailbox && !receiver->shared) {
		cancel_posted(receiver->mailbox, true);
		cancel_posted(receiver->mailbox, false);
	}
	mv_recall(&handle->endpoint->proto);
	mv_agenda_drop_begun(&handle->domain->agenda, handle->endpoint);
	set_closing(handle, false);
	mv_engine_unlock(handle->engine);
	mv_object_fini(&handle->object);
	free(handle);
	return 0;
}

static struct fi_ops fid_ops = MV_HANDLE_OPS(context_close);

static int check(const struct fid_ep *scalable, int index, bool transmits, uint64_t flags)
{
	const struct mv_endpoint *endpoint = mv_handle_of((struct fid *)scalable)->endpoint;
	size_t count;

	if (scalable->fid.fclass != FI_CLASS_SEP)
		return mv_refuse(FI_EINVAL, "only a scalable endpoint has contexts");
	count = transmits ? endpoint->transmitter_count : endpoint->receiver_count;
	if (index < 0 || (size_t)index >= count)
		return mv_refuse(FI_EINVAL, "there is no context %d: the endpoint has %zu", index,
				 count);
	return mv_handle_check_flags(flags);
}

static int open_on(struct mv_endpoint *endpoint, struct mv_side *side, struct fid fid,
		   struct mv_handle **result)
{
	struct mv_handle *handle = malloc(sizeof(*handle));
	bool taken;

	if (!handle)
		return -FI_ENOMEM;
	mv_engine_lock(endpoint->handle.engine);
	taken = side->taken;
	side->taken = true;
	mv_engine_unlock(endpoint->handle.engine);
	if (taken) {
		free(handle);
		return mv_refuse(FI_EBUSY, "that context is open already");
	}
	mv_handle_init(handle, fid, endpoint->handle.domain, &endpoint->handle.object);
	handle->endpoint = endpoint;
	*result = handle;
	return 0;
}

int mv_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
		       struct fid_ep **result, void *context)
{
	struct mv_handle *parent = mv_handle_of(&scalable->fid), *handle;
	struct mv_endpoint *endpoint = parent->endpoint;
	uint64_t flags = attr ? attr->op_flags : parent->tx_defaults;
	int error = check(scalable, index, true, flags);

	if (!error)
		error = open_on(endpoint, &endpoint->transmitters[index].side,
				(struct fid){FI_CLASS_TX_CTX, context, &fid_ops}, &handle);
	if (error)
		return error;
	handle->transmitter = &endpoint->transmitters[index];
	handle->tx_defaults = flags & MV_TX_DEFAULTS;
	if (attr) {
		/* The struct of callers before API 1.9 ends before tclass. */
		memcpy(attr, endpoint->info->tx_attr, offsetof(struct fi_tx_attr, tclass));
		attr->op_flags = flags;
	}
	*result = &handle->fid;
	return 0;
}

int mv_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
		       struct fid_ep **result, void *context)
{
	struct mv_handle *parent = mv_handle_of(&scalable->fid), *handle;
	struct mv_endpoint *endpoint = parent->endpoint;
	uint64_t flags = attr ? attr->op_flags : parent->rx_defaults;
	int error = check(scalable, index, false, flags);

	if (!error)
		error = open_on(endpoint, &endpoint->receivers[index].side,
				(struct fid){FI_CLASS_RX_CTX, context, &fid_ops}, &handle);
	if (error)
		return error;
	handle->receiver = &endpoint->receivers[index];
	handle->rx_defaults = flags & MV_RX_DEFAULTS;
	if (attr) {
		*attr = *endpoint->info->rx_attr;
		attr->op_flags = flags;
	}
	*result = &handle->fid;
	return 0;
}
