/* What soft-RoCE cannot show: XRC, nodes, profiles, rates, faults and counts. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "fixture.h"

static void say_outcome(enum ibv_wr_opcode opcode, uint32_t length)
{
	issue(opcode, length);
	say_completions(&a, 1);
}

static struct ibv_xrcd *open_domain(const struct end *end, int file, int flags)
{
	struct ibv_xrcd_init_attr attributes = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
						file, flags};

	return ibv_open_xrcd(end->context, &attributes);
}

static struct ibv_xrcd *open_receiver(struct end *end, int file)
{
	struct ibv_srq_init_attr_ex init = {.attr = {4, 1, 0},
					    .comp_mask =
						    IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						    IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
					    .srq_type = IBV_SRQT_XRC};

	open_end(end, 'b');
	REQUIRE(init.xrcd = open_domain(end, file, O_CREAT));
	init.pd = end->pd;
	init.cq = end->cq;
	REQUIRE(end->srq = ibv_create_srq_ex(end->context, &init));
	REQUIRE(!ibv_get_srq_num(end->srq, &end->srq_number) && !post_receive(end, 8));
	return init.xrcd;
}

static struct ibv_qp *open_target(struct ibv_xrcd *xrcd, uint32_t number)
{
	struct ibv_qp_open_attr attributes = {IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						      IBV_QP_OPEN_ATTR_TYPE,
					      number, xrcd, NULL, IBV_QPT_XRC_RECV};

	return ibv_open_qp(xrcd->context, &attributes);
}

/* b makes the target. `other` shares its domain, which is returned. */
static struct ibv_xrcd *connect_xrc(struct end *other)
{
	struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_XRC_RECV,
					   .comp_mask = IBV_QP_INIT_ATTR_XRCD};
	int file = memfd_create("domain", 0);

	shape.init.qp_type = IBV_QPT_XRC_SEND;
	shape.qp.timeout = 8;
	open_end(&a, 'a');
	create_qp(&a);
	init.xrcd = open_receiver(&b, file);
	REQUIRE(b.qp = ibv_create_qp_ex(b.context, &init));
	b.number = b.qp->qp_num;
	connect_pair();
	return open_receiver(other, file);
}

static void xrc_domains(void)
{
	int file = memfd_create("domain", 0);
	struct end other = {};

	connect_xrc(&other);
	say_failure(!open_domain(&a, file, 0));
	say_failure(!open_domain(&a, file, O_CREAT | O_EXCL));
	say_failure(!open_domain(&b, file, O_CREAT | O_EXCL));
	say_failure(!open_target(open_domain(&b, file, 0), b.number));
}

static void xrc_target_lasts_while_held(void)
{
	struct end other = {};
	struct ibv_xrcd *xrcd = connect_xrc(&other);

	REQUIRE(other.qp = open_target(xrcd, b.number));
	say_outcome(IBV_WR_SEND, 8);
	say_completions(&b, 1);
	REQUIRE(!ibv_close_device(b.context));
	b = other;
	say_outcome(IBV_WR_SEND, 8);
	say_completions(&b, 1);
	say_outcome(IBV_WR_RDMA_READ, 8);
	say("%ld", count_of("qps.xrc_recv"));
	REQUIRE(!ibv_destroy_qp(b.qp));
	say_outcome(IBV_WR_RDMA_READ, 8);
}

static void xrc_dead_srq_breaks_all(void)
{
	struct end other = {};
	struct ibv_xrcd *xrcd = connect_xrc(&other);

	REQUIRE(other.qp = open_target(xrcd, b.number));
	REQUIRE(!ibv_destroy_srq(b.srq));
	say_outcome(IBV_WR_SEND, 8);
	b = other;
	say_outcome(IBV_WR_SEND, 8);
	say_event(&other);
	say_state(&other);
}

static void xrc_key_of_other_srq(void)
{
	struct end other = {};

	connect_xrc(&other);
	b.mr = other.mr;
	b.buffer = other.buffer;
	say_outcome(IBV_WR_RDMA_WRITE, 8);
}

static void xrc_rnr_stalls_all(void)
{
	struct end other = {};
	struct ibv_wc wc;

	connect_xrc(&other);
	issue(IBV_WR_SEND, 8);
	issue(IBV_WR_SEND, 8);
	b.srq_number = other.srq_number;
	issue(IBV_WR_SEND, 8);
	say("%d", count_of("rnr_naks") > 0);
	say("%d", ibv_poll_cq(other.cq, 1, &wc));
	REQUIRE(!post_receive(&b, 8));
	say_completions(&other, 1);
}

/* b is in a child on node 1, which is stopped. */
static pid_t connect_to_stopped_peer(void)
{
	static struct ibv_mr remote;
	pid_t child = fork_peer();
	struct end *mine = child ? &a : &b, *theirs = child ? &b : &a;

	shape.qp.timeout = 8;
	open_end(mine, child ? 'a' : 'b');
	create_qp(mine);
	swap(mine, theirs, sizeof(*mine));
	connect_qp(mine->qp, theirs);
	swap(mine->mr, &remote, sizeof(remote));
	theirs->mr = &remote;
	if (!child)
		for (;;)
			raise(SIGSTOP);
	REQUIRE(waitpid(child, NULL, WUNTRACED) == child);
	return child;
}

static void stopped_then_killed(void)
{
	pid_t child = connect_to_stopped_peer();

	say_outcome(IBV_WR_RDMA_WRITE, 1);
	say_outcome(IBV_WR_RDMA_READ, 2);
	say("%.3s", a.buffer);
	say_outcome(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	REQUIRE(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	say_outcome(IBV_WR_RDMA_WRITE, 1);
}

static void other_network(void)
{
	connect_to_stopped_peer();
	say_outcome(IBV_WR_RDMA_WRITE, 1);
}

static void identity(void)
{
	char text[PATH_MAX] = "";
	struct ifaddrs *interfaces;

	REQUIRE(!setenv("OMPI_COMM_WORLD_RANK", "5", true) && !gethostname(text, sizeof(text)));
	say("%s", text);
	REQUIRE(!getifaddrs(&interfaces));
	for (struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
		if (!strncmp(entry->ifa_name, "rail", 4) && entry->ifa_addr->sa_family == AF_INET)
			say("%s=%s", entry->ifa_name,
			    inet_ntoa(((struct sockaddr_in *)entry->ifa_addr)->sin_addr));
	freeifaddrs(interfaces);
	shape.rail = 1;
	open_end(&a, 'a');
	snprintf(text, sizeof(text), "%s/device", a.context->device->ibdev_path);
	REQUIRE(readlink(text, a.buffer, PATH_MAX) > 0);
	say("%s %.12s", a.context->device->name, strrchr(a.buffer, '/') + 1);
}

static void tiny_profile(void)
{
	static const struct ibv_qp_cap sizes[] = {
		{16, 16, 1, 1, 0}, {17, 16, 1, 1, 0}, {16, 16, 2, 1, 0}, {16, 16, 1, 1, 1}};

	open_end(&a, 'a');
	shape.init.send_cq = shape.init.recv_cq = a.cq;
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		shape.init.cap = sizes[i];
		say_failure(!ibv_create_qp(a.pd, &shape.init));
	}
	say_failure(!ibv_create_cq(a.context, 256, NULL, NULL, 0));
}

static void long_message(void)
{
	connect_pair();
	say_outcome(IBV_WR_RDMA_WRITE, 65536);
	say_outcome(IBV_WR_RDMA_WRITE, 65537);
}

static void large_mtu(void)
{
	shape.qp.path_mtu = IBV_MTU_4096;
	connect_pair();
	say_outcome(IBV_WR_RDMA_WRITE, 1024);
	issue(IBV_WR_RDMA_WRITE, 1025);
	say_state(&a);
}

static void limited_members(void)
{
	shape.qp.pkey_index = 2;
	connect_pair();
	say_outcome(IBV_WR_RDMA_WRITE, 1);
}

static void wrong_psn(void)
{
	shape.qp.sq_psn = 1;
	connect_pair();
	say_outcome(IBV_WR_RDMA_WRITE, 1);
}

static void unacked_event(void)
{
	struct ibv_async_event event;

	connect_pair();
	control("qp-error=0:0");
	REQUIRE(!ibv_get_async_event(a.context, &event));
	say_error(ibv_destroy_qp(a.qp));
}

static void memlock(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
	const struct rlimit limit = {BUFFER_SIZE + getpagesize(), BUFFER_SIZE + getpagesize()};
	struct ibv_mr *overlap;

	REQUIRE(!syscall(SYS_capset, &header, none) && !setrlimit(RLIMIT_MEMLOCK, &limit));
	open_end(&a, 'a');
	REQUIRE(overlap = ibv_reg_mr(a.pd, a.buffer, 1, 0));
	say_failure(!ibv_reg_mr(a.pd, a.buffer, 1, 0));
	REQUIRE(!ibv_dereg_mr(overlap));
	say_failure(!ibv_reg_mr(a.pd, a.buffer, 1, 0));
}

/* Only the least time is checked, which no load can shorten. */
static void rate_and_delay(void)
{
	double start;

	connect_pair();
	for (int opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_RDMA_READ;
	     opcode += IBV_WR_RDMA_READ) {
		start = seconds();
		say_outcome(opcode, 500000);
		say("%d", seconds() - start >= 0.04 + 2 * 0.01);
	}
}

static void port_returns(void)
{
	struct ibv_port_attr port;

	shape.qp.retry_cnt = 7;
	connect_pair();
	control("port-down=0:0");
	say_event(&a);
	REQUIRE(!ibv_query_port(a.context, 1, &port) && port.state == IBV_PORT_DOWN);
	issue(IBV_WR_RDMA_WRITE, 1);
	control("port-up=0:0");
	say_event(&a);
	say_completions(&a, 1);
	say("%d", count_of("retries") > 0);
}

/* The request stays incomplete after the port is restored, until the QP is stopped. */
static void port_drops_silently(void)
{
	struct ibv_wc completion;

	connect_pair();
	control("blackhole-flap=0:0");
	issue(IBV_WR_RDMA_WRITE, 1);
	say("%d", is_readable(a.context->async_fd, 700));
	say("%d", ibv_poll_cq(a.cq, 1, &completion));
	say_state(&a);
	REQUIRE(!ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	say_completions(&a, 1);
}

static void port_fails_at_third_post(void)
{
	connect_pair();
	for (int i = 0; i < 3; i++)
		say_outcome(IBV_WR_RDMA_WRITE, 1);
}

static void port_flaps(void)
{
	connect_pair();
	issue(IBV_WR_RDMA_WRITE, 1);
	say_event(&a);
	say_event(&a);
}

static void lost_cqe(void)
{
	connect_pair();
	REQUIRE(!post_receive(&b, 8));
	say_outcome(IBV_WR_SEND, 8);
	say_completions(&b, 1);
	say_event(&b);
}

static void delayed_placement(void)
{
	connect_pair();
	say_outcome(IBV_WR_RDMA_WRITE, 100);
	say("%c", b.buffer[0]);
	say_outcome(IBV_WR_RDMA_READ, 0);
	say("%c", b.buffer[0]);
}

static int writes_until_error(const char *faults)
{
	int writes = 0;

	a = b = (struct end){};
	connect_pair();
	control(faults);
	do {
		issue(IBV_WR_RDMA_WRITE, 1);
		writes++;
	} while (!await(&a).status);
	control("qp-error-rate=0");
	return writes;
}

static void seeded_errors(void)
{
	int first = writes_until_error("seed=3,qp-error-rate=0.02");

	say("%d", writes_until_error("seed=3,qp-error-rate=0.02") == first);
	say("%d", writes_until_error("seed=4,qp-error-rate=0.02") == first);
}

static void qps_are_unordered(void)
{
	struct end first;
	bool overtaken = false;

	connect_pair();
	first = a;
	create_qp(&a);
	create_qp(&b);
	connect_pair();
	for (int i = 0; i < 100 && !overtaken; i++) {
		struct work work;
		struct ibv_send_wr *bad;

		REQUIRE(!ibv_post_send(first.qp, prepare(&work, IBV_WR_RDMA_WRITE, 1), &bad));
		issue(IBV_WR_RDMA_WRITE, 1);
		overtaken = await(&a).qp_num == a.number;
		await(&a);
	}
	say("%d", overtaken);
}

static void nth_call_fails(void)
{
	open_end(&a, 'a');
	control("fail-call=self:2");
	for (int i = 0; i < 3; i++)
		say_failure(!ibv_alloc_pd(a.context));
	control("fail-call=0:ibv_reg_mr:1");
	say_failure(!ibv_alloc_pd(a.context));
	say_failure(!ibv_reg_mr(a.pd, a.buffer, 1, 0));
}

static void counts(void)
{
	static const char *const keys[] = {
		"node0.rail1.qps.rc", "node1.qps", "registered_bytes", "posts",
		"doorbells",	      "cqes",	   "rail1.bytes",      "rail0.bytes"};
	struct work first, second;

	shape.rail = 1;
	connect_pair();
	prepare(&first, IBV_WR_RDMA_WRITE, 10)->send_flags = 0;
	first.wr.next = prepare(&second, IBV_WR_RDMA_READ, 20);
	REQUIRE(!post(&first.wr));
	await(&a);
	for (size_t i = 0; i < sizeof(keys) / sizeof(*keys); i++)
		say("%ld", count_of(keys[i]));
	REQUIRE(count_of("process.queue_bytes") > 0);
	REQUIRE(!ibv_close_device(a.context) && !ibv_close_device(b.context));
	say("%ld %ld %ld", count_of("objects"), count_of("queue_bytes"), count_of("qps.peak"));
}

#define FAST "--speedup 1000 "

const struct test model_tests[] = {
	TEST(xrc_domains, "EAGAIN ok EINVAL EINVAL", .options = ""),
	TEST(xrc_target_lasts_while_held,
	     "1:SEND 101:RECV 2:SEND 102:RECV 3:RDMA_READ 1 4:RETRY_EXC_ERR", "retry-exhausted",
	     .options = ""),
	TEST(xrc_dead_srq_breaks_all, "1:REM_INV_REQ_ERR 2:WR_FLUSH_ERR QP_REQ_ERR ERR", "xrc-srq",
	     .options = ""),
	TEST(xrc_key_of_other_srq, "1:REM_ACCESS_ERR", "remote-key", .options = ""),
	TEST(xrc_rnr_stalls_all, "1 0 102:RECV", .options = ""),
	TEST(stopped_then_killed, "1:RDMA_WRITE 2:RDMA_READ aba 3:FETCH_ADD 4:RETRY_EXC_ERR",
	     "retry-exhausted", .options = ""),
	TEST(other_network, "1:RETRY_EXC_ERR", "retry-exhausted",
	     .options = "--link ib --port 1:0,network=9"),
	TEST(identity, "softhca-node2 rail0=198.51.100.3 rail1=203.0.113.3 mlx5_7 0000:3b:00.1",
	     .options = "--nodes 3 --rails 2 --port 2:1,name=mlx5_7,pci=0000:3b:00.1"),
	TEST(tiny_profile, "ok EINVAL EINVAL EINVAL EINVAL", .options = "--profile tiny"),
	TEST(long_message, "1:RDMA_WRITE 2:LOC_LEN_ERR", "message-limit",
	     .options = "--limit message=65536"),
	TEST(large_mtu, "1:RDMA_WRITE RTS", "path-mtu", .options = ""),
	TEST(limited_members, "1:RETRY_EXC_ERR", "retry-exhausted", .options = FAST "--link ib"),
	TEST(wrong_psn, "1:RETRY_EXC_ERR", "retry-exhausted", .options = FAST),
	TEST(unacked_event, "ok", "unacked-events", .options = ""),
	TEST(memlock, "ENOMEM ok", "memlock", .options = ""),
	TEST(rate_and_delay, "1:RDMA_WRITE 1 2:RDMA_READ 1", .options = "--rate 100 --delay 10000"),
	TEST(port_returns, "PORT_ERR PORT_ACTIVE 1:RDMA_WRITE 1", .options = ""),
	TEST(port_drops_silently, "0 0 RTS 1:WR_FLUSH_ERR",
	     .options = FAST "--fault flap-time=500000"),
	TEST(port_fails_at_third_post, "1:RDMA_WRITE 2:RDMA_WRITE 3:RETRY_EXC_ERR",
	     "retry-exhausted", .options = FAST "--fault port-down=*:0@3"),
	TEST(port_flaps, "PORT_ERR PORT_ACTIVE",
	     .options = "--fault port-flap-rate=1,flap-time=1000"),
	TEST(lost_cqe, "1:SEND 101:WR_FLUSH_ERR QP_FATAL", .options = "--fault lost-cqe-rate=1"),
	TEST(delayed_placement, "1:RDMA_WRITE b 2:RDMA_READ a",
	     .options = "--fault placement-delay=60000000"),
	TEST(seeded_errors, "1 0", "retry-exhausted", .options = FAST),
	TEST(qps_are_unordered, "1", .options = "--fault jitter=5000"),
	TEST(nth_call_fails, "ok ENOMEM ok ok ENOMEM", .options = ""),
	TEST(counts, "2 0 2097152 2 1 1 30 0 0 0 2", .options = "--rails 2"),
	{0},
};
