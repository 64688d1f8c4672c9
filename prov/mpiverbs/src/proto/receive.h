/* Posted receives, and how they complete. */
#ifndef MV_PROTO_RECEIVE_H
#define MV_PROTO_RECEIVE_H

#include "proto/inbound.h"

struct mv_receive {
	struct mv_posted match;
	uint64_t flags;
	const struct mv_sink *sink;
	struct mv_mailbox *mailbox;
	/* Under FI_MULTI_RECV each message takes a share of the buffer, as a receive of its own. */
	struct mv_receive *whole;
	struct mv_buffer buffer; /* of a whole: what is left */
	/* Only in a whole. */
	size_t shares;
	bool posted, cancelled;
};

MV_INLINE struct mv_matcher *mv_mailbox_matcher(struct mv_mailbox *mailbox, bool tagged)
{
	return tagged ? &mailbox->tagged : &mailbox->untagged;
}

/* NULL without memory. */
MV_INLINE struct mv_receive *mv_receive_create(struct mv_mailbox *mailbox,
					       const struct mv_receive_request *request)
{
	struct mv_receive *receive = mv_pool_get(&mailbox->receives);

	if (mv_unlikely(!receive))
		return NULL;
	receive->match.tag = request->tag;
	receive->match.ignore = request->ignore;
	receive->match.source = request->source;
	receive->match.context = request->context;
	receive->flags = request->flags;
	receive->sink = request->sink;
	receive->mailbox = mailbox;
	receive->whole = NULL;
	mv_buffer_set(&receive->buffer, request->iov, request->count, request->length);
	return receive;
}

/* In unexpected.c: gives a new receive the message that was waiting for it. */
void mv_receive_waiting(struct mv_receive *receive, struct mv_arrived *arrived);
/* Likewise: gives a new FI_MULTI_RECV buffer all that it can hold, and posts the rest of it. */
void mv_receive_many(struct mv_receive *whole);

MV_INLINE int mv_receive(struct mv_mailbox *mailbox, const struct mv_receive_request *request)
{
	struct mv_matcher *matcher = mv_mailbox_matcher(mailbox, request->flags & FI_TAGGED);
	struct mv_receive *receive;
	struct mv_arrived *arrived;

	receive = mv_receive_create(mailbox, request);
	if (mv_unlikely(!receive))
		return -FI_ENOMEM;
	if (mv_unlikely(request->flags & FI_MULTI_RECV)) {
		mv_receive_many(receive);
		return 0;
	}
	arrived = mv_matcher_find_arrived(matcher, request->tag, request->ignore, request->source);
	if (arrived)
		mv_receive_waiting(receive, arrived);
	else
		mv_matcher_post(matcher, &receive->match);
	return 0;
}

/* Whether a tagged receive needs no more than mv_receive_at_once, which makes no call. */
MV_INLINE bool mv_mailbox_is_clear(struct mv_mailbox *mailbox)
{
	return !mv_matcher_next_arrived(&mailbox->tagged, NULL) && mailbox->receives.spare;
}

MV_INLINE void mv_receive_at_once(struct mv_mailbox *mailbox,
				  const struct mv_receive_request *request)
{
	mv_matcher_post(&mailbox->tagged, &mv_receive_create(mailbox, request)->match);
}

/* The calls below are for proto/ itself. */

MV_INLINE void mv_receive_unpost(struct mv_receive *receive)
{
	struct mv_mailbox *mailbox = receive->mailbox;

	mv_matcher_unpost(mv_mailbox_matcher(mailbox, receive->flags & FI_TAGGED), &receive->match);
}

/* Cancels a posted receive. `sink` serves one that has none. */
void mv_receive_cancel(struct mv_receive *receive, const struct mv_sink *sink);

/* Ends a posted receive that has its own sink, and no message under way. */
void mv_receive_fail(struct mv_receive *receive, struct mv_outcome outcome);

/* Cuts a share off a posted FI_MULTI_RECV buffer, which may use it up. NULL without memory. */
struct mv_receive *mv_receive_share(struct mv_receive *whole, size_t length);

MV_INLINE struct fi_cq_tagged_entry mv_receive_entry(const struct mv_receive *receive,
						     const struct mv_label *label, size_t length)
{
	return (struct fi_cq_tagged_entry){
		.op_context = receive->match.context,
		.flags = (receive->flags & MV_REPORTED_FLAGS) |
			 (label->flags & MV_RECORD_HAS_DATA ? FI_REMOTE_CQ_DATA : 0),
		.len = length,
		.buf = receive->buffer.iov[0].iov_base,
		.data = label->data,
		.tag = label->tag,
	};
}

/* Reports and frees a receive whose buffer holds what it will ever hold of the message. */
void mv_receive_end(struct mv_receive *receive, struct mv_peer *peer, const struct mv_label *label,
		    struct mv_outcome outcome);

/* Copies a short message in, and ends the receive. */
MV_INLINE void mv_receive_fill(struct mv_receive *receive, struct mv_peer *peer,
			       const struct mv_inbox *inbox, struct mv_label label,
			       const void *payload)
{
	const struct mv_sink *sink = receive->sink;

	mv_scatter(&receive->buffer, 0, payload, label.length);
	if (mv_unlikely(!sink || receive->whole || inbox->source_caps ||
			label.length > receive->buffer.length)) {
		struct mv_label copy = label;

		mv_receive_end(receive, peer, &copy, MV_SUCCESS);
		return;
	}
	if (mv_likely((receive->flags & FI_COMPLETION) && sink->queue))
		*mv_queue_push(sink->queue, FI_ADDR_NOTAVAIL) =
			mv_receive_entry(receive, &label, label.length);
	mv_counter_count(sink->counter);
	mv_pool_put(&receive->mailbox->receives, receive);
}

/* Lets a long message flow into the receive. `head` is as in mv_inbound_bind. */
void mv_receive_bind(struct mv_receive *receive, struct mv_inbound *inbound, const void *head,
		     size_t head_length);

/* That of the receive which the inbound fills. NULL if it fills none, or a shared context's. */
const struct mv_sink *mv_receive_sink(const struct mv_inbound *inbound);

/* The sender's index, where the inbox asked for FI_SOURCE. */
fi_addr_t mv_inbox_source(const struct mv_inbox *inbox, const struct mv_peer *peer);

#endif
