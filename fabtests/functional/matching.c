/* Which receive gets which message: tags, ignore masks, sources, and the order of sends. */
#include "harness/endpoint.h"

#define DEPTH 400

/* Rank 0 posts all its sends and rank 1 all its receives, in the order that `timing` gives. */
static void post_all(struct endpoint *endpoint, const struct request *requests, size_t count,
		     struct operation **operations, enum timing timing)
{
	int first = timing == EXPECTED;

	if (self.rank != first)
		SETTLE(endpoint, first, !first);
	for (size_t i = 0; i < count; i++)
		operations[i] = POST(endpoint, &requests[i], !self.rank);
	if (self.rank == first)
		SETTLE(endpoint, first, !first);
}

static void run_all(struct endpoint *endpoint, const struct request *requests, size_t count,
		    enum timing timing)
{
	struct operation *operations[DEPTH];

	note("timing %d", timing);
	post_all(endpoint, requests, count, operations, timing);
	for (size_t i = 0; i < count; i++)
		COMPLETE(operations[i]);
}

/* Short messages must not overtake long ones, whatever protocols carry them. */
static void order(void)
{
	struct endpoint *endpoint = START();
	struct request requests[40];
	uint64_t random = self.seed;

	for (int timing = EXPECTED; timing <= UNEXPECTED; timing++) {
		for (size_t i = 0; i < COUNT(requests); i++)
			requests[i] = (struct request){
				.peer = !self.rank,
				.id = i,
				.length = protocol_size(endpoint,
							random_below(&random, PROTOCOL_SIZES - 1)),
				.untagged = random_below(&random, 2),
			};
		run_all(endpoint, requests, COUNT(requests), timing);
	}
	FINISH(endpoint);
}
TEST("matching/order", order);

static bool accepts(const struct request *receive, const struct request *send)
{
	return !((receive->tag ^ send->tag) & ~receive->ignore);
}

/*
 * Draws receives until each has a message: the earliest that is left and fits it. Taking messages
 * in turn and giving each the earliest receive makes the same pairs, so one list serves both
 * timings.
 */
static void draw(struct request *sends, struct request *receives, uint64_t masks, uint64_t *random)
{
	bool taken[DEPTH] = {};

	for (size_t i = 0; i < DEPTH; i++)
		sends[i] = (struct request){
			.peer = 1, .length = 16, .id = i, .tag = random_below(random, 64) << 30};
	for (size_t count = 0; count < DEPTH;) {
		struct request receive = {.peer = random_below(random, 2) ? 0 : ANY_RANK,
					  .length = 16,
					  .tag = random_below(random, 64) << 30,
					  .ignore = random_below(random, masks) << 30};

		while (receive.id < DEPTH &&
		       (taken[receive.id] || !accepts(&receive, &sends[receive.id])))
			receive.id++;
		if (receive.id < DEPTH) {
			taken[receive.id] = true;
			receives[count++] = receive;
		}
	}
}

/* Deep queues, first with few kinds of ignore mask and then with many. */
static void masks(void)
{
	static struct request sends[DEPTH], receives[DEPTH];
	struct endpoint *endpoint = START();
	uint64_t random = self.seed;

	for (int round = 0; round < 4; round++) {
		draw(sends, receives, round < 2 ? 2 : 64, &random);
		run_all(endpoint, self.rank ? receives : sends, DEPTH, round % 2);
	}
	FINISH(endpoint);
}
TEST("matching/ignore-masks", masks);

/* Each of the 64 bits tells tags apart, and no tag matches an untagged message. */
static void tag_bits(void)
{
	struct endpoint *endpoint = START();
	struct request requests[66];

	for (size_t i = 0; i < COUNT(requests); i++)
		requests[self.rank ? COUNT(requests) - 1 - i : i] = (struct request){
			.peer = !self.rank,
			.length = 8,
			.id = i,
			/* 0x300 keeps these apart from the harness's marker. */
			.tag = i < 64 ? 0x300 ^ 1ULL << i : 0x300,
			.untagged = i == 65,
		};
	run_all(endpoint, requests, COUNT(requests), EXPECTED);
	run_all(endpoint, requests, COUNT(requests), UNEXPECTED);
	FINISH(endpoint);
}
TEST("matching/tag-bits", tag_bits);

static void undirected(void)
{
	struct endpoint *endpoint = START(.without_caps = FI_DIRECTED_RECV);

	CHECK(!(endpoint->info->caps & FI_DIRECTED_RECV));
	/* The receives name rank 1 itself, which without the capability means nothing. */
	TRANSFER(endpoint, EXPECTED, .peer = 1, .length = 8, .id = 1);
	TRANSFER(endpoint, UNEXPECTED, .peer = 1, .length = 8, .id = 2, .untagged = true);
	FINISH(endpoint);
}
TEST("matching/undirected", undirected);

/* Rank 0 receives from the later sender first, and each completion names its source. */
static void sources(void)
{
	struct endpoint *endpoint = START(.caps = FI_SOURCE);

	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		struct request request = {
			.length = protocol_size(endpoint, i), .id = self.rank, .untagged = true};
		struct operation *send = NULL;

		note("%zu bytes", request.length);
		if (self.rank != 0)
			send = POST(endpoint, &request, true);
		SETTLE(endpoint, 1, 0);
		for (int peer = 2; peer > 0 && !send; peer--) {
			request.id = request.peer = peer;

			struct operation *receive = POST(endpoint, &request, false);

			COMPLETE(receive);
			EQUAL(receive->source, endpoint->addresses[peer]);
		}
		if (send)
			COMPLETE(send);
	}
	FINISH(endpoint);
}
TEST("matching/untagged-sources", sources, .ranks = 3);
