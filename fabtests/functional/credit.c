/* Flow control slows a sender down, but never stops a correct program. */
#include <signal.h>

#include "harness/bed.h"
#include "harness/endpoint.h"

/* One operation and one buffer serve a whole flood. Message `id` has the tag `id`. */
static struct operation *reusable(struct endpoint *endpoint, size_t length, bool is_send)
{
	bool inject = is_send && length <= endpoint->info->tx_attr->inject_size;

	return operation_create(endpoint,
				REQUEST(.peer = !self.rank, .length = length,
					.buffer = map_pages(length),
					.form = inject ? FORM_INJECT : FORM_PLAIN),
				is_send);
}

static void move(struct operation *operation, uint64_t id)
{
	operation->request.id = operation->request.tag = id;
	if (operation->is_send)
		pattern_fill(operation->request.buffer, operation->request.length, id, 0);
	if (id % 1000 == 0)
		note("%s message %d", operation->is_send ? "sending" : "receiving", (int)id);
	COMPLETE(operation_post(operation));
}

static void move_all(struct operation *operation, uint64_t count)
{
	for (uint64_t id = 0; id < count; id++)
		move(operation, id);
}

static void last_first(void)
{
	const uint64_t count = self.full ? 1000000 : 200000;
	struct endpoint *endpoint = START();
	struct operation *operation = reusable(endpoint, 8, self.rank == 0);

	if (self.rank == 1)
		move(operation, count - 1);
	move_all(operation, count - self.rank);
	FINISH(endpoint);
}
TEST("credit/last-wanted-first", last_first, .extra_deadlines = 3);

/* The budget slows the sender down, says so once, and causes no deadlock. */
static void exceed_budget(void)
{
	const uint64_t count = 1500;
	struct endpoint *endpoint = START();
	struct operation *operation = reusable(endpoint, self.variant, self.rank == 0);

	capture_start();
	if (self.rank == 1)
		move(operation, count - 1);
	move_all(operation, count - self.rank);
	EQUAL(count_lines(capture_stop(), "FI_MPIVERBS_UNEXPECTED_BUDGET"), self.rank);
	FINISH(endpoint);
}
TEST("credit/over-budget-injects", exceed_budget, .variant = 4000, .extra_deadlines = 1,
     .settings = "FI_MPIVERBS_UNEXPECTED_BUDGET=2m");
TEST("credit/over-budget-sends", exceed_budget, .variant = 6000, .extra_deadlines = 1,
     .settings = "FI_MPIVERBS_UNEXPECTED_BUDGET=0");

/* Within the default budget. An emulated device is too slow for as much. */
static uint64_t get_flood_count(size_t length)
{
	return (self.verbs ? 10000000 : 200000000) / length;
}

/* No timer runs within the deadline, so all the credit must be granted on request. */
static void send_before_receiving(void)
{
	struct endpoint *endpoint = START();
	struct operation *send = reusable(endpoint, self.variant, true),
			 *receive = reusable(endpoint, self.variant, false);

	send->request.peer = receive->request.peer = self.ranks - 1 - self.rank;
	capture_start();
	move_all(send, get_flood_count(self.variant));
	move_all(receive, get_flood_count(self.variant));
	EQUAL(count_lines(capture_stop(), "FI_MPIVERBS_UNEXPECTED_BUDGET"), 0);
	FINISH(endpoint);
}
#define LONG_TICK "FI_MPIVERBS_TICK_US=60s"
TEST("credit/send-before-receiving", send_before_receiving, .variant = 6000, .settings = LONG_TICK);
TEST("credit/send-to-self-before-receiving", send_before_receiving, .ranks = 1, .variant = 1000,
     .settings = LONG_TICK);

/* The receiver makes no call until every inject has returned. */
static void inject_to_idle_receiver(void)
{
	struct endpoint *endpoint = START();
	struct operation *operation = reusable(endpoint, 1000, self.rank == 0);

	if (self.rank == 1)
		QUIET_BARRIER();
	move_all(operation, get_flood_count(1000));
	if (self.rank == 0)
		QUIET_BARRIER();
	FINISH(endpoint);
}
TEST("credit/idle-receiver", inject_to_idle_receiver);

#define QUEUED_COUNT 1000

/* Short, multi-record and rendezvous messages, of several windows of credit in all. */
static struct request get_queued_request(uint64_t id)
{
	static const size_t lengths[] = {8, 6000, 0, 12 * KIB, 1000, 6000, 50 * KIB};

	return (struct request){
		.peer = !self.rank, .id = id, .length = lengths[id % COUNT(lengths)]};
}

/* Each send must be accepted at the first attempt. */
static void queue_sends(struct endpoint *endpoint, struct operation *sends[QUEUED_COUNT])
{
	for (uint64_t id = 0; id < QUEUED_COUNT; id++) {
		struct request request = get_queued_request(id);

		sends[id] = operation_create(endpoint, &request, true);
		OK(operation_try(sends[id]));
	}
}

/* They arrive in order, and the progress thread sends them while the application makes no call. */
static void send_queued_while_idle(void)
{
	struct endpoint *endpoint = START();
	struct operation *sends[QUEUED_COUNT] = {};

	if (self.rank == 0)
		queue_sends(endpoint, sends);
	QUIET_BARRIER();
	for (uint64_t id = 0; self.rank == 1 && id < QUEUED_COUNT; id++) {
		struct request request = get_queued_request(id);

		COMPLETE(POST(endpoint, &request, false));
	}
	QUIET_BARRIER();
	for (uint64_t id = 0; self.rank == 0 && id < QUEUED_COUNT; id++)
		COMPLETE(sends[id]);
	FINISH(endpoint);
}
TEST("backlog/idle-sender", send_queued_while_idle, .extra_deadlines = 1);

static struct endpoint *connect_ranks(void)
{
	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	return endpoint;
}

static void stop_and_die(void)
{
	connect_ranks();
	stop_between_barriers(SIGKILL);
}

static void fail_queued_sends(void)
{
	struct operation *sends[QUEUED_COUNT];

	if (self.rank == 1) {
		incarnate(stop_and_die);
		return;
	}

	struct endpoint *endpoint = connect_ranks();

	QUIET_BARRIER();
	queue_sends(endpoint, sends);
	QUIET_BARRIER();
	/* The first window of credit covers less than half of them. */
	for (uint64_t id = 0; id < QUEUED_COUNT; id++) {
		if (WAIT(sends[id]) == 0)
			CHECK(id < QUEUED_COUNT / 2);
		operation_abandon(sends[id]);
	}
	endpoint_close(endpoint);
}
TEST("backlog/peer-failure", fail_queued_sends, .settings = "FI_MPIVERBS_TIMEOUT=2");

/* The caller cannot wait for a send that has no completion, so fi_close must. */
static void close_with_queued_sends(void)
{
	static char payload[6000];
	struct endpoint *endpoint = START(.selective = true);

	pattern_fill(payload, sizeof(payload), 1, 0);
	for (uint64_t tag = 0; tag < QUEUED_COUNT; tag++) {
		struct fi_msg_tagged message = {&(struct iovec){payload, sizeof(payload)},
						NULL,
						1,
						endpoint->addresses[1],
						tag,
						0,
						NULL,
						0};

		if (self.rank == 0)
			OK(fi_tsendmsg(endpoint->ep, &message, 0));
		else
			RECEIVE(endpoint, .peer = ANY_RANK, .length = sizeof(payload), .id = 1,
				.tag = tag, .flags = FI_COMPLETION);
	}
	endpoint_close(endpoint);
}
TEST("backlog/close", close_with_queued_sends, .extra_deadlines = 1);

/* Behind an unmatched send and a fence, each kind of operation is accepted and none starts. */
static void post_behind_fence(struct endpoint *endpoint, const struct region *region)
{
	uint64_t operand = 5, compare = 7, result = 0;
	struct atomic swap = {FI_UINT64, FI_CSWAP, 1, 8, &operand, &compare, &result};
	struct request requests[] = {
		{.id = 1, .length = 8, .flags = FI_MATCH_COMPLETE},
		{.id = 2, .length = 8, .tag = 1, .flags = FI_FENCE},
		{.id = 3, .length = 99, .tag = 1, .flags = FI_INJECT, .pieces = 3},
		{.id = 4,
		 .length = 99,
		 .rma = true,
		 .at = region_at(region, 1, 8),
		 .flags = FI_INJECT},
		{.atomic = swap, .at = region_at(region, 1, 0), .flags = FI_INJECT},
	};
	struct operation *operations[COUNT(requests)];

	for (size_t i = 0; i < COUNT(requests); i++) {
		requests[i].peer = 1;
		operations[i] = POST(endpoint, &requests[i], true);
	}
	operand = compare = 0;
	progress_for(endpoint, 20000);
	BARRIER(endpoint);
	for (size_t i = 0; i < COUNT(requests); i++)
		COMPLETE(operations[i]);
	EQUAL(result, 7);
}

static void queue_behind_fence(void)
{
	struct endpoint *endpoint =
		START(.caps = ONE_SIDED | FI_FENCE, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = REGION(endpoint, 8 + 99, READ_WRITE);
	uint64_t *word = (uint64_t *)region->base;

	*word = 7;
	BARRIER(endpoint);
	if (self.rank == 0) {
		post_behind_fence(endpoint, region);
	} else {
		BARRIER(endpoint);
		EQUAL(WAIT(POST_RECEIVE(endpoint, .tag = 1, .flags = FI_PEEK)), -FI_ENOMSG);
		EQUAL(*word, 7);
		poison_check(word + 1, 99);
		RECEIVE(endpoint, .id = 1, .length = 8);
		RECEIVE(endpoint, .id = 2, .length = 8, .tag = 1);
		RECEIVE(endpoint, .id = 3, .length = 99, .tag = 1);
	}
	BARRIER(endpoint);
	if (self.rank == 1) {
		EQUAL(*word, 5);
		pattern_check(word + 1, 99, 4, 0);
	}
	FINISH_WITH(endpoint, region);
}
TEST("backlog/fence", queue_behind_fence);

/* Neither rank posts a receive until all its sends are complete. */
static void both_ways(void)
{
	struct endpoint *endpoint = START();

	move_all(reusable(endpoint, 8, true), 30000);
	move_all(reusable(endpoint, 8, false), 30000);
	FINISH(endpoint);
}
TEST("credit/both-ways", both_ways, .extra_deadlines = 1);

/* Both ranks post all their sends, and then want them in reverse. */
static void pending_sends(size_t count, size_t length)
{
	struct endpoint *endpoint = START();
	struct operation **sends = allocate(count * sizeof(*sends));
	struct operation *receive = reusable(endpoint, length, false);

	for (size_t id = 0; id < count; id++)
		sends[id] = POST_SEND(endpoint, .peer = !self.rank, .length = length, .id = id,
				      .tag = id);
	for (size_t id = count; id--;)
		move(receive, id);
	for (size_t id = 0; id < count; id++)
		COMPLETE(sends[id]);
	free(sends);
	FINISH(endpoint);
}

static void eager_both_ways(void)
{
	pending_sends(500, 12 * KIB);
}
TEST("credit/eager-both-ways", eager_both_ways, .extra_deadlines = 1);

static void unmatched_rendezvous(void)
{
	pending_sends(3000, 600);
}
TEST("credit/unmatched-rendezvous", unmatched_rendezvous, .extra_deadlines = 1,
     .settings = "FI_MPIVERBS_EAGER_LIMIT=0");

/* With its credit back, a sender's eager messages complete although no receive is posted. */
static void expect_credit(struct endpoint *endpoint)
{
	BARRIER(endpoint);
	move_all(reusable(endpoint, 12 * KIB, true), 20);
	BARRIER(endpoint);
	move_all(reusable(endpoint, 12 * KIB, false), 20);
}

/* Each rank receives only when it cannot send. Rank 1 stops for a while in the middle. */
static void flood_both_ways(struct endpoint *endpoint, size_t length, uint64_t count,
			    uint64_t pause)
{
	struct operation *send = reusable(endpoint, length, true),
			 *receive = reusable(endpoint, length, false);

	for (uint64_t sent = 0, received = 0; received < count; received++) {
		for (; sent < count && sent < received + count / 4; sent++)
			move(send, sent);
		if (received == count / 2 && self.rank == 1)
			sleep_us(pause);
		move(receive, received);
	}
}

static void smallest_queues(void)
{
	struct endpoint *endpoint = START(.queue_size = 1, .cq_size = 1);

	flood_both_ways(endpoint, 8, 50000, 0);
	expect_credit(endpoint);
	flood_both_ways(endpoint, 3 * KIB, 4000, self.full ? 5000000 : 500000);
	expect_credit(endpoint);
	FINISH(endpoint);
}
TEST("credit/smallest-queues", smallest_queues, .extra_deadlines = 1,
     .settings = "FI_MPIVERBS_TIMEOUT=2");

#define GROWTH_LIMIT_KIB (32 * 1024)
#define RING_KIB 16

static void expect_bounded(long baseline)
{
	if (resident_kib() - baseline > GROWTH_LIMIT_KIB)
		FAIL("the receiver has grown by %ld KiB", resident_kib() - baseline);
}

static void await_return(struct endpoint *endpoint, long baseline, long limit_kib)
{
	for (long kept; (kept = resident_kib() - baseline) > limit_kib;
	     progress_for(endpoint, 10000))
		note("%ld KiB are not given back", kept);
}

/* A first flood, which is received as it comes, brings the link's own buffers to their size. */
static void unexpected_flood(void)
{
	const uint64_t count = 200000;
	struct endpoint *endpoint = START();
	struct operation *operation = reusable(endpoint, 8, self.rank == 0);

	move_all(operation, 5000);
	BARRIER(endpoint);

	long baseline = resident_kib(), pinned = pinned_kib();

	if (self.rank == 0)
		move_all(operation, count);
	SETTLE(endpoint, 0, 1);
	if (self.rank == 1) {
		expect_bounded(baseline);
		/* A busy peer may get its one ring at any time, flood or no flood. */
		if (pinned_kib() != pinned)
			EQUAL(pinned_kib(), pinned + RING_KIB);
		move_all(operation, count);
		await_return(endpoint, baseline, 3072);
	}
	FINISH(endpoint);
}
TEST("flood/unexpected", unexpected_flood, .extra_deadlines = 1);

/* The consumer polls several times for each message that it takes. The variant is the length. */
static void slow_consumer(void)
{
	const uint64_t count = self.variant == 8 ? 1000000 : 1000000000 / self.variant;
	struct endpoint *endpoint = START();
	struct operation *operation = reusable(endpoint, self.variant, self.rank == 0);
	struct fi_cq_tagged_entry entry;

	ALL_TO_ALL(endpoint, 8);

	long baseline = resident_kib();

	for (uint64_t id = 0; id < count; id++) {
		move(operation, id);
		for (int polls = 0; self.rank == 1 && polls < 4; polls++)
			EQUAL(fi_cq_read(endpoint->rx_cq, &entry, 1), -FI_EAGAIN);
		if (self.rank == 1 && id % 4096 == 0) {
			expect_bounded(baseline);
			progress_for(endpoint, 1000);
		}
	}
	/* The last backlog may have been smaller than the 8 MiB at which memory is given back. */
	await_return(endpoint, baseline, 9216);
	FINISH(endpoint);
}
#define SMALL_BUDGET "FI_MPIVERBS_UNEXPECTED_BUDGET=16m"
TEST("flood/a-million-to-a-slow-consumer", slow_consumer, .variant = 8, .extra_deadlines = 3,
     .settings = SMALL_BUDGET);
TEST("flood/a-gigabyte-to-a-slow-consumer", slow_consumer, .variant = 4000, .extra_deadlines = 15,
     .settings = SMALL_BUDGET);

/* The first write queues behind a fence and behind sends that then lack credit. */
static void order_queued_atomics(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED | FI_FENCE);
	struct region *region = REGION(endpoint, 8, READ_WRITE);
	struct place word = region_at(region, 1, 0);
	uint64_t values[] = {1, 2};
	struct operation *operations[2 + 512 + 2] = {}, **next = operations;

	SETTLE(endpoint, 0, 1);
	if (self.rank == 0) {
		*next++ = POST_SEND(endpoint, .peer = 1, .flags = FI_MATCH_COMPLETE);
		*next++ = POST_SEND(endpoint, .peer = 1, .flags = FI_FENCE);
		while (next < operations + COUNT(operations) - 2)
			*next++ = POST_SEND(endpoint, .peer = 1, .length = 8 * KIB, .tag = 1);
		*next++ = POST_ATOMIC(endpoint, .peer = 1, .at = word,
				      .atomic = ON_WORD(FI_ATOMIC_WRITE, &values[0], NULL));
	}
	BARRIER(endpoint);
	if (self.rank == 0) {
		WAIT(operations[1]);
		*next++ = POST_ATOMIC(endpoint, .peer = 1, .at = word,
				      .atomic = ON_WORD(FI_ATOMIC_WRITE, &values[1], NULL));
		for (size_t i = 0; i < COUNT(operations); i++)
			COMPLETE(operations[i]);
		EQUAL(FETCH(endpoint, 1, word, FI_ATOMIC_READ, 0), values[1]);
	} else {
		for (size_t i = 0; i < COUNT(operations) - 2; i++)
			RECEIVE(endpoint, .length = i < 2 ? 0 : 8 * KIB, .tag = i >= 2);
	}
	FINISH_WITH(endpoint, region);
}
TEST("backlog/atomic-order", order_queued_atomics, .settings = "FI_MPIVERBS_UNEXPECTED_BUDGET=0");
