#include "proto/loss.h"

#include <search.h>
#include <stdio.h>

#include "base/log.h"

static struct mv_loss *find_loss(struct mv_proto *proto, uint64_t token)
{
	struct mv_loss **entry = tfind(&token, &proto->losses.by_token, mv_compare_words);

	return entry ? *entry : NULL;
}

static size_t count_operations(const struct mv_loss *loss)
{
	return loss->reported_count + loss->unreported_count;
}

void mv_loss_add_operation(struct mv_loss *loss, struct mv_report report)
{
	/* A lost read changes nothing at the peer. */
	if (!(report.flags & (FI_SEND | FI_WRITE | FI_ATOMIC)))
		return;
	if (report.sink->queue && (report.flags & FI_COMPLETION))
		loss->reported_count++;
	else
		loss->unreported_count++;
}

static bool try_insert_loss(struct mv_proto *proto, const struct mv_loss *loss)
{
	struct mv_loss *entry = malloc(sizeof(*entry));

	if (!entry)
		return false;
	*entry = *loss;
	if (tsearch(entry, &proto->losses.by_token, mv_compare_words))
		return true;
	free(entry);
	return false;
}

size_t mv_loss_record(struct mv_proto *proto, const struct mv_loss *loss)
{
	fi_addr_t index =
		count_operations(loss) ? mv_book_find(proto->book, loss->token) : FI_ADDR_NOTAVAIL;
	const struct mv_name *name = mv_book_name(proto->book, index);

	if (!name || (!loss->unreported_count && (name->flags & MV_NAME_SOCKADDR)))
		return 0;
	/* Without a record of which peer it was, any new session may be with that one. */
	if (!find_loss(proto, loss->token) && !try_insert_loss(proto, loss)) {
		proto->losses.blocks_all = true;
		mv_say("out of memory while recording lost messages: this endpoint starts no new "
		       "connection; close it");
	}
	return count_operations(loss);
}

bool mv_loss_blocks_peer(struct mv_proto *proto, uint64_t token)
{
	return proto->losses.blocks_all || find_loss(proto, token);
}

struct mv_outcome mv_loss_describe(const struct mv_name *name, char *text)
{
	char name_text[MV_NAME_TEXT_SIZE];

	snprintf(
		text, MV_REFUSAL_TEXT_SIZE,
		"peer %s: earlier operations were lost with its connection; to start again, remove "
		"its address from the address vector and insert it",
		mv_name_text(name, name_text));
	return (struct mv_outcome){FI_ECONNREFUSED, text};
}

/* Open MPI's btl/ofi repeats a call that returns any error, so an entry is better where possible.
 */
int mv_loss_reject(const struct mv_name *name, const struct mv_transmit *transmit)
{
	struct fi_cq_tagged_entry entry = {.op_context = transmit->context,
					   .flags = transmit->flags & MV_REPORTED_FLAGS};
	char text[MV_REFUSAL_TEXT_SIZE];
	struct mv_outcome status = mv_loss_describe(name, text);

	if (!(transmit->flags & FI_COMPLETION) || !transmit->sink->queue) {
		mv_warn("%s", text);
		return -status.error;
	}
	mv_sink_fail(transmit->sink, &entry, status.error, 0, text, NULL);
	return 0;
}

void mv_loss_notify(struct mv_peer *peer)
{
	const struct mv_loss *loss = find_loss(peer->proto, peer->name.token);

	mv_peer_reply(peer, MV_RECORD_LOSS, 0, MV_REFUSAL_NONE, loss ? count_operations(loss) : 0);
}

void mv_loss_on_notice(struct mv_peer *peer, uint64_t lost_count)
{
	peer->blocks_us = lost_count;
}

void mv_loss_clear(struct mv_proto *proto, uint64_t token)
{
	struct mv_loss *loss = find_loss(proto, token);
	struct mv_channel *channel;

	if (!loss)
		return;
	tdelete(loss, &proto->losses.by_token, mv_compare_words);
	free(loss);
	channel = mv_channel_find(&proto->link, token);
	if (channel && channel->peer)
		mv_loss_notify(channel->peer);
}

void mv_loss_clear_all(struct mv_proto *proto)
{
	tdestroy(proto->losses.by_token, free);
}
