/*
 * Receives that name a peer, and fail if it does. Posting one costs nothing here: a slow round over
 * the posted receives has the links watch their peers, and calls again those whose sessions failed.
 *
 * A peer that was never met, or that closed in good order, fails none: the program may yet cancel
 * them. Nor do a shared context's fail, since another endpoint may still hold the message.
 */
#ifndef MV_PROTO_VIGIL_H
#define MV_PROTO_VIGIL_H

#include "proto/peer.h"

/* Returns when to call again, or MV_NEVER. */
uint64_t mv_vigil_tick(struct mv_proto *proto, uint64_t now);

/* The session with that token is over. Returns whether a receive failed with it. */
bool mv_vigil_on_end(struct mv_proto *proto, uint64_t token, struct mv_outcome outcome);

void mv_vigil_forget(struct mv_proto *proto, size_t index);

#endif
