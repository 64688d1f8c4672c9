/* Every atomic operation on every datatype, against the definitions in fi_atomic(3). */
#include <complex.h>

#include "harness/endpoint.h"

#define ELEMENTS 12
#define LARGEST 32

enum class {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};
enum call {
	BASE,
	FETCHING,
	COMPARING,
	CALLS
};

static const struct type {
	enum fi_datatype datatype;
	enum class class;
	size_t size;
} types[] = {
	{FI_INT8, SIGNED, 1},
	{FI_UINT8, UNSIGNED, 1},
	{FI_INT16, SIGNED, 2},
	{FI_UINT16, UNSIGNED, 2},
	{FI_INT32, SIGNED, 4},
	{FI_UINT32, UNSIGNED, 4},
	{FI_INT64, SIGNED, 8},
	{FI_UINT64, UNSIGNED, 8},
	{FI_INT128, SIGNED, 16},
	{FI_UINT128, UNSIGNED, 16},
	{FI_FLOAT, REAL, sizeof(float)},
	{FI_DOUBLE, REAL, sizeof(double)},
	{FI_LONG_DOUBLE, REAL, sizeof(long double)},
	{FI_FLOAT_COMPLEX, COMPLEX, 2 * sizeof(float)},
	{FI_DOUBLE_COMPLEX, COMPLEX, 2 * sizeof(double)},
	{FI_LONG_DOUBLE_COMPLEX, COMPLEX, 2 * sizeof(long double)},
};

/* An integer's bits, or else a number so small that every type holds its sums and products. */
struct value {
	__uint128_t bits;
	long double complex number;
};

union part {
	float as_float;
	double as_double;
	long double as_long_double;
};

static void store_part(void *to, size_t size, long double number)
{
	union part part = {};

	if (size == sizeof(float))
		part.as_float = (float)number;
	if (size == sizeof(double))
		part.as_double = (double)number;
	if (size == sizeof(long double))
		part.as_long_double = number;
	memcpy(to, &part, size);
}

static long double load_part(const void *from, size_t size)
{
	union part part = {};

	memcpy(&part, from, size);
	return size == sizeof(float)	? part.as_float
	       : size == sizeof(double) ? part.as_double
					: part.as_long_double;
}

static struct value load(const struct type *type, const char *from)
{
	struct value value = {};
	size_t half = type->size / 2;

	if (type->class == COMPLEX)
		value.number =
			__builtin_complex(load_part(from, half), load_part(from + half, half));
	else if (type->class == REAL)
		value.number = load_part(from, type->size);
	else
		memcpy(&value.bits, from, type->size);
	return value;
}

/* Zeros and equal values come often, since the logical and comparing operations turn on them. */
static void invent(const struct type *type, char *to, uint64_t *random)
{
	uint64_t choice = random_below(random, 6);
	size_t size = type->class == COMPLEX ? type->size / 2 : type->size;

	for (size_t done = 0; done < type->size; done += size) {
		if (type->class >= REAL)
			store_part(to + done, size,
				   choice < 3 ? (long double)choice * -1.5L
					      : (long double)random_below(random, 400) / 4 - 50);
		else if (choice < 3)
			memset(to, -(int)choice, size);
		else
			pattern_fill(to, size, random_below(random, UINT64_MAX), 0);
	}
}

static bool equal(struct value left, struct value right)
{
	return left.bits == right.bits && left.number == right.number;
}

static bool less(const struct type *type, struct value left, struct value right)
{
	__uint128_t sign = type->class == SIGNED ? (__uint128_t)1 << (8 * type->size - 1) : 0;

	return (left.bits ^ sign) < (right.bits ^ sign) ||
	       creall(left.number) < creall(right.number);
}

static bool swaps(const struct type *type, enum fi_op op, struct value target, struct value operand,
		  struct value compare)
{
	const bool conditions[] = {
		[FI_MIN] = less(type, operand, target),
		[FI_MAX] = less(type, target, operand),
		[FI_ATOMIC_READ] = false,
		[FI_ATOMIC_WRITE] = true,
		[FI_CSWAP] = equal(compare, target),
		[FI_CSWAP_NE] = !equal(compare, target),
		[FI_CSWAP_LE] = !less(type, target, compare),
		[FI_CSWAP_LT] = less(type, compare, target),
		[FI_CSWAP_GE] = !less(type, compare, target),
		[FI_CSWAP_GT] = less(type, target, compare),
	};

	return conditions[op];
}

static struct value truth(const struct type *type, bool condition)
{
	return type->class >= REAL ? (struct value){0, condition} : (struct value){condition, 0};
}

static struct value model(const struct type *type, enum fi_op op, struct value target,
			  struct value operand, struct value compare)
{
	__uint128_t mask = ~(__uint128_t)0 >> (type->size < 16 ? 128 - 8 * type->size : 0);
	bool left = target.bits || target.number != 0, right = operand.bits || operand.number != 0;

	switch (op) {
	case FI_SUM:
		return (struct value){(target.bits + operand.bits) & mask,
				      target.number + operand.number};
	case FI_PROD:
		return (struct value){target.bits * operand.bits & mask,
				      target.number * operand.number};
	case FI_LOR:
		return truth(type, left || right);
	case FI_LAND:
		return truth(type, left && right);
	case FI_LXOR:
		return truth(type, left != right);
	case FI_BOR:
		return (struct value){target.bits | operand.bits, 0};
	case FI_BAND:
		return (struct value){target.bits & operand.bits, 0};
	case FI_BXOR:
		return (struct value){target.bits ^ operand.bits, 0};
	case FI_MSWAP:
		return (struct value){(operand.bits & compare.bits) | (target.bits & ~compare.bits),
				      0};
	default:
		return swaps(type, op, target, operand, compare) ? operand : target;
	}
}

/* Whether C gives the operation a meaning for the type, and the call is the one that takes it. */
static bool is_defined(const struct type *type, enum fi_op op, enum call call)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool ordered = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if ((bitwise && type->class >= REAL) || (ordered && type->class == COMPLEX))
		return false;
	return (call == COMPARING) == (op >= FI_CSWAP) &&
	       (op != FI_ATOMIC_READ || call == FETCHING);
}

static void check_queries(struct endpoint *endpoint, const struct type *type, enum fi_op op,
			  enum call call)
{
	static int (*const valid[])(struct fid_ep *, enum fi_datatype, enum fi_op, size_t *) = {
		fi_atomicvalid, fi_fetch_atomicvalid, fi_compare_atomicvalid};
	static const uint64_t flags[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
	bool defined = is_defined(type, op, call);
	struct fi_atomic_attr attributes = {};
	size_t count = 0;

	EQUAL(valid[call](endpoint->ep, type->datatype, op, &count) == 0, defined);
	EQUAL(fi_query_atomic(endpoint->domain, type->datatype, op, &attributes, flags[call]) == 0,
	      defined);
	if (!defined)
		return;
	CHECK(count >= ELEMENTS);
	EQUAL(attributes.count, count);
	EQUAL(attributes.size, type->size);
}

struct arrays {
	alignas(LARGEST) char before[ELEMENTS * LARGEST], operand[ELEMENTS * LARGEST],
		compare[ELEMENTS * LARGEST], result[ELEMENTS * LARGEST], after[ELEMENTS * LARGEST];
};

static void check_elements(const struct type *type, enum fi_op op, enum call call,
			   const struct arrays *arrays)
{
	size_t length = ELEMENTS * type->size;

	for (size_t at = 0; at < length; at += type->size) {
		struct value before = load(type, arrays->before + at);

		if (!equal(load(type, arrays->after + at),
			   model(type, op, before, load(type, arrays->operand + at),
				 load(type, arrays->compare + at))))
			FAIL("element %zu of the target is wrong", at / type->size);
		if (call != BASE && !equal(load(type, arrays->result + at), before))
			FAIL("element %zu of the result is wrong", at / type->size);
	}
	poison_check(arrays->result + length, sizeof(arrays->result) - length);
	poison_check(arrays->after + length, sizeof(arrays->after) - length);
}

static void try_case(struct endpoint *endpoint, struct place at, const struct type *type,
		     enum fi_op op, enum call call, uint64_t *random)
{
	struct arrays arrays;
	struct request request = {
		.peer = self.ranks - 1,
		.at = at,
		.form = random_below(random, FORM_MESSAGE + 1),
		.atomic = {type->datatype, op, ELEMENTS, type->size, arrays.operand,
			   call == COMPARING ? arrays.compare : NULL,
			   call == BASE ? NULL : arrays.result},
	};

	poison_fill(&arrays, sizeof(arrays));
	for (size_t i = 0; i < ELEMENTS * type->size; i += type->size) {
		invent(type, arrays.before + i, random);
		invent(type, arrays.operand + i, random);
		invent(type, arrays.compare + i, random);
	}
	memcpy(arrays.compare, arrays.before, type->size);
	request.pieces = request.form == FORM_PLAIN ? 1 : 1 + random_below(random, MAX_PIECES);
	if (!is_defined(type, op, call)) {
		ssize_t outcome = AT(operation_try(operation_create(endpoint, &request, true)));

		CHECK(outcome < 0 && outcome != -FI_EAGAIN);
		return;
	}
	WRITE(endpoint, .peer = request.peer, .at = at, .buffer = arrays.before,
	      .length = sizeof(arrays.before), .prefilled = true);
	COMPLETE(POST(endpoint, &request, true));
	EQUAL(WAIT(POST_READ(endpoint, .peer = request.peer, .at = at, .buffer = arrays.after,
			     .length = sizeof(arrays.after))),
	      0);
	check_elements(type, op, call, &arrays);
}

/* The variant is the target's distance from an aligned address. */
static void table(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = REGION(endpoint, KIB, READ_WRITE);
	uint64_t random = self.seed;

	for (size_t i = 0; self.rank == 0 && i < COUNT(types) * CALLS; i++) {
		const struct type *type = &types[i / CALLS];

		for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++) {
			note("datatype %d, operation %d, call %zu", type->datatype, op, i % CALLS);
			check_queries(endpoint, type, op, i % CALLS);
			try_case(endpoint, region_at(region, self.ranks - 1, self.variant), type,
				 op, i % CALLS, &random);
		}
	}
	FINISH_WITH(endpoint, region);
}
TEST("atomics/table", table);
TEST("atomics/table-unaligned-on-self", table, .ranks = 1, .variant = 3);
