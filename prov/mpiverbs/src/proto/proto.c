/* An endpoint's protocol state from open to close, and its place in the engine. */
#include "proto/proto.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/settings.h"
#include "proto/backlog.h"
#include "proto/credit.h"
#include "proto/loss.h"
#include "proto/outbound.h"
#include "proto/query.h"
#include "proto/unexpected.h"
#include "proto/vigil.h"

#define OBJECTS_KEPT 1024

static struct mv_proto *proto_of(struct mv_client *client)
{
	return mv_container_of(client, struct mv_proto, client);
}

static MV_FLATTEN bool progress(struct mv_client *client)
{
	return mv_link_progress(&proto_of(client)->link);
}

/* Replaces progress() for one run, so that polling costs no more while no backlog is ready. */
static bool progress_with_backlogs(struct mv_client *client)
{
	struct mv_proto *proto = proto_of(client);
	bool busy = mv_link_progress(&proto->link);

	while (!mv_list_empty(&proto->ready_peers))
		busy |= mv_backlog_start(
			mv_list_take(&proto->ready_peers, struct mv_peer, ready_entry));
	client->progress = progress;
	return busy;
}

void mv_proto_schedule_backlog(struct mv_peer *peer)
{
	mv_list_join(&peer->proto->ready_peers, &peer->ready_entry);
	peer->proto->client.progress = progress_with_backlogs;
}

static uint64_t tick(struct mv_client *client, uint64_t now)
{
	struct mv_proto *proto = proto_of(client);
	uint64_t due = mv_min(mv_unexpected_tick(proto, now), mv_vigil_tick(proto, now));

	mv_list_each(&proto->troubled, struct mv_peer, attention, peer) {
		if (peer->short_of_memory)
			mv_channel_fail(peer->channel, FI_ENOMEM, MV_NO_MEMORY);
		else
			due = mv_min(due, mv_credit_tick(peer, now));
	}
	return mv_min(due, mv_link_tick(&proto->link, now));
}

static void arm(struct mv_client *client)
{
	mv_link_arm(&proto_of(client)->link);
}

/* A link may say goodbye to a peer only once our backlog for it has gone. */
static bool settle(struct mv_client *client)
{
	struct mv_proto *proto = proto_of(client);
	bool flushed = true;

	/* Messages that arrive from now on find no inbox, so no posted buffer is written. */
	proto->inbox_count = 0;
	proto->closing = proto->link.closing = true;
	mv_list_each(&proto->link.channels, struct mv_channel, member, channel) {
		if (channel->peer)
			mv_backlog_cancel_closing(channel->peer);
		channel->backlogged = channel->peer && !mv_peer_is_flushed(channel->peer);
		flushed &= !channel->backlogged;
	}
	return mv_link_settle(&proto->link) && flushed;
}

int mv_proto_open(struct mv_proto *proto, struct mv_engine *engine, struct mv_nics *nics,
		  const struct mv_contact *source, const void *auth_key, size_t auth_key_size)
{
	int error = mv_rails_find(&proto->link.rails);

	if (error)
		return error;
	proto->client = (struct mv_client){
		.progress = progress, .tick = tick, .arm = arm, .settle = settle};
	mv_list_init(&proto->client.member);
	mv_list_init(&proto->troubled);
	mv_list_init(&proto->ready_peers);
	mv_pool_init(&proto->outbounds, sizeof(struct mv_outbound), OBJECTS_KEPT);
	mv_pool_init(&proto->inbounds, sizeof(struct mv_inbound), OBJECTS_KEPT);
	mv_pool_init(&proto->replies, sizeof(struct mv_reply), OBJECTS_KEPT);
	mv_pool_init(&proto->query_pool, sizeof(struct mv_query), OBJECTS_KEPT);
	mv_pool_init(&proto->unexpected, sizeof(struct mv_unexpected) + MV_UNEXPECTED_POOLED,
		     OBJECTS_KEPT);
	proto->link.engine = engine;
	proto->link.secret = auth_key_size ? mv_digest(auth_key, auth_key_size) : 0;
	return mv_link_open(&proto->link, nics, source);
}

int mv_proto_start(struct mv_proto *proto)
{
	int error = mv_link_start(&proto->link);

	if (error)
		return error;
	mv_list_append(&proto->link.engine->clients, &proto->client.member);
	proto->started = true;
	return 0;
}

static void report(const struct mv_proto *proto)
{
	mv_say("messages sent=%" PRIu64 " received=%" PRIu64 " eager=%" PRIu64
	       " rendezvous=%" PRIu64 " unexpected=%" PRIu64 " fetched=%" PRIu64 " copied=%" PRIu64,
	       proto->counts.sent, proto->counts.received,
	       proto->counts.sent - proto->counts.rendezvous, proto->counts.rendezvous,
	       proto->counts.unexpected, proto->counts.fetched, proto->counts.copied);
	if (proto->counts.reads || proto->counts.writes || proto->counts.atomics)
		mv_say("rma reads=%" PRIu64 " writes=%" PRIu64 " rdma=%" PRIu64 " atomics=%" PRIu64,
		       proto->counts.reads, proto->counts.writes, proto->counts.direct,
		       proto->counts.atomics);
	mv_link_report(&proto->link);
}

static void stop(struct mv_proto *proto)
{
	for (size_t i = 0; i < proto->inbox_count; i++)
		if (proto->inboxes[i].mailbox)
			mv_unexpected_purge(proto->inboxes[i].mailbox, proto);
	if (!mv_engine_linger(proto->link.engine, &proto->client))
		mv_say("closing although a peer has not confirmed our last messages within "
		       "FI_MPIVERBS_TIMEOUT: they may be lost");
	if (mv_settings.stats)
		report(proto);
	mv_list_leave(&proto->client.member);
}

void mv_proto_close(struct mv_proto *proto)
{
	proto->closing = true;
	if (proto->started)
		stop(proto);
	mv_link_close(&proto->link);
	mv_pool_fini(&proto->outbounds);
	mv_pool_fini(&proto->inbounds);
	mv_pool_fini(&proto->replies);
	mv_pool_fini(&proto->query_pool);
	mv_pool_fini(&proto->unexpected);
	mv_ids_fini(&proto->offers);
	mv_ids_fini(&proto->queries);
	free(proto->peers);
	free(proto->vigil.lost);
	mv_loss_clear_all(proto);
}
