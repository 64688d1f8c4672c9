/*
 * A header and a payload on their way to a peer: a message, an RMA request, or an answer to one.
 *
 * The first record holds the header and the payload's start; DATA records follow up to the pushed
 * length. Where the offer has an ID, the peer then fetches the rest or asks for it with PULL, and
 * ends the transfer with DONE.
 */
#ifndef MV_PROTO_OUTBOUND_H
#define MV_PROTO_OUTBOUND_H

#include "proto/peer.h"
#include "proto/window.h"

struct mv_outbound {
	struct mv_list member; /* on peer->outbounds */
	struct mv_list send;   /* on peer->sends until all is pushed */
	struct mv_list stream; /* on peer->streams while pulled bytes remain */
	struct mv_peer *peer;
	struct mv_report report; /* with no sink: not an operation of ours */
	struct mv_buffer from;
	size_t sent, pushed, pulled;
	uint32_t id;
	uint32_t header_size; /* 0 once the header has left */
	bool aborted;
	void *exposure;
	void *owned; /* freed at the end */
	struct mv_window_use use;
	struct mv_bulk flush;
	union mv_wire_header header;
};

/* The caller fills in `from`, the header and its size, and for an operation the report. */
struct mv_outbound *mv_outbound_create(struct mv_peer *peer);

/* Drops one that was never started. */
void mv_outbound_discard(struct mv_outbound *outbound);

/*
 * Decides how the payload travels, pushing at most `budget` bytes, and describes that in `offer`,
 * which lies in the header. `confirmed`: a DONE is wanted even if all is pushed. An outbound with
 * no offer pushes everything. False without memory.
 */
bool mv_outbound_offer(struct mv_outbound *outbound, struct mv_offer *offer, size_t budget,
		       bool confirmed);

/*
 * Sends what there is room for and queues the rest; the outbound may be gone on return. With
 * FI_INJECT in `flags` it leaves now, or is discarded with -FI_EAGAIN.
 */
MV_NOINLINE int mv_outbound_start(struct mv_outbound *outbound, uint64_t flags);

/* The payload's memory is going away. False while the peer may be fetching it. Only an answer
 * may be aborted before all is pushed. */
bool mv_outbound_abort(struct mv_outbound *outbound);

void mv_outbound_resume(struct mv_peer *peer);
const char *mv_outbound_on_pull(struct mv_peer *peer, const struct mv_wire_control *control);
const char *mv_outbound_on_done(struct mv_peer *peer, const struct mv_wire_control *control);
/* The sends that have been written whole, and wait for a flush. */
size_t mv_outbound_count_flushing(struct mv_peer *peer);
/* Fails the backlog too. */
void mv_outbound_fail_all(struct mv_peer *peer, struct mv_outcome outcome);

#endif
