/*
 * The index of a deep queue of messages: one hash table for each class of receive that has asked,
 * where a class is an ignore mask and whether the source counts. A message is in every class, and
 * a sender can make them pile up, so the links are 32-bit positions outside the messages.
 *
 * Entries get positions 1, 2, 3... in order of age, so the lower position is the older entry.
 * Positions are not reused and an index never grows: a full one is replaced, which the entries
 * added since it was made have paid for.
 */
#ifndef MV_MATCH_INDEX_H
#define MV_MATCH_INDEX_H

#include "match/match.h"

struct mv_match_class {
	uint64_t ignore;
	bool directed;
	/* The positions with one key form a ring, and the key's slot holds the newest of them. */
	uint32_t *slots;
	uint32_t *ring; /* by position: the next newer one, or from the newest the oldest */
};

struct mv_match_index {
	/* The index covers the queue from its start up to this node. */
	struct mv_list *last;
	uint32_t capacity, used, live;
	uint32_t slot_count, class_count;
	struct mv_match_class classes[MV_MATCH_CLASSES];
	struct mv_arrived *messages[]; /* by position; NULL once removed */
};

/* Empty, with room for the queue's entries and half as many again. NULL without memory. */
struct mv_match_index *mv_match_index_create(struct mv_list *queue);
void mv_match_index_destroy(struct mv_match_index *index);

/* Covers the rest of the queue. False when the index is too small for it. */
bool mv_match_index_extend(struct mv_match_index *index, struct mv_list *queue);
void mv_match_index_remove(struct mv_match_index *index, struct mv_arrived *arrived);

/* Finds or makes a class. NULL when there are too many, or without memory. */
const struct mv_match_class *mv_match_index_class(struct mv_match_index *index, uint64_t ignore,
						  bool directed);

/* The oldest message with this key, or NULL. */
struct mv_arrived *mv_match_index_find(const struct mv_match_index *index,
				       const struct mv_match_class *class, uint64_t tag,
				       uint64_t source);

#endif
