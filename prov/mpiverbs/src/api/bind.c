/* fi_ep_bind. A call that is refused binds nothing. */
#include "api/cntr.h"
#include "api/cq.h"
#include "api/endpoint.h"
#include "api/eq.h"
#include "api/shared_context.h"

#define COUNTED (FI_SEND | FI_READ | FI_WRITE | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define SLOTS_MAX 6

static int bind_queue(struct mv_handle *handle, struct mv_cq *cq, uint64_t flags)
{
	struct mv_transmitter *transmitter = flags & FI_TRANSMIT ? handle->transmitter : NULL;
	struct mv_receiver *receiver = flags & FI_RECV ? handle->receiver : NULL;
	uint64_t forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
	    (!transmitter && !receiver))
		return mv_refuse(FI_EBADFLAGS, "a queue is bound for FI_TRANSMIT or FI_RECV, "
					       "whichever the endpoint or context has");
	if ((transmitter && transmitter->send.queue) ||
	    (receiver && receiver->inbox->receive.queue))
		return mv_refuse(FI_EINVAL, "a queue is bound for that direction already");
	if (transmitter) {
		mv_cq_attach(&transmitter->send.queue, cq);
		transmitter->read.queue = transmitter->write.queue = &cq->queue;
		transmitter->forced = forced;
	}
	if (receiver) {
		mv_cq_attach(&receiver->inbox->receive.queue, cq);
		receiver->inbox->forced = forced;
	}
	return 0;
}

/* The handle's counters for the operations in `flags`. Returns their number. */
static size_t find_slots(const struct mv_handle *handle, uint64_t flags,
			 struct mv_counter **slots[SLOTS_MAX])
{
	struct mv_transmitter *transmitter = handle->transmitter;
	struct mv_inbox *inbox = handle->receiver ? handle->receiver->inbox : NULL;
	size_t count = 0;

	if (transmitter && (flags & FI_SEND))
		slots[count++] = &transmitter->send.counter;
	if (transmitter && (flags & FI_READ))
		slots[count++] = &transmitter->read.counter;
	if (transmitter && (flags & FI_WRITE))
		slots[count++] = &transmitter->write.counter;
	if (inbox && (flags & FI_RECV))
		slots[count++] = &inbox->receive.counter;
	if (inbox && (flags & FI_REMOTE_READ))
		slots[count++] = &inbox->remote_read;
	if (inbox && (flags & FI_REMOTE_WRITE))
		slots[count++] = &inbox->remote_write;
	return count;
}

static int bind_counter(struct mv_handle *handle, struct mv_cntr *cntr, uint64_t flags)
{
	struct mv_counter **slots[SLOTS_MAX];
	size_t count = find_slots(handle, flags, slots);
	uint64_t caps = handle->domain->info->caps;

	if (!handle->endpoint)
		return mv_refuse(FI_EINVAL, "a shared context's endpoints count its receives");
	if ((flags & ~COUNTED) || !count)
		return mv_refuse(FI_EBADFLAGS, "the flags name no operation that could be counted");
	/* Otherwise the domain's regions are open to RDMA, which no CPU sees. */
	if ((flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) && (caps & (FI_RMA | FI_ATOMIC)) &&
	    !(caps & FI_RMA_EVENT))
		return mv_refuse(FI_EINVAL,
				 "counting remote access needs FI_RMA_EVENT on the domain");
	for (size_t i = 0; i < count; i++)
		if (*slots[i])
			return mv_refuse(FI_EINVAL,
					 "a counter is bound for that operation already");
	for (size_t i = 0; i < count; i++)
		mv_cntr_attach(slots[i], cntr);
	return 0;
}

static int bind_vector(struct mv_endpoint *endpoint, struct mv_av *av)
{
	if (endpoint->av)
		return mv_refuse(FI_EINVAL, "an address vector is bound already");
	endpoint->av = av;
	mv_object_hold(&av->object);
	mv_list_append(&av->endpoints, &endpoint->av_member);
	return 0;
}

static bool is_enabled(const struct mv_handle *handle)
{
	/* A shared context is never disabled, and so takes a queue at any time. */
	if (!handle->endpoint)
		return false;
	if (handle->transmitter)
		return handle->transmitter->side.enabled;
	return handle->receiver ? handle->receiver->side.enabled : handle->endpoint->proto.started;
}

static int bind_to_endpoint(struct mv_endpoint *endpoint, struct fid *other)
{
	switch (other->fclass) {
	case FI_CLASS_AV:
		return bind_vector(endpoint, mv_av_of(other));
	case FI_CLASS_STX_CTX:
		return mv_stx_attach(endpoint, mv_stx_of(other));
	case FI_CLASS_SRX_CTX:
		return mv_srx_attach(endpoint, mv_srx_of(other));
	default:
		return mv_refuse(FI_EINVAL, "that kind of object cannot be bound to an endpoint");
	}
}

static int bind_locked(struct mv_handle *handle, struct fid *other, uint64_t flags)
{
	struct mv_endpoint *endpoint = handle->endpoint;
	int error;

	if (!other)
		return mv_refuse(FI_EINVAL, "fi_ep_bind was given no object");
	if (endpoint && other->fclass == FI_CLASS_EQ)
		return mv_eq_attach(&endpoint->eq, other);
	error = mv_domain_check_member(handle->domain, other, other->fclass);
	if (error)
		return error;
	if (is_enabled(handle))
		return mv_refuse(FI_EOPBADSTATE, "fi_ep_bind must come before fi_enable");
	if (other->fclass == FI_CLASS_CQ)
		return bind_queue(handle, mv_cq_of(other), flags);
	if (other->fclass == FI_CLASS_CNTR)
		return bind_counter(handle, mv_cntr_of(other), flags);
	if (endpoint && handle == &endpoint->handle)
		return bind_to_endpoint(endpoint, other);
	/* A context has its endpoint's vector, but some programs bind that again. */
	if (endpoint && endpoint->av && other == &endpoint->av->fid.fid)
		return 0;
	return mv_refuse(FI_EINVAL, "only queues and counters can be bound to a context");
}

int mv_handle_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct mv_handle *handle = mv_handle_of(fid)->original;
	int error;

	mv_engine_lock(handle->engine);
	error = bind_locked(handle, other, flags);
	mv_engine_unlock(handle->engine);
	return error;
}

void mv_handle_unbind(struct mv_handle *handle)
{
	struct mv_counter **slots[SLOTS_MAX];

	for (size_t count = find_slots(handle, COUNTED, slots); count;)
		mv_cntr_detach(slots[--count]);
	if (handle->transmitter) {
		mv_cq_detach(&handle->transmitter->send.queue);
		*handle->transmitter = (struct mv_transmitter){};
	}
	if (handle->receiver) {
		mv_cq_detach(&handle->receiver->inbox->receive.queue);
		handle->receiver->side = (struct mv_side){};
	}
}
