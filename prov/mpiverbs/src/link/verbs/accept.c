/* The called side of a connection. */
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "link/verbs/state.h"

/* A request that keeps crossing ours shows that ours does not get through. */
#define CROSSINGS_MAX 4

static bool is_same(const struct mv_route *a, const struct mv_route *b)
{
	return a->id == b->id && a->proof == b->proof;
}

static enum mv_membership get_membership(const struct mv_request *request)
{
	return request->preamble.code == MV_WISH_EXTERNAL ? MV_MEMBERSHIP_EXTERNAL
							  : MV_MEMBERSHIP_JOB;
}

/*
 * Whether the caller uses our own token, or as an external peer that of a connected member or local
 * peer. A token that is not a socket address is never reused. `known` may be NULL.
 */
static bool is_impersonation(struct mv_channel *known, const struct mv_request *request)
{
	const struct mv_verbs_channel *channel =
		known && !known->local ? mv_verbs_channel_of(known) : NULL;

	if (request->from == request->to)
		return !channel || !is_same(&channel->route, &request->route);
	return known && request->preamble.code == MV_WISH_EXTERNAL &&
	       !(known->link->name.flags & MV_NAME_SOCKADDR) &&
	       (channel ? channel->membership == MV_MEMBERSHIP_JOB : known->ready);
}

static bool try_continue_session(struct mv_verbs_channel *channel, const struct mv_request *request)
{
	return (!channel->remote.id || is_same(&channel->remote, &request->route)) &&
	       mv_verbs_try_set_membership(channel, get_membership(request));
}

/* Finds the caller's channel, or starts a session. */
static enum mv_verdict admit(struct mv_verbs *verbs, const struct mv_request *request,
			     struct mv_verbs_channel **result)
{
	struct mv_name name = {
		.magic = MV_WIRE_MAGIC, .version = MV_WIRE_VERSION, .token = request->from};
	struct mv_channel *known = mv_channel_find(verbs->link, request->from);
	struct mv_verbs_channel *channel =
		known && !known->local ? mv_verbs_channel_of(known) : NULL;

	if (request->expected.id && (!channel || !is_same(&channel->route, &request->expected)))
		return MV_VERDICT_FORGOTTEN;
	if (is_impersonation(known, request))
		return MV_VERDICT_STRANGER;
	if (known && (!channel || !try_continue_session(channel, request))) {
		mv_channel_fail(known, FI_ECONNRESET, "it has started a new session");
		channel = NULL;
	}
	if (!channel && verbs->link->closing)
		return MV_VERDICT_CLOSING;
	if (!channel && mv_verbs_channel_create(verbs, &name, &channel))
		return MV_VERDICT_RESOURCES;
	channel->membership = get_membership(request);
	channel->remote = request->route;
	*result = channel;
	return MV_VERDICT_ACCEPTED;
}

static bool is_well_formed(const struct mv_link *link, const struct mv_request *request)
{
	return request->to == link->name.token && request->from && request->route.id &&
	       !(request->route.proof & MV_PACKET_FLAGS) && request->preamble.code < MV_WISH_COUNT;
}

static enum mv_verdict refuse_stranger(const struct mv_port *port)
{
	mv_warn("refused a connection on %s that lacks our name or auth_key", port->rail->label);
	return MV_VERDICT_STRANGER;
}

static enum mv_verdict screen(const struct mv_port *port, const struct rdma_conn_param *offer,
			      struct mv_request *request)
{
	const struct mv_link *link = port->verbs->link;
	enum mv_origin origin = mv_cm_read(offer, request, sizeof(*request));
	bool has_valid_mac;

	if (origin == MV_ORIGIN_OTHER_VERSION)
		return MV_VERDICT_VERSION;
	if (origin != MV_ORIGIN_OURS || !is_well_formed(link, request))
		return refuse_stranger(port);
	has_valid_mac = request->mac == mv_request_compute_mac(link, request, &port->contact);
	if (request->preamble.code == MV_WISH_EXTERNAL)
		return has_valid_mac ? MV_VERDICT_ACCEPTED : refuse_stranger(port);
	if (!link->job_key || !has_valid_mac)
		return MV_VERDICT_OTHER_JOB;
	return request->preamble.code == MV_WISH_XRC && !port->rail->xrc ? MV_VERDICT_NO_XRC
									 : MV_VERDICT_ACCEPTED;
}

static void hold(struct mv_lane *lane, struct mv_qp *qp)
{
	if (lane->incoming)
		mv_qp_close(lane->incoming);
	lane->incoming = qp;
}

/* An RC QP carries both ways, unless we call ourselves or already send through XRC. */
static bool will_adopt(const struct mv_lane *lane, const struct mv_request *request)
{
	return request->preamble.code != MV_WISH_XRC && request->from != request->to &&
	       (!lane->qp || lane->qp->kind == MV_QP_RC);
}

static bool wins_crossing(struct mv_qp *ours, const struct mv_request *request)
{
	return ours && ours->state == MV_QP_REQUESTING && request->to > request->from &&
	       ours->crossings++ < CROSSINGS_MAX;
}

/* False if the ID is still the caller's. */
static bool answer(struct mv_lane *lane, struct rdma_cm_id *id, const struct rdma_conn_param *offer,
		   const struct mv_request *request, const struct mv_reply_data *reply)
{
	bool xrc = request->preamble.code == MV_WISH_XRC;
	struct mv_qp *qp = mv_qp_create(lane->port, xrc ? MV_QP_XRC_TARGET : MV_QP_RC, lane);
	struct rdma_conn_param parameters;
	int error = qp ? mv_qp_allocate(qp) : ENOMEM;

	if (error) {
		mv_say("cannot create a queue pair on %s: %s; FI_MPIVERBS_TRANSPORT=xrc needs "
		       "fewer",
		       lane->port->rail->label, strerror(error));
		if (qp)
			mv_qp_close(qp);
		return false;
	}
	id->context = qp;
	qp->cm = id;
	qp->state = MV_QP_ACCEPTING;
	qp->since = mv_now();
	if (will_adopt(lane, request)) {
		mv_lane_leave(lane, (struct mv_trouble){.what = "it called anew"});
		mv_lane_join(lane, qp);
		lane->remote = request->preamble.rail;
	} else {
		hold(lane, qp);
	}
	qp->callee_mtu = reply->mtu;
	parameters = mv_cm_parameters(qp, offer, reply, sizeof(*reply));
	error = mv_qp_activate(qp, &parameters, request->preamble.sl - 1);
	if (error || rdma_accept(id, &parameters))
		mv_qp_fail(qp, (struct mv_trouble){"its call cannot be accepted",
						   .detail = strerror(error ? error : errno)});
	return true;
}

static enum mv_verdict consider(struct mv_port *port, struct rdma_cm_id *id,
				const struct rdma_conn_param *offer, struct mv_reply_data *reply)
{
	struct mv_verbs_channel *channel;
	struct mv_request request;
	enum mv_verdict verdict = screen(port, offer, &request);
	struct mv_lane *lane;

	if (verdict)
		return verdict;
	if (mv_port_prepare(port, request.preamble.code))
		return MV_VERDICT_RESOURCES;
	verdict = admit(port->verbs, &request, &channel);
	if (verdict)
		return verdict;
	lane = &channel->lanes[port->index];
	if (will_adopt(lane, &request) && wins_crossing(lane->qp, &request))
		return MV_VERDICT_CROSSING;
	mv_port_add_peer(port, request.preamble.code);
	reply->route = channel->route;
	if (request.preamble.code == MV_WISH_XRC) {
		reply->domain = port->domain.identity;
		reply->srq = port->srq[MV_WISH_XRC].number;
		if (request.has_target)
			reply->preamble.code = MV_VERDICT_ATTACHED;
	}
	if (channel->membership == MV_MEMBERSHIP_JOB)
		reply->mac = mv_reply_compute_mac(port->verbs->link, reply, request.mac);
	if (reply->preamble.code == MV_VERDICT_ATTACHED) {
		hold(lane, NULL);
		return MV_VERDICT_ATTACHED;
	}
	return answer(lane, id, offer, &request, reply) ? MV_VERDICT_ACCEPTED
							: MV_VERDICT_RESOURCES;
}

void mv_accept(struct mv_port *port, struct rdma_cm_id *id, const struct rdma_conn_param *offer)
{
	struct mv_reply_data reply = {.preamble = mv_cm_preamble(port, MV_VERDICT_ACCEPTED),
				      .mtu = port->rail->contact.mtu};

	reply.preamble.code = consider(port, id, offer, &reply);
	if (reply.preamble.code == MV_VERDICT_ACCEPTED)
		return;
	rdma_reject(id, &reply, sizeof(reply));
	rdma_destroy_id(id);
}
