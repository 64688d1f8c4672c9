/* A circular, doubly linked list whose nodes live in their owners. A lone node is an empty list. */
#ifndef MV_BASE_LIST_H
#define MV_BASE_LIST_H

#include "base/common.h"

struct mv_list {
	struct mv_list *next, *previous;
};

MV_INLINE void mv_list_init(struct mv_list *list)
{
	list->next = list->previous = list;
}

MV_INLINE bool mv_list_empty(const struct mv_list *list)
{
	return list->next == list;
}

MV_INLINE void mv_list_append(struct mv_list *list, struct mv_list *node)
{
	struct mv_list *last = list->previous;

	node->next = list;
	node->previous = last;
	last->next = node;
	list->previous = node;
}

/* Leaves the node's own pointers stale. */
MV_INLINE void mv_list_unlink(struct mv_list *node)
{
	node->previous->next = node->next;
	node->next->previous = node->previous;
}

/* For nodes that are lone whenever they are on no list: both calls may be repeated. */
MV_INLINE void mv_list_join(struct mv_list *list, struct mv_list *node)
{
	if (mv_list_empty(node))
		mv_list_append(list, node);
}

MV_INLINE void mv_list_leave(struct mv_list *node)
{
	mv_list_unlink(node);
	mv_list_init(node);
}

/* Takes the first node off a list that is not empty, and leaves it lone. */
MV_INLINE struct mv_list *mv_list_pop(struct mv_list *list)
{
	struct mv_list *node = list->next;

	list->next = node->next;
	node->next->previous = list;
	mv_list_init(node);
	return node;
}

/* Moves every node of `from` into the new list `to`. */
MV_INLINE void mv_list_move(struct mv_list *to, struct mv_list *from)
{
	mv_list_append(from, to);
	mv_list_leave(from);
}

#define mv_list_first(list, type, field) mv_container_of((list)->next, type, field)
#define mv_list_take(list, type, field) mv_container_of(mv_list_pop(list), type, field)

/* The body may remove `item`, but no other node. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration */
#define mv_list_each(list, type, field, item)                                                    \
	for (type *item = mv_list_first(list, type, field), *item##_next;                        \
	     &item->field != (list) && (item##_next = mv_list_first(&item->field, type, field)); \
	     item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
