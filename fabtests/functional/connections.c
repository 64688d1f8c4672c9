/* How many queue pairs a job takes, and what ranks that share one can do to each other. */
#include <signal.h>

#include "harness/bed.h"
#include "harness/traffic.h"

#define RC "FI_MPIVERBS_TRANSPORT=rc"
#define XRC "FI_MPIVERBS_TRANSPORT=xrc"

/* Those that lost a crossing of requests go a little later. */
static void await_queue_pairs(struct endpoint *endpoint, long wanted)
{
	for (long count; (count = AT(node_count("qps"))) != wanted; progress_for(endpoint, 20000))
		note("the node has %ld QPs, not %ld", count, wanted);
}

/* The variant says whether it is XRC. On InfiniBand a rank asks for each port's path once. */
static void queue_pair_count(void)
{
	const long nodes = 4, each = self.ranks / nodes;

	model_place(self.rank % (int)nodes);

	long queries = node_count("sa_queries");
	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	if (self.rank < nodes) {
		await_queue_pairs(endpoint, (self.variant ? 2 : each) * each * (nodes - 1));
		CHECK(node_count("sa_queries") - queries <= each * (nodes - 1));
	}
	FINISH(endpoint);
}
TEST("queue-pairs/rc", queue_pair_count, .ranks = 32, .model = true, .settings = RC,
     .extra_deadlines = 1);
TEST("queue-pairs/xrc", queue_pair_count, .ranks = 32, .variant = true, .model = true,
     .settings = XRC, .extra_deadlines = 1);

/* Rank 0 is alone on its node. With --limit qp_wr=4 the one queue is four entries deep. */
static void shared_send_queue(void)
{
	struct traffic traffics[MAX_RANKS];
	int count = self.rank ? 1 : self.ranks - 1;

	model_place(self.rank > 0);

	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct region *region = AT(traffic_region(endpoint));

	for (int i = 0; i < count; i++)
		traffics[i] = (struct traffic){endpoint, region, .peer = self.rank ? 0 : i + 1};
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < count; i++)
			AT(traffic_post(&traffics[i]));
		for (int i = 0; i < count; i++)
			AT(traffic_finish(&traffics[i]));
	}
	if (self.rank == 0)
		EQUAL(node_count("qps.xrc_send"), self.rails);
	FINISH_WITH(endpoint, region);
}
TEST("xrc/shared-send-queue", shared_send_queue, .ranks = 9, .model = true, .settings = XRC);

enum fate {
	EXITS,
	IS_KILLED,
	IS_STOPPED,
	FATES
};

/* More than the victim's receive queue holds, as far as the provider takes them. */
static void flood(struct endpoint *endpoint, int victim)
{
	struct operation *send = operation_create(
		endpoint, REQUEST(.peer = victim, .length = 4 * KIB, .form = FORM_INJECT, .tag = 1),
		true);

	for (int i = 0; i < 200; i++) {
		operation_try(send);
		progress(endpoint);
	}
}

static void meet_fate(struct endpoint *endpoint, enum fate fate)
{
	if (fate == IS_STOPPED) {
		stop_between_barriers(SIGCONT);
		return;
	}
	if (fate == IS_KILLED)
		rank_die();
	AT(endpoint_close(endpoint));
	exit(0);
}

/*
 * Ranks 1 and 3 are neighbours. Rank 0 meets rank 1 first, which so makes the shared QP. One of
 * them goes, and the traffic with the other goes on.
 */
static void neighbour(void)
{
	int victim = self.variant < FATES ? 1 : 3;
	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct traffic traffic = {endpoint, AT(traffic_region(endpoint)),
				  .peer = self.rank ? 0 : 4 - victim};
	bool talks = self.rank == 0 || self.rank == 4 - victim;

	for (int rank = 1; rank <= 3; rank += 2) {
		SETTLE(endpoint, 0, rank);
		SETTLE(endpoint, rank, 0);
	}
	capture_start();
	if (talks)
		AT(traffic_post(&traffic));
	if (self.rank == victim) {
		OK(fi_close(&traffic.region->mr->fid));
		traffic.region->mr = NULL;
		meet_fate(endpoint, self.variant % FATES);
	} else {
		BARRIER(endpoint);
		for (int round = 0; talks && round < 4; round++) {
			if (self.rank == 0)
				flood(endpoint, victim);
			AT(traffic_finish(&traffic));
			AT(traffic_post(&traffic));
		}
		if (talks)
			AT(traffic_finish(&traffic));
		BARRIER(endpoint);
	}
	FINISH_WITH(endpoint, traffic.region);
}
#define NEIGHBOUR(title, fate)                                               \
	TEST(title, neighbour, .ranks = 4, .variant = (fate), .model = true, \
	     .settings = XRC " FI_MPIVERBS_TIMEOUT=3")
NEIGHBOUR("xrc/creator-exits", EXITS);
NEIGHBOUR("xrc/creator-is-killed", IS_KILLED);
NEIGHBOUR("xrc/creator-is-stopped", IS_STOPPED);
NEIGHBOUR("xrc/neighbour-exits", FATES + EXITS);
NEIGHBOUR("xrc/neighbour-is-killed", FATES + IS_KILLED);
NEIGHBOUR("xrc/neighbour-is-stopped", FATES + IS_STOPPED);

/*
 * Rank 0 is alone on its node. The others close in turn, so the owner of rank 0's target QP
 * changes. Every remaining rank keeps one send QP, and no target is left behind.
 */
static void close_target_owners(void)
{
	model_place(self.rank > 0);

	struct endpoint *endpoint = START();

	capture_start();
	for (int owner = 1; owner < self.ranks; owner++) {
		for (int rank = owner; rank < self.ranks; rank++) {
			SETTLE(endpoint, 0, rank);
			SETTLE(endpoint, rank, 0);
		}
		BARRIER(endpoint);
		if (self.rank == 0 || self.rank == owner)
			await_queue_pairs(endpoint, 1 + self.ranks - owner);
		BARRIER(endpoint);
		if (self.rank == owner)
			break;
	}
	if (self.rank == 0)
		await_queue_pairs(endpoint, 0);
	AT(endpoint_close(endpoint));
	EQUAL(count_lines(capture_stop(), "mpiverbs"), 0);
}
TEST("xrc/target-owners-close", close_target_owners, .ranks = 6, .model = true, .settings = XRC);

/* As in MPI_Finalize: the targets go while other ranks still have ACKs and BYE packets to send. */
static void close_concurrently(void)
{
	struct endpoint *endpoint = START();

	capture_start();
	ALL_TO_ALL(endpoint, 8);
	AT(endpoint_close(endpoint));

	const char *errors = capture_stop();

	if (*errors)
		FAIL("unexpected output: %s", errors);
}
TEST("xrc/concurrent-close", close_concurrently, .ranks = 16, .model = true, .settings = XRC);

/*
 * Rank 0 talks to ranks 1 and 3, which are on one node, and all have one auth_key. The variant
 * gives rank 3 another job ID and no rank a key: rank 3 must then get no XRC.
 */
static void share_or_not(void)
{
	if (self.variant && self.rank == 3)
		job_set_id("another job");

	struct endpoint *endpoint = START(.auth_key = self.variant ? NULL : "one job");

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	if (self.rank == 0) {
		for (long count; (count = node_count("qps.xrc_send")) != 2;) {
			note("ranks 0 and 2 have %ld send QPs", count);
			AT(progress_for(endpoint, 20000));
		}
		/* There is a target for rank 1. Rank 3 has another, or an RC QP to each rank. */
		await_queue_pairs(endpoint, self.variant ? 5 : 4);
	}
	BARRIER(endpoint);
	rank_die();
}

/* Each job is killed, and the next has the same identity. */
static void jobs(void)
{
	for (int job = 0; job < 3; job++) {
		incarnate(share_or_not);
		QUIET_BARRIER();
		while (AT(node_count("objects")))
			sleep_us(10000);
		QUIET_BARRIER();
	}
}
TEST("xrc/killed-job", jobs, .ranks = 4, .model = true, .settings = XRC);
TEST("xrc/two-jobs", jobs, .ranks = 4, .variant = true, .model = true, .settings = XRC);
