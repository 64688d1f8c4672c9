/* Making, changing and destroying completion queues, shared receive queues and queue pairs. */
#include "driver.h"

#define HANDLE(object) ((object) ? (object)->handle : 0)

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct request request = {.call = CALL_CREATE_CHANNEL, .handle = context_handle(context)};
	struct channel *channel = calloc(1, sizeof(*channel));
	struct reply reply;

	if (!channel || call_for_descriptor(&request, &reply, &channel->ibv.fd)) {
		free(channel);
		return NULL;
	}
	channel->ibv.context = context;
	channel->handle = reply.handle;
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	int error = destroy(((struct channel *)channel)->handle, NULL, NULL);

	if (error)
		return error;
	close(channel->fd);
	free(channel);
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	struct request request = {.call = CALL_CREATE_CQ,
				  .handle = context_handle(context),
				  .cq = {entries, HANDLE((struct channel *)channel)}};
	struct reply reply;
	struct cq *cq = vector ? fail_with(EINVAL) : create(sizeof(*cq), &request, &reply);

	if (!cq)
		return NULL;
	cq->ibv = (struct ibv_cq){.context = context,
				  .channel = channel,
				  .cq_context = cq_context,
				  .handle = reply.handle,
				  .cqe = entries};
	cq->ring = ring_in_arena(reply.ring[0]);
	return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	int error = destroy(cq->handle, &cq->comp_events_completed, &cq->async_events_completed);

	if (!error)
		free(cq);
	return error;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct request request = {.call = CALL_GET_EVENT,
				  .handle = ((struct channel *)channel)->handle};
	struct reply reply;

	if (call_for_event(channel->fd, &request, &reply))
		return -1;
	*cq = reply.event.cookie;
	*cq_context = (*cq)->cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	__atomic_fetch_add(&cq->comp_events_completed, count, __ATOMIC_RELEASE);
}

static void start_queue(struct work_queue *queue, uint64_t ring, uint32_t entries, uint32_t sges)
{
	queue->ring = ring_in_arena(ring);
	queue->entries = entries;
	queue->sges = sges;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	const uint32_t xrc_needs = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	enum ibv_srq_type type =
		init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;
	struct request request = {.call = CALL_CREATE_SRQ, .handle = context_handle(context)};
	struct reply reply;
	struct srq *srq;

	if (type > IBV_SRQT_XRC)
		return fail_with(EOPNOTSUPP);
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) ||
	    (type == IBV_SRQT_XRC &&
	     ((init->comp_mask & xrc_needs) != xrc_needs || !init->xrcd || !init->cq)))
		return fail_with(EINVAL);
	request.cookie = srq = calloc(1, sizeof(*srq));
	if (!srq)
		return NULL;
	request.srq.pd = HANDLE(init->pd);
	request.srq.entries = init->attr.max_wr;
	request.srq.sges = init->attr.max_sge;
	request.srq.queue = &srq->queue;
	if (type == IBV_SRQT_XRC) {
		srq->cq = init->cq;
		request.srq.xrcd = ((struct xrcd *)init->xrcd)->handle;
		request.srq.cq = init->cq->handle;
	}
	if (!create(sizeof(*srq), &request, &reply))
		return NULL;
	srq->ibv = (struct ibv_srq){.context = context,
				    .srq_context = init->srq_context,
				    .pd = init->pd,
				    .handle = reply.handle};
	srq->number = reply.number;
	start_queue(&srq->queue, reply.ring[0], init->attr.max_wr, init->attr.max_sge);
	return &srq->ibv;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq_init_attr_ex extended = {.srq_context = init->srq_context,
						.attr = init->attr,
						.comp_mask = IBV_SRQ_INIT_ATTR_PD,
						.pd = pd};

	return create_srq_ex(pd->context, &extended);
}

static int get_srq_num(struct ibv_srq *ibv, uint32_t *number)
{
	struct srq *srq = (struct srq *)ibv;

	*number = srq->number;
	return srq->cq ? 0 : EOPNOTSUPP;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes, int mask)
{
	struct request request = {.call = CALL_MODIFY_SRQ, .handle = srq->handle};
	struct reply reply;

	if (mask != IBV_SRQ_LIMIT)
		return mask ? EINVAL : 0;
	request.number = attributes->srq_limit;
	return call(&request, &reply);
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes)
{
	const struct work_queue *queue = &((struct srq *)srq)->queue;

	*attributes = (struct ibv_srq_attr){queue->entries, queue->sges, queue->ring->flag};
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct srq *srq = (struct srq *)ibv;
	int error = destroy(ibv->handle, &ibv->events_completed, NULL);

	if (error)
		return error;
	cq_purge(srq->cq, &srq->queue, 0);
	free(srq);
	return 0;
}

/* Keeps only what a QP of that type uses. */
static void describe_qp(struct qp *qp, const struct ibv_qp_init_attr_ex *init)
{
	qp->ibv.qp_context = init->qp_context;
	qp->ibv.qp_type = init->qp_type;
	if (init->qp_type == IBV_QPT_XRC_RECV)
		return;
	qp->ibv.pd = init->comp_mask & IBV_QP_INIT_ATTR_PD ? init->pd : NULL;
	qp->ibv.send_cq = init->send_cq;
	qp->capacity = init->cap;
	qp->signal_all = init->sq_sig_all;
	if (init->qp_type != IBV_QPT_XRC_SEND) {
		qp->ibv.recv_cq = init->recv_cq;
		qp->ibv.srq = init->srq;
	}
	if (init->qp_type == IBV_QPT_XRC_SEND || init->srq)
		qp->capacity.max_recv_wr = qp->capacity.max_recv_sge = 0;
}

/* `number` is that of an XRC target to open, or 0. */
static struct ibv_qp *obtain_qp(struct ibv_context *context, const struct ibv_qp_init_attr_ex *init,
				uint32_t number)
{
	struct qp *qp = calloc(1, sizeof(*qp));
	struct request request = {.call = number ? CALL_OPEN_QP : CALL_CREATE_QP,
				  .handle = context_handle(context),
				  .cookie = qp};
	struct reply reply;

	if (!qp)
		return NULL;
	describe_qp(qp, init);
	request.qp.type = init->qp_type;
	request.qp.number = number;
	request.qp.pd = HANDLE(qp->ibv.pd);
	request.qp.send_cq = HANDLE(qp->ibv.send_cq);
	request.qp.receive_cq = HANDLE(qp->ibv.recv_cq);
	request.qp.srq = HANDLE(qp->ibv.srq);
	if (init->comp_mask & IBV_QP_INIT_ATTR_XRCD)
		request.qp.xrcd = HANDLE((struct xrcd *)init->xrcd);
	request.qp.capacity = qp->capacity;
	request.qp.send_queue = &qp->send;
	request.qp.receive_queue = &qp->receive;
	if (!create(sizeof(*qp), &request, &reply))
		return NULL;
	qp->ibv.context = context;
	qp->ibv.handle = reply.handle;
	qp->ibv.qp_num = reply.number;
	qp->bell = reply.bell;
	start_queue(&qp->send, reply.ring[0], qp->capacity.max_send_wr, qp->capacity.max_send_sge);
	start_queue(&qp->receive, reply.ring[1], qp->capacity.max_recv_wr,
		    qp->capacity.max_recv_sge);
	return &qp->ibv;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	bool builds = init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	struct qp *qp;

	if ((init->comp_mask &
	     ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) ||
	    (builds && (!arena->profile.wr_calls || init->qp_type == IBV_QPT_UD ||
			(init->send_ops_flags & ~BUILT_OPERATIONS))))
		return fail_with(EOPNOTSUPP);
	qp = (struct qp *)obtain_qp(context, init, 0);
	if (!qp)
		return NULL;
	init->cap = qp->capacity;
	if (builds) {
		qp->operations = init->send_ops_flags;
		builder_operations(&qp->extended);
	}
	return &qp->ibv;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = {};
	struct ibv_qp *qp;

	memcpy(&extended, init, sizeof(*init));
	extended.comp_mask = IBV_QP_INIT_ATTR_PD;
	extended.pd = pd;
	qp = create_qp_ex(pd->context, &extended);
	init->cap = extended.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *open)
{
	const uint32_t needs = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct ibv_qp_init_attr_ex init = {
		.qp_context = open->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? open->qp_context : NULL,
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = open->xrcd};

	if ((open->comp_mask & needs) != needs || open->qp_type != IBV_QPT_XRC_RECV ||
	    !open->qp_num)
		return fail_with(EINVAL);
	return obtain_qp(context, &init, open->qp_num);
}

/* As in mlx5, completions that nobody has polled vanish with the QP's state. */
static void purge_completions(struct qp *qp)
{
	struct srq *srq = (struct srq *)qp->ibv.srq;

	cq_purge(qp->ibv.send_cq, &qp->send, 0);
	cq_purge(qp->ibv.recv_cq, srq ? &srq->queue : &qp->receive, qp->ibv.qp_num);
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask)
{
	struct request request = {
		.call = CALL_MODIFY_QP, .handle = ibv->handle, .modify = {mask, *attributes}};
	struct qp *qp = (struct qp *)ibv;
	struct reply reply;
	int error = call(&request, &reply);

	if (error || !(mask & IBV_QP_STATE))
		return error;
	ibv->state = attributes->qp_state;
	if (ibv->state != IBV_QPS_RESET)
		return 0;
	purge_completions(qp);
	if (qp->send.ring)
		qp->send.freed = qp->send.ring->head;
	if (qp->receive.ring)
		qp->receive.freed = qp->receive.ring->head;
	return 0;
}

int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask,
		 struct ibv_qp_init_attr *init)
{
	struct request request = {.call = CALL_QUERY_QP, .handle = ibv->handle};
	struct qp *qp = (struct qp *)ibv;
	struct reply reply;
	int error = call(&request, &reply);

	if (error)
		return error;
	*attributes = reply.attributes;
	attributes->cap = qp->capacity;
	*init = (struct ibv_qp_init_attr){ibv->qp_context, ibv->send_cq, ibv->recv_cq,	ibv->srq,
					  qp->capacity,	   ibv->qp_type, qp->signal_all};
	if (mask & IBV_QP_STATE)
		ibv->state = attributes->qp_state;
	return 0;
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
	(void)opcode;
	return !flags && qp->state == IBV_QPS_RTS && arena->profile.in_order;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	int error = destroy(qp->handle, &qp->events_completed, NULL);

	if (error)
		return error;
	purge_completions((struct qp *)qp);
	free(qp);
	return 0;
}

void queue_operations(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}
