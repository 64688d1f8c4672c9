/*
 * Has the kernel map a fresh buffer's pages in batches, just ahead of the copies into it. That
 * costs much less than a fault for each. On pages that are there it costs more than the copy, so we
 * ask first, and ask less and less often while buffers turn out to be used ones.
 */
#ifndef MV_BASE_PREFAULT_H
#define MV_BASE_PREFAULT_H

#include "base/common.h"

#define MV_PREFAULT_MIN (32 * MV_KIB)
#define MV_PREFAULT_BATCH (256 * MV_KIB)

/* Zeroed at first. */
struct mv_prefaulter {
	uint8_t skips, pause;
};

MV_NOINLINE void mv_prefault_batch(struct mv_prefaulter *prefaulter, char *start, size_t length);

/* Call before each copy of `length` bytes to `offset`, as all of the buffer is filled in order. */
MV_INLINE void mv_prefault(struct mv_prefaulter *prefaulter, char *buffer, size_t size,
			   size_t offset, size_t length)
{
	size_t batch = mv_round_up(offset, MV_PREFAULT_BATCH);

	if (batch < offset + length && batch + MV_PREFAULT_MIN <= size)
		mv_prefault_batch(prefaulter, buffer + batch,
				  mv_min(size - batch, MV_PREFAULT_BATCH));
}

#endif
