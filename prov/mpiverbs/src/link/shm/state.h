/*
 * The private state of the shared-memory link, and the calls between its files.
 *
 * A channel is freed only by mv_shm_fail, which no call from the protocol reaches. So a channel
 * outlives each event about another one, but lists and arrays may grow during any event.
 */
#ifndef MV_LINK_SHM_STATE_H
#define MV_LINK_SHM_STATE_H

#include <rdma/fi_errno.h>

#include "base/ids.h"
#include "base/pool.h"
#include "link/shm/shm.h"
#include "link/shm/system.h"

#define MV_SHM_POLLED_MAX 16
#define MV_SHM_CORRUPT "its shared-memory ring is corrupt"

struct mv_shm_writer {
	struct mv_shm_ring *ring; /* private memory until it is handed over */
	uint64_t stamp;		  /* of the next frame, without a length */
	uint32_t head;		  /* the next frame's offset */
	uint32_t limit;		  /* the ring is known to be free from the head up to here */
	uint32_t size;		  /* the part of the ring that is in use */
	uint32_t wanted;	  /* the size of the frame that found no room, or 0 */
	uint64_t others;	  /* frames that were no records */
	uint64_t swept_stamp;
	bool may_grow;
	uint64_t heard, heard_at; /* the reader's stamp, and ours when we first saw that */
};

struct mv_shm_reader {
	struct mv_shm_frame *frame; /* the next one */
	uint64_t stamp;
	struct mv_shm_ring *ring; /* NULL until the peer's hello */
	uint64_t others;	  /* frames that were no records */
	uint64_t ticked_stamp;
	bool polled;
};

/* How long payloads are stored into the ring (fill.c). */
struct mv_shm_filler {
	uint32_t fills;
	int32_t votes; /* above 0: past the cache */
	uint64_t ordinary_cost;
};

struct mv_shm_channel {
	struct mv_channel base;
	struct mv_shm_writer out;
	struct mv_shm_reader in;
	struct mv_shm *shm;
	uint32_t slot;

	/* The peer's, from its hello. */
	struct mv_shm_doorbell *doorbell;
	uint32_t bit;
	pid_t process;
	uint64_t peer_session, beacon;

	uint64_t session;
	bool handed_over; /* our hello has been sent */
	bool owes_wake;
	int call_error; /* why our hello has not */

	struct mv_shm_filler filler;

	bool attaches;		/* we still try to read the peer's memory */
	bool peer_streams;	/* a piece has come since the last stall */
	uint64_t stalled_since; /* 0 if a piece has come since we last looked */
	struct mv_list unasked; /* fetches for which no stream has been requested */
	struct mv_list fetches; /* the others, in the order of their requests */
	struct mv_list streams; /* our exposures that the peer has requested */
	struct mv_list flushes;
	struct mv_list busy_member, timed_member;
	uint64_t deadline; /* of the handshake */
	uint64_t due, pause;
};

struct mv_shm {
	struct mv_shm_doorbell *doorbell;
	struct mv_list busy; /* channels with a blocked writer, a flush, a fetch or a stream */
	uint32_t polled_count, next_word;
	struct mv_shm_channel *polled[MV_SHM_POLLED_MAX];

	struct mv_link *link;
	/* Every channel. A slot's bit in the doorbell is its index, modulo the number of bits. */
	struct mv_shm_channel **slots;
	uint32_t slot_count, first_free_slot, channel_count;
	size_t grown; /* bytes by which our rings exceed their first size */

	struct mv_watch listener;
	struct mv_list callers; /* connections whose hello has not been read */
	uint64_t resume;	/* when to listen again after a want of descriptors, or MV_NEVER */
	uint64_t beacon;
	int beacon_socket, doorbell_file;

	struct mv_list timed; /* channels to look at when they are due */
	uint64_t next_demotion, next_sweep, sweeps;

	struct mv_ids exposures;
	struct mv_pool exposure_pool;
	uint64_t cookie;

	/* The records are those of channels that have ended. */
	uint64_t peers, records_sent, records_received, bytes_streamed, bytes_attached;
};

MV_INLINE struct mv_shm_channel *mv_shm_channel_of(struct mv_channel *channel)
{
	return mv_container_of(channel, struct mv_shm_channel, base);
}

/* A field that the other process writes. Pairs with MV_SHM_STORE there. */
#define MV_SHM_LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define MV_SHM_STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

MV_INLINE struct mv_shm_frame *mv_shm_frame_at(struct mv_shm_ring *ring, uint32_t offset)
{
	return (struct mv_shm_frame *)((char *)ring + offset);
}

MV_INLINE uint32_t mv_shm_frame_size(size_t length)
{
	return mv_round_up(sizeof(struct mv_shm_frame) + length, MV_CACHE_LINE);
}

MV_INLINE uint64_t mv_shm_record_count(uint64_t stamp, uint64_t others)
{
	return stamp / MV_SHM_STAMP_STEP - 1 - others;
}

/* The next frame's kind and length, or MV_SHM_STAMP_STEP or more if it has not been written. */
MV_INLINE uint64_t mv_shm_reader_peek(const struct mv_shm_reader *in)
{
	return MV_SHM_LOAD(in->frame->stamp) - in->stamp;
}

MV_INLINE bool mv_shm_reader_has_frame(const struct mv_shm_reader *in)
{
	return mv_shm_reader_peek(in) < MV_SHM_STAMP_STEP;
}

MV_INLINE bool mv_shm_is_fetching(const struct mv_shm_channel *channel)
{
	return !mv_list_empty(&channel->fetches) || !mv_list_empty(&channel->unasked);
}

/* channel.c */

/* NULL without memory. */
struct mv_shm_channel *mv_shm_channel_create(struct mv_shm *shm, const struct mv_name *name);
/* Ends the channel without reading any more. */
MV_NOINLINE void mv_shm_channel_end(struct mv_shm_channel *channel, int error, const char *reason);
/* Ends the channel if the peer has ended it, or if `gone`. Returns false if it did. */
bool mv_shm_channel_check(struct mv_shm_channel *channel, bool gone);
/* Makes the peer look at our ring, and wakes it if it sleeps. */
void mv_shm_channel_ring(struct mv_shm_channel *channel);
void mv_shm_channel_wake(struct mv_shm_channel *channel);

/* handshake.c */

void mv_shm_listener_init(struct mv_shm *shm, int descriptor);
void mv_shm_listener_resume(struct mv_shm *shm);
void mv_shm_listener_close(struct mv_shm *shm);
/* Ends a channel whose ring the peer did not take. */
void mv_shm_handshake_refused(struct mv_shm_channel *channel);
/* For a channel that is not ready. Returns false if it has ended. */
bool mv_shm_handshake_continue(struct mv_shm_channel *channel, uint64_t now);

/* writer.c */

void mv_shm_writer_init(struct mv_shm_writer *out, struct mv_shm_ring *ring);
/* Whether a frame of this size fits at the head, after wrapping or growing if need be. */
bool mv_shm_writer_find_room(struct mv_shm_channel *channel, uint32_t size);
/* For a frame that is no record: its body, or NULL unless a body of `spare` would fit after it. */
void *mv_shm_writer_place(struct mv_shm_channel *channel, size_t length, size_t spare);
void mv_shm_writer_post(struct mv_shm_channel *channel, enum mv_shm_frame_kind kind, size_t length);
bool mv_shm_writer_has_unread(const struct mv_shm_writer *out);
struct mv_undelivered mv_shm_writer_count_unread(const struct mv_shm_writer *out);
/* Gives an idle ring's growth back. */
void mv_shm_writer_sweep(struct mv_shm_channel *channel);

/* progress.c */

/* Sets a bit. Returns whether the doorbell is armed. */
bool mv_shm_doorbell_press(struct mv_shm_doorbell *doorbell, uint32_t bit);
/* Delivers what the ring holds. Returns NULL, or a reason to fail the channel. */
const char *mv_shm_reader_drain(struct mv_shm_channel *channel);
/* Has the next progress run read the ring if it holds something. */
void mv_shm_reader_recheck(struct mv_shm_channel *channel);
/* False if a frame that the peer says it wrote is not there. */
bool mv_shm_reader_is_sound(const struct mv_shm_reader *in);
void mv_shm_reader_demote(struct mv_shm_channel *channel);

/* timers.c */

/* Has the channel looked at in a tick, and then less and less often until all is well. */
void mv_shm_timer_start(struct mv_shm_channel *channel);

/* exposure.c */

void mv_shm_exposures_init(struct mv_shm *shm);
void mv_shm_exposures_fini(struct mv_shm *shm);
void mv_shm_exposure_on_request(struct mv_shm_channel *channel, struct mv_shm_range range);
/* Returns whether a piece was written. */
bool mv_shm_streams_advance(struct mv_shm_channel *channel);

/* fetch.c */

void mv_shm_fetch_on_piece(struct mv_shm_channel *channel, struct mv_shm_range range,
			   const void *bytes);
void mv_shm_fetches_advance(struct mv_shm_channel *channel);
void mv_shm_fetches_abort(struct mv_shm_channel *channel);

/* backlog.c */

/* Returns whether anything was done. */
MV_NOINLINE bool mv_shm_serve_busy(struct mv_shm *shm);
/* Whether a flush, a fetch or a stream can go on. */
bool mv_shm_has_bulk(const struct mv_shm_channel *channel);
void mv_shm_bulk_abort(struct mv_shm_channel *channel);

#endif
