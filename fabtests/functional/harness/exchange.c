/* Steps that several ranks take together. Every rank of the test makes the same call. */
#include "endpoint.h"

/* This rests on send-after-send order. */
void settle(struct endpoint *endpoint, int from, int to)
{
	if (self.rank == from)
		SEND(endpoint, .peer = to, .tag = MARKER_TAG + from, .flags = FI_COMPLETION);
	if (self.rank == to)
		RECEIVE(endpoint, .peer = ANY_RANK, .tag = MARKER_TAG + from,
			.flags = FI_COMPLETION);
}

struct operation *pair_post(struct endpoint *endpoint, struct request send, struct request receive,
			    enum timing timing)
{
	bool sending = self.rank == 0;
	int first = timing == EXPECTED;

	send.peer = 1;
	struct operation *operation =
		operation_create(endpoint, sending ? &send : &receive, sending);

	if (self.rank == first)
		operation_post(operation);
	settle(endpoint, first, !first);
	if (self.rank != first)
		operation_post(operation);
	return operation;
}

void pair_transfer(struct endpoint *endpoint, const struct request *request, enum timing timing)
{
	operation_finish(pair_post(endpoint, *request, *request, timing));
}

void all_to_all(struct endpoint *endpoint, size_t length)
{
	struct operation *operations[2 * MAX_RANKS];
	size_t count = 0;

	for (int step = 1; step < self.ranks; step++) {
		int peer = (self.rank + step) % self.ranks;
		uint64_t base = length * MAX_RANKS * MAX_RANKS;

		operations[count++] = POST_RECEIVE(
			endpoint, .peer = peer, .length = length, .tag = MARKER_TAG - 1,
			.id = base + (uint64_t)peer * MAX_RANKS + self.rank);
		operations[count++] =
			POST_SEND(endpoint, .peer = peer, .length = length, .tag = MARKER_TAG - 1,
				  .id = base + (uint64_t)self.rank * MAX_RANKS + peer);
	}
	for (size_t i = 0; i < count; i++)
		operation_finish(operations[i]);
}

void exercise(struct endpoint *endpoint)
{
	for (size_t i = 0; i < PROTOCOL_SIZES; i++)
		all_to_all(endpoint, protocol_size(endpoint, i));
}
