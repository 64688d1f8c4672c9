/*
 * Reads rings. A few busy ones are polled directly, and the writers of the others press the
 * doorbell, so a run with nothing to do costs the same for any number of peers.
 */
#include "base/copy.h"
#include "link/shm/state.h"

/* One run takes at most this much from a ring, and takes no new doorbell word after these rings. */
#define BATCH (32 * MV_KIB)
#define BATCH_RECORDS 64
/* A piece cannot become an unexpected message, so more are taken before the caller gets a turn. */
#define BATCH_PIECES 8
#define DOORBELL_RINGS_MAX 32

bool mv_shm_doorbell_press(struct mv_shm_doorbell *doorbell, uint32_t bit)
{
	uint32_t word = bit / MV_SHM_WORD_BITS % MV_SHM_WORD_BITS;

	/* Each step orders the last before it, against the owner's steps in the opposite order. */
	__atomic_fetch_or(&doorbell->words[word], UINT64_C(1) << bit % MV_SHM_WORD_BITS,
			  __ATOMIC_SEQ_CST);
	__atomic_fetch_or(&doorbell->summary, UINT64_C(1) << word, __ATOMIC_SEQ_CST);
	return __atomic_load_n(&doorbell->armed, __ATOMIC_SEQ_CST);
}

MV_INLINE uint32_t tail_of(const struct mv_shm_reader *in)
{
	return (char *)in->frame - (char *)in->ring;
}

/* Returns false if the frame is malformed. */
static MV_NOINLINE bool on_other_frame(struct mv_shm_channel *channel,
				       const struct mv_shm_frame *frame, uint64_t shape)
{
	const struct mv_shm_piece *piece = (const void *)frame->body;
	uint64_t kind = shape / MV_SHM_KIND_STEP, length = shape % MV_SHM_KIND_STEP;
	struct mv_shm_range range = {MV_SHM_LOAD(piece->range.exposure),
				     MV_SHM_LOAD(piece->range.offset),
				     MV_SHM_LOAD(piece->range.length)};

	channel->in.others++;
	if (kind == MV_SHM_FRAME_WRAP && !length)
		channel->in.frame = mv_shm_frame_at(channel->in.ring, MV_SHM_RING_START);
	else if (kind == MV_SHM_FRAME_REQUEST && length == sizeof(range))
		mv_shm_exposure_on_request(channel, range);
	else if (kind == MV_SHM_FRAME_PIECE && length >= sizeof(*piece) &&
		 range.length == length - sizeof(*piece))
		mv_shm_fetch_on_piece(channel, range, piece->bytes);
	else
		return false;
	MV_SHM_STORE(channel->in.ring->tail, tail_of(&channel->in));
	return true;
}

/* Delivers one batch. Returns NULL, or a reason to fail the channel. */
static MV_NOINLINE const char *deliver(struct mv_shm_channel *channel)
{
	struct mv_shm_reader *in = &channel->in;
	uint64_t shape;

	for (size_t spent = 0;
	     spent < BATCH && (shape = mv_shm_reader_peek(in)) < MV_SHM_STAMP_STEP;) {
		struct mv_shm_frame *frame = in->frame;
		uint32_t size = mv_shm_frame_size(shape % MV_SHM_KIND_STEP);
		const char *fault;

		/* A wrap is the only frame that may lie on the ring's last line. */
		if (mv_unlikely(tail_of(in) + size >= MV_SHM_RING_MAX) &&
		    shape != MV_SHM_FRAME_WRAP * MV_SHM_KIND_STEP)
			return MV_SHM_CORRUPT;
		in->stamp += MV_SHM_STAMP_STEP;
		in->frame = (struct mv_shm_frame *)((char *)frame + size);
		if (size > MV_COPY_LONG_MIN)
			__builtin_prefetch(in->frame);
		if (mv_likely(shape >= sizeof(struct mv_record) && shape <= MV_SHM_RECORD_MAX)) {
			spent += size + BATCH / BATCH_RECORDS;
			fault = mv_on_record(&channel->base, (const void *)frame->body, shape);
		} else {
			spent += BATCH / BATCH_PIECES;
			fault = on_other_frame(channel, frame, shape) ? NULL : MV_SHM_CORRUPT;
		}
		if (mv_unlikely(fault))
			return fault;
	}
	MV_SHM_STORE(in->ring->tail, tail_of(in));
	/* No fence: a writer that sets `wants_room` looks at the tail again a tick later. */
	if (mv_unlikely(MV_SHM_LOAD(in->ring->wants_room)))
		mv_shm_channel_ring(channel);
	return NULL;
}

const char *mv_shm_reader_drain(struct mv_shm_channel *channel)
{
	/* Enough for a full ring, and no more: the peer may still be writing. */
	size_t batches = MV_SHM_RING_MAX / MV_CACHE_LINE / BATCH_PIECES + 1;
	const char *fault = NULL;

	while (channel->in.ring && !fault && batches-- && mv_shm_reader_has_frame(&channel->in))
		fault = deliver(channel);
	return fault;
}

/* Returns false if the channel has ended. */
MV_INLINE bool read_ring(struct mv_shm_channel *channel)
{
	const char *fault = deliver(channel);

	if (mv_unlikely(fault))
		mv_shm_channel_end(channel, FI_EIO, fault);
	return !fault;
}

void mv_shm_reader_recheck(struct mv_shm_channel *channel)
{
	if (channel->in.ring && !channel->in.polled && mv_shm_reader_has_frame(&channel->in))
		mv_shm_doorbell_press(channel->shm->doorbell, channel->slot);
}

bool mv_shm_reader_is_sound(const struct mv_shm_reader *in)
{
	return !in->ring || (int64_t)(MV_SHM_LOAD(in->ring->written) - in->stamp) <= 0 ||
	       mv_shm_reader_has_frame(in);
}

static void promote(struct mv_shm_channel *channel)
{
	struct mv_shm *shm = channel->shm;

	/* The service thread would only demote it again before it sleeps. */
	if (channel->in.polled || shm->polled_count == MV_SHM_POLLED_MAX ||
	    shm->link->engine->absent)
		return;
	shm->polled[shm->polled_count++] = channel;
	channel->in.polled = true;
	MV_SHM_STORE(channel->in.ring->polled, true);
}

void mv_shm_reader_demote(struct mv_shm_channel *channel)
{
	struct mv_shm *shm = channel->shm;
	uint32_t index = 0;

	while (shm->polled[index] != channel)
		index++;
	shm->polled[index] = shm->polled[--shm->polled_count];
	channel->in.polled = false;
	MV_SHM_STORE(channel->in.ring->polled, false);
	/* Only a store that is still on its way can then escape the look below. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	mv_shm_reader_recheck(channel);
	mv_shm_timer_start(channel);
}

static void answer_channel(struct mv_shm_channel *channel)
{
	if (!channel->in.ring || !mv_shm_channel_check(channel, false) ||
	    !mv_shm_reader_has_frame(&channel->in))
		return;
	promote(channel);
	if (read_ring(channel))
		mv_shm_reader_recheck(channel);
}

/* Returns the number of bits that were set. */
static unsigned answer_word(struct mv_shm *shm, uint32_t word)
{
	uint64_t bits = __atomic_exchange_n(&shm->doorbell->words[word], 0, __ATOMIC_SEQ_CST);
	unsigned count = 0;

	for (; bits; bits &= bits - 1, count++)
		for (uint32_t slot = word * MV_SHM_WORD_BITS + __builtin_ctzll(bits);
		     slot < shm->slot_count; slot += MV_SHM_DOORBELL_BITS)
			if (shm->slots[slot])
				answer_channel(shm->slots[slot]);
	return count;
}

/* Takes the words in turn from where the last call stopped, so that no peer starves. */
static MV_NOINLINE void answer_doorbell(struct mv_shm *shm)
{
	uint64_t words = __atomic_exchange_n(&shm->doorbell->summary, 0, __ATOMIC_SEQ_CST);

	for (unsigned rings = 0; words && rings < DOORBELL_RINGS_MAX;) {
		uint64_t ahead = words & UINT64_MAX << shm->next_word;
		uint32_t word = __builtin_ctzll(ahead ? ahead : words);

		words &= ~(UINT64_C(1) << word);
		shm->next_word = (word + 1) % MV_SHM_WORD_BITS;
		rings += answer_word(shm, word);
	}
	if (words)
		__atomic_fetch_or(&shm->doorbell->summary, words, __ATOMIC_SEQ_CST);
}

bool mv_shm_progress(struct mv_shm *shm)
{
	bool worked = false;

	/* Downwards, because a channel that ends is replaced by the last one. */
	for (uint32_t index = shm->polled_count; index--;) {
		struct mv_shm_channel *channel = shm->polled[index];

		if (mv_shm_reader_has_frame(&channel->in)) {
			read_ring(channel);
			worked = true;
		}
	}
	if (mv_unlikely(__atomic_load_n(&shm->doorbell->summary, __ATOMIC_SEQ_CST))) {
		answer_doorbell(shm);
		worked = true;
	}
	if (mv_unlikely(!mv_list_empty(&shm->busy)))
		worked |= mv_shm_serve_busy(shm);
	return worked;
}
