/* A QP's life: its creation, its state changes and its end. */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "link/verbs/state.h"

/* 8 KiB of queue memory on mlx5. An endpoint's first few peers get room for a whole window. */
#define RC_DEPTH 32
#define DEEP_PEERS 16
#define XRC_DEPTH 256
/* Seven tries of 4.096 us << 16 find a dead rail in about two seconds. */
#define ACK_TIMEOUT_MAX 16
#define ACK_TIMEOUT_MIN 12
#define ACK_TIMEOUT_UNIT UINT64_C(4096)
#define TRIES 7
#define RNR_TIMER_640_US 12
/* How long a stopped QP may take to flush its requests, and to deliver its last arrivals. */
#define FLUSH_TIME (200 * MV_MILLISECOND)
#define LINGER_TIME (100 * MV_MILLISECOND)

struct mv_qp *mv_qp_create(struct mv_port *port, enum mv_qp_kind kind, struct mv_lane *owner)
{
	struct mv_qp *qp = calloc(1, sizeof(*qp));

	if (!qp || !(qp->id = mv_ids_add(&port->verbs->qps, qp))) {
		free(qp);
		return NULL;
	}
	qp->port = port;
	qp->is_external = owner && owner->channel->membership == MV_MEMBERSHIP_EXTERNAL;
	qp->session_id = owner ? owner->channel->route.id : 0;
	qp->pd = mv_device_get_pd(port->device, qp->is_external);
	qp->kind = kind;
	qp->owner = owner;
	mv_list_init(&qp->works);
	mv_list_init(&qp->busy);
	mv_list_init(&qp->lanes);
	mv_list_init(&qp->duty);
	mv_list_init(&qp->cramped);
	mv_list_init(&qp->query);
	mv_list_append(&port->qps, &qp->member);
	return qp;
}

/* Verbs has no query for the inline size, nor for send_ops_flags, which halve mlx5's queues. */
static struct ibv_qp *create_sender(struct mv_device *device, struct ibv_qp_init_attr_ex *wish)
{
	uint32_t inline_size = device->inline_size;
	bool plain = device->plain_qps;

	for (;;) {
		struct ibv_qp_init_attr_ex attributes = *wish;
		struct ibv_qp *qp;

		attributes.cap.max_inline_data = inline_size;
		attributes.comp_mask |= plain ? 0 : IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		qp = ibv_create_qp_ex(device->context, &attributes);
		if (qp) {
			wish->cap = attributes.cap;
			device->inline_size = inline_size;
			device->plain_qps = plain;
			return qp;
		}
		if (errno == ENOMEM || (plain && !inline_size))
			return NULL;
		if (plain)
			inline_size = inline_size > 96 ? 96 : inline_size > 60 ? 60 : 0;
		plain = !plain || device->plain_qps;
	}
}

static uint32_t wanted_depth(const struct mv_qp *qp)
{
	const struct mv_verbs *verbs = qp->port->verbs;

	if (qp->kind != MV_QP_RC)
		return XRC_DEPTH;
	return verbs->channel_count <= DEEP_PEERS && verbs->nics->memlock >= MV_MEMLOCK_AMPLE
		       ? MV_WINDOW
		       : RC_DEPTH;
}

static int allocate_sender(struct mv_qp *qp)
{
	struct mv_port *port = qp->port;
	bool rc = qp->kind == MV_QP_RC;
	uint32_t depth = mv_min(wanted_depth(qp), port->device->limits.max_qp_wr);
	struct ibv_qp_init_attr_ex attributes = {
		.qp_context = qp,
		.send_cq = port->departures,
		.recv_cq = rc ? port->arrivals : NULL,
		.srq = rc ? port->srq[mv_qp_get_wish(qp)].srq : NULL,
		.cap = {.max_send_wr = depth, .max_send_sge = 1},
		.qp_type = rc ? IBV_QPT_RC : IBV_QPT_XRC_SEND,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = qp->pd->handle,
		.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ,
	};

	qp->qp = create_sender(port->device, &attributes);
	/* An external peer's packets all pass mv_qp_post_plainly, which clears their padding. */
	if (qp->qp && !port->device->plain_qps && !qp->is_external)
		qp->extended = ibv_qp_to_qp_ex(qp->qp);
	qp->depth = depth;
	qp->signal_every = (mv_min(depth, rc ? RC_DEPTH : XRC_DEPTH) + 1) / 2;
	qp->inline_size = attributes.cap.max_inline_data;
	return qp->qp ? 0 : errno;
}

int mv_qp_flush_send_list(struct mv_qp *qp)
{
	struct mv_send_list *list = &qp->port->send_list;
	struct ibv_send_wr *rejected;

	if (!list->count)
		return 0;
	list->requests[list->count - 1].next = NULL;
	list->count = 0;
	return ibv_post_send(qp->qp, list->requests, &rejected);
}

int mv_qp_post_plainly(struct mv_qp *qp, const struct mv_post *post, uint64_t id)
{
	struct mv_send_list *list = &qp->port->send_list;
	uint32_t index = list->count++;

	if (qp->is_external && post->opcode == IBV_WR_SEND)
		mv_packet_clear_padding(post->buffer, post->length);
	list->buffers[index] = (struct ibv_sge){(uintptr_t)post->buffer, post->length, post->lkey};
	list->requests[index] = (struct ibv_send_wr){
		.wr_id = id,
		.next = list->requests + list->count,
		.sg_list = &list->buffers[index],
		.num_sge = !!post->length,
		.opcode = post->opcode,
		.send_flags = post->flags,
		.wr.rdma = {post->address, post->rkey},
		.qp_type.xrc.remote_srqn = post->srq,
	};
	return post->chained && list->count < MV_SEND_LIST_MAX ? 0 : mv_qp_flush_send_list(qp);
}

int mv_qp_allocate(struct mv_qp *qp)
{
	struct ibv_qp_init_attr_ex attributes = {
		.qp_context = qp,
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = qp->port->domain.xrcd,
	};

	if (qp->kind != MV_QP_XRC_TARGET)
		return allocate_sender(qp);
	qp->qp = ibv_create_qp_ex(qp->port->device->context, &attributes);
	return qp->qp ? 0 : errno;
}

/* The retries must end well within the timeout, to leave time for another connection. */
static uint8_t ack_timeout(void)
{
	uint8_t exponent = ACK_TIMEOUT_MAX;

	while (exponent > ACK_TIMEOUT_MIN &&
	       TRIES * (ACK_TIMEOUT_UNIT << exponent) > mv_settings.timeout / 3)
		exponent--;
	return exponent;
}

static int advance(struct mv_qp *qp, enum ibv_qp_state state, const struct rdma_conn_param *depths,
		   int sl)
{
	struct ibv_qp_attr attributes = {.qp_state = state};
	struct mv_qos qos = qp->port->qos;
	int mask;

	if (rdma_init_qp_attr(qp->cm, &attributes, &mask))
		return errno;
	attributes.qp_access_flags &= ~IBV_ACCESS_REMOTE_ATOMIC;
	/* On RoCE, rdmacm gives both sides the caller's MTU. */
	attributes.path_mtu = mv_min(attributes.path_mtu, qp->callee_mtu);
	attributes.min_rnr_timer = RNR_TIMER_640_US;
	attributes.timeout = ack_timeout();
	if (depths) {
		attributes.max_dest_rd_atomic = depths->responder_resources;
		attributes.max_rd_atomic = depths->initiator_depth;
	}
	if (qos.sl >= 0 || sl >= 0)
		attributes.ah_attr.sl = qos.sl >= 0 ? qos.sl : sl;
	if (qos.tos >= 0)
		attributes.ah_attr.grh.traffic_class = qos.tos;
	return ibv_modify_qp(qp->qp, &attributes, mask);
}

static void destroy_verbs_qp(struct mv_qp *qp)
{
	if (qp->qp)
		ibv_destroy_qp(qp->qp);
	qp->qp = NULL;
}

int mv_qp_activate(struct mv_qp *qp, const struct rdma_conn_param *depths, int sl)
{
	int error = advance(qp, IBV_QPS_INIT, depths, sl);

	/* From RESET there is no way to ERR. */
	if (error)
		destroy_verbs_qp(qp);
	else
		error = advance(qp, IBV_QPS_RTR, depths, sl);
	return error || qp->kind == MV_QP_XRC_TARGET ? error : advance(qp, IBV_QPS_RTS, depths, sl);
}

static int compare_far_ends(const void *left, const void *right)
{
	const struct mv_qp *a = left, *b = right;
	int order = memcmp(a->remote.address, b->remote.address, sizeof(a->remote.address));

	return order || !a->domain || !b->domain ? order : mv_compare_words(&a->domain, &b->domain);
}

void mv_qp_share(struct mv_qp *qp)
{
	struct mv_qp **entry = qp->domain ? tsearch(qp, &qp->port->shared, compare_far_ends) : NULL;

	qp->shared = entry && *entry == qp;
}

struct mv_qp *mv_qp_find_shared(const struct mv_qp *call, uint64_t domain)
{
	struct mv_qp wanted = {.remote = call->remote, .domain = domain};
	struct mv_qp **entry = tfind(&wanted, &call->port->shared, compare_far_ends);

	return entry ? *entry : NULL;
}

void mv_qp_fail(struct mv_qp *qp, struct mv_trouble trouble)
{
	if (qp->trouble.what || qp->state == MV_QP_CLOSED)
		return;
	if (qp->shared)
		tdelete(qp, &qp->port->shared, compare_far_ends);
	if (trouble.silence && qp->cm)
		mv_path_doubt(qp);
	qp->trouble = trouble;
	qp->depth = 0;
	mv_list_leave(&qp->duty);
	mv_list_append(&qp->port->verbs->failed, &qp->duty);
	qp->port->verbs->has_work = true;
}

void mv_port_break(struct mv_port *port, const char *why)
{
	mv_list_each(&port->qps, struct mv_qp, member, qp)
		mv_qp_fail(qp, (struct mv_trouble){"the port failed", why, .silence = true});
}

void mv_qp_on_event(struct mv_qp *qp, enum ibv_event_type event)
{
	if (event == IBV_EVENT_COMM_EST) {
		if (qp->cm)
			rdma_notify(qp->cm, event);
		return;
	}
	/* A failed request's completion says more about the cause. */
	while (mv_port_poll_departures(qp->port))
		;
	qp->drained |= event == IBV_EVENT_QP_LAST_WQE_REACHED;
	mv_qp_fail(qp, (struct mv_trouble){"the queue pair failed",
					   .detail = ibv_event_type_str(event)});
}

void mv_qp_hang_up(struct mv_qp *qp)
{
	if (qp->kind == MV_QP_XRC_SEND)
		mv_qp_fail(qp, (struct mv_trouble){.what = "the owner of its XRC target has left"});
	if (qp->state < MV_QP_ACCEPTING && qp->cm)
		mv_path_abandon(qp);
	if (qp->cm)
		rdma_destroy_id(qp->cm);
	if (qp->owner && qp->owner->incoming == qp)
		qp->owner->incoming = NULL;
	if (qp->owner && qp->owner->channel->knock == qp)
		qp->owner->channel->knock = NULL;
	qp->cm = NULL;
	qp->owner = NULL;
}

/* After this the HCA touches no buffer of the QP's requests. */
static void stop(struct mv_qp *qp)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
	uint64_t deadline = mv_now() + FLUSH_TIME;

	/* A target has no requests to flush. */
	if (qp->kind == MV_QP_XRC_TARGET || qp->state < MV_QP_ACCEPTING ||
	    (qp->qp && ibv_modify_qp(qp->qp, &attributes, IBV_QP_STATE)))
		destroy_verbs_qp(qp);
	while (qp->qp && !mv_list_empty(&qp->works))
		if (!mv_port_poll_departures(qp->port) && mv_now() > deadline)
			destroy_verbs_qp(qp);
	while (!mv_list_empty(&qp->works))
		mv_work_end(mv_list_take(&qp->works, struct mv_work, member), false);
}

void mv_qp_close(struct mv_qp *qp)
{
	mv_qp_fail(qp, (struct mv_trouble){.what = "the connection was given up"});
	stop(qp);
	mv_qp_hang_up(qp);
	while (!mv_list_empty(&qp->lanes))
		mv_lane_on_down(mv_list_first(&qp->lanes, struct mv_lane, member), qp->trouble);
	qp->state = MV_QP_CLOSED;
	qp->since = mv_now();
	mv_list_leave(&qp->busy);
	mv_list_leave(&qp->duty);
	mv_list_append(&qp->port->verbs->closed, &qp->duty);
}

static void destroy(struct mv_qp *qp)
{
	struct mv_port *port = qp->port;

	destroy_verbs_qp(qp);
	if (qp->posted != qp->retired) {
		/* Some drivers leave a destroyed QP's completions in the queue. */
		while (mv_port_poll_departures(port))
			;
		port->credits += qp->posted - qp->retired;
	}
	mv_ids_remove(&port->verbs->qps, qp->id);
	mv_list_unlink(&qp->member);
	free(qp);
}

/*
 * Each packet of rxe holds its QP until the network interface has sent it. ibv_destroy_qp waits for
 * that, for 50 s in Linux 6.12, and then frees a QP that the kernel goes on using.
 */
static bool may_have_queued_packets(const struct mv_qp *qp)
{
	return qp->qp && qp->trouble.silence && !qp->is_port_restored &&
	       mv_device_is_soft_roce(qp->port->device);
}

void mv_qp_release_deferred(struct mv_port *port)
{
	while (!mv_list_empty(&port->deferred_qps)) {
		struct mv_qp *qp = mv_list_take(&port->deferred_qps, struct mv_qp, duty);

		qp->is_port_restored = true;
		mv_list_append(&port->verbs->closed, &qp->duty);
	}
}

/* Others drop those completions, and with an arrival's would go its buffer. */
uint64_t mv_qp_reap(struct mv_verbs *verbs, uint64_t now)
{
	while (!mv_list_empty(&verbs->closed)) {
		struct mv_qp *qp = mv_list_first(&verbs->closed, struct mv_qp, duty);

		if (qp->qp && qp->kind == MV_QP_RC && now != MV_NEVER) {
			if (!qp->drained && now < qp->since + LINGER_TIME)
				return qp->since + LINGER_TIME;
			for (uint32_t polls = 0; polls < qp->port->srq[mv_qp_get_wish(qp)].slots &&
						 mv_port_poll_arrivals(qp->port);
			     polls += MV_POLL_BATCH)
				;
		}
		mv_list_pop(&verbs->closed);
		if (now != MV_NEVER && may_have_queued_packets(qp))
			mv_list_append(&qp->port->deferred_qps, &qp->duty);
		else
			destroy(qp);
	}
	return MV_NEVER;
}
