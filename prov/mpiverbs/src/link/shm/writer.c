/*
 * Writes frames to a ring.
 *
 * The line at the head is always free, and before a frame is published the place of the next
 * stamp is known to hold nothing that passes for it. So the head never catches up with the tail,
 * and the two are equal only when the ring is empty.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "base/copy.h"
#include "link/shm/state.h"

/* What all of an endpoint's rings may grow by. */
#define GROWTH_BUDGET (8 * MV_MIB)
#define GROWING_FRAME (4 * MV_KIB)
#define SHORT_PARTS 8
#define PART_STEP (4 * MV_KIB)
#define CLAIM_LEAD (6 * MV_CACHE_LINE)

static_assert(MV_SHM_RING_FIRST > MV_SHM_RING_START + 2 * (MV_RECORD_MAX + 2 * MV_CACHE_LINE),
	      "an empty ring has room for any record, wherever its head is");

void mv_shm_writer_init(struct mv_shm_writer *out, struct mv_shm_ring *ring)
{
	ring->tail = MV_SHM_RING_START;
	*out = (struct mv_shm_writer){.ring = ring,
				      .stamp = MV_SHM_STAMP_STEP,
				      .head = MV_SHM_RING_START,
				      .limit = MV_SHM_RING_FIRST,
				      .size = MV_SHM_RING_FIRST,
				      .may_grow = true};
}

/* The frames that we have written since one was last seen to come from the peer. */
MV_INLINE uint64_t unanswered(struct mv_shm_channel *channel)
{
	struct mv_shm_writer *out = &channel->out;

	if (out->heard != channel->in.stamp) {
		out->heard = channel->in.stamp;
		out->heard_at = out->stamp;
	}
	return (out->stamp - out->heard_at) / MV_SHM_STAMP_STEP;
}

/*
 * The reader's cache holds the lines ahead from the last lap. Winning them back early keeps the
 * next short frames' stores from waiting. The head's own line is left, because the reader polls it.
 */
MV_INLINE void claim(const struct mv_shm_writer *out, uint32_t size)
{
	const char *first =
		(char *)out->ring + out->head + MV_CACHE_LINE + mv_min(size, CLAIM_LEAD);
	uint32_t done = 0;

	do
		mv_prefetch_for_store(first + done);
	while ((done += MV_CACHE_LINE) < size);
}

/* `shape` is the kind's and the length's share of the stamp. */
MV_INLINE void publish(struct mv_shm_channel *channel, uint64_t shape, uint32_t next)
{
	struct mv_shm_writer *out = &channel->out;
	struct mv_shm_ring *ring = out->ring;
	struct mv_shm_frame *frame = mv_shm_frame_at(ring, out->head);
	uint64_t *following = &mv_shm_frame_at(ring, next)->stamp, stamp = out->stamp;

	out->head = next;
	out->stamp = stamp + MV_SHM_STAMP_STEP;
	/* Old payload. Clearing it every time would take the line from the reader's cache. */
	if (mv_unlikely(MV_SHM_LOAD(*following) - out->stamp < MV_SHM_STAMP_STEP))
		MV_SHM_STORE(*following, 0);
	MV_SHM_STORE(frame->stamp, stamp + shape);
	/* The reader peeks past each frame. After a lone line, a miss there delays its answer. */
	if (shape < MV_COPY_LONG_MIN &&
	    (mv_shm_frame_size(shape) > MV_CACHE_LINE || unanswered(channel)))
		claim(out, mv_shm_frame_size(shape));
	/* No fence: a reader that clears `polled` looks at the ring again a tick later. */
	if (mv_unlikely(!MV_SHM_LOAD(ring->polled)))
		mv_shm_channel_ring(channel);
}

static void wrap(struct mv_shm_channel *channel, uint32_t tail)
{
	struct mv_shm_writer *out = &channel->out;

	publish(channel, MV_SHM_FRAME_WRAP * MV_SHM_KIND_STEP, MV_SHM_RING_START);
	out->limit = tail;
	out->others++;
	out->may_grow = true;
}

static void grow(struct mv_shm_channel *channel)
{
	struct mv_shm_writer *out = &channel->out;
	struct mv_shm *shm = channel->shm;

	if (out->size == MV_SHM_RING_MAX || shm->grown + out->size > GROWTH_BUDGET)
		return;
	shm->grown += out->size;
	out->size *= 2;
}

/* Whatever the reader claims, we write only inside the ring. */
static uint32_t read_tail(const struct mv_shm_writer *out)
{
	return mv_min(MV_SHM_LOAD(out->ring->tail), out->size);
}

bool mv_shm_writer_find_room(struct mv_shm_channel *channel, uint32_t size)
{
	struct mv_shm_writer *out = &channel->out;
	uint32_t tail = read_tail(out);

	if (tail > out->head) {
		out->limit = tail;
		/* The reader is a lap behind, so growth helps only from the next lap on. */
		if (out->head + size >= tail && out->may_grow) {
			out->may_grow = false;
			grow(channel);
		}
	} else {
		bool can_wrap = MV_SHM_RING_START + size < tail;

		/* Long frames go faster through lines that have left the reader's cache. */
		if (out->head + size >= out->size && (!can_wrap || size > GROWING_FRAME))
			grow(channel);
		if (out->head + size >= out->size && can_wrap)
			wrap(channel, tail);
		else
			out->limit = out->size;
	}
	return out->head + size < out->limit;
}

MV_INLINE void *body_at_head(const struct mv_shm_writer *out)
{
	return mv_shm_frame_at(out->ring, out->head)->body;
}

static MV_NOINLINE struct mv_record *reserve_slowly(struct mv_shm_channel *channel, uint32_t size)
{
	if (mv_shm_writer_find_room(channel, size))
		return body_at_head(&channel->out);
	channel->out.wanted = size;
	mv_list_join(&channel->shm->busy, &channel->busy_member);
	return NULL;
}

struct mv_record *mv_shm_reserve(struct mv_channel *base, size_t length)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);
	struct mv_shm_writer *out = &channel->out;
	uint32_t size = mv_shm_frame_size(length);

	assert(length >= sizeof(struct mv_record) && length <= MV_SHM_RECORD_MAX);
	if (mv_unlikely(out->head + size >= out->limit))
		return reserve_slowly(channel, size);
	return body_at_head(out);
}

void mv_shm_commit(struct mv_channel *base, struct mv_record *record, size_t length)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);

	record->length = length;
	publish(channel, length, channel->out.head + mv_shm_frame_size(length));
}

/*
 * Long parts cost less for each byte, and a short last one lets the reader finish sooner. A writer
 * that has gone on for some time without hearing from its peer is not in a hurry for an answer.
 */
size_t mv_shm_part(struct mv_channel *base, size_t left)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);
	size_t most = channel->out.size / MV_SHM_RING_PARTS;

	if (unanswered(channel) < SHORT_PARTS && left > 2 * MV_RECORD_PAYLOAD)
		most = mv_min(most, left / 2 & ~(PART_STEP - 1));
	return mv_max(most, MV_RECORD_PAYLOAD);
}

void *mv_shm_writer_place(struct mv_shm_channel *channel, size_t length, size_t spare)
{
	struct mv_shm_writer *out = &channel->out;
	uint32_t size = mv_shm_frame_size(length) + mv_shm_frame_size(spare);

	if (out->head + size >= out->limit && !mv_shm_writer_find_room(channel, size))
		return NULL;
	return body_at_head(out);
}

void mv_shm_writer_post(struct mv_shm_channel *channel, enum mv_shm_frame_kind kind, size_t length)
{
	channel->out.others++;
	publish(channel, kind * MV_SHM_KIND_STEP + length,
		channel->out.head + mv_shm_frame_size(length));
}

bool mv_shm_writer_has_unread(const struct mv_shm_writer *out)
{
	return MV_SHM_LOAD(out->ring->tail) != out->head;
}

/* The reader can overwrite the ring. Where that breaks the walk, a send is taken to be lost. */
struct mv_undelivered mv_shm_writer_count_unread(const struct mv_shm_writer *out)
{
	struct mv_undelivered undelivered = {};
	uint32_t offset = MV_SHM_LOAD(out->ring->tail);

	for (size_t frames = MV_SHM_RING_MAX / MV_CACHE_LINE;
	     frames && offset != out->head && offset % MV_CACHE_LINE == 0 &&
	     offset < MV_SHM_RING_MAX;
	     frames--) {
		const struct mv_shm_frame *frame = mv_shm_frame_at(out->ring, offset);
		const struct mv_record *record = (const void *)frame->body;
		uint64_t shape = MV_SHM_LOAD(frame->stamp) % MV_SHM_STAMP_STEP;

		if (shape / MV_SHM_KIND_STEP == MV_SHM_FRAME_RECORD)
			mv_undelivered_add(&undelivered, MV_SHM_LOAD(record->flags), shape);
		offset = shape / MV_SHM_KIND_STEP == MV_SHM_FRAME_WRAP
				 ? MV_SHM_RING_START
				 : offset + mv_shm_frame_size(shape % MV_SHM_KIND_STEP);
	}
	undelivered.sends += offset != out->head;
	return undelivered;
}

/* For an empty ring. It takes two calls if the head must first be brought back. */
static void shrink(struct mv_shm_channel *channel)
{
	struct mv_shm_writer *out = &channel->out;
	size_t kept = mv_round_up(MV_SHM_RING_FIRST, getpagesize());

	if (out->head >= MV_SHM_RING_FIRST) {
		wrap(channel, out->head);
		return;
	}
	madvise((char *)out->ring + kept, MV_SHM_RING_MAX - kept, MADV_REMOVE);
	channel->shm->grown -= out->size - MV_SHM_RING_FIRST;
	out->size = out->limit = MV_SHM_RING_FIRST;
}

void mv_shm_writer_sweep(struct mv_shm_channel *channel)
{
	struct mv_shm_writer *out = &channel->out;

	if (out->stamp != out->swept_stamp)
		MV_SHM_STORE(out->ring->written, out->stamp);
	else if (out->size > MV_SHM_RING_FIRST && !out->wanted && !mv_shm_writer_has_unread(out))
		shrink(channel);
	out->swept_stamp = out->stamp;
}
