/* Completion queues and shared receive queues. Each holds exactly what was asked for. */
#include "card.h"

int handle_create_channel(struct call_state *call)
{
	return channel_create(call, KIND_CHANNEL);
}

static void finish_cq(struct object *object)
{
	struct cq *cq = (struct cq *)object;

	if (cq->channel)
		events_move(cq->channel, object, NULL);
	ring_destroy(cq->ring);
}

int handle_create_cq(struct call_state *call)
{
	const typeof(call->request->cq) *wanted = &call->request->cq;
	struct channel *channel = object_find(call, wanted->channel, KIND_CHANNEL);
	struct ring *ring;
	struct cq *cq;

	if (!wanted->entries || wanted->entries > arena->profile.cqe ||
	    (wanted->channel && !channel))
		return EINVAL;
	ring = ring_create(wanted->entries, sizeof(struct cq_entry));
	if (!ring)
		return ENOMEM;
	cq = object_create(call, KIND_CQ, sizeof(*cq));
	*cq = (struct cq){cq->object, channel, ring, wanted->entries, false};
	cq->object.finish = finish_cq;
	object_hold_ring(&cq->object, ring);
	object_use(&cq->object, channel);
	call->reply->ring[0] = ring_offset(ring);
	return 0;
}

/* Of a failed request only these fields mean anything, so the others are made useless. */
static struct ibv_wc spoil(struct ibv_wc wc)
{
	return (struct ibv_wc){.wr_id = wc.wr_id,
			       .status = wc.status,
			       .qp_num = wc.qp_num,
			       .opcode = (enum ibv_wc_opcode)0x7f,
			       .byte_len = 0xdeadbeef};
}

void cq_push(struct cq *cq, struct qp *qp, struct cq_entry entry, bool solicited)
{
	struct ring *ring = cq->ring;
	uint32_t arming;

	if (!cq->overrun && ring->head - ring->tail >= cq->entries) {
		cq->overrun = true;
		rule_broken(&cq->object, RULE_CQ_OVERRUN, "QP %#lx completes into a full CQ of %u",
			    qp->number, cq->entries);
		event_post_async(&cq->object, IBV_EVENT_CQ_ERR);
	}
	if (cq->overrun) {
		qp_fail_with(qp, IBV_EVENT_QP_FATAL);
		return;
	}
	entry.wc.qp_num = qp->number;
	if (entry.wc.status)
		entry.wc = spoil(entry.wc);
	*(struct cq_entry *)ring_at(ring, ring->head) = entry;
	/* Ordered before the look at the arming, which a process sets before it polls again. */
	ring->head++;
	count(cq->object.port, COUNT_CQES, 1);
	arming = ring->flag;
	if (!cq->channel || !(arming == ARMED || (arming && (solicited || entry.wc.status))))
		return;
	ring->flag = UNARMED;
	count(cq->object.port, COUNT_CQ_EVENTS, 1);
	event_post(cq->channel, &cq->object, &(union event){.cookie = cq->object.cookie});
}

struct ring *receive_ring_create(uint32_t entries, uint32_t sges)
{
	return ring_create(entries, sizeof(struct receive_entry) + sges * sizeof(struct ibv_sge));
}

static void finish_srq(struct object *object)
{
	struct srq *srq = (struct srq *)object;

	map_remove(&object->port->srqs, &srq->number);
	ring_destroy(srq->queue.ring);
}

int handle_create_srq(struct call_state *call)
{
	const typeof(call->request->srq) *wanted = &call->request->srq;
	struct object *pd = object_find(call, wanted->pd, KIND_PD);
	struct cq *cq = object_find(call, wanted->cq, KIND_CQ);
	struct xrcd *xrcd = xrcd_find(call, wanted->xrcd);
	struct port *port = call->context->port;
	struct ring *ring;
	struct srq *srq;

	if (!pd || (wanted->xrcd && (!xrcd || !cq)) || !wanted->entries ||
	    wanted->entries > arena->profile.srq_wr || wanted->sges > arena->profile.sge)
		return EINVAL;
	ring = receive_ring_create(wanted->entries, wanted->sges);
	if (!ring)
		return ENOMEM;
	srq = object_create(call, KIND_SRQ, sizeof(*srq));
	*srq = (struct srq){srq->object, ++port->last_srq_number, pd, xrcd,
			    cq,		 {ring, wanted->queue}};
	srq->object.finish = finish_srq;
	object_hold_ring(&srq->object, ring);
	object_use(&srq->object, pd);
	object_use(&srq->object, cq);
	object_use(&srq->object, object_find(call, wanted->xrcd, KIND_XRCD_HANDLE));
	map_add(&port->srqs, &srq->number);
	call->reply->number = srq->number;
	call->reply->ring[0] = ring_offset(ring);
	return 0;
}

int handle_modify_srq(struct call_state *call)
{
	struct srq *srq = object_find(call, call->request->handle, KIND_SRQ);

	if (!srq || call->request->number > srq->queue.ring->mask + 1)
		return EINVAL;
	srq->queue.ring->flag = call->request->number;
	return 0;
}
