/*
 * fi_tagged. The calls that MPI makes for each message first try a short way, which has no check
 * that can fail: whatever it has doubts about goes the general way, and is judged there.
 */
#include "api/message.h"
#include "proto/receive.h"
#include "proto/send.h"

struct mv_call mv_tagged_describe(const struct fi_msg_tagged *msg, uint64_t direction,
				  uint64_t flags)
{
	flags &= direction == FI_SEND ? MV_TX_FLAGS : MV_RX_FLAGS & ~FI_MULTI_RECV;
	return (struct mv_call){
		.local = {.iov = msg->msg_iov,
			  /* A probe that receives nothing may leave its buffers unset. */
			  .count = flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count,
			  .tag = msg->tag,
			  .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			  .flags = FI_TAGGED | direction | flags,
			  .context = msg->context},
		.address = msg->addr,
		.ignore = msg->ignore,
	};
}

static MV_NOINLINE MV_FLATTEN ssize_t post(struct fid_ep *ep, const struct fi_msg_tagged *msg,
					   uint64_t direction, uint64_t flags, uint64_t own_flags)
{
	struct mv_call call;

	if (!msg)
		return mv_refuse(FI_EINVAL, "the call was given no message");
	call = mv_tagged_describe(msg, direction, flags);
	call.local.flags |= own_flags;
	return mv_call_make(mv_handle_of(&ep->fid), &call);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post(ep, msg, FI_RECV, flags, 0);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov,
			    [[maybe_unused]] void **descriptors, size_t count, fi_addr_t address,
			    uint64_t tag, uint64_t ignore, void *context)
{
	struct fi_msg_tagged msg = {iov, NULL, count, address, tag, ignore, context, 0};

	return tagged_recvmsg(ep, &msg, mv_handle_of(&ep->fid)->rx_defaults);
}

static MV_NOINLINE ssize_t receive_generally(struct fid_ep *ep, void *buffer, size_t length,
					     [[maybe_unused]] void *descriptor, fi_addr_t address,
					     uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvv(ep, &(struct iovec){buffer, length}, NULL, 1, address, tag, ignore,
			    context);
}

/*
 * `biased` is a constant. The variant for a biased lock has no way to wait for it, which spares it
 * a call and the registers that would have to be saved around that.
 */
MV_INLINE bool enter(struct mv_engine *engine, bool biased)
{
	if (biased)
		return mv_engine_try_enter(engine);
	mv_engine_enter(engine);
	return true;
}

MV_INLINE void leave(struct mv_engine *engine, bool biased)
{
	if (biased)
		mv_engine_leave_biased(engine);
	else
		mv_engine_leave(engine);
}

/* Leaves the lock. `clear` is a constant, and the answer of mv_mailbox_is_clear. */
MV_INLINE ssize_t receive_inside(bool biased, bool clear, struct fid_ep *ep, void *buffer,
				 size_t length, fi_addr_t address, uint64_t tag, uint64_t ignore,
				 void *context)
{
	struct mv_handle *handle = mv_handle_of(&ep->fid);
	const struct mv_shortcut *shortcut = &handle->shortcut;
	struct iovec iov = {buffer, length};
	struct mv_receive_request request = {
		&iov,
		1,
		length,
		tag,
		ignore,
		MV_ANY_SOURCE,
		shortcut->receive_flags,
		context,
		shortcut->receive_sink,
	};
	int error = 0;

	if (address != FI_ADDR_UNSPEC && shortcut->book) {
		const struct mv_name *name = mv_book_name(shortcut->book, address);

		if (mv_unlikely(!name)) {
			leave(handle->engine, biased);
			return receive_generally(ep, buffer, length, NULL, address, tag, ignore,
						 context);
		}
		request.source = name->token;
	}
	if (clear)
		mv_receive_at_once(shortcut->mailbox, &request);
	else
		error = mv_receive(shortcut->mailbox, &request);
	leave(handle->engine, biased);
	return error;
}

static MV_NOINLINE ssize_t receive_searching(struct fid_ep *ep, void *buffer, size_t length,
					     [[maybe_unused]] void *descriptor, fi_addr_t address,
					     uint64_t tag, uint64_t ignore, void *context)
{
	return receive_inside(mv_handle_of(&ep->fid)->engine->biased, false, ep, buffer, length,
			      address, tag, ignore, context);
}

MV_INLINE ssize_t receive_one(bool biased, struct fid_ep *ep, void *buffer, size_t length,
			      fi_addr_t address, uint64_t tag, uint64_t ignore, void *context)
{
	struct mv_handle *handle = mv_handle_of(&ep->fid);
	struct mv_mailbox *mailbox = handle->shortcut.mailbox;

	if (mv_unlikely(!mailbox || (!buffer && length) || !enter(handle->engine, biased)))
		return receive_generally(ep, buffer, length, NULL, address, tag, ignore, context);
	if (!mv_mailbox_is_clear(mailbox))
		return receive_searching(ep, buffer, length, NULL, address, tag, ignore, context);
	return receive_inside(biased, true, ep, buffer, length, address, tag, ignore, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post(ep, msg, FI_SEND, flags, 0);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov,
			    [[maybe_unused]] void **descriptors, size_t count, fi_addr_t address,
			    uint64_t tag, void *context)
{
	struct fi_msg_tagged msg = {iov, NULL, count, address, tag, 0, context, 0};

	return tagged_sendmsg(ep, &msg, mv_handle_of(&ep->fid)->tx_defaults);
}

/* `flags` are FI_REMOTE_CQ_DATA, and MV_SILENT for an inject. */
static MV_NOINLINE ssize_t send_generally(struct fid_ep *ep, const void *buffer, size_t length,
					  uint64_t data, fi_addr_t address, uint64_t tag,
					  void *context, uint64_t flags)
{
	const struct mv_handle *handle = mv_handle_of(&ep->fid);
	struct iovec iov = {(void *)buffer, length};
	struct fi_msg_tagged msg = {&iov, NULL, 1, address, tag, 0, context, data};

	if (!(flags & MV_SILENT))
		return post(ep, &msg, FI_SEND, flags | handle->tx_defaults, 0);
	msg.context = ep->fid.context;
	return post(ep, &msg, FI_SEND, flags, mv_inject_flags(handle));
}

MV_INLINE ssize_t send_one(bool biased, struct fid_ep *ep, const void *buffer, size_t length,
			   uint64_t data, fi_addr_t address, uint64_t tag, void *context,
			   uint64_t flags)
{
	struct mv_handle *handle = mv_handle_of(&ep->fid);
	const struct mv_shortcut *shortcut = &handle->shortcut;
	struct mv_engine *engine = handle->engine;
	struct iovec iov = {(void *)buffer, length};
	struct mv_transmit transmit = {
		.iov = &iov,
		.count = 1,
		.length = length,
		.index = address,
		.tag = tag,
		.data = data,
		.flags = FI_TAGGED | FI_SEND | (flags & FI_REMOTE_CQ_DATA),
	};
	bool silent = flags & MV_SILENT;
	int error;

	if (mv_unlikely(length >= (silent ? shortcut->inject_bound : shortcut->send_bound) ||
			(!buffer && length) || !enter(engine, biased)))
		return send_generally(ep, buffer, length, data, address, tag, context, flags);
	if (silent) {
		transmit.flags |= FI_INJECT;
		transmit.sink = &mv_silence;
	} else {
		transmit.flags |= shortcut->send_flags & MV_TX_DEFAULTS;
		transmit.context = context;
		transmit.sink = shortcut->send_sink;
	}
	error = mv_send(shortcut->proto, &transmit);
	leave(engine, biased);
	return error;
}

/* The calls that have a short way, for one kind of lock, and the table that holds them. */
#define DEFINE_VARIANT(name, biased)                                                               \
	static ssize_t recv_##name(struct fid_ep *ep, void *buffer, size_t length,                 \
				   [[maybe_unused]] void *descriptor, fi_addr_t address,           \
				   uint64_t tag, uint64_t ignore, void *context)                   \
	{                                                                                          \
		return receive_one(biased, ep, buffer, length, address, tag, ignore, context);     \
	}                                                                                          \
	static MV_FLATTEN ssize_t send_##name(struct fid_ep *ep, const void *buffer,               \
					      size_t length, [[maybe_unused]] void *descriptor,    \
					      fi_addr_t address, uint64_t tag, void *context)      \
	{                                                                                          \
		return send_one(biased, ep, buffer, length, 0, address, tag, context, 0);          \
	}                                                                                          \
	static MV_FLATTEN ssize_t senddata_##name(                                                 \
		struct fid_ep *ep, const void *buffer, size_t length,                              \
		[[maybe_unused]] void *descriptor, uint64_t data, fi_addr_t address, uint64_t tag, \
		void *context)                                                                     \
	{                                                                                          \
		return send_one(biased, ep, buffer, length, data, address, tag, context,           \
				FI_REMOTE_CQ_DATA);                                                \
	}                                                                                          \
	static MV_FLATTEN ssize_t inject_##name(struct fid_ep *ep, const void *buffer,             \
						size_t length, fi_addr_t address, uint64_t tag)    \
	{                                                                                          \
		return send_one(biased, ep, buffer, length, 0, address, tag, NULL, MV_SILENT);     \
	}                                                                                          \
	static MV_FLATTEN ssize_t injectdata_##name(struct fid_ep *ep, const void *buffer,         \
						    size_t length, uint64_t data,                  \
						    fi_addr_t address, uint64_t tag)               \
	{                                                                                          \
		return send_one(biased, ep, buffer, length, data, address, tag, NULL,              \
				MV_SILENT | FI_REMOTE_CQ_DATA);                                    \
	}                                                                                          \
	struct fi_ops_tagged mv_tagged_##name##_ops = {                                            \
		.size = sizeof(struct fi_ops_tagged),                                              \
		.recv = recv_##name,                                                               \
		.recvv = tagged_recvv,                                                             \
		.recvmsg = tagged_recvmsg,                                                         \
		.send = send_##name,                                                               \
		.sendv = tagged_sendv,                                                             \
		.sendmsg = tagged_sendmsg,                                                         \
		.inject = inject_##name,                                                           \
		.senddata = senddata_##name,                                                       \
		.injectdata = injectdata_##name,                                                   \
	}

DEFINE_VARIANT(biased, true);
DEFINE_VARIANT(mutex, false);
