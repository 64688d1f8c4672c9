/* A set-associative table. Victims are random, so no cycle of buffers keeps one out for good. */
#include "mem/history.h"

#define LONGEST_WAIT 1023

struct mv_sighting *mv_history_recall(struct mv_history *history, uintptr_t start)
{
	struct mv_sighting *set = history->sets[(start * MV_GOLDEN_RATIO >> 32) % MV_HISTORY_SETS];
	size_t way = 0;

	for (; way < MV_HISTORY_WAYS && set[way].start; way++)
		if (set[way].start == start)
			return &set[way];
	if (way == MV_HISTORY_WAYS) {
		history->random = history->random * MV_GOLDEN_RATIO + 1;
		way = (history->random >> 32) % MV_HISTORY_WAYS;
	}
	set[way] = (struct mv_sighting){.start = start};
	return &set[way];
}

void mv_backoff_fail(struct mv_backoff *backoff)
{
	backoff->wait = backoff->next_wait;
	backoff->next_wait = mv_min(2 * backoff->next_wait + 1, LONGEST_WAIT);
}

bool mv_backoff_skip(struct mv_backoff *backoff)
{
	if (!backoff->wait)
		return false;
	backoff->wait--;
	return true;
}
