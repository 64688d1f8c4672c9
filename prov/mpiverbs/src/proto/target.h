/* Carries out a peer's reads, writes and atomics. */
#ifndef MV_PROTO_TARGET_H
#define MV_PROTO_TARGET_H

#include "proto/peer.h"

/* Returns NULL, or a reason to fail the channel. */
MV_NOINLINE const char *mv_target_on_access(struct mv_peer *peer,
					    const struct mv_wire_access *record, size_t length);
const char *mv_target_on_long_write(struct mv_peer *peer, const struct mv_wire_long_write *record,
				    size_t head);

#endif
