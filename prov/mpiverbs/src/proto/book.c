/* An entry costs 80 bytes, and a book grows by half, so a large one stays under 128 a name. */
#include "proto/book.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64

static uint32_t *bucket_of(const struct mv_book *book, uint64_t token)
{
	uint64_t hash = token * MV_GOLDEN_RATIO >> 32;

	return &book->buckets[hash * book->capacity >> 32];
}

static void chain(struct mv_book *book, size_t index)
{
	uint32_t *bucket = bucket_of(book, book->names[index].token);

	book->chains[index] = *bucket;
	book->previous[index] = 0;
	if (*bucket)
		book->previous[*bucket - 1] = (uint32_t)index + 1;
	*bucket = (uint32_t)index + 1;
}

static void unchain(struct mv_book *book, size_t index)
{
	uint32_t previous = book->previous[index], next = book->chains[index];

	if (previous)
		book->chains[previous - 1] = next;
	else
		*bucket_of(book, book->names[index].token) = next;
	if (next)
		book->previous[next - 1] = previous;
}

fi_addr_t mv_book_find(struct mv_book *book, uint64_t token)
{
	if (!book->count)
		return FI_ADDR_NOTAVAIL;
	if (mv_unlikely(!book->indexed)) {
		for (size_t index = book->count; index--;)
			if (book->names[index].token)
				chain(book, index);
		book->indexed = true;
	}
	for (uint32_t link = *bucket_of(book, token); link; link = book->chains[link - 1])
		if (book->names[link - 1].token == token)
			return link - 1;
	return FI_ADDR_NOTAVAIL;
}

static void push_hole(struct mv_book *book, uint32_t index)
{
	size_t at = book->hole_count++;

	for (; at && book->holes[(at - 1) / 2] > index; at = (at - 1) / 2)
		book->holes[at] = book->holes[(at - 1) / 2];
	book->holes[at] = index;
}

static size_t pop_hole(struct mv_book *book)
{
	uint32_t *holes = book->holes;
	uint32_t lowest = holes[0], last = holes[--book->hole_count];
	size_t at = 0;

	for (size_t child = 1; child < book->hole_count; at = child, child = 2 * at + 1) {
		if (child + 1 < book->hole_count && holes[child + 1] < holes[child])
			child++;
		if (last < holes[child])
			break;
		holes[at] = holes[child];
	}
	holes[at] = last;
	return lowest;
}

/* A full book has no holes, and its chains are made again on demand: only the names move. */
static bool grow(struct mv_book *book)
{
	size_t capacity = mv_max(FIRST_CAPACITY, book->capacity + book->capacity / 2);
	uint32_t *words = capacity < UINT32_MAX ? calloc(capacity, 4 * sizeof(*words)) : NULL;
	struct mv_name *names = words ? reallocarray(book->names, capacity, sizeof(*names)) : NULL;

	if (!names) {
		free(words);
		return false;
	}
	free(book->holes);
	*book = (struct mv_book){
		.names = names,
		.count = book->count,
		.capacity = capacity,
		.holes = words,
		.buckets = words + capacity,
		.chains = words + 2 * capacity,
		.previous = words + 3 * capacity,
	};
	return true;
}

ssize_t mv_book_insert(struct mv_book *book, const struct mv_name *name)
{
	size_t index;

	if (book->hole_count)
		index = pop_hole(book);
	else if (book->count < book->capacity || grow(book))
		index = book->count++;
	else
		return -FI_ENOMEM;
	book->names[index] = *name;
	if (book->indexed)
		chain(book, index);
	return (ssize_t)index;
}

void mv_book_remove(struct mv_book *book, size_t index)
{
	if (book->indexed)
		unchain(book, index);
	book->names[index].token = 0;
	push_hole(book, (uint32_t)index);
}

void mv_book_fini(struct mv_book *book)
{
	free(book->names);
	free(book->holes);
}
