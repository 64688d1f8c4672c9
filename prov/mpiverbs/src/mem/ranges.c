/* A sorted array: at this size, to move its tail costs far less than the registration behind it. */
#include "mem/ranges.h"

#include <string.h>

static size_t count_starting_below(const struct mv_ranges *ranges, uintptr_t address)
{
	size_t low = 0, high = ranges->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (ranges->sorted[middle]->start < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* A member that starts below `start` and reaches `end`. If any does, the last to start does. */
static struct mv_range *spanning(const struct mv_ranges *ranges, uintptr_t start, uintptr_t end)
{
	size_t count = count_starting_below(ranges, start);

	return count && ranges->sorted[count - 1]->end >= end ? ranges->sorted[count - 1] : NULL;
}

struct mv_range *mv_ranges_containing(const struct mv_ranges *ranges, struct mv_range range)
{
	return spanning(ranges, range.start + 1, range.end);
}

struct mv_range *mv_ranges_overlapping(const struct mv_ranges *ranges, struct mv_range range)
{
	return spanning(ranges, range.end, range.start + 1);
}

struct mv_range *mv_ranges_within(const struct mv_ranges *ranges, struct mv_range range)
{
	size_t place = count_starting_below(ranges, range.start);

	if (place == ranges->count || ranges->sorted[place]->end > range.end)
		return NULL;
	return ranges->sorted[place];
}

void mv_ranges_insert(struct mv_ranges *ranges, struct mv_range *range)
{
	size_t place = count_starting_below(ranges, range->start);

	assert(ranges->count < MV_RANGES_MOST);
	assert(!mv_ranges_containing(ranges, *range) && !mv_ranges_within(ranges, *range));
	memmove(&ranges->sorted[place + 1], &ranges->sorted[place],
		(ranges->count - place) * sizeof(ranges->sorted[0]));
	ranges->sorted[place] = range;
	ranges->count++;
}

void mv_ranges_remove(struct mv_ranges *ranges, const struct mv_range *member)
{
	size_t place = count_starting_below(ranges, member->start);

	assert(place < ranges->count && ranges->sorted[place] == member);
	ranges->count--;
	memmove(&ranges->sorted[place], &ranges->sorted[place + 1],
		(ranges->count - place) * sizeof(ranges->sorted[0]));
}
