#include "api/call.h"

#include <inttypes.h>
#include <stdckdint.h>

#include "api/deferred.h"
#include "api/endpoint.h"
#include "api/info.h"
#include "api/shared_context.h"
#include "proto/receive.h"
#include "proto/send.h"

MV_INLINE int measure(struct mv_transmit *local)
{
	size_t length = 0;

	if (mv_unlikely(local->count > MV_IOV_LIMIT || (local->count && !local->iov)))
		return mv_refuse(FI_EINVAL, "a call takes a list of at most %d buffers, not %zu",
				 MV_IOV_LIMIT, local->count);
	for (size_t i = 0; i < local->count; i++) {
		const struct iovec *part = &local->iov[i];

		if (mv_unlikely(part->iov_len && !part->iov_base))
			return mv_refuse(FI_EINVAL, "a buffer of %zu bytes is NULL", part->iov_len);
		if (mv_unlikely(part->iov_len > MV_MESSAGE_SIZE_MAX - length))
			return mv_refuse(FI_EMSGSIZE, "the buffers are longer than max_msg_size");
		length += part->iov_len;
	}
	local->length = length;
	return 0;
}

static int check_remote(const struct mv_call *call)
{
	size_t length = 0;

	if (call->remote_count > MV_RMA_IOV_LIMIT || (call->remote_count && !call->remote))
		return mv_refuse(FI_EINVAL, "a call takes a list of at most %d remote ranges",
				 MV_RMA_IOV_LIMIT);
	for (size_t i = 0; i < call->remote_count; i++)
		if (ckd_add(&length, length, call->remote[i].len))
			length = SIZE_MAX;
	if (length != call->local.length)
		return mv_refuse(FI_EINVAL, "the remote ranges have %zu bytes, and the buffers %zu",
				 length, call->local.length);
	return 0;
}

static MV_NOINLINE int refuse_side(const struct mv_side *side, const char *verb)
{
	if (!side)
		return mv_refuse(FI_EOPNOTSUPP, "this endpoint or context cannot %s", verb);
	if (!side->enabled)
		return mv_refuse(FI_EOPBADSTATE, "fi_enable must come before any transfer");
	return mv_refuse(FI_ENOCQ, "to %s needs a completion queue or counter to be bound", verb);
}

MV_INLINE int check_transmit(const struct mv_handle *handle, struct mv_call *call)
{
	const struct mv_transmitter *transmitter = handle->transmitter;
	struct mv_transmit *local = &call->local;

	if (mv_unlikely(!transmitter))
		return refuse_side(NULL, "transmit");
	local->sink = local->flags & FI_SEND   ? &transmitter->send
		      : local->flags & FI_READ ? &transmitter->read
					       : &transmitter->write;
	if (mv_unlikely(!transmitter->side.enabled || !mv_sink_is_bound(local->sink)))
		return refuse_side(&transmitter->side, "transmit");
	if (mv_unlikely(local->flags & MV_REFUSED_FLAGS))
		return mv_handle_check_flags(local->flags);
	if (mv_unlikely((local->flags & FI_INJECT) &&
			local->length > handle->endpoint->inject_size))
		return mv_refuse(FI_EMSGSIZE, "cannot inject %zu bytes: inject_size is %zu",
				 local->length, handle->endpoint->inject_size);
	return local->flags & FI_RMA ? check_remote(call) : 0;
}

static int check_receive(const struct mv_handle *handle, struct mv_transmit *local)
{
	const struct mv_receiver *receiver = handle->receiver;
	uint64_t probe = local->flags & MV_PROBE_FLAGS;

	if (!receiver || !receiver->mailbox)
		return refuse_side(NULL, "receive");
	if (!receiver->side.enabled ||
	    (handle->endpoint && !mv_sink_is_bound(&receiver->inbox->receive)))
		return refuse_side(&receiver->side, "receive");
	local->sink = receiver->shared ? NULL : &receiver->inbox->receive;
	if (probe == FI_DISCARD || probe == MV_PROBE_FLAGS)
		return mv_refuse(FI_EINVAL, "FI_DISCARD needs either FI_PEEK or FI_CLAIM");
	if ((probe & FI_CLAIM) && !local->context)
		return mv_refuse(FI_EINVAL, "FI_CLAIM needs a context");
	if ((local->flags & FI_MULTI_RECV) && (probe || local->count != 1))
		return mv_refuse(FI_EINVAL, "FI_MULTI_RECV takes one buffer, and is no probe");
	return 0;
}

MV_INLINE int check(struct mv_handle *handle, struct mv_call *call)
{
	int error = measure(&call->local);

	if (mv_unlikely(error))
		return error;
	return call->local.flags & FI_RECV ? check_receive(handle, &call->local)
					   : check_transmit(handle, call);
}

int mv_call_check(struct mv_handle *handle, struct mv_call *call)
{
	return check(handle, call);
}

static int find_source(const struct mv_receiver *receiver, fi_addr_t address, uint64_t *source)
{
	struct mv_av *av = receiver->av;
	const struct mv_name *name;
	int error = av ? mv_av_catch_up(av) : 0;

	if (error)
		return error;
	name = av ? mv_book_name(&av->book, address & av->index_mask) : NULL;
	if (!name)
		return mv_refuse(FI_EINVAL, "address %" PRIu64 " is not in the address vector",
				 address);
	*source = name->token;
	return 0;
}

static MV_NOINLINE int start_receive(struct mv_handle *handle, const struct mv_call *call)
{
	const struct mv_receiver *receiver = handle->receiver;
	const struct mv_transmit *local = &call->local;
	uint64_t probe = local->flags & MV_PROBE_FLAGS;
	struct mv_receive_request request = {
		local->iov,    local->count, local->length,  local->tag,  call->ignore,
		MV_ANY_SOURCE, local->flags, local->context, local->sink,
	};
	/* A claim is found by its context alone. */
	bool has_source = receiver->directed && call->address != FI_ADDR_UNSPEC &&
			  (!probe || (probe & FI_PEEK));
	int error = has_source ? find_source(receiver, call->address, &request.source) : 0;

	if (error)
		return error;
	if (!probe)
		return mv_receive(receiver->mailbox, &request);
	if (probe & FI_PEEK) {
		/* A program may peek in a loop that never lets a read of its queue progress. */
		mv_engine_progress(handle->engine);
		request.sink = mv_receiver_sink(handle);
	}
	return mv_probe(receiver->mailbox, &request);
}

static MV_NOINLINE int start_atomic(struct mv_proto *proto, const struct mv_call *call)
{
	const struct mv_atomic_parts *parts = call->atomic;
	struct mv_atomic_request request = {
		call->local,	      parts->compare,	   parts->result,
		parts->compare_count, parts->result_count, call->remote,
		call->remote_count,   parts->datatype,	   parts->op,
	};

	return mv_atomic(proto, &request);
}

MV_INLINE int start(struct mv_handle *handle, struct mv_call *call)
{
	struct mv_endpoint *endpoint = handle->endpoint;
	struct mv_transmit *local = &call->local;
	int error;

	if (local->flags & FI_RECV)
		return start_receive(handle, call);
	if (mv_unlikely(endpoint->av->journal) && (error = mv_av_catch_up(endpoint->av)))
		return error;
	local->index = call->address & endpoint->av->index_mask;
	local->inbox = mv_av_context(endpoint->av, call->address);
	if (local->flags & FI_SEND)
		return mv_send_at_once(&endpoint->proto, local)
			       ? 0
			       : mv_send_slowly(&endpoint->proto, local);
	if (local->flags & FI_RMA)
		return mv_rma(&endpoint->proto, local, call->remote, call->remote_count);
	return start_atomic(&endpoint->proto, call);
}

int mv_call_start(struct mv_handle *handle, struct mv_call *call)
{
	return start(handle, call);
}

ssize_t mv_call_make(struct mv_handle *handle, struct mv_call *call)
{
	uint64_t flags = call->local.flags;
	int error = check(handle, call);

	if (mv_unlikely(error))
		return error;
	/* On a shared context, the inbox that the message comes through decides. */
	if (flags & FI_RECV)
		call->local.flags |= call->local.sink ? handle->receiver->inbox->forced : 0;
	else if (!(flags & MV_SILENT))
		call->local.flags |= handle->transmitter->forced;
	mv_engine_enter(handle->engine);
	error = mv_unlikely(flags & FI_TRIGGER) ? mv_deferred_trigger(handle->original, call)
						: start(handle, call);
	mv_engine_leave(handle->engine);
	return error;
}
