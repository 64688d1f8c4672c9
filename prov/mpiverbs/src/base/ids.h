/*
 * Gives objects 32-bit IDs that are safe to send to a peer and to take back. An ID modulo the
 * capacity is its slot, and the higher bits are a generation that makes a stale ID find nothing.
 * No ID is 0. A zeroed table is empty.
 */
#ifndef MV_BASE_IDS_H
#define MV_BASE_IDS_H

#include "base/common.h"

#define MV_IDS_MAX (UINT32_C(1) << 31)

struct mv_id_slot {
	void *object;
	uint32_t id;
	uint32_t next_free;
};

struct mv_ids {
	struct mv_id_slot *slots;
	uint32_t capacity; /* 0 or a power of two */
	/* Free slots are reused oldest first, which keeps an ID from recurring for longest. */
	uint32_t free_count, first_free, last_free;
};

/* 0 when the table is full or memory is short. */
uint32_t mv_ids_add(struct mv_ids *ids, void *object);
void mv_ids_remove(struct mv_ids *ids, uint32_t id);
void mv_ids_fini(struct mv_ids *ids);

MV_INLINE void *mv_ids_find(const struct mv_ids *ids, uint32_t id)
{
	uint32_t index = id & (ids->capacity - 1);

	return index < ids->capacity && ids->slots[index].id == id ? ids->slots[index].object
								   : NULL;
}

#endif
