/* The data path: posting and polling. Like a real driver, it only reads and writes rings. */
#include <sched.h>

#include "driver.h"

/* The model needs a processor too, so a thread that finds nothing this often gives way. */
#define POLLS_PER_YIELD 64

static thread_local unsigned empty_polls __attribute__((tls_model("initial-exec")));

static bool is_full(const struct work_queue *queue, uint32_t head)
{
	return head - atomic_load_explicit(&queue->freed, memory_order_acquire) >= queue->entries;
}

static uint64_t total_length(const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	return length;
}

static int check_send(const struct qp *qp, const struct ibv_send_wr *wr, uint32_t head)
{
	bool sends = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM;
	uint32_t number = qp->ibv.qp_num;

	if (qp->ibv.state < IBV_QPS_RTS)
		return report(EINVAL, RULE_POST_STATE, "QP %#x has not reached RTS", number);
	if (wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD || (qp->ibv.qp_type == IBV_QPT_UD && !sends))
		return report(EINVAL, RULE_OPCODE, "QP %#x has no opcode %d", number, wr->opcode);
	if (is_full(&qp->send, head))
		return report(ENOMEM, RULE_SEND_QUEUE_FULL,
			      "QP %#x has %u requests with no later completion polled", number,
			      qp->send.entries);
	if ((uint32_t)wr->num_sge > qp->send.sges)
		return report(ENOMEM, RULE_SGE_LIMIT, "QP %#x takes %u SGEs, not %d", number,
			      qp->send.sges, wr->num_sge);
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return 0;
	if (wr->opcode >= IBV_WR_RDMA_READ)
		return report(EINVAL, RULE_OPCODE, "a read or atomic on QP %#x is inline", number);
	if (total_length(wr) > qp->capacity.max_inline_data)
		return report(ENOMEM, RULE_INLINE_LIMIT, "QP %#x takes %u bytes inline, not %lu",
			      number, qp->capacity.max_inline_data, total_length(wr));
	return 0;
}

static void write_data(struct send_entry *entry, const struct ibv_send_wr *wr)
{
	for (int i = 0; i < wr->num_sge; i++) {
		struct ibv_sge sge = wr->sg_list[i];

		/* mlx5 leaves empty SGEs out, whatever their keys. */
		if (!sge.length)
			continue;
		if (entry->flags & IBV_SEND_INLINE)
			memcpy((char *)entry->sge + entry->length, (void *)sge.addr, sge.length);
		else
			entry->sge[entry->sges++] = sge;
		entry->length += sge.length;
	}
}

static void write_send(const struct qp *qp, struct send_entry *entry, const struct ibv_send_wr *wr)
{
	*entry = (struct send_entry){
		.wr_id = wr->wr_id,
		.remote_address = wr->wr.rdma.remote_addr,
		.rkey = wr->wr.rdma.rkey,
		.immediate = wr->imm_data,
		.srq_number = wr->qp_type.xrc.remote_srqn,
		.opcode = wr->opcode,
		.flags = wr->send_flags | (qp->signal_all ? IBV_SEND_SIGNALED : 0),
	};
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		entry->ah = wr->wr.ud.ah->handle;
		entry->qp_number = wr->wr.ud.remote_qpn;
		entry->qkey = wr->wr.ud.remote_qkey;
	} else if (wr->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
		entry->compare_add = wr->wr.atomic.compare_add;
		entry->swap = wr->wr.atomic.swap;
		entry->rkey = wr->wr.atomic.rkey;
	}
	write_data(entry, wr);
}

static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	struct ring *ring = qp->send.ring;
	uint32_t head, first;
	int error = 0;

	if (!ring) {
		*bad = wr;
		return report(EINVAL, RULE_OPCODE, "QP %#x has no send queue", ibv->qp_num);
	}
	pthread_mutex_lock(&qp->send.lock);
	first = head = ring->head;
	for (; wr && !(error = check_send(qp, wr, head)); wr = wr->next)
		write_send(qp, ring_at(ring, head++), wr);
	if (head != first) {
		atomic_store_explicit(&ring->doorbells, ring->doorbells + 1, memory_order_relaxed);
		/* The model reads the entries after it has read the head. */
		atomic_store_explicit(&ring->head, head, memory_order_release);
	}
	pthread_mutex_unlock(&qp->send.lock);
	if (head != first)
		ring_doorbell(qp->bell);
	if (error)
		*bad = wr;
	return error;
}

static int write_receive(struct work_queue *queue, uint32_t head, const struct ibv_recv_wr *wr)
{
	struct receive_entry *entry = ring_at(queue->ring, head);

	if (is_full(queue, head))
		return report(ENOMEM, RULE_RECEIVE_QUEUE_FULL,
			      "%u receives are posted or not yet polled", queue->entries);
	if ((uint32_t)wr->num_sge > queue->sges)
		return report(EINVAL, RULE_SGE_LIMIT, "the receive queue takes %u SGEs, not %d",
			      queue->sges, wr->num_sge);
	*entry = (struct receive_entry){.wr_id = wr->wr_id};
	for (int i = 0; i < wr->num_sge; i++)
		if (wr->sg_list[i].length)
			entry->sge[entry->sges++] = wr->sg_list[i];
	return 0;
}

static int post_receives(struct work_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	uint32_t head;
	int error = 0;

	pthread_mutex_lock(&queue->lock);
	head = queue->ring->head;
	for (; wr && !(error = write_receive(queue, head, wr)); wr = wr->next)
		head++;
	queue->ring->head = head;
	pthread_mutex_unlock(&queue->lock);
	if (error)
		*bad = wr;
	return error;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	int error;

	if (!qp->receive.ring || ibv->state == IBV_QPS_RESET) {
		*bad = wr;
		return report(EINVAL, RULE_POST_STATE,
			      "QP %#x is in RESET, or has no receive queue of its own",
			      ibv->qp_num);
	}
	error = post_receives(&qp->receive, wr, bad);
	/* The model sets the flag before its last look at the head. */
	if (qp->receive.ring->flag)
		ring_doorbell(qp->bell);
	return error;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_receives(&((struct srq *)srq)->queue, wr, bad);
}

static void free_slots(const struct cq_entry *entry)
{
	struct work_queue *queue = entry->queue;

	if (entry->send)
		atomic_store_explicit(&queue->freed, entry->position + 1, memory_order_release);
	else
		queue->freed++;
}

static int poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	struct ring *ring = cq->ring;
	uint32_t tail;
	int count = 0;

	if (ring->tail == ring->head && ++empty_polls % POLLS_PER_YIELD == 0)
		sched_yield();
	/* Again: an answer from before the yield would be far staler than any on hardware. */
	if (ring->tail == ring->head)
		return 0;
	empty_polls = 0;
	pthread_mutex_lock(&cq->lock);
	for (tail = ring->tail; count < room && tail != ring->head; tail++) {
		struct cq_entry entry = *(struct cq_entry *)ring_at(ring, tail);

		/* The CQ has room again before another thread can post into the freed slots. */
		atomic_store_explicit(&ring->tail, tail + 1, memory_order_release);
		wc[count++] = entry.wc;
		free_slots(&entry);
	}
	pthread_mutex_unlock(&cq->lock);
	return count;
}

void cq_purge(struct ibv_cq *ibv, const struct work_queue *queue, uint32_t qp_number)
{
	struct cq *cq = (struct cq *)ibv;
	uint32_t kept;

	if (!cq)
		return;
	pthread_mutex_lock(&cq->lock);
	/* The rest move towards the head, beyond which the model may be writing. */
	kept = cq->ring->head;
	for (uint32_t position = kept; position != cq->ring->tail;) {
		struct cq_entry entry = *(struct cq_entry *)ring_at(cq->ring, --position);

		if (entry.queue == queue && (!qp_number || entry.wc.qp_num == qp_number))
			free_slots(&entry);
		else
			*(struct cq_entry *)ring_at(cq->ring, --kept) = entry;
	}
	cq->ring->tail = kept;
	pthread_mutex_unlock(&cq->lock);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	_Atomic uint32_t *arming = &((struct cq *)cq)->ring->flag;

	/* Ordered before the caller's next poll; the model looks here after each completion. */
	if (solicited_only)
		atomic_compare_exchange_strong(arming, &(uint32_t){UNARMED}, ARMED_SOLICITED);
	else
		*arming = ARMED;
	return 0;
}

void post_operations(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
