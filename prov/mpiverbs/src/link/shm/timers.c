/*
 * What the link does as time passes, and before the service thread sleeps.
 *
 * The data path has no fences, so a writer can miss a request to press the doorbell, and a reader
 * a request to report room. Whoever asks looks again a tick later. A sweep over every channel,
 * once a second, is the guarantee behind that, and also finds dead peers.
 */
#include "base/settings.h"
#include "link/shm/state.h"

#define SWEEP_INTERVAL MV_SECOND
/* A peer that nothing waits for is probed in one sweep of this many. */
#define IDLE_PROBE_SWEEPS 8
/* A polled ring that stays empty for this long goes back to the doorbell. */
#define DEMOTION_INTERVAL (5 * MV_MILLISECOND)
#define PAUSE_MAX (MV_SECOND / 2)

void mv_shm_timer_start(struct mv_shm_channel *channel)
{
	channel->pause = mv_settings.tick;
	channel->due = mv_now() + channel->pause;
	mv_list_join(&channel->shm->timed, &channel->timed_member);
}

static bool needs_timer(const struct mv_shm_channel *channel)
{
	if (!channel->base.ready || channel->owes_wake)
		return true;
	/* Until our hello is read, the peer's records ring no bell. */
	return !MV_SHM_LOAD(channel->in.ring->has_doorbell) && channel->pause < PAUSE_MAX;
}

static void run_timer(struct mv_shm_channel *channel, uint64_t now)
{
	if (!mv_shm_channel_check(channel, false) ||
	    (!channel->base.ready && !mv_shm_handshake_continue(channel, now)))
		return;
	if (channel->owes_wake)
		mv_shm_channel_wake(channel);
	if (needs_timer(channel)) {
		channel->pause = mv_min(2 * channel->pause, PAUSE_MAX);
		channel->due = now + channel->pause;
		mv_list_join(&channel->shm->timed, &channel->timed_member);
	}
	mv_shm_reader_recheck(channel);
}

/* Returns when the next one is due. */
static uint64_t run_timers(struct mv_shm *shm, uint64_t now)
{
	struct mv_list waiting;
	uint64_t due = MV_NEVER;

	mv_list_move(&waiting, &shm->timed);
	while (!mv_list_empty(&waiting)) {
		struct mv_shm_channel *channel =
			mv_list_take(&waiting, struct mv_shm_channel, timed_member);

		if (now >= channel->due)
			run_timer(channel, now);
		else
			mv_list_append(&shm->timed, &channel->timed_member);
	}
	mv_list_each(&shm->timed, struct mv_shm_channel, timed_member, channel)
		due = mv_min(due, channel->due);
	return due;
}

static void demote_idle(struct mv_shm *shm)
{
	for (uint32_t index = shm->polled_count; index--;) {
		struct mv_shm_channel *channel = shm->polled[index];

		if (channel->in.stamp == channel->in.ticked_stamp)
			mv_shm_reader_demote(channel);
		channel->in.ticked_stamp = channel->in.stamp;
	}
}

static bool is_dead(const struct mv_shm_channel *channel, uint64_t now)
{
	bool matters = mv_channel_matters(&channel->base, now) ||
		       mv_shm_writer_has_unread(&channel->out) || mv_shm_has_bulk(channel);

	return (matters || (channel->shm->sweeps + channel->slot) % IDLE_PROBE_SWEEPS == 0) &&
	       mv_shm_beacon_is_gone(channel->beacon);
}

static void sweep_channel(struct mv_shm_channel *channel, uint64_t now)
{
	if (!channel->base.ready || !mv_shm_channel_check(channel, is_dead(channel, now)))
		return;
	if (MV_SHM_LOAD(channel->out.ring->refusal)) {
		mv_shm_handshake_refused(channel);
	} else if (!mv_shm_reader_is_sound(&channel->in)) {
		mv_shm_channel_end(channel, FI_EIO, MV_SHM_CORRUPT);
	} else {
		mv_shm_writer_sweep(channel);
		mv_shm_reader_recheck(channel);
	}
}

static void sweep(struct mv_shm *shm, uint64_t now)
{
	shm->sweeps++;
	for (uint32_t slot = 0; slot < shm->slot_count; slot++)
		if (shm->slots[slot])
			sweep_channel(shm->slots[slot], now);
}

uint64_t mv_shm_tick(struct mv_shm *shm, uint64_t now)
{
	uint64_t due;

	if (!shm->link->engine->absent && MV_SHM_LOAD(shm->doorbell->armed))
		MV_SHM_STORE(shm->doorbell->armed, false);
	if (now >= shm->resume)
		mv_shm_listener_resume(shm);
	if (now >= shm->next_demotion) {
		shm->next_demotion = now + DEMOTION_INTERVAL;
		demote_idle(shm);
	}
	if (now >= shm->next_sweep) {
		shm->next_sweep = now + SWEEP_INTERVAL;
		sweep(shm, now);
	}
	due = mv_min(run_timers(shm, now), shm->resume);
	return shm->channel_count ? mv_min(due, shm->next_sweep) : due;
}

void mv_shm_arm(struct mv_shm *shm)
{
	while (shm->polled_count)
		mv_shm_reader_demote(shm->polled[0]);
	mv_list_each(&shm->busy, struct mv_shm_channel, busy_member, channel) {
		if (!channel->out.wanted || MV_SHM_LOAD(channel->out.ring->wants_room))
			continue;
		MV_SHM_STORE(channel->out.ring->wants_room, true);
		mv_shm_timer_start(channel);
	}
	/* Ordered before the next run's look at the summary, against mv_shm_doorbell_press. */
	__atomic_store_n(&shm->doorbell->armed, true, __ATOMIC_SEQ_CST);
}
