/* Conformance of verbs: what works, and what each broken rule gives. */
#include <sys/mman.h>

#include "fixture.h"

#define ODD_LENGTH 300001

static void say_filled(const struct end *end)
{
	size_t length = 0;

	while (length < BUFFER_SIZE && end->buffer[length] == end->buffer[0])
		length++;
	say("%c*%zu", end->buffer[0], length);
}

static void send_receive(void)
{
	struct work work;
	struct ibv_send_wr *wr;
	struct ibv_wc wc;

	connect_pair();
	REQUIRE(!post_receive(&b, BUFFER_SIZE));
	wr = prepare(&work, IBV_WR_SEND_WITH_IMM, ODD_LENGTH - 9);
	wr->imm_data = 42;
	work.sge[wr->num_sge++] = (struct ibv_sge){(uintptr_t)a.buffer, 9, a.mr->lkey};
	REQUIRE(!post(wr));
	say_completions(&a, 1);
	wc = await(&b);
	say("%u %u %d", wc.byte_len, wc.imm_data, wc.qp_num == b.number);
	say_filled(&b);
}

static void write_and_read(void)
{
	connect_pair();
	for (int i = 0; i < ODD_LENGTH; i++)
		a.buffer[i] = (char)(i % 251);
	issue(IBV_WR_RDMA_WRITE, ODD_LENGTH);
	say_completions(&a, 1);
	memset(a.buffer, 'a', BUFFER_SIZE);
	issue(IBV_WR_RDMA_READ, ODD_LENGTH + 1);
	say_completions(&a, 1);
	for (int i = 0; i < ODD_LENGTH; i++)
		REQUIRE(a.buffer[i] == (char)(i % 251) && b.buffer[i] == a.buffer[i]);
	say("%.2s", &a.buffer[ODD_LENGTH]);
}

static void write_with_immediate(void)
{
	struct ibv_wc wc;

	connect_pair();
	REQUIRE(!post_receive(&b, 0));
	issue(IBV_WR_RDMA_WRITE_WITH_IMM, 100);
	wc = await(&b);
	say("%d %u", wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM, wc.byte_len);
	say_filled(&b);
}

static void empty_needs_no_key(void)
{
	connect_pair();
	b.mr->rkey ^= 1;
	issue(IBV_WR_RDMA_WRITE, 0);
	issue(IBV_WR_RDMA_READ, 0);
	say_completions(&a, 2);
}

static void inline_is_copied(void)
{
	struct work work;

	connect_pair();
	prepare(&work, IBV_WR_SEND, 64)->send_flags |= IBV_SEND_INLINE;
	work.sge[0].lkey = 0;
	REQUIRE(!post(&work.wr));
	memset(a.buffer, 'x', 64);
	REQUIRE(!post_receive(&b, 64));
	say_completions(&b, 1);
	say_filled(&b);
}

static void atomics(void)
{
	uint64_t *fetched, *word;
	struct work work;

	connect_pair();
	fetched = (uint64_t *)a.buffer;
	word = (uint64_t *)b.buffer;
	*word = 0;
	issue(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	for (int swap_in = 7; swap_in <= 9; swap_in++) {
		say_completions(&a, 1);
		say("%lu>%lu", *fetched, *word);
		prepare(&work, IBV_WR_ATOMIC_CMP_AND_SWP, 8)->wr.atomic.swap = swap_in;
		REQUIRE(!post(&work.wr));
	}
}

static void datagrams(void)
{
	struct work work;
	struct ibv_wc wc;

	shape.init.qp_type = IBV_QPT_UD;
	connect_pair();
	REQUIRE(!post_receive(&b, 200));
	for (uint32_t wrong = 2; wrong--;) {
		prepare(&work, IBV_WR_SEND, 100 + wrong);
		REQUIRE(work.wr.wr.ud.ah = ibv_create_ah(a.pd, &b.address));
		work.wr.wr.ud.remote_qpn = b.number;
		work.wr.wr.ud.remote_qkey = shape.qp.qkey + wrong;
		REQUIRE(!post(&work.wr));
	}
	say_completions(&a, 2);
	wc = await(&b);
	say("%u %d %c", wc.byte_len, wc.src_qp == a.number, b.buffer[40]);
}

static void say_notified(void)
{
	struct ibv_cq *cq;
	void *context;

	say_completions(&b, 1);
	say("%s", is_readable(b.channel->fd, 200) ? "event" : "quiet");
	if (!is_readable(b.channel->fd, 0))
		return;
	REQUIRE(!ibv_get_cq_event(b.channel, &cq, &context) && cq == b.cq);
	ibv_ack_cq_events(cq, 1);
}

static void notification(void)
{
	struct work work;

	connect_pair();
	for (int i = 0; i < 4; i++)
		REQUIRE(!post_receive(&b, 8));
	for (int solicited = 0; solicited < 2; solicited++) {
		REQUIRE(!ibv_req_notify_cq(b.cq, solicited));
		issue(IBV_WR_SEND, 8);
		say_notified();
		prepare(&work, IBV_WR_SEND, 8)->send_flags |= IBV_SEND_SOLICITED;
		REQUIRE(!post(&work.wr));
		say_notified();
	}
}

static void srq_limit(void)
{
	shape.srq = true;
	connect_pair();
	REQUIRE(!post_receive(&b, 8) && !post_receive(&b, 8));
	REQUIRE(!ibv_modify_srq(b.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
	issue(IBV_WR_SEND, 8);
	say_completions(&b, 1);
	say_event(&b);
}

static void srq_outlives_error(void)
{
	struct ibv_wc wc;

	shape.srq = true;
	connect_pair();
	REQUIRE(!post_receive(&b, 8) && !enter_state(b.qp, IBV_QPS_ERR));
	say_event(&b);
	say("%d", ibv_poll_cq(b.cq, 1, &wc));
}

static void flush_order(void)
{
	struct work work;

	connect_pair();
	REQUIRE(!post_receive(&b, 8) && !post_receive(&b, 8) && !enter_state(b.qp, IBV_QPS_ERR));
	say_completions(&b, 2);
	prepare(&work, IBV_WR_SEND, 8)->send_flags = 0;
	REQUIRE(!post(&work.wr));
	issue(IBV_WR_SEND, 8);
	REQUIRE(!enter_state(a.qp, IBV_QPS_ERR));
	say_completions(&a, 2);
}

static void receive_after_error(void)
{
	connect_pair();
	REQUIRE(!enter_state(b.qp, IBV_QPS_ERR) && !ibv_req_notify_cq(b.cq, false));
	say_state(&b);
	REQUIRE(!post_receive(&b, 8));
	if (is_readable(b.channel->fd, 2000))
		say_completions(&b, 1);
}

static void reuse_after_reset(void)
{
	connect_pair();
	issue(IBV_WR_RDMA_WRITE, 8);
	say_completions(&a, 1);
	REQUIRE(!post_receive(&b, 8));
	REQUIRE(!enter_state(a.qp, IBV_QPS_RESET) && !enter_state(b.qp, IBV_QPS_RESET));
	connect_pair();
	REQUIRE(!post_receive(&b, 8));
	issue(IBV_WR_SEND, 8);
	say_completions(&b, 1);
}

static void destroy_drops_completions(void)
{
	struct ibv_wc wc;

	connect_pair();
	REQUIRE(!post_receive(&b, 8));
	issue(IBV_WR_SEND, 8);
	say_completions(&a, 1);
	REQUIRE(!ibv_destroy_qp(b.qp));
	say("%d", ibv_poll_cq(b.cq, 1, &wc));
}

static void read_then_write(unsigned flags)
{
	struct work read, write;

	connect_pair();
	prepare(&read, IBV_WR_RDMA_READ, 1)->next = &write.wr;
	prepare(&write, IBV_WR_RDMA_WRITE, 1)->send_flags |= flags;
	write.sge[0].addr++;
	REQUIRE(!post(&read.wr));
	say_completions(&a, 2);
	say("%c", a.buffer[0]);
}

static void write_passes_read(void)
{
	read_then_write(0);
}

static void fence_holds_write(void)
{
	read_then_write(IBV_SEND_FENCE);
}

static void skipped_state(void)
{
	open_pair();
	say_error(enter_state(a.qp, IBV_QPS_ERR));
	REQUIRE(!enter_state(a.qp, IBV_QPS_INIT));
	say_error(enter_state(a.qp, IBV_QPS_RTS));
}

static void wrong_mask(void)
{
	const int most = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	open_pair();
	shape.qp.qp_state = IBV_QPS_INIT;
	say_error(ibv_modify_qp(a.qp, &shape.qp, most));
	say_error(ibv_modify_qp(a.qp, &shape.qp, most | IBV_QP_ACCESS_FLAGS | IBV_QP_SQ_PSN));
}

static void wrong_attribute(void)
{
	open_pair();
	REQUIRE(!enter_state(a.qp, IBV_QPS_INIT));
	shape.qp.ah_attr = b.address;
	shape.qp.ah_attr.is_global = false;
	say_error(enter_state(a.qp, IBV_QPS_RTR));
	shape.qp.ah_attr = b.address;
	shape.qp.max_dest_rd_atomic = 255;
	say_error(enter_state(a.qp, IBV_QPS_RTR));
}

static void early_post(void)
{
	struct work work;

	open_pair();
	say_error(post_receive(&a, 8));
	REQUIRE(!enter_state(a.qp, IBV_QPS_INIT));
	say_error(post(prepare(&work, IBV_WR_SEND, 8)));
}

static void inline_read(void)
{
	struct work work;

	connect_pair();
	prepare(&work, IBV_WR_RDMA_READ, 8)->send_flags |= IBV_SEND_INLINE;
	say_error(post(&work.wr));
}

/* Each write has arrived before the next is posted, and none has been polled. */
static void unpolled_sends(void)
{
	struct work work;
	int error = 0, posted = 0;

	connect_pair();
	for (; posted < 20 && !error; posted += !error) {
		REQUIRE(!post_receive(&b, 0));
		prepare(&work, IBV_WR_RDMA_WRITE_WITH_IMM, 8)->send_flags =
			posted == 2 ? IBV_SEND_SIGNALED : 0;
		error = post(&work.wr);
		if (!error)
			await(&b);
	}
	say("%d", posted);
	say_error(error);
	say_completions(&a, 1);
	say_error(post(prepare(&work, IBV_WR_RDMA_WRITE, 8)));
}

static void too_many_receives(void)
{
	int error, posted = 0;

	connect_pair();
	while (!(error = post_receive(&b, 8)))
		posted++;
	say("%d", posted);
	say_error(error);
}

static void too_many_sges(void)
{
	struct work work;
	struct ibv_sge sge[16] = {};

	connect_pair();
	prepare(&work, IBV_WR_SEND, 8)->sg_list = sge;
	work.wr.num_sge = 16;
	say_error(post(&work.wr));
}

static void too_much_inline(void)
{
	struct work work;

	connect_pair();
	prepare(&work, IBV_WR_SEND, 65)->send_flags |= IBV_SEND_INLINE;
	say_error(post(&work.wr));
}

static void cq_overrun(void)
{
	shape.cqe = 3;
	connect_pair();
	for (int i = 0; i < 4; i++)
		issue(IBV_WR_RDMA_WRITE, 8);
	say_event(&a);
	say_event(&a);
}

static void say_failure_of(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct work work;
	int error = post(prepare(&work, opcode, length));

	if (error)
		say_error(error);
	else
		say_completions(&a, 1);
	say_state(&a);
	say_state(&b);
}

static void wrong_lkey(void)
{
	connect_pair();
	a.mr = b.mr;
	say_failure_of(IBV_WR_RDMA_WRITE, 8);
}

static void read_into_read_only(void)
{
	connect_pair();
	REQUIRE(a.mr = ibv_reg_mr(a.pd, a.buffer, 8, 0));
	say_failure_of(IBV_WR_RDMA_READ, 8);
}

static void wrong_receive_key(void)
{
	connect_pair();
	b.mr->lkey ^= 1;
	REQUIRE(!post_receive(&b, 8));
	say_failure_of(IBV_WR_SEND, 8);
	say_completions(&b, 1);
}

static void short_receive(void)
{
	connect_pair();
	REQUIRE(!post_receive(&b, 7));
	say_failure_of(IBV_WR_SEND, 8);
	say_completions(&b, 1);
}

static void stale_rkey(void)
{
	static struct ibv_mr stale;

	connect_pair();
	stale = *b.mr;
	REQUIRE(!ibv_dereg_mr(b.mr));
	b.mr = &stale;
	say_failure_of(IBV_WR_RDMA_WRITE, 8);
	say_event(&b);
}

static void beyond_region(void)
{
	connect_pair();
	REQUIRE(b.mr = ibv_reg_mr(b.pd, b.buffer, 7, ALL_ACCESS));
	say_failure_of(IBV_WR_RDMA_READ, 8);
}

static void region_forbids(void)
{
	connect_pair();
	REQUIRE(b.mr = ibv_reg_mr(b.pd, b.buffer, 8, IBV_ACCESS_REMOTE_READ));
	say_failure_of(IBV_WR_RDMA_WRITE, 8);
	say_filled(&b);
}

static void qp_forbids(void)
{
	shape.qp.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	connect_pair();
	say_failure_of(IBV_WR_RDMA_READ, 8);
}

static void remote_without_local_write(void)
{
	open_end(&a, 'a');
	say_failure(!ibv_reg_mr(a.pd, a.buffer, 8, IBV_ACCESS_REMOTE_WRITE));
}

static void unpinnable_memory(void)
{
	open_end(&a, 'a');
	REQUIRE(!ibv_dereg_mr(a.mr) && !mprotect(a.buffer, BUFFER_SIZE, PROT_READ));
	say_failure(!ibv_reg_mr(a.pd, a.buffer, 8, 0));
	say_failure(!ibv_reg_mr(a.pd, a.buffer, 8, IBV_ACCESS_LOCAL_WRITE));
	REQUIRE(!munmap(a.buffer, BUFFER_SIZE));
	say_failure(!ibv_reg_mr(a.pd, a.buffer, 8, 0));
}

static void unmapped_target(void)
{
	connect_pair();
	REQUIRE(!munmap(b.buffer, BUFFER_SIZE));
	say_failure_of(IBV_WR_RDMA_WRITE, 8);
}

static void misaligned_atomic(void)
{
	connect_pair();
	b.buffer += 4;
	say_failure_of(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
}

static void too_many_reads(void)
{
	struct work first, second;

	shape.qp.max_dest_rd_atomic = 1;
	connect_pair();
	prepare(&first, IBV_WR_RDMA_READ, 8)->next = &second.wr;
	prepare(&second, IBV_WR_RDMA_READ, 8);
	REQUIRE(!post(&first.wr));
	say_completions(&a, 2);
}

static void no_receive(void)
{
	shape.qp.rnr_retry = 2;
	connect_pair();
	say_failure_of(IBV_WR_SEND, 8);
}

static void peer_gone(void)
{
	shape.qp.timeout = 10;
	connect_pair();
	REQUIRE(!ibv_destroy_qp(b.qp));
	issue(IBV_WR_RDMA_WRITE, 8);
	issue(IBV_WR_RDMA_WRITE, 8);
	say_completions(&a, 2);
}

static void destroy_in_use(void)
{
	shape.srq = true;
	open_pair();
	say_error(ibv_destroy_cq(a.cq));
	say_error(ibv_destroy_srq(a.srq));
	say_error(ibv_dealloc_pd(a.pd));
	say_error(ibv_destroy_comp_channel(a.channel));
}

const struct test verbs_tests[] = {
	TEST(send_receive, "1:SEND 300001 42 1 a*300001"),
	TEST(write_and_read, "1:RDMA_WRITE 2:RDMA_READ ba"),
	TEST(write_with_immediate, "1 100 a*100"),
	TEST(empty_needs_no_key, "1:RDMA_WRITE 2:RDMA_READ"),
	TEST(inline_is_copied, "101:RECV a*64"),
	TEST(atomics, "1:FETCH_ADD 0>1 2:COMP_SWAP 1>7 3:COMP_SWAP 7>7"),
	TEST(datagrams, "1:SEND 2:SEND 140 1 a"),
	TEST(notification, "101:RECV event 102:RECV quiet 103:RECV quiet 104:RECV event"),
	TEST(srq_limit, "101:RECV SRQ_LIMIT_REACHED"),
	TEST(srq_outlives_error, "QP_LAST_WQE_REACHED 0", .on_rxe = "no-event 0"),
	TEST(flush_order, "101:WR_FLUSH_ERR 102:WR_FLUSH_ERR 1:WR_FLUSH_ERR 2:WR_FLUSH_ERR"),
	TEST(receive_after_error, "ERR 101:WR_FLUSH_ERR", .on_rxe = "ERR"),
	TEST(reuse_after_reset, "1:RDMA_WRITE 102:RECV"),
	TEST(destroy_drops_completions, "1:SEND 0", .on_rxe = "1:SEND 1"),
	TEST(write_passes_read, "1:RDMA_READ 2:RDMA_WRITE a",
	     .on_rxe = "1:RDMA_READ 2:RDMA_WRITE b"),
	TEST(fence_holds_write, "1:RDMA_READ 2:RDMA_WRITE b"),
	TEST(skipped_state, "EINVAL EINVAL", "qp-transition"),
	TEST(wrong_mask, "EINVAL EINVAL", "qp-mask"),
	TEST(wrong_attribute, "EINVAL EINVAL", "qp-attribute", .on_rxe = "EINVAL ok"),
	TEST(early_post, "EINVAL EINVAL", "post-state"),
	TEST(inline_read, "EINVAL", "opcode", .on_rxe = "ok"),
	TEST(unpolled_sends, "4 ENOMEM 3:RDMA_WRITE ok", "send-queue-full",
	     .on_rxe = "20 ok 3:RDMA_WRITE ok"),
	TEST(too_many_receives, "4 ENOMEM", "recv-queue-full", .on_rxe = "7 ENOMEM"),
	TEST(too_many_sges, "ENOMEM", "sge-limit", .on_rxe = "EINVAL"),
	TEST(too_much_inline, "ENOMEM", "inline-limit", .on_rxe = "EINVAL"),
	TEST(cq_overrun, "CQ_ERR QP_FATAL", "cq-overrun", .on_rxe = "CQ_ERR no-event"),
	TEST(wrong_lkey, "1:LOC_PROT_ERR ERR RTS", "local-key",
	     .on_rxe = "1:LOC_QP_OP_ERR ERR RTS"),
	TEST(read_into_read_only, "1:LOC_PROT_ERR ERR RTS", "local-key"),
	TEST(wrong_receive_key, "1:REM_OP_ERR ERR ERR 101:LOC_PROT_ERR", "local-key",
	     .on_rxe = "1:REM_OP_ERR ERR ERR 101:LOC_QP_OP_ERR"),
	TEST(short_receive, "1:REM_INV_REQ_ERR ERR ERR 101:LOC_LEN_ERR", "receive-length",
	     .on_rxe = "1:REM_OP_ERR ERR ERR 101:LOC_QP_OP_ERR"),
	TEST(stale_rkey, "1:REM_ACCESS_ERR ERR ERR QP_ACCESS_ERR", "remote-key",
	     .on_rxe = "1:REM_ACCESS_ERR ERR ERR no-event"),
	TEST(beyond_region, "1:REM_ACCESS_ERR ERR ERR", "remote-key"),
	TEST(region_forbids, "1:REM_ACCESS_ERR ERR ERR b*1048576", "remote-key"),
	TEST(qp_forbids, "1:REM_INV_REQ_ERR ERR ERR", "qp-access"),
	TEST(remote_without_local_write, "EINVAL", "mr-access"),
	TEST(unpinnable_memory, "ok EFAULT EFAULT"),
	TEST(unmapped_target, "1:REM_ACCESS_ERR ERR ERR", "unmapped",
	     .on_rxe = "1:RDMA_WRITE RTS RTS"),
	TEST(misaligned_atomic, "1:REM_INV_REQ_ERR ERR ERR", "atomic-alignment",
	     .on_rxe = "EINVAL RTS RTS"),
	TEST(too_many_reads, "1:RDMA_READ 2:REM_INV_REQ_ERR", "read-depth",
	     .on_rxe = "1:RDMA_READ 2:RDMA_READ"),
	TEST(no_receive, "1:RNR_RETRY_EXC_ERR ERR RTS", "rnr-exhausted"),
	TEST(peer_gone, "1:RETRY_EXC_ERR 2:WR_FLUSH_ERR", "retry-exhausted"),
	TEST(destroy_in_use, "EBUSY EBUSY EBUSY EBUSY", "in-use"),
	{0},
};
