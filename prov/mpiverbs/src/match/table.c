/*
 * A bucket chains the oldest receive of each of its keys, and the others hang on that one, so a
 * key costs its neighbours one step however many receives share it. The links are in the receives,
 * and to remove one takes no search.
 */
#include "match/table.h"

#include <stdlib.h>

#define FIRST_BUCKETS 256
/* Buckets for each receive, at least. A collision is a mispredicted branch and a cache miss. */
#define SPREAD 2

/* Multiplying by the golden ratio spreads consecutive tags more evenly than chance would. */
MV_INLINE struct mv_posted **bucket_of(const struct mv_receive_table *table, uint64_t tag,
				       uint64_t ignore, uint64_t source)
{
	uint64_t hash = ((tag | ignore) + source) * MV_GOLDEN_RATIO;

	return &table->buckets[(hash >> 32) * table->bucket_count >> 32];
}

/* The oldest receive with this key in a bucket's chain, or NULL. */
MV_INLINE struct mv_posted *first_of_key(struct mv_posted *posted, uint64_t tag, uint64_t ignore,
					 uint64_t source)
{
	while (posted && ((posted->tag ^ tag) & ~ignore || posted->source != source ||
			  posted->ignore != ignore))
		posted = posted->next_key;
	return posted;
}

MV_INLINE void chain(struct mv_posted **place, struct mv_posted *posted)
{
	posted->next_key = *place;
	posted->place = place;
	if (*place)
		(*place)->place = &posted->next_key;
	*place = posted;
}

/* Without memory the table stays as it is, and is slower. */
static MV_NOINLINE void resize(struct mv_receive_table *table, size_t bucket_count)
{
	struct mv_posted **buckets = calloc(bucket_count, sizeof(*buckets)), **old = table->buckets;
	size_t old_count = table->count ? table->bucket_count : 0;

	if (!buckets)
		return;
	table->buckets = buckets;
	table->bucket_count = bucket_count;
	for (size_t i = 0; i < old_count; i++) {
		for (struct mv_posted *posted = old[i], *next; posted; posted = next) {
			next = posted->next_key;
			chain(bucket_of(table, posted->tag, posted->ignore, posted->source),
			      posted);
		}
	}
	free(old);
}

struct mv_receive_table *mv_receive_table_create(struct mv_list *queue)
{
	struct mv_receive_table *table = calloc(1, sizeof(*table));

	if (!table)
		return NULL;
	table->last = queue;
	resize(table, FIRST_BUCKETS);
	if (table->buckets)
		return table;
	free(table);
	return NULL;
}

void mv_receive_table_destroy(struct mv_receive_table *table)
{
	if (table)
		free(table->buckets);
	free(table);
}

/* NULL when there are too many. */
MV_INLINE struct mv_receive_class *class_of(struct mv_receive_table *table,
					    const struct mv_posted *posted)
{
	struct mv_receive_class *end = &table->classes[table->class_count], *class;
	uint64_t source_mask = posted->source == MV_ANY_SOURCE ? 0 : UINT64_MAX;

	for (class = table->classes; class < end; class++)
		if (class->ignore == posted->ignore && class->source_mask == source_mask)
			return class;
	for (class = table->classes; class < end && class->members;)
		class++;
	if (class == &table->classes[MV_MATCH_CLASSES])
		return NULL;
	table->class_count += class == end;
	*class = (struct mv_receive_class){posted->ignore, source_mask, 0};
	return class;
}

MV_INLINE void insert(struct mv_receive_table *table, struct mv_posted *posted)
{
	struct mv_posted **bucket = bucket_of(table, posted->tag, posted->ignore, posted->source);
	struct mv_posted *first =
		first_of_key(*bucket, posted->tag, posted->ignore, posted->source);

	posted->sequence = table->sequence++;
	posted->indexes |= MV_POSTED_IN_TABLE;
	posted->class->members++;
	if (first) {
		posted->place = NULL;
		mv_list_append(&first->same_key, &posted->same_key);
	} else {
		mv_list_init(&posted->same_key);
		chain(bucket, posted);
	}
	table->count++;
}

void mv_receive_table_extend(struct mv_receive_table *table, struct mv_list *queue, size_t depth)
{
	/* For the whole queue in one step, since each step hashes all the members again. */
	if (mv_unlikely(depth * SPREAD > table->bucket_count))
		resize(table, mv_max(depth * SPREAD, 2 * table->bucket_count));
	for (struct mv_list *next = table->last->next; next != queue; next = next->next) {
		struct mv_posted *posted = mv_posted_of(next);

		posted->class = class_of(table, posted);
		if (!posted->class)
			return;
		insert(table, posted);
		table->last = next;
	}
}

static MV_NOINLINE void start_afresh(struct mv_receive_table *table)
{
	table->class_count = 0;
	if (table->bucket_count > MV_TABLE_KEPT)
		resize(table, FIRST_BUCKETS);
}

void mv_receive_table_remove(struct mv_receive_table *table, struct mv_posted *posted)
{
	struct mv_posted **place = posted->place;

	if (place) {
		*place = posted->next_key;
		if (*place)
			(*place)->place = place;
		if (!mv_list_empty(&posted->same_key))
			chain(place, mv_list_first(&posted->same_key, struct mv_posted, same_key));
	}
	mv_list_unlink(&posted->same_key);
	posted->class->members--;
	if (table->last == &posted->order)
		table->last = posted->order.previous;
	if (!--table->count)
		start_afresh(table);
}

struct mv_posted *mv_receive_table_find(const struct mv_receive_table *table, uint64_t tag,
					uint64_t source)
{
	const struct mv_receive_class *end = &table->classes[table->class_count];
	struct mv_posted *oldest = NULL;

	for (const struct mv_receive_class *class = table->classes; class < end; class++) {
		uint64_t wanted = source & class->source_mask;
		struct mv_posted *posted = first_of_key(
			*bucket_of(table, tag, class->ignore, wanted), tag, class->ignore, wanted);

		if (posted && (!oldest || posted->sequence < oldest->sequence))
			oldest = posted;
	}
	return oldest;
}
