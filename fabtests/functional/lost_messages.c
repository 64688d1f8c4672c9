/* A peer sees no later operation after one that was lost with a connection. */
#include <arpa/inet.h>
#include <signal.h>

#include "harness/bed.h"
#include "harness/endpoint.h"

#define SHORT_TIMEOUT "FI_MPIVERBS_TIMEOUT=2"
#define LOST_COUNT 3
#define LOST_COUNT_TEXT "Possibly lost: 3 operation(s), 3 of them"
#define UNUSED_TAG 99

enum lost_kind {
	LOST_INJECT,
	LOST_SEND,
	LOST_MULTI_RECORD_SEND,
	LOST_WRITE,
	LOST_ATOMIC,
};

/* Each is complete, as far as the application can tell, before the peer has it. */
static void complete_operations_locally(struct endpoint *endpoint, struct place address)
{
	uint64_t operand = 1;
	const struct request requests[] = {
		[LOST_INJECT] = {.length = 8, .form = FORM_INJECT},
		[LOST_SEND] = {.length = 8, .flags = FI_INJECT_COMPLETE},
		[LOST_MULTI_RECORD_SEND] = {.length = 9 * KIB, .flags = FI_INJECT_COMPLETE},
		[LOST_WRITE] = {.length = 8, .form = FORM_INJECT, .rma = true},
		[LOST_ATOMIC] = {.form = FORM_INJECT, .atomic = ON_WORD(FI_SUM, &operand, NULL)},
	};
	struct request request = requests[self.variant];

	request.peer = 1;
	request.at = address;
	for (int i = 0; i < LOST_COUNT; i++)
		operation_finish(POST(endpoint, &request, true));
}

static void expect_blocked(struct endpoint *endpoint, struct place address)
{
	uint64_t operand = 1;
	struct operation *operations[] = {
		POST_SEND(endpoint, .peer = 1, .length = 8),
		POST_SEND(endpoint, .peer = 1, .length = RENDEZVOUS_SIZE),
		POST_WRITE(endpoint, .peer = 1, .at = address, .length = 8),
		POST_READ(endpoint, .peer = 1, .at = address, .length = 8),
		POST_ATOMIC(endpoint, .peer = 1, .at = address,
			    .atomic = ON_WORD(FI_SUM, &operand, NULL)),
		POST_RECEIVE(endpoint, .peer = 1, .length = 8, .tag = UNUSED_TAG),
	};

	for (size_t i = 0; i < COUNT(operations); i++) {
		note("operation %zu after the loss", i);
		EQUAL(FAILURE(operations[i]), -FI_ECONNREFUSED);
		CONTAINS(operations[i]->text, "remove its address");
	}
	EQUAL(fi_tinject(endpoint->ep, &operand, sizeof(operand), endpoint->addresses[1], 0),
	      -FI_ECONNREFUSED);
}

static void expect_no_message(struct endpoint *endpoint)
{
	EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = ANY_RANK, .flags = FI_PEEK)), -FI_ENOMSG);
}

/* It starts once each side has acknowledged all that it has received. */
static void start_outage(struct endpoint *endpoint)
{
	SETTLE(endpoint, 0, 1);
	SETTLE(endpoint, 1, 0);
	progress_for(endpoint, 300000);
	BARRIER(endpoint);
	capture_start();
	/* After a port event, sends would not complete locally. */
	if (self.rank == 0 && bed_is_model())
		model_fault("blackhole=0:*");
	else if (self.rank == 0)
		rails_set(false);
	BARRIER(endpoint);
}

/* Rank 1 makes no call for the peer meanwhile, so it keeps the old session. */
static void lose_during_outage(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED);
	struct region *region = REGION(endpoint, 8, READ_WRITE);
	struct place address = region_at(region, 1, 0);

	AT(endpoint_ignore_inject_errors(endpoint));
	start_outage(endpoint);
	if (self.rank == 0) {
		complete_operations_locally(endpoint, address);
		FAILURE(POST_RECEIVE(endpoint, .peer = 1, .tag = UNUSED_TAG));
		rails_set(true);
		expect_blocked(endpoint, address);
		CONTAINS(capture_stop(), LOST_COUNT_TEXT);
	}
	BARRIER(endpoint);
	if (self.rank == 1) {
		note("receives from the peer that lost its messages");
		for (int i = 0; i < 2; i++)
			FAILURE(POST_RECEIVE(endpoint, .peer = 0, .length = 8));
		CONTAINS(capture_stop(), "has lost messages to us");
		expect_no_message(endpoint);
		poison_check(region->base, region->length);
	}
	BARRIER(endpoint);
	if (self.rank == 0) {
		note("with the peer's new connection");
		expect_blocked(endpoint, address);
		AT(endpoint_reinsert(endpoint, 1));
		SEND(endpoint, .peer = 1, .length = 8, .id = 1);
	} else {
		RECEIVE(endpoint, .peer = ANY_RANK, .length = 8, .id = 1);
	}
	EXERCISE(endpoint);
	FINISH_WITH(endpoint, region);
}
#define OUTAGE_TEST(kind) \
	lose_during_outage, .variant = (kind), .two_nodes = true, .settings = SHORT_TIMEOUT
TEST("lost-message/inject", OUTAGE_TEST(LOST_INJECT));
TEST("lost-message/send", OUTAGE_TEST(LOST_SEND));
TEST("lost-message/multi-record-send", OUTAGE_TEST(LOST_MULTI_RECORD_SEND));
TEST("lost-message/write", OUTAGE_TEST(LOST_WRITE));
TEST("lost-message/atomic", OUTAGE_TEST(LOST_ATOMIC));

/* An MPI library reads the error entry long before its application looks at the request. */
static void send_after_error_entry(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED);

	start_outage(endpoint);
	if (self.rank == 0) {
		EQUAL(FAILURE(POST_SEND(endpoint, .peer = 1, .length = RENDEZVOUS_SIZE)),
		      -FI_ETIMEDOUT);
		rails_set(true);
		expect_blocked(endpoint, (struct place){});
		CONTAINS(capture_stop(), "Possibly lost: 1 operation(s), 0 of them");
		AT(endpoint_reinsert(endpoint, 1));
		SEND(endpoint, .peer = 1, .length = 8, .id = 2);
	} else {
		RECEIVE(endpoint, .peer = ANY_RANK, .length = 8, .id = 2);
	}
	FINISH(endpoint);
}
TEST("lost-message/error-entry", send_after_error_entry, .two_nodes = true,
     .settings = SHORT_TIMEOUT);

static const struct options sockaddr_options = {.caps = ONE_SIDED, .addr_format = FI_SOCKADDR_IN};

/* In memory that rank 1's two processes share. */
static struct name *first_name;

static void run_first_receiver(void)
{
	struct endpoint *endpoint = AT(endpoint_join(endpoint_open(&sockaddr_options)));

	*first_name = endpoint->name;
	SETTLE(endpoint, 0, 1);
	progress_for(endpoint, 300000);
	BARRIER(endpoint);
	stop_between_barriers(SIGKILL);
}

static void run_second_receiver(void)
{
	struct fi_info *hints = endpoint_hints(&sockaddr_options);

	hints->src_addrlen = sizeof(struct sockaddr_in);
	hints->src_addr = memcpy(allocate(hints->src_addrlen), first_name, hints->src_addrlen);

	struct endpoint *endpoint = AT(endpoint_from_info(endpoint_info(hints), &sockaddr_options));

	BARRIER(endpoint);
	RECEIVE(endpoint, .peer = ANY_RANK, .length = 8, .id = 1);
	expect_no_message(endpoint);
	FINISH(endpoint);
}

static void send_across_restart(void)
{
	struct endpoint *endpoint = AT(endpoint_join(endpoint_open(&sockaddr_options)));

	AT(endpoint_ignore_inject_errors(endpoint));
	SETTLE(endpoint, 0, 1);
	BARRIER(endpoint);
	QUIET_BARRIER();
	capture_start();
	complete_operations_locally(endpoint, (struct place){});
	QUIET_BARRIER();
	FAILURE(POST_RECEIVE(endpoint, .peer = 1, .tag = UNUSED_TAG));
	BARRIER(endpoint);
	expect_blocked(endpoint, (struct place){});
	CONTAINS(capture_stop(), LOST_COUNT_TEXT);
	AT(endpoint_reinsert(endpoint, 1));
	SEND(endpoint, .peer = 1, .length = 8, .id = 1);
	FINISH(endpoint);
}

/* The receiver is stopped and killed, and a new process takes its address. On either transport. */
static void lose_with_restarted_peer(void)
{
	if (self.rank == 0) {
		send_across_restart();
		return;
	}
	first_name = map_shared(sizeof(*first_name));
	incarnate(run_first_receiver);
	incarnate(run_second_receiver);
}
#define RESTART_TEST(kind) lose_with_restarted_peer, .variant = (kind), .settings = SHORT_TIMEOUT
TEST("lost-message/restart/inject", RESTART_TEST(LOST_INJECT));
TEST("lost-message/restart/multi-record-send", RESTART_TEST(LOST_MULTI_RECORD_SEND));
TEST("lost-message/restart/write", RESTART_TEST(LOST_WRITE));
TEST("lost-message/restart/atomic", RESTART_TEST(LOST_ATOMIC));
