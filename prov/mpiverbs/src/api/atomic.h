/* fi_atomic. Its calls count elements, and the protocol counts bytes. */
#ifndef MV_API_ATOMIC_H
#define MV_API_ATOMIC_H

#include <rdma/fi_atomic.h>

#include "api/call.h"
#include "proto/arithmetic.h"

/* The caller's arguments. A list that the kind does not use is empty. */
struct mv_atomic_arguments {
	enum mv_atomic_kind kind;
	const struct fi_msg_atomic *msg;
	const struct fi_ioc *compare, *result;
	size_t compare_count, result_count;
	uint64_t flags;
};

/* A call, and the lists that it points to. */
struct mv_atomic_call {
	struct mv_call call;
	struct iovec operand[MV_IOV_LIMIT];
	struct fi_rma_iov remote[MV_IOV_LIMIT];
	struct mv_atomic_parts parts;
};

extern struct fi_ops_atomic mv_atomic_ops;

/* Checks the operation, and that all lists have the same number of elements. */
int mv_atomic_describe(const struct mv_atomic_arguments *arguments, struct mv_atomic_call *atomic);

int mv_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		    struct fi_atomic_attr *attr, uint64_t flags);

#endif
