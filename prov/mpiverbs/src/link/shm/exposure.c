/*
 * The owner's side of a fetch (see fetch.c): exposes buffers, and streams them on request.
 *
 * An exposure holds a cookie in private memory. The peer reads it last, in the same system call as
 * the data, which proves both that the process is ours and that the buffer was still exposed.
 */
#include <string.h>

#include "link/shm/state.h"

#define EXPOSURES_KEPT 256
/* A shorter buffer is not worth a system call. */
#define EXPOSURE_MIN (16 * MV_KIB)
#define PIECE_MIN (4 * MV_KIB)
#define PIECES_A_RUN 8

static_assert(MV_SHM_RING_FIRST >
		      MV_SHM_RING_START + 2 * (PIECE_MIN + MV_RECORD_MAX + 4 * MV_CACHE_LINE),
	      "an empty ring has room for a piece and a record, wherever its head is");

struct exposure {
	struct mv_shm_channel *channel;
	const char *buffer;
	size_t length;
	uint64_t cookie;
	uint32_t id;
	struct mv_list stream; /* on the channel's streams, or lone */
	size_t next, end;
};

void mv_shm_exposures_init(struct mv_shm *shm)
{
	mv_pool_init(&shm->exposure_pool, sizeof(struct exposure), EXPOSURES_KEPT);
	shm->cookie = mv_session_create();
}

void mv_shm_exposures_fini(struct mv_shm *shm)
{
	mv_pool_fini(&shm->exposure_pool);
	mv_ids_fini(&shm->exposures);
}

static void describe(const struct exposure *exposure, struct mv_key *key)
{
	struct mv_shm_proof proof = {(uintptr_t)&exposure->cookie, exposure->cookie};

	*key = (struct mv_key){.address = (uintptr_t)exposure->buffer, .valid = exposure->id};
	memcpy(key->part, &proof, sizeof(proof));
}

void *mv_shm_expose(struct mv_channel *base, const void *buffer, size_t length, struct mv_key *key)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);
	struct mv_shm *shm = channel->shm;
	struct exposure *exposure;

	if (length < EXPOSURE_MIN || MV_SHM_LOAD(channel->out.ring->no_fetch))
		return NULL;
	exposure = mv_pool_get(&shm->exposure_pool);
	if (!exposure)
		return NULL;
	/* Cookies stay odd, so none is 0. */
	shm->cookie += 2;
	*exposure = (struct exposure){.channel = channel,
				      .buffer = buffer,
				      .length = length,
				      .cookie = shm->cookie,
				      .id = mv_ids_add(&shm->exposures, exposure)};
	if (!exposure->id) {
		mv_pool_put(&shm->exposure_pool, exposure);
		return NULL;
	}
	describe(exposure, key);
	mv_list_init(&exposure->stream);
	return exposure;
}

void mv_shm_conceal(struct mv_channel *base, void *handle)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);
	struct exposure *exposure = handle;

	__atomic_store_n(&exposure->cookie, 0, __ATOMIC_RELAXED);
	/* Before any later store to the buffer, against the order of the peer's read. */
	__atomic_thread_fence(__ATOMIC_RELEASE);
	mv_list_unlink(&exposure->stream);
	mv_ids_remove(&channel->shm->exposures, exposure->id);
	mv_pool_put(&channel->shm->exposure_pool, exposure);
}

/* A request for what is not exposed to this peer may have crossed a conceal, so it is ignored. */
void mv_shm_exposure_on_request(struct mv_shm_channel *channel, struct mv_shm_range range)
{
	struct exposure *exposure = mv_ids_find(&channel->shm->exposures, (uint32_t)range.exposure);

	if (!exposure || exposure->channel != channel || !range.length ||
	    range.offset > exposure->length || range.length > exposure->length - range.offset)
		return;
	exposure->next = range.offset;
	exposure->end = range.offset + range.length;
	mv_list_join(&channel->streams, &exposure->stream);
	mv_list_join(&channel->shm->busy, &channel->busy_member);
}

/* Room for a record is left, so that a long stream does not hold messages up. */
static bool write_piece(struct mv_shm_channel *channel, struct exposure *exposure)
{
	size_t left = exposure->end - exposure->next;
	size_t length = mv_min(left, mv_max(channel->out.size / MV_SHM_RING_PARTS, PIECE_MIN));
	struct mv_shm_piece *piece =
		mv_shm_writer_place(channel, sizeof(*piece) + length, MV_RECORD_MAX);

	if (!piece)
		return false;
	mv_shm_fill(&channel->base, piece->bytes, exposure->buffer + exposure->next, length);
	piece->range = (struct mv_shm_range){exposure->id, exposure->next, length};
	mv_shm_writer_post(channel, MV_SHM_FRAME_PIECE, sizeof(*piece) + length);
	exposure->next += length;
	if (exposure->next == exposure->end)
		mv_list_leave(&exposure->stream);
	return true;
}

bool mv_shm_streams_advance(struct mv_shm_channel *channel)
{
	unsigned pieces = 0;

	/* The service thread would take its core from the application; the peer can attach. */
	if (channel->shm->link->engine->absent)
		return false;
	while (pieces < PIECES_A_RUN && !mv_list_empty(&channel->streams) &&
	       write_piece(channel, mv_list_first(&channel->streams, struct exposure, stream)))
		pieces++;
	return pieces;
}
