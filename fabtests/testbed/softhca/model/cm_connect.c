/*
 * The connection manager's exchanges: REQ, REP, RTU, REJ, DREQ and DREP, and SIDR for datagram IDs.
 * A message arrives at once or not at all, and whoever waits for an answer repeats it on a timer.
 */
#include "cm.h"

#define RESPONSE_TIME CODED_TIME(20)
#define TRIES 16
#define IP_HEADER_SIZE 36
#define REQ_DATA 92
#define REP_DATA 196
#define REJ_DATA 148
#define SIDR_REQ_DATA 216
#define SIDR_REP_DATA 136

enum {
	SIDR_UNSUPPORTED = 1,
	SIDR_REJECTED = 2,
	REJ_TIMEOUT = 4,
	REJ_NO_LISTENER = 8,
	REJ_STALE = 10,
	REJ_CONSUMER = 28,
};

static void *live_remotes;

static void transmit(struct cm_id *id);

static bool gets_through(const struct cm_id *id)
{
	return route_is_up(&id->route) && pkeys_match(id->pkey_index, id->pkey_index) &&
	       !fault_strikes(faults.cm_losses, id->object.port);
}

static struct cm_id *peer_of(const struct cm_id *id)
{
	struct cm_id *peer = object_at(id->peer, KIND_CM_ID);

	return peer && peer->peer == id->object.handle ? peer : NULL;
}

static uint64_t remote_key(const struct port *local, const struct port *remote, uint32_t qp_number)
{
	return (uint64_t)local->node << 48 | (uint64_t)remote->info->lid << 32 | qp_number;
}

/* A node refuses a second connection to a QP that it believes to be connected. */
static bool is_stale(const struct cm_id *sender)
{
	if (!map_find(&live_remotes,
		      remote_key(sender->route.to, sender->object.port, sender->said.qp_num)))
		return false;
	rule_broken(&sender->object, RULE_STALE_CONNECTION, "the peer has a connection to QP %#x",
		    sender->said.qp_num);
	return true;
}

static uint8_t ack_timeout(const struct cm_id *id)
{
	return MIN((id->path.packetlifetime & 0x3f) + 1, 31);
}

static void expire(struct timer *timer);

static void enter(struct cm_id *id, enum cm_state state)
{
	id->state = state;
	id->tries = 0;
	id->delivered = false;
	id->timer.expire = expire;
	timer_set(&id->timer,
		  state == CM_TIMEWAIT ? after_timeout(CODED_TIME(ack_timeout(id))) : NEVER);
	if (state >= CM_TIMEWAIT && id->remote_key) {
		map_remove(&live_remotes, &id->remote_key);
		id->remote_key = 0;
	}
}

static void expire(struct timer *timer)
{
	struct cm_id *id = CONTAINER(timer, struct cm_id, timer);

	if (id->state == CM_TIMEWAIT) {
		enter(id, CM_CLOSED);
		cm_post(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0, NULL);
	} else if (id->tries < (id->delivered && !id->datagram ? 2 * TRIES : TRIES)) {
		/* A peer that has the message asks for more time, with an MRA. */
		transmit(id);
	} else if (id->state == CM_DREQ_SENT) {
		enter(id, CM_TIMEWAIT);
		cm_post(id, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT, NULL);
	} else {
		enter(id, CM_CLOSED);
		cm_post(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT, NULL);
	}
}

/* Private data arrives padded with zeros to the whole of its field. */
static struct ucma_abi_event_resp with_data(bool datagram, const uint8_t *data, size_t length,
					    uint8_t field)
{
	struct ucma_abi_event_resp details = {};

	if (length)
		memcpy(datagram ? details.param.ud.private_data : details.param.conn.private_data,
		       data, length);
	*(datagram ? &details.param.ud.private_data_len : &details.param.conn.private_data_len) =
		field;
	return details;
}

static void hear_rejection(struct cm_id *id, int reason, const uint8_t *data, size_t length)
{
	struct ucma_abi_event_resp details =
		with_data(id->datagram, data, length, id->datagram ? SIDR_REP_DATA : REJ_DATA);

	if (id->state < CM_REQ_SENT || id->state > CM_DREQ_SENT)
		return;
	enter(id, CM_CLOSED);
	cm_post(id, id->datagram ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED, reason,
		&details);
}

static void send_rejection(struct cm_id *id, int reason, const uint8_t *data, size_t length)
{
	struct cm_id *peer = peer_of(id);

	enter(id, CM_CLOSED);
	if (peer && gets_through(id))
		hear_rejection(peer, id->datagram ? SIDR_REJECTED : reason, data, length);
}

/* Takes in a REQ or a REP. Each side's read depth is the other's responder resources. */
static struct ucma_abi_event_resp hear(struct cm_id *id, const struct cm_id *peer, uint8_t field)
{
	const struct ucma_abi_conn_param *said = &peer->said;
	struct ucma_abi_event_resp details =
		with_data(id->datagram, said->private_data, said->private_data_len, field);

	if (id->datagram)
		return details;
	id->heard = *said;
	id->remote_psn = peer->psn;
	id->responder_resources = said->initiator_depth;
	id->initiator_depth = said->responder_resources;
	id->remote_key = remote_key(id->object.port, peer->object.port, said->qp_num);
	map_add(&live_remotes, &id->remote_key);
	details.param.conn = *said;
	details.param.conn.private_data_len = field;
	details.param.conn.responder_resources = id->responder_resources;
	details.param.conn.initiator_depth = id->initiator_depth;
	return details;
}

static uint8_t request_room(const struct cm_id *id)
{
	return (id->datagram ? SIDR_REQ_DATA : REQ_DATA) -
	       (id->source.family == AF_IB ? 0 : IP_HEADER_SIZE);
}

static void create_request(struct cm_id *listener, struct cm_id *active)
{
	struct cm_id *id =
		cm_create(listener->object.client, listener->object.context, listener->port_space);
	struct ucma_abi_event_resp details;

	id->passive = true;
	id->datagram = active->datagram;
	id->listener = listener->object.handle;
	id->peer = active->object.handle;
	id->retry_count = active->retry_count;
	active->peer = id->object.handle;
	active->delivered = true;
	cm_mirror(id, active);
	enter(id, CM_REQ_RECEIVED);
	details = hear(id, active, request_room(active));
	details.id = id->object.handle;
	listener->backlog--;
	cm_post(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, &details);
}

static void deliver_request(struct cm_id *id)
{
	struct cm_id *listener = cm_find_listener(id), *peer = peer_of(id);
	unsigned ip_version = id->said.private_data[1] >> 4;

	if (peer && peer->state != CM_CLOSED)
		return;
	if (id->source.family == AF_IB && (ip_version == 4 || ip_version == 6)) {
		rule_broken(&id->object, RULE_PRIVATE_DATA,
			    "byte 1 makes this look like an IP request");
		hear_rejection(id, REJ_CONSUMER, NULL, 0);
	} else if (!id->datagram && is_stale(id)) {
		hear_rejection(id, REJ_STALE, NULL, 0);
	} else if (!listener) {
		hear_rejection(id, id->datagram ? SIDR_UNSUPPORTED : REJ_NO_LISTENER, NULL, 0);
	} else if (!listener->backlog || objects_exhausted()) {
		rule_broken(&listener->object, RULE_BACKLOG, "a request is dropped");
	} else {
		create_request(listener, id);
	}
}

static void establish(struct cm_id *id)
{
	if (!id || id->state != CM_REP_SENT)
		return;
	enter(id, CM_ESTABLISHED);
	cm_post(id, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
}

static void deliver_reply(struct cm_id *id, struct cm_id *peer)
{
	struct ucma_abi_event_resp details;

	if (peer->state == CM_ESTABLISHED && gets_through(peer))
		establish(id);
	if (peer->state != CM_REQ_SENT)
		return;
	if (is_stale(id)) {
		hear_rejection(id, REJ_STALE, NULL, 0);
		return;
	}
	id->delivered = true;
	enter(peer, CM_REP_RECEIVED);
	details = hear(peer, id, REP_DATA);
	cm_post(peer, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &details);
}

static void hear_disconnected(struct cm_id *id, enum cm_state state)
{
	enter(id, state);
	cm_post(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
}

static void deliver_disconnect(struct cm_id *id, struct cm_id *peer)
{
	/* The kernel answers by itself for an ID that is gone. */
	if (!peer || peer->state >= CM_TIMEWAIT)
		hear_disconnected(id, CM_TIMEWAIT);
	else if (peer->state == CM_REP_SENT || peer->state == CM_ESTABLISHED ||
		 peer->state == CM_DREQ_SENT)
		hear_disconnected(peer, CM_DREQ_RECEIVED);
}

static void transmit(struct cm_id *id)
{
	struct cm_id *peer = peer_of(id);

	id->tries++;
	timer_set(&id->timer, after_timeout(RESPONSE_TIME));
	if (!gets_through(id))
		return;
	if (id->state == CM_REQ_SENT)
		deliver_request(id);
	else if (id->state == CM_DREQ_SENT)
		deliver_disconnect(id, peer);
	else if (peer)
		deliver_reply(id, peer);
}

static void start_exchange(struct cm_id *id, enum cm_state state)
{
	enter(id, state);
	transmit(id);
}

static bool fits(const struct cm_id *id, size_t length, size_t room)
{
	if (length > room)
		rule_broken(&id->object, RULE_PRIVATE_DATA, "%zu bytes do not fit in %zu", length,
			    room);
	return length <= room;
}

static void say(struct cm_id *id, const struct ucma_abi_conn_param *parameters)
{
	id->said = *parameters;
	memset(id->said.private_data + parameters->private_data_len, 0,
	       sizeof(id->said.private_data) - parameters->private_data_len);
	id->said.qp_num &= 0xffffff;
	id->said.retry_count = id->passive ? 0 : MIN(parameters->retry_count, 7);
	id->said.rnr_retry_count = MIN(parameters->rnr_retry_count, 7);
	id->responder_resources = parameters->responder_resources;
	id->initiator_depth = parameters->initiator_depth;
}

int cm_connect(struct cm_id *id, const struct call_state *call)
{
	const struct ucma_abi_conn_param *parameters = &call->request->cm.connect.conn_param;
	struct ibv_ah_attr address;
	int pkey_index;

	if (id->state != CM_ROUTE_RESOLVED ||
	    !fits(id, parameters->private_data_len, request_room(id)))
		return EINVAL;
	address = cm_path_address(id);
	pkey_index = port_find_pkey(id->object.port, ntohs(id->path.pkey));
	if (pkey_index < 0 || port_find_gid(id->object.port, &id->path.sgid) < 0 ||
	    route_resolve(&id->route, id->object.port, &address) == EINVAL)
		return EINVAL;
	/* A path made by hand may pair one port's LID with another's GID. */
	if (id->route.to && port_find_gid(id->route.to, &id->path.dgid) < 0)
		id->route.to = NULL;
	id->pkey_index = pkey_index;
	say(id, parameters);
	id->retry_count = id->said.retry_count;
	/* The kernel puts its version there. */
	if (id->source.family == AF_IB)
		id->said.private_data[0] = 0;
	count(id->object.port, COUNT_CONNECTS, 1);
	start_exchange(id, CM_REQ_SENT);
	return 0;
}

static struct ib_uverbs_ah_attr kernel_address(const struct cm_id *id)
{
	struct ibv_ah_attr address = cm_path_address(id);
	struct ib_uverbs_ah_attr copy = {.grh = {.sgid_index = address.grh.sgid_index,
						 .hop_limit = address.grh.hop_limit,
						 .traffic_class = address.grh.traffic_class},
					 .dlid = address.dlid,
					 .sl = address.sl,
					 .is_global = address.is_global,
					 .port_num = 1};

	memcpy(copy.grh.dgid, &address.grh.dgid, sizeof(copy.grh.dgid));
	return copy;
}

static void answer_datagram_request(struct cm_id *id)
{
	struct cm_id *peer = peer_of(id);
	struct ucma_abi_event_resp details;

	enter(id, CM_CLOSED);
	if (!peer || peer->state != CM_REQ_SENT || !gets_through(id))
		return;
	enter(peer, CM_CLOSED);
	details = hear(peer, id, SIDR_REP_DATA);
	details.param.ud.qp_num = id->said.qp_num;
	details.param.ud.qkey = RDMA_UDP_QKEY;
	details.param.ud.ah_attr = kernel_address(peer);
	cm_post(peer, RDMA_CM_EVENT_ESTABLISHED, 0, &details);
}

static int confirm(struct cm_id *id)
{
	if (id->state != CM_REP_RECEIVED)
		return EINVAL;
	enter(id, CM_ESTABLISHED);
	if (gets_through(id))
		establish(peer_of(id));
	return 0;
}

int cm_accept(struct cm_id *id, const struct call_state *call)
{
	const struct ucma_abi_accept *command = &call->request->cm.accept;

	if (!command->conn_param.valid)
		return confirm(id);
	if (id->state != CM_REQ_RECEIVED)
		return EINVAL;
	if (!fits(id, command->conn_param.private_data_len,
		  id->datagram ? SIDR_REP_DATA : REP_DATA)) {
		send_rejection(id, REJ_CONSUMER, NULL, 0);
		return EINVAL;
	}
	id->uid = command->uid;
	say(id, &command->conn_param);
	if (id->datagram)
		answer_datagram_request(id);
	else
		start_exchange(id, CM_REP_SENT);
	return 0;
}

int cm_reject(struct cm_id *id, const struct call_state *call)
{
	const struct ucma_abi_reject *command = &call->request->cm.reject;

	if (id->state < CM_REQ_SENT || id->state > CM_REP_RECEIVED ||
	    !fits(id, command->private_data_len, id->datagram ? SIDR_REP_DATA : REJ_DATA))
		return EINVAL;
	send_rejection(id, command->reason ? command->reason : REJ_CONSUMER, command->private_data,
		       command->private_data_len);
	return 0;
}

int cm_disconnect(struct cm_id *id, const struct call_state *call)
{
	struct cm_id *peer = peer_of(id);

	(void)call;
	if (id->state == CM_ESTABLISHED) {
		start_exchange(id, CM_DREQ_SENT);
	} else if (id->state == CM_DREQ_RECEIVED) {
		enter(id, CM_TIMEWAIT);
		if (peer && peer->state == CM_DREQ_SENT && gets_through(id))
			hear_disconnected(peer, CM_TIMEWAIT);
	}
	return id->state < CM_REQ_SENT ? EINVAL : 0;
}

void cm_hang_up(struct cm_id *id)
{
	id->uid = 0;
	if (id->state == CM_REQ_SENT && !id->datagram)
		send_rejection(id, REJ_TIMEOUT, NULL, 0);
	else if (id->state >= CM_REQ_RECEIVED && id->state <= CM_REP_RECEIVED)
		send_rejection(id, REJ_CONSUMER, NULL, 0);
	else
		cm_disconnect(id, NULL);
	enter(id, CM_CLOSED);
}

int cm_notify(struct cm_id *id, const struct call_state *call)
{
	if (call->request->cm.notify.event != IBV_EVENT_COMM_EST)
		return EINVAL;
	if (id->state != CM_REP_SENT)
		return id->state == CM_ESTABLISHED ? EISCONN : EINVAL;
	establish(id);
	return 0;
}

static void fill_init(const struct cm_id *id, struct ib_uverbs_qp_attr *qp)
{
	qp->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			   (id->datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	qp->pkey_index = id->pkey_index;
	qp->port_num = 1;
	qp->qkey = RDMA_UDP_QKEY;
	if (id->state >= CM_REQ_SENT)
		qp->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->state >= CM_REQ_SENT && id->responder_resources)
		qp->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

static void fill_rtr(const struct cm_id *id, struct ib_uverbs_qp_attr *qp)
{
	qp->qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	qp->ah_attr = kernel_address(id);
	qp->path_mtu = id->path.mtu & 0x3f;
	qp->dest_qp_num = id->heard.qp_num;
	qp->rq_psn = id->psn;
	qp->max_dest_rd_atomic = id->responder_resources;
}

static void fill_rts(const struct cm_id *id, struct ib_uverbs_qp_attr *qp)
{
	qp->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			   IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT;
	qp->sq_psn = id->remote_psn;
	qp->retry_cnt = id->retry_count;
	qp->rnr_retry = id->heard.rnr_retry_count;
	qp->max_rd_atomic = id->initiator_depth;
	qp->timeout = id->has_timeout ? id->timeout : ack_timeout(id);
}

int cm_init_qp_attributes(struct cm_id *id, const struct call_state *call)
{
	struct ib_uverbs_qp_attr *qp = &call->reply->qp;
	bool unconnected = id->state < CM_REQ_SENT || id->datagram;

	qp->qp_state = call->request->cm.init_qp_attr.qp_state;
	if (!id->object.port || (!unconnected && id->state > CM_ESTABLISHED))
		return EINVAL;
	if (unconnected || qp->qp_state == IBV_QPS_INIT)
		fill_init(id, qp);
	else if (qp->qp_state == IBV_QPS_RTR && id->state != CM_REQ_SENT)
		fill_rtr(id, qp);
	else if (qp->qp_state == IBV_QPS_RTS && id->state != CM_REQ_SENT)
		fill_rts(id, qp);
	else
		return EINVAL;
	return 0;
}
