#include "proto/inbound.h"

#include <stdio.h>

#include "base/settings.h"
#include "proto/unexpected.h"

const char *mv_inbound_create(struct mv_peer *peer, const struct mv_offer *offer, size_t head,
			      struct mv_inbound **result)
{
	struct mv_inbound *inbound;

	if (peer->filling)
		return "it began a transfer in the middle of another";
	if (head > offer->pushed || offer->pushed > mv_min(offer->length, MV_EAGER_LIMIT_MAX) ||
	    (!offer->id && offer->pushed != offer->length))
		return "it sent an offer whose lengths disagree";
	inbound = mv_pool_get(&peer->proto->inbounds);
	if (!inbound)
		return MV_NO_MEMORY;
	mv_list_append(&peer->inbounds, &inbound->member);
	mv_list_init(&inbound->pull);
	inbound->use.link_count = 0;
	inbound->peer = peer;
	inbound->offer = *offer;
	inbound->received = inbound->pulled = 0;
	inbound->stash = NULL;
	inbound->fetching = false;
	inbound->refusal = MV_REFUSAL_NONE;
	inbound->finish = NULL;
	if (offer->pushed)
		peer->filling = inbound;
	*result = inbound;
	return NULL;
}

static void destroy(struct mv_inbound *inbound)
{
	if (inbound->peer->filling == inbound)
		inbound->peer->filling = NULL;
	mv_list_unlink(&inbound->member);
	mv_list_unlink(&inbound->pull);
	mv_window_detach(&inbound->use);
	mv_pool_put(&inbound->peer->proto->inbounds, inbound);
}

bool mv_inbound_stash(struct mv_inbound *inbound)
{
	return !inbound->offer.pushed || (inbound->stash = mv_unexpected_allocate(
						  inbound->peer->proto, inbound->offer.pushed));
}

static void end(struct mv_inbound *inbound, struct mv_outcome outcome)
{
	if (inbound->peer->channel)
		inbound->peer->channel->awaited--;
	inbound->finish(inbound, outcome);
	destroy(inbound);
}

static void end_if_whole(struct mv_inbound *inbound)
{
	char text[MV_REFUSAL_TEXT_SIZE];

	if (!inbound->finish || inbound->fetching ||
	    inbound->received < mv_max(inbound->offer.pushed, inbound->pulled))
		return;
	if (inbound->offer.id)
		mv_peer_reply(inbound->peer, MV_RECORD_DONE, inbound->offer.id, inbound->refusal,
			      0);
	end(inbound, mv_peer_refusal(inbound->peer, inbound->refusal, text));
}

static size_t wanted(const struct mv_inbound *inbound)
{
	return mv_min(inbound->offer.length, inbound->to.length);
}

static void pull(struct mv_inbound *inbound)
{
	struct mv_peer *peer = inbound->peer;

	inbound->pulled = wanted(inbound);
	peer->proto->counts.copied++;
	mv_list_append(&peer->pulls, &inbound->pull);
	mv_peer_reply(peer, MV_RECORD_PULL, inbound->offer.id, MV_REFUSAL_NONE, inbound->pulled);
}

static void on_fetched(struct mv_bulk *bulk, bool succeeded)
{
	struct mv_inbound *inbound = mv_container_of(bulk, struct mv_inbound, bulk);

	inbound->fetching = false;
	if (succeeded) {
		inbound->peer->proto->counts.fetched++;
		end_if_whole(inbound);
	} else {
		pull(inbound);
	}
}

static bool fetch(struct mv_inbound *inbound)
{
	size_t pushed = inbound->offer.pushed;

	if (!inbound->offer.key.valid || inbound->to.count != 1)
		return false;
	inbound->bulk = (struct mv_bulk){
		.local = (char *)inbound->to.iov[0].iov_base + pushed,
		.length = wanted(inbound) - pushed,
		.key = inbound->offer.key,
		.offset = pushed,
		.done = on_fetched,
	};
	inbound->fetching = mv_channel_fetch(inbound->peer->channel, &inbound->bulk);
	return inbound->fetching;
}

/* The session ended while the offer waited for a buffer: only what was pushed is to be had. */
static void end_orphan(struct mv_inbound *inbound)
{
	char name[MV_NAME_TEXT_SIZE], text[MV_REFUSAL_TEXT_SIZE];

	snprintf(text, sizeof(text), "peer %s went away before its message was received",
		 mv_name_text(&inbound->peer->name, name));
	end(inbound, inbound->received >= wanted(inbound)
			     ? MV_SUCCESS
			     : (struct mv_outcome){FI_ECONNRESET, text});
}

void mv_inbound_bind(struct mv_inbound *inbound, const struct mv_buffer *to,
		     void (*finish)(struct mv_inbound *, struct mv_outcome), const void *head,
		     size_t head_length)
{
	struct mv_channel *channel = inbound->peer->channel;

	inbound->to = to ? *to : (struct mv_buffer){};
	inbound->finish = finish;
	if (channel) {
		mv_channel_await(channel);
		if (wanted(inbound) > inbound->offer.pushed && !fetch(inbound))
			pull(inbound);
	}
	if (inbound->stash) {
		mv_scatter(&inbound->to, 0, inbound->stash, inbound->received);
		mv_arena_free(&inbound->peer->proto->held.arena, inbound->stash);
	}
	if (channel)
		mv_inbound_feed(inbound, head, head_length);
	else
		end_orphan(inbound);
}

static void forget([[maybe_unused]] struct mv_inbound *inbound,
		   [[maybe_unused]] struct mv_outcome outcome)
{
}

void mv_inbound_drop(struct mv_inbound *inbound, enum mv_refusal refusal, size_t head_length)
{
	inbound->refusal = refusal;
	mv_inbound_bind(inbound, NULL, forget, NULL, head_length);
}

void mv_inbound_abort(struct mv_inbound *inbound)
{
	assert(!inbound->fetching);
	inbound->to = (struct mv_buffer){};
	inbound->refusal = MV_REFUSAL_CLOSED;
}

static void place(struct mv_inbound *inbound, const void *bytes, size_t length)
{
	/* What a fetch brings is the link's to see to. */
	size_t copied = mv_max(inbound->offer.pushed, inbound->pulled);

	if (inbound->to.count == 1)
		mv_prefault(&inbound->peer->proto->link.prefaulter, inbound->to.iov[0].iov_base,
			    mv_min(copied, inbound->to.length), inbound->received, length);
	mv_scatter(&inbound->to, inbound->received, bytes, length);
}

void mv_inbound_feed(struct mv_inbound *inbound, const void *bytes, size_t length)
{
	/* A dropped transfer's head has a length and no bytes. */
	if (bytes && inbound->finish)
		place(inbound, bytes, length);
	else if (bytes && length)
		memcpy(inbound->stash + inbound->received, bytes, length);
	inbound->received += length;
	if (inbound->peer->filling == inbound && inbound->received == inbound->offer.pushed)
		inbound->peer->filling = NULL;
	end_if_whole(inbound);
}

const char *mv_inbound_on_data(struct mv_peer *peer, const void *bytes, size_t length, bool aborted)
{
	struct mv_inbound *inbound = peer->filling;
	size_t left;

	if (!inbound && mv_list_empty(&peer->pulls))
		return "it sent data that nothing was waiting for";
	if (!inbound)
		inbound = mv_list_first(&peer->pulls, struct mv_inbound, pull);
	left = (peer->filling ? inbound->offer.pushed : inbound->pulled) - inbound->received;
	if (length > left || (aborted && !inbound->finish))
		return "it sent data that does not fit its offer";
	if (aborted) {
		inbound->refusal = MV_REFUSAL_CLOSED;
		inbound->received += left;
		length = 0;
	}
	mv_inbound_feed(inbound, bytes, length);
	return NULL;
}

void mv_inbound_fail_all(struct mv_peer *peer, struct mv_outcome outcome)
{
	peer->filling = NULL;
	mv_list_each(&peer->inbounds, struct mv_inbound, member, inbound) {
		mv_list_leave(&inbound->member);
		if (inbound->finish)
			end(inbound, outcome);
	}
}
