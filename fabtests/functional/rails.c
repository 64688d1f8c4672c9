/* Rails go down and come back under traffic. Rank 0 cuts them. */
#include <pthread.h>

#include "harness/bed.h"
#include "harness/traffic.h"

#define ALL_RAILS (-1)

/* The variant of a test whose rails drop traffic, with no port event and no completion error. */
#define BLACKHOLE 1

static void set_rails(int which, bool up)
{
	if (self.rank == 0 && self.variant == BLACKHOLE && !up)
		model_fault(which == ALL_RAILS ? "blackhole=0:*" : "blackhole=0:%d", which);
	else if (self.rank == 0 && which == ALL_RAILS)
		rails_set(up);
	else if (self.rank == 0)
		rail_set(which, up);
}

/* It also restores what a failed test has left down. */
static struct traffic start(void)
{
	set_rails(ALL_RAILS, true);
	QUIET_BARRIER();

	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct traffic traffic = {endpoint, AT(traffic_region(endpoint)), .peer = !self.rank};

	AT(traffic_run(&traffic, 2));
	return traffic;
}

struct outage {
	int rail;
	uint64_t microseconds; /* 0: the rail stays down */
	_Atomic bool over;
};

static void *cause(void *argument)
{
	struct outage *outage = argument;

	set_rails(outage->rail, false);
	if (outage->microseconds) {
		sleep_us(outage->microseconds);
		set_rails(outage->rail, true);
	}
	outage->over = true;
	return NULL;
}

/* Traffic runs from before the cut until a round after the outage. */
static void run_through(struct traffic *traffic, struct outage *outage)
{
	bool over[2] = {false, false};
	pthread_t thread;

	AT(traffic_post(traffic));
	OK(pthread_create(&thread, NULL, cause, outage));
	AT(traffic_finish(traffic));
	while (!over[0]) {
		bool mine = outage->over;

		AT(traffic_run(traffic, 1));
		gather(&mine, over, sizeof(mine), progress_idly, traffic->endpoint);
	}
	OK(pthread_join(thread, NULL));
}

static void brief_flap(void)
{
	struct traffic traffic = start();

	for (uint64_t microseconds = 1000; microseconds <= 1000000; microseconds *= 31) {
		note("down for %d us", (int)microseconds);
		run_through(&traffic,
			    &(struct outage){.rail = ALL_RAILS, .microseconds = microseconds});
	}
	FINISH_WITH(traffic.endpoint, traffic.region);
}
TEST("link-flap/brief", brief_flap, .two_nodes = true, .extra_deadlines = 3);

/* The text names the peer, the device with its port, and a remedy. */
static void expect_failures(struct traffic *traffic)
{
	struct endpoint *endpoint = traffic->endpoint;
	struct place at = region_at(traffic->region, traffic->peer, 8);
	uint64_t zero = 0;
	struct operation *operations[] = {
		POST_SEND(endpoint, .peer = traffic->peer, .length = 8),
		POST_SEND(endpoint, .peer = traffic->peer, .length = ZERO_COPY_SIZE),
		POST_WRITE(endpoint, .peer = traffic->peer, .at = at, .length = ZERO_COPY_SIZE),
		POST_READ(endpoint, .peer = traffic->peer, .at = at, .length = 8),
		POST_ATOMIC(endpoint, .peer = traffic->peer, .at = at,
			    .atomic = ON_WORD(FI_SUM, &zero, NULL)),
	};

	for (size_t i = 0; i < COUNT(operations); i++) {
		note("operation %zu", i);
		FAILURE(operations[i]);
		CONTAINS(operations[i]->text, "peer");
		CONTAINS(operations[i]->text, "through ");
		CONTAINS(operations[i]->text, ":1 (");
		CONTAINS(operations[i]->text, "; check");
	}
}

/* What failed must not turn up afterwards: the next messages have the same tag. */
static void long_flap(void)
{
	struct traffic traffic = start();

	BARRIER(traffic.endpoint);
	set_rails(ALL_RAILS, false);
	BARRIER(traffic.endpoint);
	capture_start();
	expect_failures(&traffic);
	capture_stop();
	BARRIER(traffic.endpoint);
	set_rails(ALL_RAILS, true);
	BARRIER(traffic.endpoint);
	note("after the link's return");
	AT(endpoint_reinsert(traffic.endpoint, traffic.peer));
	BARRIER(traffic.endpoint);
	SEND(traffic.endpoint, .peer = traffic.peer, .length = 16, .id = 1);
	RECEIVE(traffic.endpoint, .peer = traffic.peer, .length = 16, .id = 1);
	EXERCISE(traffic.endpoint);
	FINISH_WITH(traffic.endpoint, traffic.region);
}
TEST("link-flap/past-the-timeout", long_flap, .two_nodes = true,
     .settings = "FI_MPIVERBS_TIMEOUT=3");
TEST("link-flap/blackhole", long_flap, .variant = BLACKHOLE, .model = true,
     .settings = "FI_MPIVERBS_TIMEOUT=3");

/* Each rail dies in turn. Of two, the second's death shows that the first is used again. */
static void failover(void)
{
	if (self.rails < 2)
		skip("it needs --rails 2 or more");

	struct traffic traffic = start();

	for (int rail = 0; rail < self.rails; rail++) {
		note("rail %d down", rail);
		capture_start();
		run_through(&traffic, &(struct outage){.rail = rail});
		AT(traffic_run(&traffic, 3));

		const char *text = capture_stop();
		int warnings = count_lines(text, "mpiverbs");

		/* A blackhole shows only under traffic, and the striping may leave a later rail
		 * idle. */
		bool is_noticed = self.rank == 0 && (self.variant != BLACKHOLE || rail == 0);

		if (warnings > 1 || (is_noticed && !warnings))
			FAIL("%d warnings, not one: %.600s", warnings, text);
		note("rail %d back", rail);
		set_rails(rail, true);
		AT(traffic_run(&traffic, 3));
	}
	FINISH_WITH(traffic.endpoint, traffic.region);
}
TEST("failover", failover, .two_nodes = true, .extra_deadlines = 1);
TEST("failover/blackhole", failover, .variant = BLACKHOLE, .model = true, .extra_deadlines = 1,
     .settings = "FI_MPIVERBS_TIMEOUT=10");

/*
 * Rank 1 only acknowledges, with unsignalled requests, while rank 0's sends come through the other
 * rail. Rank 0 cannot send more than a window of packets unless rank 1 leaves the dead rail too.
 */
static void acknowledge_through_blackhole(void)
{
	if (self.rails < 2)
		skip("it needs --rails 2 or more");

	struct endpoint *endpoint = START();

	SETTLE(endpoint, 0, 1);
	BARRIER(endpoint);
	capture_start();
	set_rails(0, false);
	for (uint64_t id = 0; id < 200; id++) {
		if (self.rank == 0)
			SEND(endpoint, .peer = 1, .length = 100, .id = id,
			     .flags = FI_DELIVERY_COMPLETE);
		else
			RECEIVE(endpoint, .peer = ANY_RANK, .length = 100, .id = id);
	}
	BARRIER(endpoint);

	const char *text = capture_stop();

	/* Under XRC, rank 1 may not have connected its own QP before the cut. */
	if (self.rank == 0)
		CONTAINS(text, "the send queue made no progress");
	set_rails(0, true);
	FINISH(endpoint);
}
TEST("failover/blackhole-for-acks", acknowledge_through_blackhole, .variant = BLACKHOLE,
     .model = true, .settings = "FI_MPIVERBS_TIMEOUT=10");
