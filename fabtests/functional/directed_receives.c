/* A receive that names a peer fails if that peer is dead or out of reach, and only then. */
#include <signal.h>

#include "harness/bed.h"
#include "harness/endpoint.h"

#define SHORT_TIMEOUT "FI_MPIVERBS_TIMEOUT=2"

static void expect_failure(struct operation *receive)
{
	CHECK(FAILURE(receive) != -FI_ECANCELED);
	CONTAINS(receive->text, "peer");
}

static void expect_still_posted(struct operation *receive)
{
	OK(fi_cancel(&receive->endpoint->ep->fid, receive));
	EQUAL(FAILURE(receive), -FI_ECANCELED);
}

static void outlive(struct endpoint *endpoint, int victim)
{
	struct operation *doomed[] = {
		POST_RECEIVE(endpoint, .peer = victim, .length = 8, .tag = 1),
		POST_RECEIVE(endpoint, .peer = victim, .length = 8, .untagged = true),
		POST_RECEIVE(endpoint, .peer = victim, .length = 64 * KIB, .untagged = true,
			     .flags = FI_MULTI_RECV),
	};
	struct operation *wildcard = POST_RECEIVE(endpoint, .peer = ANY_RANK, .tag = 1);
	struct operation *bystander = POST_RECEIVE(endpoint, .peer = 1, .tag = 1);

	capture_start();
	BARRIER(endpoint);
	for (size_t i = 0; i < COUNT(doomed); i++)
		expect_failure(doomed[i]);
	CHECK(doomed[2]->entry.flags & FI_MULTI_RECV);
	RECEIVE(endpoint, .peer = victim, .length = 100, .tag = 2, .id = 2);
	note("posted after the death");
	expect_failure(POST_RECEIVE(endpoint, .peer = victim, .length = 8, .tag = 2));
	CONTAINS(capture_stop(), "peer");
	expect_still_posted(wildcard);
	expect_still_posted(bystander);
}

/* Rank 3 is met after its neighbour, so under XRC no connection of its own tells of its death. */
static void killed(void)
{
	struct endpoint *endpoint = START(.caps = FI_MULTI_RECV);

	for (int rank = 1; rank <= 3; rank += 2) {
		SETTLE(endpoint, 0, rank);
		SETTLE(endpoint, rank, 0);
	}
	if (self.rank == 3)
		SEND(endpoint, .peer = 0, .length = 100, .tag = 2, .id = 2,
		     .flags = FI_DELIVERY_COMPLETE);
	if (self.rank == 0)
		outlive(endpoint, 3);
	else
		BARRIER(endpoint);
	if (self.rank == 3)
		rank_die();
	FINISH(endpoint);
}
TEST("directed-receive/killed", killed, .ranks = 4, .settings = SHORT_TIMEOUT);

static void out_of_reach(void)
{
	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);
	progress_for(endpoint, 100000);
	BARRIER(endpoint);
	capture_start();
	if (self.rank == 0)
		rails_set(false);
	BARRIER(endpoint);
	expect_failure(POST_RECEIVE(endpoint, .peer = !self.rank, .length = 8));
	BARRIER(endpoint);
	if (self.rank == 0)
		rails_set(true);
	BARRIER(endpoint);
	capture_stop();
	EXERCISE(endpoint);
	FINISH(endpoint);
}
TEST("directed-receive/out-of-reach", out_of_reach, .two_nodes = true, .settings = SHORT_TIMEOUT);

/* The variant breaks the connection under the goodbye. */
static void closed(void)
{
	struct endpoint *endpoint = START();
	struct operation *before = POST_RECEIVE(endpoint, .peer = 1, .length = 8, .tag = 1);

	ALL_TO_ALL(endpoint, 8);
	progress_for(endpoint, 100000);
	BARRIER(endpoint);
	if (self.rank == 1) {
		if (self.variant)
			model_fault("qp-error=*:*");
		AT(endpoint_close(endpoint));
		return;
	}
	BARRIER(endpoint);

	struct operation *after = POST_RECEIVE(endpoint, .peer = 1, .length = 8, .tag = 1);

	progress_for(endpoint, 1200000);
	expect_still_posted(before);
	expect_still_posted(after);
	FINISH(endpoint);
}
TEST("directed-receive/closed", closed, .settings = SHORT_TIMEOUT);
TEST("directed-receive/closed-after-a-fault", closed, .variant = true, .model = true,
     .settings = SHORT_TIMEOUT);

/* Rank 0 closes with a backlog for rank 3, which is stopped. Rank 1 must still get its goodbye. */
static void closed_beside_a_backlog(void)
{
	struct endpoint *endpoint = START();
	struct operation *spare = POST_RECEIVE(endpoint, .peer = 0, .length = 8, .tag = 1);

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	if (self.rank == 3) {
		stop_between_barriers(SIGCONT);
		return;
	}
	QUIET_BARRIER();
	if (self.rank == 0) {
		for (int i = 0; i < 48; i++)
			POST_SEND(endpoint, .peer = 3, .length = 16 * KIB);
		capture_start();
		AT(endpoint_close(endpoint));
	}
	QUIET_BARRIER();
	if (self.rank != 1)
		return;
	progress_for(endpoint, 1500000);
	expect_still_posted(spare);
}
TEST("directed-receive/closed-beside-a-backlog", closed_beside_a_backlog, .ranks = 4, .verbs = true,
     .settings = SHORT_TIMEOUT);

static void stopped(void)
{
	struct endpoint *endpoint = START();

	for (int rank = 1; rank <= 3; rank += 2) {
		SETTLE(endpoint, 0, rank);
		SETTLE(endpoint, rank, 0);
	}
	BARRIER(endpoint);
	if (self.rank == 3) {
		stop_between_barriers(SIGCONT);
		SEND(endpoint, .peer = 0, .length = 8);
	} else {
		struct operation *receive =
			self.rank ? NULL : POST_RECEIVE(endpoint, .peer = 3, .length = 8);

		QUIET_BARRIER();
		sleep_us(1500000);
		QUIET_BARRIER();
		if (receive)
			COMPLETE(receive);
	}
	FINISH(endpoint);
}
TEST("directed-receive/stopped", stopped, .ranks = 4, .settings = "FI_MPIVERBS_TIMEOUT=0.5");
