/*
 * An endpoint's share of one rail: its listener, and from the first connection on, its completion
 * queues and shared receive queues.
 */
#ifndef MV_LINK_VERBS_PORT_H
#define MV_LINK_VERBS_PORT_H

#include <rdma/rdma_cma.h>

#include "link/verbs/nics.h"
#include "link/verbs/wire.h"
#include "rail/qos.h"

#define MV_POLL_BATCH 16
#define MV_SEND_LIST_MAX 16

/* A receive buffer, with its work request made once. */
struct mv_slot {
	struct ibv_recv_wr request;
	struct ibv_sge buffer;
	struct mv_srq *srq;
	const struct mv_packet_header *header;
	uint32_t is_external; /* as wide as a completion's status, to be tested with it */
};

struct mv_srq {
	struct ibv_srq *srq;
	struct ibv_recv_wr *used; /* a chain, to be posted again together */
	uint32_t used_count, batch;
	uint32_t slots, capacity, peers;
	uint32_t number; /* XRC */
	struct mv_shelf *shelves;
	struct mv_pd *pd; /* that of its QPs too, because rxe checks its buffers against theirs */
};

/* The XRC domain that a job's processes on this node share. */
struct mv_xrc_domain {
	struct ibv_xrcd *xrcd;
	uint64_t identity;
	int file;
	char path[64];
};

/* The requests of one QP that wait for one call of ibv_post_send. */
struct mv_send_list {
	uint32_t count;
	struct ibv_send_wr requests[MV_SEND_LIST_MAX];
	struct ibv_sge buffers[MV_SEND_LIST_MAX];
};

struct mv_port {
	struct ibv_cq *arrivals; /* NULL until the port is open */
	struct ibv_cq *departures;
	struct mv_list busy; /* QPs with a signalled request out */
	/* Room in `departures`, were every request flushed. Below `scarce` all are signalled. */
	uint32_t credits, scarce;
	struct mv_srq srq[MV_WISH_COUNT]; /* by enum mv_wish */
	struct mv_verbs *verbs;
	struct mv_device *device;
	const struct mv_rail *rail;
	unsigned index;
	struct mv_port *next_open;
	struct ibv_wc completions[MV_POLL_BATCH]; /* of `arrivals` */

	struct ibv_comp_channel *events;
	struct mv_watch watch;
	struct rdma_cm_id *listener;
	struct mv_contact contact; /* has no family unless it listens */
	struct mv_qos qos;
	uint32_t message_max;
	struct mv_list qps;
	struct mv_list
		deferred_qps;	/* closed ones that cannot be destroyed while the port is silent */
	struct mv_list cramped; /* lanes that wait for credits */
	void *shared;		/* a tsearch tree of the XRC send QPs that are up */
	struct mv_xrc_domain domain;
	void *paths; /* a tsearch tree of struct mv_path */
	bool outage_said;
	struct {
		uint64_t peers, xrc_peers, packets_sent, packets_received, bytes_read,
			bytes_written;
	} counts;
	struct mv_send_list send_list; /* empty outside a chain */
};

/* Opens what that transport needs and lacks, and says what goes wrong. */
int mv_port_prepare(struct mv_port *port, enum mv_wish wish);
void mv_port_close(struct mv_port *port);

/* One more peer may send to the queue, which grows with their number. */
void mv_port_add_peer(struct mv_port *port, enum mv_wish wish);

MV_NOINLINE void mv_srq_refill(struct mv_srq *srq);

MV_INLINE void mv_slot_recycle(struct mv_slot *slot)
{
	struct mv_srq *srq = slot->srq;

	slot->request.next = srq->used;
	srq->used = &slot->request;
	srq->used_count++;
}

/* xrc.c. Returns a negative FI code. */
int mv_xrc_domain_open(struct mv_xrc_domain *domain, struct mv_device *device,
		       const struct mv_link *link);
void mv_xrc_domain_close(struct mv_xrc_domain *domain);

#endif
