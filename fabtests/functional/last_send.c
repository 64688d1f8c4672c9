/* Closing an endpoint loses no message that it accepted, and does not wait for ever. */
#include <unistd.h>

#include "harness/endpoint.h"

/* Rank 1 injects and rank 2 waits for a completion. Both close and exit at once. */
static void posted_late(void)
{
	struct endpoint *endpoint = START();

	if (self.rank == 1)
		SEND(endpoint, .peer = 0, .length = 32, .id = 1, .form = FORM_INJECT);
	if (self.rank == 2)
		SEND(endpoint, .peer = 0, .length = 12 * KIB, .id = 2, .flags = FI_INJECT_COMPLETE);
	if (self.rank == 0) {
		sleep_us(2000000);
		RECEIVE(endpoint, .peer = 1, .length = 32, .id = 1);
		RECEIVE(endpoint, .peer = 2, .length = 12 * KIB, .id = 2);
	}
	AT(endpoint_close(endpoint));
}
TEST("last-send/posted-late", posted_late, .ranks = 3);

static void burst(void)
{
	struct endpoint *endpoint = START();

	for (uint64_t id = 0; id < 500; id++) {
		if (self.rank == 1)
			SEND(endpoint, .peer = 0, .length = 8, .id = id, .form = FORM_INJECT);
		else
			RECEIVE(endpoint, .peer = 1, .length = 8, .id = id);
	}
	AT(endpoint_close(endpoint));
}
TEST("last-send/burst", burst);

/*
 * The endpoint is still open at exit. A child's exit before that must leave it working. The long
 * tick keeps the service thread from sending the last packet by luck.
 */
static void burst_then_exit(void)
{
	struct endpoint *endpoint = START();
	pid_t child = child_start();

	if (child == 0)
		exit(0);
	child_expect_success(child);
	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	for (uint64_t id = 0; id < 20; id++) {
		if (self.rank == 1)
			SEND(endpoint, .peer = 0, .length = 8, .id = id, .form = FORM_INJECT);
		else
			RECEIVE(endpoint, .peer = 1, .length = 8, .id = id);
	}
}
TEST("last-send/burst-then-exit", burst_then_exit, .settings = "FI_MPIVERBS_TICK_US=1000000");

/* The deadline is the check. Whether the send is refused or accepted, the close must return. */
static void peer_gone(void)
{
	struct endpoint *endpoint = START();

	if (self.variant)
		ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	if (self.rank == 1)
		_exit(0);
	QUIET_BARRIER();
	capture_start();
	CHECK(fi_tinject(endpoint->ep, "last", 4, endpoint->addresses[1], 0) <= 0);
	AT(endpoint_close(endpoint));
	capture_stop();
}
TEST("last-send/peer-gone", peer_gone, .variant = true, .settings = "FI_MPIVERBS_TIMEOUT=2");
TEST("last-send/peer-never-met", peer_gone, .settings = "FI_MPIVERBS_TIMEOUT=2");
