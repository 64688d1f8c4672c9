/* Only a process that has an endpoint's name, and its auth_key, gets in. Others disturb nobody. */
#include <rdma/rdma_cma.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/traffic.h"

#define SHORT_TIMEOUT "FI_MPIVERBS_TIMEOUT=2"

enum stranger {
	WRONG_TOKEN,
	WRONG_KEY,
	NO_KEY,
	RANDOM_REQUESTS
};

static void expect_refusal(const struct name *name)
{
	struct endpoint *stranger = AT(endpoint_open(
		&(struct options){.auth_key = self.variant == WRONG_KEY ? "another job" : NULL}));

	stranger->names[0] = *name;
	if (self.variant == WRONG_TOKEN)
		stranger->names[0].bytes[NAME_TOKEN] ^= 2;
	endpoint_insert(stranger, 0);

	struct operation *send = operation_create(stranger, REQUEST(.length = 8, .id = 666), true);

	if (!AT(operation_offer(send)))
		FAILURE(send);
	AT(endpoint_close(stranger));
}

static void expect_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	SYSTEM(!AT(rdma_get_cm_event(channel, &event)));
	if (event->event != type)
		FAIL("got %s, not %s", rdma_event_str(event->event), rdma_event_str(type));
	rdma_ack_cm_event(event);
}

/* A connection request straight from rdmacm, with made-up private data. */
static void expect_rejection(struct name *name, uint8_t length)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	char data[UINT8_MAX];
	struct rdma_conn_param request = {
		.private_data = data, .private_data_len = length, .qp_num = 0x7000 + length};
	struct rdma_cm_id *id;

	pattern_fill(data, length, length, 0);
	SYSTEM(channel);
	SYSTEM(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	SYSTEM(!rdma_resolve_addr(id, NULL, (struct sockaddr *)name, 2000));
	expect_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	SYSTEM(!rdma_resolve_route(id, 2000));
	expect_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	SYSTEM(!rdma_connect(id, &request));
	expect_event(channel, RDMA_CM_EVENT_REJECTED);
	SYSTEM(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

/* Rank 1 plays the stranger, in the middle of its own traffic with rank 0. */
static void stranger(void)
{
	bool keyed = self.variant == WRONG_KEY || self.variant == NO_KEY;
	struct endpoint *endpoint =
		START(TRAFFIC_OPTIONS, .auth_key = keyed ? "this job" : NULL,
		      .addr_format = self.variant == RANDOM_REQUESTS ? FI_SOCKADDR_IN : 0);
	struct traffic traffic = {endpoint, AT(traffic_region(endpoint)), .peer = !self.rank};

	AT(traffic_run(&traffic, 1));
	AT(traffic_post(&traffic));
	capture_start();
	for (int length = 0; self.rank == 1 && self.variant == RANDOM_REQUESTS && length <= 56;
	     length += 4)
		expect_rejection(&endpoint->names[0], length);
	if (self.rank == 1 && self.variant != RANDOM_REQUESTS)
		expect_refusal(&endpoint->names[0]);
	AT(traffic_finish(&traffic));
	BARRIER(endpoint);
	capture_stop();
	EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = ANY_RANK, .flags = FI_PEEK)), -FI_ENOMSG);
	BARRIER(endpoint);
	AT(traffic_run(&traffic, 1));
	FINISH_WITH(endpoint, traffic.region);
}
TEST("stranger/wrong-token", stranger, .variant = WRONG_TOKEN, .settings = SHORT_TIMEOUT);
TEST("stranger/wrong-key", stranger, .variant = WRONG_KEY, .settings = SHORT_TIMEOUT);
TEST("stranger/no-key", stranger, .variant = NO_KEY, .settings = SHORT_TIMEOUT);
TEST("stranger/random-requests-by-sockaddr", stranger, .variant = RANDOM_REQUESTS, .verbs = true);

/* While it is not 0, the next request for 8 random bytes gets it: that is an endpoint's token. */
static uint64_t forced_token;

ssize_t getrandom(void *buffer, size_t length, unsigned flags)
{
	if (!forced_token || length != sizeof(forced_token))
		return syscall(SYS_getrandom, buffer, length, flags);
	memcpy(buffer, &forced_token, length);
	forced_token = 0;
	return (ssize_t)length;
}

/* Rank 1 is of another job, and calls rank 0 with the token of the rank that is the variant. */
static void call_with_foreign_token(void)
{
	if (self.rank == 1) {
		job_set_id("another job");
		/* softhca's nodes share one namespace of sockets, where the token is taken. */
		SYSTEM(!setenv("FI_MPIVERBS_SHM", "0", 1));
	}

	struct endpoint *endpoint = START();

	SETTLE(endpoint, 2, 0);
	SETTLE(endpoint, 0, 2);
	BARRIER(endpoint);
	if (self.rank == 1) {
		const char *token = endpoint->names[self.variant].bytes + NAME_TOKEN;

		memcpy(&forced_token, token, sizeof(forced_token));

		struct endpoint *impostor = AT(sibling_open(endpoint, &(struct options){}));

		EQUAL(memcmp(impostor->name.bytes + NAME_TOKEN, token, sizeof(forced_token)), 0);
		capture_start();
		FAILURE(POST_SEND(impostor, .peer = 0, .length = 8, .flags = FI_DELIVERY_COMPLETE));
		AT(sibling_close(impostor));
		capture_stop();
	}
	BARRIER(endpoint);
	SETTLE(endpoint, 0, self.variant);
	FINISH(endpoint);
}
#define FOREIGN_TOKEN_TEST \
	call_with_foreign_token, .ranks = 3, .two_nodes = true, .settings = SHORT_TIMEOUT
TEST("impersonation/token-of-the-callee", FOREIGN_TOKEN_TEST, .variant = 0);
TEST("impersonation/token-of-a-local-peer", FOREIGN_TOKEN_TEST, .variant = 2);
