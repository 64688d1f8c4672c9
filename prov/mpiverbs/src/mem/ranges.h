/*
 * A bounded set of address ranges that may overlap, but of which none contains another. Sorted by
 * start they are therefore sorted by end too, and one binary search answers any question. Nothing
 * here allocates, so the unmap monitor may call it.
 */
#ifndef MV_MEM_RANGES_H
#define MV_MEM_RANGES_H

#include "base/common.h"

#define MV_RANGES_MOST 1024

/* `end` is the first address past the range. */
struct mv_range {
	uintptr_t start, end;
};

struct mv_ranges {
	size_t count;
	struct mv_range *sorted[MV_RANGES_MOST];
};

MV_INLINE size_t mv_range_size(struct mv_range range)
{
	return range.end - range.start;
}

MV_INLINE bool mv_range_overlaps(struct mv_range a, struct mv_range b)
{
	return a.start < b.end && b.start < a.end;
}

/* For ranges that overlap. */
MV_INLINE struct mv_range mv_range_intersect(struct mv_range a, struct mv_range b)
{
	return (struct mv_range){mv_max(a.start, b.start), mv_min(a.end, b.end)};
}

/* Each gives a member that contains, lies within or overlaps `range`, or NULL. */
struct mv_range *mv_ranges_containing(const struct mv_ranges *ranges, struct mv_range range);
struct mv_range *mv_ranges_within(const struct mv_ranges *ranges, struct mv_range range);
struct mv_range *mv_ranges_overlapping(const struct mv_ranges *ranges, struct mv_range range);

/* There must be room, and no member may contain `range` or lie within it. */
void mv_ranges_insert(struct mv_ranges *ranges, struct mv_range *range);
void mv_ranges_remove(struct mv_ranges *ranges, const struct mv_range *member);

#endif
