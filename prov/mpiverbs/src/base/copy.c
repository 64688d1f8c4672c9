#include "base/copy.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

#define VECTORS __attribute__((target("avx")))

static VECTORS inline __m256i load(const char *from)
{
	return _mm256_loadu_si256((const __m256i_u *)from);
}

static VECTORS inline void copy_line(char *to, const char *from)
{
	__m256i low = load(from), high = load(from + sizeof(low));

	_mm256_storeu_si256((__m256i_u *)to, low);
	_mm256_storeu_si256((__m256i_u *)(to + sizeof(low)), high);
}

/*
 * The two halves go together, which keeps more misses under way than prefetching does. The first
 * and the last line's worth overlap the whole lines between them.
 */
static VECTORS void copy_lines(char *to, const char *from, size_t length)
{
	size_t last = length - MV_CACHE_LINE, first = -(uintptr_t)to % MV_CACHE_LINE;
	size_t lines = (length - first) / MV_CACHE_LINE, half = lines / 2 * MV_CACHE_LINE;

	copy_line(to, from);
	for (size_t done = first; done < first + half; done += MV_CACHE_LINE) {
		copy_line(to + done, from + done);
		copy_line(to + done + half, from + done + half);
	}
	if (lines % 2)
		copy_line(to + first + 2 * half, from + first + 2 * half);
	copy_line(to + last, from + last);
}

static VECTORS void stream_lines(char *to, const char *from, size_t length)
{
	size_t first = -(uintptr_t)to % MV_CACHE_LINE;
	size_t end = length - (length - first) % MV_CACHE_LINE;

	for (size_t done = first; done < end; done += sizeof(__m256i))
		_mm256_stream_si256((__m256i *)(to + done), load(from + done));
	memcpy(to, from, first);
	memcpy(to + end, from + end, length - end);
	/* These stores alone may be overtaken by later ones. */
	_mm_sfence();
}
#endif

/* memcpy takes `rep movsb` at these lengths, which AMD's cores run slowly on lines that miss. */
void mv_copy_long(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
	if (length >= MV_CACHE_LINE && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx")) {
		copy_lines(to, from, length);
		return;
	}
#endif
	memcpy(to, from, length);
}

void mv_copy_past_cache(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
	if (length >= MV_CACHE_LINE && __builtin_cpu_supports("avx")) {
		stream_lines(to, from, length);
		return;
	}
#endif
	memcpy(to, from, length);
}
