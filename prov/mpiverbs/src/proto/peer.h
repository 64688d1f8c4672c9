/*
 * What the protocol knows of one peer for one session. It outlives its channel for as long as
 * messages that came through it wait to be received.
 */
#ifndef MV_PROTO_PEER_H
#define MV_PROTO_PEER_H

#include "proto/proto.h"
#include "proto/wire.h"

#define MV_NO_INDEX SIZE_MAX

/* The receiving side of flow control (credit.c). */
struct mv_lender {
	/* Credit for matched messages that has not been returned. Below 0 after a loan. */
	int64_t owed;
	int64_t held;	       /* what its unexpected messages cost */
	int64_t owed_at_check; /* `owed` less what has been matched since the last check */
	uint64_t next_check, last_match, waiting_since, min_grant_delay;
};

struct mv_peer {
	struct mv_channel *channel; /* NULL once the session is over */
	struct mv_proto *proto;
	uint64_t credit;
	size_t short_limit;  /* the longest message that goes as one record */
	uint64_t slow_flags; /* a send with any of these cannot complete on the spot */
	/* Waiting for room in the channel, in this order of precedence. */
	struct mv_list replies, sends, streams;
	struct mv_lender lender;
	size_t references;

	struct mv_list outbounds, inbounds, queries; /* all that there are */
	struct mv_list pulls;			     /* inbounds, in the order that we asked */
	struct mv_inbound *filling;		     /* whose pushed bytes are still coming */
	size_t operations;			     /* ours, begun and not yet complete */
	size_t index;				     /* where proto->peers has it */
	struct mv_list backlog;			     /* see backlog.h */
	struct mv_list ready_entry;		     /* on proto->ready_peers, or unlinked */
	size_t queued_atomic_count;		     /* entries of the backlog that are atomics */
	size_t queued_fence_count;		     /* entries of the backlog with FI_FENCE */
	size_t query_count;
	struct mv_list attention; /* on proto->troubled, or lone */
	bool starved;		  /* we have asked for credit */
	bool short_of_memory;	  /* a reply was lost: the session must end */
	bool blocks_us;		  /* it has lost operations for us (loss.h) */
	struct mv_name name;
};

/* How an operation of ours is reported. */
struct mv_report {
	const struct mv_sink *sink;
	void *context;
	uint64_t flags;
};

/* How something ended: `error` is 0 or a positive FI code. */
struct mv_outcome {
	int error;
	const char *text;
};

#define MV_SUCCESS ((struct mv_outcome){})
#define MV_NO_MEMORY "we ran out of memory for its traffic"

/* The flags that a completion repeats from its operation. */
#define MV_REPORTED_FLAGS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

MV_INLINE struct mv_report mv_report_of(const struct mv_transmit *transmit)
{
	return (struct mv_report){transmit->sink, transmit->context, transmit->flags};
}

MV_INLINE void mv_report_success(struct mv_report report)
{
	if ((report.flags & FI_COMPLETION) && report.sink->queue)
		*mv_queue_push(report.sink->queue, FI_ADDR_NOTAVAIL) = (struct fi_cq_tagged_entry){
			.op_context = report.context, .flags = report.flags & MV_REPORTED_FLAGS};
	mv_counter_count(report.sink->counter);
}

/* Counts an operation of ours as under way. */
void mv_operation_begin(struct mv_peer *peer);
void mv_operation_end(struct mv_peer *peer, struct mv_report report, struct mv_outcome outcome);

/*
 * The peer for a new operation, or why there is none. With 0 and no peer, the operation
 * has already completed with an error entry.
 */
int mv_peer_for(struct mv_proto *proto, const struct mv_transmit *transmit, struct mv_peer **peer);

/* Finds or starts the session with a peer. */
int mv_peer_meet(struct mv_proto *proto, const struct mv_name *name, struct mv_peer **peer);

/* The peer of a channel, made at first need. NULL without memory. */
struct mv_peer *mv_peer_of(struct mv_channel *channel);

MV_INLINE void mv_peer_release(struct mv_peer *peer)
{
	if (mv_unlikely(!--peer->references))
		free(peer);
}

/* Sends a control record, now or when there is room. Nothing happens once the session is over. */
void mv_peer_reply(struct mv_peer *peer, enum mv_record_type type, uint32_t id,
		   enum mv_refusal error, uint64_t amount);

/* Ends the session at the next timer run, because a record could not be queued. */
void mv_peer_set_out_of_memory(struct mv_peer *peer);

/* In proto.c: has the next progress run call mv_backlog_start. */
MV_NOINLINE void mv_proto_schedule_backlog(struct mv_peer *peer);

/* Whether nothing waits to be sent but payloads that the peer asked for. */
bool mv_peer_is_flushed(const struct mv_peer *peer);

/* What a refusal from the wire means to the user. `text` has room for MV_REFUSAL_TEXT_SIZE. */
#define MV_REFUSAL_TEXT_SIZE 256
struct mv_outcome mv_peer_refusal(const struct mv_peer *peer, uint32_t refusal, char *text);

struct mv_reply {
	struct mv_list member;
	struct mv_wire_control control;
};

#endif
