/* Arriving packets: their order, their acks and their records. */
#include <string.h>

#include "link/verbs/state.h"

#define REVIEW_EVERY 8

static MV_NOINLINE void wake_writers(struct mv_verbs_channel *channel)
{
	struct mv_verbs *verbs = channel->verbs;

	if (channel->blocked)
		mv_verbs_schedule(channel, MV_DUTY_WRITABLE);
	if (!channel->window && !channel->kept && !channel->bye_sent)
		mv_verbs_steer(channel);
	if (!mv_list_empty(&verbs->starved))
		mv_verbs_schedule(mv_list_take(&verbs->starved, struct mv_verbs_channel, starved),
				  MV_DUTY_WRITABLE);
}

/* False for an ack of something that we never sent. */
MV_INLINE bool take_ack(struct mv_verbs_channel *channel, uint32_t ack)
{
	struct mv_packet *packet = channel->kept;

	if (!mv_precedes(channel->acked, ack))
		return true;
	if (mv_unlikely(ack - channel->acked > channel->ever_posted - channel->acked))
		return false;
	do {
		struct mv_packet *next = packet->next;

		mv_packet_release(packet);
		packet = next;
	} while (++channel->acked != ack);
	channel->kept = packet;
	if (!packet)
		channel->kept_end = &channel->kept;
	if (mv_unlikely(mv_precedes(channel->posted, ack))) {
		channel->posted = ack;
		channel->unposted = packet;
	}
	channel->signs++;
	mv_bulk_on_landed(channel, ack);
	if (mv_unlikely(channel->blocked || !channel->window ||
			!mv_list_empty(&channel->verbs->starved)))
		wake_writers(channel);
	return true;
}

static const char *take_hello(struct mv_verbs_channel *channel, const struct mv_hello *hello,
			      size_t length)
{
	/* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a packet goes on past its header */
	if (length != sizeof(*hello) || mv_name_fault(&hello->name) ||
	    hello->name.token != channel->base.name.token)
		return "it introduced itself wrongly";
	channel->base.name = hello->name;
	memcpy(channel->contact, hello->contact, sizeof(channel->contact));
	channel->flush_address = hello->flush_address;
	channel->flush_key = hello->flush_key;
	channel->greeted = true;
	mv_verbs_mark_plain(channel);
	mv_verbs_schedule(channel, MV_DUTY_DIAL);
	return NULL;
}

/* A lane keeps order, so a packet from the future means that a completion was lost. */
static void check_order(struct mv_verbs_channel *channel, uint32_t sequence, bool asked)
{
	if (!mv_precedes(channel->expected, sequence) ||
	    (channel->gap_at == channel->expected && !asked))
		return;
	channel->gap_at = channel->expected;
	channel->ack_flags |= MV_PACKET_GAP;
	mv_verbs_schedule(channel, MV_DUTY_ANSWER);
}

static MV_NOINLINE void review(struct mv_verbs_channel *channel)
{
	if (channel->expected - channel->told >= MV_ACK_AFTER)
		mv_verbs_schedule(channel, MV_DUTY_ACK);
	mv_ring_review(channel);
}

MV_INLINE void count_packet(struct mv_verbs_channel *channel)
{
	if (mv_unlikely(++channel->expected % REVIEW_EVERY == 0))
		review(channel);
	mv_verbs_start_timers(channel);
}

MV_INLINE const char *take_records(struct mv_verbs_channel *channel, const char *at,
				   const char *end)
{
	do {
		const struct mv_record *record = (const void *)at;
		size_t length = record->length;
		const char *fault;

		if (mv_unlikely(length < sizeof(*record) || length > (size_t)(end - at)))
			return "it sent a record that does not fit its packet";
		at += mv_round_up(length, sizeof(uint64_t));
		/* A reply to an earlier record must not acknowledge one that may yet be dropped. */
		if (at >= end)
			count_packet(channel);
		fault = mv_on_record(&channel->base, record, length);
		if (mv_unlikely(fault))
			return fault;
	} while (at < end);
	return NULL;
}

/* May end the channel, and then returns NULL. */
static const char *take_body(struct mv_verbs_channel *channel,
			     const struct mv_packet_header *header, size_t length)
{
	size_t body = length - sizeof(*header);

	if (header->mark & MV_PACKET_GAP)
		mv_verbs_rewind(channel);
	if (header->mark & MV_PACKET_ASK)
		mv_verbs_schedule(channel, MV_DUTY_ANSWER);
	if (!body || header->sequence != channel->expected) {
		check_order(channel, header->sequence, !body && (header->mark & MV_PACKET_ASK));
		return NULL;
	}
	if (!channel->greeted != !!(header->mark & MV_PACKET_HELLO))
		return "it did not introduce itself exactly once";
	if (!(header->mark & (MV_PACKET_HELLO | MV_PACKET_RING | MV_PACKET_BYE)))
		return take_records(channel, (const char *)(header + 1),
				    (const char *)header + length);
	count_packet(channel);
	if (header->mark & MV_PACKET_HELLO)
		return take_hello(channel, (const void *)(header + 1), body);
	if (header->mark & MV_PACKET_RING)
		return mv_ring_on_offer(channel, header + 1, body);
	mv_verbs_fail(&channel->base, FI_ESHUTDOWN, "it closed its endpoint");
	return NULL;
}

MV_INLINE void note_arrival(struct mv_verbs_channel *channel, const struct mv_port *port)
{
	channel->heard_on = (uint8_t)port->index;
	channel->silences = 0;
}

static MV_NOINLINE void take_packet(struct mv_verbs_channel *channel, const struct mv_port *port,
				    const struct mv_packet_header *header, size_t length)
{
	const char *fault = "it acked packets that we never sent";

	note_arrival(channel, port);
	if (take_ack(channel, header->ack))
		fault = take_body(channel, header, length);
	if (fault)
		mv_verbs_fail(&channel->base, FI_EIO, fault);
}

/* The short way of take_packet, for the next packet of records. False if it is another kind. */
MV_INLINE bool take_plain_packet(struct mv_verbs_channel *channel, const struct mv_port *port,
				 const struct mv_packet_header *header, size_t length)
{
	const char *fault;

	if (mv_unlikely(length <= sizeof(*header) || header->sequence != channel->expected ||
			!take_ack(channel, header->ack)))
		return false;
	note_arrival(channel, port);
	fault = take_records(channel, (const char *)(header + 1), (const char *)header + length);
	if (mv_unlikely(fault))
		mv_verbs_fail(&channel->base, FI_EIO, fault);
	return true;
}

union ring_packet {
	struct mv_packet_header header;
	uint64_t words[MV_RING_PACKET_MAX / sizeof(uint64_t)];
};

MV_INLINE struct mv_ring_slot *next_slot(const struct mv_ring *ring)
{
	return &ring->slots[ring->channel->expected % MV_RING_SLOTS];
}

MV_INLINE uint64_t seal_of(const struct mv_ring_slot *slot)
{
	return __atomic_load_n(&slot->seal, __ATOMIC_ACQUIRE);
}

/*
 * Moves the next packet out of its slot, which an ack may free while the packet is being read.
 * Returns its length, or 0 if it has not been written whole.
 */
MV_INLINE size_t empty_slot(const struct mv_ring *ring, union ring_packet *packet)
{
	struct mv_ring_slot *slot = next_slot(ring);
	uint64_t seal = seal_of(slot), digest = ring->channel->expected;
	size_t count = (seal & MV_SEAL_LENGTH) / sizeof(uint64_t),
	       length = count * sizeof(uint64_t);
	const uint64_t *words = slot->words + MV_COUNT(slot->words) - count;

	if (length < sizeof(packet->header))
		return 0;
	for (size_t i = 0; i < count; i++) {
		packet->words[i] = __atomic_load_n(&words[i], __ATOMIC_RELAXED);
		digest = mv_seal_add(digest, packet->words[i]);
	}
	if (mv_unlikely(mv_seal_end(digest, length) != seal))
		return 0;
	__atomic_store_n(&slot->seal, 0, __ATOMIC_RELEASE);
	return length;
}

/* False if there was no packet. One may end the channel, and its ring with it. */
static MV_NOINLINE bool take_slots(struct mv_ring *ring)
{
	struct mv_verbs_channel *channel = ring->channel;
	struct mv_verbs *verbs = channel->verbs;
	uint32_t id = channel->route.id;
	union ring_packet packet;
	unsigned taken = 0;
	size_t length;

	while ((length = empty_slot(ring, &packet))) {
		struct mv_port *port = ring->port;

		port->counts.packets_received++;
		verbs->counts.ring_packets++;
		if (mv_unlikely(packet.header.mark != channel->route.proof) ||
		    !take_plain_packet(channel, port, &packet.header, length))
			take_packet(channel, port, &packet.header, length);
		if (++taken == MV_RING_SLOTS || !mv_ids_find(&verbs->channels, id) ||
		    !(ring = channel->ring) || !seal_of(next_slot(ring)))
			break;
	}
	return taken;
}

bool mv_ring_poll(struct mv_ring *ring)
{
	return seal_of(next_slot(ring)) && take_slots(ring);
}

/* NULL for a packet of a session that is over, of which some may still be on their way. */
static struct mv_verbs_channel *sender_of(const struct mv_port *port,
					  const struct mv_packet_header *header)
{
	struct mv_verbs_channel *channel = mv_ids_find(&port->verbs->channels, header->id);

	return channel && (header->mark ^ channel->route.proof) <= MV_PACKET_FLAGS ? channel : NULL;
}

MV_NOINLINE void mv_verbs_receive(struct mv_port *port, const struct mv_packet_header *header,
				  size_t length)
{
	struct mv_verbs_channel *channel =
		length >= sizeof(*header) ? sender_of(port, header) : NULL;

	/* What was written before this was sent comes first. */
	if (channel && mv_ring_is_polled(channel->ring) && mv_ring_poll(channel->ring))
		channel = sender_of(port, header);
	if (channel)
		take_packet(channel, port, header, length);
}

MV_INLINE void take_arrival(struct mv_port *port, const struct mv_packet_header *header,
			    size_t length)
{
	struct mv_verbs_channel *channel = mv_ids_find(&port->verbs->channels, header->id);

	if (mv_unlikely(!channel || header->mark != channel->plain_mark) ||
	    !take_plain_packet(channel, port, header, length))
		mv_verbs_receive(port, header, length);
}

/* An external peer could guess another session's header, so its QP must be that session's. */
static MV_NOINLINE void take_external_arrival(struct mv_port *port,
					      const struct mv_packet_header *header,
					      const struct ibv_wc *completion)
{
	struct mv_verbs_channel *channel = sender_of(port, header);

	if (channel && mv_lane_receives_through(&channel->lanes[port->index], completion->qp_num))
		mv_verbs_receive(port, header, completion->byte_len);
}

MV_INLINE void take_arrivals(struct mv_port *port, int count)
{
	const struct ibv_wc *completion = port->completions;

	port->counts.packets_received += count;
	do {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		struct mv_slot *slot = (struct mv_slot *)(uintptr_t)completion->wr_id;

		if (mv_likely((completion->status | slot->is_external) == IBV_WC_SUCCESS))
			take_arrival(port, slot->header, completion->byte_len);
		else if (completion->status == IBV_WC_SUCCESS)
			take_external_arrival(port, slot->header, completion);
		mv_slot_recycle(slot);
		if (mv_unlikely(slot->srq->used_count >= slot->srq->batch))
			mv_srq_refill(slot->srq);
		completion++;
	} while (--count);
}

bool mv_port_poll_arrivals(struct mv_port *port)
{
	int count = ibv_poll_cq(port->arrivals, MV_POLL_BATCH, port->completions);

	if (count > 0)
		take_arrivals(port, count);
	return count > 0;
}
