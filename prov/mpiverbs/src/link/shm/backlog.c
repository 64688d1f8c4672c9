/* What a channel has yet to do that no arriving frame will prompt. */
#include "link/shm/state.h"

void mv_shm_flush(struct mv_channel *base, struct mv_bulk *bulk)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);

	mv_list_append(&channel->flushes, &bulk->member);
	mv_list_join(&channel->shm->busy, &channel->busy_member);
}

/* Leaves what the handlers add for the next call. Returns whether there were any. */
static bool finish_flushes(struct mv_shm_channel *channel, bool succeeded)
{
	struct mv_list taken;

	if (mv_list_empty(&channel->flushes))
		return false;
	mv_list_move(&taken, &channel->flushes);
	while (!mv_list_empty(&taken)) {
		struct mv_bulk *flush = mv_list_take(&taken, struct mv_bulk, member);

		flush->done(flush, succeeded);
	}
	return true;
}

bool mv_shm_has_bulk(const struct mv_shm_channel *channel)
{
	return channel->base.ready &&
	       (mv_shm_is_fetching(channel) || !mv_list_empty(&channel->flushes) ||
		!mv_list_empty(&channel->streams));
}

void mv_shm_bulk_abort(struct mv_shm_channel *channel)
{
	mv_shm_fetches_abort(channel);
	/* A peer may answer, read and close before we have seen its answer. */
	while (finish_flushes(channel, !mv_shm_writer_has_unread(&channel->out)))
		;
}

static bool advance_bulk(struct mv_shm_channel *channel)
{
	bool worked = finish_flushes(channel, true);

	worked |= mv_shm_streams_advance(channel);
	if (!mv_shm_is_fetching(channel))
		return worked;
	mv_shm_fetches_advance(channel);
	/* The wait for a stall is too short to sleep through. */
	return true;
}

static bool unblock(struct mv_shm_channel *channel)
{
	struct mv_shm_writer *out = &channel->out;

	if (!out->wanted || !mv_shm_writer_find_room(channel, out->wanted))
		return false;
	out->wanted = 0;
	if (MV_SHM_LOAD(out->ring->wants_room))
		MV_SHM_STORE(out->ring->wants_room, false);
	mv_on_writable(&channel->base);
	return true;
}

MV_NOINLINE bool mv_shm_serve_busy(struct mv_shm *shm)
{
	struct mv_list waiting;
	bool worked = false;

	mv_list_move(&waiting, &shm->busy);
	while (!mv_list_empty(&waiting)) {
		struct mv_shm_channel *channel =
			mv_list_take(&waiting, struct mv_shm_channel, busy_member);

		worked |= unblock(channel);
		if (channel->base.ready)
			worked |= advance_bulk(channel);
		if (channel->out.wanted || mv_shm_has_bulk(channel))
			mv_list_join(&shm->busy, &channel->busy_member);
	}
	return worked;
}
