#include "link/verbs/port.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/log.h"
#include "link/verbs/state.h"

#define DEPARTURES_MAX 4096
/* For each receive queue. Their completion queue has room for two that are full. */
#define SLOTS_MAX 2048
#define FULL_SRQ_COUNT 2
/* A receive queue that is not open yet keeps this fraction of the completion queue. */
#define RESERVE_DIVISOR 32
/* A peer's whole window, and the slots that wait to be posted again. */
#define SLOTS_AT_FIRST (MV_WINDOW + 2 * REPOST_BATCH)
#define SHELF_SLOTS 32
#define PEERS_PER_SLOT 3
#define REPOST_BATCH 16

/* Receive buffers that were pinned together. */
struct mv_shelf {
	struct mv_shelf *next;
	void *pages;
	size_t size;
	struct ibv_mr *mr;
	struct mv_slot slots[];
};

void mv_srq_refill(struct mv_srq *srq)
{
	struct ibv_recv_wr *left = NULL;

	if (mv_likely(!ibv_post_srq_recv(srq->srq, srq->used, &left))) {
		srq->used = NULL;
		srq->used_count = 0;
	} else if (left) {
		/* The count stays high, so the next arrival or tick tries the rest again. */
		srq->used = left;
	}
}

static void destroy_shelf(struct mv_shelf *shelf)
{
	if (shelf->mr)
		ibv_dereg_mr(shelf->mr);
	mv_pages_unmap(shelf->pages, shelf->size);
	free(shelf);
}

/* By how many buffers `srq` may grow, so that the completion queue cannot overrun. */
static size_t count_free_slots(const struct mv_port *port, const struct mv_srq *srq)
{
	size_t size = port->arrivals->cqe, used = 0;

	for (const struct mv_srq *other = port->srq; other < port->srq + MV_WISH_COUNT; other++)
		used += other->slots || other == srq ? other->slots
						     : mv_max(size / RESERVE_DIVISOR, 1);
	return mv_min(size - mv_min(used, size), srq->capacity - srq->slots);
}

static bool add_shelf(struct mv_port *port, struct mv_srq *srq)
{
	size_t count = mv_min(SHELF_SLOTS, count_free_slots(port, srq));
	struct mv_shelf *shelf =
		count ? calloc(1, sizeof(*shelf) + count * sizeof(*shelf->slots)) : NULL;

	if (!shelf)
		return false;
	shelf->size = count * MV_PACKET_MAX;
	shelf->pages = mv_pages_map(shelf->size);
	if (!shelf->pages || !(shelf->mr = mv_pd_register(srq->pd, shelf->pages, shelf->size,
							  IBV_ACCESS_LOCAL_WRITE))) {
		destroy_shelf(shelf);
		return false;
	}
	for (size_t i = 0; i < count; i++) {
		struct mv_slot *slot = &shelf->slots[i];
		void *buffer = (char *)shelf->pages + i * MV_PACKET_MAX;

		*slot = (struct mv_slot){
			.request = {.wr_id = (uintptr_t)slot,
				    .sg_list = &slot->buffer,
				    .num_sge = 1},
			.buffer = {(uintptr_t)buffer, MV_PACKET_MAX, shelf->mr->lkey},
			.srq = srq,
			.header = buffer,
			.is_external = srq == &port->srq[MV_WISH_EXTERNAL],
		};
		mv_slot_recycle(slot);
	}
	shelf->next = srq->shelves;
	srq->shelves = shelf;
	srq->slots += count;
	srq->batch = mv_min(REPOST_BATCH, (srq->slots + 3) / 4);
	mv_srq_refill(srq);
	return true;
}

static void grow(struct mv_port *port, struct mv_srq *srq)
{
	size_t wanted =
		mv_min(SLOTS_AT_FIRST + srq->peers / PEERS_PER_SLOT / SHELF_SLOTS * SHELF_SLOTS,
		       port->device->nics->memlock / 4 / MV_PACKET_MAX);

	while (srq->slots < mv_max(wanted, 1) && add_shelf(port, srq))
		;
}

void mv_port_add_peer(struct mv_port *port, enum mv_wish wish)
{
	struct mv_srq *srq = &port->srq[wish];

	/* Peers that have come and gone need no buffers. */
	srq->peers = mv_min(srq->peers + 1, port->verbs->channel_count);
	grow(port, srq);
}

static int blame(struct mv_port *port, const char *step, int error)
{
	if (error == ENOMEM)
		mv_nics_blame_memlock(port->device->nics, port->index, step);
	else
		mv_say("cannot %s on %s: %s; mpiverbs-info names the usual causes", step,
		       port->rail->label, strerror(error));
	return error ? -error : -FI_EIO;
}

static void close_srq(struct mv_srq *srq)
{
	if (srq->srq)
		ibv_destroy_srq(srq->srq);
	while (srq->shelves) {
		struct mv_shelf *shelf = srq->shelves;

		srq->shelves = shelf->next;
		destroy_shelf(shelf);
	}
	*srq = (struct mv_srq){};
}

static int open_srq(struct mv_port *port, enum mv_wish wish)
{
	struct mv_srq *srq = &port->srq[wish];
	struct mv_pd *pd = mv_device_get_pd(port->device, wish == MV_WISH_EXTERNAL);
	uint32_t capacity = mv_min(mv_min(SLOTS_MAX, port->arrivals->cqe / FULL_SRQ_COUNT),
				   port->device->limits.max_srq_wr);
	struct ibv_srq_init_attr_ex attributes = {
		.attr = {.max_wr = capacity, .max_sge = 1},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_BASIC,
		.pd = pd->handle,
	};
	int error;

	if (wish == MV_WISH_XRC) {
		error = port->domain.xrcd ? 0
					  : mv_xrc_domain_open(&port->domain, port->device,
							       port->verbs->link);
		if (error)
			return blame(port, "open an XRC domain", -error);
		attributes.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
		attributes.srq_type = IBV_SRQT_XRC;
		attributes.xrcd = port->domain.xrcd;
		attributes.cq = port->arrivals;
	}
	srq->capacity = capacity;
	srq->pd = pd;
	srq->srq = ibv_create_srq_ex(port->device->context, &attributes);
	if (!srq->srq)
		return blame(port, "create a receive queue", errno);
	if (wish == MV_WISH_XRC && (error = ibv_get_srq_num(srq->srq, &srq->number)))
		return blame(port, "number a receive queue", error);
	grow(port, srq);
	return srq->slots ? 0 : blame(port, "pin receive buffers", ENOMEM);
}

/* The event only wakes the service thread, which then polls. */
static void on_event(struct mv_watch *watch)
{
	struct mv_port *port = mv_container_of(watch, struct mv_port, watch);
	struct ibv_cq *cq;
	void *context;

	if (!ibv_get_cq_event(port->events, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	else if (errno != EAGAIN && errno != EINTR)
		mv_engine_unwatch(port->verbs->engine, watch);
}

static void close_queues(struct mv_port *port)
{
	if (port->arrivals)
		ibv_destroy_cq(port->arrivals);
	if (port->departures)
		ibv_destroy_cq(port->departures);
	if (port->events) {
		mv_engine_unwatch(port->verbs->engine, &port->watch);
		mv_fork_release(port->events->fd);
		ibv_destroy_comp_channel(port->events);
	}
	port->arrivals = port->departures = NULL;
	port->events = NULL;
}

static struct ibv_cq *create_cq(struct mv_port *port, size_t wish)
{
	/* Hardware pins 64 bytes an entry, and rounds one more than asked up to a power of two. */
	size_t size = mv_min(wish, mv_max(port->device->nics->memlock / MV_KIB, 64)) - 1;

	return ibv_create_cq(port->device->context, (int)mv_min(size, port->device->limits.max_cqe),
			     NULL, port->events, 0);
}

static int open_queues(struct mv_port *port)
{
	struct mv_verbs *verbs = port->verbs;
	struct ibv_port_attr attributes;
	int error = ibv_query_port(port->device->context, port->rail->port, &attributes);

	if (error)
		return blame(port, "query the port", error);
	port->message_max = attributes.max_msg_sz;
	port->events = ibv_create_comp_channel(port->device->context);
	if (!port->events)
		return blame(port, "create a completion channel", errno);
	port->watch = (struct mv_watch){mv_fork_claim(port->events->fd), on_event};
	error = mv_engine_watch(verbs->engine, &port->watch);
	if (error)
		return error;
	if (!(port->departures = create_cq(port, DEPARTURES_MAX)) ||
	    !(port->arrivals = create_cq(port, (size_t)FULL_SRQ_COUNT * SLOTS_MAX)))
		return blame(port, "create a completion queue", errno);
	port->credits = port->departures->cqe;
	port->scarce = port->credits / 2 + 1;
	port->next_open = verbs->open;
	verbs->open = port;
	return 0;
}

int mv_port_prepare(struct mv_port *port, enum mv_wish wish)
{
	int error = port->arrivals ? 0 : open_queues(port);

	if (error)
		close_queues(port);
	else if (!port->srq[wish].srq && (error = open_srq(port, wish)))
		close_srq(&port->srq[wish]);
	return error;
}

void mv_port_close(struct mv_port *port)
{
	for (size_t i = 0; i < MV_COUNT(port->srq); i++)
		close_srq(&port->srq[i]);
	mv_xrc_domain_close(&port->domain);
	close_queues(port);
}
