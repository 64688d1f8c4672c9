/* The receiving half of a QP: checks each piece, places it, and completes receives. */
#include "card.h"

#define GRH_SIZE 40

/* A write that has been acknowledged, and is still on its way to memory. */
struct late_write {
	STAILQ_ENTRY(late_write) link;
	uint64_t due;
	pid_t pid;
	struct iovec place;
	char data[];
};
static uint64_t late_count;

/* Where a QP's messages go. Under XRC that depends on the message. */
struct target {
	struct qp *qp;
	struct srq *srq;
	struct receive_queue *queue;
	struct object *pd;
	struct cq *cq;
};

static struct target target_of(struct qp *qp, struct srq *srq)
{
	if (!srq)
		return (struct target){qp, NULL, &qp->receive, qp->pd, qp->receive_cq};
	return (struct target){qp, srq, &srq->queue, srq->pd, srq->cq ? srq->cq : qp->receive_cq};
}

static void land_until(struct qp *qp, uint64_t time)
{
	struct late_write *late;

	while ((late = STAILQ_FIRST(&qp->late_writes)) && late->due <= time) {
		struct span span = {late->pid, 1, {late->place}};

		span_write_end(&span, late->data, late->place.iov_len);
		STAILQ_REMOVE_HEAD(&qp->late_writes, link);
		late_count--;
		free(late);
	}
	timer_set(&qp->late_timer, late ? late->due : NEVER);
}

static void land_due(struct timer *timer)
{
	land_until(CONTAINER(timer, struct qp, late_timer), now);
}

static void land_all(struct qp *qp)
{
	land_until(qp, NEVER);
}

void late_writes_land(struct port *port)
{
	if (late_count)
		qps_visit(port, land_all);
}

static void delay_write(struct qp *qp, const struct span *span, const struct piece *piece)
{
	struct late_write *late = allocate(sizeof(*late) + piece->length);

	late->due = now + faults.placement_delay;
	late->pid = span->pid;
	late->place = span->part[0];
	memcpy(late->data, piece->data, piece->length);
	STAILQ_INSERT_TAIL(&qp->late_writes, late, link);
	late_count++;
	qp->late_timer.expire = land_due;
	land_until(qp, now);
}

static bool take_receive(const struct target *target)
{
	struct taken_receive *taken = &target->qp->taken;
	struct ring *ring = target->queue->ring;
	const struct receive_entry *entry = ring_at(ring, ring->tail);

	if (taken->valid)
		return true;
	if (ring->tail == ring->head)
		return false;
	if (!taken->sge)
		taken->sge = allocate(arena->profile.sge * sizeof(*taken->sge));
	taken->valid = true;
	taken->srq = target->srq ? target->srq->object.handle : 0;
	taken->wr_id = entry->wr_id;
	taken->sges = MIN(entry->sges, arena->profile.sge);
	memcpy(taken->sge, entry->sge, taken->sges * sizeof(*taken->sge));
	ring->tail++;
	if (target->srq && ring->head - ring->tail < ring->flag) {
		ring->flag = 0;
		event_post_async(&target->srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	return true;
}

static void complete_receive(const struct target *target, struct ibv_wc wc, bool solicited)
{
	target->qp->taken.valid = false;
	wc.wr_id = target->qp->taken.wr_id;
	cq_push(target->cq, target->qp, (struct cq_entry){.wc = wc, .queue = target->queue->cookie},
		solicited);
}

static void fail_receive(const struct target *target, enum ibv_wc_status status)
{
	complete_receive(target, (struct ibv_wc){.status = status}, false);
}

void responder_stop(struct qp *qp)
{
	struct srq *srq = object_at(qp->taken.srq, KIND_SRQ);
	struct target target = target_of(qp, srq);

	land_all(qp);
	if (qp->taken.valid && (srq || !qp->taken.srq))
		fail_receive(&target, IBV_WC_WR_FLUSH_ERR);
	qp->taken.valid = false;
}

void responder_flush(struct qp *qp)
{
	struct target target = target_of(qp, NULL);

	if (!qp->receive.ring)
		return;
	/* Ordered before the look at the head; a process looks here after it posts. */
	qp->receive.ring->flag = true;
	while (take_receive(&target))
		fail_receive(&target, IBV_WC_WR_FLUSH_ERR);
}

/* Responses keep their order, so a refusal cannot overtake the data of an earlier read. */
static bool must_wait(const struct piece *piece)
{
	return !piece->response && piece->sender->reads;
}

static void complain(const struct piece *piece, enum rule rule, const char *fault)
{
	rule_broken(piece->sender->pd, rule, "request %#lx of %lu bytes on QP %#lx is refused: %s",
		    piece->entry->wr_id, piece->entry->length, piece->sender->number, fault);
}

static int refuse(struct qp *qp, const struct piece *piece, enum rule rule, const char *fault)
{
	bool access = rule == RULE_REMOTE_KEY || rule == RULE_UNMAPPED;

	if (must_wait(piece))
		return AFTER_READS;
	complain(piece, rule, fault);
	qp_fail_with(qp, access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
	return access ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR;
}

/* The receive's own completion reports it, so there is no event. */
static int refuse_receive(const struct target *target, const struct piece *piece, enum rule rule,
			  const char *fault)
{
	bool short_buffer = rule == RULE_RECEIVE_LENGTH;

	if (must_wait(piece))
		return AFTER_READS;
	rule_broken(target->pd, rule, "receive %#lx on QP %#lx, for %lu bytes: %s",
		    target->qp->taken.wr_id, target->qp->number, piece->entry->length, fault);
	fail_receive(target, short_buffer ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
	qp_fail(target->qp);
	return short_buffer ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}

static int fill_receive(const struct target *target, const struct piece *piece)
{
	const struct taken_receive *taken = &target->qp->taken;
	struct span span;
	uint64_t room = 0;
	const char *fault;
	int error;

	for (size_t i = 0; i < taken->sges; i++)
		room += taken->sge[i].length;
	if (piece->offset + piece->length > room)
		return refuse_receive(target, piece, RULE_RECEIVE_LENGTH, "it is too short");
	if (!piece->length)
		return IBV_WC_SUCCESS;
	fault = span_find(&span, target->pd, IBV_ACCESS_LOCAL_WRITE, taken->sge, taken->sges,
			  piece->offset, piece->length);
	if (fault)
		return refuse_receive(target, piece, RULE_LOCAL_KEY, fault);
	error = span_write(&span, piece->data, piece->length);
	if (error == EFAULT)
		return refuse_receive(target, piece, RULE_UNMAPPED, "its memory is gone");
	return error ? NO_ANSWER : IBV_WC_SUCCESS;
}

static bool has_immediate(const struct send_entry *entry)
{
	return entry->opcode == IBV_WR_SEND_WITH_IMM || entry->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static struct ibv_wc describe_arrival(const struct piece *piece, const struct route *route)
{
	const struct send_entry *entry = piece->entry;
	bool infiniband = route->from->info->infiniband;

	return (struct ibv_wc){.opcode = is_send(entry) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
			       .byte_len = entry->length,
			       .imm_data = has_immediate(entry) ? entry->immediate : 0,
			       .wc_flags = has_immediate(entry) ? IBV_WC_WITH_IMM : 0,
			       .slid = infiniband ? route->from->info->lid : 0,
			       .sl = route->sl};
}

static int apply_atomic(const struct span *span, struct send_entry *entry)
{
	int error = span_read(span, &entry->fetched, sizeof(entry->fetched));
	uint64_t value = entry->fetched + entry->compare_add;

	if (entry->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		if (entry->fetched != entry->compare_add)
			return error;
		value = entry->swap;
	}
	return error ? error : span_write(span, &value, sizeof(value));
}

static int touch_memory(struct qp *qp, const struct span *span, struct piece *piece)
{
	if (is_atomic(piece->entry))
		return apply_atomic(span, piece->entry);
	if (has_response(piece->entry))
		return span_read(span, piece->data, piece->length);
	if (!faults.placement_delay && STAILQ_EMPTY(&qp->late_writes))
		return span_write_end(span, piece->data, piece->length);
	delay_write(qp, span, piece);
	return 0;
}

static int serve_one_sided(const struct target *target, struct piece *piece)
{
	struct send_entry *entry = piece->entry;
	struct ibv_sge whole = {entry->remote_address, entry->length, entry->rkey};
	unsigned access = has_response(entry) ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	struct qp *qp = target->qp;
	struct span span;
	const char *fault;
	int error;

	if (is_atomic(entry))
		access = IBV_ACCESS_REMOTE_ATOMIC;
	if (!(qp->attributes.qp_access_flags & access))
		return refuse(qp, piece, RULE_QP_ACCESS, "the peer's qp_access_flags forbid it");
	if (has_response(entry) && !piece->response &&
	    (entry->beyond_depth |= piece->sender->reads >= qp->attributes.max_dest_rd_atomic))
		return refuse(qp, piece, RULE_READ_DEPTH,
			      "it passes the peer's max_dest_rd_atomic");
	if (is_atomic(entry) && entry->remote_address % sizeof(uint64_t))
		return refuse(qp, piece, RULE_ATOMIC_ALIGNMENT, "its address is not aligned");
	if (!entry->length)
		return IBV_WC_SUCCESS;
	fault = span_find(&span, target->pd, access, &whole, 1, piece->offset,
			  is_atomic(entry) ? entry->length : piece->length);
	if (fault)
		return refuse(qp, piece, RULE_REMOTE_KEY, fault);
	error = touch_memory(qp, &span, piece);
	if (error == EFAULT)
		return refuse(qp, piece, RULE_UNMAPPED, "the peer's memory is gone");
	return error ? NO_ANSWER : IBV_WC_SUCCESS;
}

static int serve(const struct target *target, struct piece *piece)
{
	const struct send_entry *entry = piece->entry;
	bool last = piece->offset + piece->length == entry->length;
	bool receives = is_send(entry) || (has_immediate(entry) && last);
	struct qp *qp = target->qp;
	int status;

	piece->rnr_timer = qp->attributes.min_rnr_timer;
	if (receives && !take_receive(target))
		return NOT_READY;
	/* Like a read on PCI Express, a response pushes earlier writes ahead of it. */
	if (has_response(entry))
		land_all(qp);
	status = is_send(entry) ? fill_receive(target, piece) : serve_one_sided(target, piece);
	if (status || !receives || !last)
		return status;
	land_all(qp);
	if (fault_strikes(faults.lost_cqes, qp->object.port))
		qp_fail_with(qp, IBV_EVENT_QP_FATAL);
	else
		complete_receive(target, describe_arrival(piece, &piece->sender->route),
				 entry->flags & IBV_SEND_SOLICITED);
	return IBV_WC_SUCCESS;
}

static bool is_receiving(const struct qp *qp)
{
	return qp->attributes.qp_state == IBV_QPS_RTR || qp->attributes.qp_state == IBV_QPS_RTS;
}

static bool exceeds_mtu(const struct piece *piece)
{
	const struct qp *sender = piece->sender;
	unsigned mtu = MIN(sender->route.from->info->mtu, sender->route.to->info->mtu);

	return sender->attributes.path_mtu > mtu && piece->length > 128u << mtu;
}

/* Returns why the peer would drop the piece without a word, or NULL. */
static const char *find_silence(const struct piece *piece, const struct qp *qp)
{
	const struct qp *sender = piece->sender;

	if (!sender->route.to)
		return "no port has the destination's address";
	if (!route_is_up(&sender->route))
		return "a port is down";
	if (!qp || qp->type != (sender->type == IBV_QPT_RC ? IBV_QPT_RC : IBV_QPT_XRC_RECV))
		return "the peer's QP does not exist";
	if (!is_receiving(qp))
		return "the peer's QP is not in RTR or RTS";
	if (qp->route.to != sender->route.from || qp->attributes.dest_qp_num != sender->number)
		return "the peer's QP is connected elsewhere";
	if (!pkeys_match(sender->attributes.pkey_index, qp->attributes.pkey_index))
		return "the partition keys do not match";
	if (!piece->response && sender->attributes.sq_psn != qp->attributes.rq_psn)
		return "sq_psn is not the peer's rq_psn";
	if (!exceeds_mtu(piece))
		return NULL;
	complain(piece, RULE_PATH_MTU, "path_mtu is above a port's active_mtu");
	return "its packets are too large";
}

static struct srq *find_xrc_srq(const struct qp *qp, uint32_t number)
{
	uint64_t *key = map_find(&qp->object.port->srqs, number);
	struct srq *srq = key ? CONTAINER(key, struct srq, number) : NULL;

	return srq && srq->xrcd == qp->xrcd ? srq : NULL;
}

int respond(struct piece *piece)
{
	struct qp *sender = piece->sender, *qp = NULL;
	struct target target;
	int status;

	if (sender->route.to)
		qp = qp_by_number(sender->route.to, sender->attributes.dest_qp_num);
	piece->silence = find_silence(piece, qp);
	if (piece->silence || !qp)
		return NO_ANSWER;
	if (qp->attributes.qp_state == IBV_QPS_RTR && !qp->established)
		qp_notify(qp, IBV_EVENT_COMM_EST);
	qp->established = true;
	target = target_of(qp, qp->xrcd ? find_xrc_srq(qp, piece->entry->srq_number) : qp->srq);
	if (qp->xrcd && !target.srq)
		return refuse(qp, piece, RULE_XRC_SRQ, "the peer's XRC domain has no such SRQ");
	piece->silence = "the peer's process is gone";
	status = serve(&target, piece);
	if (status)
		return status;
	if (piece->response) {
		count_bytes(&qp->route, qp->object.port, piece->length);
		return IBV_WC_SUCCESS;
	}
	count_bytes(&sender->route, sender->object.port,
		    is_atomic(piece->entry) ? piece->entry->length : piece->length);
	sender->attributes.sq_psn = qp->attributes.rq_psn = (qp->attributes.rq_psn + 1) & PSN_MASK;
	return IBV_WC_SUCCESS;
}

static struct ibv_grh make_grh(const struct ah *ah, uint64_t length)
{
	const struct ibv_global_route *global = &ah->attributes.grh;
	struct ibv_gid_entry source;

	port_gid(ah->route.from->info, global->sgid_index, &source);
	return (struct ibv_grh){
		.version_tclass_flow = htonl(6u << 28 | global->traffic_class << 20),
		.paylen = htons(length),
		.next_hdr = source.gid_type == IBV_GID_TYPE_ROCE_V2 ? IPPROTO_UDP : 0x1b,
		.hop_limit = global->hop_limit,
		.sgid = source.gid,
		.dgid = global->dgid};
}

void respond_to_datagram(const struct piece *piece, const struct ah *ah)
{
	const struct send_entry *entry = piece->entry;
	const struct qp *sender = piece->sender;
	struct qp *qp =
		route_is_up(&ah->route) ? qp_by_number(ah->route.to, entry->qp_number) : NULL;
	/* A key with its top bit set stands for the sender's own. */
	uint32_t qkey = entry->qkey >> 31 ? sender->attributes.qkey : entry->qkey;
	struct ibv_wc wc = describe_arrival(piece, &ah->route);
	char packet[GRH_SIZE + 4096] = "";
	struct piece whole = *piece;
	struct target target;

	if (!qp || qp->type != IBV_QPT_UD || !is_receiving(qp) || qp->attributes.qkey != qkey ||
	    !pkeys_match(sender->attributes.pkey_index, qp->attributes.pkey_index))
		return;
	target = target_of(qp, qp->srq);
	if (!take_receive(&target))
		return;
	if (ah->attributes.is_global) {
		struct ibv_grh grh = make_grh(ah, piece->length);

		memcpy(packet, &grh, GRH_SIZE);
		wc.wc_flags |= IBV_WC_GRH;
	}
	memcpy(packet + GRH_SIZE, piece->data, piece->length);
	whole.data = packet;
	wc.byte_len = whole.length = GRH_SIZE + piece->length;
	wc.src_qp = sender->number;
	wc.pkey_index = qp->attributes.pkey_index;
	if (!fill_receive(&target, &whole))
		complete_receive(&target, wc, entry->flags & IBV_SEND_SOLICITED);
}
