#include "proto/send.h"

#include "proto/backlog.h"
#include "proto/credit.h"
#include "proto/outbound.h"

/* The most bytes of a multi-record message that are sent before it is matched. */
static size_t get_eager_length(struct mv_peer *peer, const struct mv_transmit *transmit)
{
	return (transmit->flags & FI_INJECT) ||
			       transmit->length <= mv_channel_push_limit(peer->channel)
		       ? transmit->length
		       : peer->channel->eager_limit;
}

static bool goes_short(const struct mv_peer *peer, const struct mv_transmit *transmit)
{
	return !(transmit->flags & FI_MATCH_COMPLETE) &&
	       ((transmit->flags & FI_INJECT) || transmit->length <= peer->short_limit);
}

/* In a stream, shared memory takes records that are longer than a short message. */
static bool fits_one_part(struct mv_peer *peer, size_t length)
{
	return length > peer->short_limit && length <= peer->channel->eager_limit &&
	       length == mv_channel_part(peer->channel, sizeof(struct mv_wire_envelope), length);
}

/* Turns the header into that of a message with an offer. False without memory. */
static bool describe_long(struct mv_outbound *outbound, const struct mv_transmit *transmit,
			  size_t eager_length)
{
	outbound->header.record.type = MV_RECORD_LONG_MESSAGE;
	outbound->header_size = sizeof(struct mv_wire_long);
	return mv_outbound_offer(outbound, &outbound->header.long_message.offer, eager_length,
				 transmit->flags & FI_MATCH_COMPLETE);
}

int mv_send_start(struct mv_peer *peer, const struct mv_transmit *transmit)
{
	bool is_short = goes_short(peer, transmit), rendezvous;
	size_t header_charge = is_short ? MV_MESSAGE_CHARGE : MV_LONG_CHARGE;
	size_t eager_length = is_short ? transmit->length : get_eager_length(peer, transmit);
	struct mv_outbound *outbound;
	int error;

	if (header_charge + eager_length > peer->credit)
		return mv_credit_request(peer);
	outbound = mv_outbound_create(peer);
	if (!outbound)
		return -FI_ENOMEM;
	outbound->report = mv_report_of(transmit);
	mv_buffer_set(&outbound->from, transmit->iov, transmit->count, transmit->length);
	outbound->header.envelope = (struct mv_wire_envelope){
		mv_record_for(MV_RECORD_MESSAGE, transmit), transmit->tag, transmit->data};
	outbound->header_size = sizeof(struct mv_wire_envelope);
	if (!is_short && !describe_long(outbound, transmit, eager_length)) {
		mv_outbound_discard(outbound);
		return -FI_ENOMEM;
	}
	eager_length = mv_min(eager_length, outbound->pushed);
	rendezvous = eager_length < transmit->length;
	error = mv_outbound_start(outbound, transmit->flags);
	if (error)
		return error;
	peer->credit -= header_charge + eager_length;
	peer->proto->counts.sent++;
	peer->proto->counts.rendezvous += rendezvous;
	return 0;
}

int mv_send_slowly(struct mv_proto *proto, const struct mv_transmit *transmit)
{
	struct mv_peer *peer;
	int error = mv_peer_for(proto, transmit, &peer);

	if (error || !peer)
		return error;
	if (fits_one_part(peer, transmit->length) && mv_send_whole(proto, peer, transmit))
		return 0;
	if (!mv_backlog_is_fenced(peer, transmit->flags)) {
		error = mv_list_empty(&peer->backlog) ? mv_send_start(peer, transmit) : -FI_EAGAIN;
		/*
		 * An inject has no completion to wait for, so -FI_EAGAIN is all that keeps a sender
		 * from copying without bound ahead of a slow receiver. Progress alone clears it.
		 */
		if (error != -FI_EAGAIN || (transmit->flags & FI_INJECT))
			return error;
	}
	return mv_backlog_append(peer, &(struct mv_atomic_request){.operand = *transmit});
}
