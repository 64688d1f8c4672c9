/*
 * An endpoint's buffers for outgoing packets, in three sizes. They are pinned a slab at a time,
 * under one budget for all peers.
 */
#ifndef MV_LINK_VERBS_POOL_H
#define MV_LINK_VERBS_POOL_H

#include "link/verbs/nics.h"
#include "link/verbs/wire.h"

#define MV_PACKET_SMALL 256
#define MV_PACKET_MEDIUM 1152

struct mv_packet_class {
	struct mv_packet *spare;
	uint32_t size, slabs;
};

struct mv_packet {
	struct mv_packet *next;
	struct mv_packet_header *header; /* the buffer */
	struct mv_packet_class *class;
	struct mv_slab *slab;
	uint32_t length;
	/* Its channel, until the ack; and each work request that may outlast the ack. */
	uint16_t holders;
	uint8_t flags;	/* enum mv_packet_flags */
	bool confirmed; /* somebody waits for its send completion */
};

struct mv_slab {
	struct mv_slab *next;
	void *pages;
	size_t size;
	struct ibv_mr *mr[MV_PD_COUNT_MAX]; /* by protection domain */
	struct mv_packet packets[];
};

struct mv_packet_pool {
	struct mv_packet_class classes[3];
	struct mv_slab *slabs;
	size_t size, budget;
	size_t ceiling; /* for those who may go beyond the budget: QPs need pinned memory too */
};

void mv_packet_pool_init(struct mv_packet_pool *pool, const struct mv_nics *nics);
void mv_packet_pool_fini(struct mv_packet_pool *pool);

/* Adds a slab, registered in `pd`. False without memory. */
bool mv_packet_pool_grow(struct mv_packet_pool *pool, struct mv_packet_class *class,
			 struct mv_pd *pd);

MV_INLINE struct mv_packet_class *mv_packet_class_for(struct mv_packet_pool *pool, size_t size)
{
	return &pool->classes[(size > MV_PACKET_SMALL) + (size > MV_PACKET_MEDIUM)];
}

/* The class has a spare one. */
MV_INLINE struct mv_packet *mv_packet_take(struct mv_packet_class *class)
{
	struct mv_packet *packet = class->spare;

	class->spare = packet->next;
	packet->next = NULL;
	packet->holders = 1;
	packet->flags = 0;
	packet->confirmed = false;
	return packet;
}

MV_INLINE void mv_packet_release(struct mv_packet *packet)
{
	if (mv_likely(!--packet->holders)) {
		packet->next = packet->class->spare;
		packet->class->spare = packet;
	}
}

/* NULL if the slab cannot be pinned for `pd`. */
MV_INLINE struct ibv_mr *mv_packet_mr(struct mv_packet *packet, struct mv_pd *pd)
{
	struct mv_slab *slab = packet->slab;

	if (mv_unlikely(!slab->mr[pd->index]))
		slab->mr[pd->index] =
			mv_pd_register(pd, slab->pages, slab->size, IBV_ACCESS_LOCAL_WRITE);
	return slab->mr[pd->index];
}

#endif
