/* Compiler hints, arithmetic and the clock: what every file needs. */
#ifndef MV_BASE_COMMON_H
#define MV_BASE_COMMON_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define mv_likely(condition) __builtin_expect(!!(condition), 1)
#define mv_unlikely(condition) __builtin_expect(!!(condition), 0)

#define MV_INLINE static inline __attribute__((always_inline))
/* For the rarer branch of a hot function, so that the common one saves fewer registers. */
#define MV_NOINLINE __attribute__((noinline))
/* For a hot function: its callees are inlined, across files too, except the MV_NOINLINE ones. */
#define MV_FLATTEN __attribute__((flatten))
#define MV_PRINTF(text, first) __attribute__((format(printf, text, first)))

#define mv_container_of(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#define MV_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define MV_KIB ((size_t)1 << 10)
#define MV_MIB ((size_t)1 << 20)
#define MV_CACHE_LINE 64
/* For hashing by multiplication: the high bits of the product are the well mixed ones. */
#define MV_GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* Times are nanoseconds on the monotonic clock. */
#define MV_MICROSECOND UINT64_C(1000)
#define MV_MILLISECOND UINT64_C(1000000)
#define MV_SECOND UINT64_C(1000000000)
#define MV_NEVER UINT64_MAX

MV_INLINE uint64_t mv_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

MV_INLINE uint64_t mv_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* `unit` is a power of two. */
MV_INLINE uint64_t mv_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

static inline uint64_t mv_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * MV_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec mv_timespec(uint64_t time)
{
	return (struct timespec){(time_t)(time / MV_SECOND), (long)(time % MV_SECOND)};
}

/* Orders pointers to uint64_t, for tsearch and qsort. */
static inline int mv_compare_words(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

/* FNV-1a, for identities that two processes must derive alike. It keeps no secret. */
static inline uint64_t mv_digest(const void *bytes, size_t size)
{
	uint64_t digest = UINT64_C(0xcbf29ce484222325);

	for (size_t i = 0; i < size; i++)
		digest = (digest ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
	return digest;
}

#endif
