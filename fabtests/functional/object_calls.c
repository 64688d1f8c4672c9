/* The rarer calls on endpoints, queues, counters and regions. */
#include "harness/endpoint.h"

/* libfabric 2 deprecates calls that older programs still make. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define WORKS 500

static struct endpoint *copy_with_alias(const struct endpoint *endpoint, uint64_t flags)
{
	struct endpoint *copy = endpoint_copy(endpoint);

	OK(fi_ep_alias(endpoint->ep, &copy->ep, flags));
	return copy;
}

/* An alias has default flags of its own, which leave its endpoint's alone. */
static void alias(void)
{
	struct endpoint *endpoint = START(.selective = true, .rx_flags = FI_COMPLETION);
	struct endpoint *loud = copy_with_alias(endpoint, FI_TRANSMIT | FI_COMPLETION);
	uint64_t flags = FI_TRANSMIT;

	OK(fi_control(&loud->ep->fid, FI_GETOPSFLAG, &flags));
	EQUAL(flags, FI_COMPLETION);
	SEND(loud, .length = 8, .id = 1);
	POST_SEND(endpoint, .length = 8, .id = 2, .silent = true);
	OK(fi_control(&loud->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT}));
	POST_SEND(loud, .length = 8, .id = 3, .silent = true);
	for (uint64_t id = 1; id <= 3; id++)
		RECEIVE(endpoint, .length = 8, .id = id);
	EQUAL(fi_control(&loud->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | FI_RECV}),
	      -FI_EINVAL);
	EQUAL(fi_close(&endpoint->ep->fid), -FI_EBUSY);
	OK(fi_close(&loud->ep->fid));
	free(loud);
	FINISH(endpoint);
}
TEST("objects/alias", alias, .ranks = 1);

/* Programs pass fi_cq_readerr a struct that they never cleared. */
static void stray_error_buffer(void)
{
	struct endpoint *endpoint = START();
	char stray[64], text[128];
	struct fi_cq_err_entry entries[2] = {{.err_data = stray, .err_data_size = SIZE_MAX}};
	struct fi_context2 context;

	poison_fill(stray, sizeof(stray));
	OK(fi_trecv(endpoint->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &context));
	OK(fi_cancel(&endpoint->ep->fid, &context));
	EQUAL(fi_cq_readerr(endpoint->rx_cq, entries, 0), 1);
	poison_check(stray, sizeof(stray));
	EQUAL(entries->err_data_size, 0);
	CONTAINS(fi_cq_strerror(endpoint->rx_cq, entries->prov_errno, stray, text, sizeof(text)),
		 "the receive was cancelled");
	FINISH(endpoint);
}
TEST("objects/stray-error-buffer", stray_error_buffer, .ranks = 1);

static void options_and_flags(void)
{
	struct endpoint *endpoint = START(.counters = true);
	size_t value = 0, size = sizeof(value);
	struct fid_stx *shared;
	uint64_t flags = 1;

	OK(fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_TX_SIZE, &value, &size));
	EQUAL(value, endpoint->info->tx_attr->size);
	EQUAL(fi_control(&endpoint->tx_counter->fid, FI_SETOPSFLAG, &flags), -FI_EINVAL);
	OK(fi_control(&endpoint->tx_counter->fid, FI_GETOPSFLAG, &flags));
	EQUAL(flags, 0);
	OK(fi_stx_context(endpoint->domain, endpoint->info->tx_attr, &shared, NULL));
	EQUAL(fi_getopt(&shared->fid, FI_OPT_ENDPOINT, FI_OPT_TX_SIZE, &value, &size),
	      -FI_ENOPROTOOPT);
	OK(fi_close(&shared->fid));
	FINISH(endpoint);
}
TEST("objects/options-and-flags", options_and_flags, .ranks = 1);

static void wait_set(void)
{
	struct endpoint *endpoint = START();
	struct fi_cntr_attr attributes = {.wait_obj = FI_WAIT_SET};
	struct fid_cntr *counters[2];

	OK(fi_wait_open(endpoint->fabric, &(struct fi_wait_attr){.wait_obj = FI_WAIT_UNSPEC},
			&attributes.wait_set));
	for (size_t i = 0; i < COUNT(counters); i++)
		OK(fi_cntr_open(endpoint->domain, &attributes, &counters[i], NULL));
	for (size_t i = 0; i < COUNT(counters); i++) {
		EQUAL(fi_wait(attributes.wait_set, 1), -FI_ETIMEDOUT);
		OK(fi_cntr_add(counters[i], 1));
		OK(fi_wait(attributes.wait_set, -1));
		EQUAL(fi_cntr_read(counters[i]), 1);
	}
	EQUAL(fi_close(&attributes.wait_set->fid), -FI_EBUSY);
	for (size_t i = 0; i < COUNT(counters); i++)
		OK(fi_close(&counters[i]->fid));
	OK(fi_close(&attributes.wait_set->fid));
	FINISH(endpoint);
}
TEST("objects/wait-set", wait_set, .ranks = 1);

/* Under FI_RMA_EVENT the program chooses the keys, and addresses are offsets. */
static void chosen_keys(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED | FI_RMA_EVENT);
	const uint64_t key = UINT64_C(0x1234500006789);
	struct fid_mr *mr, *second;
	char memory[64];

	EQUAL(endpoint->info->domain_attr->mr_mode, 0);
	poison_fill(memory, sizeof(memory));
	OK(fi_mr_reg(endpoint->domain, memory, 32, READ_WRITE, 0, key, 0, &mr, NULL));
	EQUAL(fi_mr_key(mr), key);
	EQUAL(fi_mr_reg(endpoint->domain, memory, 8, READ_WRITE, 0, key, 0, &second, NULL),
	      -FI_ENOKEY);
	BARRIER(endpoint);
	WRITE(endpoint, .peer = !self.rank, .length = 8, .id = 1, .at = {24, key});
	EQUAL(FAILURE(POST_WRITE(endpoint, .peer = !self.rank, .length = 8, .at = {25, key})),
	      -FI_EACCES);
	BARRIER(endpoint);
	OK(fi_close(&mr->fid));
	BARRIER(endpoint);
	EQUAL(FAILURE(POST_WRITE(endpoint, .peer = !self.rank, .length = 8, .at = {0, key})),
	      -FI_EKEYREJECTED);
	BARRIER(endpoint);
	poison_check(memory, 24);
	pattern_check(memory + 24, 8, 1, 0);
	poison_check(memory + 32, 32);
	OK(fi_mr_reg(endpoint->domain, memory, 8, READ_WRITE, 0, key, 0, &second, NULL));
	OK(fi_close(&second->fid));
	FINISH(endpoint);
}
TEST("objects/chosen-keys", chosen_keys);

/* Each work sets a counter to its own number, which so shows the last to have run. */
static void deferred_model(void)
{
	struct endpoint *endpoint = START(.caps = FI_TRIGGER);
	struct fid_cntr *trigger = counter_open(endpoint, FI_WAIT_NONE);
	struct fid_cntr *last = counter_open(endpoint, FI_WAIT_NONE);
	static struct fi_deferred_work works[WORKS];
	static struct fi_op_cntr changes[WORKS];
	uint64_t random = self.seed, expected = 0;

	for (size_t i = 0; i < WORKS; i++) {
		changes[i] = (struct fi_op_cntr){last, i + 1};
		works[i] = (struct fi_deferred_work){.threshold = 1 + random_below(&random, WORKS),
						     .triggering_cntr = trigger,
						     .op_type = FI_OP_CNTR_SET,
						     .op.cntr = &changes[i]};
		OK(fi_control(&endpoint->domain->fid, FI_QUEUE_WORK, &works[i]));
	}
	for (size_t i = 0; i < WORKS; i += 1 + random_below(&random, 5)) {
		OK(fi_control(&endpoint->domain->fid, FI_CANCEL_WORK, &works[i]));
		works[i].threshold = 0;
	}
	for (uint64_t value = 1; value <= WORKS; value++) {
		for (size_t i = 0; i < WORKS; i++)
			expected = works[i].threshold == value ? i + 1 : expected;
		OK(fi_cntr_add(trigger, 1));
		EQUAL(fi_cntr_read(last), expected);
	}
	OK(fi_close(&trigger->fid));
	OK(fi_close(&last->fid));
	FINISH(endpoint);
}
TEST("deferred-work/model", deferred_model, .ranks = 1);
