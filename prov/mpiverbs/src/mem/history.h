/*
 * What a cache remembers of buffers that it does not hold, by their first page. It guides choices
 * and proves nothing: any record may be forgotten, or describe memory that has been replaced.
 */
#ifndef MV_MEM_HISTORY_H
#define MV_MEM_HISTORY_H

#include "base/common.h"

#define MV_HISTORY_SETS 512
#define MV_HISTORY_WAYS 4

/* After each failure in a row, 0, 1, 3, 7... 1023 chances are passed over. */
struct mv_backoff {
	uint16_t wait, next_wait;
};

struct mv_sighting {
	uintptr_t start;
	bool seen;
	struct mv_backoff registering; /* failed, or did not pay for itself */
	struct mv_backoff watching;    /* the memory was of a kind that cannot be cached */
};

/* Starts as zeroes. */
struct mv_history {
	struct mv_sighting sets[MV_HISTORY_SETS][MV_HISTORY_WAYS];
	uint64_t random;
};

/* The buffer's record, which is blank if it is new. It lasts until the next call. */
struct mv_sighting *mv_history_recall(struct mv_history *history, uintptr_t start);

void mv_backoff_fail(struct mv_backoff *backoff);
/* Whether to pass over this chance. */
bool mv_backoff_skip(struct mv_backoff *backoff);

#endif
