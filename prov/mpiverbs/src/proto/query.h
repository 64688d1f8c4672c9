/* Operations of ours that wait for an ANSWER: reads, short writes and atomics. */
#ifndef MV_PROTO_QUERY_H
#define MV_PROTO_QUERY_H

#include "proto/peer.h"

/* The largest injected write that is kept here while RDMA carries it. */
#define MV_QUERY_COPY_MAX 256

/* It also holds a read or write while RDMA tries it, since a failure must be retried in records. */
struct mv_query {
	struct mv_list member; /* on peer->queries until the answer begins */
	struct mv_peer *peer;
	struct mv_report report;
	struct mv_buffer buffer;
	uint32_t id;

	uint16_t inbox;
	struct fi_rma_iov remote;
	struct mv_bulk bulk;
	char copy[MV_QUERY_COPY_MAX];
};

/* NULL without memory. The caller fills in the buffer, and calls mv_operation_begin in the end. */
struct mv_query *mv_query_create(struct mv_peer *peer, const struct mv_transmit *transmit);

/* Drops one that never began. */
void mv_query_discard(struct mv_query *query);
void mv_query_end(struct mv_query *query, struct mv_outcome outcome);

/* That of the query which the inbound answers, or NULL. */
const struct mv_sink *mv_query_sink(const struct mv_inbound *inbound);

MV_NOINLINE const char *mv_query_on_answer(struct mv_peer *peer,
					   const struct mv_wire_answer *record, size_t length);
const char *mv_query_on_long_answer(struct mv_peer *peer, const struct mv_wire_long_answer *record,
				    size_t head);
void mv_query_fail_all(struct mv_peer *peer, struct mv_outcome outcome);

#endif
