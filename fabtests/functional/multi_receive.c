/* FI_MULTI_RECV: messages share a buffer, which is released once, when too little of it is left. */
#include "harness/endpoint.h"

#define MINIMUM (80 * KIB)
#define ROOM (256 * KIB)
#define MESSAGES 90
#define BUFFERS 16

static size_t lengths[MESSAGES];
static bool seen[MESSAGES];
static size_t arrived;

static void set_minimum(struct endpoint *endpoint, size_t minimum)
{
	size_t value = 0, size = sizeof(value);

	OK(fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, size));
	OK(fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size));
	EQUAL(value, minimum);
}

/* A message is poisoned once it is checked, so a buffer must end as it began. */
static void take_message(const struct operation *buffer, const struct fi_cq_err_entry *entry)
{
	char *start = buffer->iov[0].iov_base, *place = entry->buf;

	CHECK(entry->data < MESSAGES && !seen[entry->data]);
	EQUAL(entry->len, lengths[entry->data]);
	CHECK(place >= start && place + entry->len <= start + ROOM);
	pattern_check(place, entry->len, entry->data, 0);
	poison_fill(place, entry->len);
	seen[entry->data] = true;
	arrived++;
}

/* The request's id counts the bytes that the buffer has taken. */
static void take_entry(struct operation *buffer, const struct fi_cq_err_entry *entry)
{
	if (entry->err) {
		EQUAL(entry->err, FI_ECANCELED);
		CHECK(ROOM - buffer->request.id >= MINIMUM);
		buffer->done = true;
		return;
	}
	if (entry->flags != FI_MULTI_RECV) {
		take_message(buffer, entry);
		buffer->request.id += entry->len;
	}
	if (entry->flags & FI_MULTI_RECV) {
		CHECK(ROOM - buffer->request.id < MINIMUM);
		buffer->done = true;
	}
}

static void receive_all(struct endpoint *endpoint)
{
	struct operation *buffers[BUFFERS];

	for (size_t i = 0; i < BUFFERS; i++) {
		buffers[i] = operation_create(endpoint,
					      REQUEST(.peer = ANY_RANK, .length = ROOM,
						      .untagged = true, .flags = FI_MULTI_RECV),
					      false);
		buffers[i]->handler = take_entry;
		AT(operation_post(buffers[i]));
	}
	if (self.variant == EXPECTED)
		SETTLE(endpoint, 1, 0);
	while (arrived < MESSAGES)
		AT(progress(endpoint));
	for (size_t i = 0; i < BUFFERS; i++) {
		if (ROOM - buffers[i]->request.id >= MINIMUM)
			OK(fi_cancel(&endpoint->ep->fid, buffers[i]));
		WAIT(buffers[i]);
		AT(operation_release(buffers[i], 0));
	}
}

static void send_all(struct endpoint *endpoint)
{
	struct operation *sends[MESSAGES];

	for (size_t i = 0; i < MESSAGES; i++)
		sends[i] = POST_SEND(endpoint, .peer = 1, .length = lengths[i], .id = i, .data = i,
				     .form = FORM_DATA, .untagged = true);
	if (self.variant == UNEXPECTED)
		SETTLE(endpoint, 0, 1);
	for (size_t i = 0; i < MESSAGES; i++)
		COMPLETE(sends[i]);
}

static void fill(void)
{
	/* Multiples of 64 leave a provider no padding to add. One in six is a rendezvous. */
	static const size_t choices[] = {0, 64, 64, 1024, 9 * KIB, 70 * KIB};
	struct endpoint *endpoint = START(.caps = FI_MULTI_RECV);
	uint64_t random = self.seed;

	for (size_t i = 0; i < MESSAGES; i++)
		lengths[i] = choices[random_below(&random, COUNT(choices))];
	set_minimum(endpoint, MINIMUM);
	if (self.rank == 0) {
		if (self.variant == EXPECTED)
			SETTLE(endpoint, 1, 0);
		send_all(endpoint);
	} else {
		if (self.variant == UNEXPECTED)
			SETTLE(endpoint, 0, 1);
		receive_all(endpoint);
	}
	FINISH(endpoint);
}
TEST("multi-receive/expected", fill, .variant = EXPECTED);
TEST("multi-receive/unexpected", fill, .variant = UNEXPECTED);

/* Under selective completion only the release is reported, and nothing lands after it. */
static void release_only(void)
{
	struct endpoint *endpoint = START(.caps = FI_MULTI_RECV, .selective = true);

	set_minimum(endpoint, 128);

	struct operation *buffer = POST_RECEIVE(endpoint, .peer = ANY_RANK, .length = 256,
						.untagged = true, .flags = FI_MULTI_RECV);
	char *bytes = buffer->iov[0].iov_base;

	for (uint64_t id = 0; id < 4; id++)
		SEND(endpoint, .length = 64, .id = id, .untagged = true, .form = FORM_INJECT);
	EQUAL(WAIT(buffer), 0);
	CHECK(buffer->entry.flags & FI_MULTI_RECV);
	RECEIVE(endpoint, .length = 64, .id = 3, .untagged = true, .flags = FI_COMPLETION);
	for (uint64_t id = 0; id < 3; id++)
		pattern_check(bytes + 64 * id, 64, id, 0);
	poison_check(bytes + 192, 64);
	FINISH(endpoint);
}
TEST("multi-receive/selective", release_only, .ranks = 1);
