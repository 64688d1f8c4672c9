/*
 * Fetches from a buffer that the peer exposed.
 *
 * We ask the peer to stream the bytes through its ring, which keeps two cores copying. Whenever the
 * stream stalls, because the peer computes or has lost its core, we read from the far end by
 * cross-memory attach instead. A fetch is done when the two meet.
 *
 * In a bulk, the bytes from `started` up to `length` are still to come.
 */
#include <errno.h>
#include <string.h>

#include "base/copy.h"
#include "base/log.h"
#include "link/shm/state.h"

/* A peer that has been streaming gets the time to write a long piece slowly. */
#define PATIENCE (4 * MV_MICROSECOND)
#define STREAMING_PATIENCE (16 * MV_MICROSECOND)
/* While the ring holds frames, the pieces may be among them. */
#define BACKLOG_PATIENCE (200 * MV_MICROSECOND)
/* Between two steps we look whether the stream has started again. */
#define ATTACH_STEP (128 * MV_KIB)
#define ATTACH_RUN MV_MIB

static struct mv_bulk *first_of(struct mv_list *bulks)
{
	return mv_list_first(bulks, struct mv_bulk, member);
}

static void finish(struct mv_bulk *bulk, bool succeeded)
{
	mv_list_unlink(&bulk->member);
	bulk->done(bulk, succeeded);
}

static void ask(struct mv_shm_channel *channel)
{
	while (!mv_list_empty(&channel->unasked)) {
		struct mv_shm_range *range = mv_shm_writer_place(channel, sizeof(*range), 0);
		struct mv_bulk *bulk = first_of(&channel->unasked);

		if (!range)
			return;
		*range = (struct mv_shm_range){bulk->key.valid, bulk->offset, bulk->length};
		mv_shm_writer_post(channel, MV_SHM_FRAME_REQUEST, sizeof(*range));
		mv_list_append(&channel->fetches, mv_list_pop(&channel->unasked));
	}
}

bool mv_shm_fetch(struct mv_channel *base, struct mv_bulk *bulk)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);

	if (!channel->attaches || !bulk->key.valid)
		return false;
	if (!mv_shm_is_fetching(channel))
		channel->stalled_since = 0;
	bulk->started = 0;
	mv_list_append(&channel->unasked, &bulk->member);
	mv_list_join(&channel->shm->busy, &channel->busy_member);
	ask(channel);
	return true;
}

/* A piece that no fetch waits for is not a fault: cross-memory attach may have overtaken it. */
void mv_shm_fetch_on_piece(struct mv_shm_channel *channel, struct mv_shm_range range,
			   const void *bytes)
{
	struct mv_bulk *bulk = first_of(&channel->fetches);
	size_t length;

	channel->peer_streams = true;
	if (mv_list_empty(&channel->fetches) || range.exposure != bulk->key.valid ||
	    range.offset != bulk->offset + bulk->started || !range.length)
		return;
	length = mv_min(range.length, bulk->length - bulk->started);
	mv_prefault(&channel->base.link->prefaulter, bulk->local, bulk->length, bulk->started,
		    length);
	mv_copy_long((char *)bulk->local + bulk->started, bytes, length);
	bulk->started += length;
	channel->shm->bytes_streamed += length;
	channel->stalled_since = 0;
	if (bulk->started == bulk->length)
		finish(bulk, true);
}

static void stop_attaching(struct mv_shm_channel *channel, int error)
{
	mv_info("no cross-memory attach to process %d (%s): copying instead", channel->process,
		strerror(error));
	channel->attaches = false;
	MV_SHM_STORE(channel->in.ring->no_fetch, true);
}

static bool attach_last(struct mv_shm_channel *channel, struct mv_bulk *bulk, size_t length)
{
	size_t start = bulk->length - length;
	struct mv_shm_proof proof;
	int error;

	memcpy(&proof, bulk->key.part, sizeof(proof));
	error = mv_shm_process_read(channel->process, (char *)bulk->local + start,
				    bulk->key.address + bulk->offset + start, length, proof);
	/* These two concern one buffer: the kernel does not attach to device memory, for one. */
	if (error && error != -EFAULT && error != -ESTALE)
		stop_attaching(channel, -error);
	if (error)
		return false;
	bulk->length = start;
	channel->shm->bytes_attached += length;
	return true;
}

/* Returns the bytes that it tried. */
static size_t attach_step(struct mv_shm_channel *channel)
{
	bool asked = !mv_list_empty(&channel->fetches);
	struct mv_bulk *bulk = first_of(asked ? &channel->fetches : &channel->unasked);
	size_t length = mv_min(bulk->length - bulk->started, asked ? ATTACH_STEP : ATTACH_RUN);
	bool copied = channel->attaches && attach_last(channel, bulk, length);

	if (!copied || bulk->started == bulk->length)
		finish(bulk, copied);
	return length;
}

static void attach_some(struct mv_shm_channel *channel)
{
	size_t spent = 0;

	do
		spent += attach_step(channel);
	while (spent < ATTACH_RUN && mv_shm_is_fetching(channel) &&
	       !mv_shm_reader_has_frame(&channel->in));
}

static uint64_t patience(const struct mv_shm_channel *channel)
{
	if (mv_shm_reader_has_frame(&channel->in))
		return BACKLOG_PATIENCE;
	return channel->peer_streams ? STREAMING_PATIENCE : PATIENCE;
}

static bool has_stalled(struct mv_shm_channel *channel)
{
	uint64_t now = mv_now();

	if (!channel->stalled_since)
		channel->stalled_since = now;
	if (now - channel->stalled_since <= patience(channel))
		return false;
	channel->peer_streams = false;
	return true;
}

void mv_shm_fetches_advance(struct mv_shm_channel *channel)
{
	ask(channel);
	if (mv_list_empty(&channel->fetches) || has_stalled(channel))
		attach_some(channel);
}

void mv_shm_fetches_abort(struct mv_shm_channel *channel)
{
	/* So that no handler starts another. */
	channel->attaches = false;
	while (!mv_list_empty(&channel->fetches))
		finish(first_of(&channel->fetches), false);
	while (!mv_list_empty(&channel->unasked))
		finish(first_of(&channel->unasked), false);
}
