/*
 * The hash table of a deep queue of receives. A class of receive is an ignore mask and whether the
 * source counts; within a class, fitting is equality of keys. A message is looked up once in each
 * class, and the oldest of the candidates wins.
 */
#ifndef MV_MATCH_TABLE_H
#define MV_MATCH_TABLE_H

#include "match/match.h"

/* Up to this many buckets outlast the queue that needed them, for the next one. */
#define MV_TABLE_KEPT 32768

struct mv_receive_class {
	uint64_t ignore;
	uint64_t source_mask; /* all ones, or 0 for any source */
	size_t members;
};

struct mv_receive_table {
	/* The table covers the queue from its start up to this node. */
	struct mv_list *last;
	uint64_t sequence;
	size_t count, bucket_count;
	unsigned class_count;
	struct mv_posted **buckets;
	struct mv_receive_class classes[MV_MATCH_CLASSES];
};

/* NULL without memory. */
struct mv_receive_table *mv_receive_table_create(struct mv_list *queue);
void mv_receive_table_destroy(struct mv_receive_table *table);

/* Covers the rest of the queue, or stops at a receive that is one class too many. */
void mv_receive_table_extend(struct mv_receive_table *table, struct mv_list *queue, size_t depth);
void mv_receive_table_remove(struct mv_receive_table *table, struct mv_posted *posted);

/* The oldest receive in the table that fits, or NULL. */
struct mv_posted *mv_receive_table_find(const struct mv_receive_table *table, uint64_t tag,
					uint64_t source);

#endif
