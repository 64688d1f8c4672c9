/* A dead peer fails its own operations, once each, and no others. A stopped one is not dead. */
#include <arpa/inet.h>
#include <signal.h>
#include <unistd.h>

#include "harness/traffic.h"

#define VICTIM 1
#define SHORT_TIMEOUT "FI_MPIVERBS_TIMEOUT=2"

enum moment {
	CONNECT,
	EAGER,
	RENDEZVOUS_TO,
	RENDEZVOUS_FROM,
	RMA
};

/* Either the call or the completion reports the failure. An entry names the peer. */
static bool fails(struct operation *operation)
{
	if (AT(operation_offer(operation)))
		return true;
	if (!WAIT(operation))
		return false;
	CONTAINS(operation->text, "peer");
	return true;
}

static void flood_until_failure(struct endpoint *endpoint)
{
	struct operation *send = operation_create(
		endpoint, REQUEST(.peer = VICTIM, .length = 2 * KIB, .flags = FI_INJECT_COMPLETE),
		true);

	while (!fails(send))
		;
}

static void access_until_failure(struct traffic *traffic)
{
	struct request request = {.peer = VICTIM,
				  .rma = true,
				  .at = region_at(traffic->region, VICTIM, 8),
				  .length = ZERO_COPY_SIZE};
	uint64_t zero = 0;

	for (bool failed = false; !failed;) {
		struct operation *operations[] = {
			operation_create(traffic->endpoint, &request, true),
			operation_create(traffic->endpoint, &request, false),
			operation_create(traffic->endpoint,
					 REQUEST(.peer = VICTIM, .at = request.at,
						 .atomic = ON_WORD(FI_SUM, &zero, NULL)),
					 true),
		};
		size_t posted = 0;

		while (posted < COUNT(operations) && !AT(operation_offer(operations[posted])))
			posted++;
		failed = posted < COUNT(operations);
		for (size_t i = 0; i < posted; i++)
			failed |= WAIT(operations[i]) != 0;
	}
}

static void await_failure(struct traffic *traffic, struct operation *pending)
{
	if (self.variant == EAGER)
		flood_until_failure(traffic->endpoint);
	if (self.variant == RMA)
		access_until_failure(traffic);
	if (pending) {
		FAILURE(pending);
		CONTAINS(pending->text, "peer");
	}
	/* Ranks that have ended are not waited for. */
	BARRIER(traffic->endpoint);
	if (self.variant == RENDEZVOUS_FROM)
		FAILURE(POST_RECEIVE(traffic->endpoint, .peer = VICTIM, .length = ZERO_COPY_SIZE));
	CHECK(fails(
		operation_create(traffic->endpoint, REQUEST(.peer = VICTIM, .length = 8), true)));
}

static struct operation *lead_up(struct endpoint *endpoint)
{
	struct operation *pending = NULL;

	if (self.variant != CONNECT)
		ALL_TO_ALL(endpoint, 8);
	if (self.variant == RENDEZVOUS_TO && self.rank == 0)
		pending = POST_SEND(endpoint, .peer = VICTIM, .length = ZERO_COPY_SIZE);
	if (self.variant == RENDEZVOUS_FROM && self.rank == VICTIM)
		POST_SEND(endpoint, .peer = 0, .length = ZERO_COPY_SIZE);
	if (self.variant == RENDEZVOUS_FROM)
		SETTLE(endpoint, VICTIM, 0);
	BARRIER(endpoint);
	/* It completes only if it is matched, so it fails at whatever stage the death comes. */
	if (self.variant == CONNECT && self.rank == 0)
		pending = POST_SEND(endpoint, .peer = VICTIM, .length = 8,
				    .flags = FI_MATCH_COMPLETE);
	return pending;
}

/* On two nodes, the bystander, rank 3, is on the victim's. */
static void killed(void)
{
	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct traffic traffic = {endpoint, AT(traffic_region(endpoint)), .peer = 3 - self.rank};
	struct operation *pending = lead_up(endpoint);
	uint64_t random = self.seed;

	if (self.rank == VICTIM) {
		progress_for(endpoint,
			     random_below(&random, self.variant == CONNECT ? 500 : 20000));
		rank_die();
	}
	if (self.rank != 2)
		AT(traffic_post(&traffic));
	capture_start();
	if (self.rank == 0)
		await_failure(&traffic, pending);
	else
		BARRIER(endpoint);
	capture_stop();
	if (self.rank != 2) {
		AT(traffic_finish(&traffic));
		AT(traffic_run(&traffic, 2));
	}
	FINISH_WITH(endpoint, traffic.region);
}
TEST("dead-peer/connect", killed, .ranks = 4, .variant = CONNECT, .settings = SHORT_TIMEOUT);
TEST("dead-peer/eager", killed, .ranks = 4, .variant = EAGER, .settings = SHORT_TIMEOUT);
TEST("dead-peer/rendezvous-receiver", killed, .ranks = 4, .variant = RENDEZVOUS_TO,
     .settings = SHORT_TIMEOUT);
TEST("dead-peer/rendezvous-sender", killed, .ranks = 4, .variant = RENDEZVOUS_FROM,
     .settings = SHORT_TIMEOUT);
TEST("dead-peer/rma", killed, .ranks = 4, .variant = RMA, .settings = SHORT_TIMEOUT);

/* An injected message has no entry to fail, so the calls must go on or say no, and never stall. */
static void injected(void)
{
	struct endpoint *endpoint = START();
	struct operation *send = operation_create(
		endpoint, REQUEST(.peer = VICTIM, .length = 2 * KIB, .form = FORM_INJECT), true);

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	if (self.rank == VICTIM)
		rank_die();
	QUIET_BARRIER();
	capture_start();
	for (int count = 0; count < 1000 && !AT(operation_offer(send)); count++)
		;
	AT(endpoint_close(endpoint));
	CONTAINS(capture_stop(), "mpiverbs");
}
TEST("dead-peer/injected", injected, .settings = SHORT_TIMEOUT);

static const struct options by_sockaddr = {.addr_format = FI_SOCKADDR_IN};

/* The first life's name, in memory that the lives share. */
static struct name *old_name;

static void first_life(void)
{
	struct endpoint *endpoint = AT(endpoint_join(endpoint_open(&by_sockaddr)));

	*old_name = endpoint->name;
	ALL_TO_ALL(endpoint, 8);
	/* It carries the ACK for the survivor's message, which would otherwise count as lost. */
	SETTLE(endpoint, VICTIM, 0);
	BARRIER(endpoint);
	stop_between_barriers(SIGKILL);
}

static void second_life(void)
{
	struct fi_info *hints = endpoint_hints(&by_sockaddr);

	hints->src_addrlen = sizeof(struct sockaddr_in);
	hints->src_addr = memcpy(allocate(hints->src_addrlen), old_name, hints->src_addrlen);

	struct endpoint *endpoint = AT(endpoint_from_info(endpoint_info(hints), &by_sockaddr));

	EQUAL(memcmp(&endpoint->name, old_name, endpoint->name_size), 0);
	AT(endpoint_join(endpoint));
	RECEIVE(endpoint, .peer = ANY_RANK, .length = 8, .id = 100);
	EXERCISE(endpoint);
	FINISH(endpoint);
}

static void survivor(void)
{
	struct endpoint *endpoint = AT(endpoint_join(endpoint_open(&by_sockaddr)));
	struct operation *old[PROTOCOL_SIZES];

	ALL_TO_ALL(endpoint, 8);
	SETTLE(endpoint, VICTIM, 0);
	BARRIER(endpoint);
	QUIET_BARRIER();
	capture_start();
	for (size_t i = 0; i < COUNT(old); i++)
		old[i] = POST_SEND(endpoint, .peer = VICTIM, .length = protocol_size(endpoint, i),
				   .flags = FI_MATCH_COMPLETE);
	QUIET_BARRIER();
	endpoint_swap_names(endpoint);
	QUIET_BARRIER();
	for (size_t i = 0; i < COUNT(old); i++)
		FAILURE(old[i]);
	capture_stop();
	SEND(endpoint, .peer = VICTIM, .length = 8, .id = 100);
	EXERCISE(endpoint);
	FINISH(endpoint);
}

/* The peer dies with messages on their way, and a new process listens at its address at once. */
static void restarted(void)
{
	if (self.rank != VICTIM) {
		survivor();
		return;
	}
	old_name = map_shared(sizeof(*old_name));
	incarnate(first_life);
	incarnate(second_life);
}
TEST("dead-peer/restarted", restarted, .settings = SHORT_TIMEOUT);

/* Rank 1 is stopped, as in a debugger, for three timeouts. The variant: before it was ever met. */
static void stopped(void)
{
	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct traffic traffic = {endpoint, AT(traffic_region(endpoint)), .peer = !self.rank};

	AT(traffic_run(&traffic, !self.variant));
	BARRIER(endpoint);
	if (self.rank == 0) {
		QUIET_BARRIER();

		struct operation *send =
			POST_SEND(endpoint, .peer = 1, .length = ZERO_COPY_SIZE, .tag = 1);

		progress_for(endpoint, 1500000);
		QUIET_BARRIER();
		COMPLETE(send);
	} else {
		stop_between_barriers(SIGCONT);
		RECEIVE(endpoint, .length = ZERO_COPY_SIZE, .tag = 1);
	}
	AT(traffic_run(&traffic, 2));
	FINISH_WITH(endpoint, traffic.region);
}
TEST("stopped-peer/connected", stopped, .settings = "FI_MPIVERBS_TIMEOUT=0.5");
TEST("stopped-peer/never-met", stopped, .variant = true, .settings = "FI_MPIVERBS_TIMEOUT=0.5");
