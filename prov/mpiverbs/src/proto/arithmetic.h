/* libfabric's atomic operations (man fi_atomic), carried out by the CPU. */
#ifndef MV_PROTO_ARITHMETIC_H
#define MV_PROTO_ARITHMETIC_H

#include "base/common.h"

/* fi_atomic, fi_fetch_atomic and fi_compare_atomic each take their own set of operations. */
enum mv_atomic_kind {
	MV_ATOMIC_WRITE,
	MV_ATOMIC_FETCH,
	MV_ATOMIC_COMPARE,
};

/* The size of an element, or 0 if the three do not go together. Any values are safe. */
size_t mv_arithmetic_size(enum mv_atomic_kind kind, unsigned datatype, unsigned op);

/*
 * Applies an operation that mv_arithmetic_size accepts to `count` elements, and stores their old
 * values in `result` unless that is NULL. FI_ATOMIC_READ reads no operand, and only the compare
 * operations read `compare`. No pointer needs to be aligned.
 *
 * A target element of up to 8 bytes that is aligned to its size is updated atomically against
 * every CPU atomic, in any process. Others are atomic among this process's callers.
 */
void mv_arithmetic_apply(unsigned datatype, unsigned op, void *target, const void *operand,
			 const void *compare, void *result, size_t count);

#endif
