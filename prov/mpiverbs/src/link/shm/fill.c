/*
 * Copies a long payload into a ring, by whichever kind of store is faster for that ring.
 *
 * The reader's cache still holds the ring's lines from the last lap, and an ordinary store must
 * win each back. That is cheap where the two cores share a cache, and up to four times slower where
 * they do not. Stores that bypass the cache win nothing back, but the reader must go to memory.
 * Ranks can move, so the writer keeps timing both kinds.
 */
#include "base/copy.h"
#include "link/shm/state.h"

/*
 * Of this many fills, one is timed with ordinary stores and the next with bypassing ones. It is
 * prime, so that trials do not always meet the same part of a message or of the ring.
 */
#define TRIAL_INTERVAL 61
/* It takes this many trials in a row to overturn a settled choice. */
#define VOTES_MAX 4
/* Bypassing also costs the reader, so it must beat ordinary stores by this much. */
#define MARGIN_PERCENT 125

static void copy(void *to, const void *from, size_t length, bool bypass)
{
	if (bypass)
		mv_copy_past_cache(to, from, length);
	else
		mv_copy_long(to, from, length);
}

/* Returns nanoseconds for each MiB. */
static uint64_t time_copy(void *to, const void *from, size_t length, bool bypass)
{
	uint64_t start = mv_now();

	copy(to, from, length, bypass);
	/* Waits for the stores that are still buffered. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	return (mv_now() - start) * MV_MIB / length;
}

static void vote(struct mv_shm_filler *filler, uint64_t bypass_cost)
{
	if (filler->ordinary_cost * 100 > bypass_cost * MARGIN_PERCENT)
		filler->votes += filler->votes < VOTES_MAX;
	else
		filler->votes -= filler->votes > 1 - VOTES_MAX;
}

void mv_shm_fill(struct mv_channel *base, void *to, const void *from, size_t length)
{
	struct mv_shm_filler *filler = &mv_shm_channel_of(base)->filler;
	uint32_t turn = filler->fills++ % TRIAL_INTERVAL;
	const char *last = (char *)to + length - 1;

	/* The two ends and the next frame's stamp take ordinary stores, which would come late. */
	mv_prefetch_for_store(to);
	mv_prefetch_for_store(last);
	mv_prefetch_for_store(last + MV_CACHE_LINE);
	if (turn == TRIAL_INTERVAL - 2)
		filler->ordinary_cost = time_copy(to, from, length, false);
	else if (turn == TRIAL_INTERVAL - 1)
		vote(filler, time_copy(to, from, length, true));
	else
		copy(to, from, length, filler->votes > 0);
}
