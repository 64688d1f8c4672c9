/* When a channel calls its peer, and through which lanes. call.c takes each call from there. */
#include <errno.h>
#include <string.h>

#include "base/settings.h"
#include "link/verbs/state.h"

/* Calls at a time. One that takes longer stops counting, so that it delays nobody. */
#define PACE 32
#define PACE_TIME (250 * MV_MILLISECOND)
/* With no answer on one rail for this long, the others are tried too. */
#define SOLO_TIME MV_SECOND

static int resolve(struct mv_qp *qp)
{
	struct mv_port *port = qp->port;
	struct sockaddr_storage from, to;
	uint8_t tos = (uint8_t)port->qos.tos;

	mv_contact_to_sockaddr(&port->rail->contact, &from);
	mv_contact_to_sockaddr(&qp->remote, &to);
	if (rdma_create_id(port->verbs->cm, &qp->cm, qp, RDMA_PS_TCP) ||
	    (port->qos.tos >= 0 &&
	     rdma_set_option(qp->cm, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos))) ||
	    rdma_resolve_addr(qp->cm, (struct sockaddr *)&from, (struct sockaddr *)&to,
			      MV_RESOLVE_MILLISECONDS))
		return errno;
	return 0;
}

static void call(struct mv_lane *lane, unsigned contact, uint64_t now)
{
	enum mv_wish wish = mv_dial_wish(lane);
	int error = -mv_port_prepare(lane->port, wish);
	struct mv_qp *qp = NULL;

	if (!error)
		qp = mv_qp_create(lane->port, wish == MV_WISH_XRC ? MV_QP_XRC_SEND : MV_QP_RC,
				  lane);
	if (!qp) {
		lane->retry_at = now + mv_settings.timeout / 4;
		return;
	}
	mv_lane_join(lane, qp);
	lane->remote = (uint8_t)contact;
	qp->remote = lane->channel->contact[contact];
	qp->since = now;
	mv_list_append(&lane->port->verbs->dialling, &qp->duty);
	error = resolve(qp);
	if (error)
		mv_qp_fail(qp, (struct mv_trouble){"its address cannot be resolved",
						   .detail = strerror(error)});
}

/*
 * A stopped process answers no call, yet is not dead. Its kernel rejects a call to a port that
 * nobody listens on, and nobody can listen on port 0. If that reject comes while our real call
 * waits, the node is in reach and the peer's listener exists.
 */
void mv_dial_knock(struct mv_verbs_channel *channel, uint64_t now)
{
	struct mv_qp *call = NULL, *knock;

	mv_each_lane(channel, lane) if (mv_lane_awaits_answer(lane) &&
					(!call || lane->qp->knocked < call->knocked)) call =
		lane->qp;
	if (!call)
		return;
	if (channel->knock)
		mv_qp_close(channel->knock);
	if (call->knocked++)
		mv_path_doubt(call);
	knock = channel->knock = mv_qp_create(call->port, call->kind, call->owner);
	if (!knock)
		return;
	mv_contact_from_sockaddr(&knock->remote, rdma_get_peer_addr(call->cm));
	knock->remote.port = 0;
	knock->since = now;
	if (resolve(knock))
		mv_qp_close(knock);
}

/* When the next call may start. */
static uint64_t next_turn(struct mv_verbs *verbs, uint64_t now)
{
	unsigned calls = 0;

	mv_list_each(&verbs->dialling, struct mv_qp, duty, qp) {
		if (now >= qp->since + PACE_TIME)
			mv_list_leave(&qp->duty);
		else
			calls++;
	}
	return calls < PACE
		       ? now
		       : mv_list_first(&verbs->dialling, struct mv_qp, duty)->since + PACE_TIME;
}

/* From when an idle lane is wanted. */
static uint64_t wanted_from(struct mv_lane *lane)
{
	struct mv_verbs_channel *channel = lane->channel;
	struct mv_lane *first;

	if (channel->lane) {
		if (channel->base.link->closing || !channel->greeted)
			return MV_NEVER;
		/* A nearer lane is won back. Others are mended only while transfers want them. */
		return channel->wants_rails || (lane->worked && lane < channel->lane)
			       ? lane->retry_at
			       : MV_NEVER;
	}
	first = mv_dial_first_lane(channel);
	if (!first)
		return MV_NEVER;
	if (lane == first || channel->trouble.silence || first->failures > 1 || first->refused)
		return lane->retry_at;
	/* The peer's own call may be about to give us a lane. */
	mv_each_lane(channel, other) if (other->qp) return mv_max(lane->retry_at,
								  other->qp->since + SOLO_TIME);
	return MV_NEVER;
}

uint64_t mv_dial(struct mv_verbs_channel *channel, uint64_t now)
{
	uint64_t due = MV_NEVER;

	if (channel->doom || mv_verbs_has_said_bye(channel))
		return due;
	mv_each_lane(channel, lane)
	{
		uint64_t from = lane->qp ? MV_NEVER : wanted_from(lane);
		int contact = from == MV_NEVER ? -1 : mv_dial_contact(lane);

		if (contact < 0)
			continue;
		if (from > now)
			due = mv_min(due, from);
		else if (next_turn(channel->verbs, now) > now)
			mv_list_join(&channel->verbs->paced, &channel->paced);
		else
			call(lane, (unsigned)contact, now);
	}
	if (!channel->lane)
		due = mv_min(due, now + SOLO_TIME);
	return due;
}

uint64_t mv_dial_resume(struct mv_verbs *verbs, uint64_t now)
{
	while (!mv_list_empty(&verbs->paced)) {
		uint64_t turn = next_turn(verbs, now);
		struct mv_verbs_channel *channel;

		if (turn > now)
			return turn;
		channel = mv_list_take(&verbs->paced, struct mv_verbs_channel, paced);
		mv_verbs_start_timers(channel);
		mv_verbs_schedule(channel, 0);
		mv_dial(channel, now);
	}
	return MV_NEVER;
}
