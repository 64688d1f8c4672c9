/* The life of a queue pair: creation, sharing, failure and destruction. */
#include <search.h>

#include "card.h"

#define LAST_QP_NUMBER 0xfffffe

struct qp *qp_by_number(const struct port *port, uint32_t number)
{
	uint64_t *key = map_find(&port->qps, number);

	return key ? CONTAINER(key, struct qp, number) : NULL;
}

static enum count count_of_type(const struct qp *qp)
{
	static const enum count counts[] = {[IBV_QPT_RC] = COUNT_RC,
					    [IBV_QPT_UD] = COUNT_UD,
					    [IBV_QPT_XRC_SEND] = COUNT_XRC_SEND,
					    [IBV_QPT_XRC_RECV] = COUNT_XRC_RECV};

	return counts[qp->type];
}

static void count_qp(const struct qp *qp, int change)
{
	count(qp->object.port, COUNT_QPS, change);
	count(qp->object.port, count_of_type(qp), change);
}

/* A port counts a shared QP once, and each process that holds it counts it too. */
static void count_handle(const struct qp_handle *handle, int change)
{
	handle->object.client->levels[COUNT_QPS] += change;
	handle->object.client->levels[count_of_type(handle->qp)] += change;
}

void qp_notify(struct qp *qp, enum ibv_event_type type)
{
	struct qp_handle *handle;

	LIST_FOREACH(handle, &qp->handles, link)
		event_post_async(&handle->object, type);
}

void qp_reset(struct qp *qp)
{
	/* So that a CQ's overrun, just below, does not fail it again. */
	qp->attributes.qp_state = IBV_QPS_ERR;
	responder_stop(qp);
	timer_stop(&qp->timer);
	qp->attributes = (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET};
	qp->route = (struct route){};
	qp->failed_unasked = qp->established = qp->halted = false;
	qp->reads = 0;
	qp->seen = qp->send_ring ? qp->send_ring->head : 0;
	qp->sent = qp->done = (struct cursor){.position = qp->seen};
	if (qp->receive.ring) {
		qp->receive.ring->tail = qp->receive.ring->head;
		qp->receive.ring->flag = false;
	}
}

void qp_enter_error(struct qp *qp)
{
	if (qp->attributes.qp_state == IBV_QPS_ERR)
		return;
	qp->attributes.qp_state = IBV_QPS_ERR;
	responder_stop(qp);
	if (qp->srq || qp->type == IBV_QPT_XRC_RECV)
		qp_notify(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	timer_set(&qp->timer, now);
}

void qp_fail(struct qp *qp)
{
	qp->failed_unasked |= qp->attributes.qp_state != IBV_QPS_ERR;
	qp_enter_error(qp);
}

void qp_fail_with(struct qp *qp, enum ibv_event_type type)
{
	if (qp->attributes.qp_state != IBV_QPS_ERR)
		qp_notify(qp, type);
	qp_fail(qp);
}

static void visit_node(const void *node, VISIT order, void *action)
{
	if (order == postorder || order == leaf)
		(*(void (**)(struct qp *))action)(
			CONTAINER(*(uint64_t *const *)node, struct qp, number));
}

void qps_visit(struct port *port, void (*action)(struct qp *qp))
{
	twalk_r(port->qps, visit_node, &action);
}

static void fail_if_connected(struct qp *qp)
{
	if (qp->attributes.qp_state >= IBV_QPS_RTR)
		qp_fail_with(qp, IBV_EVENT_QP_FATAL);
}

void qps_fail(struct port *port)
{
	qps_visit(port, fail_if_connected);
}

static void finish_qp(struct object *object)
{
	struct qp *qp = (struct qp *)object;

	qp_reset(qp);
	map_remove(&object->port->qps, &qp->number);
	count_qp(qp, -1);
	ring_destroy(qp->send_ring);
	ring_destroy(qp->receive.ring);
	free(qp->taken.sge);
}

static void finish_handle(struct object *object)
{
	count_handle((struct qp_handle *)object, -1);
	LIST_REMOVE((struct qp_handle *)object, link);
}

static void give_handle(struct call_state *call, struct qp *qp)
{
	struct qp_handle *handle = object_create(call, KIND_QP_HANDLE, sizeof(*handle));

	handle->qp = qp;
	handle->object.finish = finish_handle;
	LIST_INSERT_HEAD(&qp->handles, handle, link);
	count_handle(handle, 1);
	object_hold_ring(&handle->object, qp->send_ring);
	object_hold_ring(&handle->object, qp->receive.ring);
	object_use(&handle->object, qp);
	if (qp->xrcd)
		object_use(&handle->object,
			   object_find(call, call->request->qp.xrcd, KIND_XRCD_HANDLE));
	call->reply->number = qp->number;
	call->reply->bell = qp->object.handle;
	call->reply->ring[0] = ring_offset(qp->send_ring);
	call->reply->ring[1] = ring_offset(qp->receive.ring);
}

static int find_parts(const struct call_state *call, struct qp *qp)
{
	const typeof(call->request->qp) *wanted = &call->request->qp;
	bool xrc = wanted->type == IBV_QPT_XRC_SEND || wanted->type == IBV_QPT_XRC_RECV;

	if (xrc ? !arena->profile.xrc : wanted->type != IBV_QPT_RC && wanted->type != IBV_QPT_UD)
		return EOPNOTSUPP;
	qp->type = wanted->type;
	if (qp->type == IBV_QPT_XRC_RECV) {
		qp->xrcd = xrcd_find(call, wanted->xrcd);
		return qp->xrcd ? 0 : EINVAL;
	}
	qp->pd = object_find(call, wanted->pd, KIND_PD);
	qp->send_cq = object_find(call, wanted->send_cq, KIND_CQ);
	qp->receive_cq = object_find(call, wanted->receive_cq, KIND_CQ);
	qp->srq = object_find(call, wanted->srq, KIND_SRQ);
	if (wanted->srq && (!qp->srq || qp->srq->xrcd))
		return EINVAL;
	return qp->pd && qp->send_cq && (xrc || qp->receive_cq) ? 0 : EINVAL;
}

static int make_rings(const struct call_state *call, struct qp *qp)
{
	const struct ibv_qp_cap *size = &call->request->qp.capacity;
	const struct profile *limit = &arena->profile;
	size_t data = MAX(size->max_send_sge * sizeof(struct ibv_sge), size->max_inline_data);
	bool receives = qp->receive_cq && !qp->srq;

	if (MAX(size->max_send_wr, size->max_recv_wr) > limit->qp_wr ||
	    MAX(size->max_send_sge, size->max_recv_sge) > limit->sge ||
	    size->max_inline_data > limit->inline_size)
		return EINVAL;
	if (!qp->send_cq)
		return 0;
	qp->send_ring =
		ring_create(size->max_send_wr, sizeof(struct send_entry) + roundup(data, 8));
	qp->send_cookie = call->request->qp.send_queue;
	if (receives)
		qp->receive.ring = receive_ring_create(size->max_recv_wr, size->max_recv_sge);
	qp->receive.cookie = call->request->qp.receive_queue;
	return qp->send_ring && (qp->receive.ring || !receives) ? 0 : ENOMEM;
}

int handle_create_qp(struct call_state *call)
{
	struct port *port = call->context->port;
	struct qp *qp = object_create(NULL, KIND_QP, sizeof(*qp));
	int error = count_read(port, COUNT_QPS) < arena->profile.qp ? find_parts(call, qp) : ENOMEM;

	if (error || (error = make_rings(call, qp))) {
		ring_destroy(qp->send_ring);
		ring_destroy(qp->receive.ring);
		object_destroy(&qp->object);
		return error;
	}
	do
		qp->number = port->last_qp_number =
			MAX(port->last_qp_number % LAST_QP_NUMBER + 1, 2);
	while (qp_by_number(port, qp->number));
	map_add(&port->qps, &qp->number);
	object_place(&qp->object, port);
	qp->object.finish = finish_qp;
	qp->timer.expire = requester_wake;
	STAILQ_INIT(&qp->late_writes);
	object_use(&qp->object, qp->xrcd ? &qp->xrcd->object : qp->pd);
	object_use(&qp->object, qp->send_cq);
	object_use(&qp->object, qp->receive_cq);
	object_use(&qp->object, qp->srq);
	count_qp(qp, 1);
	count(port, COUNT_QPS_CREATED, 1);
	give_handle(call, qp);
	return 0;
}

int handle_open_qp(struct call_state *call)
{
	struct qp *qp = qp_by_number(call->context->port, call->request->qp.number);

	if (!qp || !qp->xrcd || qp->xrcd != xrcd_find(call, call->request->qp.xrcd))
		return EINVAL;
	give_handle(call, qp);
	return 0;
}

int handle_query_qp(struct call_state *call)
{
	struct qp_handle *handle = object_find(call, call->request->handle, KIND_QP_HANDLE);

	if (!handle)
		return EINVAL;
	call->reply->attributes = handle->qp->attributes;
	call->reply->attributes.cur_qp_state = handle->qp->attributes.qp_state;
	return 0;
}
