/*
 * The protocol as api/ sees it: one endpoint's traffic with all its peers. Every call needs the
 * engine's lock, and arguments that api/ has checked.
 */
#ifndef MV_PROTO_PROTO_H
#define MV_PROTO_PROTO_H

#include <rdma/fi_rma.h>

#include "base/ids.h"
#include "base/pool.h"
#include "link/link.h"
#include "match/match.h"
#include "proto/arena.h"
#include "proto/book.h"
#include "proto/buffer.h"
#include "proto/completion.h"

#define MV_INJECT_MAX MV_RECORD_PAYLOAD
/* Bytes of operands in one atomic operation. */
#define MV_ATOMIC_MAX (4 * MV_KIB - 64)

/* Posted receives and unexpected messages. Endpoints that share a receive context share one. */
struct mv_mailbox {
	struct mv_matcher untagged, tagged;
	struct mv_matcher claims; /* messages that FI_CLAIM has reserved, by context */
	struct mv_pool receives;
	size_t multi_minimum;
};

/* One receive context of an endpoint: where its messages are matched, and what they report. */
struct mv_inbox {
	struct mv_mailbox *mailbox; /* NULL: the endpoint receives no messages */
	struct mv_sink receive;
	struct mv_counter *remote_read, *remote_write;
	uint64_t forced;      /* FI_COMPLETION, unless completion is selective */
	uint64_t source_caps; /* FI_SOURCE and FI_SOURCE_ERR, if asked for */
	struct mv_proto *proto;
};

struct mv_proto {
	/* Set by api/ before mv_proto_start. The inboxes never move; their fields may change. */
	struct mv_book *book;
	struct mv_windows *windows;
	struct mv_inbox *inboxes;
	size_t inbox_count;

	struct mv_peer **peers; /* by index in the book, for those in use */
	size_t peer_slots;
	struct mv_link link;
	struct mv_client client;
	struct mv_pool outbounds, inbounds, replies, unexpected, query_pool;
	struct mv_ids offers, queries;
	struct mv_list troubled;    /* peers that wait for credit from us, or must be failed */
	struct mv_list ready_peers; /* whose backlog may be able to start */
	struct {
		size_t now, peak; /* in bytes of credit */
		uint64_t next_trim;
		struct mv_arena arena;
		bool has_warned; /* that the budget is used up */
	} held;			 /* for unexpected messages */
	struct {
		bool *lost; /* by index in the book: a session has failed, and none closed since */
		size_t slots;
		uint64_t next_round, pause;
	} vigil;
	struct {
		void *by_token;		 /* a tsearch tree of struct mv_loss */
		struct mv_loss *current; /* of the session whose operations are being failed */
		bool blocks_all;	 /* there was no memory to record one */
	} losses;
	bool started, closing;
	struct {
		uint64_t sent, received, rendezvous, unexpected, fetched, copied;
		uint64_t reads, writes, direct, atomics;
	} counts;
};

/* `proto` is zeroed. The name is then in proto->link.name. `source` is as in mv_link_open. */
int mv_proto_open(struct mv_proto *proto, struct mv_engine *engine, struct mv_nics *nics,
		  const struct mv_contact *source, const void *auth_key, size_t auth_key_size);
int mv_proto_start(struct mv_proto *proto);

/*
 * Needs mv_engine_lock, which it drops while it waits for the last acks. Pending operations end
 * with no report, but for a shared context's receives, and the endpoint's unexpected messages leave
 * their mailboxes.
 */
void mv_proto_close(struct mv_proto *proto);

/* Call before an index leaves the book. */
void mv_proto_forget(struct mv_proto *proto, size_t index);

void mv_mailbox_init(struct mv_mailbox *mailbox);
/* After each endpoint that used it is closed. Drops the posted receives. */
void mv_mailbox_fini(struct mv_mailbox *mailbox);

/* What a caller asks to transmit. Nothing that it points to is kept, but the buffers and sink. */
struct mv_transmit {
	const struct iovec *iov;
	size_t count;  /* at most MV_IOV_LIMIT */
	size_t length; /* the iovecs' sum */
	size_t index;  /* the peer, in the book; an unused index gives -FI_EINVAL */
	uint16_t inbox;
	uint64_t tag, data;
	/*
	 * What the completion will say (such as FI_TAGGED | FI_SEND), with FI_COMPLETION if a
	 * success is to be queued, FI_REMOTE_CQ_DATA, FI_INJECT, FI_MORE, FI_FENCE and a level.
	 */
	uint64_t flags;
	void *context;
	const struct mv_sink *sink;
};

/* A receive's flag: it has one buffer, and reports to a queue alone, with no source. */
#define MV_PLAIN_RECEIVE (UINT64_C(1) << 62)

struct mv_receive_request {
	const struct iovec *iov;
	size_t count, length;
	uint64_t tag, ignore;
	uint64_t source; /* a token, or MV_ANY_SOURCE */
	/* FI_MSG or FI_TAGGED, FI_RECV, FI_COMPLETION, FI_MULTI_RECV, and those of a probe */
	uint64_t flags;
	void *context;
	/* NULL on a shared context: the inbox that the message came through reports it. */
	const struct mv_sink *sink;
};

/* mv_send is in proto/send.h, and mv_receive in proto/receive.h: their short paths are inline. */

/* FI_PEEK, FI_CLAIM or both, perhaps with FI_DISCARD. A miss is reported to request->sink. */
int mv_probe(struct mv_mailbox *mailbox, const struct mv_receive_request *request);

/* Cancels the oldest posted receive with that context, if any. `sink` serves one that has none. */
bool mv_cancel(struct mv_mailbox *mailbox, void *context, const struct mv_sink *sink);

/* FI_READ or FI_WRITE is in the flags. The remote lengths sum to the local length. */
MV_NOINLINE int mv_rma(struct mv_proto *proto, const struct mv_transmit *local,
		       const struct fi_rma_iov *remote, size_t remote_count);

/* Each buffer that the operation uses has the remote length in bytes, at most MV_ATOMIC_MAX. */
struct mv_atomic_request {
	struct mv_transmit operand; /* empty for FI_ATOMIC_READ */
	const struct iovec *compare, *result;
	size_t compare_count, result_count; /* 0 where the call has no such buffer */
	const struct fi_rma_iov *remote;
	size_t remote_count;
	uint8_t datatype, op;
};

int mv_atomic(struct mv_proto *proto, const struct mv_atomic_request *request);

#endif
