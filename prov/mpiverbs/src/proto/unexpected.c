#include "proto/unexpected.h"

#include <malloc.h>

#include "base/log.h"
#include "base/settings.h"
#include "proto/credit.h"

/* Less than this is not worth the page faults that follow a trim. */
#define FLOOD (8 * MV_MIB)

static_assert(MV_EAGER_LIMIT_MAX <= MV_ARENA_CHUNK_SIZE / 2, "the arena takes any payload");

/* A message that a peek has set aside for the receive with the same context. */
struct claim {
	struct mv_posted key;
	struct mv_unexpected *message;
};

static size_t charge_of(const struct mv_unexpected *message)
{
	return message->is_long ? MV_LONG_CHARGE + message->body->inbound->offer.pushed
				: MV_MESSAGE_CHARGE + message->length;
}

void *mv_unexpected_allocate(struct mv_proto *proto, size_t size)
{
	/* Below a flood, the heap reuses memory that is already mapped and cached. */
	return mv_arena_allocate(&proto->held.arena, size,
				 proto->held.now < FLOOD ? 0 : mv_settings.unexpected_budget);
}

bool mv_unexpected_keep(struct mv_peer *peer, struct mv_mailbox *mailbox,
			const struct mv_label *label, const void *payload,
			struct mv_inbound *inbound)
{
	size_t length = inbound ? 0 : label->length;
	struct mv_unexpected *message =
		length <= MV_UNEXPECTED_POOLED
			? mv_pool_get(&peer->proto->unexpected)
			: mv_unexpected_allocate(peer->proto, sizeof(*message) + length);

	if (!message)
		return false;
	message->match.tag = label->tag;
	message->match.source = peer->name.token;
	message->peer = peer;
	message->data = label->data;
	message->length = (uint32_t)length;
	message->inbox = label->inbox;
	message->flags = label->flags;
	message->is_long = inbound;
	if (inbound)
		message->body->inbound = inbound;
	else
		mv_copy(message->body, payload, length);
	peer->references++;
	peer->lender.held += (int64_t)charge_of(message);
	peer->proto->held.now += charge_of(message);
	peer->proto->counts.unexpected++;
	mv_matcher_arrive(mv_mailbox_matcher(mailbox, label->flags & MV_RECORD_TAGGED),
			  &message->match);
	return true;
}

static struct mv_unexpected *message_at(struct mv_arrived *arrived)
{
	return mv_container_of(arrived, struct mv_unexpected, match);
}

MV_INLINE struct mv_label label_of(const struct mv_unexpected *message)
{
	return (struct mv_label){
		.tag = message->match.tag,
		.data = message->data,
		.length = message->is_long ? message->body->inbound->offer.length : message->length,
		.inbox = message->inbox,
		.flags = message->flags,
	};
}

/* Ends a message that is in no queue any more. With no receive it is discarded. */
static void deliver(struct mv_unexpected *message, struct mv_receive *receive)
{
	struct mv_peer *peer = message->peer;
	size_t charge = charge_of(message);

	peer->lender.held -= (int64_t)charge;
	peer->proto->held.now -= charge;
	if (message->is_long) {
		struct mv_inbound *inbound = message->body->inbound;

		if (receive)
			mv_receive_bind(receive, inbound, NULL, 0);
		else
			mv_inbound_drop(inbound, MV_REFUSAL_NONE, 0);
	} else if (receive) {
		mv_receive_fill(receive, peer, &peer->proto->inboxes[message->inbox],
				label_of(message), message->body);
	}
	if (message->length <= MV_UNEXPECTED_POOLED)
		mv_pool_put(&peer->proto->unexpected, message);
	else
		mv_arena_free(&peer->proto->held.arena, message);
	mv_credit_free(peer, charge);
	mv_peer_release(peer);
}

/* free() keeps small blocks in the heap, where they stay resident. */
uint64_t mv_unexpected_tick(struct mv_proto *proto, uint64_t now)
{
	proto->held.peak = mv_max(proto->held.peak, proto->held.now);
	if (proto->held.peak < FLOOD || proto->held.now > FLOOD / 8)
		return MV_NEVER;
	if (now < proto->held.next_trim)
		return proto->held.next_trim;
	malloc_trim(0);
	proto->held.peak = 0;
	proto->held.next_trim = now + MV_SECOND;
	return MV_NEVER;
}

void mv_receive_waiting(struct mv_receive *receive, struct mv_arrived *arrived)
{
	mv_matcher_remove(mv_mailbox_matcher(receive->mailbox, receive->flags & FI_TAGGED),
			  arrived);
	deliver(message_at(arrived), receive);
}

void mv_receive_many(struct mv_receive *whole)
{
	struct mv_matcher *matcher = mv_mailbox_matcher(whole->mailbox, whole->flags & FI_TAGGED);
	const struct mv_posted *key = &whole->match;
	bool posted = true;

	whole->shares = 0;
	whole->posted = true;
	whole->cancelled = false;
	mv_matcher_post(matcher, &whole->match);
	while (posted) {
		struct mv_arrived *arrived =
			mv_matcher_find_arrived(matcher, key->tag, key->ignore, key->source);
		struct mv_receive *share;

		if (!arrived)
			return;
		share = mv_receive_share(whole, label_of(message_at(arrived)).length);
		if (!share) {
			/* Left posted, the buffer would take later messages before this one. */
			mv_say("out of memory: a multi-receive buffer is cancelled");
			mv_receive_cancel(whole,
					  &message_at(arrived)->peer->proto->inboxes->receive);
			return;
		}
		posted = whole->posted;
		mv_receive_waiting(share, arrived);
	}
}

/* Reports a message without receiving it. */
static void describe(const struct mv_unexpected *message, const struct mv_receive_request *request)
{
	const struct mv_inbox *inbox = &message->peer->proto->inboxes[message->inbox];
	const struct mv_sink *sink = request->sink ? request->sink : &inbox->receive;
	struct mv_receive nowhere = {.match.context = request->context, .flags = request->flags};
	struct mv_label label = label_of(message);

	/* The entry is the probe's whole result, so selective completion does not hide it. */
	if (sink->queue)
		*mv_queue_push(sink->queue, mv_inbox_source(inbox, message->peer)) =
			mv_receive_entry(&nowhere, &label, label.length);
}

static int peek(struct mv_mailbox *mailbox, const struct mv_receive_request *request)
{
	struct mv_matcher *matcher = mv_mailbox_matcher(mailbox, request->flags & FI_TAGGED);
	struct mv_arrived *arrived =
		mv_matcher_find_arrived(matcher, request->tag, request->ignore, request->source);
	struct fi_cq_tagged_entry miss = {.op_context = request->context,
					  .flags = request->flags & MV_REPORTED_FLAGS,
					  .tag = request->tag};

	if (!arrived) {
		if (!request->sink)
			return -FI_ENOMSG;
		mv_sink_fail(&(struct mv_sink){.queue = request->sink->queue}, &miss, FI_ENOMSG, 0,
			     "no message matches", NULL);
		return 0;
	}
	if ((request->flags & (FI_CLAIM | FI_DISCARD)) == FI_CLAIM) {
		struct claim *claim = malloc(sizeof(*claim));

		if (!claim)
			return -FI_ENOMEM;
		claim->message = message_at(arrived);
		mv_matcher_post_keyed(&mailbox->claims, &claim->key, request->context, NULL);
	}
	describe(message_at(arrived), request);
	if (request->flags & (FI_CLAIM | FI_DISCARD))
		mv_matcher_remove(matcher, arrived);
	if (request->flags & FI_DISCARD)
		deliver(message_at(arrived), NULL);
	return 0;
}

static void end_claim(struct mv_mailbox *mailbox, struct claim *claim, struct mv_receive *receive)
{
	deliver(claim->message, receive);
	mv_matcher_unpost(&mailbox->claims, &claim->key);
	free(claim);
}

int mv_probe(struct mv_mailbox *mailbox, const struct mv_receive_request *request)
{
	struct mv_receive *receive = NULL;
	struct mv_posted *key;
	struct claim *claim;

	if (request->flags & FI_PEEK)
		return peek(mailbox, request);
	key = mv_matcher_find_keyed(&mailbox->claims, request->context, NULL);
	if (!key) {
		mv_warn("FI_CLAIM: no peek has claimed a message with this context");
		return -FI_EINVAL;
	}
	claim = mv_container_of(key, struct claim, key);
	if (request->flags & FI_DISCARD)
		describe(claim->message, request);
	else if (!(receive = mv_receive_create(mailbox, request)))
		return -FI_ENOMEM;
	end_claim(mailbox, claim, receive);
	return 0;
}

/* A sender that waits for the match must not take a purge for one. */
static void refuse(struct mv_unexpected *message)
{
	if (message->is_long)
		message->body->inbound->offer.id = 0;
}

static void purge_from(struct mv_matcher *matcher, const struct mv_proto *proto)
{
	struct mv_arrived *next = mv_matcher_next_arrived(matcher, NULL);

	while (next) {
		struct mv_unexpected *message = message_at(next);

		next = mv_matcher_next_arrived(matcher, next);
		if (message->peer->proto == proto) {
			mv_matcher_remove(matcher, &message->match);
			refuse(message);
			deliver(message, NULL);
		}
	}
}

void mv_unexpected_purge(struct mv_mailbox *mailbox, const struct mv_proto *proto)
{
	purge_from(&mailbox->tagged, proto);
	purge_from(&mailbox->untagged, proto);
	mv_list_each(&mailbox->claims.posted, struct claim, key.order, claim) {
		if (claim->message->peer->proto == proto) {
			refuse(claim->message);
			end_claim(mailbox, claim, NULL);
		}
	}
}
