/* A channel's timers: late acks, probes of a silent peer, and the end of its patience. */
#include "base/settings.h"
#include "link/verbs/state.h"

#define ACK_DELAY (20 * MV_MILLISECOND)
/* Questions take the peer's receive buffers, so their delay doubles. Nudges take none. */
#define ASK_DELAY (100 * MV_MILLISECOND)
#define NUDGE_DELAY MV_SECOND
#define KNOCKS 4
#define SILENCES_BEFORE_CALL 4

static uint64_t time_ack(struct mv_verbs_channel *channel, uint64_t now)
{
	if (channel->told == channel->expected || channel->told != channel->told_then)
		channel->ack_at = 0;
	channel->told_then = channel->told;
	if (channel->told == channel->expected || !channel->lane)
		return MV_NEVER;
	if (channel->ack_at && now < channel->ack_at)
		return channel->ack_at;
	if (channel->ack_at)
		mv_verbs_schedule(channel, MV_DUTY_ACK);
	return channel->ack_at = now + ACK_DELAY;
}

static uint64_t nudge_delay(void)
{
	return mv_min(NUDGE_DELAY, mv_settings.timeout / 8);
}

static void note_life(struct mv_verbs_channel *channel, uint64_t now)
{
	if (channel->signs != channel->signs_then && channel->lane) {
		channel->lane->failures = 0;
		channel->trouble = (struct mv_trouble){};
	}
	channel->signs_then = channel->signs;
	channel->alive_at = now;
	channel->deadline = 0;
	channel->nudge_at = now + nudge_delay();
}

/*
 * A peer that has ended our session says so by dropping the connection. A lane that was attached to
 * an XRC QP has none, and the peer's HCA goes on acking. So after some silence it asks, then calls.
 */
static void nudge(struct mv_verbs_channel *channel)
{
	struct mv_lane *lane = channel->lane;
	bool attached = lane->qp->owner != lane;

	channel->silences += channel->silences < SILENCES_BEFORE_CALL;
	if (attached && channel->silences == SILENCES_BEFORE_CALL / 2) {
		mv_verbs_ask(channel);
	} else if (attached && channel->silences == SILENCES_BEFORE_CALL &&
		   !mv_lane_has_requests_out(lane)) {
		channel->silences = 0;
		mv_lane_leave(lane, (struct mv_trouble){.what = "it sends nothing"});
		return;
	}
	/* Behind a stopped peer's packets, more would only use up the completion queue. */
	if (!mv_lane_awaits_completion(lane))
		mv_verbs_schedule(channel, MV_DUTY_NUDGE);
}

static uint64_t time_probes(struct mv_verbs_channel *channel, uint64_t now)
{
	if (!channel->kept || channel->acked != channel->acked_then || !channel->ask_delay) {
		channel->acked_then = channel->acked;
		channel->ask_delay = channel->kept ? ASK_DELAY : 0;
		channel->ask_at = channel->kept ? now + ASK_DELAY : MV_NEVER;
	} else if (now >= channel->ask_at) {
		channel->ask_delay = mv_min(2 * channel->ask_delay, mv_settings.timeout);
		channel->ask_at = now + channel->ask_delay;
		mv_verbs_ask(channel);
	}
	if (!channel->kept && !mv_channel_matters(&channel->base, now) && !channel->trouble.what) {
		channel->alive_at = 0;
		return MV_NEVER;
	}
	if (now >= channel->nudge_at) {
		channel->nudge_at = now + nudge_delay();
		nudge(channel);
	}
	return mv_min(channel->ask_at, channel->nudge_at);
}

/* The time counts from the last sign of life, but some is always left for a new connection. */
static uint64_t time_outage(struct mv_verbs_channel *channel, uint64_t now)
{
	uint64_t timeout = mv_settings.timeout;

	/* Having slept through a knock, we were stopped ourselves, and could not even try. */
	if (!channel->deadline || now > channel->nudge_at + channel->knock_delay) {
		channel->deadline = mv_max(mv_max(channel->deadline, channel->alive_at + timeout),
					   now + timeout / 4);
		channel->knock_delay = (channel->deadline - now) / KNOCKS;
		channel->nudge_at = now + channel->knock_delay;
	}
	if (now >= channel->deadline) {
		mv_verbs_doom(channel, FI_ETIMEDOUT, channel->trouble);
	} else if (now >= channel->nudge_at) {
		channel->nudge_at = now + channel->knock_delay;
		mv_dial_knock(channel, now);
	}
	return mv_min(channel->deadline, channel->nudge_at);
}

/* Unsignalled requests keep their credits. Those of idle peers must not make the rest scarce. */
static void rest(struct mv_verbs_channel *channel)
{
	const struct mv_qp *qp = channel->lane->qp;

	if (qp->posted != qp->signalled && qp->port->credits < qp->port->scarce / 2 * 3)
		mv_verbs_schedule(channel, MV_DUTY_NUDGE);
	mv_list_leave(&channel->timed);
}

uint64_t mv_verbs_channel_tick(struct mv_verbs_channel *channel, uint64_t now)
{
	uint64_t due;

	/* One that waits for its first turn to dial is not being kept waiting by the peer. */
	if (!mv_list_empty(&channel->paced) && !channel->lane && !channel->trouble.what) {
		channel->alive_at = 0;
		mv_list_leave(&channel->timed);
		return MV_NEVER;
	}
	due = mv_min(time_ack(channel, now), mv_dial(channel, now));
	if (!channel->doom && (channel->signs != channel->signs_then || !channel->alive_at))
		note_life(channel, now);
	due = mv_min(due, channel->lane ? time_probes(channel, now) : time_outage(channel, now));
	/* Buffers also come free without an ack: when a channel ends, or a work. */
	if (!mv_list_empty(&channel->starved)) {
		mv_list_leave(&channel->starved);
		mv_verbs_schedule(channel, MV_DUTY_WRITABLE);
		due = mv_min(due, now + ACK_DELAY);
	}
	if (due == MV_NEVER && channel->lane)
		rest(channel);
	return due;
}
