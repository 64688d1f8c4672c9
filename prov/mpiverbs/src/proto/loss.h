/*
 * Keeps a peer from seeing a later operation of ours after one that was lost with a session.
 *
 * The peer is blocked until its address leaves the address vector. An error entry does not make
 * that needless, because an MPI library keeps it in a request while the application sends on. Only
 * a peer with a socket address, where a new process may be expected, stays usable if every lost
 * operation has such an entry.
 */
#ifndef MV_PROTO_LOSS_H
#define MV_PROTO_LOSS_H

#include "proto/peer.h"

/* What one session has lost. */
struct mv_loss {
	uint64_t token;		 /* first, as the key of proto->losses.by_token */
	size_t reported_count;	 /* operations with an error entry */
	size_t unreported_count; /* the application takes these for successful */
};

/* Adds an operation that has just failed with its session. */
void mv_loss_add_operation(struct mv_loss *loss, struct mv_report report);

/* Blocks the peer if `loss` requires that. Returns the number of lost operations then, or else 0.
 */
size_t mv_loss_record(struct mv_proto *proto, const struct mv_loss *loss);

bool mv_loss_blocks_peer(struct mv_proto *proto, uint64_t token);

/* The status of operations with a blocked peer. `text` has room for MV_REFUSAL_TEXT_SIZE. */
struct mv_outcome mv_loss_describe(const struct mv_name *name, char *text);

/* Fails an operation for a blocked peer: returns 0 if it has queued an error entry. */
int mv_loss_reject(const struct mv_name *name, const struct mv_transmit *transmit);

/* Tells the peer whether we block it, so that its receives for our messages fail and do not hang.
 */
void mv_loss_notify(struct mv_peer *peer);
void mv_loss_on_notice(struct mv_peer *peer, uint64_t lost_count);

/* The address is leaving the address vector. */
void mv_loss_clear(struct mv_proto *proto, uint64_t token);

void mv_loss_clear_all(struct mv_proto *proto);

#endif
