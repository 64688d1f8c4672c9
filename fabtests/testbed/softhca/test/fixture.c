#include "fixture.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define PATIENCE 10

struct end a, b;
struct shape shape = {
	.cqe = 64,
	.init = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 2, 2, 64}},
	.qp = {.path_mtu = IBV_MTU_1024,
	       .qp_access_flags = ALL_ACCESS,
	       .qkey = 7,
	       .max_rd_atomic = 4,
	       .max_dest_rd_atomic = 4,
	       .min_rnr_timer = 1,
	       .port_num = 1,
	       .timeout = 17,
	       .retry_cnt = 2,
	       .rnr_retry = 7},
};
static int peer_socket;

/* The first GID that is an IPv4 address under RoCE v2; InfiniBand has none. */
static void find_address(struct end *end)
{
	struct ibv_port_attr port;
	struct ibv_gid_entry gid;

	REQUIRE(!ibv_query_port(end->context, 1, &port));
	end->address = (struct ibv_ah_attr){.dlid = port.lid, .port_num = 1};
	for (int i = 0; !end->address.is_global && !ibv_query_gid_ex(end->context, 1, i, &gid, 0);
	     i++)
		if (gid.gid_type == IBV_GID_TYPE_ROCE_V2 && !gid.gid.raw[0]) {
			end->address.grh = (struct ibv_global_route){
				.dgid = gid.gid, .sgid_index = i, .hop_limit = 1};
			end->address.is_global = true;
		}
}

void open_end(struct end *end, char fill)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_srq_init_attr srq = {.attr = {.max_wr = 4, .max_sge = 1}};

	REQUIRE(devices && (end->context = ibv_open_device(devices[shape.rail])));
	ibv_free_device_list(devices);
	find_address(end);
	end->buffer =
		mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(end->buffer != MAP_FAILED);
	memset(end->buffer, fill, BUFFER_SIZE);
	REQUIRE(end->pd = ibv_alloc_pd(end->context));
	REQUIRE(end->mr = ibv_reg_mr(end->pd, end->buffer, BUFFER_SIZE, ALL_ACCESS));
	REQUIRE(end->channel = ibv_create_comp_channel(end->context));
	REQUIRE(end->cq = ibv_create_cq(end->context, shape.cqe, NULL, end->channel, 0));
	if (shape.srq)
		REQUIRE(end->srq = ibv_create_srq(end->pd, &srq));
}

void create_qp(struct end *end)
{
	struct ibv_qp_init_attr init = shape.init;

	init.send_cq = init.recv_cq = end->cq;
	init.srq = end->srq;
	REQUIRE(end->qp = ibv_create_qp(end->pd, &init));
	end->number = end->qp->qp_num;
}

int enter_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	static const int masks[2][IBV_QPS_ERR + 1] = {
		{[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		 [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		 [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC},
		{[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		 [IBV_QPS_RTS] = IBV_QP_SQ_PSN}};

	shape.qp.qp_state = state;
	return ibv_modify_qp(qp, &shape.qp, IBV_QP_STATE | masks[qp->qp_type == IBV_QPT_UD][state]);
}

void connect_qp(struct ibv_qp *qp, const struct end *peer)
{
	shape.qp.ah_attr = peer->address;
	shape.qp.dest_qp_num = peer->number;
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		REQUIRE(!enter_state(qp, state));
}

void open_pair(void)
{
	open_end(&a, 'a');
	open_end(&b, 'b');
	create_qp(&a);
	create_qp(&b);
}

void connect_pair(void)
{
	if (!a.qp)
		open_pair();
	connect_qp(a.qp, &b);
	connect_qp(b.qp, &a);
}

/* b may be in another process, of which only the key is known. */
struct ibv_send_wr *prepare(struct work *work, enum ibv_wr_opcode opcode, uint32_t length)
{
	static uint64_t last_id;
	struct ibv_send_wr *wr = &work->wr;

	*work = (struct work){.sge[0] = {(uintptr_t)a.buffer, length, a.mr->lkey}};
	*wr = (struct ibv_send_wr){.wr_id = ++last_id,
				   .sg_list = work->sge,
				   .num_sge = length > 0,
				   .opcode = opcode,
				   .send_flags = IBV_SEND_SIGNALED,
				   .wr.rdma = {(uintptr_t)b.buffer, b.mr->rkey},
				   .qp_type.xrc.remote_srqn = b.srq_number};
	if (opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr->wr.atomic.rkey = b.mr->rkey;
		wr->wr.atomic.compare_add = 1;
	}
	return wr;
}

int post(struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(a.qp, wr, &bad);
}

void issue(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct work work;

	REQUIRE(!post(prepare(&work, opcode, length)));
}

int post_receive(struct end *end, uint32_t length)
{
	static uint64_t last_id = 100;
	struct ibv_sge sge = {(uintptr_t)end->buffer, length, end->mr->lkey};
	struct ibv_recv_wr wr = {.wr_id = ++last_id, .sg_list = &sge, .num_sge = length > 0}, *bad;

	return end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
			: ibv_post_recv(end->qp, &wr, &bad);
}

struct ibv_wc await(struct end *end)
{
	double deadline = seconds() + PATIENCE;
	struct ibv_wc wc;

	while (ibv_poll_cq(end->cq, 1, &wc) != 1) {
		REQUIRE(seconds() < deadline);
		usleep(50);
	}
	return wc;
}

#define NAME(prefix, name) [prefix##name] = #name

void say_completions(struct end *end, int count)
{
	static const char *const statuses[256] = {
		NAME(IBV_WC_, LOC_LEN_ERR),	 NAME(IBV_WC_, LOC_QP_OP_ERR),
		NAME(IBV_WC_, LOC_PROT_ERR),	 NAME(IBV_WC_, WR_FLUSH_ERR),
		NAME(IBV_WC_, REM_INV_REQ_ERR),	 NAME(IBV_WC_, REM_ACCESS_ERR),
		NAME(IBV_WC_, REM_OP_ERR),	 NAME(IBV_WC_, RETRY_EXC_ERR),
		NAME(IBV_WC_, RNR_RETRY_EXC_ERR)};
	static const char *const opcodes[256] = {NAME(IBV_WC_, SEND),
						 NAME(IBV_WC_, RDMA_WRITE),
						 NAME(IBV_WC_, RDMA_READ),
						 NAME(IBV_WC_, COMP_SWAP),
						 NAME(IBV_WC_, FETCH_ADD),
						 NAME(IBV_WC_, RECV),
						 NAME(IBV_WC_, RECV_RDMA_WITH_IMM)};

	while (count--) {
		struct ibv_wc wc = await(end);
		const char *name = wc.status ? statuses[wc.status] : opcodes[wc.opcode];

		say("%lu:%s", wc.wr_id, name ? name : ibv_wc_status_str(wc.status));
	}
}

void say_state(const struct end *end)
{
	static const char *const states[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attributes;

	REQUIRE(!ibv_query_qp(end->qp, &attributes, IBV_QP_STATE, &init));
	say("%s", states[attributes.qp_state]);
}

bool is_readable(int descriptor, int milliseconds)
{
	return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) > 0;
}

/* The model raises an event before whatever the case has just seen, so only rxe needs the wait. */
void say_event(struct end *end)
{
	static const char *const names[32] = {NAME(IBV_EVENT_, CQ_ERR),
					      NAME(IBV_EVENT_, QP_FATAL),
					      NAME(IBV_EVENT_, QP_REQ_ERR),
					      NAME(IBV_EVENT_, QP_ACCESS_ERR),
					      NAME(IBV_EVENT_, COMM_EST),
					      NAME(IBV_EVENT_, PORT_ACTIVE),
					      NAME(IBV_EVENT_, PORT_ERR),
					      NAME(IBV_EVENT_, SRQ_LIMIT_REACHED),
					      NAME(IBV_EVENT_, QP_LAST_WQE_REACHED)};
	struct ibv_async_event event;

	if (!is_readable(end->context->async_fd, 1000)) {
		say("no-event");
		return;
	}
	REQUIRE(!ibv_get_async_event(end->context, &event));
	say("%s", names[event.event_type] ? names[event.event_type] : "other-event");
	ibv_ack_async_event(&event);
}

pid_t fork_peer(void)
{
	int sockets[2];
	pid_t child;

	REQUIRE(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	child = fork();
	REQUIRE(child >= 0);
	peer_socket = sockets[!child];
	close(sockets[!!child]);
	if (!child)
		REQUIRE(!prctl(PR_SET_PDEATHSIG, SIGKILL) && !setenv("SOFTHCA_NODE", "1", true));
	return child;
}

void swap(const void *mine, void *theirs, size_t size)
{
	REQUIRE(write(peer_socket, mine, size) == (ssize_t)size);
	REQUIRE(read(peer_socket, theirs, size) == (ssize_t)size);
}
