/*
 * Every operation is a pure function from an element's old value to its new one, written once for
 * each family of datatypes. It is made atomic by compare-and-swap on the element's bytes, never on
 * its value, so a NaN ends the loop like any number. Elements that the CPU cannot swap take a lock.
 */
#include "proto/arithmetic.h"

#include <complex.h>
#include <pthread.h>
#include <rdma/fi_domain.h>
#include <string.h>

#define OP(name) (UINT32_C(1) << FI_##name)
#define ORDERED_SWAPS (OP(CSWAP_LE) | OP(CSWAP_LT) | OP(CSWAP_GE) | OP(CSWAP_GT))
#define COMPARE_OPS (OP(CSWAP) | OP(CSWAP_NE) | ORDERED_SWAPS | OP(MSWAP))
#define COMPLEX_OPS                                                                                \
	(OP(SUM) | OP(PROD) | OP(LOR) | OP(LAND) | OP(LXOR) | OP(ATOMIC_READ) | OP(ATOMIC_WRITE) | \
	 OP(CSWAP) | OP(CSWAP_NE))
#define REAL_OPS (COMPLEX_OPS | OP(MIN) | OP(MAX) | ORDERED_SWAPS)
#define INTEGER_OPS (REAL_OPS | OP(BOR) | OP(BAND) | OP(BXOR) | OP(MSWAP))

/*
 * Name, C type, family, and the type for sums and products. For integers that one is unsigned and
 * at least as wide as int, so that overflow wraps.
 */
#define DATATYPES(X)                                               \
	X(INT8, int8_t, INTEGER, unsigned)                         \
	X(UINT8, uint8_t, INTEGER, unsigned)                       \
	X(INT16, int16_t, INTEGER, unsigned)                       \
	X(UINT16, uint16_t, INTEGER, unsigned)                     \
	X(INT32, int32_t, INTEGER, uint32_t)                       \
	X(UINT32, uint32_t, INTEGER, uint32_t)                     \
	X(INT64, int64_t, INTEGER, uint64_t)                       \
	X(UINT64, uint64_t, INTEGER, uint64_t)                     \
	X(INT128, __int128_t, INTEGER, __uint128_t)                \
	X(UINT128, __uint128_t, INTEGER, __uint128_t)              \
	X(FLOAT, float, REAL, float)                               \
	X(DOUBLE, double, REAL, double)                            \
	X(LONG_DOUBLE, long double, REAL, long double)             \
	X(FLOAT_COMPLEX, float complex, COMPLEX, float complex)    \
	X(DOUBLE_COMPLEX, double complex, COMPLEX, double complex) \
	X(LONG_DOUBLE_COMPLEX, long double complex, COMPLEX, long double complex)

/* NOLINTBEGIN(bugprone-macro-parentheses): some arguments are types */
#define COMPUTE(name, expression)                   \
	case FI_##name:                             \
		old = (typeof(old))(expression);    \
		memcpy(element, &old, sizeof(old)); \
		return;

/* Copies bytes and not a value, which keeps a signalling NaN as it is. */
#define REPLACE(name, condition)                               \
	case FI_##name:                                        \
		if (condition)                                 \
			memcpy(element, operand, sizeof(old)); \
		return;

#define COMPLEX_CASES(wide)                       \
	COMPUTE(SUM, (wide)old + (wide)given)     \
	COMPUTE(PROD, (wide)old *(wide)given)     \
	COMPUTE(LOR, old != 0 || given != 0)      \
	COMPUTE(LAND, old != 0 && given != 0)     \
	COMPUTE(LXOR, (old != 0) != (given != 0)) \
	REPLACE(ATOMIC_WRITE, true)               \
	REPLACE(CSWAP, test == old)               \
	REPLACE(CSWAP_NE, test != old)

#define REAL_CASES(wide)               \
	COMPLEX_CASES(wide)            \
	REPLACE(MIN, given < old)      \
	REPLACE(MAX, given > old)      \
	REPLACE(CSWAP_LE, test <= old) \
	REPLACE(CSWAP_LT, test < old)  \
	REPLACE(CSWAP_GE, test >= old) \
	REPLACE(CSWAP_GT, test > old)

#define INTEGER_CASES(wide)          \
	REAL_CASES(wide)             \
	COMPUTE(BOR, old | given)    \
	COMPUTE(BAND, (old & given)) \
	COMPUTE(BXOR, old ^ given)   \
	COMPUTE(MSWAP, (given & test) | (old & ~test))

/* What one call does to each of `count` elements. An unused operand has a stride of 0. */
struct update {
	unsigned op;
	size_t count;
	char *target, *result;
	const char *operand, *compare;
	size_t operand_stride, compare_stride;
	bool locked;
};

typedef void step_function(unsigned op, void *element, const void *operand, const void *compare);

union element {
	uint8_t as_8;
	uint16_t as_16;
	uint32_t as_32;
	uint64_t as_64;
	char bytes[sizeof(long double complex)];
};

/* An element that stays as it is takes no store, so FI_ATOMIC_READ works on read-only memory. */
#define SWAP(bits)                                                                              \
	case (bits) / 8:                                                                        \
		old.as_##bits = __atomic_load_n((uint##bits##_t *)target, __ATOMIC_SEQ_CST);    \
		do {                                                                            \
			next.as_##bits = old.as_##bits;                                         \
			step(update.op, &next, operand, compare);                               \
		} while (next.as_##bits != old.as_##bits &&                                     \
			 !__atomic_compare_exchange_n((uint##bits##_t *)target, &old.as_##bits, \
						      next.as_##bits, true, __ATOMIC_SEQ_CST,   \
						      __ATOMIC_SEQ_CST));                       \
		break;

/* `size` and `step` are constants, so each datatype gets a loop with no call in it. */
MV_INLINE void update_all(struct update update, size_t size, step_function *step)
{
	for (size_t i = 0; i < update.count; i++) {
		const char *operand = update.operand + i * update.operand_stride;
		const char *compare = update.compare + i * update.compare_stride;
		void *target = update.target + i * size;
		union element old, next;

		switch (update.locked ? 0 : size) {
			SWAP(8)
			SWAP(16)
			SWAP(32)
			SWAP(64)
		default:
			memcpy(&old, target, size);
			step(update.op, target, operand, compare);
		}
		if (update.result)
			memcpy(update.result + i * size, &old, size);
	}
}

#define DEFINE_UPDATE(name, type, family, wide)                                         \
	static inline void step_##name(unsigned op, void *element, const void *operand, \
				       const void *compare)                             \
	{                                                                               \
		type old, given, test;                                                  \
                                                                                        \
		memcpy(&old, element, sizeof(old));                                     \
		memcpy(&given, operand, sizeof(given));                                 \
		memcpy(&test, compare, sizeof(test));                                   \
		switch (op) {                                                           \
			family##_CASES(wide)                                            \
		}                                                                       \
	}                                                                               \
	static MV_FLATTEN void update_##name(const struct update *update)               \
	{                                                                               \
		update_all(*update, sizeof(type), step_##name);                         \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

/* int8_t is a number here, and mv_arithmetic_size has refused the other operations. */
/* NOLINTNEXTLINE(bugprone-branch-clone,bugprone-signed-char-misuse,bugprone-switch-missing-*) */
DATATYPES(DEFINE_UPDATE)

struct datatype {
	size_t size;
	uint32_t ops;
	void (*update)(const struct update *update);
};

#define DESCRIBE(name, type, family, wide) \
	[FI_##name] = {sizeof(type), family##_OPS, update_##name},
static const struct datatype datatypes[] = {DATATYPES(DESCRIBE)};

static const uint32_t ops_of_kind[] = {
	[MV_ATOMIC_WRITE] = INTEGER_OPS & ~COMPARE_OPS & ~OP(ATOMIC_READ),
	[MV_ATOMIC_FETCH] = INTEGER_OPS & ~COMPARE_OPS,
	[MV_ATOMIC_COMPARE] = COMPARE_OPS,
};

/* One lock, taken once a call, because misaligned elements can overlap in any way. */
static pthread_mutex_t wide_lock = PTHREAD_MUTEX_INITIALIZER;

size_t mv_arithmetic_size(enum mv_atomic_kind kind, unsigned datatype, unsigned op)
{
	if ((unsigned)kind >= MV_COUNT(ops_of_kind) || datatype >= MV_COUNT(datatypes) ||
	    op > FI_MSWAP)
		return 0;
	return (datatypes[datatype].ops & ops_of_kind[kind]) >> op & 1 ? datatypes[datatype].size
								       : 0;
}

void mv_arithmetic_apply(unsigned datatype, unsigned op, void *target, const void *operand,
			 const void *compare, void *result, size_t count)
{
	static const union element unread;
	const struct datatype *type = &datatypes[datatype];
	bool reads = op == FI_ATOMIC_READ, compares = COMPARE_OPS >> op & 1;
	struct update update = {
		.op = op,
		.count = count,
		.target = target,
		.result = result,
		.operand = reads ? (const void *)&unread : operand,
		.compare = compares ? compare : (const void *)&unread,
		.operand_stride = reads ? 0 : type->size,
		.compare_stride = compares ? type->size : 0,
		.locked = type->size > sizeof(uint64_t) || (uintptr_t)target & (type->size - 1),
	};

	assert(type->ops >> op & 1);
	if (update.locked)
		pthread_mutex_lock(&wide_lock);
	type->update(&update);
	if (update.locked)
		pthread_mutex_unlock(&wide_lock);
}
