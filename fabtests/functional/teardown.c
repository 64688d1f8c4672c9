/* All ranks leave at once with work pending. Nothing crashes, hangs or stays behind. */
#include "harness/endpoint.h"

/* Receives that never match, messages that are never wanted, and transfers under way. */
static struct endpoint *start_busy(void)
{
	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	for (int peer = 0; peer < self.ranks; peer++) {
		POST_RECEIVE(endpoint, .peer = peer, .tag = 1, .length = 64);
		POST_RECEIVE(endpoint, .peer = ANY_RANK, .untagged = true, .length = 64);
		POST_SEND(endpoint, .peer = peer, .tag = 2, .length = 64);
		POST_SEND(endpoint, .peer = peer, .tag = 2, .length = 70 * KIB);
	}
	POST_SEND(endpoint, .peer = (self.rank + 1) % self.ranks, .tag = 3,
		  .length = ZERO_COPY_SIZE);
	BARRIER(endpoint);
	POST_RECEIVE(endpoint, .peer = ANY_RANK, .tag = 3, .length = ZERO_COPY_SIZE);
	QUIET_BARRIER();
	return endpoint;
}

struct holdings {
	long descriptors, threads, pinned;
};

static struct holdings holdings(void)
{
	return (struct holdings){directory_entries("/proc/self/fd"), process_status("Threads"),
				 process_status("VmPin")};
}

/* The kernel still counts a thread for a moment after it has been joined. */
static void expect_no_more_than(struct holdings before)
{
	struct holdings now = holdings();

	for (int tries = 0; now.threads > before.threads && tries < 100; tries++) {
		sleep_us(10000);
		now = holdings();
	}
	EQUAL(now.descriptors, before.descriptors);
	EQUAL(now.pinned, before.pinned);
	CHECK(now.threads <= before.threads);
}

static void close_at_once(void)
{
	/* The first round may set up what lasts as long as the process. */
	AT(endpoint_close(start_busy()));

	struct holdings first = holdings();

	for (int round = 1; round <= 3; round++) {
		note("round %d", round);
		AT(endpoint_close(start_busy()));
		expect_no_more_than(first);
	}
}
TEST("teardown/close-at-once", close_at_once, .ranks = 4);

static void exit_unclosed(void)
{
	struct endpoint *endpoint = start_busy();

	if (self.rank < self.variant)
		AT(endpoint_close(endpoint));
}
TEST("teardown/exit-unclosed", exit_unclosed, .ranks = 4);
TEST("teardown/half-close", exit_unclosed, .ranks = 4, .variant = 2,
     .settings = "FI_MPIVERBS_TIMEOUT=5");
