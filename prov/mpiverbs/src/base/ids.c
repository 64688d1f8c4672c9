#include "base/ids.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64

static void append_free(struct mv_ids *ids, uint32_t index)
{
	if (ids->free_count++)
		ids->slots[ids->last_free].next_free = index;
	else
		ids->first_free = index;
	ids->last_free = index;
}

/* The first IDs start at MV_IDS_MAX, so that a small integer is not a valid ID by accident. */
static void init_slots(struct mv_ids *ids)
{
	for (uint32_t index = 0; index < FIRST_CAPACITY; index++) {
		ids->slots[index] = (struct mv_id_slot){.id = MV_IDS_MAX - FIRST_CAPACITY + index};
		append_free(ids, index);
	}
}

/* Each slot of a full table becomes two: its ID selects one, and the other is free. */
static void split_slots(struct mv_ids *ids)
{
	for (uint32_t index = 0; index < ids->capacity; index++) {
		struct mv_id_slot used = ids->slots[index];
		uint32_t used_index = index | (used.id & ids->capacity);
		uint32_t free_index = used_index ^ ids->capacity;

		ids->slots[used_index] = used;
		ids->slots[free_index] = (struct mv_id_slot){.id = used.id - ids->capacity};
		append_free(ids, free_index);
	}
}

static MV_NOINLINE bool grow(struct mv_ids *ids)
{
	uint32_t capacity = ids->capacity ? 2 * ids->capacity : FIRST_CAPACITY;
	struct mv_id_slot *slots;

	if (ids->capacity == MV_IDS_MAX)
		return false;
	slots = reallocarray(ids->slots, capacity, sizeof(*slots));
	if (!slots)
		return false;
	ids->slots = slots;
	if (ids->capacity)
		split_slots(ids);
	else
		init_slots(ids);
	ids->capacity = capacity;
	return true;
}

uint32_t mv_ids_add(struct mv_ids *ids, void *object)
{
	struct mv_id_slot *slot;

	if (!ids->free_count && !grow(ids))
		return 0;
	slot = &ids->slots[ids->first_free];
	ids->first_free = slot->next_free;
	ids->free_count--;
	slot->object = object;
	do
		slot->id += ids->capacity;
	while (!slot->id);
	return slot->id;
}

void mv_ids_remove(struct mv_ids *ids, uint32_t id)
{
	uint32_t index = id & (ids->capacity - 1);

	assert(mv_ids_find(ids, id));
	ids->slots[index].object = NULL;
	append_free(ids, index);
}

void mv_ids_fini(struct mv_ids *ids)
{
	free(ids->slots);
	*ids = (struct mv_ids){};
}
