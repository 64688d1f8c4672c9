/* Sending a message. */
#ifndef MV_PROTO_SEND_H
#define MV_PROTO_SEND_H

#include "proto/peer.h"

MV_INLINE struct mv_record mv_record_for(enum mv_record_type type,
					 const struct mv_transmit *transmit)
{
	return (struct mv_record){
		.type = type,
		.flags = (transmit->flags & FI_TAGGED ? MV_RECORD_TAGGED : 0) |
			 (transmit->flags & FI_REMOTE_CQ_DATA ? MV_RECORD_HAS_DATA : 0),
		.context = transmit->inbox,
	};
}

/* Starts a send that nothing is queued ahead of. -FI_EAGAIN: no credit, or no space to inject. */
int mv_send_start(struct mv_peer *peer, const struct mv_transmit *transmit);

MV_NOINLINE int mv_send_slowly(struct mv_proto *proto, const struct mv_transmit *transmit);

/* With credit and room, a message that one record can hold completes on the spot. */
MV_INLINE bool mv_send_whole(struct mv_proto *proto, struct mv_peer *peer,
			     const struct mv_transmit *transmit)
{
	size_t size = sizeof(struct mv_wire_envelope) + transmit->length;
	size_t charge = MV_MESSAGE_CHARGE + transmit->length;
	struct mv_wire_envelope *envelope;
	struct mv_channel *channel;

	if (mv_unlikely(charge > peer->credit || (transmit->flags & peer->slow_flags) ||
			!mv_list_empty(&peer->sends)))
		return false;
	channel = peer->channel;
	if (mv_unlikely(!channel->ready))
		return false;
	envelope = (void *)mv_channel_reserve(channel, size, transmit->flags & FI_MORE);
	if (mv_unlikely(!envelope))
		return false;
	mv_gather(channel, envelope + 1, transmit->iov, transmit->count, 0, transmit->length);
	/* Last, because a reader that polls this line would take it back between the stores. */
	envelope->record = mv_record_for(MV_RECORD_MESSAGE, transmit);
	envelope->record.flags |= MV_RECORD_ENDS_SEND;
	envelope->tag = transmit->tag;
	envelope->data = transmit->data;
	mv_channel_commit(channel, &envelope->record, size);
	peer->credit -= charge;
	proto->counts.sent++;
	mv_report_success(mv_report_of(transmit));
	return true;
}

/* For a short message to a known peer. */
MV_INLINE bool mv_send_at_once(struct mv_proto *proto, const struct mv_transmit *transmit)
{
	struct mv_peer *peer = mv_likely(transmit->index < proto->peer_slots)
				       ? proto->peers[transmit->index]
				       : NULL;

	return mv_likely(peer && transmit->length <= peer->short_limit) &&
	       mv_send_whole(proto, peer, transmit);
}

MV_INLINE int mv_send(struct mv_proto *proto, const struct mv_transmit *transmit)
{
	struct mv_transmit copy;
	struct iovec first;

	if (mv_likely(mv_send_at_once(proto, transmit)))
		return 0;
	/* Only copies escape, so the caller's request can stay in registers on the short path. */
	copy = *transmit;
	if (copy.count == 1) {
		first = *transmit->iov;
		copy.iov = &first;
	}
	return mv_send_slowly(proto, &copy);
}

#endif
