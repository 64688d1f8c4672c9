/* FI_SOURCE names each message's sender, and FI_SOURCE_ERR one that the address vector lacks. */
#include "harness/endpoint.h"

static void known(void)
{
	struct endpoint *endpoint = START(.caps = FI_SOURCE, .av_type = self.variant);

	for (size_t i = 0; i < 2 * PROTOCOL_SIZES; i++) {
		int sender = (int)(i % self.ranks);
		struct request request = {
			.length = protocol_size(endpoint, i / 2), .id = i, .untagged = i % 2};
		struct operation *send =
			self.rank == sender ? POST(endpoint, &request, true) : NULL;

		note("%zu bytes from rank %d", request.length, sender);
		request.peer = ANY_RANK;
		if (self.rank == 0) {
			struct operation *receive = POST(endpoint, &request, false);

			COMPLETE(receive);
			EQUAL(receive->source, endpoint->addresses[sender]);
		}
		if (send)
			COMPLETE(send);
		BARRIER(endpoint);
	}
	FINISH(endpoint);
}
TEST("source/table", known, .ranks = 3, .variant = FI_AV_TABLE);
TEST("source/map", known, .ranks = 3, .variant = FI_AV_MAP);

/* The error entry is a whole completion, and its data is a name that can be inserted. */
static void learn_sender(struct endpoint *endpoint, size_t length)
{
	struct operation *receive =
		POST_RECEIVE(endpoint, .peer = ANY_RANK, .length = length, .tag = 9, .id = length);
	struct name name = {};
	struct fi_cq_err_entry error = {.err_data = &name, .err_data_size = sizeof(name)};
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	ssize_t outcome;

	endpoint->only_cq = endpoint->tx_cq;
	while ((outcome = AT(fi_cq_readfrom(endpoint->rx_cq, &entry, 1, &source))) == -FI_EAGAIN)
		progress(endpoint);
	endpoint->only_cq = NULL;
	EQUAL(outcome, -FI_EAVAIL);
	EQUAL(fi_cq_readerr(endpoint->rx_cq, &error, 0), 1);
	EQUAL(error.err, FI_EADDRNOTAVAIL);
	CHECK(error.op_context == receive);
	EQUAL(error.len, length);
	EQUAL(error.tag, 9);
	EQUAL(error.err_data_size, endpoint->name_size);
	EQUAL(memcmp(&name, &endpoint->names[0], endpoint->name_size), 0);
	operation_release(receive, length);
	endpoint->addresses[0] = endpoint_insert_name(endpoint, &name);
}

static void unknown(void)
{
	struct endpoint *endpoint =
		START(.caps = FI_SOURCE | FI_SOURCE_ERR, .addr_format = self.variant);

	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		size_t length = protocol_size(endpoint, i);

		note("%zu bytes", length);
		if (self.rank == 1)
			OK(fi_av_remove(endpoint->av, &endpoint->addresses[0], 1, 0));
		BARRIER(endpoint);
		if (self.rank == 0)
			SEND(endpoint, .peer = 1, .length = length, .tag = 9, .id = length);
		else
			learn_sender(endpoint, length);
		BARRIER(endpoint);
		ALL_TO_ALL(endpoint, 8);
	}
	FINISH(endpoint);
}
TEST("source/error", unknown);
TEST("source/error-sockaddr", unknown, .variant = FI_SOCKADDR_IN);
