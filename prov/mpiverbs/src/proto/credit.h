/*
 * Flow control. A sender pays credit for each message, and gets it back when the message is
 * matched. A sender that runs out requests more, and is granted it at once while the receiver's
 * unexpected messages are within FI_MPIVERBS_UNEXPECTED_BUDGET. Past the budget it gets more only
 * from a receiver that has matched nothing for a while, which may be waiting for a later message.
 */
#ifndef MV_PROTO_CREDIT_H
#define MV_PROTO_CREDIT_H

#include "proto/peer.h"

/* Returns all that is owed, if anything. */
void mv_credit_repay(struct mv_peer *peer);

/* A message that cost `charge` has been matched or dropped. */
MV_INLINE void mv_credit_free(struct mv_peer *peer, size_t charge)
{
	peer->lender.owed += (int64_t)charge;
	if (mv_unlikely(peer->lender.owed >= (int64_t)MV_CREDIT_WINDOW / 4))
		mv_credit_repay(peer);
}

/* After keeping a message: NULL, or a reason to fail a peer that has overdrawn its credit. */
MV_INLINE const char *mv_credit_check(const struct mv_peer *peer)
{
	return peer->lender.held + peer->lender.owed > (int64_t)MV_CREDIT_WINDOW
		       ? "it sent more than its credit allows"
		       : NULL;
}

/* A send lacks credit. Returns -FI_EAGAIN. */
int mv_credit_request(struct mv_peer *peer);

void mv_credit_on_grant(struct mv_peer *peer, uint64_t amount);
void mv_credit_on_starved(struct mv_peer *peer);

/* For a peer that waits for credit from us. Returns when to call again, or MV_NEVER. */
uint64_t mv_credit_tick(struct mv_peer *peer, uint64_t now);

#endif
