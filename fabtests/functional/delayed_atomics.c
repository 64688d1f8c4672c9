/* Atomics that wait for a counter: as deferred work, and injected with a trigger. */
#include "harness/endpoint.h"

#define WORD sizeof(uint64_t)

static struct fi_msg_atomic on_word(const struct endpoint *endpoint, const struct fi_ioc *operand,
				    const struct fi_rma_ioc *word, enum fi_op op)
{
	return (struct fi_msg_atomic){.msg_iov = operand,
				      .iov_count = 1,
				      .addr = endpoint->addresses[!self.rank],
				      .rma_iov = word,
				      .rma_iov_count = 1,
				      .datatype = FI_UINT64,
				      .op = op};
}

/* The peer's word, which starts as 100. */
static struct fi_rma_ioc word_open(struct endpoint *endpoint, const struct region *region)
{
	struct place at = region->places[!self.rank];

	FETCH(endpoint, !self.rank, at, FI_ATOMIC_WRITE, 100);
	return (struct fi_rma_ioc){at.address, 1, at.key};
}

/* Each is set off by the one before, and they are queued last first. */
static void deferred(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED | FI_TRIGGER);
	struct region *region = REGION(endpoint, WORD, READ_WRITE);
	struct fid_cntr *steps = AT(counter_open(endpoint, FI_WAIT_NONE));
	struct fi_rma_ioc word = word_open(endpoint, region);
	uint64_t three = 3, wanted = 309, fetched = 0, swapped = 0;
	struct fi_ioc operand = {&three, 1};
	struct fi_op_atomic add = {endpoint->ep, on_word(endpoint, &operand, &word, FI_SUM),
				   FI_DELIVERY_COMPLETE};
	struct fi_op_fetch_atomic multiply = {.ep = endpoint->ep,
					      .msg = on_word(endpoint, &operand, &word, FI_PROD),
					      .fetch = {&(struct fi_ioc){&fetched, 1}, NULL, 1}};
	struct fi_op_compare_atomic swap = {.ep = endpoint->ep,
					    .msg = on_word(endpoint, &operand, &word, FI_CSWAP),
					    .fetch = {&(struct fi_ioc){&swapped, 1}, NULL, 1},
					    .compare = {&(struct fi_ioc){&wanted, 1}, NULL, 1}};
	struct fi_deferred_work works[] = {
		{.threshold = 3, .op_type = FI_OP_COMPARE_ATOMIC, .op.compare_atomic = &swap},
		{.threshold = 2, .op_type = FI_OP_FETCH_ATOMIC, .op.fetch_atomic = &multiply},
		{.threshold = 1, .op_type = FI_OP_ATOMIC, .op.atomic = &add},
	};

	for (size_t i = 0; i < COUNT(works); i++) {
		works[i].triggering_cntr = works[i].completion_cntr = steps;
		OK(fi_control(&endpoint->domain->fid, FI_QUEUE_WORK, &works[i]));
	}
	EQUAL(FETCH(endpoint, !self.rank, region->places[!self.rank], FI_SUM, 0), 100);
	OK(fi_cntr_add(steps, 1));
	AWAIT_COUNT(endpoint, steps, 4);
	EQUAL(fetched, 103);
	EQUAL(swapped, 309);
	EQUAL(FETCH(endpoint, !self.rank, region->places[!self.rank], FI_SUM, 0), 3);
	OK(fi_close(&steps->fid));
	FINISH_WITH(endpoint, region);
}
TEST("deferred-work/atomics", deferred);

/* The operands are the caller's again at once, although the operation has not started. */
static void injected(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED | FI_TRIGGER);
	struct region *region = REGION(endpoint, WORD, READ_WRITE);
	struct fid_cntr *start = AT(counter_open(endpoint, FI_WAIT_NONE));
	struct fi_rma_ioc word = word_open(endpoint, region);
	uint64_t seven = 7, wanted = 100, swapped = 0;
	struct fi_ioc operand = {&seven, 1}, compare = {&wanted, 1}, result = {&swapped, 1};
	struct fi_msg_atomic swap = on_word(endpoint, &operand, &word, FI_CSWAP);
	struct operation *operation = operation_create(endpoint, REQUEST(.peer = !self.rank), true);

	operation->trigger.event_type = FI_TRIGGER_THRESHOLD;
	operation->trigger.trigger.threshold = (struct fi_trigger_threshold){start, 1};
	swap.context = operation;
	OK(fi_compare_atomicmsg(endpoint->ep, &swap, &compare, NULL, 1, &result, NULL, 1,
				FI_TRIGGER | FI_INJECT | FI_COMPLETION));
	seven = wanted = 0;
	OK(fi_cntr_add(start, 1));
	EQUAL(WAIT(operation), 0);
	EQUAL(swapped, 100);
	EQUAL(FETCH(endpoint, !self.rank, region->places[!self.rank], FI_SUM, 0), 7);
	OK(fi_close(&start->fid));
	FINISH_WITH(endpoint, region);
}
TEST("triggered/injected-atomic", injected);
