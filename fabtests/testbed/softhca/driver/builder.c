/*
 * The ibv_wr_* calls, for requests with one buffer. Each goes on by ibv_post_send, when the next
 * begins or the batch is completed.
 */
#include "driver.h"

#define PER_THREAD static thread_local __attribute__((tls_model("initial-exec")))

PER_THREAD struct {
	struct ibv_qp_ex *qp;
	int error;
} batch;

PER_THREAD struct {
	struct ibv_send_wr request;
	struct ibv_sge buffer;
	unsigned buffers, targets;
	bool begun, undeclared;
} draft;

static int post_draft(struct ibv_qp_ex *qp)
{
	struct ibv_send_wr *refused;

	if (batch.qp != qp || draft.undeclared || draft.buffers != draft.begun ||
	    draft.targets != (draft.begun && qp->qp_base.qp_type == IBV_QPT_XRC_SEND))
		return report(EINVAL, RULE_OPCODE,
			      "QP %#x needs a start, a declared operation and each setter once",
			      qp->qp_base.qp_num);
	return draft.begun ? ibv_post_send(&qp->qp_base, &draft.request, &refused) : 0;
}

static void end_draft(struct ibv_qp_ex *qp)
{
	if (!batch.error)
		batch.error = post_draft(qp);
	memset(&draft, 0, sizeof(draft));
}

static void start(struct ibv_qp_ex *qp)
{
	batch.error = batch.qp ? report(EINVAL, RULE_OPCODE, "QP %#x starts inside another batch",
					qp->qp_base.qp_num)
			       : 0;
	batch.qp = qp;
}

static void begin(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, uint64_t declaration)
{
	end_draft(qp);
	draft.request.wr_id = qp->wr_id;
	draft.request.opcode = opcode;
	draft.request.send_flags = qp->wr_flags & ~IBV_SEND_INLINE;
	draft.undeclared = !(((struct qp *)qp)->operations & declaration);
	draft.begun = true;
}

static void begin_send(struct ibv_qp_ex *qp)
{
	begin(qp, IBV_WR_SEND, IBV_QP_EX_WITH_SEND);
}

static void aim(uint32_t rkey, uint64_t address)
{
	draft.request.wr.rdma.remote_addr = address;
	draft.request.wr.rdma.rkey = rkey;
}

static void begin_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin(qp, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE);
	aim(rkey, address);
}

static void begin_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin(qp, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ);
	aim(rkey, address);
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	draft.buffer = (struct ibv_sge){address, length, lkey};
	draft.request.sg_list = &draft.buffer;
	draft.request.num_sge = 1;
	draft.buffers += qp == batch.qp;
}

static void set_inline_data(struct ibv_qp_ex *qp, void *address, size_t length)
{
	set_sge(qp, 0, (uintptr_t)address, (uint32_t)length);
	draft.request.send_flags |= IBV_SEND_INLINE;
}

static void set_srq(struct ibv_qp_ex *qp, uint32_t number)
{
	draft.request.qp_type.xrc.remote_srqn = number;
	draft.targets += qp == batch.qp;
}

static int complete(struct ibv_qp_ex *qp)
{
	int error;

	end_draft(qp);
	error = batch.error;
	memset(&batch, 0, sizeof(batch));
	return error;
}

void builder_operations(struct ibv_qp_ex *extended)
{
	extended->wr_start = start;
	extended->wr_send = begin_send;
	extended->wr_rdma_write = begin_write;
	extended->wr_rdma_read = begin_read;
	extended->wr_set_sge = set_sge;
	extended->wr_set_inline_data = set_inline_data;
	extended->wr_set_xrc_srqn = set_srq;
	extended->wr_complete = complete;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;

	return qp->operations ? &qp->extended : NULL;
}
