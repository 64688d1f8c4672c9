/* A receive ends once, with its message or as cancelled. A cancelled one leaves the message. */
#include "harness/endpoint.h"

/* Finding nothing to cancel may be reported either way. */
static void cancel(struct operation *operation)
{
	ssize_t outcome = fi_cancel(&operation->endpoint->ep->fid, operation);

	if (outcome != -FI_ENOENT)
		EQUAL(outcome, 0);
}

static void expect_cancelled(struct operation *receive)
{
	EQUAL(WAIT(receive), -FI_ECANCELED);
	CHECK(receive->entry.flags & FI_RECV);
	AT(operation_release(receive, 0));
}

static void race_once(struct endpoint *endpoint, const struct request *request, uint64_t delay)
{
	struct operation *operation = operation_create(endpoint, request, self.rank == 0);

	if (self.rank == 1)
		AT(operation_post(operation));
	SETTLE(endpoint, 1, 0);
	if (self.rank == 0) {
		COMPLETE(operation_post(operation));
		return;
	}
	progress_for(endpoint, delay);
	cancel(operation);
	if (WAIT(operation)) {
		expect_cancelled(operation);
		operation = POST(endpoint, request, false);
	}
	COMPLETE(operation);
}

static void race(void)
{
	struct endpoint *endpoint = START();
	uint64_t random = self.seed, id = 0;

	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		for (int round = 0; round < 6; round++) {
			struct request request = {.peer = !self.rank,
						  .id = id++,
						  .length = protocol_size(endpoint, i),
						  .untagged = random_below(&random, 2)};

			note("%zu bytes, round %d", request.length, round);
			race_once(endpoint, &request, random_below(&random, 1ULL << 2 * round));
		}
	}
	FINISH(endpoint);
}
TEST("cancel/race", race);

/* Of many receives with one tag every third is cancelled, and the rest match in order. */
static void among_many(struct endpoint *endpoint, bool untagged)
{
	struct operation *receives[99];

	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = POST_RECEIVE(endpoint, .peer = i % 2 ? ANY_RANK : 0, .length = 16,
					   .id = i, .untagged = untagged);
	for (size_t i = 0; i < COUNT(receives); i += 3) {
		OK(fi_cancel(&endpoint->ep->fid, receives[i]));
		expect_cancelled(receives[i]);
	}
	for (size_t i = 0; i < COUNT(receives); i++) {
		if (i % 3) {
			SEND(endpoint, .peer = 0, .length = 16, .id = i, .untagged = untagged);
			COMPLETE(receives[i]);
		}
		cancel(receives[i]);
	}
}

static void count_cancellation(struct operation *operation, const struct fi_cq_err_entry *entry)
{
	EQUAL(entry->err, FI_ECANCELED);
	operation->request.id++;
}

static void shared_context(struct endpoint *endpoint)
{
	struct operation *both = POST_RECEIVE(endpoint, .peer = ANY_RANK, .tag = 7);

	both->handler = count_cancellation;
	operation_post(both);
	for (uint64_t calls = 1; calls <= 2; calls++) {
		OK(fi_cancel(&endpoint->ep->fid, both));
		while (both->request.id < calls)
			progress(endpoint);
		progress(endpoint);
		EQUAL(both->request.id, calls);
	}
}

static void posted(void)
{
	struct endpoint *endpoint = START();

	among_many(endpoint, false);
	among_many(endpoint, true);
	/* A provider that keeps state in the context cannot have two operations share it. */
	if (!(endpoint->info->mode & (FI_CONTEXT | FI_CONTEXT2)))
		shared_context(endpoint);
	FINISH(endpoint);
}
TEST("cancel/posted", posted, .ranks = 1);
