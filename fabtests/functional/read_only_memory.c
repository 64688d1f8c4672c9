/* Sends need only read access, and a buffer that was first sent from can be received into. */
#include <sys/mman.h>

#include "harness/endpoint.h"

#define USES 3

static const size_t lengths[] = {8, 12 * KIB, RENDEZVOUS_SIZE, ZERO_COPY_SIZE};

static void constant_data(void)
{
	/* Elements set far apart would keep clang-tidy busy for many minutes. */
	static const char constant[RENDEZVOUS_SIZE] =
		"not in .bss, so mapped read-only from the file";
	struct endpoint *endpoint = START();
	char *copy = map_pages(sizeof(constant));

	for (int use = 0; use < USES; use++) {
		struct request send = {
			.buffer = (void *)constant, .length = sizeof(constant), .prefilled = true};
		struct request receive = {.buffer = copy, .length = sizeof(constant)};
		struct operation *operation = AT(pair_post(endpoint, send, receive, use % 2));

		EQUAL(WAIT(operation), 0);
		if (self.rank == 1)
			EQUAL(memcmp(copy, constant, sizeof(constant)), 0);
	}
	FINISH(endpoint);
}
TEST("read-only-memory/constant", constant_data);

/* Rank 0 sends from the buffer, with the given protection, and then receives into it. */
static void send_then_receive(struct endpoint *endpoint, size_t length, int protection)
{
	char *buffer = map_pages(length);

	note("%zu bytes, protection %d", length, protection);
	if (self.rank == 0) {
		pattern_fill(buffer, length, 1, 0);
		SYSTEM(!mprotect(buffer, length, protection));
	}
	for (int use = 0; use < USES; use++)
		TRANSFER(endpoint, use % 2, .buffer = buffer, .length = length, .id = 1,
			 .prefilled = true);
	SYSTEM(!mprotect(buffer, length, PROT_READ | PROT_WRITE));
	if (self.rank == 0)
		RECEIVE(endpoint, .peer = 1, .buffer = buffer, .length = length, .id = 2);
	else
		SEND(endpoint, .peer = 0, .buffer = buffer, .length = length, .id = 2);
	SYSTEM(!munmap(buffer, length));
}

static void mapping(void)
{
	struct endpoint *endpoint = START();

	for (size_t i = 0; i < COUNT(lengths); i++) {
		send_then_receive(endpoint, lengths[i], PROT_READ);
		send_then_receive(endpoint, lengths[i], PROT_READ | PROT_WRITE);
	}
	FINISH(endpoint);
}
TEST("read-only-memory/mapping", mapping);
