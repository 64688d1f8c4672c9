/* ibv_modify_qp: which changes of state exist, and which attributes each needs and allows. */
#include "card.h"

#define FOR_RESPONDERS (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define FOR_REQUESTERS (IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)
#define AT_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define AT_RTR (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | FOR_RESPONDERS)
#define AT_RTS (IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | FOR_REQUESTERS)
#define WHILE_SENDING (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER)

struct masks {
	int needed, allowed;
};

static const struct transition {
	enum ibv_qp_state from, to;
	struct masks connected, datagram;
} transitions[] = {
	{IBV_QPS_RESET,
	 IBV_QPS_INIT,
	 {AT_INIT | IBV_QP_ACCESS_FLAGS, 0},
	 {AT_INIT | IBV_QP_QKEY, 0}},
	{IBV_QPS_INIT,
	 IBV_QPS_INIT,
	 {0, AT_INIT | IBV_QP_ACCESS_FLAGS},
	 {0, AT_INIT | IBV_QP_QKEY}},
	{IBV_QPS_INIT,
	 IBV_QPS_RTR,
	 {AT_RTR, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS},
	 {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
	{IBV_QPS_RTR,
	 IBV_QPS_RTS,
	 {AT_RTS, WHILE_SENDING},
	 {IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
	{IBV_QPS_RTS, IBV_QPS_RTS, {0, WHILE_SENDING}, {0, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
};

#define FIELD(bit, name, limit)                                                                   \
	{#name, bit, offsetof(struct ibv_qp_attr, name), sizeof(((struct ibv_qp_attr *)0)->name), \
	 limit}

static const struct field {
	const char *name;
	int bit;
	unsigned offset, size;
	uint8_t limit; /* of a one-byte field, where it is the same on every card */
} fields[] = {
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index, 0),
	FIELD(IBV_QP_PORT, port_num, 0),
	FIELD(IBV_QP_QKEY, qkey, 0),
	FIELD(IBV_QP_AV, ah_attr, 0),
	FIELD(IBV_QP_PATH_MTU, path_mtu, 0),
	FIELD(IBV_QP_TIMEOUT, timeout, 31),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt, 7),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry, 7),
	FIELD(IBV_QP_RQ_PSN, rq_psn, 0),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 31),
	FIELD(IBV_QP_SQ_PSN, sq_psn, 0),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num, 0),
};

static const char *state_name(enum ibv_qp_state state)
{
	static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

	return state < COUNT(names) ? names[state] : "an unknown state";
}

/* The kernel drops these for each half of XRC, so that one set of attributes serves both. */
static int unused_by(const struct qp *qp)
{
	if (qp->type == IBV_QPT_XRC_SEND)
		return FOR_RESPONDERS;
	return qp->type == IBV_QPT_XRC_RECV ? FOR_REQUESTERS : 0;
}

static const struct masks *find_masks(const struct qp *qp, enum ibv_qp_state to)
{
	static const struct masks none;
	enum ibv_qp_state from = qp->attributes.qp_state;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &none;
	for (const struct transition *row = transitions; row < transitions + COUNT(transitions);
	     row++)
		if (row->from == from && row->to == to)
			return qp->type == IBV_QPT_UD ? &row->datagram : &row->connected;
	return NULL;
}

static bool check_transition(const struct qp_handle *handle, enum ibv_qp_state to, int mask)
{
	const struct qp *qp = handle->qp;
	const struct masks *masks = find_masks(qp, to);
	const char *from = state_name(qp->attributes.qp_state);
	int missing, surplus;

	if (!masks) {
		/* The caller cannot know yet that the card has failed the QP. */
		if (!qp->failed_unasked)
			rule_broken(&handle->object, RULE_QP_TRANSITION,
				    "QP %#lx cannot go from %s to %s", qp->number, from,
				    state_name(to));
		return false;
	}
	missing = masks->needed & ~unused_by(qp) & ~mask;
	surplus = mask & ~(masks->needed | masks->allowed | IBV_QP_STATE);
	if (missing || surplus)
		rule_broken(&handle->object, RULE_QP_MASK,
			    "QP %#lx from %s to %s: the mask lacks %#x and must not have %#x",
			    qp->number, from, state_name(to), missing, surplus);
	return !missing && !surplus;
}

/* Returns the name of an attribute that is out of range, or NULL. */
static const char *merge(const struct port *port, struct ibv_qp_attr *merged,
			 const struct ibv_qp_attr *given, int mask)
{
	for (const struct field *field = fields; field < fields + COUNT(fields); field++) {
		const uint8_t *value = (const uint8_t *)given + field->offset;

		if (!(mask & field->bit))
			continue;
		if (field->limit && *value > field->limit)
			return field->name;
		memcpy((char *)merged + field->offset, value, field->size);
	}
	merged->sq_psn &= PSN_MASK;
	merged->rq_psn &= PSN_MASK;
	if ((mask & IBV_QP_PORT) && merged->port_num != 1)
		return "port_num";
	if (merged->pkey_index >= (port->info->infiniband ? COUNT(pkeys) : 1))
		return "pkey_index";
	if ((mask & IBV_QP_PATH_MTU) && (!merged->path_mtu || merged->path_mtu > IBV_MTU_4096))
		return "path_mtu";
	if (merged->max_rd_atomic > arena->profile.read_depth)
		return "max_rd_atomic";
	return merged->max_dest_rd_atomic > arena->profile.read_depth ? "max_dest_rd_atomic" : NULL;
}

static int change(struct qp_handle *handle, const struct ibv_qp_attr *given, int mask)
{
	struct qp *qp = handle->qp;
	struct ibv_qp_attr merged = qp->attributes;
	const char *fault = merge(qp->object.port, &merged, given, mask);
	int error = 0;

	if (!fault && (mask & IBV_QP_AV))
		error = route_resolve(&qp->route, qp->object.port, &merged.ah_attr);
	if (fault || error == EINVAL) {
		rule_broken(&handle->object, RULE_QP_ATTRIBUTE,
			    "QP %#lx: %s does not suit the port", qp->number,
			    fault ? fault : "ah_attr");
		return EINVAL;
	}
	if (error)
		return error;
	if (mask & IBV_QP_STATE)
		merged.qp_state = given->qp_state;
	qp->attributes = merged;
	qp->route.pkey_index = merged.pkey_index;
	return 0;
}

int handle_modify_qp(struct call_state *call)
{
	struct qp_handle *handle = object_find(call, call->request->handle, KIND_QP_HANDLE);
	const struct ibv_qp_attr *given = &call->request->modify.attributes;
	int mask = call->request->modify.mask;
	enum ibv_qp_state to;

	if (!handle)
		return EINVAL;
	to = mask & IBV_QP_STATE ? given->qp_state : handle->qp->attributes.qp_state;
	if (to == IBV_QPS_SQD || (mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)))
		return EOPNOTSUPP;
	mask &= ~unused_by(handle->qp);
	if (!check_transition(handle, to, mask))
		return EINVAL;
	if (to == IBV_QPS_RESET)
		qp_reset(handle->qp);
	else if (to == IBV_QPS_ERR)
		qp_enter_error(handle->qp);
	else
		return change(handle, given, mask);
	return 0;
}
