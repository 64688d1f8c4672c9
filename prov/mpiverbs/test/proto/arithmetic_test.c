/* Every atomic operation and datatype against man fi_atomic, and their atomicity. */
#include "proto/arithmetic.h"

#include <complex.h>
#include <math.h>
#include <rdma/fi_domain.h>
#include <string.h>
#include <sys/mman.h>

#include "../unit.h"

#define WIDEST sizeof(long double complex)
#define ELEMENTS 3
#define WORKERS 4
#define ROUNDS 50000

/* NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse,bugprone-branch-clone) */

/* The manual's pseudo-code. `addr` is the target, and each family adds to the one before. */
#define COMPLEX_MODEL                                                      \
	case FI_SUM:                                                       \
		SUM(addr, buf);                                            \
		break;                                                     \
	case FI_PROD:                                                      \
		PRODUCT(addr, buf);                                        \
		break;                                                     \
	case FI_LOR:                                                       \
		addr = addr != 0 || buf != 0;                              \
		break;                                                     \
	case FI_LAND:                                                      \
		addr = addr != 0 && buf != 0;                              \
		break;                                                     \
	case FI_LXOR:                                                      \
		addr = (addr != 0 && buf == 0) || (addr == 0 && buf != 0); \
		break;                                                     \
	case FI_ATOMIC_READ:                                               \
		break;                                                     \
	case FI_ATOMIC_WRITE:                                              \
		addr = buf;                                                \
		break;                                                     \
	case FI_CSWAP:                                                     \
		addr = compare == addr ? buf : addr;                       \
		break;                                                     \
	case FI_CSWAP_NE:                                                  \
		addr = compare != addr ? buf : addr;                       \
		break;
#define REAL_MODEL                                   \
	COMPLEX_MODEL                                \
	case FI_MIN:                                 \
		addr = buf < addr ? buf : addr;      \
		break;                               \
	case FI_MAX:                                 \
		addr = buf > addr ? buf : addr;      \
		break;                               \
	case FI_CSWAP_LE:                            \
		addr = compare <= addr ? buf : addr; \
		break;                               \
	case FI_CSWAP_LT:                            \
		addr = compare < addr ? buf : addr;  \
		break;                               \
	case FI_CSWAP_GE:                            \
		addr = compare >= addr ? buf : addr; \
		break;                               \
	case FI_CSWAP_GT:                            \
		addr = compare > addr ? buf : addr;  \
		break;
#define INTEGER_MODEL                                       \
	REAL_MODEL                                          \
	case FI_BOR:                                        \
		addr = addr | buf;                          \
		break;                                      \
	case FI_BAND:                                       \
		addr = addr & buf;                          \
		break;                                      \
	case FI_BXOR:                                       \
		addr = addr ^ buf;                          \
		break;                                      \
	case FI_MSWAP:                                      \
		addr = (buf & compare) | (addr & ~compare); \
		break;

/* Applies the model, and says whether the operation exists. Then makes and compares values. */
#define DEFINE_MODEL(name, type, family)                                                           \
	static bool model_##name(unsigned op, void *target, const void *operand, const void *test) \
	{                                                                                          \
		type addr, buf, compare;                                                           \
                                                                                                   \
		memcpy(&addr, target, sizeof(type));                                               \
		memcpy(&buf, operand, sizeof(type));                                               \
		memcpy(&compare, test, sizeof(type));                                              \
		switch (op) {                                                                      \
			family##_MODEL default : return false;                                     \
		}                                                                                  \
		memcpy(target, &addr, sizeof(type));                                               \
		return true;                                                                       \
	}                                                                                          \
	static void draw_##name(void *element)                                                     \
	{                                                                                          \
		type value = (type)family##_VALUE(sizeof(type));                                   \
                                                                                                   \
		memcpy(element, &value, sizeof(type));                                             \
	}                                                                                          \
	static bool equal_##name(const void *left, const void *right)                              \
	{                                                                                          \
		type a, b;                                                                         \
                                                                                                   \
		memcpy(&a, left, sizeof(type));                                                    \
		memcpy(&b, right, sizeof(type));                                                   \
		return a == b || (is_nan(a) && is_nan(b));                                         \
	}

static bool is_nan(long double complex value)
{
	return isnan(creall(value)) || isnan(cimagl(value));
}

/* Values recur, so that comparisons go both ways, and lie at the edges of the type. */
static __uint128_t draw_integer(size_t size)
{
	__uint128_t sign = (__uint128_t)1 << (8 * size - 1), bits = 0;
	const __uint128_t edges[] = {0, 1, 2, ~(__uint128_t)0, sign, sign - 1};

	for (size_t i = 0; i < size; i++)
		bits = bits << 8 | draw(256);
	return draw(4) ? edges[draw(MV_COUNT(edges))] : bits;
}

static double draw_real(void)
{
	static const double values[] = {0, -0.0, 1, -1, 0.1, 2.5, 3e38, 1e-40, INFINITY, NAN};

	return values[draw(MV_COUNT(values))];
}

#define INTEGER_VALUE(size) draw_integer(size)
#define REAL_VALUE(size) draw_real()
#define COMPLEX_VALUE(size) __builtin_complex(draw_real(), draw(2) ? draw_real() : 0.0)

#define INTEGERS(X)                    \
	X(INT8, int8_t, INTEGER)       \
	X(UINT8, uint8_t, INTEGER)     \
	X(INT16, int16_t, INTEGER)     \
	X(UINT16, uint16_t, INTEGER)   \
	X(INT32, int32_t, INTEGER)     \
	X(UINT32, uint32_t, INTEGER)   \
	X(INT64, int64_t, INTEGER)     \
	X(UINT64, uint64_t, INTEGER)   \
	X(INT128, __int128_t, INTEGER) \
	X(UINT128, __uint128_t, INTEGER)
#define FLOATS(X)                                  \
	X(FLOAT, float, REAL)                      \
	X(DOUBLE, double, REAL)                    \
	X(LONG_DOUBLE, long double, REAL)          \
	X(FLOAT_COMPLEX, float complex, COMPLEX)   \
	X(DOUBLE_COMPLEX, double complex, COMPLEX) \
	X(LONG_DOUBLE_COMPLEX, long double complex, COMPLEX)

#define SUM(a, b) a = (typeof(a))((__uint128_t)a + (__uint128_t)b)
#define PRODUCT(a, b) a = (typeof(a))((__uint128_t)a * (__uint128_t)b)
INTEGERS(DEFINE_MODEL)
#undef SUM
#undef PRODUCT
#define SUM(a, b) a += b
#define PRODUCT(a, b) a *= b
FLOATS(DEFINE_MODEL)

/* NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse,bugprone-branch-clone) */

#define DESCRIBE(name, type, family) \
	[FI_##name] = {#name, sizeof(type), model_##name, draw_##name, equal_##name},

static const struct datatype {
	const char *name;
	size_t size;
	bool (*model)(unsigned op, void *target, const void *operand, const void *compare);
	void (*draw)(void *element);
	bool (*equal)(const void *left, const void *right);
} datatypes[] = {INTEGERS(DESCRIBE) FLOATS(DESCRIBE)};

static bool exists(unsigned datatype, unsigned op)
{
	char zero[WIDEST] = {};

	return datatype < MV_COUNT(datatypes) && datatypes[datatype].model(op, zero, zero, zero);
}

static void sizes_follow_the_manual(void **)
{
	for (unsigned datatype = 0; datatype < 300; datatype++) {
		for (unsigned op = 0; op < 300; op++) {
			size_t size = exists(datatype, op) ? datatypes[datatype].size : 0;

			assert_int_equal(mv_arithmetic_size(MV_ATOMIC_WRITE, datatype, op),
					 op < FI_CSWAP && op != FI_ATOMIC_READ ? size : 0);
			assert_int_equal(mv_arithmetic_size(MV_ATOMIC_FETCH, datatype, op),
					 op < FI_CSWAP ? size : 0);
			assert_int_equal(mv_arithmetic_size(MV_ATOMIC_COMPARE, datatype, op),
					 op >= FI_CSWAP ? size : 0);
		}
	}
	assert_int_equal(mv_arithmetic_size(MV_ATOMIC_COMPARE + 1, FI_INT8, FI_SUM), 0);
}

/* Each array starts `skew` bytes past an aligned address, and has zeroes on both sides. */
static void compare_once(unsigned datatype, unsigned op, size_t skew)
{
	enum {
		TARGET,
		OPERAND,
		COMPARE,
		RESULT,
		EXPECTED,
		ARRAYS
	};
	const struct datatype *type = &datatypes[datatype];
	alignas(WIDEST) char bytes[ARRAYS][(ELEMENTS + 1) * WIDEST] = {};
	size_t end = skew + ELEMENTS * type->size;

	for (size_t at = skew; at < end; at += type->size)
		for (int array = TARGET; array <= COMPARE; array++)
			type->draw(&bytes[array][at]);
	memcpy(bytes[EXPECTED], bytes[TARGET], sizeof(bytes[TARGET]));
	mv_arithmetic_apply(datatype, op, &bytes[TARGET][skew],
			    op == FI_ATOMIC_READ ? NULL : &bytes[OPERAND][skew],
			    op >= FI_CSWAP ? &bytes[COMPARE][skew] : NULL, &bytes[RESULT][skew],
			    ELEMENTS);
	assert_memory_equal(bytes[RESULT], bytes[EXPECTED], sizeof(bytes[RESULT]));
	for (size_t at = skew; at < end; at += type->size) {
		type->model(op, &bytes[EXPECTED][at], &bytes[OPERAND][at], &bytes[COMPARE][at]);
		if (!type->equal(&bytes[TARGET][at], &bytes[EXPECTED][at]))
			fail_msg("FI_%s, operation %u, skew %zu", type->name, op, skew);
	}
	assert_memory_equal(bytes[TARGET], bytes[EXPECTED], skew);
	assert_memory_equal(&bytes[TARGET][end], &bytes[EXPECTED][end], sizeof(bytes[0]) - end);
}

static void every_operation_equals_the_model(void **)
{
	unsigned pairs = 0;

	for (unsigned datatype = 0; datatype < MV_COUNT(datatypes); datatype++) {
		for (unsigned op = 0; op <= FI_MSWAP; op++) {
			pairs += exists(datatype, op);
			for (int round = 0; round < 300 && exists(datatype, op); round++)
				compare_once(datatype, op, draw(2) ? 0 : draw(WIDEST));
		}
	}
	assert_int_equal(pairs, 10 * 19 + 3 * 15 + 3 * 9);
}

static void reading_stores_nothing(void **)
{
	char *page = mmap(NULL, 2 * WIDEST, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (unsigned datatype = 0; datatype < MV_COUNT(datatypes); datatype++) {
		char result[WIDEST];

		memset(result, 1, sizeof(result));
		mv_arithmetic_apply(datatype, FI_ATOMIC_READ, page, NULL, NULL, result, 1);
		assert_memory_equal(result, page, datatypes[datatype].size);
	}
	munmap(page, 2 * WIDEST);
}

struct counters {
	uint64_t plain, by_swap;
	double real;
	uint8_t bytes[2];
	uint8_t fetched[2 * WORKERS * ROUNDS];
	unsigned ready;
	__uint128_t wide;
	alignas(uint64_t) char misaligned[1 + sizeof(uint64_t)];
};

static void start_together(struct counters *counters)
{
	__atomic_fetch_add(&counters->ready, 1, __ATOMIC_RELAXED);
	while (__atomic_load_n(&counters->ready, __ATOMIC_RELAXED) < WORKERS)
		sched_yield();
}

static void add_by_swap(uint64_t *word)
{
	uint64_t seen = 0, expected, next;

	do {
		expected = seen;
		next = expected + 1;
		mv_arithmetic_apply(FI_UINT64, FI_CSWAP, word, &next, &expected, &seen, 1);
	} while (seen != expected);
}

static void *add_words(void *argument)
{
	struct counters *counters = argument;

	start_together(counters);
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t old;

		mv_arithmetic_apply(FI_UINT64, FI_SUM, &counters->plain, &(uint64_t){1}, NULL, &old,
				    1);
		counters->fetched[old]++;
		counters->fetched[__atomic_fetch_add(&counters->plain, 1, __ATOMIC_RELAXED)]++;
		add_by_swap(&counters->by_swap);
		mv_arithmetic_apply(FI_DOUBLE, FI_SUM, &counters->real, &(double){1}, NULL, NULL,
				    1);
		mv_arithmetic_apply(FI_UINT8, FI_SUM, counters->bytes, (uint8_t[]){1, 3}, NULL,
				    NULL, 2);
	}
	return NULL;
}

static void words_are_atomic_among_processes_and_the_cpu(void **)
{
	struct counters *counters = mmap(NULL, sizeof(*counters), PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t children[WORKERS];

	for (int i = 0; i < WORKERS; i++)
		children[i] = start_child(add_words, counters);
	for (int i = 0; i < WORKERS; i++)
		finish_child(children[i]);
	for (size_t i = 0; i < sizeof(counters->fetched); i++)
		assert_int_equal(counters->fetched[i], 1);
	assert_int_equal(counters->by_swap, WORKERS * ROUNDS);
	assert_true(counters->real == WORKERS * ROUNDS);
	assert_int_equal(counters->bytes[0], WORKERS * ROUNDS % 256);
	assert_int_equal(counters->bytes[1], 3 * WORKERS * ROUNDS % 256);
	munmap(counters, sizeof(*counters));
}

static void *add_elements(void *argument)
{
	struct counters *counters = argument;
	const __uint128_t both_halves = (__uint128_t)1 << 64 | 1;

	start_together(counters);
	for (int round = 0; round < ROUNDS; round++) {
		__uint128_t old;

		mv_arithmetic_apply(FI_UINT128, FI_SUM, &counters->wide, &both_halves, NULL, &old,
				    1);
		assert_int_equal(old >> 64, (uint64_t)old);
		mv_arithmetic_apply(FI_UINT64, FI_SUM, counters->misaligned + 1, &(uint64_t){1},
				    NULL, NULL, 1);
		add_by_swap(&counters->by_swap);
	}
	return NULL;
}

static void all_elements_are_atomic_among_threads(void **)
{
	static struct counters counters;
	pthread_t threads[WORKERS];

	for (int i = 0; i < WORKERS; i++)
		threads[i] = start_thread(add_elements, &counters);
	for (int i = 0; i < WORKERS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(counters.wide >> 64, WORKERS * ROUNDS);
	assert_int_equal(counters.by_swap, WORKERS * ROUNDS);
	assert_memory_equal(counters.misaligned + 1, &counters.by_swap, sizeof(uint64_t));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_follow_the_manual),
		cmocka_unit_test(every_operation_equals_the_model),
		cmocka_unit_test(reading_stores_nothing),
		cmocka_unit_test(words_are_atomic_among_processes_and_the_cpu),
		cmocka_unit_test(all_elements_are_atomic_among_threads),
	};

	alarm(WATCHDOG);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
