#include "api/handle.h"

#include <stdlib.h>

#include "api/atomic.h"
#include "api/call.h"
#include "api/endpoint.h"
#include "api/info.h"
#include "api/message.h"
#include "api/rma.h"
#include "api/shared_context.h"
#include "api/unsupported.h"

/* Whether an fi_addr_t is just an index, in a book that only this process changes. */
static bool is_plain(const struct mv_av *av)
{
	return !av->journal && !av->context_bits;
}

static void tune_transmit(struct mv_handle *handle)
{
	const struct mv_transmitter *transmitter = handle->transmitter;
	struct mv_endpoint *endpoint = handle->endpoint;
	struct mv_shortcut *shortcut = &handle->shortcut;
	uint64_t flags = handle->tx_defaults | transmitter->forced;

	if (!is_plain(endpoint->av) || !mv_sink_is_bound(&transmitter->send))
		return;
	shortcut->proto = &endpoint->proto;
	shortcut->send_sink = &transmitter->send;
	shortcut->send_flags = flags;
	/* The shortest inject reports nothing. */
	if (!transmitter->send.counter)
		shortcut->inject_bound = endpoint->inject_size + 1;
	if (!(flags & FI_TRIGGER))
		shortcut->send_bound =
			1 + (flags & FI_INJECT ? endpoint->inject_size : MV_MESSAGE_SIZE_MAX);
}

static void tune_receive(struct mv_handle *handle)
{
	const struct mv_receiver *receiver = handle->receiver;
	const struct mv_sink *sink = &receiver->inbox->receive;
	struct mv_shortcut *shortcut = &handle->shortcut;

	if (receiver->shared || !is_plain(receiver->av) || !sink->queue ||
	    (handle->rx_defaults & FI_TRIGGER))
		return;
	shortcut->mailbox = receiver->mailbox;
	shortcut->receive_sink = sink;
	shortcut->receive_flags = FI_TAGGED | FI_RECV |
				  ((handle->rx_defaults | receiver->inbox->forced) & FI_COMPLETION);
	if ((shortcut->receive_flags & FI_COMPLETION) && !sink->counter &&
	    !receiver->inbox->source_caps)
		shortcut->receive_flags |= MV_PLAIN_RECEIVE;
	shortcut->book = receiver->directed ? &receiver->av->book : NULL;
}

static void tune(struct mv_handle *handle)
{
	handle->shortcut = (struct mv_shortcut){};
	if (handle->transmitter && handle->transmitter->side.enabled)
		tune_transmit(handle);
	if (handle->receiver && handle->receiver->side.enabled)
		tune_receive(handle);
}

/* A receiver needs no queue where it is only the target of RMA. */
static bool lacks_queue(const struct mv_handle *handle)
{
	const struct mv_transmitter *transmitter = handle->transmitter;
	const struct mv_inbox *inbox = handle->receiver ? handle->receiver->inbox : NULL;

	return transmitter && !transmitter->send.queue && !transmitter->send.counter &&
	       !transmitter->read.counter && !transmitter->write.counter &&
	       !(inbox && (inbox->receive.queue || inbox->receive.counter));
}

static int enable(struct mv_handle *handle)
{
	struct mv_endpoint *endpoint = handle->endpoint;
	int error;

	/* A shared context takes receives from the start. */
	if (!endpoint)
		return 0;
	if (!endpoint->av)
		return mv_refuse(FI_ENOAV, "fi_enable needs an address vector to be bound");
	if (lacks_queue(handle))
		return mv_refuse(FI_ENOCQ, "fi_enable needs a completion queue to be bound");
	error = mv_endpoint_start(endpoint);
	if (error)
		return error;
	if (handle->transmitter)
		handle->transmitter->side.enabled = true;
	if (handle->receiver) {
		handle->receiver->side.enabled = true;
		handle->receiver->av = endpoint->av;
	}
	tune(handle);
	return 0;
}

int mv_handle_check_flags(uint64_t flags)
{
	if (flags & MV_REFUSED_FLAGS)
		return mv_refuse(FI_EBADFLAGS,
				 "FI_COMMIT_COMPLETE and FI_MULTICAST are not supported");
	return 0;
}

static int check_direction(const uint64_t *flags)
{
	if (!flags || !(*flags & FI_TRANSMIT) == !(*flags & FI_RECV))
		return mv_refuse(FI_EINVAL, "the flags need FI_TRANSMIT or FI_RECV, but not both");
	return 0;
}

static int get_defaults(const struct mv_handle *handle, uint64_t *flags)
{
	int error = check_direction(flags);

	if (!error)
		*flags = *flags & FI_TRANSMIT ? handle->tx_defaults : handle->rx_defaults;
	return error;
}

static int set_defaults(struct mv_handle *handle, const uint64_t *flags)
{
	int error = check_direction(flags);

	if (error || (error = mv_handle_check_flags(*flags)))
		return error;
	if (*flags & FI_TRANSMIT)
		handle->tx_defaults = *flags & MV_TX_DEFAULTS;
	else
		handle->rx_defaults = *flags & MV_RX_DEFAULTS;
	tune(handle);
	return 0;
}

static int alias_close(struct fid *fid)
{
	struct mv_handle *alias = mv_handle_of(fid);
	int result;

	if (mv_object_stays(&alias->object, "alias", &result))
		return result;
	mv_object_fini(&alias->object);
	free(alias);
	return 0;
}

static struct fi_ops alias_ops = MV_HANDLE_OPS(alias_close);

static int open_alias(const struct mv_handle *handle, const struct fi_alias *request)
{
	struct mv_handle *alias;
	int error;

	if (!request || !request->fid)
		return mv_refuse(FI_EINVAL, "fi_ep_alias has nowhere to store the alias");
	alias = malloc(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	*alias = *handle;
	error = set_defaults(alias, &request->flags);
	if (error) {
		free(alias);
		return error;
	}
	alias->fid.fid.ops = &alias_ops;
	mv_object_init(&alias->object, &handle->original->object);
	*request->fid = &alias->fid.fid;
	return 0;
}

static int control(struct mv_handle *handle, int command, void *argument)
{
	switch (command) {
	case FI_ENABLE:
		return enable(handle);
	case FI_GETOPSFLAG:
		return get_defaults(handle, argument);
	case FI_SETOPSFLAG:
		return set_defaults(handle, argument);
	case FI_ALIAS:
		return open_alias(handle, argument);
	default:
		return mv_no_control(&handle->fid.fid, command, argument);
	}
}

int mv_handle_control(struct fid *fid, int command, void *argument)
{
	struct mv_handle *handle = mv_handle_of(fid);
	int error;

	mv_engine_lock(handle->engine);
	error = control(handle, command, argument);
	mv_engine_unlock(handle->engine);
	return error;
}

/* An operation that has begun cannot be cancelled, and completes as usual. */
static ssize_t handle_cancel(fid_t fid, void *context)
{
	struct mv_handle *handle = mv_handle_of(fid)->original;
	struct mv_receiver *receiver = handle->receiver;

	mv_engine_enter(handle->engine);
	if (context && !mv_agenda_cancel_call(&handle->domain->agenda, handle, context) &&
	    receiver && receiver->mailbox)
		mv_cancel(receiver->mailbox, context, mv_receiver_sink(handle));
	mv_engine_leave(handle->engine);
	return 0;
}

/* Only memory limits the queues, so the advertised size is always available. */
static ssize_t get_size_left(struct mv_handle *handle, const struct mv_side *side, size_t size)
{
	ssize_t result;

	mv_engine_enter(handle->engine);
	result = side->enabled ? (ssize_t)size : -FI_EOPBADSTATE;
	mv_engine_leave(handle->engine);
	return result;
}

static ssize_t rx_size_left(struct fid_ep *fid)
{
	struct mv_handle *handle = mv_handle_of(&fid->fid);
	const struct mv_receiver *receiver = handle->receiver;

	if (!receiver || !receiver->mailbox)
		return -FI_EOPNOTSUPP;
	return get_size_left(handle, &receiver->side,
			     handle->endpoint ? handle->endpoint->info->rx_attr->size
					      : mv_srx_of(&handle->original->fid.fid)->size);
}

static ssize_t tx_size_left(struct fid_ep *fid)
{
	struct mv_handle *handle = mv_handle_of(&fid->fid);

	if (!handle->transmitter)
		return -FI_EOPNOTSUPP;
	return get_size_left(handle, &handle->transmitter->side,
			     handle->endpoint->info->tx_attr->size);
}

static struct fi_ops_ep handle_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = handle_cancel,
	.getopt = mv_option_get,
	.setopt = mv_option_set,
	.tx_ctx = mv_tx_context_open,
	.rx_ctx = mv_rx_context_open,
	.rx_size_left = rx_size_left,
	.tx_size_left = tx_size_left,
};

void mv_handle_init(struct mv_handle *handle, struct fid fid, struct mv_domain *domain,
		    struct mv_object *parent)
{
	*handle = (struct mv_handle){
		.fid = {fid, &handle_ops, &mv_endpoint_cm_ops, &mv_msg_ops, &mv_rma_ops,
			domain->engine.biased ? &mv_tagged_biased_ops : &mv_tagged_mutex_ops,
			&mv_atomic_ops, &mv_no_collective_ops},
		.engine = &domain->engine,
		.original = handle,
		.domain = domain,
	};
	mv_list_init(&handle->blocked_work);
	mv_list_init(&handle->blocked_entry);
	mv_object_init(&handle->object, parent);
}
