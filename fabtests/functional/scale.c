/* What a peer costs: in the address vector, and when it is connected. */
#include <sys/resource.h>

#include <rdma/fi_ext_mpiverbs.h>

#include "harness/bed.h"
#include "harness/endpoint.h"
#include "harness/instructions.h"

/* The names differ in their tokens. Time that grew as the square would miss the deadline. */
static void million_addresses(void)
{
	enum {
		PEERS = 1000000,
		BATCH = 1000
	};
	static struct name names[BATCH];
	struct endpoint *endpoint = START();
	long heap = heap_bytes(), resident = resident_kib(), pairs = node_count("qps");

	for (uint64_t peer = 0; peer < PEERS; peer++) {
		names[peer % BATCH] = endpoint->names[!self.rank];
		pattern_fill(names[peer % BATCH].bytes + NAME_TOKEN, 8, peer, 0);
		if (peer % BATCH == BATCH - 1)
			EQUAL(AT(fi_av_insert(endpoint->av, names, BATCH, NULL, 0, NULL)), BATCH);
	}
	EQUAL(node_count("qps"), pairs);
	/* Else the quicker rank would call the other before that has counted. */
	QUIET_BARRIER();
	/* The real peer comes last, where any table by index is longest. */
	OK(fi_av_remove(endpoint->av, &endpoint->addresses[!self.rank], 1, 0));
	pattern_fill(names->bytes + NAME_TOKEN, 8, PEERS, 0);
	endpoint_insert_name(endpoint, names);
	endpoint_insert(endpoint, !self.rank);
	ALL_TO_ALL(endpoint, 8);
	heap = (heap_bytes() - heap) / PEERS;
	resident = (resident_kib() - resident) * (long)KIB / PEERS;
	if (heap > 128 || resident > 128)
		FAIL("an address costs %ld bytes of heap, and %ld resident", heap, resident);
	FINISH(endpoint);
}
TEST("scale/million-addresses", million_addresses);

static uint64_t peers_in_contact(const struct endpoint *endpoint)
{
	struct fi_mpiverbs_ops_statistics *calls;
	struct fi_mpiverbs_statistics statistics;

	OK(fi_open_ops(&endpoint->ep->fid, FI_MPIVERBS_OPS_STATISTICS, 0, (void **)&calls, NULL));
	OK(calls->read(endpoint->ep, &statistics, sizeof(statistics)));
	return statistics.shm_peers + statistics.verbs_peers;
}

/* Rank 1 plays a peer, with an endpoint in a domain that it does not otherwise use. */
static void visit(struct endpoint *crowd)
{
	struct endpoint *visitor = AT(sibling_open(crowd, &(struct options){}));

	SEND(visitor, .length = NAME_SIZE, .buffer = &visitor->name, .prefilled = true, .tag = 1);
	RECEIVE(visitor, .length = 8);
}

static void greet(struct endpoint *endpoint)
{
	struct name name;
	fi_addr_t usual = endpoint->addresses[1];

	EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = ANY_RANK, .length = NAME_SIZE, .buffer = &name,
				.tag = 1)),
	      0);
	endpoint->addresses[1] = endpoint_insert_name(endpoint, &name);
	SEND(endpoint, .peer = 1, .length = 8);
	endpoint->addresses[1] = usual;
}

/* Connects that many more peers to rank 0. They last until their process exits. */
static void gain_peers(struct endpoint *endpoint, uint64_t count)
{
	uint64_t before = peers_in_contact(endpoint);
	struct endpoint *crowd = NULL;

	if (self.rank == 1)
		descriptors_require(16 * count);
	BARRIER(endpoint);
	for (uint64_t peer = 0; peer < count; peer++) {
		note("peer %d", (int)peer);
		if (self.rank == 0) {
			greet(endpoint);
			continue;
		}
		/* A poll visits all of a domain's endpoints. */
		if (peer % 50 == 0) {
			crowd = AT(endpoint_open(&(struct options){}));
			crowd->addresses[0] = endpoint_insert_name(crowd, &endpoint->names[0]);
		}
		visit(crowd);
	}
	BARRIER(endpoint);
	operations_free();
	if (self.rank == 0)
		EQUAL(peers_in_contact(endpoint), before + count);
}

static void descriptors(void)
{
	if (self.rank == 0)
		SYSTEM(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}));

	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);

	int before = directory_entries("/proc/self/fd");

	gain_peers(endpoint, 512);
	if (self.rank == 0)
		CHECK(directory_entries("/proc/self/fd") <= before + 2);
	FINISH(endpoint);
}
TEST("scale/descriptors", descriptors, .extra_deadlines = 3);

/* The model's own memory for a queue is not the provider's: what a card would need is. */
static void connected_peer(void)
{
	const long peers = 500;
	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);

	long before = heap_bytes() + pinned_kib() * (long)KIB + node_count("queue_bytes");

	gain_peers(endpoint, peers);

	long each = (heap_bytes() + pinned_kib() * (long)KIB + node_count("queue_bytes") - before) /
		    peers;

	if (self.rank == 0 && each > 16 * (long)KIB)
		FAIL("a connected peer costs %ld bytes", each);
	FINISH(endpoint);
}
TEST("scale/connected-peer", connected_peer, .model = true, .extra_deadlines = 3);

static void poll_once(void *endpoint)
{
	struct fi_cq_tagged_entry entry;

	EQUAL(fi_cq_read(((struct endpoint *)endpoint)->rx_cq, &entry, 1), -FI_EAGAIN);
}

/* The barriers have the answer waiting before the first poll, so none is empty. */
static void round_trip(void *endpoint)
{
	struct operation *receive = POST_RECEIVE(endpoint, .peer = !self.rank, .length = 8);

	if (self.rank == 1)
		COMPLETE(receive);
	SEND(endpoint, .peer = !self.rank, .length = 8, .form = FORM_INJECT);
	QUIET_BARRIER();
	if (self.rank == 0)
		COMPLETE(receive);
}

struct costs {
	long poll, message;
};

static struct costs measure_costs(struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entry;
	struct costs costs = {};

	/* A blocking wait stops the polling of idle peers, which timers would otherwise do. */
	EQUAL(AT(fi_cq_sread(endpoint->rx_cq, &entry, 1, NULL, 500)), -FI_EAGAIN);
	QUIET_BARRIER();
	for (int i = 0; i < 200; i++)
		ALL_TO_ALL(endpoint, 8);
	if (self.rank == 0)
		costs.message = provider_instructions(round_trip, endpoint);
	for (int i = 0; self.rank == 1 && i < INSTRUCTION_SAMPLES; i++)
		round_trip(endpoint);
	if (self.rank == 0)
		costs.poll = provider_instructions(poll_once, endpoint);
	QUIET_BARRIER();
	return costs;
}

/* In both directions: a lower count with many peers means that the baseline was inflated. */
static bool is_near(long count, long baseline)
{
	return labs(count - baseline) <= baseline / 20;
}

/*
 * Rank 0's tick is longer than a measurement, so its timers and its service thread add nothing to
 * the counts, however slow the single steps are. Each side is then measured once, in the same way.
 */
static void costs(void)
{
	if (self.rank == 0)
		SYSTEM(!setenv("FI_MPIVERBS_TICK_US", "60000000", 1));

	struct endpoint *endpoint = START(.wait = FI_WAIT_UNSPEC);

	ALL_TO_ALL(endpoint, 8);
	gain_peers(endpoint, 1);

	struct costs few = measure_costs(endpoint);

	gain_peers(endpoint, 998);

	struct costs many = measure_costs(endpoint);

	if (!is_near(many.poll, few.poll) || !is_near(many.message, few.message))
		FAIL("with 2 and 1000 peers, a poll takes %ld and %ld instructions, and a round "
		     "trip %ld and %ld",
		     few.poll, many.poll, few.message, many.message);
	FINISH(endpoint);
}
TEST("scale/costs-with-1000-peers", costs, .extra_deadlines = 5,
     .settings = "FI_MPIVERBS_TICK_US=100000");
