/*
 * A queue pair with its rdmacm ID, and the accounting of its send queue.
 *
 * Requests are numbered, and a completion retires all up to its own, so most need no signal. A
 * failure is only noted where it is seen; mv_qp_close deals with it from the progress loop.
 * Nothing here calls the protocol.
 */
#ifndef MV_LINK_VERBS_QP_H
#define MV_LINK_VERBS_QP_H

#include "link/verbs/port.h"

enum mv_qp_kind {
	MV_QP_RC,
	MV_QP_XRC_SEND,
	MV_QP_XRC_TARGET,
};

enum mv_qp_state {
	MV_QP_RESOLVING,
	MV_QP_REQUESTING,
	MV_QP_ACCEPTING,
	MV_QP_UP,
	MV_QP_CLOSED, /* it waits for its last arrivals */
};

/* Why a connection failed. Both texts are static; `detail` may be NULL. */
struct mv_trouble {
	const char *what, *detail;
	bool silence; /* the rail, and not the peer, is the likely cause */
};

struct mv_qp {
	struct ibv_qp *qp;
	struct ibv_qp_ex *extended; /* NULL where requests go through ibv_post_send */
	struct mv_port *port;
	struct mv_pd *pd;
	uint32_t id;
	uint32_t posted, signalled, retired;
	uint32_t depth; /* 0 once it has failed */
	uint32_t signal_every, inline_size;
	struct mv_list works; /* in the order of their numbers */
	struct mv_list busy;  /* on port->busy, or lone */

	uint8_t kind, state;
	uint8_t crossings;  /* requests that we have refused in favour of this one */
	uint8_t knocked;    /* knocks beside this request that have had no answer */
	uint8_t callee_mtu; /* enum ibv_mtu */
	bool shared, drained;
	bool is_external;      /* its peer is outside the job */
	uint32_t session_id;   /* our route's, for the channel that it was made for */
	uint64_t request_mac;  /* of the request that we sent */
	bool is_port_restored; /* since it was closed */
	struct rdma_cm_id *cm;
	struct mv_lane *owner; /* whose peer holds the other end of `cm`; NULL with no `cm` */
	struct mv_list lanes;  /* that send through it */
	struct mv_list member; /* on port->qps */
	struct mv_list duty;   /* on verbs->dialling, ->failed or ->closed, or port->deferred_qps */
	struct mv_list cramped; /* lanes that wait for its next completion */
	struct mv_list query;	/* waiting for a path, or lone */
	struct mv_trouble trouble;
	uint64_t since;		/* of the dial, or of the close */
	uint64_t progress_time; /* when `retired` was first seen at `retired_then`; 0 before that */
	uint32_t retired_then;
	/* An XRC send QP's far end. */
	uint64_t domain;
	struct mv_contact remote;
};

/* What must happen when a request completes. */
struct mv_work {
	struct mv_list member;
	struct mv_lane *lane;
	struct mv_bulk *bulk;	  /* NULL: it shows that the packets before `landed` did land */
	struct mv_packet *packet; /* held till then, or NULL */
	uint32_t number;
	uint32_t length; /* of a bulk's chunk */
	uint32_t landed;
};

/* It has neither an ID nor a verbs QP yet. NULL without memory. */
struct mv_qp *mv_qp_create(struct mv_port *port, enum mv_qp_kind kind, struct mv_lane *owner);

static inline enum mv_wish mv_qp_get_wish(const struct mv_qp *qp)
{
	if (qp->kind != MV_QP_RC)
		return MV_WISH_XRC;
	return qp->is_external ? MV_WISH_EXTERNAL : MV_WISH_RC;
}

/* These two return an errno value. `sl` is the peer's wish, or -1. */
int mv_qp_allocate(struct mv_qp *qp);
int mv_qp_activate(struct mv_qp *qp, const struct rdma_conn_param *depths, int sl);

/* Offers an XRC send QP to other lanes, until it fails. */
void mv_qp_share(struct mv_qp *qp);
/* The shared QP to the node that `call` goes to, and to that domain there unless it is 0. */
struct mv_qp *mv_qp_find_shared(const struct mv_qp *call, uint64_t domain);

/* Notes the first failure. Nothing more is posted. */
void mv_qp_fail(struct mv_qp *qp, struct mv_trouble trouble);
void mv_port_break(struct mv_port *port, const char *why);
void mv_qp_on_event(struct mv_qp *qp, enum ibv_event_type event);

/* Ends the connection but keeps the QP. An XRC send QP fails, because its target goes. */
void mv_qp_hang_up(struct mv_qp *qp);

/* Stops the QP, ends its works and takes its lanes down. It is freed later. */
void mv_qp_close(struct mv_qp *qp);

/* Frees closed QPs whose last arrivals have been polled; with MV_NEVER, all. Returns when next. */
uint64_t mv_qp_reap(struct mv_verbs *verbs, uint64_t now);

/* The port transmits again, or is closing: mv_qp_reap may free the QPs that it has deferred. */
void mv_qp_release_deferred(struct mv_port *port);

/* Looks for send queues that have stopped. Returns when to look again. */
uint64_t mv_port_watch_departures(struct mv_port *port, uint64_t now);

/* Returns false if there was no completion. */
MV_NOINLINE bool mv_port_poll_departures(struct mv_port *port);

MV_INLINE bool mv_qp_is_full(const struct mv_qp *qp)
{
	return qp->posted - qp->retired >= qp->depth;
}

/* The last credits go one to a QP, so that those of stopped peers cannot take them all. */
MV_INLINE bool mv_qp_has_room(const struct mv_qp *qp)
{
	const struct mv_port *port = qp->port;

	return !mv_qp_is_full(qp) && (mv_likely(port->credits > port->scarce / 2) ||
				      (port->credits && mv_list_empty(&qp->busy)));
}

/* A work request with one buffer, which may be empty. */
struct mv_post {
	enum ibv_wr_opcode opcode; /* a send, a write or a read */
	unsigned flags;		   /* IBV_SEND_SIGNALED and IBV_SEND_INLINE */
	void *buffer;
	uint32_t length, lkey;
	uint64_t address;
	uint32_t rkey;
	uint32_t srq; /* XRC */
	bool chained; /* between mv_qp_open_chain and mv_qp_close_chain */
};

MV_NOINLINE void mv_qp_refuse_post(struct mv_qp *qp, int error);
MV_NOINLINE int mv_qp_post_plainly(struct mv_qp *qp, const struct mv_post *post, uint64_t id);
MV_NOINLINE int mv_qp_flush_send_list(struct mv_qp *qp);

/* These calls write the device's queue entry directly, with no ibv_send_wr to fill and parse. */
MV_INLINE int mv_qp_post_extended(struct mv_qp *qp, struct mv_post post, uint64_t id)
{
	struct ibv_qp_ex *extended = qp->extended;

	extended->wr_id = id;
	/* rxe learns of inline data only from the flag. */
	extended->wr_flags = post.flags;
	if (!post.chained)
		ibv_wr_start(extended);
	if (post.opcode == IBV_WR_SEND)
		ibv_wr_send(extended);
	else if (post.opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(extended, post.rkey, post.address);
	else
		ibv_wr_rdma_read(extended, post.rkey, post.address);
	if (qp->kind == MV_QP_XRC_SEND)
		ibv_wr_set_xrc_srqn(extended, post.srq);
	if (post.flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(extended, post.buffer, post.length);
	else
		ibv_wr_set_sge(extended, post.lkey, (uintptr_t)post.buffer, post.length);
	return post.chained ? 0 : ibv_wr_complete(extended);
}

/* The requests of a chain share one doorbell. No other may be posted meanwhile. */
MV_INLINE void mv_qp_open_chain(struct mv_qp *qp)
{
	if (qp->extended)
		ibv_wr_start(qp->extended);
}

MV_INLINE void mv_qp_close_chain(struct mv_qp *qp)
{
	int error = qp->extended ? ibv_wr_complete(qp->extended) : mv_qp_flush_send_list(qp);

	if (mv_unlikely(error))
		mv_qp_refuse_post(qp, error);
}

/* There is room. A failure is noted, and works that have the request's number end with the QP. */
MV_INLINE void mv_qp_post(struct mv_qp *qp, struct mv_post post)
{
	struct mv_port *port = qp->port;
	uint32_t number = ++qp->posted;
	uint64_t id = (uint64_t)qp->id << 32 | number;
	int error;

	if (--port->credits < port->scarce || number - qp->signalled >= qp->signal_every)
		post.flags |= IBV_SEND_SIGNALED;
	if (post.flags & IBV_SEND_SIGNALED) {
		qp->signalled = number;
		mv_list_join(&port->busy, &qp->busy);
	}
	if (mv_likely(qp->extended)) {
		error = mv_qp_post_extended(qp, post, id);
	} else {
		/* Only a copy escapes, so the original can stay in registers. */
		struct mv_post copy = post;

		error = mv_qp_post_plainly(qp, &copy, id);
	}
	if (mv_unlikely(error))
		mv_qp_refuse_post(qp, error);
}

#endif
