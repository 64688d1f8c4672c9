/* Regions, and the calls that post RMA and atomics in each form. */
#include "endpoint.h"

/* FI_MR_BASIC, which the headers of libfabric 2 warn about. */
#define MR_BASIC 1

struct place memory_register(const struct endpoint *endpoint, void *base, size_t length,
			     uint64_t access, struct fid_mr **mr)
{
	static _Atomic uint64_t keys_requested;
	int mode = endpoint->info->domain_attr->mr_mode;

	OK(fi_mr_reg(endpoint->domain, base, length, access, 0, ++keys_requested, 0, mr, NULL));
	return (struct place){mode & (FI_MR_VIRT_ADDR | MR_BASIC) ? (uintptr_t)base : 0,
			      fi_mr_key(*mr)};
}

struct region *region_open(struct endpoint *endpoint, size_t length, uint64_t access)
{
	struct region *region = allocate(sizeof(*region));

	/* Guarded memory starts off every boundary, and atomics want theirs aligned. */
	region->memory = guarded_allocate(length + REGION_ALIGNMENT);
	region->base = region->memory + -(uintptr_t)region->memory % REGION_ALIGNMENT;
	region->length = length;

	struct place mine = memory_register(endpoint, region->base, length, access, &region->mr);

	gather(&mine, region->places, sizeof(mine), progress_idly, endpoint);
	return region;
}

struct place region_at(const struct region *region, int rank, size_t offset)
{
	return (struct place){region->places[rank].address + offset, region->places[rank].key};
}

void region_close(struct region *region)
{
	size_t before = region->base - region->memory;

	if (region->mr)
		OK(fi_close(&region->mr->fid));
	poison_check(region->memory, before);
	poison_check(region->base + region->length, REGION_ALIGNMENT - before);
	guarded_free(region->memory, region->length + REGION_ALIGNMENT);
	free(region);
}

static ssize_t try_rma(struct operation *operation, fi_addr_t peer)
{
	const struct request *request = &operation->request;
	struct fid_ep *ep = operation->endpoint->ep;
	uint64_t address = request->at.address, key = request->at.key;
	struct iovec *iov = operation->iov;
	struct fi_rma_iov remote = {address, request->length, key};
	struct fi_msg_rma message = {iov,     NULL, request->pieces, peer,
				     &remote, 1,    operation,	     request->data};
	bool write = operation->is_send;

	switch (request->form) {
	case FORM_PLAIN:
		return write ? fi_write(ep, iov->iov_base, iov->iov_len, NULL, peer, address, key,
					operation)
			     : fi_read(ep, iov->iov_base, iov->iov_len, NULL, peer, address, key,
				       operation);
	case FORM_VECTOR:
		return (write ? fi_writev : fi_readv)(ep, iov, NULL, request->pieces, peer, address,
						      key, operation);
	case FORM_MESSAGE:
		return (write ? fi_writemsg : fi_readmsg)(ep, &message, request->flags);
	case FORM_DATA:
		return fi_writedata(ep, iov->iov_base, iov->iov_len, NULL, request->data, peer,
				    address, key, operation);
	case FORM_INJECT:
		return fi_inject_write(ep, iov->iov_base, iov->iov_len, peer, address, key);
	default:
		return fi_inject_writedata(ep, iov->iov_base, iov->iov_len, request->data, peer,
					   address, key);
	}
}

static ssize_t try_plain_atomic(struct operation *operation, fi_addr_t peer)
{
	const struct atomic *atomic = &operation->request.atomic;
	uint64_t address = operation->request.at.address, key = operation->request.at.key;
	struct fid_ep *ep = operation->endpoint->ep;

	if (operation->request.form == FORM_INJECT)
		return fi_inject_atomic(ep, atomic->operand, atomic->count, peer, address, key,
					atomic->datatype, atomic->op);
	if (atomic->compare)
		return fi_compare_atomic(ep, atomic->operand, atomic->count, NULL, atomic->compare,
					 NULL, atomic->result, NULL, peer, address, key,
					 atomic->datatype, atomic->op, operation);
	if (atomic->result)
		return fi_fetch_atomic(ep, atomic->operand, atomic->count, NULL, atomic->result,
				       NULL, peer, address, key, atomic->datatype, atomic->op,
				       operation);
	return fi_atomic(ep, atomic->operand, atomic->count, NULL, peer, address, key,
			 atomic->datatype, atomic->op, operation);
}

/* Each array of an atomic is cut at other places, which `share` sets. */
static void split(const struct request *request, char *array, size_t share, struct fi_ioc *pieces)
{
	size_t left = request->atomic.count;

	for (size_t i = 0; i < request->pieces; i++) {
		size_t count = i + 1 == request->pieces ? left : left / share;

		pieces[i] = (struct fi_ioc){array, count};
		if (array)
			array += count * request->atomic.size;
		left -= count;
	}
}

static ssize_t try_split_atomic(struct operation *operation, fi_addr_t peer)
{
	const struct request *request = &operation->request;
	const struct atomic *atomic = &request->atomic;
	struct fi_ioc operand[MAX_PIECES], compare[MAX_PIECES], result[MAX_PIECES];
	struct fi_rma_ioc remote = {request->at.address, atomic->count, request->at.key};
	struct fid_ep *ep = operation->endpoint->ep;
	size_t count = request->pieces;
	struct fi_msg_atomic message = {
		operand,	  NULL,	      count,	 peer,	       &remote, 1,
		atomic->datatype, atomic->op, operation, request->data};

	split(request, atomic->operand, 2, operand);
	split(request, atomic->compare, 3, compare);
	split(request, atomic->result, 4, result);
	if (request->form == FORM_MESSAGE && atomic->compare)
		return fi_compare_atomicmsg(ep, &message, compare, NULL, count, result, NULL, count,
					    request->flags);
	if (request->form == FORM_MESSAGE)
		return atomic->result ? fi_fetch_atomicmsg(ep, &message, result, NULL, count,
							   request->flags)
				      : fi_atomicmsg(ep, &message, request->flags);
	if (atomic->compare)
		return fi_compare_atomicv(ep, operand, NULL, count, compare, NULL, count, result,
					  NULL, count, peer, remote.addr, remote.key,
					  atomic->datatype, atomic->op, operation);
	if (atomic->result)
		return fi_fetch_atomicv(ep, operand, NULL, count, result, NULL, count, peer,
					remote.addr, remote.key, atomic->datatype, atomic->op,
					operation);
	return fi_atomicv(ep, operand, NULL, count, peer, remote.addr, remote.key, atomic->datatype,
			  atomic->op, operation);
}

ssize_t access_try(struct operation *operation, fi_addr_t peer)
{
	enum form form = operation->request.form;

	if (operation->request.rma)
		return try_rma(operation, peer);
	return (form == FORM_VECTOR || form == FORM_MESSAGE ? try_split_atomic
							    : try_plain_atomic)(operation, peer);
}

uint64_t word_fetch(struct endpoint *endpoint, int peer, struct place at, enum fi_op op,
		    uint64_t operand)
{
	uint64_t result;

	ATOMIC(endpoint, .peer = peer, .at = at, .atomic = ON_WORD(op, &operand, &result));
	return result;
}
