#include "proto/receive.h"

#include <stdio.h>

#include "proto/unexpected.h"

#define RECEIVES_KEPT 8192
#define CANCELLED ((struct mv_outcome){FI_ECANCELED, "the receive was cancelled"})

void mv_mailbox_init(struct mv_mailbox *mailbox)
{
	*mailbox = (struct mv_mailbox){};
	mv_matcher_init(&mailbox->untagged);
	mv_matcher_init(&mailbox->tagged);
	mv_matcher_init(&mailbox->claims);
	mv_pool_init(&mailbox->receives, sizeof(struct mv_receive), RECEIVES_KEPT);
}

static void drop_posted(struct mv_matcher *matcher)
{
	for (struct mv_posted *next, *oldest = mv_matcher_next_posted(matcher, NULL); oldest;
	     oldest = next) {
		next = mv_matcher_next_posted(matcher, oldest);
		mv_matcher_unpost(matcher, oldest);
		free(mv_container_of(oldest, struct mv_receive, match));
	}
	mv_matcher_fini(matcher);
}

void mv_mailbox_fini(struct mv_mailbox *mailbox)
{
	drop_posted(&mailbox->untagged);
	drop_posted(&mailbox->tagged);
	mv_matcher_fini(&mailbox->claims);
	mv_pool_fini(&mailbox->receives);
}

struct mv_receive *mv_receive_share(struct mv_receive *whole, size_t length)
{
	struct mv_receive *share = mv_pool_get(&whole->mailbox->receives);
	struct iovec *rest = &whole->buffer.iov[0];

	if (!share)
		return NULL;
	*share = *whole;
	share->whole = whole;
	share->buffer.length = share->buffer.iov[0].iov_len = mv_min(length, rest->iov_len);
	if (share->buffer.length)
		rest->iov_base = (char *)rest->iov_base + share->buffer.length;
	rest->iov_len -= share->buffer.length;
	whole->shares++;
	if (rest->iov_len < mv_max(whole->mailbox->multi_minimum, 1)) {
		mv_receive_unpost(whole);
		whole->posted = false;
	}
	return share;
}

static void report_unmatched(const struct mv_receive *receive, const struct mv_sink *sink,
			     struct mv_outcome outcome)
{
	struct fi_cq_tagged_entry entry = {
		.op_context = receive->match.context,
		.flags = receive->flags & (MV_REPORTED_FLAGS | FI_MULTI_RECV),
		.tag = receive->match.tag,
	};

	mv_sink_fail(sink, &entry, outcome.error, 0, outcome.text, NULL);
}

void mv_receive_fail(struct mv_receive *receive, struct mv_outcome outcome)
{
	assert(!(receive->flags & FI_MULTI_RECV) || !receive->shares);
	mv_receive_unpost(receive);
	report_unmatched(receive, receive->sink, outcome);
	mv_pool_put(&receive->mailbox->receives, receive);
}

fi_addr_t mv_inbox_source(const struct mv_inbox *inbox, const struct mv_peer *peer)
{
	if (!inbox->source_caps)
		return FI_ADDR_NOTAVAIL;
	return peer->index != MV_NO_INDEX ? peer->index
					  : mv_book_find(inbox->proto->book, peer->name.token);
}

/* Returns the entry if a success was queued. */
static struct fi_cq_tagged_entry *report(const struct mv_receive *receive,
					 const struct mv_sink *sink, const struct mv_peer *peer,
					 const struct mv_label *label, struct mv_outcome outcome)
{
	const struct mv_inbox *inbox = &peer->proto->inboxes[label->inbox];
	size_t placed = outcome.error ? 0 : mv_min(label->length, receive->buffer.length);
	struct fi_cq_tagged_entry entry = mv_receive_entry(receive, label, placed), *queued = NULL;
	fi_addr_t source = mv_inbox_source(inbox, peer);
	uint64_t flags = receive->flags | (receive->sink ? 0 : inbox->forced);
	char text[128];

	if (outcome.error) {
		mv_sink_fail(sink, &entry, outcome.error, 0, outcome.text, NULL);
	} else if (placed < label->length) {
		snprintf(text, sizeof(text), "a message of %zu bytes met a receive of %zu",
			 label->length, placed);
		mv_sink_fail(sink, &entry, FI_ETRUNC, label->length - placed, text, NULL);
	} else if ((inbox->source_caps & FI_SOURCE_ERR) && source == FI_ADDR_NOTAVAIL) {
		mv_sink_fail(sink, &entry, FI_EADDRNOTAVAIL, 0,
			     "the sender is not in the address vector", &peer->name);
	} else {
		if ((flags & FI_COMPLETION) && sink->queue)
			*(queued = mv_queue_push(sink->queue, source)) = entry;
		mv_counter_count(sink->counter);
	}
	return queued;
}

/* Tells the user that nothing more will land in the buffer: on `last` if there is such an entry. */
static void report_release(const struct mv_receive *whole, const struct mv_sink *sink,
			   struct fi_cq_tagged_entry *last)
{
	if (whole->cancelled)
		report_unmatched(whole, sink, CANCELLED);
	else if (last)
		last->flags |= FI_MULTI_RECV;
	else if (sink->queue)
		*mv_queue_push(sink->queue, FI_ADDR_NOTAVAIL) = (struct fi_cq_tagged_entry){
			.op_context = whole->match.context, .flags = FI_MULTI_RECV};
}

void mv_receive_end(struct mv_receive *receive, struct mv_peer *peer, const struct mv_label *label,
		    struct mv_outcome outcome)
{
	struct mv_proto *proto = peer->proto;
	struct mv_receive *whole = receive->whole;
	const struct mv_sink *sink = receive->sink;
	struct fi_cq_tagged_entry *queued;

	/* A shared context outlives the endpoint, and its user still waits for the buffer. */
	if (!sink)
		sink = &proto->inboxes[label->inbox].receive;
	else if (proto->closing)
		sink = &mv_silence;
	queued = report(receive, sink, peer, label, outcome);
	mv_pool_put(&receive->mailbox->receives, receive);
	if (whole && !--whole->shares && !whole->posted) {
		report_release(whole, sink, queued);
		mv_pool_put(&whole->mailbox->receives, whole);
	}
}

static void on_received(struct mv_inbound *inbound, struct mv_outcome outcome)
{
	mv_receive_end(inbound->owner, inbound->peer, &inbound->label, outcome);
}

const struct mv_sink *mv_receive_sink(const struct mv_inbound *inbound)
{
	return inbound->finish == on_received ? ((struct mv_receive *)inbound->owner)->sink : NULL;
}

void mv_receive_bind(struct mv_receive *receive, struct mv_inbound *inbound, const void *head,
		     size_t head_length)
{
	inbound->owner = receive;
	mv_inbound_bind(inbound, &receive->buffer, on_received, head, head_length);
}

void mv_receive_cancel(struct mv_receive *receive, const struct mv_sink *sink)
{
	mv_receive_unpost(receive);
	if ((receive->flags & FI_MULTI_RECV) && receive->shares) {
		receive->posted = false;
		receive->cancelled = true;
	} else {
		report_unmatched(receive, receive->sink ? receive->sink : sink, CANCELLED);
		mv_pool_put(&receive->mailbox->receives, receive);
	}
}

bool mv_cancel(struct mv_mailbox *mailbox, void *context, const struct mv_sink *sink)
{
	struct mv_posted *posted = mv_matcher_find_context(&mailbox->tagged, context);

	if (!posted)
		posted = mv_matcher_find_context(&mailbox->untagged, context);
	if (posted)
		mv_receive_cancel(mv_container_of(posted, struct mv_receive, match), sink);
	return posted;
}
