/* Lanes: their going up and down, and which of them carries a channel's packets. */
#include "base/log.h"
#include "link/verbs/state.h"

#define RETRY_DELAY_MIN (8 * MV_MILLISECOND)
/* Doublings of the delay: to half a second while no lane is up, and else to two. */
#define DOUBLINGS_WHEN_CUT_OFF 6
#define DOUBLINGS_MAX 8

void mv_lane_join(struct mv_lane *lane, struct mv_qp *qp)
{
	assert(!lane->qp);
	lane->qp = qp;
	mv_list_append(&qp->lanes, &lane->member);
}

static struct mv_lane *nearest_lane(struct mv_verbs_channel *channel)
{
	mv_each_lane(channel, lane) if (lane->up) return lane;
	return NULL;
}

/* Packets leave a lane that works only once all are acked, since it might still read them. */
void mv_verbs_steer(struct mv_verbs_channel *channel)
{
	struct mv_lane *nearest = nearest_lane(channel);
	bool must_drain = channel->lane && channel->lane != nearest && channel->kept;

	if (must_drain && channel->window)
		mv_verbs_ask(channel);
	channel->window = must_drain ? 0 : MV_WINDOW;
	if (must_drain)
		return;
	channel->lane = nearest;
	channel->base.ready = nearest;
	mv_verbs_schedule(channel, MV_DUTY_WRITABLE);
}

void mv_lane_on_up(struct mv_lane *lane)
{
	struct mv_verbs_channel *channel = lane->channel;
	struct mv_port *port = lane->port;

	if (lane->worked) {
		channel->verbs->counts.reconnects++;
	} else {
		port->counts.peers++;
		port->counts.xrc_peers += lane->qp->kind == MV_QP_XRC_SEND;
	}
	if (port->outage_said)
		mv_info("%s is in use again", port->rail->label);
	port->outage_said = false;
	mv_qp_release_deferred(port);
	if (channel->knock)
		mv_qp_close(channel->knock);
	lane->up = lane->worked = true;
	lane->refused = false;
	/* Acks may have been lost with the old lane, and the answer shows that this one works. */
	if (!channel->lane && channel->ever_posted)
		mv_verbs_ask(channel);
	mv_verbs_steer(channel);
	mv_verbs_start_timers(channel);
}

static void say_outage(struct mv_port *port, struct mv_trouble trouble)
{
	if (port->outage_said || port->verbs->nics->rails->count == 1)
		return;
	port->outage_said = true;
	mv_say("rail %s lost a connection (%s: %s); its traffic takes the other rails until it "
	       "returns",
	       port->rail->label, trouble.what, trouble.detail);
}

/* The first failure is tried again at once. Chance keeps two sides from staying in step. */
static uint64_t retry_delay(const struct mv_lane *lane)
{
	unsigned most = lane->channel->lane ? DOUBLINGS_MAX : DOUBLINGS_WHEN_CUT_OFF;
	uint32_t delay = RETRY_DELAY_MIN << mv_min(lane->failures, most);

	return lane->failures ? delay / 2 + mv_session_create() % (delay / 2) : 0;
}

void mv_lane_on_down(struct mv_lane *lane, struct mv_trouble trouble)
{
	struct mv_verbs_channel *channel = lane->channel;

	if (lane->up && trouble.silence && !channel->ending && !channel->bye_sent)
		say_outage(lane->port, trouble);
	mv_list_unlink(&lane->member);
	mv_list_leave(&lane->cramped);
	lane->qp = NULL;
	lane->up = false;
	lane->ring_address = 0;
	/* The peer forgets our ring likewise, so it must be offered anew. */
	if (channel->ring && channel->ring->port == lane->port)
		mv_ring_withdraw(channel->ring);
	if (channel->lane == lane) {
		channel->lane = NULL;
		mv_verbs_rewind(channel);
		channel->duties |= MV_DUTY_ANSWER;
	}
	mv_verbs_steer(channel);
	lane->retry_at = mv_now() + retry_delay(lane);
	lane->failures += lane->failures < UINT8_MAX;
	if (!channel->doom) {
		channel->trouble = trouble;
		channel->trouble_rail = (uint8_t)lane->port->index;
	}
	mv_verbs_schedule(channel, MV_DUTY_DIAL);
	mv_verbs_start_timers(channel);
}

bool mv_lane_awaits_completion(const struct mv_lane *lane)
{
	mv_list_each(&lane->qp->works, struct mv_work, member, work)
		if (work->lane == lane)
			return true;
	return false;
}

bool mv_lane_has_requests_out(const struct mv_lane *lane)
{
	const struct mv_verbs_channel *channel = lane->channel;

	return mv_lane_awaits_completion(lane) ||
	       (channel->lane == lane && mv_precedes(channel->landed, channel->posted));
}

void mv_lane_leave(struct mv_lane *lane, struct mv_trouble trouble)
{
	struct mv_qp *qp = lane->qp;

	if (!qp)
		return;
	if (qp->lanes.next == qp->lanes.previous || mv_lane_has_requests_out(lane)) {
		mv_qp_fail(qp, trouble);
		mv_qp_close(qp);
		return;
	}
	if (qp->owner == lane)
		mv_qp_hang_up(qp);
	mv_lane_on_down(lane, trouble);
}

bool mv_lane_has_room(struct mv_lane *lane)
{
	struct mv_qp *qp = lane->qp;

	if (mv_likely(mv_qp_has_room(qp)))
		return true;
	mv_list_leave(&lane->cramped);
	mv_list_append(mv_list_empty(&qp->busy) ? &qp->port->cramped : &qp->cramped,
		       &lane->cramped);
	return false;
}

struct mv_work *mv_lane_expect(struct mv_lane *lane, struct mv_bulk *bulk)
{
	struct mv_work *work = mv_pool_get(&lane->channel->verbs->works);

	if (!work) {
		mv_qp_fail(lane->qp, (struct mv_trouble){.what = "we ran out of memory"});
		return NULL;
	}
	*work = (struct mv_work){.lane = lane, .bulk = bulk, .number = lane->qp->posted + 1};
	mv_list_append(&lane->qp->works, &work->member);
	return work;
}

void mv_lane_nudge(struct mv_lane *lane)
{
	mv_qp_post(lane->qp,
		   (struct mv_post){IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, .srq = lane->srq});
}

void mv_work_end(struct mv_work *work, bool succeeded)
{
	struct mv_verbs_channel *channel = work->lane->channel;

	if (succeeded) {
		channel->signs++;
		work->lane->failures = 0;
	}
	if (work->bulk)
		mv_bulk_on_chunk(work, succeeded);
	else if (succeeded)
		mv_bulk_on_landed(channel, work->landed);
	if (work->packet)
		mv_packet_release(work->packet);
	mv_pool_put(&channel->verbs->works, work);
}
