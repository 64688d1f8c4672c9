/* Messages that arrived before their receive. They are copied to unpinned memory of their size. */
#ifndef MV_PROTO_UNEXPECTED_H
#define MV_PROTO_UNEXPECTED_H

#include "proto/receive.h"

struct mv_unexpected {
	struct mv_arrived match;
	struct mv_peer *peer; /* holds a reference */
	uint64_t data;
	uint32_t length; /* of a short message */
	uint16_t inbox;
	uint8_t flags; /* the record's */
	bool is_long;
	/* A short message's payload, or a long one's inbound. */
	union {
		struct mv_inbound *inbound;
		char bytes[sizeof(void *)];
	} body[];
};

/* Payloads up to this size come from a pool. */
#define MV_UNEXPECTED_POOLED 24

/* For a payload. NULL without memory. Release it to proto->held.arena. */
void *mv_unexpected_allocate(struct mv_proto *proto, size_t size);

/* Keeps a short message, or with `inbound` a long one. False without memory. */
bool mv_unexpected_keep(struct mv_peer *peer, struct mv_mailbox *mailbox,
			const struct mv_label *label, const void *payload,
			struct mv_inbound *inbound);

/* Gives a drained flood's memory back to the system. Returns when to call again, or MV_NEVER. */
uint64_t mv_unexpected_tick(struct mv_proto *proto, uint64_t now);

/* Drops the messages that came through an endpoint which is closing. */
void mv_unexpected_purge(struct mv_mailbox *mailbox, const struct mv_proto *proto);

#endif
