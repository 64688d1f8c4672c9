/*
 * Searches that miss the oldest entry, and the life of the table and the index.
 *
 * Each covers the older part of its queue, and catches up when a search goes deep. Whatever it
 * cannot cover (no memory, too many classes) is scanned afterwards, which keeps the order.
 */
#include "match/match.h"

#include "match/context.h"
#include "match/index.h"
#include "match/table.h"

/* To scan this many entries costs about as much as to hash one and remove it again. */
#define SHALLOW_RECEIVES 16
#define SHALLOW_MESSAGES 32
/* An index goes when fewer than one in this many of its positions are live. */
#define SPARSE 8

void mv_matcher_init(struct mv_matcher *matcher)
{
	mv_list_init(&matcher->posted);
	mv_list_init(&matcher->arrived);
	matcher->posted_count = 0;
	matcher->table = NULL;
	matcher->index = NULL;
	matcher->contexts = NULL;
}

void mv_matcher_fini(struct mv_matcher *matcher)
{
	mv_receive_table_destroy(matcher->table);
	mv_match_index_destroy(matcher->index);
	mv_context_index_destroy(matcher->contexts);
	mv_matcher_init(matcher);
}

MV_NOINLINE void mv_matcher_untable(struct mv_matcher *matcher, struct mv_posted *posted)
{
	if (posted->indexes & MV_POSTED_IN_TABLE)
		mv_receive_table_remove(matcher->table, posted);
	if (mv_unlikely(posted->indexes & MV_POSTED_IN_CONTEXT_INDEX))
		mv_context_index_remove(matcher->contexts, posted);
}

static bool extend_table(struct mv_matcher *matcher)
{
	if (!matcher->table)
		matcher->table = mv_receive_table_create(&matcher->posted);
	if (matcher->table)
		mv_receive_table_extend(matcher->table, &matcher->posted, matcher->posted_count);
	return matcher->table;
}

/* Searches the receives that the table does not cover. */
static MV_NOINLINE struct mv_posted *search_newer(struct mv_matcher *matcher, uint64_t tag,
						  uint64_t source)
{
	struct mv_list *order = matcher->table ? matcher->table->last : &matcher->posted;

	for (size_t patience = SHALLOW_RECEIVES; (order = order->next) != &matcher->posted;) {
		if (mv_posted_fits(mv_posted_of(order), tag, source))
			return mv_posted_of(order);
		if (patience-- || !extend_table(matcher))
			continue;

		struct mv_posted *posted = mv_receive_table_find(matcher->table, tag, source);

		if (posted)
			return posted;
		order = matcher->table->last;
	}
	return NULL;
}

MV_NOINLINE struct mv_posted *mv_matcher_search_posted(struct mv_matcher *matcher, uint64_t tag,
						       uint64_t source)
{
	struct mv_posted *posted =
		matcher->table ? mv_receive_table_find(matcher->table, tag, source) : NULL;

	return posted ? posted : search_newer(matcher, tag, source);
}

static void drop_index(struct mv_matcher *matcher)
{
	for (struct mv_list *order = matcher->index->last; order != &matcher->arrived;
	     order = order->previous)
		mv_arrived_of(order)->position = 0;
	mv_match_index_destroy(matcher->index);
	matcher->index = NULL;
}

MV_NOINLINE void mv_matcher_unindex(struct mv_matcher *matcher, struct mv_arrived *arrived)
{
	mv_match_index_remove(matcher->index, arrived);
	if (matcher->index->live < matcher->index->capacity / SPARSE)
		drop_index(matcher);
}

/* The class that answers this kind of receive for the whole queue, or NULL. */
static const struct mv_match_class *arrived_class(struct mv_matcher *matcher, uint64_t ignore,
						  bool directed)
{
	if (matcher->index && !mv_match_index_extend(matcher->index, &matcher->arrived))
		drop_index(matcher);
	if (!matcher->index) {
		matcher->index = mv_match_index_create(&matcher->arrived);
		if (!matcher->index)
			return NULL;
		mv_match_index_extend(matcher->index, &matcher->arrived);
	}
	return mv_match_index_class(matcher->index, ignore, directed);
}

MV_NOINLINE struct mv_arrived *mv_matcher_search_arrived(struct mv_matcher *matcher, uint64_t tag,
							 uint64_t ignore, uint64_t source)
{
	size_t patience = matcher->index ? 0 : SHALLOW_MESSAGES;

	for (struct mv_list *order = matcher->arrived.next; order != &matcher->arrived;
	     order = order->next) {
		if (mv_arrived_fits(mv_arrived_of(order), tag, ignore, source))
			return mv_arrived_of(order);
		if (patience--)
			continue;

		const struct mv_match_class *class =
			arrived_class(matcher, ignore, source != MV_ANY_SOURCE);

		if (class)
			return mv_match_index_find(matcher->index, class, tag, source);
	}
	return NULL;
}
