/* Every call that sends against every call that receives, and every size where a protocol ends. */
#include "harness/endpoint.h"

#define DATA 0xfedcba9876543210ULL

static const struct request sends[] = {
	{.form = FORM_PLAIN},
	{.form = FORM_VECTOR, .pieces = 3},
	{.form = FORM_MESSAGE, .pieces = MAX_PIECES},
	{.form = FORM_DATA, .data = DATA},
	{.flags = FI_REMOTE_CQ_DATA, .pieces = 2, .data = DATA},
	{.form = FORM_INJECT},
	{.form = FORM_INJECT_DATA, .data = DATA},
	{.flags = FI_INJECT | FI_REMOTE_CQ_DATA, .pieces = 2, .data = DATA},
};

static const struct request receives[] = {
	{.form = FORM_PLAIN},
	{.form = FORM_VECTOR, .pieces = MAX_PIECES, .peer = ANY_RANK},
	{.form = FORM_MESSAGE, .pieces = 2},
};

/* Receives are a little too long half of the time. */
static void transfer(struct endpoint *endpoint, struct request send, struct request receive,
		     enum timing timing)
{
	receive.length = send.length + (send.id & 1) * 29;
	receive.id = send.id;
	receive.data = send.data;
	receive.tag = send.tag = 0x8123456789abcdefULL;
	receive.untagged = send.untagged = self.variant;
	AT(operation_finish_with(pair_post(endpoint, send, receive, timing), send.length));
}

static void forms_at(struct endpoint *endpoint, size_t length, uint64_t *random)
{
	bool injectable = length <= endpoint->info->tx_attr->inject_size;

	for (size_t i = 0; i < COUNT(sends); i++) {
		struct request send = sends[i];
		/* Long messages take one of the combinations, to keep the test short. */
		size_t chosen = random_below(random, 2 * COUNT(receives));

		if (!injectable && (send.form >= FORM_INJECT || (send.flags & FI_INJECT)))
			continue;
		for (size_t j = 0; j < 2 * COUNT(receives); j++) {
			if (length > 16 * KIB && j != chosen)
				continue;
			note("%zu bytes, send %zu, receive %zu, timing %zu", length, i, j / 2,
			     j % 2);
			send.length = length;
			send.id = random_below(random, UINT32_MAX);
			transfer(endpoint, send, receives[j / 2], j % 2);
		}
	}
}

static void forms(void)
{
	struct endpoint *endpoint = START();
	uint64_t random = self.seed;

	CHECK(endpoint->info->tx_attr->iov_limit >= MAX_PIECES);
	CHECK(endpoint->info->rx_attr->iov_limit >= MAX_PIECES);
	for (size_t i = 1; i < PROTOCOL_SIZES; i++)
		forms_at(endpoint, protocol_size(endpoint, i), &random);
	FINISH(endpoint);
}
TEST("call-forms/tagged", forms);
TEST("call-forms/untagged", forms, .variant = true);

static void sweep(struct endpoint *endpoint, size_t first, size_t last, size_t step)
{
	for (size_t length = first; length <= last; length += step) {
		note("%zu bytes", length);
		TRANSFER(endpoint, length / step % 2, .length = length, .id = length,
			 .form = FORM_DATA, .data = DATA);
	}
}

/* Headers take some of a record or a packet, so the edges lie a little below the round sizes. */
static void edges(void)
{
	struct endpoint *endpoint = START();

	sweep(endpoint, 1, 300, 1);
	sweep(endpoint, 8 * KIB - 96, 8 * KIB + 2, 1);
	sweep(endpoint, 16 * KIB - 190, 16 * KIB + 2, 8);
	sweep(endpoint, 16 * KIB - 1, 16 * KIB + 1, 1);
	sweep(endpoint, 64 * KIB - 1, 64 * KIB + 1, 1);
	sweep(endpoint, MIB - 1, MIB + 1, 1);
	sweep(endpoint, 9 * MIB + 7, 9 * MIB + 7, 1);
	FINISH(endpoint);
}
TEST("sizes/edges", edges);

/* A buffer that has been seen before may take another protocol, also for a part of it. */
static void same_buffer(void)
{
	struct endpoint *endpoint = START();
	char *buffer = map_pages(RENDEZVOUS_SIZE);
	uint64_t random = self.seed;

	for (uint64_t id = 0; id < 16; id++) {
		size_t start = id < 4 ? 0 : random_below(&random, 100 * KIB);
		size_t length =
			RENDEZVOUS_SIZE - start - (id < 4 ? 0 : random_below(&random, 100 * KIB));

		note("%zu bytes at offset %zu", length, start);
		poison_fill(buffer, RENDEZVOUS_SIZE);
		TRANSFER(endpoint, id % 2, .buffer = buffer + start, .length = length, .id = id);
		poison_check(buffer, start);
		poison_check(buffer + start + length, RENDEZVOUS_SIZE - start - length);
	}
	FINISH(endpoint);
}
TEST("sizes/same-buffer", same_buffer);

static void eager_limit(void)
{
	struct endpoint *endpoint = START();

	EXERCISE(endpoint);
	sweep(endpoint, 1, 2, 1);
	sweep(endpoint, 256 * KIB - 1, 256 * KIB + 1, 1);
	FINISH(endpoint);
}
TEST("sizes/eager-limit-0", eager_limit, .settings = "FI_MPIVERBS_EAGER_LIMIT=0");
TEST("sizes/eager-limit-256k", eager_limit, .settings = "FI_MPIVERBS_EAGER_LIMIT=256k");

static void to_self(void)
{
	struct endpoint *endpoint = START();

	for (size_t i = 0; i < 4 * PROTOCOL_SIZES; i++) {
		struct request request = {.length = protocol_size(endpoint, i / 4),
					  .id = i,
					  .untagged = i & 2,
					  .form = FORM_VECTOR,
					  .pieces = 2};
		bool send_first = i & 1;

		note("%zu bytes, case %zu", request.length, i % 4);

		struct operation *first = POST(endpoint, &request, send_first);

		SETTLE(endpoint, 0, 0);
		request.pieces = 3;
		COMPLETE(POST(endpoint, &request, !send_first));
		COMPLETE(first);
	}
	FINISH(endpoint);
}
TEST("send-to-self", to_self, .ranks = 1);
