/* What a forked child keeps. */
#include "base/fork.h"

#include <fcntl.h>

#include "../unit.h"

static int claimed, high, released, reused;
static unsigned generation;

static bool is_open(int descriptor)
{
	return fcntl(descriptor, F_GETFD) >= 0;
}

static void *check_in_grandchild(void *)
{
	assert_true(is_open(claimed));
	return NULL;
}

static void *check_in_child(void *)
{
	assert_int_not_equal(mv_fork_generation(), generation);
	assert_false(is_open(claimed) || is_open(high));
	assert_true(is_open(released) && is_open(reused));
	/* The number is the child's own now. */
	assert_int_equal(dup2(released, claimed), claimed);
	finish_child(start_child(check_in_grandchild, NULL));
	return NULL;
}

static void child_loses_only_claimed_descriptors(void **)
{
	generation = mv_fork_generation();
	claimed = mv_fork_claim(dup(STDERR_FILENO));
	high = mv_fork_claim(fcntl(claimed, F_DUPFD, 200));
	released = mv_fork_claim(dup(claimed));
	mv_fork_release(released);
	reused = mv_fork_claim(dup(claimed));
	mv_fork_close(reused);
	assert_int_equal(dup(claimed), reused);
	finish_child(start_child(check_in_child, NULL));
	assert_true(is_open(claimed) && is_open(high));
	assert_int_equal(mv_fork_generation(), generation);
}

static void failure_passes_through(void **)
{
	assert_int_equal(mv_fork_claim(-1), -1);
	mv_fork_release(-1);
	mv_fork_close(-1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(child_loses_only_claimed_descriptors),
		cmocka_unit_test(failure_passes_through),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
