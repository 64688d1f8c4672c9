/*
 * Short-lived peers leave nothing behind in the rank that served them.
 *
 * Pools and tables grow to a bound, and a leak grows for ever, so no fixed allowance tells them
 * apart. Instead some batch of peers must leave the resource usage unchanged. A batch has as many
 * peers as all before it, so that a leak in a table that doubles shows in every batch too.
 */
#include <limits.h>
#include <sys/param.h>

#include <rdma/rdma_cma.h>

#include "harness/bed.h"
#include "harness/endpoint.h"

#define MAX_BATCHES 4
#define USAGE_SAMPLES 25
#define SAMPLE_INTERVAL_US 20000
/* For the noise of malloc's caches. A leaked 32-bit table entry is twice as much. */
#define HEAP_TOLERANCE_PER_PEER 2
/* For shared XRC queue pairs, which a peer can take with it until they are next needed. */
#define HCA_OBJECT_TOLERANCE 8
#define CM_IDS_PER_TABLE_PAGE 1024

/* One for all messages: the registration cache would keep each place that malloc gives twice. */
static void *buffer;

struct resource_usage {
	long heap_bytes, mapped_kib, pinned_kib, hca_objects;
};

/* The minimum of several samples, because the last peers are released in the background. */
static struct resource_usage measure_usage(struct endpoint *endpoint)
{
	struct resource_usage usage = {LONG_MAX, LONG_MAX, LONG_MAX, LONG_MAX};

	for (int i = 0; i < USAGE_SAMPLES; i++) {
		progress_for(endpoint, SAMPLE_INTERVAL_US);

		struct resource_usage sample = {heap_bytes(), process_status("VmSize"),
						pinned_kib(), node_count("objects")};

		usage.heap_bytes = MIN(usage.heap_bytes, sample.heap_bytes);
		usage.mapped_kib = MIN(usage.mapped_kib, sample.mapped_kib);
		usage.pinned_kib = MIN(usage.pinned_kib, sample.pinned_kib);
		usage.hca_objects = MIN(usage.hca_objects, sample.hca_objects);
	}
	return usage;
}

/* Collective. A decrease counts as a change: `before` was then too high, and could hide a leak. */
static bool is_usage_unchanged(struct resource_usage before, struct resource_usage after,
			       long peer_count)
{
	struct resource_usage growth = {
		after.heap_bytes - before.heap_bytes, after.mapped_kib - before.mapped_kib,
		after.pinned_kib - before.pinned_kib, after.hca_objects - before.hca_objects};
	struct resource_usage all[2];

	AT(gather(&growth, all, sizeof(growth), NULL, NULL));
	for (int rank = 0; rank < self.ranks; rank++) {
		growth = all[rank];
		note("after %ld more peers, rank %d has %+ld bytes of heap, %+ld KiB mapped, "
		     "%+ld KiB pinned and %+ld HCA objects",
		     peer_count, rank, growth.heap_bytes, growth.mapped_kib, growth.pinned_kib,
		     growth.hca_objects);
		if (labs(growth.heap_bytes) > HEAP_TOLERANCE_PER_PEER * peer_count ||
		    growth.mapped_kib || growth.pinned_kib ||
		    labs(growth.hca_objects) > HCA_OBJECT_TOLERANCE)
			return false;
	}
	return true;
}

/* Nothing pools these, so even one that stays is a leak, and the test then misses its deadline. */
static void wait_for_release(struct endpoint *endpoint, int max_descriptors, long max_queue_pairs)
{
	for (;; progress_for(endpoint, SAMPLE_INTERVAL_US)) {
		int extra_descriptors = directory_entries("/proc/self/fd") - max_descriptors;
		long extra_queue_pairs = node_count("qps") - max_queue_pairs;

		if (extra_descriptors <= 0 && extra_queue_pairs <= 0)
			break;
		note("%+d descriptors and %+ld QPs remain", extra_descriptors, extra_queue_pairs);
	}
	BARRIER(endpoint);
}

/*
 * librdmacm indexes its IDs by handle, in a table that gains a page for each 1024 handles up to a
 * bound. The kernel reuses handles. softhca does not, so the table would grow with each peer.
 */
static void fill_rdmacm_table(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	long previous_heap_bytes;

	SYSTEM(channel);
	do {
		previous_heap_bytes = heap_bytes();
		for (int i = 0; i < CM_IDS_PER_TABLE_PAGE; i++) {
			struct rdma_cm_id *id;

			SYSTEM(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
			SYSTEM(!rdma_destroy_id(id));
		}
	} while (heap_bytes() - previous_heap_bytes >= (long)sizeof(void *[CM_IDS_PER_TABLE_PAGE]));
	rdma_destroy_event_channel(channel);
}

static void visit(struct endpoint *endpoint, uint64_t id)
{
	struct endpoint *visitor = AT(sibling_open(endpoint, &(struct options){}));

	SEND(visitor, .length = NAME_SIZE, .buffer = &visitor->name, .prefilled = true);
	RECEIVE(visitor, .buffer = buffer, .length = id % 10 ? 8 : 70 * KIB, .id = id);
	AT(sibling_close(visitor));
}

static void serve(struct endpoint *endpoint, uint64_t id)
{
	EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = ANY_RANK, .length = NAME_SIZE,
				.buffer = &endpoint->names[1])),
	      0);
	endpoint_insert(endpoint, 1);
	SEND(endpoint, .peer = 1, .buffer = buffer, .length = id % 10 ? 8 : 70 * KIB, .id = id,
	     .flags = FI_INJECT_COMPLETE);
	OK(fi_av_remove(endpoint->av, &endpoint->addresses[1], 1, 0));
}

static void cycle_peers(struct endpoint *endpoint, long peer_count)
{
	for (long id = 0; id < peer_count; id++) {
		note("peer %ld of %ld", id, peer_count);
		(self.rank ? visit : serve)(endpoint, id);
		/* Kept to the end, they would leave the heap with a high top. */
		operations_free();
	}
	BARRIER(endpoint);
}

static void churn(void)
{
	struct endpoint *endpoint = START();
	long peer_count = self.full ? 2500 : 500;

	buffer = map_pages(ZERO_COPY_SIZE);
	/* A buffer that is used again starts the registration cache, with its thread. */
	for (int i = 0; i < 3; i++)
		TRANSFER(endpoint, EXPECTED, .buffer = buffer, .length = ZERO_COPY_SIZE, .id = i);
	if (bed_is_model())
		fill_rdmacm_table();
	BARRIER(endpoint);

	long first_queue_pairs = node_count("qps");

	BARRIER(endpoint);
	cycle_peers(endpoint, peer_count);

	struct resource_usage before = measure_usage(endpoint);
	int descriptors = directory_entries("/proc/self/fd");
	long queue_pairs = node_count("qps");

	BARRIER(endpoint);
	for (int batch = 1;; batch++, peer_count *= 2) {
		cycle_peers(endpoint, peer_count);
		/* A shared XRC queue pair may have been missing from either count. */
		AT(wait_for_release(endpoint, descriptors, MAX(first_queue_pairs, queue_pairs)));

		struct resource_usage after = measure_usage(endpoint);

		if (is_usage_unchanged(before, after, peer_count))
			break;
		if (batch == MAX_BATCHES)
			FAIL("resource usage changed in each of %d batches of peers", MAX_BATCHES);
		before = after;
	}
	FINISH(endpoint);
}
TEST("churn", churn, .extra_deadlines = 5);
