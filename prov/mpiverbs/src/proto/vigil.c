#include "proto/vigil.h"

#include <stdio.h>

#include "base/log.h"
#include "base/settings.h"
#include "proto/loss.h"
#include "proto/receive.h"

/* Each posted receive puts the next round off by this, so that rounds take no share of the CPU. */
#define DELAY_PER_RECEIVE (2 * MV_MICROSECOND)

/* By number: each inbox has two. NULL where there is none. */
static struct mv_matcher *matcher_at(const struct mv_proto *proto, size_t number)
{
	struct mv_mailbox *mailbox = proto->inboxes[number / 2].mailbox;

	return mailbox ? mv_mailbox_matcher(mailbox, number % 2) : NULL;
}

static bool fail_in(struct mv_matcher *matcher, uint64_t token, struct mv_outcome outcome)
{
	bool failed = false;

	mv_list_each(&matcher->posted, struct mv_receive, match.order, receive) {
		if (receive->match.source == token && receive->sink) {
			mv_receive_fail(receive, outcome);
			failed = true;
		}
	}
	return failed;
}

static bool fail_receives(struct mv_proto *proto, uint64_t token, struct mv_outcome outcome)
{
	bool failed = false;

	for (size_t i = 0; i < 2 * proto->inbox_count; i++)
		if (matcher_at(proto, i))
			failed |= fail_in(matcher_at(proto, i), token, outcome);
	return failed;
}

void mv_vigil_forget(struct mv_proto *proto, size_t index)
{
	if (index < proto->vigil.slots)
		proto->vigil.lost[index] = false;
}

/* Without memory, only the receives that are posted later go on waiting. */
static void note_loss(struct mv_proto *proto, size_t index)
{
	size_t slots = proto->book->capacity;

	if (index >= proto->vigil.slots) {
		bool *lost = realloc(proto->vigil.lost, slots);

		if (!lost)
			return;
		memset(lost + proto->vigil.slots, false, slots - proto->vigil.slots);
		proto->vigil.lost = lost;
		proto->vigil.slots = slots;
	}
	proto->vigil.lost[index] = true;
}

static fi_addr_t find_lost(const struct mv_proto *proto, uint64_t token)
{
	fi_addr_t index = proto->vigil.slots ? mv_book_find(proto->book, token) : FI_ADDR_NOTAVAIL;

	return index < proto->vigil.slots && proto->vigil.lost[index] ? index : FI_ADDR_NOTAVAIL;
}

bool mv_vigil_on_end(struct mv_proto *proto, uint64_t token, struct mv_outcome outcome)
{
	fi_addr_t index;

	if (proto->closing)
		return false;
	if (outcome.error == FI_ESHUTDOWN) {
		mv_vigil_forget(proto, find_lost(proto, token));
		return false;
	}
	index = mv_book_find(proto->book, token);
	if (index != FI_ADDR_NOTAVAIL)
		note_loss(proto, index);
	return fail_receives(proto, token, outcome);
}

/* Returns false if it has failed receives. */
static bool call_again(struct mv_proto *proto, size_t index)
{
	const struct mv_name *name = mv_book_name(proto->book, index);
	char name_text[MV_NAME_TEXT_SIZE], text[MV_REFUSAL_TEXT_SIZE];
	struct mv_peer *peer;
	int error = mv_peer_meet(proto, name, &peer);

	if (!error) {
		/* The peer replies to the first record of a session if it has blocked us. */
		mv_loss_notify(peer);
		return true;
	}
	snprintf(text, sizeof(text), "peer %s was lost, and cannot be called; see standard error",
		 mv_name_text(name, name_text));
	fail_receives(proto, name->token, (struct mv_outcome){-error, text});
	return false;
}

/* The peer's next message would follow a lost one, so it sends none. */
static void fail_on_remote_loss(struct mv_peer *peer)
{
	char name_text[MV_NAME_TEXT_SIZE], text[MV_REFUSAL_TEXT_SIZE];

	snprintf(text, sizeof(text),
		 "peer %s has lost messages to us, and sends no more; see its standard error",
		 mv_name_text(&peer->name, name_text));
	mv_say("%s", text);
	fail_receives(peer->proto, peer->name.token, (struct mv_outcome){FI_ECONNRESET, text});
}

/* Returns false if it has failed receives. */
static bool watch(struct mv_proto *proto, uint64_t token, uint64_t until)
{
	struct mv_channel *channel = mv_channel_find(&proto->link, token);
	fi_addr_t index = find_lost(proto, token);
	char text[MV_REFUSAL_TEXT_SIZE];

	/* The peer may be waiting for the lost message before it sends. */
	if (index != FI_ADDR_NOTAVAIL && mv_loss_blocks_peer(proto, token)) {
		fail_receives(proto, token,
			      mv_loss_describe(mv_book_name(proto->book, index), text));
		return false;
	}
	if (!channel)
		return index == FI_ADDR_NOTAVAIL || call_again(proto, index);
	if (channel->peer && channel->peer->blocks_us) {
		fail_on_remote_loss(channel->peer);
		return false;
	}
	mv_channel_watch(channel, until);
	return true;
}

/* Returns how many receives it has seen. */
static size_t watch_sources(struct mv_proto *proto, struct mv_matcher *matcher, uint64_t until)
{
	uint64_t previous = MV_ANY_SOURCE;
	size_t count = 0;

	mv_list_each(&matcher->posted, struct mv_receive, match.order, receive) {
		uint64_t source = receive->match.source;

		count++;
		if (source == MV_ANY_SOURCE || source == previous || !receive->sink)
			continue;
		previous = source;
		if (!watch(proto, source, until))
			break;
	}
	return count;
}

uint64_t mv_vigil_tick(struct mv_proto *proto, uint64_t now)
{
	uint64_t period = mv_min(MV_SECOND, mv_settings.timeout / 8);
	/* Well past the next round, which renews it. */
	uint64_t until = now + 3 * mv_max(period, proto->vigil.pause);
	size_t count = 0;

	if (now < proto->vigil.next_round)
		return proto->vigil.next_round;
	for (size_t i = 0; i < 2 * proto->inbox_count; i++)
		if (matcher_at(proto, i))
			count += watch_sources(proto, matcher_at(proto, i), until);
	if (!count)
		return MV_NEVER;
	proto->vigil.pause = mv_max(period, count * DELAY_PER_RECEIVE);
	return proto->vigil.next_round = now + proto->vigil.pause;
}
