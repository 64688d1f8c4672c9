/*
 * The receiving end of an offer (see outbound.h). Pushed bytes go to a stash until the inbound is
 * bound to a buffer. The rest is then fetched by the link; whenever the link declines or fails,
 * it is pulled through records instead, which survive a reconnection.
 */
#ifndef MV_PROTO_INBOUND_H
#define MV_PROTO_INBOUND_H

#include "proto/peer.h"
#include "proto/window.h"

/* What a completion says of an arrival. */
struct mv_label {
	uint64_t tag, data;
	size_t length;
	uint16_t inbox;
	uint8_t flags; /* the record's */
};

struct mv_inbound {
	struct mv_list member; /* on peer->inbounds while the session lasts */
	struct mv_list pull;   /* on peer->pulls, or lone */
	struct mv_peer *peer;
	struct mv_offer offer;
	struct mv_buffer to;
	size_t received, pulled;
	char *stash;
	bool fetching;
	enum mv_refusal refusal; /* ours, told to the peer; or the peer's, if it aborted */
	/* NULL until bound. Called once, last: the inbound is freed after it. */
	void (*finish)(struct mv_inbound *inbound, struct mv_outcome outcome);
	void *owner;
	struct mv_label label;
	struct mv_window_use use;
	struct mv_bulk bulk;
};

/*
 * Checks an offer whose first record brought `head` bytes. The caller must then bind or stash,
 * and feed those bytes. Returns NULL, or a reason to fail the channel.
 */
const char *mv_inbound_create(struct mv_peer *peer, const struct mv_offer *offer, size_t head,
			      struct mv_inbound **inbound);

/* False without memory. */
bool mv_inbound_stash(struct mv_inbound *inbound);

/*
 * Gives the payload its place (NULL: none), then the `head` bytes of the first record if they have
 * not been fed. What does not fit is dropped. The inbound may be gone on return.
 */
void mv_inbound_bind(struct mv_inbound *inbound, const struct mv_buffer *to,
		     void (*finish)(struct mv_inbound *, struct mv_outcome), const void *head,
		     size_t head_length);

/* Takes an offer whose payload nobody wants, and tells the peer `refusal`. */
void mv_inbound_drop(struct mv_inbound *inbound, enum mv_refusal refusal, size_t head_length);

/* The payload's next bytes. The inbound may be gone on return. */
void mv_inbound_feed(struct mv_inbound *inbound, const void *bytes, size_t length);

/* The buffer is going away. No fetch may be under way. */
void mv_inbound_abort(struct mv_inbound *inbound);

const char *mv_inbound_on_data(struct mv_peer *peer, const void *bytes, size_t length,
			       bool aborted);
void mv_inbound_fail_all(struct mv_peer *peer, struct mv_outcome outcome);

#endif
