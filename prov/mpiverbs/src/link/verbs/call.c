/*
 * The calling side of a connection.
 *
 * With XRC each peer is called as well, but a request says whether we already have a target QP on
 * the peer's node. If so, the peer names its domain and its SRQ in a reject, and the new QP is
 * dropped.
 *
 * Only the process that created a target holds it, because libmlx5 (rdma-core 40 to 66) crashes
 * when a handle from ibv_open_qp is destroyed. When that process leaves, the others are called
 * again.
 */
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "link/verbs/state.h"

#define REJECT_NO_LISTENER 8

static void fail(struct mv_qp *qp, const char *what, const char *detail)
{
	mv_qp_fail(qp, (struct mv_trouble){what, .detail = detail});
}

static bool is_knock(const struct mv_qp *qp)
{
	return qp->owner->channel->knock == qp;
}

static void on_knock_answered(struct mv_qp *knock, const struct rdma_cm_event *event)
{
	struct mv_lane *lane = knock->owner;

	if (event->status == REJECT_NO_LISTENER && mv_lane_awaits_answer(lane)) {
		lane->channel->signs++;
		lane->qp->knocked = 0;
	}
	mv_qp_close(knock);
}

static void request(struct mv_qp *qp)
{
	struct mv_verbs_channel *channel = qp->owner->channel;
	const struct mv_link *link = channel->base.link;
	bool xrc = qp->kind == MV_QP_XRC_SEND;
	struct mv_request data = {
		.preamble = mv_cm_preamble(qp->port, mv_qp_get_wish(qp)),
		.from = link->name.token,
		.to = channel->base.name.token,
		.route = channel->route,
		.expected = channel->remote,
		.has_target = xrc && mv_qp_find_shared(qp, qp->owner->domain),
	};
	struct rdma_conn_param parameters;
	int error = mv_qp_allocate(qp);

	if (error) {
		fail(qp, "no queue pair can be created (FI_MPIVERBS_TRANSPORT=xrc needs fewer)",
		     strerror(error));
		return;
	}
	qp->request_mac = data.mac = mv_request_compute_mac(link, &data, &qp->remote);
	qp->state = MV_QP_REQUESTING;
	parameters = mv_cm_parameters(qp, NULL, &data,
				      is_knock(qp) ? sizeof(data.preamble) : sizeof(data));
	if (rdma_connect(qp->cm, &parameters))
		fail(qp, "the request cannot be sent", strerror(errno));
}

static void doom(struct mv_qp *qp, int error, const char *what)
{
	qp->owner->channel->trouble_rail = (uint8_t)qp->port->index;
	mv_verbs_doom(qp->owner->channel, error, (struct mv_trouble){.what = what});
}

/* Drops a call that has done its work, or must be made again at once. */
static void drop(struct mv_qp *qp)
{
	struct mv_lane *lane = qp->owner;

	mv_list_unlink(&lane->member);
	lane->qp = NULL;
	mv_qp_close(qp);
	mv_verbs_schedule(lane->channel, MV_DUTY_DIAL);
}

static void on_other_job(struct mv_qp *qp)
{
	struct mv_verbs_channel *channel = qp->owner->channel;
	char text[MV_NAME_TEXT_SIZE];

	if (qp->is_external || !mv_verbs_try_set_membership(channel, MV_MEMBERSHIP_EXTERNAL)) {
		doom(qp, FI_ECONNRESET, "a process of another job listens at its address");
		return;
	}
	mv_info("peer %s belongs to another job or user: its data is copied, without RDMA or XRC",
		mv_name_text(&channel->base.name, text));
	drop(qp);
}

/* False if the QP must not be used. */
static bool learn(struct mv_qp *qp, const struct mv_reply_data *reply)
{
	struct mv_lane *lane = qp->owner;
	struct mv_route *remote = &lane->channel->remote;

	if (!qp->is_external &&
	    reply->mac != mv_reply_compute_mac(lane->channel->base.link, reply, qp->request_mac)) {
		on_other_job(qp);
		return false;
	}
	if (!reply->route.id || (reply->route.proof & MV_PACKET_FLAGS) ||
	    (remote->id && memcmp(remote, &reply->route, sizeof(*remote)) != 0) ||
	    !mv_verbs_try_set_membership(lane->channel, qp->is_external ? MV_MEMBERSHIP_EXTERNAL
									: MV_MEMBERSHIP_JOB)) {
		doom(qp, FI_ECONNRESET, "it has started a new session");
		return false;
	}
	*remote = reply->route;
	lane->remote = reply->preamble.rail;
	lane->srq = reply->srq;
	lane->domain = reply->domain;
	return true;
}

/* Moves the lane to the send QP that we have for the peer's domain. False if there is none. */
static bool try_attach(struct mv_qp *qp)
{
	struct mv_lane *lane = qp->owner;
	struct mv_qp *shared = qp->kind == MV_QP_XRC_SEND && lane->domain
				       ? mv_qp_find_shared(qp, lane->domain)
				       : NULL;

	if (!shared)
		return false;
	drop(qp);
	mv_lane_join(lane, shared);
	mv_lane_on_up(lane);
	return true;
}

static void on_accepted(struct mv_qp *qp, const struct mv_reply_data *reply)
{
	int error;

	/* Another call to the same domain may have been faster. */
	if (try_attach(qp))
		return;
	qp->callee_mtu = reply->mtu;
	error = mv_qp_activate(qp, NULL, -1);
	qp->state = MV_QP_UP;
	if (error || rdma_establish(qp->cm)) {
		fail(qp, "the queue pair cannot be activated", strerror(error ? error : errno));
		return;
	}
	qp->domain = reply->domain;
	qp->since = 0;
	mv_list_leave(&qp->duty);
	if (qp->kind == MV_QP_XRC_SEND)
		mv_qp_share(qp);
	else
		mv_port_add_peer(qp->port, mv_qp_get_wish(qp));
	mv_lane_on_up(qp->owner);
}

/* A socket address may be called before its server starts. A native name is never reused. */
static void on_absent(struct mv_qp *qp, const char *what, bool may_appear)
{
	struct mv_lane *lane = qp->owner;
	struct mv_verbs_channel *channel = lane->channel;

	lane->refused = true;
	if (!channel->lane && (channel->remote.id || !may_appear) &&
	    (lane->worked || !mv_dial_has_hope(channel)))
		doom(qp, channel->remote.id ? FI_ECONNRESET : FI_ECONNREFUSED, what);
	fail(qp, what, NULL);
}

static void on_verdict(struct mv_qp *qp, const struct mv_reply_data *reply)
{
	switch (reply->preamble.code) {
	case MV_VERDICT_ATTACHED:
		if (learn(qp, reply) && !try_attach(qp))
			drop(qp);
		break;
	case MV_VERDICT_OTHER_JOB:
		on_other_job(qp);
		break;
	case MV_VERDICT_NO_XRC:
		qp->owner->rc_only = true;
		drop(qp);
		break;
	case MV_VERDICT_CROSSING:
		qp->owner->failures = (uint8_t)mv_max(qp->owner->failures, 1);
		qp->owner->channel->trouble.silence = false;
		fail(qp, "it calls us, but its call does not arrive", NULL);
		break;
	case MV_VERDICT_STRANGER:
		on_absent(qp, "another endpoint listens at its address, or the auth_keys differ",
			  false);
		break;
	case MV_VERDICT_FORGOTTEN:
		doom(qp, FI_ECONNRESET, "it has restarted, or has given us up for lost");
		break;
	case MV_VERDICT_CLOSING:
		on_absent(qp, "it is closing its endpoint",
			  qp->owner->channel->base.name.flags & MV_NAME_SOCKADDR);
		break;
	default:
		fail(qp, "it lacks the resources for a connection; see its own messages", NULL);
		break;
	}
}

static void on_answer(struct mv_qp *qp, const struct rdma_cm_event *event)
{
	struct mv_reply_data reply;
	enum mv_origin origin = mv_cm_read(&event->param.conn, &reply, sizeof(reply));
	bool accepted = event->event == RDMA_CM_EVENT_CONNECT_RESPONSE;

	if (origin == MV_ORIGIN_OTHER_VERSION)
		doom(qp, FI_ECONNREFUSED,
		     "it speaks another wire version; install the same mpiverbs on both nodes");
	else if (origin == MV_ORIGIN_OURS && !accepted)
		on_verdict(qp, &reply);
	else if (origin == MV_ORIGIN_FOREIGN && (accepted || event->status == REJECT_NO_LISTENER))
		on_absent(qp,
			  "it no longer listens, so it has probably exited; see its own messages",
			  qp->owner->channel->base.name.flags & MV_NAME_SOCKADDR);
	else if (origin == MV_ORIGIN_FOREIGN)
		fail(qp, "its kernel rejects the request",
		     "two ports in one subnet need source routing");
	else if (learn(qp, &reply))
		on_accepted(qp, &reply);
}

/* With two ports in one subnet, the kernel may choose one that our QP is not on. */
static bool is_on_rail(const struct mv_qp *qp)
{
	return qp->cm->verbs && qp->cm->port_num == qp->port->rail->port &&
	       !strcmp(ibv_get_device_name(qp->cm->verbs->device), qp->port->rail->device);
}

void mv_call_on_event(struct mv_qp *qp, const struct rdma_cm_event *event)
{
	int error;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		error = is_on_rail(qp) ? mv_path_resolve(qp) : ENETUNREACH;
		if (error)
			fail(qp, "no route to it is found", strerror(error));
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		mv_path_on_resolved(qp);
		request(qp);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
	case RDMA_CM_EVENT_REJECTED:
		if (is_knock(qp))
			on_knock_answered(qp, event);
		else
			on_answer(qp, event);
		break;
	default:
		mv_qp_fail(qp, (struct mv_trouble){"it cannot be called",
						   rdma_event_str(event->event), .silence = true});
		break;
	}
}
