#include "traffic.h"

/* Each initiator has a word to count in, and two slots. It writes one and reads the other back. */
#define SLOT ZERO_COPY_SIZE
#define SHARE (3 * MIB)

struct region *traffic_region(struct endpoint *endpoint)
{
	struct region *region = region_open(endpoint, self.ranks * SHARE, READ_WRITE);

	for (int rank = 0; rank < self.ranks; rank++)
		memset(region->base + rank * SHARE, 0, 8);
	barrier(endpoint);
	return region;
}

static void add(struct traffic *traffic, struct request *request, bool is_send)
{
	request->peer = traffic->peer;
	traffic->operations[traffic->count++] = POST(traffic->endpoint, request, is_send);
}

static void add_access(struct traffic *traffic, uint64_t round, bool write)
{
	struct place at =
		region_at(traffic->region, traffic->peer, self.rank * SHARE + 8 + round % 2 * SLOT);

	add(traffic, REQUEST(.rma = true, .at = at, .length = SLOT, .id = round), write);
}

void traffic_post(struct traffic *traffic)
{
	static const size_t lengths[TRAFFIC_MESSAGES] = {8,	   ZERO_COPY_SIZE,  200,
							 12 * KIB, RENDEZVOUS_SIZE, 8};
	static uint64_t one = 1;
	struct place word = region_at(traffic->region, traffic->peer, self.rank * SHARE);

	traffic->count = 0;
	for (size_t i = 0; i < TRAFFIC_UPDATES; i++)
		add(traffic,
		    REQUEST(.at = word, .atomic = ON_WORD(FI_SUM, &one, &traffic->fetched[i])),
		    true);
	for (size_t i = 0; i < 2 * TRAFFIC_MESSAGES; i++)
		add(traffic,
		    REQUEST(.length = lengths[i / 2],
			    .id = traffic->round * TRAFFIC_MESSAGES + i / 2),
		    i % 2);
	add_access(traffic, traffic->round, true);
	if (traffic->round)
		add_access(traffic, traffic->round - 1, false);
}

void traffic_finish(struct traffic *traffic)
{
	for (size_t i = 0; i < traffic->count; i++)
		operation_finish(traffic->operations[i]);
	for (size_t i = 0; i < TRAFFIC_UPDATES; i++)
		EQUAL(traffic->fetched[i], traffic->round * TRAFFIC_UPDATES + i);
	traffic->round++;
}

void traffic_run(struct traffic *traffic, int rounds)
{
	while (rounds--) {
		traffic_post(traffic);
		traffic_finish(traffic);
	}
}
