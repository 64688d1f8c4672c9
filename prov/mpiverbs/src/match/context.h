/*
 * The index of posted receives by context, for fi_cancel. The first search that goes deep builds
 * it, so a program that cancels little pays nothing. It covers the older part of the queue.
 */
#ifndef MV_MATCH_CONTEXT_H
#define MV_MATCH_CONTEXT_H

#include "match/match.h"

/* `index` may be NULL. Touches no receive. */
void mv_context_index_destroy(struct mv_context_index *index);

void mv_context_index_remove(struct mv_context_index *index, struct mv_posted *posted);

#endif
