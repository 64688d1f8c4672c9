/*
 * The names that an address vector holds, by index. A zeroed book is empty. A new name takes the
 * lowest free index, so two books that see the same changes agree.
 */
#ifndef MV_PROTO_BOOK_H
#define MV_PROTO_BOOK_H

#include <rdma/fabric.h>

#include "link/name.h"

struct mv_book {
	struct mv_name *names; /* a free index has token 0 */
	size_t count;

	size_t capacity;
	uint32_t *holes; /* a heap of the free indices below `count` */
	size_t hole_count;
	/* Hash chains by token, of indices plus one. Untouched until mv_book_find needs them. */
	uint32_t *buckets, *chains;
	uint32_t *previous; /* the chains' back links: one address may be inserted many times */
	bool indexed;
};

/* NULL for an index that is not in use. The name moves when the book grows. */
MV_INLINE const struct mv_name *mv_book_name(const struct mv_book *book, size_t index)
{
	return index < book->count && book->names[index].token ? &book->names[index] : NULL;
}

/* The index of an endpoint, or FI_ADDR_NOTAVAIL. */
fi_addr_t mv_book_find(struct mv_book *book, uint64_t token);

/* Returns the name's index, or -FI_ENOMEM. */
ssize_t mv_book_insert(struct mv_book *book, const struct mv_name *name);

/* The index is in use. */
void mv_book_remove(struct mv_book *book, size_t index);

void mv_book_fini(struct mv_book *book);

#endif
