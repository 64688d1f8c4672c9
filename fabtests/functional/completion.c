/* When a send completes, and which operations report that they did. */
#include <signal.h>
#include <unistd.h>

#include "harness/endpoint.h"

static void levels(void)
{
	static const uint64_t flags[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					 FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
	struct endpoint *endpoint = START();

	for (size_t i = 0; i < COUNT(flags) * PROTOCOL_SIZES; i++) {
		size_t level = i % COUNT(flags), size = i / COUNT(flags);
		struct request receive = {.length = protocol_size(endpoint, size), .id = i};
		struct request send = receive;

		note("%zu bytes, level %zu", send.length, level);
		send.flags = flags[level];
		COMPLETE(pair_post(endpoint, send, receive, (size + level) % 2));
	}
	FINISH(endpoint);
}
TEST("completion/levels", levels);

/* The completion says that the peer has the message, so the sender's death cannot lose it. */
static void sender_dies(void)
{
	uint64_t level = self.variant ? FI_DELIVERY_COMPLETE : FI_TRANSMIT_COMPLETE;
	struct endpoint *endpoint = START(.tx_flags = level);
	static const size_t lengths[] = {8, 8, 8, 8, 8, 8, 12 * KIB, 8};

	if (self.rank == 0) {
		for (size_t i = 0; i < COUNT(lengths); i++)
			SEND(endpoint, .peer = 1, .length = lengths[i], .id = i);
		_exit(0);
	}
	capture_start();
	BARRIER(endpoint);
	for (size_t i = 0; i < COUNT(lengths); i++)
		RECEIVE(endpoint, .peer = ANY_RANK, .length = lengths[i], .id = i);
	AT(endpoint_close(endpoint));
	capture_stop();
}
TEST("completion/transmit-outlives-sender", sender_dies, .settings = "FI_MPIVERBS_TIMEOUT=5");
TEST("completion/delivery-outlives-sender", sender_dies, .variant = true,
     .settings = "FI_MPIVERBS_TIMEOUT=5");

/* MPICH asks delivery of every send, so that must not need the receiver's CPU. */
static void receiver_stopped(void)
{
	struct endpoint *endpoint = START();

	for (int round = 0; round < 3; round++)
		ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	if (self.rank == 0) {
		QUIET_BARRIER();
		SEND(endpoint, .peer = 1, .length = 100, .flags = FI_DELIVERY_COMPLETE);
		QUIET_BARRIER();
	} else {
		stop_between_barriers(SIGCONT);
		RECEIVE(endpoint, .peer = 0, .length = 100);
	}
	FINISH(endpoint);
}
TEST("completion/delivery-to-stopped-rank", receiver_stopped);

static void match_once(struct endpoint *endpoint, size_t length, bool discard)
{
	note("%zu bytes, then %s", length, discard ? "discarded" : "received");
	if (self.rank == 0) {
		struct operation *send = POST_SEND(endpoint, .peer = 1, .length = length,
						   .flags = FI_MATCH_COMPLETE);

		SETTLE(endpoint, 0, 1);
		SETTLE(endpoint, 1, 0);
		progress_for(endpoint, 3000);
		CHECK(!send->done);
		SETTLE(endpoint, 0, 1);
		COMPLETE(send);
		return;
	}
	SETTLE(endpoint, 0, 1);
	EQUAL(WAIT(POST_RECEIVE(endpoint, .flags = FI_PEEK)), 0);
	SETTLE(endpoint, 1, 0);
	SETTLE(endpoint, 0, 1);
	if (discard)
		EQUAL(WAIT(POST_RECEIVE(endpoint, .flags = FI_PEEK | FI_DISCARD)), 0);
	else
		RECEIVE(endpoint, .length = length);
}

static void match(void)
{
	struct endpoint *endpoint = START();

	for (size_t i = 0; i < 2 * PROTOCOL_SIZES; i++)
		match_once(endpoint, protocol_size(endpoint, i / 2), i % 2);
	FINISH(endpoint);
}
TEST("completion/match-waits", match);

/* Counters show when the silent operations are over. */
static void silent_transfer(struct endpoint *endpoint, const struct request *request)
{
	struct fid_cntr *counter = self.rank ? endpoint->rx_counter : endpoint->tx_counter;
	uint64_t before = fi_cntr_read(counter);
	struct operation *operation = POST(endpoint, request, !self.rank);

	while (fi_cntr_read(counter) == before)
		progress(endpoint);
	progress(endpoint);
	COMPLETE(operation);
}

/* The variant says whether op_flags has FI_COMPLETION. The calls that take flags ignore it. */
static void selective(void)
{
	uint64_t op_flags = self.variant ? FI_COMPLETION : 0;
	struct endpoint *endpoint = START(.selective = true, .counters = true, .tx_flags = op_flags,
					  .rx_flags = op_flags);

	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		struct request request = {.peer = !self.rank,
					  .length = protocol_size(endpoint, i),
					  .id = i,
					  .untagged = i % 2,
					  .silent = !self.variant};

		note("%zu bytes", request.length);
		silent_transfer(endpoint, &request);
		request.form = FORM_MESSAGE;
		request.silent = true;
		silent_transfer(endpoint, &request);
		request.flags = FI_COMPLETION;
		request.silent = false;
		silent_transfer(endpoint, &request);
	}

	/* Errors are reported although successes are not. */
	struct operation *operation = AT(
		pair_post(endpoint, *REQUEST(.length = 9, .flags = FI_COMPLETION),
			  *REQUEST(.length = 8, .form = FORM_MESSAGE, .silent = true), EXPECTED));

	EQUAL(WAIT(operation), self.rank ? -FI_ETRUNC : 0);
	FINISH(endpoint);
}
TEST("completion/selective", selective);
TEST("completion/selective-op-flags", selective, .variant = true);

/* FI_MORE on all but the last of a batch, which may go to another peer than the others. */
static void more(void)
{
	struct endpoint *endpoint = START();
	struct operation *operations[300];
	uint64_t random = self.seed;
	size_t count = 0;

	for (size_t i = 0; i < COUNT(operations); i++) {
		bool last = i + 1 == COUNT(operations);
		struct request request = {
			.peer = last ? 2 : 1 + random_below(&random, 8) / 7,
			.length = random_below(&random, i % 50 ? 200 : 100 * KIB),
			.id = i,
			.flags = last ? FI_COMPLETION : FI_MORE,
		};

		if (self.rank != 0 && self.rank != request.peer)
			continue;
		if (self.rank != 0)
			request = (struct request){.length = request.length, .id = i};
		operations[count++] = POST(endpoint, &request, !self.rank);
	}
	for (size_t i = 0; i < count; i++)
		COMPLETE(operations[i]);
	FINISH(endpoint);
}
TEST("completion/more", more, .ranks = 3);
