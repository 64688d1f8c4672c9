#include "proto/credit.h"

#include "base/log.h"
#include "base/settings.h"
#include "proto/backlog.h"

/*
 * A receiver that matches this much in one interval will soon return credit. Extra credit would
 * only move its sender's data into cold memory.
 */
#define FAST_RECEIVER_BYTES ((int64_t)MV_CREDIT_WINDOW / 4)
#define FAST_RECEIVER_INTERVAL MV_MILLISECOND

/* Each window held past the budget adds one step to the delay of the next grant. */
#define GRANT_DELAY_STEP (250 * MV_MICROSECOND)
#define GRANT_DELAY_MAX (32 * MV_MILLISECOND)
/* The same while the application is not polling, and so is unlikely to wait for a message. */
#define IDLE_GRANT_DELAY_STEP (8 * MV_MILLISECOND)
#define IDLE_GRANT_DELAY_MAX (256 * MV_MILLISECOND)
#define MIN_GRANT_DELAY_MAX (2 * MV_SECOND)

static void grant_credit(struct mv_peer *peer, uint64_t amount)
{
	peer->lender.owed -= (int64_t)amount;
	peer->lender.owed_at_check -= (int64_t)amount;
	if (!peer->short_of_memory)
		mv_list_leave(&peer->attention);
	mv_peer_reply(peer, MV_RECORD_CREDIT, 0, MV_REFUSAL_NONE, amount);
}

void mv_credit_repay(struct mv_peer *peer)
{
	if (peer->lender.owed > 0)
		grant_credit(peer, (uint64_t)peer->lender.owed);
}

int mv_credit_request(struct mv_peer *peer)
{
	/* The request must not overtake messages, or the receiver would miscount what it holds. */
	if (!peer->starved && mv_list_empty(&peer->sends)) {
		peer->starved = true;
		peer->channel->awaited++;
		mv_peer_reply(peer, MV_RECORD_STARVED, 0, MV_REFUSAL_NONE, 0);
	}
	return -FI_EAGAIN;
}

void mv_credit_on_grant(struct mv_peer *peer, uint64_t amount)
{
	peer->credit += amount;
	peer->channel->awaited -= peer->starved;
	peer->starved = false;
	mv_backlog_schedule(peer);
}

static void warn_over_budget(struct mv_proto *proto)
{
	if (!proto->held.has_warned)
		mv_say("unexpected messages have used up FI_MPIVERBS_UNEXPECTED_BUDGET (%zu "
		       "bytes): "
		       "their senders are slowed down until they are received",
		       mv_settings.unexpected_budget);
	proto->held.has_warned = true;
}

static uint64_t get_over_budget_delay(const struct mv_peer *peer)
{
	const struct mv_proto *proto = peer->proto;
	uint64_t steps = 1 + (proto->held.now - mv_settings.unexpected_budget) / MV_CREDIT_WINDOW;
	uint64_t delay = proto->link.engine->absent
				 ? mv_min(steps * IDLE_GRANT_DELAY_STEP, IDLE_GRANT_DELAY_MAX)
				 : mv_min(steps * GRANT_DELAY_STEP, GRANT_DELAY_MAX);

	return mv_max(delay, peer->lender.min_grant_delay);
}

/* The time at which a peer that has no credit to get back is granted one more window. */
static uint64_t get_grant_time(struct mv_peer *peer, uint64_t now)
{
	struct mv_lender *lender = &peer->lender;
	int64_t matched_bytes = lender->owed - lender->owed_at_check;
	bool over_budget = peer->proto->held.now >= mv_settings.unexpected_budget;

	if (!over_budget && now < lender->next_check)
		return lender->next_check;
	lender->owed_at_check = lender->owed;
	if (!over_budget) {
		lender->last_match = lender->waiting_since = now;
		if (matched_bytes >= FAST_RECEIVER_BYTES)
			return lender->next_check = now + FAST_RECEIVER_INTERVAL;
		return now;
	}
	warn_over_budget(peer->proto);
	if (matched_bytes) {
		/* It consumes at this pace: more credit would only let it fall further behind. */
		uint64_t gap = now - mv_min(now, lender->last_match);

		lender->min_grant_delay =
			mv_min(mv_max(lender->min_grant_delay, 2 * gap), MIN_GRANT_DELAY_MAX);
		lender->last_match = lender->waiting_since = now;
	}
	return lender->waiting_since + get_over_budget_delay(peer);
}

uint64_t mv_credit_tick(struct mv_peer *peer, uint64_t now)
{
	uint64_t due = get_grant_time(peer, now);

	if (now >= due) {
		peer->lender.min_grant_delay /= 2;
		grant_credit(peer, MV_CREDIT_WINDOW);
		return MV_NEVER;
	}
	if (peer->lender.owed > 0) {
		mv_credit_repay(peer);
		return MV_NEVER;
	}
	mv_engine_hurry(peer->proto->link.engine, due);
	return due;
}

void mv_credit_on_starved(struct mv_peer *peer)
{
	struct mv_lender *lender = &peer->lender;

	/* With none of its messages held here, the request has only crossed a grant. */
	if (peer->references == 1) {
		grant_credit(peer, lender->owed > 0 ? (uint64_t)lender->owed : 0);
		return;
	}
	/* With a long tick, a flood may come and go between two timer runs. */
	peer->proto->held.peak = mv_max(peer->proto->held.peak, peer->proto->held.now);
	lender->waiting_since = mv_now();
	if (lender->owed >= 0)
		lender->last_match = lender->waiting_since;
	mv_list_join(&peer->proto->troubled, &peer->attention);
	mv_credit_tick(peer, lender->waiting_since);
}
