/* Corners of the verbs link's recovery, each of which needs the model to set it up. */
#include <signal.h>

#include "harness/bed.h"
#include "harness/traffic.h"

/*
 * Rank 3 gives rank 0 up during an outage that rank 0 sleeps through. Rank 0 sends through the QP
 * that it made for rank 1, so no disconnect tells it, and rank 3's card goes on acking.
 */
static void forgotten(void)
{
	struct endpoint *endpoint = START();

	SETTLE(endpoint, 0, 1);
	SETTLE(endpoint, 0, 3);
	progress_for(endpoint, 100000);
	BARRIER(endpoint);
	capture_start();
	if (self.rank == 3) {
		model_fault("port-down=1:*");
		EQUAL(FAILURE(POST_SEND(endpoint, .peer = 0, .flags = FI_MATCH_COMPLETE)),
		      -FI_ETIMEDOUT);
		model_fault("port-up=1:*");
	}
	BARRIER(endpoint);
	if (self.rank == 0)
		EQUAL(FAILURE(POST_SEND(endpoint, .peer = 3, .flags = FI_MATCH_COMPLETE)),
		      -FI_ECONNRESET);
	BARRIER(endpoint);
	capture_stop();
	if (self.rank == 0 || self.rank == 3)
		AT(endpoint_reinsert(endpoint, 3 - self.rank));
	BARRIER(endpoint);
	ALL_TO_ALL(endpoint, 8);
	FINISH(endpoint);
}
TEST("recovery/forgotten-behind-a-shared-queue", forgotten, .ranks = 4, .model = true,
     .settings = "FI_MPIVERBS_TRANSPORT=xrc FI_MPIVERBS_TIMEOUT=1");

/* With --limit cqe=63, the send queues to the stopped ranks would fill the completion queue. */
static void stopped_crowd(void)
{
	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct traffic traffic = {endpoint, AT(traffic_region(endpoint)), .peer = !self.rank};

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	if (self.rank > 1) {
		stop_between_barriers(SIGCONT);
		FINISH_WITH(endpoint, traffic.region);
		return;
	}
	QUIET_BARRIER();
	for (int i = 0; self.rank == 0 && i < 100 * (self.ranks - 2); i++) {
		operation_try(operation_create(
			endpoint, REQUEST(.peer = 2 + i / 100, .length = 8, .form = FORM_INJECT),
			true));
		progress_for(endpoint, 100);
	}
	AT(traffic_run(&traffic, 1));
	BARRIER(endpoint);
	FINISH_WITH(endpoint, traffic.region);
}
TEST("recovery/stopped-crowd", stopped_crowd, .ranks = 6, .model = true,
     .settings = "FI_MPIVERBS_TRANSPORT=rc FI_MPIVERBS_SHM=0");

/* After silence the fabric may have changed, so the subnet administrator is asked again. */
static void doubted_path(void)
{
	struct endpoint *endpoint = START();

	SETTLE(endpoint, 0, 1);

	long queries = node_count("sa_queries");

	if (self.rank == 0) {
		if (!queries)
			skip("it needs InfiniBand");
		model_fault("port-down=1:*");

		long connects = node_count("connects");
		struct operation *send = POST_SEND(endpoint, .peer = 1, .length = 8);

		while (node_count("connects") == connects && node_count("sa_queries") == queries)
			AT(progress_for(endpoint, 10000));
		CHECK(node_count("sa_queries") > queries);
		model_fault("port-up=1:*");
		COMPLETE(send);
	} else {
		RECEIVE(endpoint, .length = 8);
	}
	FINISH(endpoint);
}
TEST("recovery/doubted-path", doubted_path, .model = true);

/* Rank 1 is stopped past its own deadline for an outage that has ended meanwhile. */
static void suspended(void)
{
	struct endpoint *endpoint = START();

	if (self.rank == 1) {
		model_fault("port-down=0:*");

		struct operation *send = POST_SEND(endpoint, .peer = 0, .length = 8);

		progress_for(endpoint, 50000);
		stop_between_barriers(SIGCONT);
		COMPLETE(send);
	} else {
		QUIET_BARRIER();
		sleep_us(1200000);
		model_fault("port-up=0:*");
		QUIET_BARRIER();
		RECEIVE(endpoint, .peer = 1, .length = 8);
	}
	FINISH(endpoint);
}
TEST("recovery/suspended-during-an-outage", suspended, .model = true,
     .settings = "FI_MPIVERBS_TIMEOUT=1");
