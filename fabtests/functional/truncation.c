/* A receive that is too short gets what fits and one FI_ETRUNC. Nothing else is disturbed. */
#include "harness/endpoint.h"

static void truncate_to(struct endpoint *endpoint, struct request send, size_t room, size_t pieces)
{
	struct request receive = send;

	note("%zu bytes into %zu, %s", send.length, room, send.untagged ? "untagged" : "tagged");
	receive.length = room;
	receive.form = FORM_VECTOR;
	receive.pieces = pieces;
	send.form = FORM_DATA;

	struct operation *operation = AT(pair_post(endpoint, send, receive, self.variant));
	const struct fi_cq_err_entry *entry = &operation->entry;

	if (self.rank == 0) {
		COMPLETE(operation);
	} else {
		EQUAL(WAIT(operation), -FI_ETRUNC);
		EQUAL(entry->len, room);
		EQUAL(entry->olen, send.length - room);
		EQUAL(entry->data, send.data);
		CHECK(entry->flags & FI_RECV);
		if (!send.untagged)
			EQUAL(entry->tag, send.tag);
		AT(operation_release(operation, room));
	}
	TRANSFER(endpoint, EXPECTED, .length = 40, .id = send.id + 1, .tag = send.tag,
		 .untagged = send.untagged);
}

static void truncation(void)
{
	struct endpoint *endpoint = START();

	for (size_t i = 1; i < PROTOCOL_SIZES; i++) {
		struct request send = {.length = protocol_size(endpoint, i),
				       .id = 2 * i,
				       .tag = 5,
				       .data = 100 + i};

		truncate_to(endpoint, send, 0, 1);
		truncate_to(endpoint, send, send.length - 1, 1);
		truncate_to(endpoint, send, send.length / 2, 3);
		send.untagged = true;
		truncate_to(endpoint, send, 5, 1);
	}
	FINISH(endpoint);
}
TEST("truncation/expected", truncation, .variant = EXPECTED);
TEST("truncation/unexpected", truncation, .variant = UNEXPECTED);
