/* Transfers finish while one side computes and makes no libfabric call. */
#include "harness/endpoint.h"

/* The tail of a burst may be packed and waiting for a call that never comes. */
static void burst(void)
{
	struct endpoint *endpoint = START();

	for (uint64_t count = 1; count <= 1000; count *= 10) {
		note("%d messages", (int)count);
		for (uint64_t id = count; id < 2 * count; id++) {
			if (self.rank == 0)
				SEND(endpoint, .peer = 1, .length = 8, .id = id,
				     .form = FORM_INJECT);
			else
				RECEIVE(endpoint, .peer = 0, .length = 8, .id = id);
		}
		QUIET_BARRIER();
	}
	FINISH(endpoint);
}
TEST("absent-rank/packed-burst", burst);

/* The absent rank posts first, and does not come back until the other has its completion. */
static void rendezvous_once(struct endpoint *endpoint, const struct request *request)
{
	struct operation *operation = operation_create(endpoint, request, self.rank == 0);
	bool absent = self.rank == self.variant;

	if (absent)
		AT(operation_post(operation));
	QUIET_BARRIER();
	if (!absent)
		COMPLETE(operation_post(operation));
	QUIET_BARRIER();
	if (absent)
		COMPLETE(operation);
}

static void rendezvous(void)
{
	static const size_t lengths[] = {RENDEZVOUS_SIZE, RENDEZVOUS_SIZE, RENDEZVOUS_SIZE,
					 3 * MIB};
	struct endpoint *endpoint = START();
	void *buffer = map_pages(3 * MIB);

	for (size_t i = 0; i < COUNT(lengths); i++) {
		note("transfer %zu", i);
		rendezvous_once(endpoint, REQUEST(.peer = !self.rank, .buffer = buffer,
						  .length = lengths[i], .id = i));
	}
	FINISH(endpoint);
}
TEST("absent-rank/sender", rendezvous, .variant = 0);
TEST("absent-rank/receiver", rendezvous, .variant = 1);
