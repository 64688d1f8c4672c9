/*
 * The hash tables of an index, with linear probing. A key takes one slot however many entries
 * share it. A removed entry stays on its ring until it is the oldest there, so the oldest member
 * of a ring is always live, and lends the ring its key.
 */
#include "match/index.h"

#include <stdlib.h>

/* A slot whose key has gone. There are more slots than positions, so some stay unused (0). */
#define VACATED UINT32_MAX
#define SPARE_POSITIONS 64
#define MOST_ENTRIES (UINT32_C(1) << 30)

struct key {
	uint64_t tag, source;
};

static struct key class_key(const struct mv_match_class *class, uint64_t tag, uint64_t source)
{
	return (struct key){tag & ~class->ignore, class->directed ? source : MV_ANY_SOURCE};
}

static struct key message_key(const struct mv_match_class *class, const struct mv_arrived *arrived)
{
	return class_key(class, arrived->tag, arrived->source);
}

static uint32_t first_slot(const struct mv_match_index *index, struct key key)
{
	uint64_t hash = (key.tag + key.source) * MV_GOLDEN_RATIO;

	return (uint32_t)((hash >> 32) * index->slot_count >> 32);
}

static bool holds_key(uint32_t slot)
{
	return slot && slot != VACATED;
}

/* The key's slot, or else the one that it should take. */
MV_INLINE uint32_t *probe(const struct mv_match_index *index, const struct mv_match_class *class,
			  struct key key)
{
	uint32_t *vacated = NULL;

	for (uint32_t i = first_slot(index, key);; i = i + 1 == index->slot_count ? 0 : i + 1) {
		uint32_t *slot = &class->slots[i];

		if (!*slot)
			return vacated ? vacated : slot;
		if (*slot == VACATED) {
			vacated = vacated ? vacated : slot;
			continue;
		}

		struct key held = message_key(class, index->messages[class->ring[*slot]]);

		if (held.tag == key.tag && held.source == key.source)
			return slot;
	}
}

struct mv_match_index *mv_match_index_create(struct mv_list *queue)
{
	struct mv_match_index *index;
	size_t count = 0, capacity;

	for (struct mv_list *order = queue->next; order != queue; order = order->next)
		count++;
	if (count > MOST_ENTRIES)
		return NULL;
	capacity = count + count / 2 + SPARE_POSITIONS;
	index = calloc(1, sizeof(*index) + (capacity + 1) * sizeof(index->messages[0]));
	if (!index)
		return NULL;
	index->last = queue;
	index->capacity = capacity;
	index->slot_count = capacity + capacity / 2;
	return index;
}

void mv_match_index_destroy(struct mv_match_index *index)
{
	if (!index)
		return;
	for (uint32_t i = 0; i < index->class_count; i++)
		free(index->classes[i].slots);
	free(index);
}

/* Messages join a class in order of position. */
static void join(struct mv_match_index *index, struct mv_match_class *class,
		 const struct mv_arrived *arrived)
{
	uint32_t *newest = probe(index, class, message_key(class, arrived));
	uint32_t position = arrived->position;

	if (holds_key(*newest)) {
		class->ring[position] = class->ring[*newest];
		class->ring[*newest] = position;
	} else {
		class->ring[position] = position;
	}
	*newest = position;
}

static void leave(struct mv_match_index *index, struct mv_match_class *class,
		  const struct mv_arrived *arrived)
{
	uint32_t *newest = probe(index, class, message_key(class, arrived));
	uint32_t *oldest = &class->ring[*newest];

	while (*oldest == arrived->position || !index->messages[*oldest]) {
		if (*oldest == *newest) {
			*newest = VACATED;
			return;
		}
		*oldest = class->ring[*oldest];
	}
}

bool mv_match_index_extend(struct mv_match_index *index, struct mv_list *queue)
{
	for (; index->last->next != queue; index->last = index->last->next) {
		struct mv_arrived *arrived = mv_arrived_of(index->last->next);

		if (index->used == index->capacity)
			return false;
		arrived->position = ++index->used;
		index->messages[arrived->position] = arrived;
		index->live++;
		for (uint32_t i = 0; i < index->class_count; i++)
			join(index, &index->classes[i], arrived);
	}
	return true;
}

void mv_match_index_remove(struct mv_match_index *index, struct mv_arrived *arrived)
{
	for (uint32_t i = 0; i < index->class_count; i++)
		leave(index, &index->classes[i], arrived);
	index->messages[arrived->position] = NULL;
	index->live--;
	if (index->last == &arrived->order)
		index->last = arrived->order.previous;
}

static struct mv_match_class *add_class(struct mv_match_index *index, uint64_t ignore,
					bool directed)
{
	struct mv_match_class *class = &index->classes[index->class_count];
	uint32_t *slots;

	if (index->class_count == MV_MATCH_CLASSES)
		return NULL;
	slots = calloc((size_t)index->slot_count + index->capacity + 1, sizeof(*slots));
	if (!slots)
		return NULL;
	*class = (struct mv_match_class){ignore, directed, slots, slots + index->slot_count};
	index->class_count++;
	for (uint32_t position = 1; position <= index->used; position++)
		if (index->messages[position])
			join(index, class, index->messages[position]);
	return class;
}

const struct mv_match_class *mv_match_index_class(struct mv_match_index *index, uint64_t ignore,
						  bool directed)
{
	for (uint32_t i = 0; i < index->class_count; i++)
		if (index->classes[i].ignore == ignore && index->classes[i].directed == directed)
			return &index->classes[i];
	return add_class(index, ignore, directed);
}

struct mv_arrived *mv_match_index_find(const struct mv_match_index *index,
				       const struct mv_match_class *class, uint64_t tag,
				       uint64_t source)
{
	uint32_t newest = *probe(index, class, class_key(class, tag, source));

	return holds_key(newest) ? index->messages[class->ring[newest]] : NULL;
}
