/* The objects of a card, and how the two ends of a transfer talk. */
#ifndef SOFTHCA_CARD_H
#define SOFTHCA_CARD_H

#include <sys/uio.h>

#include "model.h"

/* A message moves in pieces of at most this size, between which other QPs get their turn. */
#define PIECE_SIZE (128u << 10)
#define PSN_MASK 0xffffff

struct mr {
	struct object object;
	struct object *pd;
	uint64_t address, length, iova, pinned;
	uint32_t key, access;
};

struct ah {
	struct object object;
	struct route route;
	struct ibv_ah_attr attributes;
};

struct xrcd {
	struct object object;
	int file; /* keeps the inode's number from being reused */
	dev_t device;
	ino_t inode;
	LIST_ENTRY(xrcd) link;
};

struct cq {
	struct object object;
	struct channel *channel;
	struct ring *ring;
	uint32_t entries;
	bool overrun;
};

struct receive_queue {
	struct ring *ring;
	void *cookie;
};

struct srq {
	struct object object;
	uint64_t number;
	struct object *pd;
	struct xrcd *xrcd;
	struct cq *cq;
	struct receive_queue queue; /* its ring's flag is the limit */
};

/* A process's hold on a QP. Only an XRC target can have several. */
struct qp_handle {
	struct object object;
	struct qp *qp;
	LIST_ENTRY(qp_handle) link;
};

/* How far a pass over the send queue has come. */
struct cursor {
	uint32_t position;
	uint64_t offset;
	uint64_t resume; /* the end of a time-out, or of the current piece's time on the wire */
	bool on_wire;
	unsigned retries, rnr_retries;
	const char *silence; /* why the last try had no answer */
};

/* The receive that a message is filling. Its queue may be destroyed meanwhile, hence handles. */
struct taken_receive {
	bool valid;
	uint32_t srq;
	uint64_t wr_id, sges;
	struct ibv_sge *sge;
};

struct late_write;

struct qp {
	struct object object;
	uint64_t number;
	enum ibv_qp_type type;
	struct ibv_qp_attr attributes;
	bool failed_unasked, established;
	struct route route;
	struct object *pd;
	struct xrcd *xrcd;
	struct srq *srq;
	struct cq *send_cq, *receive_cq;
	LIST_HEAD(, qp_handle) handles;

	struct ring *send_ring;
	void *send_cookie;
	uint32_t seen, doorbells;
	/* Requests go out at `sent`. Responses, with the data of reads, come back at `done`. */
	struct cursor sent, done;
	unsigned reads; /* and atomics, between the two */
	bool halted;	/* a request has failed */
	uint64_t wake;
	struct timer timer;

	struct receive_queue receive;
	struct taken_receive taken;
	STAILQ_HEAD(, late_write) late_writes;
	struct timer late_timer;
};

/* Part of a process's memory. */
struct span {
	pid_t pid;
	unsigned parts;
	struct iovec part[MAX_SGE + 1];
};

/* What became of a piece: an enum ibv_wc_status, or one of these. */
enum {
	NO_ANSWER = -1,
	NOT_READY = -2,
	AFTER_READS = -3, /* it will be refused, once earlier reads have been answered */
};

struct piece {
	struct qp *sender;
	struct send_entry *entry;
	uint64_t offset, length;
	char *data;
	bool response;	     /* the data of a read is wanted */
	const char *silence; /* why there was no answer */
	uint8_t rnr_timer;
};

static inline bool is_atomic(const struct send_entry *entry)
{
	return entry->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
}

static inline bool has_response(const struct send_entry *entry)
{
	return entry->opcode >= IBV_WR_RDMA_READ;
}

static inline bool is_send(const struct send_entry *entry)
{
	return entry->opcode == IBV_WR_SEND || entry->opcode == IBV_WR_SEND_WITH_IMM;
}

/* memory.c */
int handle_open_device(struct call_state *call);
int handle_alloc_pd(struct call_state *call);
int handle_reg_mr(struct call_state *call);
int handle_create_ah(struct call_state *call);
int handle_open_xrcd(struct call_state *call);
struct xrcd *xrcd_find(const struct call_state *call, uint32_t handle);
/* Finds `length` bytes at `offset` in a list. Returns what is wrong with any of it, or NULL. */
const char *span_find(struct span *span, const struct object *pd, unsigned access,
		      const struct ibv_sge *sge, size_t sges, uint64_t offset, uint64_t length);
/* These return 0, EFAULT, or ESRCH if the process is dying. */
int span_read(const struct span *span, void *data, size_t length);
int span_write(const struct span *span, const void *data, size_t length);
/* Writes the end of a message, with its last word last if the profile promises that. */
int span_write_end(const struct span *span, const void *data, size_t length);

/* queue.c */
int handle_create_channel(struct call_state *call);
int handle_create_cq(struct call_state *call);
int handle_create_srq(struct call_state *call);
int handle_modify_srq(struct call_state *call);
struct ring *receive_ring_create(uint32_t entries, uint32_t sges);
/* A QP that completes into a CQ that has overrun fails. */
void cq_push(struct cq *cq, struct qp *qp, struct cq_entry entry, bool solicited);

/* qp.c */
int handle_create_qp(struct call_state *call);
int handle_open_qp(struct call_state *call);
int handle_query_qp(struct call_state *call);
struct qp *qp_by_number(const struct port *port, uint32_t number);
void qp_notify(struct qp *qp, enum ibv_event_type type);
void qp_reset(struct qp *qp);
void qp_enter_error(struct qp *qp);
/* The card's own decision. The second also raises an event. */
void qp_fail(struct qp *qp);
void qp_fail_with(struct qp *qp, enum ibv_event_type type);
void qps_visit(struct port *port, void (*action)(struct qp *qp));
void qps_fail(struct port *port);

/* modify.c */
int handle_modify_qp(struct call_state *call);

/* requester.c */
void requester_wake(struct timer *timer);
bool doorbells_rang(void);
/* Runs every QP whose doorbell has rung. */
void doorbells_answer(void);

/* responder.c */
int respond(struct piece *piece);
void respond_to_datagram(const struct piece *piece, const struct ah *ah);
/* Lands delayed writes, and gives back a half-filled receive. */
void responder_stop(struct qp *qp);
void responder_flush(struct qp *qp);
void late_writes_land(struct port *port);

#endif
