/* An endpoint's verbs link from open to close, and its progress loop. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "link/verbs/state.h"

#define WORKS_KEPT 1024

static int init_ports(struct mv_verbs *verbs)
{
	const struct mv_rails *rails = verbs->nics->rails;
	int error = 0;

	for (unsigned i = 0; i < rails->count; i++) {
		struct mv_port *port = &verbs->ports[i];

		port->verbs = verbs;
		port->device = verbs->nics->device_of[i];
		port->rail = &rails->rail[i];
		port->index = i;
		mv_list_init(&port->busy);
		mv_list_init(&port->qps);
		mv_list_init(&port->deferred_qps);
		mv_list_init(&port->cramped);
		if (!error)
			error = mv_rail_qos(port->rail, verbs->link->tclass, &port->qos);
	}
	return error;
}

/* The rail that has the address, or rails->count. */
static unsigned rail_of(const struct mv_rails *rails, const struct mv_contact *source)
{
	unsigned i = 0;

	while (source && i < rails->count &&
	       mv_rail_reach(&rails->rail[i], source) != MV_REACH_SELF)
		i++;
	return i;
}

int mv_verbs_open(struct mv_link *link, struct mv_nics *nics, const struct mv_contact *source)
{
	unsigned first = rail_of(nics->rails, source);
	struct mv_verbs *verbs;
	int error;

	if (first == nics->rails->count)
		return 0;
	verbs = link->verbs = calloc(1, sizeof(*verbs));
	if (!verbs)
		return -FI_ENOMEM;
	verbs->engine = link->engine;
	verbs->link = link;
	verbs->nics = nics;
	mv_list_init(&verbs->due);
	mv_list_init(&verbs->failed);
	mv_list_init(&verbs->rings);
	mv_list_init(&verbs->closed_rings);
	mv_list_init(&verbs->starved);
	mv_list_init(&verbs->timed);
	mv_list_init(&verbs->paced);
	mv_list_init(&verbs->dialling);
	mv_list_init(&verbs->closed);
	mv_list_append(&nics->endpoints, &verbs->member);
	mv_cache_set_engine(nics->cache, nics->engine);
	mv_packet_pool_init(&verbs->pool, nics);
	mv_pool_init(&verbs->works, sizeof(struct mv_work), WORKS_KEPT);
	error = init_ports(verbs);
	return error ? error : mv_cm_open(verbs, first, source ? source->port : 0);
}

int mv_verbs_start(struct mv_verbs *verbs)
{
	return mv_engine_watch(verbs->engine, &verbs->watch);
}

void mv_verbs_close(struct mv_verbs *verbs)
{
	assert(!verbs->channel_count);
	for (unsigned i = 0; i < verbs->nics->rails->count; i++)
		mv_qp_release_deferred(&verbs->ports[i]);
	mv_qp_reap(verbs, MV_NEVER);
	mv_cm_close(verbs);
	for (unsigned i = 0; i < verbs->nics->rails->count; i++) {
		assert(mv_list_empty(&verbs->ports[i].qps));
		mv_path_forget_all(&verbs->ports[i]);
		mv_port_close(&verbs->ports[i]);
	}
	mv_packet_pool_fini(&verbs->pool);
	mv_pool_fini(&verbs->works);
	mv_ids_fini(&verbs->channels);
	mv_ids_fini(&verbs->qps);
	mv_list_unlink(&verbs->member);
	free(verbs);
}

/* Channels that become due meanwhile wait for the next round, so that this one ends. */
static MV_NOINLINE void serve_all(struct mv_verbs *verbs)
{
	struct mv_list due;

	while (!mv_list_empty(&verbs->failed))
		mv_qp_close(mv_list_first(&verbs->failed, struct mv_qp, duty));
	verbs->has_work = false;
	mv_list_move(&due, &verbs->due);
	while (!mv_list_empty(&due))
		mv_verbs_serve(mv_list_take(&due, struct mv_verbs_channel, due));
}

bool mv_verbs_progress(struct mv_verbs *verbs)
{
	bool busy = verbs->has_work;

	if (mv_unlikely(busy))
		serve_all(verbs);
	mv_list_each(&verbs->rings, struct mv_ring, member, ring)
		if (mv_ring_poll(ring))
			busy = true;
	for (struct mv_port *port = verbs->open; port; port = port->next_open) {
		if (mv_port_poll_arrivals(port))
			busy = true;
		if (mv_unlikely(!mv_list_empty(&port->busy)) && mv_port_poll_departures(port))
			busy = true;
	}
	if (mv_unlikely(verbs->has_work))
		serve_all(verbs);
	return busy;
}

uint64_t mv_verbs_tick(struct mv_verbs *verbs, uint64_t now)
{
	uint64_t due = mv_qp_reap(verbs, now);

	for (struct mv_port *port = verbs->open; port; port = port->next_open) {
		due = mv_min(due, mv_port_watch_departures(port, now));
		for (size_t k = 0; k < MV_COUNT(port->srq); k++)
			if (port->srq[k].used && port->srq[k].used_count >= port->srq[k].batch)
				mv_srq_refill(&port->srq[k]);
	}
	mv_list_each(&verbs->timed, struct mv_verbs_channel, timed, channel)
		due = mv_min(due, mv_verbs_channel_tick(channel, now));
	mv_cache_reap(verbs->nics->cache);
	return mv_min(due, mv_dial_resume(verbs, now));
}

void mv_verbs_arm(struct mv_verbs *verbs)
{
	mv_ring_withdraw_all(verbs);
	for (struct mv_port *port = verbs->open; port; port = port->next_open) {
		ibv_req_notify_cq(port->arrivals, 0);
		ibv_req_notify_cq(port->departures, 0);
	}
}

bool mv_verbs_settle(struct mv_verbs *verbs)
{
	bool settled = true;

	mv_list_each(&verbs->link->channels, struct mv_channel, member, channel)
		if (!channel->local && !channel->backlogged)
			settled &= mv_verbs_channel_settle(mv_verbs_channel_of(channel));
	return settled;
}

void mv_verbs_report(const struct mv_verbs *verbs)
{
	struct mv_cache_counts cache = mv_cache_counts(verbs->nics->cache);

	for (struct mv_port *port = verbs->open; port; port = port->next_open) {
		mv_say("link=verbs device=%s:%u peers=%" PRIu64 " xrc_peers=%" PRIu64
		       " packets_sent=%" PRIu64 " packets_received=%" PRIu64 " bytes_read=%" PRIu64
		       " bytes_written=%" PRIu64,
		       port->rail->device, port->rail->port, port->counts.peers,
		       port->counts.xrc_peers, port->counts.packets_sent,
		       port->counts.packets_received, port->counts.bytes_read,
		       port->counts.bytes_written);
	}
	if (verbs->counts.ring_packets)
		mv_say("ring packets_received=%" PRIu64, verbs->counts.ring_packets);
	if (verbs->counts.reconnects || verbs->counts.resent)
		mv_say("recovery reconnects=%" PRIu64 " packets_resent=%" PRIu64,
		       verbs->counts.reconnects, verbs->counts.resent);
	if (verbs->open)
		mv_say("cache hits=%" PRIu64 " misses=%" PRIu64 " evictions=%" PRIu64
		       " invalidations=%" PRIu64,
		       cache.hits, cache.misses, cache.evictions, cache.invalidations);
}
