/* Copies of payloads that one core writes and another reads. The ranges must not overlap. */
#ifndef MV_BASE_COPY_H
#define MV_BASE_COPY_H

#include "base/common.h"

/* Both calls take any length, and pay from this one up. */
#define MV_COPY_LONG_MIN (2 * MV_KIB)

void mv_copy_long(void *to, const void *from, size_t length);

/* Leaves the target in no cache, where the processor can. It is ordered before later stores. */
void mv_copy_past_cache(void *to, const void *from, size_t length);

MV_INLINE void mv_prefetch_for_store(const void *place)
{
#ifdef __x86_64__
	/* Without -mprfchw the builtin fetches for reading. Older processors ignore this. */
	__asm__("prefetchw %0" : : "m"(*(const char *)place));
#else
	__builtin_prefetch(place, 1);
#endif
}

#endif
