/*
 * A data call of any kind, and the general way that each can take: checks, then the protocol at
 * once or, with FI_TRIGGER, the agenda.
 */
#ifndef MV_API_CALL_H
#define MV_API_CALL_H

#include "api/handle.h"

#define MV_REFUSED_FLAGS (FI_COMMIT_COMPLETE | FI_MULTICAST)
/* What a call's own flags may hold. Others mean nothing to it, and are ignored. */
#define MV_TX_FLAGS (MV_TX_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | MV_REFUSED_FLAGS)
#define MV_PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)
#define MV_RX_FLAGS (MV_RX_DEFAULTS | MV_PROBE_FLAGS)

/* An inject call: no success is queued even where completion is not selective. */
#define MV_SILENT (UINT64_C(1) << 63)

/* What only an atomic has. The lists are in bytes. */
struct mv_atomic_parts {
	struct iovec compare[MV_IOV_LIMIT], result[MV_IOV_LIMIT];
	size_t compare_count, result_count;
	uint8_t datatype, op;
};

struct mv_call {
	/*
	 * The caller gives the buffers, tag, data, context and flags. Those name the kind, as the
	 * completion will. A receive has FI_RECV.
	 */
	struct mv_transmit local;
	fi_addr_t address;
	uint64_t ignore;
	const struct fi_rma_iov *remote;
	size_t remote_count;
	const struct mv_atomic_parts *atomic;
};

/* The flags of an inject call. Only a counter can tell its completion level. */
MV_INLINE uint64_t mv_inject_flags(const struct mv_handle *handle)
{
	const struct mv_transmitter *transmitter = handle->transmitter;
	bool counted = transmitter && transmitter->send.counter;

	return FI_INJECT | MV_SILENT | (counted ? handle->tx_defaults & MV_LEVELS : 0);
}

/* Whether the operation's end would be told to anyone. Under a counter it needs no queue. */
MV_INLINE bool mv_sink_is_bound(const struct mv_sink *sink)
{
	return sink->queue || sink->counter;
}

/* Checks and makes a call. It takes the lock. */
ssize_t mv_call_make(struct mv_handle *handle, struct mv_call *call);

/* Checks a call, and fills in its length and sink. */
int mv_call_check(struct mv_handle *handle, struct mv_call *call);

/* Hands a checked call to the protocol. Needs the lock. */
int mv_call_start(struct mv_handle *handle, struct mv_call *call);

#endif
