/* Empty messages with NULL buffers succeed and complete once. */
#include "harness/endpoint.h"

static const struct request sends[] = {
	{.form = FORM_PLAIN},
	{.form = FORM_VECTOR, .pieces = MAX_PIECES},
	{.form = FORM_MESSAGE},
	{.form = FORM_INJECT},
	{.form = FORM_DATA, .data = 11},
	{.form = FORM_INJECT_DATA, .data = 12},
	{.flags = FI_INJECT},
	{.flags = FI_DELIVERY_COMPLETE},
	{.flags = FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA, .data = 13},
};

static void empty(struct endpoint *endpoint, struct request send, enum timing timing, size_t room)
{
	struct request receive = {.length = room, .data = send.data, .untagged = send.untagged};

	AT(operation_finish_with(pair_post(endpoint, send, receive, timing), 0));
}

static void without_iovec(struct endpoint *endpoint, bool untagged)
{
	struct operation *operation = operation_create(
		endpoint, REQUEST(.peer = !self.rank, .form = FORM_MESSAGE, .untagged = untagged),
		self.rank == 0);

	note("an iovec count of 0");
	operation->request.pieces = 0;
	COMPLETE(operation_post(operation));
}

static void messages(void)
{
	struct endpoint *endpoint = START();

	for (int untagged = 0; untagged < 2; untagged++) {
		for (size_t i = 0; i < COUNT(sends); i++) {
			struct request send = sends[i];

			note("form %zu, %s", i, untagged ? "untagged" : "tagged");
			send.untagged = untagged;
			for (size_t room = 0; room <= 16; room += 16) {
				empty(endpoint, send, EXPECTED, room);
				empty(endpoint, send, UNEXPECTED, room);
			}
		}
		without_iovec(endpoint, untagged);
	}
	FINISH(endpoint);
}
TEST("zero-length/messages", messages);
