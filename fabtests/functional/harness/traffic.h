/*
 * Checked traffic of every kind between two ranks, for tests that disturb it. It goes in rounds.
 * A round that ends well shows that nothing so far was lost, doubled or reordered.
 */
#ifndef HARNESS_TRAFFIC_H
#define HARNESS_TRAFFIC_H

#include "endpoint.h"

#define TRAFFIC_OPTIONS .caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE
#define TRAFFIC_MESSAGES 6
#define TRAFFIC_UPDATES 4

struct traffic {
	struct endpoint *endpoint;
	struct region *region;
	int peer;
	uint64_t round;
	uint64_t fetched[TRAFFIC_UPDATES];
	size_t count;
	struct operation *operations[2 * TRAFFIC_MESSAGES + TRAFFIC_UPDATES + 2];
};

/* Collective: a region for any rank's traffic to this one. */
struct region *traffic_region(struct endpoint *endpoint);

/* The peer makes the same calls. */
void traffic_post(struct traffic *traffic);
void traffic_finish(struct traffic *traffic);
void traffic_run(struct traffic *traffic, int rounds);

#endif
