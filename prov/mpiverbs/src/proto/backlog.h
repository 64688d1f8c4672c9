/*
 * A peer's transmit backlog: operations that were accepted but cannot start yet, in posting order.
 * A send waits here for credit, and an operation with FI_FENCE for the completion of earlier ones.
 * Later sends queue behind either; later RMA and atomics only behind a fence, and atomics also
 * behind queued atomics, whose order is promised.
 *
 * An entry holds no ID, registration or transport buffer, so only memory limits the backlog.
 */
#ifndef MV_PROTO_BACKLOG_H
#define MV_PROTO_BACKLOG_H

#include "proto/peer.h"

/* Whether an operation with these flags must be queued to keep the order that FI_FENCE defines. */
MV_INLINE bool mv_backlog_is_fenced(const struct mv_peer *peer, uint64_t flags)
{
	return peer->queued_fence_count ||
	       ((flags & FI_FENCE) && (peer->operations || !mv_list_empty(&peer->backlog)));
}

/*
 * Appends an operation. A send uses only request->operand, and RMA also request->remote. The iovec
 * arrays are copied, and under FI_INJECT the payload too. Returns 0 or -FI_ENOMEM.
 */
MV_NOINLINE int mv_backlog_append(struct mv_peer *peer, const struct mv_atomic_request *request);

/* The first entry may now be able to start. The next progress run calls mv_backlog_start. */
MV_INLINE void mv_backlog_schedule(struct mv_peer *peer)
{
	if (mv_unlikely(!mv_list_empty(&peer->backlog)))
		mv_proto_schedule_backlog(peer);
}

/* Starts entries until one has to wait. Returns whether any started. */
bool mv_backlog_start(struct mv_peer *peer);

/*
 * Drops the last entries of closing contexts, as far as they have FI_COMPLETION: their caller knows
 * that they are incomplete. Returns whether no entry of a closing context remains.
 */
bool mv_backlog_cancel_closing(struct mv_peer *peer);

void mv_backlog_fail_all(struct mv_peer *peer, struct mv_outcome outcome);

#endif
