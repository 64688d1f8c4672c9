/* When a poller yields, under a scheduler that the test plays. */
#include <setjmp.h>
#include <stdarg.h>
#include <sys/resource.h>

#include "base/idle.h"

#include <cmocka.h>

#define CHECKS 10
#define LOOKS (CHECKS * MV_IDLE_LOOKS_PER_CHECK)

static long switches;

/* Takes the C library's place. */
int getrusage([[maybe_unused]] __rusage_who_t who, struct rusage *usage)
{
	*usage = (struct rusage){.ru_nivcsw = switches};
	return 0;
}

static unsigned yields_of(struct mv_idler *idler, bool crowded)
{
	unsigned yields = 0;

	for (int look = 0; look < LOOKS; look++) {
		bool yields_now = mv_idler_should_yield(idler);

		yields += yields_now;
		switches += yields_now && crowded;
	}
	return yields;
}

static void yields_follow_the_demand_for_the_core(void **)
{
	struct mv_idler idler = {};

	assert_int_equal(yields_of(&idler, false), CHECKS);
	assert_in_range(yields_of(&idler, true), LOOKS - MV_IDLE_LOOKS_PER_CHECK, LOOKS);
	assert_int_equal(yields_of(&idler, true), LOOKS);
	yields_of(&idler, false);
	assert_int_equal(yields_of(&idler, false), CHECKS);
}

static void work_elsewhere_in_the_process_prevents_a_yield(void **)
{
	struct mv_idler idler = {};

	yields_of(&idler, true);
	mv_idle_note_work();
	assert_false(mv_idler_should_yield(&idler));
	assert_true(mv_idler_should_yield(&idler));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(yields_follow_the_demand_for_the_core),
		cmocka_unit_test(work_elsewhere_in_the_process_prevents_a_yield),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
