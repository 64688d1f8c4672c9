/* A busy peer's small packets go through a ring, which it must leave before we sleep. */
#include "harness/bed.h"
#include "harness/endpoint.h"

#define TICK_US 20000
/* The service thread may need two of its longest intervals, of eight ticks each, to take over. */
#define PAUSE_US (UINT64_C(30) * TICK_US)
#define TEXT(number) #number
#define SETTINGS(ring, tick)                                              \
	"FI_MPIVERBS_STATS=1 FI_MPIVERBS_SHM=0 FI_MPIVERBS_TRANSPORT=rc " \
	"FI_MPIVERBS_RING=" ring " FI_MPIVERBS_TICK_US=" TEXT(tick)
#define ROUNDS 200
/* Fewer than it takes to count as busy again. */
#define FEW_ROUNDS 20
#define LARGEST_IN_RING 208

static void volley(struct endpoint *endpoint, int peer, size_t length, uint64_t id)
{
	if (self.rank < peer)
		SEND(endpoint, .peer = peer, .length = length, .id = id);
	RECEIVE(endpoint, .peer = peer, .length = length, .id = id);
	if (self.rank > peer)
		SEND(endpoint, .peer = peer, .length = length, .id = id);
}

/* Returns how many packets this rank took from rings. */
static long finish(struct endpoint *endpoint)
{
	static const char label[] = "ring packets_received=";

	capture_start();
	FINISH(endpoint);

	const char *line = strstr(capture_stop(), label);

	return line ? strtol(line + strlen(label), NULL, 10) : 0;
}

/* Packets that fit a slot and those that do not must stay in order, also within a burst. */
static void sizes(void)
{
	struct endpoint *endpoint = START();
	struct operation *operations[ROUNDS];

	for (size_t length = 0; length < LARGEST_IN_RING + ROUNDS; length++)
		volley(endpoint, !self.rank, length, length);
	for (size_t i = 0; i < ROUNDS; i++) {
		operations[i] = POST(
			endpoint, REQUEST(.peer = !self.rank, .length = i % 3 ? i : 5000, .id = i),
			self.rank == 0);
		progress(endpoint);
	}
	for (size_t i = 0; i < ROUNDS; i++)
		COMPLETE(operations[i]);
	EQUAL(finish(endpoint) > 0, self.variant);
}
TEST("ring/auto", sizes, .variant = true, .model = true, .settings = SETTINGS("auto", TICK_US));
TEST("ring/on", sizes, .variant = true, .verbs = true, .settings = SETTINGS("on", TICK_US));
TEST("ring/off", sizes, .verbs = true, .settings = SETTINGS("off", TICK_US));

/* After each pause too few packets come to open the ring again, so none of them may use it. */
static void pauses(void)
{
	struct endpoint *endpoint = START();

	for (uint64_t id = 0; id < ROUNDS; id++)
		volley(endpoint, !self.rank, 8, id);
	for (int pause = 0; pause < 3; pause++) {
		sleep_us(PAUSE_US);
		for (uint64_t id = 0; id < FEW_ROUNDS; id++)
			volley(endpoint, !self.rank, 8, id);
		QUIET_BARRIER();
	}

	long taken = finish(endpoint);

	CHECK(taken > 0 && taken < ROUNDS);
}
TEST("ring/pauses", pauses, .model = true, .settings = SETTINGS("auto", TICK_US));

/* The first rail's ring is of no use once the packets have moved to the second. */
static void failover(void)
{
	struct endpoint *endpoint = START();

	if (self.rails < 2)
		skip("it needs --rails 2");
	for (uint64_t id = 0; id < 10 * (uint64_t)ROUNDS; id++) {
		if (id == ROUNDS && self.rank == 0)
			rail_set(0, false);
		volley(endpoint, !self.rank, 8, id);
	}
	if (self.rank == 0)
		rail_set(0, true);
	CHECK(finish(endpoint) > 5 * (long)ROUNDS);
}
TEST("failover/ring", failover, .model = true, .settings = SETTINGS("auto", 2000000));

/* Rank 0 has more busy peers than rings. The last gets the place of one that was withdrawn. */
static void crowd(void)
{
	struct endpoint *endpoint = START();
	int last = self.ranks - 1;

	for (int peer = 1; peer < last; peer++)
		for (uint64_t id = 0; id < 3 * (uint64_t)FEW_ROUNDS; id++)
			if (self.rank == 0 || self.rank == peer)
				volley(endpoint, self.rank ? 0 : peer, 8, id);
	QUIET_BARRIER();
	sleep_us(PAUSE_US);
	for (uint64_t id = 0; id < 10 * (uint64_t)ROUNDS; id++)
		if (self.rank == 0 || self.rank == last)
			volley(endpoint, self.rank ? 0 : last, 8, id);

	long taken = finish(endpoint);

	CHECK(self.rank || taken > 5 * (long)ROUNDS);
}
TEST("ring/crowd", crowd, .ranks = 19, .model = true, .settings = SETTINGS("on", TICK_US));
