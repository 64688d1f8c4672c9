#include "api/atomic.h"

static int convert_remote(const struct fi_msg_atomic *msg, size_t size, struct fi_rma_iov *to,
			  size_t *length)
{
	if (msg->rma_iov_count > MV_IOV_LIMIT || (msg->rma_iov_count && !msg->rma_iov))
		return mv_refuse(FI_EINVAL, "a call takes a list of at most %d remote ranges",
				 MV_IOV_LIMIT);
	*length = 0;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_ioc *range = &msg->rma_iov[i];

		if (range->count > MV_ATOMIC_MAX || range->count * size > MV_ATOMIC_MAX - *length)
			return mv_refuse(FI_EMSGSIZE, "an atomic takes at most %zu such elements",
					 MV_ATOMIC_MAX / size);
		to[i] = (struct fi_rma_iov){range->addr, range->count * size, range->key};
		*length += to[i].len;
	}
	return 0;
}

MV_INLINE int convert(const struct fi_ioc *list, size_t count, size_t size, size_t length,
		      struct iovec *to)
{
	size_t total = 0;

	if (count > MV_IOV_LIMIT || (count && !list))
		return mv_refuse(FI_EINVAL, "a call takes a list of at most %d buffers, not %zu",
				 MV_IOV_LIMIT, count);
	for (size_t i = 0; i < count; i++) {
		if (list[i].count && !list[i].addr)
			return mv_refuse(FI_EINVAL, "a buffer of an atomic is NULL");
		to[i] = (struct iovec){list[i].addr,
				       mv_min(list[i].count, MV_ATOMIC_MAX + 1) * size};
		total += to[i].iov_len;
	}
	if (total != length)
		return mv_refuse(FI_EINVAL,
				 "an atomic's buffers must each have the %zu elements "
				 "of its remote ranges",
				 length / size);
	return 0;
}

static int convert_lists(const struct mv_atomic_arguments *arguments, size_t size,
			 struct mv_atomic_call *atomic)
{
	const struct fi_msg_atomic *msg = arguments->msg;
	size_t length;
	int error = convert_remote(msg, size, atomic->remote, &length);

	if (!error && msg->op != FI_ATOMIC_READ)
		error = convert(msg->msg_iov, msg->iov_count, size, length, atomic->operand);
	if (!error && arguments->kind != MV_ATOMIC_WRITE)
		error = convert(arguments->result, arguments->result_count, size, length,
				atomic->parts.result);
	if (!error && arguments->kind == MV_ATOMIC_COMPARE)
		error = convert(arguments->compare, arguments->compare_count, size, length,
				atomic->parts.compare);
	return error;
}

int mv_atomic_describe(const struct mv_atomic_arguments *arguments, struct mv_atomic_call *atomic)
{
	const struct fi_msg_atomic *msg = arguments->msg;
	/* Every atomic completes once it has been carried out, which satisfies each level. */
	uint64_t flags = arguments->flags & MV_TX_FLAGS & ~MV_LEVELS;
	size_t size = mv_arithmetic_size(arguments->kind, msg->datatype, msg->op);

	if (arguments->flags & FI_TAGGED)
		return mv_refuse(FI_EOPNOTSUPP, "an atomic cannot target a tagged buffer");
	if (!size)
		return mv_refuse(FI_EOPNOTSUPP,
				 "this call has no atomic operation %d on datatype %d", msg->op,
				 msg->datatype);
	atomic->parts.compare_count = arguments->compare_count;
	atomic->parts.result_count = arguments->result_count;
	atomic->parts.datatype = (uint8_t)msg->datatype;
	atomic->parts.op = (uint8_t)msg->op;
	atomic->call = (struct mv_call){
		.local = {.iov = atomic->operand,
			  .count = msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count,
			  .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			  .flags = FI_ATOMIC | flags |
				   (arguments->kind == MV_ATOMIC_WRITE ? FI_WRITE : FI_READ),
			  .context = msg->context},
		.address = msg->addr,
		.remote = atomic->remote,
		.remote_count = msg->rma_iov_count,
		.atomic = &atomic->parts,
	};
	return convert_lists(arguments, size, atomic);
}

static ssize_t post(struct fid_ep *ep, const struct mv_atomic_arguments *arguments,
		    uint64_t own_flags)
{
	struct mv_atomic_call atomic;
	int error;

	if (!arguments->msg)
		return mv_refuse(FI_EINVAL, "the call was given no message");
	error = mv_atomic_describe(arguments, &atomic);
	if (error)
		return error;
	atomic.call.local.flags |= own_flags;
	return mv_call_make(mv_handle_of(&ep->fid), &atomic.call);
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post(ep, &(struct mv_atomic_arguments){MV_ATOMIC_WRITE, msg, .flags = flags}, 0);
}

static ssize_t atomic_fetchmsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
			       struct fi_ioc *result, [[maybe_unused]] void **result_descriptors,
			       size_t result_count, uint64_t flags)
{
	struct mv_atomic_arguments arguments = {MV_ATOMIC_FETCH, msg,  NULL, result, 0,
						result_count,	 flags};

	return post(ep, &arguments, 0);
}

static ssize_t atomic_comparemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				 const struct fi_ioc *compare,
				 [[maybe_unused]] void **compare_descriptors, size_t compare_count,
				 struct fi_ioc *result, [[maybe_unused]] void **result_descriptors,
				 size_t result_count, uint64_t flags)
{
	struct mv_atomic_arguments arguments = {MV_ATOMIC_COMPARE, msg,		 compare, result,
						compare_count,	   result_count, flags};

	return post(ep, &arguments, 0);
}

/* The one remote range of a call whose `list` says how many elements there are. */
MV_INLINE struct fi_rma_ioc range_for(const struct fi_ioc *list, size_t count, uint64_t address,
				      uint64_t key)
{
	struct fi_rma_ioc range = {address, 0, key};

	for (size_t i = 0; list && i < mv_min(count, MV_IOV_LIMIT); i++)
		range.count += mv_min(list[i].count, MV_ATOMIC_MAX + 1);
	return range;
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *operand,
			     [[maybe_unused]] void **descriptors, size_t count, fi_addr_t peer,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op, void *context)
{
	struct fi_rma_ioc range = range_for(operand, count, address, key);
	struct fi_msg_atomic msg = {operand, NULL,     count, peer,    &range,
				    1,	     datatype, op,    context, 0};

	return atomic_writemsg(ep, &msg, mv_handle_of(&ep->fid)->tx_defaults);
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buffer, size_t count,
			    [[maybe_unused]] void *descriptor, fi_addr_t peer, uint64_t address,
			    uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_writev(ep, &(struct fi_ioc){(void *)buffer, count}, NULL, 1, peer, address,
			     key, datatype, op, context);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buffer, size_t count, fi_addr_t peer,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op)
{
	struct fi_ioc operand = {(void *)buffer, count};
	struct fi_rma_ioc range = {address, count, key};
	struct fi_msg_atomic msg = {&operand,	     NULL, 1, peer, &range, 1, datatype, op,
				    ep->fid.context, 0};

	return post(ep, &(struct mv_atomic_arguments){MV_ATOMIC_WRITE, &msg, .flags = FI_INJECT},
		    MV_SILENT);
}

static ssize_t atomic_fetchv(struct fid_ep *ep, const struct fi_ioc *operand,
			     [[maybe_unused]] void **descriptors, size_t count,
			     struct fi_ioc *result, [[maybe_unused]] void **result_descriptors,
			     size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct fi_rma_ioc range = range_for(result, result_count, address, key);
	struct fi_msg_atomic msg = {operand, NULL,     count, peer,    &range,
				    1,	     datatype, op,    context, 0};

	return atomic_fetchmsg(ep, &msg, result, NULL, result_count,
			       mv_handle_of(&ep->fid)->tx_defaults);
}

static ssize_t atomic_fetch(struct fid_ep *ep, const void *buffer, size_t count,
			    [[maybe_unused]] void *descriptor, void *result,
			    [[maybe_unused]] void *result_descriptor, fi_addr_t peer,
			    uint64_t address, uint64_t key, enum fi_datatype datatype,
			    enum fi_op op, void *context)
{
	return atomic_fetchv(ep, &(struct fi_ioc){(void *)buffer, count}, NULL, 1,
			     &(struct fi_ioc){result, count}, NULL, 1, peer, address, key, datatype,
			     op, context);
}

static ssize_t atomic_comparev(struct fid_ep *ep, const struct fi_ioc *operand,
			       [[maybe_unused]] void **descriptors, size_t count,
			       const struct fi_ioc *compare,
			       [[maybe_unused]] void **compare_descriptors, size_t compare_count,
			       struct fi_ioc *result, [[maybe_unused]] void **result_descriptors,
			       size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
			       enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct fi_rma_ioc range = range_for(operand, count, address, key);
	struct fi_msg_atomic msg = {operand, NULL,     count, peer,    &range,
				    1,	     datatype, op,    context, 0};

	return atomic_comparemsg(ep, &msg, compare, NULL, compare_count, result, NULL, result_count,
				 mv_handle_of(&ep->fid)->tx_defaults);
}

static ssize_t atomic_compare(struct fid_ep *ep, const void *buffer, size_t count,
			      [[maybe_unused]] void *descriptor, const void *compare,
			      [[maybe_unused]] void *compare_descriptor, void *result,
			      [[maybe_unused]] void *result_descriptor, fi_addr_t peer,
			      uint64_t address, uint64_t key, enum fi_datatype datatype,
			      enum fi_op op, void *context)
{
	return atomic_comparev(ep, &(struct fi_ioc){(void *)buffer, count}, NULL, 1,
			       &(struct fi_ioc){(void *)compare, count}, NULL, 1,
			       &(struct fi_ioc){result, count}, NULL, 1, peer, address, key,
			       datatype, op, context);
}

/* Programs probe each pair in turn, so a refusal is not logged. */
static int validate(enum mv_atomic_kind kind, enum fi_datatype datatype, enum fi_op op,
		    size_t *count)
{
	size_t size = mv_arithmetic_size(kind, datatype, op);

	if (size && count)
		*count = MV_ATOMIC_MAX / size;
	return size ? 0 : -FI_EOPNOTSUPP;
}

static int write_valid([[maybe_unused]] struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
		       size_t *count)
{
	return validate(MV_ATOMIC_WRITE, datatype, op, count);
}

static int fetch_valid([[maybe_unused]] struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
		       size_t *count)
{
	return validate(MV_ATOMIC_FETCH, datatype, op, count);
}

static int compare_valid([[maybe_unused]] struct fid_ep *ep, enum fi_datatype datatype,
			 enum fi_op op, size_t *count)
{
	return validate(MV_ATOMIC_COMPARE, datatype, op, count);
}

int mv_atomic_query([[maybe_unused]] struct fid_domain *domain, enum fi_datatype datatype,
		    enum fi_op op, struct fi_atomic_attr *attr, uint64_t flags)
{
	enum mv_atomic_kind kind = flags == FI_COMPARE_ATOMIC ? MV_ATOMIC_COMPARE
				   : flags == FI_FETCH_ATOMIC ? MV_ATOMIC_FETCH
							      : MV_ATOMIC_WRITE;

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && kind == MV_ATOMIC_WRITE)
		return mv_refuse(FI_EBADFLAGS,
				 "a query takes FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC");
	if (attr)
		attr->size = mv_arithmetic_size(kind, datatype, op);
	return validate(kind, datatype, op, attr ? &attr->count : NULL);
}

struct fi_ops_atomic mv_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_fetch,
	.readwritev = atomic_fetchv,
	.readwritemsg = atomic_fetchmsg,
	.compwrite = atomic_compare,
	.compwritev = atomic_comparev,
	.compwritemsg = atomic_comparemsg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
