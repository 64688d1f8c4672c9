/*
 * The matching engine: receives that wait for a message, and messages that wait for a receive.
 * A search gives the oldest entry that fits, and does not remove it. There is no I/O and no lock,
 * and nothing can fail.
 *
 * Each queue is a list in order of age. A search that has to go deep builds a table of the receives
 * (table.h) or an index of the messages (index.h), so traffic that matches in order pays for
 * neither. An entry's tag, ignore mask and source must not change while it is queued.
 */
#ifndef MV_MATCH_MATCH_H
#define MV_MATCH_MATCH_H

#include "base/list.h"

/* A source is a random, non-zero token. */
#define MV_ANY_SOURCE 0

/*
 * How many kinds of receive are hashed at a time; more are scanned. MPI needs five: two tag masks,
 * each directed or not, and an exact tag for acknowledgements.
 */
#define MV_MATCH_CLASSES 8

enum mv_posted_index {
	MV_POSTED_IN_TABLE = 1,
	MV_POSTED_IN_CONTEXT_INDEX = 2,
};

/* Embedded in a receive. The caller fills in the first four. */
struct mv_posted {
	uint64_t tag, ignore, source;
	void *context;
	struct mv_list order;
	uint32_t indexes; /* enum mv_posted_index: which of the fields below are valid */
	struct mv_context_entry *context_entry;
	/* The rest is the table's. */
	struct mv_receive_class *class;
	uint64_t sequence;
	struct mv_posted *next_key;
	struct mv_posted **place; /* what points here, for the oldest of a key; else NULL */
	struct mv_list same_key;
};

/* Embedded in an unexpected message. The caller fills in the first two. */
struct mv_arrived {
	uint64_t tag, source;
	struct mv_list order;
	uint32_t position; /* in the index, or 0 */
};

struct mv_matcher {
	struct mv_list posted, arrived;
	size_t posted_count;
	struct mv_receive_table *table;
	struct mv_match_index *index;
	struct mv_context_index *contexts;
};

void mv_matcher_init(struct mv_matcher *matcher);
/* Frees the matcher's own memory, and touches no entry: they may be gone already. */
void mv_matcher_fini(struct mv_matcher *matcher);

/* The slow halves of the inline functions below. */
struct mv_posted *mv_matcher_search_posted(struct mv_matcher *matcher, uint64_t tag,
					   uint64_t source);
struct mv_arrived *mv_matcher_search_arrived(struct mv_matcher *matcher, uint64_t tag,
					     uint64_t ignore, uint64_t source);
void mv_matcher_untable(struct mv_matcher *matcher, struct mv_posted *posted);
void mv_matcher_unindex(struct mv_matcher *matcher, struct mv_arrived *arrived);

/* The oldest receive with this context, or NULL. */
struct mv_posted *mv_matcher_find_context(struct mv_matcher *matcher, const void *context);

MV_INLINE struct mv_posted *mv_posted_of(struct mv_list *order)
{
	return mv_container_of(order, struct mv_posted, order);
}

MV_INLINE struct mv_arrived *mv_arrived_of(struct mv_list *order)
{
	return mv_container_of(order, struct mv_arrived, order);
}

MV_INLINE bool mv_match_fits(uint64_t wanted_tag, uint64_t ignore, uint64_t wanted_source,
			     uint64_t tag, uint64_t source)
{
	return !((wanted_tag ^ tag) & ~ignore) &&
	       (wanted_source == source || wanted_source == MV_ANY_SOURCE);
}

MV_INLINE bool mv_posted_fits(const struct mv_posted *posted, uint64_t tag, uint64_t source)
{
	return mv_match_fits(posted->tag, posted->ignore, posted->source, tag, source);
}

MV_INLINE bool mv_arrived_fits(const struct mv_arrived *arrived, uint64_t tag, uint64_t ignore,
			       uint64_t source)
{
	return mv_match_fits(tag, ignore, source, arrived->tag, arrived->source);
}

MV_INLINE void mv_matcher_post(struct mv_matcher *matcher, struct mv_posted *posted)
{
	posted->indexes = 0;
	mv_list_append(&matcher->posted, &posted->order);
	matcher->posted_count++;
}

MV_INLINE void mv_matcher_unpost(struct mv_matcher *matcher, struct mv_posted *posted)
{
	if (mv_unlikely(posted->indexes))
		mv_matcher_untable(matcher, posted);
	mv_list_unlink(&posted->order);
	matcher->posted_count--;
}

MV_INLINE void mv_matcher_arrive(struct mv_matcher *matcher, struct mv_arrived *arrived)
{
	arrived->position = 0;
	mv_list_append(&matcher->arrived, &arrived->order);
}

MV_INLINE void mv_matcher_remove(struct mv_matcher *matcher, struct mv_arrived *arrived)
{
	if (mv_unlikely(arrived->position))
		mv_matcher_unindex(matcher, arrived);
	mv_list_unlink(&arrived->order);
}

/* In order of age, from the oldest when `after` is NULL. `after` must still be queued. */
MV_INLINE struct mv_posted *mv_matcher_next_posted(struct mv_matcher *matcher,
						   struct mv_posted *after)
{
	struct mv_list *next = after ? after->order.next : matcher->posted.next;

	return next == &matcher->posted ? NULL : mv_posted_of(next);
}

MV_INLINE struct mv_arrived *mv_matcher_next_arrived(struct mv_matcher *matcher,
						     struct mv_arrived *after)
{
	struct mv_list *next = after ? after->order.next : matcher->arrived.next;

	return next == &matcher->arrived ? NULL : mv_arrived_of(next);
}

MV_INLINE struct mv_posted *mv_matcher_find_posted(struct mv_matcher *matcher, uint64_t tag,
						   uint64_t source)
{
	struct mv_posted *oldest = mv_matcher_next_posted(matcher, NULL);

	if (mv_likely(!oldest || mv_posted_fits(oldest, tag, source)))
		return oldest;
	return mv_matcher_search_posted(matcher, tag, source);
}

MV_INLINE struct mv_arrived *mv_matcher_find_arrived(struct mv_matcher *matcher, uint64_t tag,
						     uint64_t ignore, uint64_t source)
{
	struct mv_arrived *oldest = mv_matcher_next_arrived(matcher, NULL);

	if (mv_likely(!oldest || mv_arrived_fits(oldest, tag, ignore, source)))
		return oldest;
	return mv_matcher_search_arrived(matcher, tag, ignore, source);
}

/*
 * A matcher's posted queue also serves as an ordered multimap with keys of two pointers. Entries
 * are removed with mv_matcher_unpost. `owner` is NULL in all of a matcher's entries, or in none.
 */
MV_INLINE void mv_matcher_post_keyed(struct mv_matcher *matcher, struct mv_posted *entry,
				     const void *key, const void *owner)
{
	entry->tag = (uintptr_t)key;
	entry->ignore = 0;
	entry->source = (uintptr_t)owner;
	mv_matcher_post(matcher, entry);
}

/* The oldest entry with this key, or NULL. */
MV_INLINE struct mv_posted *mv_matcher_find_keyed(struct mv_matcher *matcher, const void *key,
						  const void *owner)
{
	return mv_matcher_find_posted(matcher, (uintptr_t)key, (uintptr_t)owner);
}

#endif
