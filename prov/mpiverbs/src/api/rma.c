#include "api/rma.h"

struct mv_call mv_rma_describe(const struct fi_msg_rma *msg, uint64_t direction, uint64_t flags)
{
	/* Any write completes once the peer has it. Only to be visible there costs more. */
	bool visible = flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);

	flags &= MV_TX_FLAGS & ~MV_LEVELS;
	if (direction == FI_READ)
		flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	else if (visible)
		flags |= FI_DELIVERY_COMPLETE;
	return (struct mv_call){
		.local = {.iov = msg->msg_iov,
			  .count = msg->iov_count,
			  .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			  .flags = FI_RMA | direction | flags,
			  .context = msg->context},
		.address = msg->addr,
		.remote = msg->rma_iov,
		.remote_count = msg->rma_iov_count,
	};
}

static MV_FLATTEN ssize_t post(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t direction,
			       uint64_t flags)
{
	struct mv_call call;

	if (!msg)
		return mv_refuse(FI_EINVAL, "the call was given no message");
	call = mv_rma_describe(msg, direction, flags);
	return mv_call_make(mv_handle_of(&ep->fid), &call);
}

/* A call with one remote range. `flags` hold the direction, and what the call's name implies. */
MV_INLINE ssize_t post_one(struct fid_ep *ep, struct fi_msg_rma msg, uint64_t address, uint64_t key,
			   uint64_t flags)
{
	struct mv_handle *handle = mv_handle_of(&ep->fid);
	struct fi_rma_iov remote = {address, 0, key};
	struct mv_call call;

	for (size_t i = 0; msg.msg_iov && i < mv_min(msg.iov_count, MV_IOV_LIMIT); i++)
		remote.len += msg.msg_iov[i].iov_len;
	msg.rma_iov = &remote;
	msg.rma_iov_count = 1;
	call = mv_rma_describe(&msg, flags & (FI_READ | FI_WRITE),
			       flags | (flags & MV_SILENT ? FI_INJECT : handle->tx_defaults));
	call.local.flags |= flags & MV_SILENT;
	return mv_call_make(handle, &call);
}

MV_INLINE struct fi_msg_rma message(const struct iovec *iov, size_t count, fi_addr_t peer,
				    uint64_t data, void *context)
{
	return (struct fi_msg_rma){
		.msg_iov = iov, .iov_count = count, .addr = peer, .context = context, .data = data};
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post(ep, msg, FI_READ, flags);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov,
			 [[maybe_unused]] void **descriptors, size_t count, fi_addr_t peer,
			 uint64_t address, uint64_t key, void *context)
{
	return post_one(ep, message(iov, count, peer, 0, context), address, key, FI_READ);
}

static MV_FLATTEN ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t length,
				   [[maybe_unused]] void *descriptor, fi_addr_t peer,
				   uint64_t address, uint64_t key, void *context)
{
	struct iovec iov = {buffer, length};

	return post_one(ep, message(&iov, 1, peer, 0, context), address, key, FI_READ);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post(ep, msg, FI_WRITE, flags);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov,
			  [[maybe_unused]] void **descriptors, size_t count, fi_addr_t peer,
			  uint64_t address, uint64_t key, void *context)
{
	return post_one(ep, message(iov, count, peer, 0, context), address, key, FI_WRITE);
}

static MV_FLATTEN ssize_t rma_write(struct fid_ep *ep, const void *buffer, size_t length,
				    [[maybe_unused]] void *descriptor, fi_addr_t peer,
				    uint64_t address, uint64_t key, void *context)
{
	struct iovec iov = {(void *)buffer, length};

	return post_one(ep, message(&iov, 1, peer, 0, context), address, key, FI_WRITE);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buffer, size_t length,
			     [[maybe_unused]] void *descriptor, uint64_t data, fi_addr_t peer,
			     uint64_t address, uint64_t key, void *context)
{
	struct iovec iov = {(void *)buffer, length};

	return post_one(ep, message(&iov, 1, peer, data, context), address, key,
			FI_WRITE | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	struct iovec iov = {(void *)buffer, length};

	return post_one(ep, message(&iov, 1, peer, 0, ep->fid.context), address, key,
			FI_WRITE | MV_SILENT);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	struct iovec iov = {(void *)buffer, length};

	return post_one(ep, message(&iov, 1, peer, data, ep->fid.context), address, key,
			FI_WRITE | MV_SILENT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma mv_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
