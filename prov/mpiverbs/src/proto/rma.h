/* The second halves of mv_rma and mv_atomic, for operations that no fence holds back. */
#ifndef MV_PROTO_RMA_H
#define MV_PROTO_RMA_H

#include "proto/peer.h"

/* Both return -FI_EAGAIN only while the channel is full. */
int mv_rma_start(struct mv_peer *peer, const struct mv_transmit *local,
		 const struct fi_rma_iov *remote, size_t remote_count);
int mv_atomic_start(struct mv_peer *peer, const struct mv_atomic_request *atomic);

#endif
