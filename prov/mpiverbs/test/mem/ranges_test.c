/* The set of ranges against a plain scan. */
#include "mem/ranges.h"

#include "../unit.h"

#define MEMBERS 200

static struct mv_range members[MEMBERS]; /* an end of 0 marks a free place */

static bool contains(struct mv_range outer, struct mv_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

static bool within(struct mv_range inner, struct mv_range outer)
{
	return contains(outer, inner);
}

static bool overlaps(struct mv_range a, struct mv_range b)
{
	return mv_max(a.start, b.start) < mv_min(a.end, b.end);
}

/* Returns whether there is a member in that relation to `range`. */
static bool check(const struct mv_range *found, bool (*relation)(struct mv_range, struct mv_range),
		  struct mv_range range)
{
	bool exists = false;

	for (size_t i = 0; i < MEMBERS; i++)
		exists |= members[i].end && relation(members[i], range);
	assert_int_equal(found != NULL, exists);
	assert_true(!found || (found->end && relation(*found, range)));
	return exists;
}

static void equals_a_scan(void **)
{
	static struct mv_ranges ranges;

	for (int step = 0; step < 30000; step++) {
		struct mv_range *place = &members[draw(MEMBERS)], range = {.start = draw(1000)};
		bool nested;

		range.end = range.start + 1 + draw(12);
		if (place->end)
			mv_ranges_remove(&ranges, place);
		place->end = 0;
		check(mv_ranges_overlapping(&ranges, range), overlaps, range);
		nested = check(mv_ranges_containing(&ranges, range), contains, range);
		nested |= check(mv_ranges_within(&ranges, range), within, range);
		if (!nested) {
			*place = range;
			mv_ranges_insert(&ranges, place);
		}
	}
	assert_true(ranges.count > MEMBERS / 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(equals_a_scan)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
