#include "match/context.h"

#include <stdlib.h>

/* To scan this many receives costs about as much as to index one and remove it again. */
#define SCAN_LIMIT 32

struct mv_context_entry {
	struct mv_posted key;
	struct mv_posted *receive;
};

struct mv_context_index {
	struct mv_matcher entries;
	/* The index covers the queue from its start up to this node. */
	struct mv_list *last;
};

void mv_context_index_destroy(struct mv_context_index *index)
{
	if (!index)
		return;
	mv_list_each(&index->entries.posted, struct mv_context_entry, key.order, entry)
		free(entry);
	mv_matcher_fini(&index->entries);
	free(index);
}

void mv_context_index_remove(struct mv_context_index *index, struct mv_posted *posted)
{
	mv_matcher_unpost(&index->entries, &posted->context_entry->key);
	free(posted->context_entry);
	if (index->last == &posted->order)
		index->last = posted->order.previous;
}

/* Covers the rest of the queue, as far as memory lasts. */
static void extend_index(struct mv_matcher *matcher)
{
	struct mv_context_index *index = matcher->contexts;

	if (!index) {
		index = matcher->contexts = calloc(1, sizeof(*index));
		if (!index)
			return;
		mv_matcher_init(&index->entries);
		index->last = &matcher->posted;
	}
	for (; index->last->next != &matcher->posted; index->last = index->last->next) {
		struct mv_posted *posted = mv_posted_of(index->last->next);
		struct mv_context_entry *entry = calloc(1, sizeof(*entry));

		if (!entry)
			return;
		entry->receive = posted;
		mv_matcher_post_keyed(&index->entries, &entry->key, posted->context, NULL);
		posted->context_entry = entry;
		posted->indexes |= MV_POSTED_IN_CONTEXT_INDEX;
	}
}

struct mv_posted *mv_matcher_find_context(struct mv_matcher *matcher, const void *context)
{
	struct mv_context_index *index = matcher->contexts;
	struct mv_posted *key =
		index ? mv_matcher_find_keyed(&index->entries, context, NULL) : NULL;
	struct mv_list *order = index ? index->last->next : matcher->posted.next;
	size_t scan_count = 0;

	if (key)
		return mv_container_of(key, struct mv_context_entry, key)->receive;
	for (; order != &matcher->posted && mv_posted_of(order)->context != context;
	     order = order->next)
		scan_count++;
	if (scan_count > SCAN_LIMIT)
		extend_index(matcher);
	return order == &matcher->posted ? NULL : mv_posted_of(order);
}
