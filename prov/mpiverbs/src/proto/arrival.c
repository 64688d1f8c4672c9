/* Each record that a link delivers: checks its size, matches messages, and hands on the rest. */
#include "base/log.h"
#include "proto/credit.h"
#include "proto/loss.h"
#include "proto/outbound.h"
#include "proto/query.h"
#include "proto/target.h"
#include "proto/unexpected.h"

#define TOO_SHORT "it sent a record that is too short for its type"

MV_INLINE struct mv_label label_of(struct mv_record header, const struct mv_wire_envelope *envelope,
				   size_t length)
{
	return (struct mv_label){envelope->tag, envelope->data, length, header.context,
				 header.flags};
}

MV_INLINE struct mv_mailbox *mailbox_of(const struct mv_proto *proto, uint16_t inbox)
{
	return mv_likely(inbox < proto->inbox_count) ? proto->inboxes[inbox].mailbox : NULL;
}

/* Takes the oldest matching receive, or leaves NULL. False without memory. */
MV_INLINE bool match(struct mv_mailbox *mailbox, const struct mv_peer *peer,
		     const struct mv_label *label, struct mv_receive **receive)
{
	struct mv_matcher *matcher = mv_mailbox_matcher(mailbox, label->flags & MV_RECORD_TAGGED);
	struct mv_posted *posted = mv_matcher_find_posted(matcher, label->tag, peer->name.token);

	*receive = NULL;
	if (!posted)
		return true;
	*receive = mv_container_of(posted, struct mv_receive, match);
	if (mv_unlikely((*receive)->flags & FI_MULTI_RECV))
		return (*receive = mv_receive_share(*receive, label->length));
	mv_matcher_unpost(matcher, posted);
	return true;
}

static MV_NOINLINE void drop(struct mv_peer *peer, uint16_t inbox, size_t charge)
{
	if (!peer->proto->closing)
		mv_warn("dropped a message for receive context %u, which takes none", inbox);
	mv_credit_free(peer, charge);
}

static MV_NOINLINE const char *on_message(struct mv_peer *peer, struct mv_record header,
					  const struct mv_wire_envelope *envelope, size_t length)
{
	struct mv_label label = label_of(header, envelope, length - sizeof(*envelope));
	struct mv_proto *proto = peer->proto;
	struct mv_mailbox *mailbox = mailbox_of(proto, label.inbox);
	struct mv_receive *receive;

	if (mv_unlikely(!mailbox)) {
		drop(peer, label.inbox, MV_MESSAGE_CHARGE + label.length);
		return NULL;
	}
	proto->counts.received++;
	if (!match(mailbox, peer, &label, &receive))
		return MV_NO_MEMORY;
	if (!receive) {
		struct mv_label copy = label;

		return mv_unexpected_keep(peer, mailbox, &copy, envelope + 1, NULL)
			       ? mv_credit_check(peer)
			       : MV_NO_MEMORY;
	}
	mv_receive_fill(receive, peer, &proto->inboxes[label.inbox], label, envelope + 1);
	mv_credit_free(peer, MV_MESSAGE_CHARGE + label.length);
	return NULL;
}

MV_INLINE const char *deliver(struct mv_peer *peer, void *to, const void *from, size_t length)
{
	mv_copy(to, from, length);
	mv_credit_free(peer, MV_MESSAGE_CHARGE + length);
	return NULL;
}

static MV_NOINLINE const char *deliver_by_call(struct mv_peer *peer, void *to, const void *from,
					       size_t length)
{
	return deliver(peer, to, from, length);
}

/*
 * The short way of on_message: the oldest receive is a plain one and fits, and a reader waits for
 * its entry. It makes calls only as its last step, so it saves no registers.
 */
MV_INLINE const char *on_tagged_message(struct mv_peer *peer, struct mv_record header,
					const struct mv_wire_envelope *envelope, size_t length)
{
	struct mv_mailbox *mailbox = mailbox_of(peer->proto, 0);
	struct mv_posted *oldest = mailbox ? mv_matcher_next_posted(&mailbox->tagged, NULL) : NULL;
	struct mv_label label = label_of(header, envelope, length - sizeof(*envelope));
	struct mv_receive *receive;
	void *to;

	if (mv_unlikely(!oldest || oldest->indexes ||
			!mv_posted_fits(oldest, label.tag, peer->name.token)))
		return on_message(peer, header, envelope, length);
	receive = mv_container_of(oldest, struct mv_receive, match);
	if (mv_unlikely(!(receive->flags & MV_PLAIN_RECEIVE) ||
			label.length > receive->buffer.length || !mailbox->receives.room ||
			!mv_queue_is_direct(receive->sink->queue)))
		return on_message(peer, header, envelope, length);
	mv_matcher_unpost(&mailbox->tagged, oldest);
	*receive->sink->queue->direct++ = mv_receive_entry(receive, &label, label.length);
	to = receive->buffer.iov[0].iov_base;
	mv_pool_keep(&mailbox->receives, receive);
	peer->proto->counts.received++;
	if (mv_copy_needs_call(label.length))
		return deliver_by_call(peer, to, envelope + 1, label.length);
	return deliver(peer, to, envelope + 1, label.length);
}

static const char *on_long_message(struct mv_peer *peer, struct mv_record header,
				   const struct mv_wire_long *message, size_t head)
{
	struct mv_mailbox *mailbox = mailbox_of(peer->proto, header.context);
	struct mv_offer offer = message->offer;
	struct mv_receive *receive;
	struct mv_inbound *inbound;
	const char *fault;

	mv_detach(offer);
	fault = mv_inbound_create(peer, &offer, head, &inbound);
	if (fault)
		return fault;
	inbound->label = label_of(header, &message->envelope, offer.length);
	if (!mailbox) {
		mv_inbound_drop(inbound, MV_REFUSAL_INBOX, head);
		drop(peer, header.context, MV_LONG_CHARGE + offer.pushed);
		return NULL;
	}
	peer->proto->counts.received++;
	if (match(mailbox, peer, &inbound->label, &receive)) {
		if (receive) {
			mv_receive_bind(receive, inbound, message + 1, head);
			mv_credit_free(peer, MV_LONG_CHARGE + offer.pushed);
			return NULL;
		}
		if (mv_inbound_stash(inbound) &&
		    mv_unexpected_keep(peer, mailbox, &inbound->label, NULL, inbound)) {
			mv_inbound_feed(inbound, message + 1, head);
			return mv_credit_check(peer);
		}
	}
	inbound->offer.id = 0;
	mv_inbound_drop(inbound, MV_REFUSAL_NONE, head);
	return MV_NO_MEMORY;
}

static const char *on_control(struct mv_peer *peer, uint8_t type, struct mv_wire_control control)
{
	mv_detach(control);
	if (type == MV_RECORD_PULL)
		return mv_outbound_on_pull(peer, &control);
	if (type == MV_RECORD_DONE)
		return mv_outbound_on_done(peer, &control);
	if (type == MV_RECORD_LOSS)
		mv_loss_on_notice(peer, control.amount);
	else if (type == MV_RECORD_CREDIT)
		mv_credit_on_grant(peer, control.amount);
	else
		mv_credit_on_starved(peer);
	return NULL;
}

static MV_NOINLINE const char *on_other(struct mv_peer *peer, struct mv_record header,
					const void *record, size_t length)
{
	switch (header.type) {
	case MV_RECORD_MESSAGE:
		if (length < sizeof(struct mv_wire_envelope))
			return TOO_SHORT;
		return on_message(peer, header, record, length);
	case MV_RECORD_LONG_MESSAGE:
		if (length < sizeof(struct mv_wire_long))
			return TOO_SHORT;
		return on_long_message(peer, header, record, length - sizeof(struct mv_wire_long));
	case MV_RECORD_DATA:
		return mv_inbound_on_data(peer, (const struct mv_record *)record + 1,
					  length - sizeof(header),
					  header.flags & MV_RECORD_ABORTED);
	case MV_RECORD_PULL:
	case MV_RECORD_DONE:
	case MV_RECORD_CREDIT:
	case MV_RECORD_STARVED:
	case MV_RECORD_LOSS:
		if (length < sizeof(struct mv_wire_control))
			return TOO_SHORT;
		return on_control(peer, header.type, *(const struct mv_wire_control *)record);
	case MV_RECORD_WRITE:
	case MV_RECORD_READ:
	case MV_RECORD_ATOMIC:
		return mv_target_on_access(peer, record, length);
	case MV_RECORD_LONG_WRITE:
		if (length < sizeof(struct mv_wire_long_write))
			return TOO_SHORT;
		return mv_target_on_long_write(peer, record,
					       length - sizeof(struct mv_wire_long_write));
	case MV_RECORD_ANSWER:
		if (length < sizeof(struct mv_wire_answer))
			return TOO_SHORT;
		return mv_query_on_answer(peer, record, length - sizeof(struct mv_wire_answer));
	case MV_RECORD_LONG_ANSWER:
		if (length < sizeof(struct mv_wire_long_answer))
			return TOO_SHORT;
		return mv_query_on_long_answer(peer, record,
					       length - sizeof(struct mv_wire_long_answer));
	default:
		return "it sent a record of an unknown type";
	}
}

MV_INLINE uint64_t word_of(struct mv_record header)
{
	uint64_t word;

	memcpy(&word, &header, sizeof(word));
	return word;
}

/* For the first receive context. One comparison tests all the fields. */
MV_INLINE bool is_tagged_message(uint64_t word)
{
	return (word & word_of((struct mv_record){0, UINT8_MAX, MV_RECORD_TAGGED, UINT16_MAX})) ==
	       word_of((struct mv_record){0, MV_RECORD_MESSAGE, MV_RECORD_TAGGED, 0});
}

static MV_NOINLINE const char *on_first(struct mv_channel *channel, struct mv_record header,
					const void *record, size_t length)
{
	struct mv_peer *peer = mv_peer_of(channel);

	return peer ? on_other(peer, header, record, length) : MV_NO_MEMORY;
}

const char *mv_on_record(struct mv_channel *channel, const struct mv_record *record, size_t length)
{
	/* One load, so that a peer cannot have one value checked and another used. */
	uint64_t word = __atomic_load_n((const uint64_t *)record, __ATOMIC_RELAXED);
	struct mv_peer *peer = channel->peer;
	struct mv_record header;

	memcpy(&header, &word, sizeof(header));
	if (mv_unlikely(!peer))
		return on_first(channel, header, record, length);
	if (mv_likely(is_tagged_message(word) && length >= sizeof(struct mv_wire_envelope)))
		return on_tagged_message(peer, header, (const void *)record, length);
	return on_other(peer, header, record, length);
}
