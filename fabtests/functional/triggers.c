/* Triggered operations and deferred work start at their thresholds, in order, and not before. */
#include "harness/endpoint.h"

#define TRIGGERED (ONE_SIDED | FI_TRIGGER)

static struct operation *post_triggered(struct endpoint *endpoint, struct request *request,
					bool is_send, struct fid_cntr *counter, size_t threshold)
{
	request->flags |= FI_TRIGGER;

	struct operation *operation = operation_create(endpoint, request, is_send);

	operation->trigger.event_type = FI_TRIGGER_THRESHOLD;
	operation->trigger.trigger.threshold = (struct fi_trigger_threshold){counter, threshold};
	return AT(operation_post(operation));
}

/* Rank 1 finds that no message of rank 0 has come. */
static void expect_silence(struct endpoint *endpoint)
{
	progress_for(endpoint, 3000);
	SETTLE(endpoint, 0, 1);
	if (self.rank == 1)
		EQUAL(WAIT(POST_RECEIVE(endpoint, .flags = FI_PEEK)), -FI_ENOMSG);
	SETTLE(endpoint, 1, 0);
}

/* By threshold, and for equal ones by submission, also when one step passes them all. */
static void order(void)
{
	static const size_t thresholds[] = {7, 3, 5, 3, 9, 2, 5}, places[] = {5, 1, 3, 2, 6, 0, 4};
	struct endpoint *endpoint = START(.caps = TRIGGERED);
	struct fid_cntr *counter = AT(counter_open(endpoint, FI_WAIT_NONE));
	struct operation *sends[COUNT(thresholds)] = {};

	for (size_t i = 0; self.rank == 0 && i < COUNT(sends); i++)
		sends[i] = post_triggered(
			endpoint,
			REQUEST(.peer = 1, .id = places[i],
				.length = protocol_size(endpoint, 2 * places[i] % 11 + 1)),
			true, counter, thresholds[i]);
	OK(fi_cntr_add(counter, 1));
	expect_silence(endpoint);
	OK(fi_cntr_set(counter, 9));
	for (size_t i = 0; i < COUNT(sends); i++) {
		if (sends[i])
			COMPLETE(sends[i]);
		else
			RECEIVE(endpoint, .id = i,
				.length = protocol_size(endpoint, 2 * i % 11 + 1));
	}
	/* A threshold that is met already. */
	COMPLETE(post_triggered(endpoint, REQUEST(.peer = !self.rank, .length = 8), self.rank == 0,
				counter, 9));
	OK(fi_close(&counter->fid));
	FINISH(endpoint);
}
TEST("triggered/order", order);

/* Each kind of call. Their buffers are read when they start, not when they are posted. */
static void kinds(void)
{
	struct endpoint *endpoint =
		START(.caps = TRIGGERED, .counters = true, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = REGION(endpoint, KIB, READ_WRITE);
	struct place word = region->places[!self.rank], data = region_at(region, !self.rank, 8);
	uint64_t operand = 0, fetched, swapped, compare = 12;
	struct request requests[] = {
		{.rma = true, .at = data, .length = 100, .id = 1, .flags = FI_DELIVERY_COMPLETE},
		{.rma = true, .at = data, .length = 100, .id = 1},
		{.at = word, .atomic = ON_WORD(FI_ATOMIC_WRITE, &operand, NULL)},
		{.at = word, .atomic = ON_WORD(FI_SUM, &operand, &fetched)},
		{.at = word, .atomic = {FI_UINT64, FI_CSWAP, 1, 8, &operand, &compare, &swapped}},
		{.untagged = true, .length = 8, .pieces = 2},
	};
	struct operation *operations[COUNT(requests)];

	for (size_t i = 0; i < COUNT(requests); i++) {
		requests[i].peer = !self.rank;
		operations[i] =
			post_triggered(endpoint, &requests[i], i != 1, endpoint->tx_counter, i + 1);
	}
	progress_for(endpoint, 3000);
	BARRIER(endpoint);
	poison_check(region->base, KIB);
	BARRIER(endpoint);
	operand = 6;
	OK(fi_cntr_add(endpoint->tx_counter, 1));
	RECEIVE(endpoint, .peer = !self.rank, .untagged = true, .length = 8);
	EQUAL(*(uint64_t *)region->base, 6);
	for (size_t i = 0; i < COUNT(requests); i++)
		COMPLETE(operations[i]);
	EQUAL(fetched, 6);
	EQUAL(swapped, 12);
	FINISH_WITH(endpoint, region);
}
TEST("triggered/chain-of-each-kind", kinds);

/* Rank 1 relays a message from rank 0 to rank 2 while it makes no call. */
static void relay(void)
{
	struct endpoint *endpoint = START(.caps = TRIGGERED, .counters = true);
	struct request message = {.length = RENDEZVOUS_SIZE, .id = 3, .peer = 1};
	struct operation *in = NULL, *out = NULL;

	if (self.rank == 1) {
		message.buffer = map_pages(message.length);
		message.peer = 0;
		in = POST(endpoint, &message, false);
		message.peer = 2;
		message.prefilled = true;
		out = post_triggered(endpoint, &message, true, endpoint->rx_counter, 1);
	}
	QUIET_BARRIER();
	if (self.rank != 1)
		COMPLETE(POST(endpoint, &message, self.rank == 0));
	QUIET_BARRIER();
	if (self.rank == 1) {
		COMPLETE(in);
		COMPLETE(out);
	}
	FINISH(endpoint);
}
TEST("triggered/absent-relay", relay, .ranks = 3);

/* One is cancelled, and another is still waiting when the endpoint closes. */
static void cancel(void)
{
	struct endpoint *endpoint = START(.caps = TRIGGERED, .counters = true);

	if (self.rank == 0) {
		struct operation *send = post_triggered(endpoint, REQUEST(.peer = 1), true,
							endpoint->tx_counter, 50);

		post_triggered(endpoint, REQUEST(.peer = 1), true, endpoint->tx_counter, 5000);
		OK(fi_cancel(&endpoint->ep->fid, send));
		EQUAL(FAILURE(send), -FI_ECANCELED);
		OK(fi_cntr_add(endpoint->tx_counter, 50));
	}
	expect_silence(endpoint);
	FINISH(endpoint);
}
TEST("triggered/cancel", cancel);

struct work {
	struct fi_deferred_work work;
	union {
		struct fi_op_tagged tagged;
		struct fi_op_rma rma;
		struct fi_op_cntr counter;
	};
	struct fi_rma_iov remote;
};

static int control(const struct endpoint *endpoint, int command, void *argument)
{
	return fi_control(&endpoint->domain->fid, command, argument);
}

/* The operation gives the buffers and their checks. It is silent unless it has FI_COMPLETION. */
static void queue_transfer(struct work *work, struct operation *operation, struct fid_cntr *trigger,
			   uint64_t threshold, struct fid_cntr *completion)
{
	const struct request *request = &operation->request;
	const struct endpoint *endpoint = operation->endpoint;
	fi_addr_t peer = endpoint->addresses[request->peer];

	operation->request.silent = !(request->flags & FI_COMPLETION);
	work->work = (struct fi_deferred_work){.threshold = threshold,
					       .triggering_cntr = trigger,
					       .completion_cntr = completion,
					       .op.tagged = &work->tagged};
	if (request->rma) {
		work->work.op_type = operation->is_send ? FI_OP_WRITE : FI_OP_READ;
		work->remote =
			(struct fi_rma_iov){request->at.address, request->length, request->at.key};
		work->rma = (struct fi_op_rma){
			endpoint->ep,
			{operation->iov, NULL, 1, peer, &work->remote, 1, operation, 0},
			request->flags};
	} else {
		work->work.op_type = operation->is_send ? FI_OP_TSEND : FI_OP_TRECV;
		work->tagged =
			(struct fi_op_tagged){endpoint->ep,
					      {operation->iov, NULL, 1, peer, 0, 0, operation, 0},
					      request->flags};
	}
	OK(control(endpoint, FI_QUEUE_WORK, &work->work));
}

static void queue_count(const struct endpoint *endpoint, struct work *work, enum fi_op_type type,
			struct fid_cntr *trigger, uint64_t threshold, struct fi_op_cntr count)
{
	work->counter = count;
	work->work = (struct fi_deferred_work){.threshold = threshold,
					       .triggering_cntr = trigger,
					       .op_type = type,
					       .op.cntr = &work->counter};
	OK(control(endpoint, FI_QUEUE_WORK, &work->work));
}

/* A write, a read of it, a message, and counter work: each is set off by the one before. */
static void deferred_chain(void)
{
	struct endpoint *endpoint = START(.caps = TRIGGERED, .counters = true);
	struct region *region = REGION(endpoint, RENDEZVOUS_SIZE, READ_WRITE);
	struct fid_cntr *steps = AT(counter_open(endpoint, FI_WAIT_NONE)),
			*end = AT(counter_open(endpoint, FI_WAIT_NONE));
	struct request access = {.peer = !self.rank,
				 .rma = true,
				 .at = region->places[!self.rank],
				 .length = RENDEZVOUS_SIZE,
				 .id = 1};
	struct request message = {
		.peer = !self.rank, .length = 100, .id = 2, .flags = FI_COMPLETION};
	struct operation *operations[] = {
		operation_create(endpoint, &access, true),
		operation_create(endpoint, &access, false),
		operation_create(endpoint, &message, self.rank == 0),
	};
	struct work works[COUNT(operations) + 2];

	operations[0]->request.flags = FI_DELIVERY_COMPLETE;
	queue_count(endpoint, &works[3], FI_OP_CNTR_SET, steps, 4, (struct fi_op_cntr){end, 40});
	queue_count(endpoint, &works[4], FI_OP_CNTR_ADD, steps, 4, (struct fi_op_cntr){end, 2});
	for (size_t i = 0; i < COUNT(operations); i++)
		queue_transfer(&works[i], operations[i], steps, i + 1, steps);
	/* Errors count towards a threshold, too. */
	OK(fi_cntr_adderr(steps, 1));
	while (fi_cntr_read(end) != 42)
		AT(progress(endpoint));
	EQUAL(fi_cntr_read(steps), 3);
	for (size_t i = 0; i < COUNT(operations); i++)
		COMPLETE(operations[i]);
	BARRIER(endpoint);
	OK(fi_close(&steps->fid));
	OK(fi_close(&end->fid));
	FINISH_WITH(endpoint, region);
}
TEST("deferred-work/chain", deferred_chain);

/* Without FI_COMPLETION the endpoint's own queue and counter hear nothing. */
static void deferred_cancel(void)
{
	struct endpoint *endpoint = START(.caps = TRIGGERED, .counters = true);
	struct fid_cntr *trigger = AT(counter_open(endpoint, FI_WAIT_NONE)),
			*done = AT(counter_open(endpoint, FI_WAIT_NONE));
	struct work works[3];

	for (size_t id = 0; self.rank == 0 && id < COUNT(works); id++)
		queue_transfer(
			&works[id],
			operation_create(endpoint, REQUEST(.peer = 1, .length = 8, .id = id), true),
			trigger, 1 + id / 2, done);
	if (self.rank == 0) {
		OK(control(endpoint, FI_CANCEL_WORK, &works[0].work));
		OK(fi_cntr_add(trigger, 1));
		AWAIT_COUNT(endpoint, done, 1);
		EQUAL(fi_cntr_read(endpoint->tx_counter), 0);
		OK(control(endpoint, FI_FLUSH_WORK, NULL));
		OK(fi_cntr_add(trigger, 1));
	} else {
		RECEIVE(endpoint, .length = 8, .id = 1);
	}
	expect_silence(endpoint);
	OK(fi_close(&trigger->fid));
	OK(fi_close(&done->fid));
	FINISH(endpoint);
}
TEST("deferred-work/cancel-and-flush", deferred_cancel);
