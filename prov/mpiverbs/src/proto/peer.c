/* A peer's life: its start, its backlog and its end. */
#include "proto/peer.h"

#include <stdio.h>

#include "base/log.h"
#include "base/settings.h"
#include "proto/backlog.h"
#include "proto/inbound.h"
#include "proto/loss.h"
#include "proto/outbound.h"
#include "proto/query.h"
#include "proto/vigil.h"

struct mv_peer *mv_peer_of(struct mv_channel *channel)
{
	struct mv_peer *peer = channel->peer;

	if (peer)
		return peer;
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	*peer = (struct mv_peer){
		.channel = channel,
		.proto = mv_container_of(channel->link, struct mv_proto, link),
		.credit = MV_CREDIT_WINDOW,
		.short_limit = mv_min(channel->eager_limit, MV_RECORD_PAYLOAD),
		.slow_flags = FI_FENCE | FI_MATCH_COMPLETE,
		.references = 1,
		.index = MV_NO_INDEX,
		.name = channel->name,
	};
	if (!mv_channel_lands_at_once(channel))
		peer->slow_flags |= FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
	mv_list_init(&peer->replies);
	mv_list_init(&peer->sends);
	mv_list_init(&peer->streams);
	mv_list_init(&peer->outbounds);
	mv_list_init(&peer->inbounds);
	mv_list_init(&peer->queries);
	mv_list_init(&peer->pulls);
	mv_list_init(&peer->attention);
	mv_list_init(&peer->backlog);
	mv_list_init(&peer->ready_entry);
	channel->peer = peer;
	if (mv_loss_blocks_peer(peer->proto, peer->name.token))
		mv_loss_notify(peer);
	return peer;
}

/* Only a short cut: a peer that is not remembered is found again by its token. */
static void remember(struct mv_proto *proto, struct mv_peer *peer, size_t index)
{
	if (peer->index != MV_NO_INDEX)
		return;
	if (index >= proto->peer_slots) {
		size_t slots = mv_max(index + 1, mv_min(2 * proto->peer_slots, 2 * index));
		struct mv_peer **peers = reallocarray(proto->peers, slots, sizeof(*peers));

		if (!peers)
			return;
		memset(peers + proto->peer_slots, 0, (slots - proto->peer_slots) * sizeof(*peers));
		proto->peers = peers;
		proto->peer_slots = slots;
	}
	proto->peers[index] = peer;
	peer->index = index;
}

static void clear_slot(struct mv_proto *proto, size_t index)
{
	if (index < proto->peer_slots && proto->peers[index]) {
		proto->peers[index]->index = MV_NO_INDEX;
		proto->peers[index] = NULL;
	}
}

void mv_proto_forget(struct mv_proto *proto, size_t index)
{
	clear_slot(proto, index);
	mv_vigil_forget(proto, index);
	mv_loss_clear(proto, mv_book_name(proto->book, index)->token);
}

int mv_peer_meet(struct mv_proto *proto, const struct mv_name *name, struct mv_peer **peer)
{
	struct mv_channel *channel;
	int error;

	proto->link.known_peers = proto->book->count;
	error = mv_link_connect(&proto->link, name, &channel);
	if (error)
		return error;
	*peer = mv_peer_of(channel);
	if (!*peer)
		return -FI_ENOMEM;
	(*peer)->name = *name;
	return 0;
}

/*
 * Open MPI's btl/ofi repeats for ever a send whose call returns an error. It asks for
 * FI_DELIVERY_COMPLETE, so such an operation gets an error entry when no connection can be started.
 */
static int report_connect_error(struct mv_proto *proto, const struct mv_name *name,
				const struct mv_transmit *transmit, int error)
{
	const uint64_t required_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	struct fi_cq_tagged_entry entry = {.op_context = transmit->context,
					   .flags = transmit->flags & MV_REPORTED_FLAGS};
	struct mv_loss loss = {.token = name->token};
	char text[MV_REFUSAL_TEXT_SIZE], name_text[MV_NAME_TEXT_SIZE];

	if (error == -FI_EAGAIN || (transmit->flags & required_flags) != required_flags ||
	    !transmit->sink->queue)
		return error;
	snprintf(text, sizeof(text), "peer %s: cannot start a connection: %s",
		 mv_name_text(name, name_text), fi_strerror(-error));
	mv_sink_fail(transmit->sink, &entry, -error, 0, text, NULL);
	mv_loss_add_operation(&loss, mv_report_of(transmit));
	mv_loss_record(proto, &loss);
	return 0;
}

/* A blocked peer is never remembered, so each of its operations comes here. */
static MV_NOINLINE int look_up_peer(struct mv_proto *proto, const struct mv_transmit *transmit,
				    struct mv_peer **peer)
{
	const struct mv_name *name = mv_book_name(proto->book, transmit->index);
	int error;

	if (!name) {
		mv_warn("address %zu is not in the address vector", transmit->index);
		return -FI_EINVAL;
	}
	if (mv_loss_blocks_peer(proto, name->token))
		return mv_loss_reject(name, transmit);
	error = mv_peer_meet(proto, name, peer);
	if (error)
		return report_connect_error(proto, name, transmit, error);
	remember(proto, *peer, transmit->index);
	return 0;
}

int mv_peer_for(struct mv_proto *proto, const struct mv_transmit *transmit, struct mv_peer **peer)
{
	*peer = transmit->index < proto->peer_slots ? proto->peers[transmit->index] : NULL;
	return *peer ? 0 : look_up_peer(proto, transmit, peer);
}

void mv_operation_begin(struct mv_peer *peer)
{
	peer->operations++;
}

void mv_operation_end(struct mv_peer *peer, struct mv_report report, struct mv_outcome outcome)
{
	struct fi_cq_tagged_entry entry = {.op_context = report.context,
					   .flags = report.flags & MV_REPORTED_FLAGS};

	if (!--peer->operations)
		mv_backlog_schedule(peer);
	if (peer->proto->closing)
		return;
	if (!outcome.error) {
		mv_report_success(report);
		return;
	}
	mv_sink_fail(report.sink, &entry, outcome.error, 0, outcome.text, NULL);
	if (peer->proto->losses.current)
		mv_loss_add_operation(peer->proto->losses.current, report);
}

struct mv_outcome mv_peer_refusal(const struct mv_peer *peer, uint32_t refusal, char *text)
{
	static const struct mv_outcome meanings[MV_REFUSAL_COUNT + 1] = {
		[MV_REFUSAL_KEY] = {FI_EKEYREJECTED, "no open region has that key"},
		[MV_REFUSAL_RANGE] = {FI_EACCES, "the addresses lie outside the key's region"},
		[MV_REFUSAL_ACCESS] = {FI_EACCES, "the region was not registered for that access"},
		[MV_REFUSAL_CLOSED] = {FI_ECANCELED, "a region or context was closed meanwhile"},
		[MV_REFUSAL_INBOX] = {FI_ENORX, "the endpoint has no such receive context"},
		[MV_REFUSAL_COUNT] = {FI_EREMOTEIO, "it gave an unknown reason"},
	};
	struct mv_outcome meaning = meanings[mv_min(refusal, MV_REFUSAL_COUNT)];
	char name[MV_NAME_TEXT_SIZE];

	if (!meaning.error)
		return MV_SUCCESS;
	snprintf(text, MV_REFUSAL_TEXT_SIZE, "peer %s refused the operation: %s",
		 mv_name_text(&peer->name, name), meaning.text);
	mv_warn("%s", text);
	return (struct mv_outcome){meaning.error, text};
}

static bool write_control(struct mv_peer *peer, const struct mv_wire_control *control)
{
	struct mv_record *record = mv_channel_reserve(peer->channel, sizeof(*control), false);

	if (!record)
		return false;
	memcpy(record, control, sizeof(*control));
	mv_channel_commit(peer->channel, record, sizeof(*control));
	return true;
}

void mv_peer_set_out_of_memory(struct mv_peer *peer)
{
	peer->short_of_memory = true;
	mv_list_join(&peer->proto->troubled, &peer->attention);
}

void mv_peer_reply(struct mv_peer *peer, enum mv_record_type type, uint32_t id,
		   enum mv_refusal error, uint64_t amount)
{
	struct mv_wire_control control = {{.type = type}, id, error, amount};
	struct mv_reply *reply;

	if (!peer->channel || (mv_list_empty(&peer->replies) && write_control(peer, &control)))
		return;
	reply = mv_pool_get(&peer->proto->replies);
	if (reply) {
		reply->control = control;
		mv_list_append(&peer->replies, &reply->member);
	} else {
		mv_peer_set_out_of_memory(peer);
	}
}

bool mv_peer_is_flushed(const struct mv_peer *peer)
{
	return mv_list_empty(&peer->replies) && mv_list_empty(&peer->sends) &&
	       mv_list_empty(&peer->backlog);
}

static void drop_first_reply(struct mv_peer *peer)
{
	mv_pool_put(&peer->proto->replies, mv_list_take(&peer->replies, struct mv_reply, member));
}

void mv_on_writable(struct mv_channel *channel)
{
	struct mv_peer *peer = channel->peer;

	if (!peer)
		return;
	while (!mv_list_empty(&peer->replies)) {
		if (!write_control(
			    peer, &mv_list_first(&peer->replies, struct mv_reply, member)->control))
			return;
		drop_first_reply(peer);
	}
	mv_outbound_resume(peer);
}

static struct mv_failure_effect fail_operations(struct mv_peer *peer, struct mv_outcome outcome,
						const struct mv_undelivered *undelivered)
{
	struct mv_proto *proto = peer->proto;
	struct mv_loss loss = {.token = peer->name.token};
	/* Flushes succeed in order, so the sends that still wait for one are the newest. */
	size_t waiting_count = mv_min(mv_outbound_count_flushing(peer), undelivered->flushed_sends);

	loss.unreported_count = undelivered->sends + undelivered->flushed_sends - waiting_count;
	proto->losses.current = &loss;
	mv_outbound_fail_all(peer, outcome);
	mv_inbound_fail_all(peer, outcome);
	mv_query_fail_all(peer, outcome);
	proto->losses.current = NULL;
	if (proto->closing)
		return (struct mv_failure_effect){};
	return (struct mv_failure_effect){.lost_count = mv_loss_record(proto, &loss),
					  .unreported_count = loss.unreported_count};
}

struct mv_failure_effect mv_on_failed(struct mv_channel *channel, int error, const char *text,
				      const struct mv_undelivered *undelivered)
{
	struct mv_proto *proto = mv_container_of(channel->link, struct mv_proto, link);
	struct mv_outcome outcome = {error, text};
	struct mv_peer *peer = channel->peer;
	struct mv_failure_effect effect = {};

	if (peer)
		effect = fail_operations(peer, outcome, undelivered);
	effect.has_failed_receives = mv_vigil_on_end(proto, channel->name.token, outcome);
	if (!peer)
		return effect;
	while (!mv_list_empty(&peer->replies))
		drop_first_reply(peer);
	clear_slot(peer->proto, peer->index);
	mv_list_leave(&peer->attention);
	peer->channel = NULL;
	mv_peer_release(peer);
	return effect;
}
