/* Ranks that have never met all inject first. Each message must arrive once, and in order. */
#include "harness/endpoint.h"

#define MESSAGES 20

static uint64_t message_id(int from, int to, int index)
{
	return ((uint64_t)from * MAX_RANKS + to) * MESSAGES + index;
}

static void inject_to_all(struct endpoint *endpoint, int index)
{
	for (int peer = 0; peer < self.ranks; peer++)
		if (peer != self.rank)
			SEND(endpoint, .peer = peer, .form = FORM_INJECT, .length = 16,
			     .id = message_id(self.rank, peer, index));
}

static void receive_from(struct endpoint *endpoint, int peer)
{
	for (int index = 0; index < MESSAGES; index++)
		RECEIVE(endpoint, .peer = peer, .length = 16,
			.id = message_id(peer, self.rank, index));
}

/* Half the pauses are none. The others run from microseconds to longer than a connect takes. */
static void pause_at_random(struct endpoint *endpoint, uint64_t *random)
{
	uint64_t microseconds = 4ULL << random_below(random, 13);

	switch (random_below(random, 4)) {
	case 0:
		sleep_us(microseconds);
		break;
	case 1:
		progress_for(endpoint, microseconds);
		break;
	default:
		break;
	}
}

static void cross(uint64_t *random)
{
	struct endpoint *endpoint = START();

	for (int index = 0; index < MESSAGES; index++) {
		if (index < 3)
			pause_at_random(endpoint, random);
		inject_to_all(endpoint, index);
	}
	for (int peer = 0; peer < self.ranks; peer++)
		if (peer != self.rank)
			receive_from(endpoint, peer);
	/* A duplicate would be queued by the time that this exchange is over. */
	ALL_TO_ALL(endpoint, 8);
	EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = ANY_RANK, .flags = FI_PEEK)), -FI_ENOMSG);
	FINISH(endpoint);
}

static void crossing(void)
{
	uint64_t random = self.seed * MAX_RANKS + self.rank;

	for (int round = 0; round < self.variant; round++) {
		note("round %d", round);
		cross(&random);
	}
}
TEST("crossing-connects/pair", crossing, .variant = 16);
TEST("crossing-connects/four", crossing, .variant = 3, .ranks = 4);
