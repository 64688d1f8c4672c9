/*
 * Only memory limits the queues, and no operation on them walks a whole queue. At these depths
 * quadratic work would take many deadlines.
 */
#include <sched.h>

#include "harness/endpoint.h"

#define BATCH_SIZE 64

/* Element `i` of each array belongs to operation `i`. */
struct queue {
	struct endpoint *endpoint;
	size_t depth;
	struct fi_triggered_context2 *contexts;
	uint64_t *values;
	fi_addr_t peer;
};

static struct queue open_queue(struct endpoint *endpoint)
{
	/* An emulated device is slow, and needs only to pass the advertised size. */
	size_t depth = self.verbs  ? endpoint->info->tx_attr->size + 1000
		       : self.full ? 1000000
				   : 300000;

	return (struct queue){
		.endpoint = endpoint,
		.depth = depth,
		.contexts = memset(allocate(depth * sizeof(struct fi_triggered_context2)), 0,
				   depth * sizeof(struct fi_triggered_context2)),
		.values = memset(allocate(depth * sizeof(uint64_t)), 0, depth * sizeof(uint64_t)),
		.peer = endpoint->addresses[self.ranks - 1 - self.rank],
	};
}

static void close_queue(struct queue *queue)
{
	FINISH(queue->endpoint);
	free(queue->contexts);
	free(queue->values);
}

static void fill_values(struct queue *queue)
{
	for (size_t i = 0; i < queue->depth; i++)
		queue->values[i] = i + 1;
}

static void check_values(const struct queue *queue)
{
	for (size_t i = 0; i < queue->depth; i++)
		EQUAL(queue->values[i], i + 1);
}

static void read_successes(struct fid_cq *cq, size_t count)
{
	struct fi_cq_tagged_entry entries[BATCH_SIZE];

	while (count) {
		ssize_t result =
			AT(fi_cq_read(cq, entries, count < BATCH_SIZE ? count : BATCH_SIZE));

		if (result == -FI_EAGAIN) {
			sched_yield();
			continue;
		}
		CHECK(result > 0);
		count -= result;
	}
}

static void expect_cancellation(struct fid_cq *cq, const void *context, uint64_t tag)
{
	struct fi_cq_err_entry error = {};

	EQUAL(fi_cq_readerr(cq, &error, 0), 1);
	EQUAL(error.err, FI_ECANCELED);
	CHECK(error.op_context == context);
	if (error.flags & FI_RECV)
		EQUAL(error.tag, tag);
}

/* One call with the tag `index`, which must not give -FI_EAGAIN. */
static void post_tagged(struct queue *queue, size_t index, uint64_t flags, bool is_send)
{
	struct fi_msg_tagged message = {
		.msg_iov = &(struct iovec){&queue->values[index], sizeof(uint64_t)},
		.iov_count = 1,
		.addr = queue->peer,
		.tag = index,
		.context = &queue->contexts[index],
	};

	OK((is_send ? fi_tsendmsg : fi_trecvmsg)(queue->endpoint->ep, &message,
						 flags | FI_COMPLETION));
}

static void post_all(struct queue *queue, uint64_t flags, bool is_send)
{
	if (is_send)
		fill_values(queue);
	for (size_t i = 0; i < queue->depth; i++)
		post_tagged(queue, i, flags, is_send);
}

/* Rank `first_rank` posts everything before the other rank starts. Rank 0 sends. */
static void transfer_all(int first_rank, uint64_t send_flags)
{
	struct queue queue = open_queue(START());
	struct endpoint *endpoint = queue.endpoint;
	bool is_send = self.rank == 0;

	if (self.rank != first_rank)
		QUIET_BARRIER();
	post_all(&queue, is_send ? send_flags : 0, is_send);
	EQUAL(endpoint->ep->ops->rx_size_left(endpoint->ep), endpoint->info->rx_attr->size);
	EQUAL(endpoint->ep->ops->tx_size_left(endpoint->ep), endpoint->info->tx_attr->size);
	if (self.rank == first_rank)
		QUIET_BARRIER();
	read_successes(is_send ? endpoint->tx_cq : endpoint->rx_cq, queue.depth);
	check_values(&queue);
	close_queue(&queue);
}

static void post_receives_first(void)
{
	transfer_all(1, 0);
}
TEST("depth/posted-receives", post_receives_first, .extra_deadlines = 3);

static void post_synchronous_sends_first(void)
{
	transfer_all(0, FI_MATCH_COMPLETE);
}
TEST("depth/synchronous-sends", post_synchronous_sends_first, .extra_deadlines = 3);

/* Rank 0 writes the array word by word, and reads it back. */
static void post_rma(void)
{
	struct queue queue = open_queue(START(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE));
	struct endpoint *endpoint = queue.endpoint;
	struct region *region = REGION(endpoint, queue.depth * sizeof(uint64_t), READ_WRITE);
	struct place at = region->places[1];

	if (self.rank == 0) {
		fill_values(&queue);
		for (size_t i = 0; i < queue.depth; i++)
			OK(fi_write(endpoint->ep, &queue.values[i], 8, NULL, queue.peer,
				    at.address + 8 * i, at.key, &queue.contexts[i]));
		read_successes(endpoint->tx_cq, queue.depth);
		memset(queue.values, 0, queue.depth * sizeof(uint64_t));
		for (size_t i = 0; i < queue.depth; i++)
			OK(fi_read(endpoint->ep, &queue.values[i], 8, NULL, queue.peer,
				   at.address + 8 * i, at.key, &queue.contexts[i]));
		read_successes(endpoint->tx_cq, queue.depth);
		check_values(&queue);
	}
	BARRIER(endpoint);
	AT(region_close(region));
	close_queue(&queue);
}
TEST("depth/rma", post_rma, .extra_deadlines = 3);

/* An endpoint reads from itself, so the responses queue behind all of the requests. */
static void close_regions_being_read(void)
{
	struct queue queue = open_queue(START(.caps = FI_RMA | FI_RMA_EVENT));
	struct endpoint *endpoint = queue.endpoint;
	struct fid_mr **regions = allocate(queue.depth * sizeof(struct fid_mr *));
	struct place *targets = allocate(queue.depth * sizeof(*targets));
	struct fi_cq_tagged_entry entry;
	uint64_t source = 1;
	size_t cancelled_count = 0;

	for (size_t i = 0; i < queue.depth; i++)
		targets[i] = memory_register(endpoint, &source, 8, FI_REMOTE_READ, &regions[i]);
	for (size_t i = 0; i < queue.depth; i++)
		OK(fi_read(endpoint->ep, &queue.values[i], 8, NULL, queue.peer, targets[i].address,
			   targets[i].key, &queue.contexts[i]));
	read_successes(endpoint->tx_cq, 1);
	for (size_t i = queue.depth; i--;)
		OK(fi_close(&regions[i]->fid));
	for (size_t count = 1; count < queue.depth;) {
		struct fi_cq_err_entry error = {};
		ssize_t result = AT(fi_cq_read(endpoint->tx_cq, &entry, 1));

		if (result == -FI_EAVAIL) {
			EQUAL(fi_cq_readerr(endpoint->tx_cq, &error, 0), 1);
			EQUAL(error.err, FI_ECANCELED);
			cancelled_count++;
		}
		count += result != -FI_EAGAIN;
	}
	CHECK(cancelled_count > queue.depth / 2);
	free(targets);
	free(regions);
	close_queue(&queue);
}
TEST("depth/close-regions", close_regions_being_read, .ranks = 1,
     .settings = "FI_MPIVERBS_TICK_US=60s");

static void cancel_in_reverse(struct queue *queue, struct fid_cq *cq)
{
	for (size_t i = queue->depth; i--;) {
		/* A context that no operation has must be as quick to look up. */
		OK(fi_cancel(&queue->endpoint->ep->fid, &queue->values[i]));
		OK(fi_cancel(&queue->endpoint->ep->fid, &queue->contexts[i]));
		expect_cancellation(cq, &queue->contexts[i], i);
	}
}

static void cancel_receives(void)
{
	struct queue queue = open_queue(START());
	struct endpoint *endpoint = queue.endpoint;

	post_all(&queue, 0, false);
	cancel_in_reverse(&queue, endpoint->rx_cq);
	/* Of receives that share a context the oldest is cancelled, here behind as many others. */
	post_all(&queue, 0, false);
	for (size_t i = 0; i < queue.depth; i++)
		OK(fi_trecv(endpoint->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, i, 0, &queue));
	for (size_t i = 0; i < queue.depth; i++) {
		OK(fi_cancel(&endpoint->ep->fid, &queue));
		expect_cancellation(endpoint->rx_cq, &queue, i);
	}
	close_queue(&queue);
}
TEST("depth/cancel", cancel_receives, .ranks = 1);

static void receive_claims_in_reverse(void)
{
	struct queue queue = open_queue(START());

	if (self.rank == 0) {
		post_all(&queue, 0, true);
		read_successes(queue.endpoint->tx_cq, queue.depth);
	}
	QUIET_BARRIER();
	SETTLE(queue.endpoint, 0, 1);
	if (self.rank == 1) {
		post_all(&queue, FI_PEEK | FI_CLAIM, false);
		for (size_t i = queue.depth; i--;)
			post_tagged(&queue, i, FI_CLAIM, false);
		read_successes(queue.endpoint->rx_cq, 2 * queue.depth);
		check_values(&queue);
	}
	close_queue(&queue);
}
TEST("depth/claims", receive_claims_in_reverse, .extra_deadlines = 1);

static struct fid_cntr *set_triggers(struct queue *queue)
{
	struct fid_cntr *counter = AT(counter_open(queue->endpoint, FI_WAIT_NONE));

	for (size_t i = 0; i < queue->depth; i++)
		queue->contexts[i] = (struct fi_triggered_context2){
			.event_type = FI_TRIGGER_THRESHOLD, .trigger.threshold = {counter, 1}};
	return counter;
}

static void cancel_triggered(void)
{
	struct queue queue = open_queue(START(.caps = FI_TRIGGER));
	struct fid_cntr *counter = set_triggers(&queue);

	post_all(&queue, FI_TRIGGER, true);
	cancel_in_reverse(&queue, queue.endpoint->tx_cq);
	OK(fi_close(&counter->fid));
	close_queue(&queue);
}
TEST("depth/cancel-triggered", cancel_triggered, .ranks = 1);

/* Triggered injects all come due at once, and nearly all of them meet a full channel. */
static void trigger_injects(void)
{
	struct queue queue = open_queue(START(.caps = FI_TRIGGER));
	struct fid_cntr *counter = set_triggers(&queue);
	bool is_send = self.rank == 0;

	post_all(&queue, is_send ? FI_TRIGGER | FI_INJECT : 0, is_send);
	OK(fi_cntr_add(counter, 1));
	read_successes(is_send ? queue.endpoint->tx_cq : queue.endpoint->rx_cq, queue.depth);
	check_values(&queue);
	OK(fi_close(&counter->fid));
	close_queue(&queue);
}
TEST("depth/triggered-injects", trigger_injects, .extra_deadlines = 3);

struct deferred_work {
	struct fi_deferred_work request;
	union {
		struct fi_op_cntr counter;
		struct fi_op_tagged tagged;
	};
};

static int control_domain(const struct queue *queue, int command, struct deferred_work *work)
{
	return fi_control(&queue->endpoint->domain->fid, command, &work->request);
}

/* Work `i` waits for counter `i` to reach `threshold`, and then adds 1 to counter `i + 1`. */
static void queue_chain(const struct queue *queue, struct deferred_work *works,
			struct fid_cntr **counters, uint64_t threshold)
{
	for (size_t i = 0; i < queue->depth; i++) {
		works[i] = (struct deferred_work){.request = {.threshold = threshold,
							      .triggering_cntr = counters[i],
							      .op_type = FI_OP_CNTR_ADD,
							      .op.cntr = &works[i].counter},
						  .counter = {counters[i + 1], 1}};
		OK(control_domain(queue, FI_QUEUE_WORK, &works[i]));
	}
}

static void chain_counters(void)
{
	struct queue queue = open_queue(START(.caps = FI_TRIGGER));
	struct deferred_work *works = allocate(queue.depth * sizeof(*works));
	struct fid_cntr **counters = allocate((queue.depth + 1) * sizeof(struct fid_cntr *));

	for (size_t i = 0; i <= queue.depth; i++)
		counters[i] = counter_open(queue.endpoint, FI_WAIT_NONE);
	queue_chain(&queue, works, counters, 1);
	for (size_t i = queue.depth; i--;)
		OK(control_domain(&queue, i % 2 ? FI_CANCEL_WORK : FI_FLUSH_WORK, &works[i]));
	queue_chain(&queue, works, counters, 1);
	OK(fi_cntr_add(counters[0], 1));
	for (size_t i = 0; i <= queue.depth; i++) {
		EQUAL(fi_cntr_read(counters[i]), 1);
		OK(fi_close(&counters[i]->fid));
	}
	free(counters);
	free(works);
	close_queue(&queue);
}
TEST("depth/counter-chain", chain_counters, .ranks = 1);

/* Each deferred receive starts at once, and then waits for its message. */
static void defer_receives(void)
{
	struct queue queue = open_queue(START(.caps = FI_TRIGGER));
	struct endpoint *endpoint = queue.endpoint;
	struct deferred_work *works = allocate(queue.depth * sizeof(*works));
	struct fid_cntr *counter = AT(counter_open(endpoint, FI_WAIT_NONE));

	for (size_t i = 0; self.rank == 1 && i < queue.depth; i++) {
		struct iovec iov = {&queue.values[i], sizeof(uint64_t)};

		works[i] = (struct deferred_work){
			.request = {.triggering_cntr = counter,
				    .completion_cntr = counter,
				    .op_type = FI_OP_TRECV,
				    .op.tagged = &works[i].tagged},
			.tagged = {endpoint->ep, {&iov, NULL, 1, queue.peer, i, 0, NULL, 0}, 0}};
		OK(control_domain(&queue, FI_QUEUE_WORK, &works[i]));
	}
	QUIET_BARRIER();
	if (self.rank == 0) {
		post_all(&queue, 0, true);
		read_successes(endpoint->tx_cq, queue.depth);
	} else {
		AWAIT_COUNT(endpoint, counter, queue.depth);
		check_values(&queue);
	}
	OK(fi_close(&counter->fid));
	free(works);
	close_queue(&queue);
}
TEST("depth/deferred-receives", defer_receives, .extra_deadlines = 1);

static void fill_poll_set(void)
{
	struct queue queue = open_queue(START());
	struct fid_cntr **counters = allocate(queue.depth * sizeof(struct fid_cntr *));
	struct fid_poll *set;

	OK(queue.endpoint->domain->ops->poll_open(queue.endpoint->domain, &(struct fi_poll_attr){},
						  &set));
	for (size_t i = 0; i < queue.depth; i++) {
		counters[i] = counter_open(queue.endpoint, FI_WAIT_NONE);
		OK(set->ops->poll_add(set, &counters[i]->fid, 0));
	}
	for (size_t i = queue.depth; i--;) {
		OK(set->ops->poll_del(set, &counters[i]->fid, 0));
		OK(fi_close(&counters[i]->fid));
	}
	OK(fi_close(&set->fid));
	free(counters);
	close_queue(&queue);
}
TEST("depth/poll-set", fill_poll_set, .ranks = 1);
