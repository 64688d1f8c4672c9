/*
 * Putting records into packets, and packets and acks onto the lane.
 *
 * A record is posted at once, unless more are announced or it is part of a burst. Then the packet
 * stays open until it is full or the next progress run. In a stream, full packets likewise wait to
 * be posted a few at a time.
 */
#include <string.h>

#include "link/verbs/state.h"

/* Packets since the last progress run before a burst is assumed. */
#define BURST_START 2
/* A packet with less room than this is full. */
#define ROOM_MIN 64
/* The pool passes its budget for a peer with fewer packets out, so that none blocks another. */
#define PACKETS_GUARANTEED 2
#define FRAMES_SIZE MV_RECORD_PAYLOAD
/* More unacked packets than a lone message takes. */
#define STREAM_PACKETS 8
#define PART_MIN 256
#define CHAIN_PACKETS 4
#define HOLDOFF_MIN 16
#define HOLDOFF_MAX 4096

static_assert(MV_WINDOW <= MV_RING_SLOTS && sizeof(struct mv_ring_slot) <= MV_PACKET_SMALL,
	      "a ring holds a window of packets, and a buffer holds a slot");

MV_INLINE void stamp(struct mv_verbs_channel *channel, struct mv_packet_header *header,
		     uint32_t sequence, unsigned flags)
{
	*header = (struct mv_packet_header){channel->remote.id, channel->remote.proof | flags,
					    sequence, channel->expected};
	channel->told = channel->expected;
}

static MV_NOINLINE void blame_memlock(struct mv_qp *qp)
{
	mv_qp_fail(qp, (struct mv_trouble){"its packets could not be pinned",
					   .detail = "raise the memlock limit"});
}

MV_INLINE void post_packet(struct mv_lane *lane, struct mv_packet *packet, struct mv_post post)
{
	struct mv_qp *qp = lane->qp;

	post.buffer = packet->header;
	post.srq = lane->srq;
	if (mv_likely(post.length <= qp->inline_size)) {
		post.flags |= IBV_SEND_INLINE;
	} else {
		struct ibv_mr *mr = mv_packet_mr(packet, qp->pd);

		if (mv_unlikely(!mr)) {
			blame_memlock(qp);
			return;
		}
		post.lkey = mr->lkey;
	}
	qp->port->counts.packets_sent++;
	mv_qp_post(qp, post);
}

static MV_NOINLINE void send_buffer(struct mv_lane *lane, struct mv_packet *packet)
{
	post_packet(lane, packet, (struct mv_post){IBV_WR_SEND, .length = packet->length});
}

/* Every size of buffer has room for the seal. */
static MV_NOINLINE void write_to_ring(struct mv_lane *lane, struct mv_packet *packet,
				      uint32_t sequence)
{
	uint32_t length = packet->length + sizeof(uint64_t);
	char *word = (char *)packet->header, *end = word + packet->length;
	uint64_t digest = sequence, value;

	do {
		memcpy(&value, word, sizeof(value));
		digest = mv_seal_add(digest, value);
	} while ((word += sizeof(value)) != end);
	value = mv_seal_end(digest, packet->length);
	memcpy(end, &value, sizeof(value));
	post_packet(
		lane, packet,
		(struct mv_post){
			.opcode = IBV_WR_RDMA_WRITE,
			.length = length,
			.address = lane->ring_address +
				   (sequence % MV_RING_SLOTS + 1) * sizeof(struct mv_ring_slot) -
				   length,
			.rkey = lane->ring_key,
		});
}

/* An ack for an earlier copy does not show that the HCA has read this one, so it is held. */
static MV_NOINLINE bool expect_landing(struct mv_verbs_channel *channel, struct mv_packet *packet)
{
	struct mv_work *work = mv_lane_expect(channel->lane, NULL);

	if (!work)
		return false;
	work->landed = channel->posted + 1;
	if (channel->posted != channel->ever_posted) {
		work->packet = packet;
		packet->holders++;
		channel->verbs->counts.resent++;
	}
	return true;
}

/* There is room, and a packet to post. */
MV_INLINE void post_next(struct mv_verbs_channel *channel)
{
	struct mv_packet *packet = channel->unposted;
	bool first_time = channel->posted == channel->ever_posted;
	bool signalled = packet->confirmed || !first_time;

	if (mv_unlikely(signalled) && !expect_landing(channel, packet))
		return;
	stamp(channel, packet->header, channel->posted++, packet->flags);
	channel->ever_posted += first_time;
	channel->unposted = packet->next;
	post_packet(channel->lane, packet,
		    (struct mv_post){IBV_WR_SEND, signalled ? IBV_SEND_SIGNALED : 0,
				     .length = packet->length, .chained = true});
}

static MV_NOINLINE void post_backlog(struct mv_verbs_channel *channel)
{
	struct mv_lane *lane = channel->lane;

	if (!lane || !mv_lane_has_room(lane))
		return;
	mv_qp_open_chain(lane->qp);
	do
		post_next(channel);
	while (channel->unposted && mv_lane_has_room(lane));
	mv_qp_close_chain(lane->qp);
}

/* Posts the backlog if it now has `least` packets. */
static MV_NOINLINE void queue(struct mv_verbs_channel *channel, struct mv_packet *packet,
			      uint32_t least)
{
	if (!channel->unposted)
		channel->unposted = packet;
	if (channel->next - channel->posted >= least)
		post_backlog(channel);
}

/* Returns its number. */
MV_INLINE uint32_t keep(struct mv_verbs_channel *channel, struct mv_packet *packet)
{
	*channel->kept_end = packet;
	channel->kept_end = &packet->next;
	mv_verbs_start_timers(channel);
	return channel->next++;
}

/* Returns whether the newest packet may leave now; if not, it is queued. */
MV_INLINE bool clear(struct mv_verbs_channel *channel, struct mv_packet *packet, uint32_t sequence)
{
	struct mv_lane *lane = channel->lane;

	if (mv_unlikely(channel->unposted || packet->confirmed || !lane ||
			!mv_qp_has_room(lane->qp))) {
		queue(channel, packet, 1);
		return false;
	}
	channel->posted = channel->ever_posted = sequence + 1;
	stamp(channel, packet->header, sequence, packet->flags);
	return true;
}

MV_INLINE struct mv_packet *close_packet(struct mv_verbs_channel *channel)
{
	struct mv_packet *packet = channel->open;

	packet->length = (uint32_t)(channel->cursor - (char *)packet->header);
	channel->open = NULL;
	channel->cursor = channel->limit = NULL;
	return packet;
}

/* The packet was opened within the window, so its slot in a ring is free. */
MV_INLINE void dispatch(struct mv_verbs_channel *channel, struct mv_packet *packet, uint32_t length)
{
	struct mv_lane *lane = channel->lane;
	uint32_t sequence = keep(channel, packet);

	if (!clear(channel, packet, sequence))
		return;
	if (lane->ring_address && length <= MV_RING_PACKET_MAX)
		write_to_ring(lane, packet, sequence);
	else if (mv_likely(length <= lane->qp->inline_size && lane->qp->extended))
		/* What send_buffer would do, with the rarer cases compiled out. */
		post_packet(lane, packet, (struct mv_post){IBV_WR_SEND, .length = length});
	else
		send_buffer(lane, packet);
}

static MV_NOINLINE void seal(struct mv_verbs_channel *channel)
{
	struct mv_packet *packet = close_packet(channel);

	dispatch(channel, packet, packet->length);
}

MV_INLINE bool is_streaming(const struct mv_verbs_channel *channel)
{
	return channel->packing && channel->next - channel->acked >= STREAM_PACKETS;
}

/* A channel that packs is due, so the next progress run posts what this leaves waiting. */
static MV_NOINLINE void seal_full(struct mv_verbs_channel *channel)
{
	if (is_streaming(channel)) {
		struct mv_packet *packet = close_packet(channel);

		keep(channel, packet);
		queue(channel, packet, CHAIN_PACKETS);
	} else {
		seal(channel);
	}
}

static MV_NOINLINE bool replenish(struct mv_verbs_channel *channel, struct mv_packet_class *class,
				  bool needy)
{
	struct mv_packet_pool *pool = &channel->verbs->pool;
	struct mv_lane *lane = channel->lane ? channel->lane : channel->lanes;
	struct mv_pd *pd =
		mv_device_get_pd(lane->port->device, channel->membership == MV_MEMBERSHIP_EXTERNAL);

	return (!class->slabs || pool->size < (needy ? pool->ceiling : pool->budget)) &&
	       mv_packet_pool_grow(pool, class, pd);
}

struct mv_packet *mv_verbs_take_packet(struct mv_verbs_channel *channel, size_t size, bool needy)
{
	struct mv_packet_class *class = mv_packet_class_for(&channel->verbs->pool, size);
	struct mv_packet *packet;

	if (mv_unlikely(!class->spare) && !replenish(channel, class, needy))
		return NULL;
	packet = mv_packet_take(class);
	if (mv_unlikely(!class->spare))
		packet->flags = MV_PACKET_ASK;
	return packet;
}

/* Acks will free buffers, unless the pool has never had any of that size. */
static MV_NOINLINE void starve(struct mv_verbs_channel *channel, size_t size)
{
	struct mv_verbs *verbs = channel->verbs;
	const struct mv_packet_class *class = mv_packet_class_for(&verbs->pool, size);

	mv_list_join(&verbs->starved, &channel->starved);
	mv_verbs_start_timers(channel);
	if (channel->kept)
		mv_verbs_ask(channel);
	if (class->slabs)
		return;
	mv_nics_blame_memlock(verbs->nics, 0, "pin send buffers");
	mv_verbs_doom(channel, FI_ENOMEM,
		      (struct mv_trouble){.what = "no memory could be pinned for its packets"});
}

MV_INLINE bool is_bursting(struct mv_verbs_channel *channel)
{
	uint64_t run = channel->verbs->engine->runs;

	if (channel->run != run) {
		channel->run = run;
		channel->burst = 0;
	}
	if (channel->burst++ < BURST_START)
		return false;
	if (mv_likely(!channel->holdoff))
		return true;
	channel->holdoff--;
	return false;
}

static MV_NOINLINE struct mv_record *open_packet(struct mv_verbs_channel *channel, size_t length,
						 bool more)
{
	struct mv_packet *packet = NULL;
	uint32_t out;
	size_t size;

	if (channel->open)
		seal_full(channel);
	out = channel->next - channel->acked;
	/* While packets wait anyway, packing costs no time. */
	channel->packing = is_bursting(channel) || (channel->unposted && channel->lane);
	channel->holding = channel->packing || more;
	size = channel->packing ? MV_PACKET_MAX : sizeof(struct mv_packet_header) + length;
	if (mv_likely(out < channel->window) &&
	    mv_unlikely(!(packet = mv_verbs_take_packet(channel, size, out < PACKETS_GUARANTEED))))
		starve(channel, size);
	if (mv_unlikely(!packet)) {
		channel->blocked = true;
		return NULL;
	}
	channel->open = packet;
	channel->cursor = (char *)(packet->header + 1);
	channel->limit = (char *)packet->header + packet->class->size;
	if (channel->holding)
		mv_verbs_schedule(channel, 0);
	return (struct mv_record *)channel->cursor;
}

/*
 * The short way of open_packet, for the first small record since a progress run. The record is
 * built in the pool's next buffer, and no packet is ever open.
 */
MV_INLINE struct mv_record *open_lone_packet(struct mv_verbs_channel *channel, size_t length)
{
	const struct mv_packet *spare = channel->verbs->pool.classes->spare;
	uint64_t run = channel->verbs->engine->runs;

	if (channel->run == run || channel->open ||
	    length > MV_PACKET_SMALL - sizeof(struct mv_packet_header) || channel->unposted ||
	    channel->next - channel->acked >= channel->window || !spare || !spare->next)
		return open_packet(channel, length, false);
	channel->run = run;
	channel->burst = 1;
	return (struct mv_record *)(spare->header + 1);
}

MV_INLINE void send_lone_packet(struct mv_verbs_channel *channel, size_t length)
{
	struct mv_packet *packet = mv_packet_take(channel->verbs->pool.classes);

	packet->length = (uint32_t)(sizeof(*packet->header) + length);
	dispatch(channel, packet, packet->length);
}

/*
 * A packet of FRAMES_SIZE fills its frames exactly, at any MTU. A lone payload's end may go beyond
 * that, to spare a packet. In a stream it shares the next one with the following payload instead.
 */
size_t mv_verbs_part(struct mv_channel *base, size_t header_size, size_t left)
{
	const struct mv_verbs_channel *channel = mv_verbs_channel_of(base);
	bool stream = is_streaming(channel);
	size_t used = sizeof(struct mv_packet_header);

	if (!stream && header_size + left <= MV_RECORD_MAX)
		return left;
	if (stream && channel->open && channel->open->class->size == MV_PACKET_MAX &&
	    channel->cursor + header_size + PART_MIN <= (char *)channel->open->header + FRAMES_SIZE)
		used = (size_t)(channel->cursor - (char *)channel->open->header);
	return mv_min(left, FRAMES_SIZE - used - header_size);
}

struct mv_record *mv_verbs_reserve(struct mv_channel *base, size_t length, bool more)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);

	if ((size_t)(channel->limit - channel->cursor) < length)
		return more ? open_packet(channel, length, true)
			    : open_lone_packet(channel, length);
	channel->holding = channel->packing | more;
	return (struct mv_record *)channel->cursor;
}

void mv_verbs_commit(struct mv_channel *base, struct mv_record *record, size_t length)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);

	record->length = (uint32_t)length;
	length = mv_round_up(length, sizeof(uint64_t));
	if (!channel->open) {
		send_lone_packet(channel, length);
		return;
	}
	channel->cursor += length;
	if (!channel->holding || channel->limit - channel->cursor < ROOM_MIN)
		seal(channel);
}

bool mv_verbs_announce(struct mv_verbs_channel *channel, unsigned flags, const void *body,
		       size_t length)
{
	size_t size = sizeof(struct mv_packet_header) + length;
	struct mv_packet *packet = mv_verbs_take_packet(channel, size, true);

	if (!packet)
		return false;
	memcpy(packet->header + 1, body, length);
	packet->length = (uint32_t)size;
	packet->flags = (uint8_t)flags;
	packet->confirmed = flags & MV_PACKET_BYE;
	if (clear(channel, packet, keep(channel, packet)))
		send_buffer(channel->lane, packet);
	return true;
}

void mv_verbs_flush(struct mv_channel *base, struct mv_bulk *bulk)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);

	bulk->started = channel->next + !!channel->open;
	mv_list_append(&channel->unlanded, &bulk->member);
	if (channel->open) {
		channel->open->confirmed = true;
		if (!channel->packing)
			seal(channel);
	} else if (channel->unposted) {
		mv_container_of(channel->kept_end, struct mv_packet, next)->confirmed = true;
	} else {
		mv_verbs_schedule(channel, MV_DUTY_NUDGE);
	}
}

void mv_verbs_rewind(struct mv_verbs_channel *channel)
{
	channel->unposted = channel->kept;
	channel->posted = channel->acked;
	mv_verbs_schedule(channel, 0);
}

void mv_verbs_ask(struct mv_verbs_channel *channel)
{
	channel->ack_flags |= MV_PACKET_ASK;
	mv_verbs_schedule(channel, MV_DUTY_ANSWER);
}

/* An ACK request or its reply means that an ACK is late: signalling it arms the stall check. */
static void send_ack(struct mv_verbs_channel *channel)
{
	unsigned flags = channel->duties & MV_DUTY_ANSWER ? IBV_SEND_SIGNALED : 0;

	stamp(channel, channel->ack->header, channel->posted, channel->ack_flags);
	post_packet(channel->lane, channel->ack,
		    (struct mv_post){IBV_WR_SEND, flags, .length = channel->ack->length});
	channel->ack_flags = 0;
	channel->duties &= ~(MV_DUTY_ACK | MV_DUTY_ANSWER);
}

static void send_nudge(struct mv_verbs_channel *channel)
{
	struct mv_lane *lane = channel->lane;
	struct mv_work *work = mv_lane_expect(lane, NULL);

	if (!work)
		return;
	work->landed = channel->posted;
	channel->duties &= ~MV_DUTY_NUDGE;
	mv_lane_nudge(lane);
}

/* A burst that the service thread has to send has waited a tick: stop packing for a while. */
static void judge_packing(struct mv_verbs_channel *channel)
{
	struct mv_engine *engine = channel->verbs->engine;

	if (!channel->packing || channel->run == engine->runs)
		return;
	if (engine->absent) {
		channel->penalty = mv_min(mv_max(2 * channel->penalty, HOLDOFF_MIN), HOLDOFF_MAX);
		channel->holdoff = channel->penalty;
	} else {
		channel->penalty -= channel->penalty / 4;
	}
}

void mv_verbs_write(struct mv_verbs_channel *channel)
{
	if (channel->open) {
		judge_packing(channel);
		seal(channel);
	}
	if (channel->unposted)
		post_backlog(channel);
	if (!channel->lane)
		return;
	if (channel->told == channel->expected)
		channel->duties &= ~MV_DUTY_ACK;
	if ((channel->duties & (MV_DUTY_ACK | MV_DUTY_ANSWER)) && mv_lane_has_room(channel->lane))
		send_ack(channel);
	if ((channel->duties & MV_DUTY_NUDGE) && mv_lane_has_room(channel->lane))
		send_nudge(channel);
}
