/*
 * Rings, into which a few busy peers write their small packets. That spares the HCA a receive
 * request and a completion, and us their handling.
 *
 * A packet keeps its number, and its slot follows from that. So the window of unacked packets is
 * the ring's flow control, and a packet that is lost here is sent again like any other.
 *
 * A write raises no event. Before the process sleeps it withdraws its rings, and the peer's ack of
 * that wakes it for whatever was still written.
 */
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "link/verbs/state.h"

#define RINGS_MAX 16
#define RING_SIZE (MV_RING_SLOTS * sizeof(struct mv_ring_slot))
/* Packets that a peer must send, while the application polls, to count as busy. */
#define BUSY_PACKETS 32

void mv_verbs_mark_plain(struct mv_verbs_channel *channel)
{
	channel->plain_mark = channel->greeted && !mv_ring_is_polled(channel->ring)
				      ? channel->route.proof
				      : MV_NO_PLAIN_MARK;
}

static void set_state(struct mv_ring *ring, enum mv_ring_state state)
{
	struct mv_verbs *verbs = ring->channel->verbs;

	ring->state = state;
	mv_list_unlink(&ring->member);
	mv_list_append(mv_ring_is_polled(ring) ? &verbs->rings : &verbs->closed_rings,
		       &ring->member);
	mv_verbs_mark_plain(ring->channel);
}

void mv_ring_destroy(struct mv_verbs_channel *channel)
{
	struct mv_ring *ring = channel->ring;

	if (!ring)
		return;
	if (ring->mr)
		ibv_dereg_mr(ring->mr);
	mv_pages_unmap(ring->slots, RING_SIZE);
	mv_list_unlink(&ring->member);
	channel->verbs->ring_count--;
	channel->ring = NULL;
	free(ring);
}

/* Each has a key of its own, which reaches no other peer's packets. */
static void create(struct mv_verbs_channel *channel, struct mv_port *port)
{
	struct mv_ring *ring = channel->ring = calloc(1, sizeof(*ring));

	if (!ring)
		return;
	ring->channel = channel;
	ring->port = port;
	ring->slots = mv_pages_map(RING_SIZE);
	mv_list_init(&ring->member);
	channel->verbs->ring_count++;
	if (!ring->slots ||
	    !(ring->mr = mv_pd_register(&port->device->job_pd, ring->slots, RING_SIZE,
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)))
		mv_ring_destroy(channel);
}

static bool can_use_ring(const struct mv_lane *lane)
{
	return lane->up && mv_qp_get_wish(lane->qp) == MV_WISH_RC;
}

static void open_ring(struct mv_verbs_channel *channel, struct mv_lane *lane)
{
	struct mv_verbs *verbs = channel->verbs;

	if (channel->ring && channel->ring->port != lane->port)
		mv_ring_destroy(channel);
	if (!channel->ring && verbs->ring_count == RINGS_MAX &&
	    !mv_list_empty(&verbs->closed_rings))
		mv_ring_destroy(
			mv_list_first(&verbs->closed_rings, struct mv_ring, member)->channel);
	if (!channel->ring && verbs->ring_count < RINGS_MAX)
		create(channel, lane->port);
	if (!channel->ring)
		return;
	/* A packet that was also sent again may have been left, and its number will recur. */
	memset(channel->ring->slots, 0, RING_SIZE);
	set_state(channel->ring, MV_RING_OFFERING);
	mv_verbs_schedule(channel, 0);
}

/* Until then the peer may not know, and may go on writing. */
static void close_if_acked(struct mv_ring *ring)
{
	if (ring->state == MV_RING_WITHDRAWN && !mv_precedes(ring->channel->acked, ring->acked_at))
		set_state(ring, MV_RING_CLOSED);
}

void mv_ring_withdraw(struct mv_ring *ring)
{
	if (ring->state == MV_RING_OFFERING) {
		set_state(ring, MV_RING_CLOSED);
	} else if (ring->state == MV_RING_OPEN) {
		ring->state = MV_RING_WITHDRAWING;
		mv_verbs_schedule(ring->channel, 0);
	} else {
		close_if_acked(ring);
	}
}

/* In soft-RoCE a write costs as much as a send, so a ring would only add its seals. */
static bool is_wanted(const struct mv_device *device)
{
	return device->nics->memlock >= MV_MEMLOCK_AMPLE &&
	       (mv_settings.ring == MV_SWITCH_ON ||
		(mv_settings.ring == MV_SWITCH_AUTO && !mv_device_is_soft_roce(device)));
}

void mv_ring_review(struct mv_verbs_channel *channel)
{
	struct mv_verbs *verbs = channel->verbs;
	struct mv_lane *lane = &channel->lanes[channel->heard_on];

	if (channel->ring && channel->ring->port != lane->port)
		mv_ring_withdraw(channel->ring);
	else if (channel->ring)
		close_if_acked(channel->ring);
	if (verbs->engine->absent || mv_ring_is_polled(channel->ring)) {
		channel->busy_since = channel->expected;
	} else if (channel->expected - channel->busy_since >= BUSY_PACKETS ||
		   mv_settings.ring == MV_SWITCH_ON) {
		channel->busy_since = channel->expected;
		if (can_use_ring(lane) && is_wanted(lane->port->device))
			open_ring(channel, lane);
	}
}

void mv_ring_announce(struct mv_ring *ring)
{
	struct mv_verbs_channel *channel = ring->channel;
	struct mv_ring_offer offer = {.rail = ring->port->index};
	bool opens = ring->state == MV_RING_OFFERING;

	if ((!opens && ring->state != MV_RING_WITHDRAWING) || channel->bye_sent)
		return;
	if (opens) {
		offer.address = (uintptr_t)ring->slots;
		offer.key = ring->mr->rkey;
	}
	if (mv_verbs_announce(channel, MV_PACKET_RING | (opens ? 0 : MV_PACKET_ASK), &offer,
			      sizeof(offer))) {
		ring->state = opens ? MV_RING_OPEN : MV_RING_WITHDRAWN;
		ring->acked_at = channel->next;
	} else {
		mv_list_join(&channel->verbs->starved, &channel->starved);
		mv_verbs_start_timers(channel);
	}
}

void mv_ring_withdraw_all(struct mv_verbs *verbs)
{
	mv_list_each(&verbs->rings, struct mv_ring, member, ring)
		mv_ring_withdraw(ring);
}

const char *mv_ring_on_offer(struct mv_verbs_channel *channel, const void *body, size_t length)
{
	struct mv_ring_offer offer;

	if (length != sizeof(offer))
		return "it offered a ring wrongly";
	memcpy(&offer, body, sizeof(offer));
	mv_each_lane(channel, lane)
	{
		bool fits = can_use_ring(lane) && lane->remote == offer.rail;

		lane->ring_address = fits ? offer.address : 0;
		lane->ring_key = offer.key;
	}
	return NULL;
}
