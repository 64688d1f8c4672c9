/* fi_msg. An untagged message is matched as one whose tag is 0. */
#include "api/message.h"

struct mv_call mv_msg_describe(const struct fi_msg *msg, uint64_t direction, uint64_t flags)
{
	flags &= direction == FI_SEND ? MV_TX_FLAGS : MV_RX_DEFAULTS;
	return (struct mv_call){
		.local = {.iov = msg->msg_iov,
			  .count = msg->iov_count,
			  .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			  .flags = FI_MSG | direction | flags,
			  .context = msg->context},
		.address = msg->addr,
	};
}

static ssize_t post(struct fid_ep *ep, const struct fi_msg *msg, uint64_t direction, uint64_t flags,
		    uint64_t own_flags)
{
	struct mv_call call;

	if (!msg)
		return mv_refuse(FI_EINVAL, "the call was given no message");
	call = mv_msg_describe(msg, direction, flags);
	call.local.flags |= own_flags;
	return mv_call_make(mv_handle_of(&ep->fid), &call);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return post(ep, msg, FI_RECV, flags, 0);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov,
			 [[maybe_unused]] void **descriptors, size_t count, fi_addr_t address,
			 void *context)
{
	return msg_recvmsg(ep, &(struct fi_msg){iov, NULL, count, address, context, 0},
			   mv_handle_of(&ep->fid)->rx_defaults);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t length,
			[[maybe_unused]] void *descriptor, fi_addr_t address, void *context)
{
	return msg_recvv(ep, &(struct iovec){buffer, length}, NULL, 1, address, context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return post(ep, msg, FI_SEND, flags, 0);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov,
			 [[maybe_unused]] void **descriptors, size_t count, fi_addr_t address,
			 void *context)
{
	return msg_sendmsg(ep, &(struct fi_msg){iov, NULL, count, address, context, 0},
			   mv_handle_of(&ep->fid)->tx_defaults);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buffer, size_t length,
			[[maybe_unused]] void *descriptor, fi_addr_t address, void *context)
{
	return msg_sendv(ep, &(struct iovec){(void *)buffer, length}, NULL, 1, address, context);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buffer, size_t length,
			    [[maybe_unused]] void *descriptor, uint64_t data, fi_addr_t address,
			    void *context)
{
	struct iovec iov = {(void *)buffer, length};

	return msg_sendmsg(ep, &(struct fi_msg){&iov, NULL, 1, address, context, data},
			   mv_handle_of(&ep->fid)->tx_defaults | FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *ep, struct iovec iov, uint64_t data, fi_addr_t address,
		      uint64_t flags)
{
	return post(ep, &(struct fi_msg){&iov, NULL, 1, address, ep->fid.context, data}, FI_SEND,
		    flags, mv_inject_flags(mv_handle_of(&ep->fid)));
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t address)
{
	return inject(ep, (struct iovec){(void *)buffer, length}, 0, address, 0);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t address)
{
	return inject(ep, (struct iovec){(void *)buffer, length}, data, address, FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg mv_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};
