/*
 * Whether a peer belongs to our job, which decides the protection domain of its QPs.
 *
 * A caller that has a job first calls as a member, and both sides prove the job's key before either
 * activates a QP. If the keys differ it calls again as an external peer.
 */
#include <string.h>

#include "link/job.h"
#include "link/verbs/state.h"

/* With `listener` in the hash, a callee cannot pass the request on to another endpoint. */
uint64_t mv_request_compute_mac(const struct mv_link *link, const struct mv_request *request,
				const struct mv_contact *listener)
{
	struct {
		struct mv_request request;
		struct mv_contact listener;
	} input = {*request, {.port = listener->port}};

	input.request.mac = 0;
	memcpy(input.listener.address, listener->address, sizeof(listener->address));
	return mv_compute_mac(request->preamble.code == MV_WISH_EXTERNAL ? link->secret
									 : link->job_key,
			      &input, sizeof(input));
}

uint64_t mv_reply_compute_mac(const struct mv_link *link, const struct mv_reply_data *reply,
			      uint64_t request_mac)
{
	struct mv_reply_data input = *reply;

	input.mac = request_mac;
	return mv_compute_mac(link->job_key, &input, sizeof(input));
}

bool mv_verbs_try_set_membership(struct mv_verbs_channel *channel, enum mv_membership membership)
{
	if (channel->membership == MV_MEMBERSHIP_UNKNOWN)
		channel->membership = membership;
	return channel->membership == membership;
}

static bool has_number(const struct mv_qp *qp, uint32_t qp_number)
{
	return qp && qp->qp && qp->qp->qp_num == qp_number;
}

bool mv_lane_receives_through(const struct mv_lane *lane, uint32_t qp_number)
{
	if (has_number(lane->qp, qp_number) || has_number(lane->incoming, qp_number))
		return true;
	mv_list_each(&lane->port->verbs->closed, struct mv_qp, duty, qp)
		if (qp->port == lane->port && has_number(qp, qp_number))
			return qp->session_id == lane->channel->route.id;
	return false;
}
