/* Conformance of rdmacm with the caller's own QPs, then what only the model can show of it. */
#include <arpa/inet.h>
#include <signal.h>
#include <sys/resource.h>

#include <infiniband/ib.h>

#include "fixture.h"

#define PORT 18515
#define NODE_0 "198.51.100.1"
#define NODE_1 "198.51.100.2"
#define CONNECTIONS 10000

static struct rdma_event_channel *active_channel, *passive_channel;
static struct rdma_cm_id *listener, *active, *passive;
static union {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_ib ib;
} address;
/* The last event, with its private data. */
static struct rdma_cm_event event;
static uint8_t data[256];
static struct rdma_conn_param parameters = {.private_data = "\1\2hello",
					    .private_data_len = 8,
					    .responder_resources = 2,
					    .initiator_depth = 3,
					    .retry_count = 6,
					    .rnr_retry_count = 5,
					    .qp_num = 0x1234};

static const char *next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *got;

	REQUIRE(is_readable(channel->fd, 20000) && !rdma_get_cm_event(channel, &got));
	event = *got;
	if (event.param.conn.private_data_len)
		memcpy(data, event.param.conn.private_data, event.param.conn.private_data_len);
	if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		passive = event.id;
	rdma_ack_cm_event(got);
	return rdma_event_str(event.event) + strlen("RDMA_CM_EVENT_");
}

static void say_next(struct rdma_event_channel *channel)
{
	const char *name = next_event(channel);

	say(event.status ? "%s(%d)" : "%s", name, event.status);
}

static void expect(struct rdma_event_channel *channel, const char *name)
{
	REQUIRE(!strcmp(next_event(channel), name));
}

static void aim_at(const char *ip)
{
	address.in = (struct sockaddr_in){AF_INET, htons(PORT), {inet_addr(ip)}, {0}};
}

static void start_listener(int backlog)
{
	if (!address.any.sa_family)
		aim_at(NODE_0);
	REQUIRE(passive_channel = rdma_create_event_channel());
	REQUIRE(!rdma_create_id(passive_channel, &listener, NULL, RDMA_PS_TCP));
	REQUIRE(!rdma_bind_addr(listener, &address.any) && !rdma_listen(listener, backlog));
}

static void start_resolving(void)
{
	if (!active_channel)
		REQUIRE(active_channel = rdma_create_event_channel());
	REQUIRE(!rdma_create_id(active_channel, &active, NULL, RDMA_PS_TCP));
	REQUIRE(!rdma_resolve_addr(active, NULL, &address.any, 2000));
}

static void resolve(void)
{
	start_resolving();
	expect(active_channel, "ADDR_RESOLVED");
	REQUIRE(!rdma_resolve_route(active, 2000));
	expect(active_channel, "ROUTE_RESOLVED");
}

static void dial(void)
{
	resolve();
	REQUIRE(!rdma_connect(active, &parameters));
}

static void request(void)
{
	start_listener(0);
	dial();
	expect(passive_channel, "CONNECT_REQUEST");
}

static void finish_handshake(void)
{
	REQUIRE(!rdma_accept(passive, &(struct rdma_conn_param){.qp_num = parameters.qp_num + 1}));
	expect(active_channel, "CONNECT_RESPONSE");
	REQUIRE(!rdma_establish(active));
	expect(passive_channel, "ESTABLISHED");
}

static struct ibv_qp_attr apply(struct rdma_cm_id *id, struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = {.qp_state = state};
	int mask;

	REQUIRE(!rdma_init_qp_attr(id, &attributes, &mask));
	REQUIRE(!ibv_modify_qp(end->qp, &attributes, mask));
	return attributes;
}

static void ready_qp(struct rdma_cm_id *id, struct end *end)
{
	unsigned access = apply(id, end, IBV_QPS_INIT).qp_access_flags;
	struct ibv_qp_attr rtr = apply(id, end, IBV_QPS_RTR), rts = apply(id, end, IBV_QPS_RTS);

	say("access=%u depth=%u/%u retry=%u/%u timer=%u", access, rts.max_rd_atomic,
	    rtr.max_dest_rd_atomic, rts.retry_cnt, rts.rnr_retry, rtr.min_rnr_timer);
}

static void say_heard(void)
{
	const struct rdma_conn_param *heard = &event.param.conn;

	say("%u:%u%s", heard->private_data_len, data[0], data + 2);
}

/* `active` has its route. Connects a to b, and sends a message. */
static void connect_own_qps(void)
{
	open_pair();
	say("access=%u", apply(active, &a, IBV_QPS_INIT).qp_access_flags);
	parameters.qp_num = a.number;
	REQUIRE(!rdma_connect(active, &parameters));
	expect(passive_channel, "CONNECT_REQUEST");
	say_heard();
	ready_qp(passive, &b);
	parameters = (struct rdma_conn_param){"\3\4world", 8, 3, 2, 0, 0, 4, 0, b.number};
	REQUIRE(!rdma_accept(passive, &parameters) && !post_receive(&b, 8));
	expect(active_channel, "CONNECT_RESPONSE");
	say_heard();
	ready_qp(active, &a);
	REQUIRE(!rdma_establish(active));
	say_next(passive_channel);
	issue(IBV_WR_SEND, 8);
	say_completions(&b, 1);
}

static void own_qps(void)
{
	start_listener(0);
	resolve();
	connect_own_qps();
}

static void disconnect(void)
{
	request();
	finish_handshake();
	REQUIRE(!rdma_disconnect(active));
	say_next(passive_channel);
	say("%d", is_readable(active_channel->fd, 100));
	REQUIRE(!rdma_disconnect(passive));
	say_next(active_channel);
	say_next(active_channel);
}

static void destroy_connected(void)
{
	request();
	finish_handshake();
	REQUIRE(!rdma_destroy_id(active));
	say_next(passive_channel);
}

static void reject(void)
{
	request();
	REQUIRE(!rdma_reject(passive, "\5\6no", 5));
	say_next(active_channel);
	say_heard();
}

static void no_listener(void)
{
	aim_at(NODE_0);
	dial();
	say_next(active_channel);
}

static void listener_closes(void)
{
	start_listener(0);
	dial();
	REQUIRE(is_readable(passive_channel->fd, 20000) && !rdma_destroy_id(listener));
	say_next(active_channel);
	say("%d", is_readable(passive_channel->fd, 0));
}

static void caller_gives_up(void)
{
	request();
	REQUIRE(!rdma_accept(passive, &(struct rdma_conn_param){.qp_num = 9}));
	expect(active_channel, "CONNECT_RESPONSE");
	REQUIRE(!rdma_destroy_id(active));
	say_next(passive_channel);
}

static void data_before_established(void)
{
	request();
	REQUIRE(!rdma_accept(passive, &(struct rdma_conn_param){.qp_num = 9}));
	say_failure(rdma_notify(passive, IBV_EVENT_COMM_EST));
	say_next(passive_channel);
	say_failure(rdma_notify(passive, IBV_EVENT_COMM_EST));
}

static void taken_or_foreign_address(void)
{
	start_listener(0);
	REQUIRE(!rdma_create_id(passive_channel, &active, NULL, RDMA_PS_TCP));
	say_failure(rdma_bind_addr(active, &address.any));
	REQUIRE(!rdma_create_id(passive_channel, &active, NULL, RDMA_PS_TCP));
	aim_at(NODE_1);
	say_failure(rdma_bind_addr(active, &address.any));
}

static void long_private_data(void)
{
	start_listener(0);
	resolve();
	parameters.private_data = data;
	parameters.private_data_len = 57;
	say_failure(rdma_connect(active, &parameters));
	parameters.private_data_len = 56;
	dial();
	expect(passive_channel, "CONNECT_REQUEST");
	say_failure(rdma_reject(passive, data, 149));
	parameters.private_data_len = 197;
	say_failure(rdma_accept(passive, &parameters));
	say_next(active_channel);
}

static void same_qp_twice(void)
{
	request();
	finish_handshake();
	dial();
	say_next(active_channel);
}

static void full_backlog(void)
{
	start_listener(1);
	dial();
	parameters.qp_num++;
	dial();
	say_next(passive_channel);
	say_next(passive_channel);
}

static void ignored_request(void)
{
	request();
	say_next(active_channel);
}

static void unknown_address(void)
{
	aim_at("198.51.100.99");
	start_resolving();
	say_next(active_channel);
}

static void failed_route(void)
{
	aim_at(NODE_1);
	start_resolving();
	expect(active_channel, "ADDR_RESOLVED");
	for (int i = 0; i < 2; i++) {
		REQUIRE(!rdma_resolve_route(active, 2000));
		say_next(active_channel);
		control("route-failure-rate=0");
	}
}

static void lost_request(void)
{
	start_listener(0);
	dial();
	say("%d", is_readable(passive_channel->fd, 0));
	control("cm-loss-rate=0");
	say_next(passive_channel);
}

static void type_of_service_and_vlan(void)
{
	aim_at("198.19.10.1");
	start_listener(0);
	start_resolving();
	expect(active_channel, "ADDR_RESOLVED");
	REQUIRE(!rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){104}, 1));
	REQUIRE(!rdma_resolve_route(active, 2000));
	expect(active_channel, "ROUTE_RESOLVED");
	connect_own_qps();
	issue(IBV_WR_RDMA_READ, 100);
	await(&a);
	await(&a);
	say("%ld %ld", count_of("bytes.tclass.104"), count_of("bytes.vlan.7"));
}

static void aim_at_own_gid(void)
{
	struct end end = {};

	open_end(&end, 0);
	address.ib = (struct sockaddr_ib){.sib_family = AF_IB,
					  .sib_pkey = htons(0x8001),
					  .sib_sid = htobe64(RDMA_IB_IP_PS_TCP),
					  .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)};
	REQUIRE(!ibv_query_gid(end.context, 1, 0, (union ibv_gid *)&address.ib.sib_addr));
	start_listener(0);
	memcpy(&address, rdma_get_local_addr(listener), sizeof(address));
	REQUIRE(rdma_get_src_port(listener));
}

static void say_path_counts(int sl)
{
	say("%ld %ld %ld", count_of("sa_queries"), count_of("bytes.pkey.0x8001"),
	    count_of(sl == 3 ? "bytes.sl.3" : "bytes.sl.5"));
}

static void gid_with_path_query(void)
{
	aim_at_own_gid();
	resolve();
	connect_own_qps();
	say_path_counts(3);
}

static void gid_with_own_path(void)
{
	struct ibv_path_data path = {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY,
				     .path = {.dlid = htons(1),
					      .slid = htons(1),
					      .pkey = htons(0x8001),
					      .qosclass_sl = htons(5),
					      .mtu = IBV_MTU_2048,
					      .packetlifetime = 14}};

	aim_at_own_gid();
	start_resolving();
	expect(active_channel, "ADDR_RESOLVED");
	path.path.sgid = path.path.dgid = active->route.addr.addr.ibaddr.sgid;
	say_failure(
		rdma_set_option(active, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)));
	path.flags |= IBV_PATH_FLAG_BIDIRECTIONAL;
	REQUIRE(!rdma_set_option(active, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)));
	expect(active_channel, "ROUTE_RESOLVED");
	connect_own_qps();
	say_path_counts(5);
}

static void gid_request_looks_like_ip(void)
{
	aim_at_own_gid();
	parameters.private_data = "\0\x40......";
	dial();
	say_next(active_channel);
}

/* Accepts on node 1, until it is killed. */
static pid_t start_acceptor(void)
{
	pid_t child = fork_peer();
	char ready = 0;

	aim_at(NODE_1);
	if (!child)
		start_listener(0);
	swap(&ready, &ready, 1);
	if (child)
		return child;
	open_end(&b, 'b');
	for (;;) {
		if (strcmp(next_event(passive_channel), "CONNECT_REQUEST") != 0)
			continue;
		create_qp(&b);
		for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
			apply(passive, &b, state);
		REQUIRE(!rdma_accept(passive, &(struct rdma_conn_param){.qp_num = b.number}));
	}
}

static void many_connections_then_kill(void)
{
	pid_t child;

	REQUIRE(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16}));
	child = start_acceptor();
	for (parameters.qp_num = 1; parameters.qp_num <= CONNECTIONS; parameters.qp_num++) {
		dial();
		expect(active_channel, "CONNECT_RESPONSE");
		REQUIRE(!rdma_establish(active));
	}
	say("%ld %ld", count_of("node1.qps.rc"), count_of("process.cm_ids"));
	REQUIRE(!kill(child, SIGKILL));
	for (int i = 0; i < CONNECTIONS; i++)
		expect(active_channel, "DISCONNECTED");
	say("%ld", count_of("node1.objects"));
}

#define CONNECTED(request)                                                                 \
	"access=0 " request " access=14 depth=2/3 retry=6/5 timer=0 196:3world access=14 " \
	"depth=3/2 retry=6/4 timer=0 ESTABLISHED 101:RECV"
#define FAST "--speedup 1000"

const struct test cm_tests[] = {
	TEST(own_qps, CONNECTED("56:1hello")),
	TEST(disconnect, "DISCONNECTED 0 DISCONNECTED TIMEWAIT_EXIT"),
	TEST(destroy_connected, "DISCONNECTED"),
	TEST(reject, "REJECTED(28) 148:5no"),
	TEST(no_listener, "REJECTED(8)"),
	TEST(listener_closes, "REJECTED(28) 0"),
	TEST(caller_gives_up, "REJECTED(28)"),
	TEST(data_before_established, "ok ESTABLISHED EISCONN"),
	TEST(taken_or_foreign_address, "EADDRINUSE EADDRNOTAVAIL"),
	TEST(long_private_data, "EINVAL EINVAL EINVAL REJECTED(28)", "private-data"),
	TEST(same_qp_twice, "REJECTED(10)", "stale-connection"),
	TEST(full_backlog, "CONNECT_REQUEST CONNECT_REQUEST", "backlog", .options = "--speedup 10"),
	TEST(ignored_request, "UNREACHABLE(-110)", .options = FAST),
	TEST(unknown_address, "ADDR_ERROR(-110)", .options = FAST),
	TEST(failed_route, "ROUTE_ERROR(-110) ROUTE_RESOLVED",
	     .options = "--fault route-failure-rate=1"),
	TEST(lost_request, "0 CONNECT_REQUEST", .options = "--speedup 10 --fault cm-loss-rate=1"),
	TEST(type_of_service_and_vlan, CONNECTED("56:1hello") " 108 108",
	     .options = "--port *:0,vlan=7"),
	TEST(gid_with_path_query, CONNECTED("92:0hello") " 1 8 8",
	     .options = "--link ib --port *:0,sl=3"),
	TEST(gid_with_own_path, "EINVAL " CONNECTED("92:0hello") " 0 8 8", .options = "--link ib"),
	TEST(gid_request_looks_like_ip, "REJECTED(28)", "private-data", .options = "--link ib"),
	TEST(many_connections_then_kill, "10000 10000 0", .options = ""),
	{0},
};
