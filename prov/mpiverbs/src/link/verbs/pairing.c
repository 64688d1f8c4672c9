/* Which of our rails calls which of a peer's, and with which transport. */
#include <unistd.h>

#include "base/settings.h"
#include "link/verbs/state.h"

static int reach(const struct mv_lane *lane, unsigned index)
{
	return (int)mv_min(mv_rail_reach(lane->port->rail, &lane->channel->contact[index]),
			   MV_REACH_SUBNET);
}

static int best_reach(const struct mv_lane *lane)
{
	int best = MV_REACH_NEVER;

	for (unsigned i = 0; i < MV_RAILS_MAX; i++)
		best = (int)mv_max(best, reach(lane, i));
	return best;
}

struct mv_lane *mv_dial_first_lane(struct mv_verbs_channel *channel)
{
	struct mv_lane *first = NULL;
	int best = MV_REACH_NEVER;

	mv_each_lane(channel, lane)
	{
		if (best_reach(lane) > best) {
			best = best_reach(lane);
			first = lane;
		}
	}
	return first;
}

/* Rails pair one to one, because a peer keeps one connection with us on each of its rails. */
static bool is_taken(const struct mv_lane *lane, unsigned index)
{
	struct mv_verbs_channel *channel = lane->channel;

	mv_each_lane(channel, other) if (channel->greeted && other != lane && other->qp &&
					 other->remote == index &&
					 (other->up || channel->lane)) return true;
	return false;
}

int mv_dial_contact(const struct mv_lane *lane)
{
	int best = best_reach(lane), candidates[MV_RAILS_MAX];
	unsigned first = lane->worked ? lane->remote : lane->port->index, count = 0;

	for (unsigned i = 0; best != MV_REACH_NEVER && i < MV_RAILS_MAX; i++) {
		unsigned index = (first + i) % MV_RAILS_MAX;

		if (reach(lane, index) == best && !is_taken(lane, index))
			candidates[count++] = (int)index;
	}
	return count ? candidates[lane->failures / 2 % count] : -1;
}

bool mv_dial_has_hope(struct mv_verbs_channel *channel)
{
	const struct mv_lane *first = mv_dial_first_lane(channel);
	int best;

	/* A hello replaces the contacts, and may leave none that we can reach. */
	if (!first)
		return false;
	best = best_reach(first);
	mv_each_lane(channel, lane) if (!lane->refused && best_reach(lane) == best) return true;
	return false;
}

/* With RC, each CPU of the node may run a rank that has a QP for each peer. */
static bool nears_qp_limit(const struct mv_port *port)
{
	const struct mv_verbs *verbs = port->verbs;
	size_t peers = mv_max(verbs->link->known_peers, verbs->channel_count);

	return peers * (size_t)sysconf(_SC_NPROCESSORS_ONLN) >
	       (size_t)port->device->limits.max_qp / 2;
}

enum mv_wish mv_dial_wish(const struct mv_lane *lane)
{
	if (lane->channel->membership == MV_MEMBERSHIP_EXTERNAL)
		return MV_WISH_EXTERNAL;
	if (!lane->port->rail->xrc || lane->rc_only || mv_settings.transport == MV_TRANSPORT_RC)
		return MV_WISH_RC;
	return mv_settings.transport == MV_TRANSPORT_XRC || nears_qp_limit(lane->port) ? MV_WISH_XRC
										       : MV_WISH_RC;
}
