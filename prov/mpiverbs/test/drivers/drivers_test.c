/* The provider's queue-pair code on the real libmlx5 and libbnxt_re, over fake_uverbs.c. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "../unit.h"
#include "base/settings.h"
#include "link/verbs/state.h"
#include "proto/proto.h"
#include "send_queue.h"

#define PEER_COUNT 5
#define ROUND_COUNT 20
/* Enough to cross the end of the longest send queue, bnxt_re's in variable mode, several times. */
#define REQUEST_COUNT 20000

static struct mv_engine engine;
static struct mv_rails rails;
static struct mv_nics *nics;
static struct mv_proto proto;
static struct mv_port *port;

struct driver_case {
	enum fake_driver driver;
	void (*run)(void);
};

static void open_link(enum fake_driver driver)
{
	rails = (struct mv_rails){.rail = {{.port = 1,
					    .contact = {MV_FAMILY_IPV4, .mtu = IBV_MTU_4096,
							.address = {192, 0, 2, 1}},
					    .xrc = driver == FAKE_MLX5}},
				  .count = 1};
	snprintf(rails.rail->device, sizeof(rails.rail->device), "%s",
		 fake_uverbs_get_device_name(driver));
	assert_int_equal(mv_engine_open(&engine, false), 0);
	mv_engine_lock(&engine);
	assert_int_equal(mv_nics_open(&engine, &rails, &nics), 0);
	proto.link = (struct mv_link){.engine = &engine, .rails = &rails, .secret = getpid()};
	assert_int_equal(mv_link_open(&proto.link, nics, NULL), 0);
	port = proto.link.verbs->ports;
}

static void disconnect_peers(void)
{
	mv_list_each(&proto.link.channels, struct mv_channel, member, channel)
		mv_channel_fail(channel, FI_ESHUTDOWN, "it closed its endpoint");
	mv_qp_reap(proto.link.verbs, MV_NEVER);
	assert_int_equal(fake_uverbs.qp_handle_count, 0);
}

static void close_link(void)
{
	disconnect_peers();
	mv_link_close(&proto.link);
	mv_nics_close(nics);
	mv_engine_unlock(&engine);
	mv_engine_close(&engine);
}

static struct mv_request create_request(uint64_t token, enum mv_wish wish, bool has_target)
{
	struct mv_request request = {.preamble = mv_cm_preamble(port, wish),
				     .from = token,
				     .to = proto.link.name.token,
				     .route.id = 1,
				     .has_target = has_target};

	request.mac = mv_request_compute_mac(&proto.link, &request, &port->contact);
	return request;
}

/* Returns the provider's reply. */
static enum mv_verdict deliver_request(struct mv_request request)
{
	struct rdma_cm_id *id;

	assert_int_equal(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
	mv_accept(port, id,
		  &(struct rdma_conn_param){.private_data = &request,
					    .private_data_len = sizeof(request)});
	return fake_rdmacm_reply_code;
}

static enum mv_verdict request_connection(uint64_t token, enum mv_wish wish, bool has_target)
{
	return deliver_request(create_request(token, wish, has_target));
}

static void rc_peers_are_released(void)
{
	for (int round = 0; round < ROUND_COUNT; round++) {
		for (uint64_t token = 1; token <= PEER_COUNT; token++)
			assert_int_equal(
				request_connection(token, token % 2 ? MV_WISH_RC : MV_WISH_EXTERNAL,
						   false),
				MV_VERDICT_ACCEPTED);
		assert_int_equal(fake_uverbs.qp_handle_count, PEER_COUNT);
		disconnect_peers();
	}
}

/* libmlx5 40 to 66 crashes in ibv_destroy_qp on a handle from ibv_open_qp. */
static void xrc_peers_are_released(void)
{
	for (int round = 0; round < ROUND_COUNT; round++) {
		assert_int_equal(request_connection(1, MV_WISH_XRC, false), MV_VERDICT_ACCEPTED);
		for (uint64_t token = 2; token <= PEER_COUNT; token++)
			assert_int_equal(request_connection(token, MV_WISH_XRC, true),
					 MV_VERDICT_ATTACHED);
		disconnect_peers();
	}
}

/* All that an external peer can have seen: its own MAC, and requests that were made to it. */
static void forged_requests_are_rejected(void)
{
	struct mv_request external = create_request(1, MV_WISH_EXTERNAL, false);
	struct mv_contact other_listener = port->contact;

	other_listener.port++;
	for (enum mv_wish wish = MV_WISH_RC; wish <= MV_WISH_XRC; wish++) {
		struct mv_request request = create_request(1, wish, false);

		request.mac = external.mac;
		assert_int_equal(deliver_request(request), MV_VERDICT_OTHER_JOB);
		request.mac = mv_request_compute_mac(&proto.link, &request, &other_listener);
		assert_int_equal(deliver_request(request), MV_VERDICT_OTHER_JOB);
	}
	assert_int_equal(fake_uverbs.qp_handle_count, 0);
	assert_int_equal(request_connection(1, MV_WISH_RC, false), MV_VERDICT_ACCEPTED);
	assert_int_equal(deliver_request(external), MV_VERDICT_STRANGER);
}

/* Calls the endpoint `token` as a member, and returns the lane after its reply. */
static struct mv_lane *deliver_reply(uint64_t token, bool has_valid_mac)
{
	struct mv_reply_data reply = {mv_cm_preamble(port, MV_VERDICT_ACCEPTED), .route.id = 1,
				      .mtu = IBV_MTU_4096};
	struct mv_verbs_channel *channel;
	struct mv_qp *qp;

	assert_int_equal(
		mv_verbs_channel_create(port->verbs, &(struct mv_name){.token = token}, &channel),
		0);
	qp = mv_qp_create(port, MV_QP_RC, channel->lanes);
	assert_non_null(qp);
	mv_lane_join(channel->lanes, qp);
	assert_int_equal(rdma_create_id(NULL, &qp->cm, qp, RDMA_PS_TCP), 0);
	mv_call_on_event(qp, &(struct rdma_cm_event){.event = RDMA_CM_EVENT_ROUTE_RESOLVED});
	reply.mac = has_valid_mac ? mv_reply_compute_mac(&proto.link, &reply, qp->request_mac)
				  : qp->request_mac;
	mv_call_on_event(
		qp, &(struct rdma_cm_event){.event = RDMA_CM_EVENT_CONNECT_RESPONSE,
					    .param.conn = {.private_data = &reply,
							   .private_data_len = sizeof(reply)}});
	return channel->lanes;
}

static void forged_replies_are_rejected(void)
{
	const struct mv_lane *lane;

	assert_int_equal(mv_port_prepare(port, MV_WISH_RC), 0);
	lane = deliver_reply(1, false);
	assert_int_equal(fake_uverbs.qp_handle_count, 0);
	assert_int_equal(lane->channel->membership, MV_MEMBERSHIP_EXTERNAL);
	assert_true(deliver_reply(2, true)->up);
}

static struct mv_qp *create_ready_qp(enum mv_qp_kind kind)
{
	struct mv_qp *qp;

	assert_int_equal(mv_port_prepare(port, kind == MV_QP_RC ? MV_WISH_RC : MV_WISH_XRC), 0);
	qp = mv_qp_create(port, kind, NULL);
	assert_non_null(qp);
	assert_int_equal(mv_qp_allocate(qp), 0);
	qp->callee_mtu = IBV_MTU_4096;
	assert_int_equal(mv_qp_activate(qp, NULL, -1), 0);
	qp->state = MV_QP_UP;
	return qp;
}

/* Every third request is inline. Requests that can be in the queue together differ in length. */
static uint32_t get_request_length(uint32_t number)
{
	return number % 3 ? 1000 + number : 1 + number / 3 % 59;
}

static void post_send(struct mv_qp *qp, bool is_chained)
{
	static char payload[MV_CACHE_LINE];
	uint32_t length = get_request_length(qp->posted + 1);

	mv_qp_post(qp,
		   (struct mv_post){IBV_WR_SEND, length <= qp->inline_size ? IBV_SEND_INLINE : 0,
				    payload, length, .srq = 1, .chained = is_chained});
}

/* Posts batches of random sizes, with single requests between them, until the queue is full. */
static void fill_send_queue(struct mv_qp *qp)
{
	while (mv_qp_has_room(qp)) {
		mv_qp_open_chain(qp);
		for (uint64_t count = 1 + draw(40); count && mv_qp_has_room(qp); count--)
			post_send(qp, true);
		mv_qp_close_chain(qp);
		if (mv_qp_has_room(qp) && draw(2))
			post_send(qp, false);
	}
}

static void check_batches(enum mv_qp_kind kind)
{
	struct mv_qp *qp = create_ready_qp(kind);
	struct send_queue queue = {fake_uverbs.last_qp, .is_xrc = kind == MV_QP_XRC_SEND};

	/* mlx5 must keep the faster interface. */
	assert_true(qp->extended || fake_uverbs.driver != FAKE_MLX5);
	while (qp->posted < REQUEST_COUNT) {
		fill_send_queue(qp);
		assert_null(qp->trouble.what);
		while (queue.wqe_count < qp->posted)
			send_queue_consume(&queue, get_request_length(queue.wqe_count + 1));
		while (mv_port_poll_departures(port))
			continue;
		assert_int_equal(qp->retired, qp->signalled);
	}
	assert_true(queue.wrap_count >= 2);
	mv_qp_close(qp);
}

/* With ibv_wr_*, libbnxt_re 56 and later loses requests of a batch, or crashes at the wrap. */
static void rc_batches_are_posted(void)
{
	check_batches(MV_QP_RC);
}

static void xrc_batches_are_posted(void)
{
	check_batches(MV_QP_XRC_SEND);
}

static void *run_case(void *argument)
{
	const struct driver_case *driver_case = argument;

	/* cmocka, and libraries that libfabric links, catch these. */
	signal(SIGABRT, SIG_DFL);
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	open_link(driver_case->driver);
	driver_case->run();
	close_link();
	return NULL;
}

/* A driver that crashes may hold its locks, so each case has a process of its own. */
static void run_in_child(void **state)
{
	finish_child(start_child(run_case, *state));
}

#define DRIVER_TEST(label, driver, function)                                              \
	{                                                                                 \
		label "/" #function, run_in_child, .initial_state = &(struct driver_case) \
		{                                                                         \
			driver, function                                                  \
		}                                                                         \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DRIVER_TEST("mlx5", FAKE_MLX5, rc_batches_are_posted),
		DRIVER_TEST("mlx5", FAKE_MLX5, xrc_batches_are_posted),
		DRIVER_TEST("mlx5", FAKE_MLX5, rc_peers_are_released),
		DRIVER_TEST("mlx5", FAKE_MLX5, xrc_peers_are_released),
		DRIVER_TEST("mlx5", FAKE_MLX5, forged_requests_are_rejected),
		DRIVER_TEST("mlx5", FAKE_MLX5, forged_replies_are_rejected),
		DRIVER_TEST("bnxt_re-static", FAKE_BNXT_STATIC, rc_batches_are_posted),
		DRIVER_TEST("bnxt_re-static", FAKE_BNXT_STATIC, rc_peers_are_released),
		DRIVER_TEST("bnxt_re-variable", FAKE_BNXT_VARIABLE, rc_batches_are_posted),
		DRIVER_TEST("bnxt_re-variable", FAKE_BNXT_VARIABLE, rc_peers_are_released),
	};
	int failure_count;

	alarm(WATCHDOG);
	mv_settings = mv_settings_default();
	mv_settings.shm = false;
	fake_uverbs_create_sysfs();
	failure_count = cmocka_run_group_tests(tests, NULL, NULL);
	fake_uverbs_remove_sysfs();
	return failure_count;
}
