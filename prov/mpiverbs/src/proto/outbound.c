#include "proto/outbound.h"

#include "proto/backlog.h"

/* What travels with a request whose rest the peer will fetch: more would only delay the fetch. */
#define KEYED_HEAD 256

struct mv_outbound *mv_outbound_create(struct mv_peer *peer)
{
	struct mv_outbound *outbound = mv_pool_get(&peer->proto->outbounds);

	if (!outbound)
		return NULL;
	mv_list_append(&peer->outbounds, &outbound->member);
	mv_list_init(&outbound->send);
	mv_list_init(&outbound->stream);
	outbound->use.link_count = 0;
	outbound->peer = peer;
	outbound->report = (struct mv_report){};
	outbound->sent = outbound->pulled = 0;
	outbound->pushed = SIZE_MAX;
	outbound->id = 0;
	outbound->aborted = false;
	outbound->exposure = outbound->owned = NULL;
	peer->channel->awaited++;
	return outbound;
}

static void conceal(struct mv_outbound *outbound)
{
	if (outbound->exposure)
		mv_channel_conceal(outbound->peer->channel, outbound->exposure);
	outbound->exposure = NULL;
}

void mv_outbound_discard(struct mv_outbound *outbound)
{
	struct mv_peer *peer = outbound->peer;

	conceal(outbound);
	if (outbound->id)
		mv_ids_remove(&peer->proto->offers, outbound->id);
	if (outbound->owned)
		free(outbound->owned);
	mv_list_unlink(&outbound->member);
	mv_list_unlink(&outbound->send);
	mv_list_unlink(&outbound->stream);
	mv_window_detach(&outbound->use);
	peer->channel->awaited--;
	mv_pool_put(&peer->proto->outbounds, outbound);
}

static void finish(struct mv_outbound *outbound, struct mv_outcome outcome)
{
	if (outbound->report.sink)
		mv_operation_end(outbound->peer, outbound->report, outcome);
	else if (!outcome.error && !outbound->aborted && outbound->use.link_count)
		mv_window_count_read(outbound->peer->proto, &outbound->use);
	mv_outbound_discard(outbound);
}

bool mv_outbound_offer(struct mv_outbound *outbound, struct mv_offer *offer, size_t budget,
		       bool confirmed)
{
	struct mv_channel *channel = outbound->peer->channel;
	size_t length = outbound->from.length;

	*offer = (struct mv_offer){.length = length};
	if (length > budget || confirmed) {
		outbound->id = offer->id = mv_ids_add(&outbound->peer->proto->offers, outbound);
		if (!outbound->id)
			return false;
	}
	if (length > budget && outbound->from.count == 1)
		outbound->exposure = mv_channel_expose(channel, outbound->from.iov[0].iov_base,
						       length, &offer->key);
	outbound->pushed = mv_min(length, outbound->exposure ? mv_min(budget, KEYED_HEAD) : budget);
	offer->pushed = (uint32_t)outbound->pushed;
	return true;
}

static bool must_land(const struct mv_outbound *outbound)
{
	const struct mv_peer *peer = outbound->peer;
	uint64_t flags = outbound->report.flags;

	/* A success is not reported before the peer is known to exist. */
	return (flags & peer->slow_flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)) ||
	       (!peer->channel->ready && outbound->report.sink &&
		((flags & FI_COMPLETION) || outbound->report.sink->counter));
}

/* A send that does not wait for the receiver's DONE. */
static bool completes_locally(const struct mv_outbound *outbound)
{
	return !outbound->id && (outbound->report.flags & FI_SEND);
}

static bool write_record(struct mv_outbound *outbound, const void *header, size_t header_size,
			 size_t end, bool more)
{
	struct mv_channel *channel = outbound->peer->channel;
	size_t left = end - outbound->sent;
	bool whole = !outbound->sent && outbound->from.length <= MV_RECORD_PAYLOAD;
	size_t part = whole ? left : mv_channel_part(channel, header_size, left);
	/* A flush that follows can then share the record's completion. */
	bool flush_follows = !outbound->id && must_land(outbound);
	struct mv_record *record =
		mv_channel_reserve(channel, header_size + part, more || flush_follows);

	if (!record)
		return false;
	memcpy(record, header, header_size);
	if (part == left && completes_locally(outbound))
		record->flags |= flush_follows ? MV_RECORD_ENDS_FLUSHED_SEND : MV_RECORD_ENDS_SEND;
	mv_gather(channel, (char *)record + header_size, outbound->from.iov, outbound->from.count,
		  outbound->sent, part);
	mv_channel_commit(channel, record, header_size + part);
	outbound->sent += part;
	return true;
}

static bool write_header(struct mv_outbound *outbound, bool more)
{
	if (!write_record(outbound, &outbound->header, outbound->header_size,
			  outbound->aborted ? 0 : outbound->pushed, more))
		return false;
	outbound->header_size = 0;
	return true;
}

/* True once the payload has been sent up to `end`. */
static bool write_data(struct mv_outbound *outbound, size_t end)
{
	struct mv_record header = {.type = MV_RECORD_DATA};

	if (outbound->aborted && outbound->sent < end) {
		header.flags = MV_RECORD_ABORTED;
		if (!write_record(outbound, &header, sizeof(header), outbound->sent, false))
			return false;
		outbound->sent = end;
	}
	while (outbound->sent < end)
		if (!write_record(outbound, &header, sizeof(header), end, false))
			return false;
	return true;
}

static void on_landed(struct mv_bulk *flush, bool succeeded)
{
	/* A flush fails only with its channel, whose report then says why. */
	if (succeeded)
		finish(mv_container_of(flush, struct mv_outbound, flush), MV_SUCCESS);
}

static void on_pushed(struct mv_outbound *outbound)
{
	if (outbound->id)
		return;
	if (must_land(outbound)) {
		outbound->flush.done = on_landed;
		mv_channel_flush(outbound->peer->channel, &outbound->flush);
	} else {
		finish(outbound, MV_SUCCESS);
	}
}

int mv_outbound_start(struct mv_outbound *outbound, uint64_t flags)
{
	struct mv_peer *peer = outbound->peer;
	bool begun;

	outbound->pushed = mv_min(outbound->pushed, outbound->from.length);
	begun = mv_list_empty(&peer->sends) && write_header(outbound, flags & FI_MORE);
	if (!begun && (flags & FI_INJECT)) {
		mv_outbound_discard(outbound);
		return -FI_EAGAIN;
	}
	if (outbound->report.sink)
		mv_operation_begin(peer);
	if (begun && write_data(outbound, outbound->pushed))
		on_pushed(outbound);
	else
		mv_list_append(&peer->sends, &outbound->send);
	return 0;
}

bool mv_outbound_abort(struct mv_outbound *outbound)
{
	if (outbound->exposure && !outbound->header_size && !outbound->pulled &&
	    !mv_channel_conceals_at_once(outbound->peer->channel))
		return false;
	outbound->header.long_answer.offer.key.valid = 0;
	outbound->aborted = true;
	conceal(outbound);
	return true;
}

/* DATA records name no transfer, so no stream may start while a push is unfinished. */
void mv_outbound_resume(struct mv_peer *peer)
{
	while (!mv_list_empty(&peer->sends)) {
		struct mv_outbound *first = mv_list_first(&peer->sends, struct mv_outbound, send);

		if ((first->header_size && !write_header(first, false)) ||
		    !write_data(first, first->pushed))
			return;
		mv_list_pop(&peer->sends);
		on_pushed(first);
	}
	mv_backlog_schedule(peer);
	while (!mv_list_empty(&peer->streams)) {
		struct mv_outbound *first =
			mv_list_first(&peer->streams, struct mv_outbound, stream);

		if (!write_data(first, first->pulled))
			return;
		mv_list_pop(&peer->streams);
	}
}

static struct mv_outbound *find(struct mv_peer *peer, uint32_t id)
{
	struct mv_outbound *outbound = mv_ids_find(&peer->proto->offers, id);

	return outbound && outbound->peer == peer && !outbound->header_size ? outbound : NULL;
}

const char *mv_outbound_on_pull(struct mv_peer *peer, const struct mv_wire_control *control)
{
	struct mv_outbound *outbound = find(peer, control->id);

	if (!outbound || outbound->pulled || control->amount <= outbound->pushed ||
	    control->amount > outbound->from.length)
		return "it asked for data that we had not offered";
	outbound->pulled = control->amount;
	mv_list_append(&peer->streams, &outbound->stream);
	mv_outbound_resume(peer);
	return NULL;
}

const char *mv_outbound_on_done(struct mv_peer *peer, const struct mv_wire_control *control)
{
	struct mv_outbound *outbound = find(peer, control->id);
	char text[MV_REFUSAL_TEXT_SIZE];

	if (!outbound || !mv_list_empty(&outbound->send) || !mv_list_empty(&outbound->stream))
		return "it ended a transfer that was not waiting for that";
	finish(outbound, mv_peer_refusal(peer, control->error, text));
	return NULL;
}

size_t mv_outbound_count_flushing(struct mv_peer *peer)
{
	size_t count = 0;

	mv_list_each(&peer->outbounds, struct mv_outbound, member, outbound)
		count += completes_locally(outbound) && mv_list_empty(&outbound->send);
	return count;
}

void mv_outbound_fail_all(struct mv_peer *peer, struct mv_outcome outcome)
{
	mv_list_each(&peer->outbounds, struct mv_outbound, member, outbound)
		finish(outbound, outcome);
	mv_backlog_fail_all(peer, outcome);
}
