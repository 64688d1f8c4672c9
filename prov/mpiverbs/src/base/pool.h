/* Keeps freed objects of one size for reuse, so that steady traffic never reaches malloc. */
#ifndef MV_BASE_POOL_H
#define MV_BASE_POOL_H

#include <stdlib.h>

#include "base/common.h"

struct mv_pool {
	void *spare; /* each spare object starts with a pointer to the next */
	uint32_t room;
	uint32_t size;
};

/* Objects beyond `keep` go back to the allocator, so a burst's memory is not held for good. */
static inline void mv_pool_init(struct mv_pool *pool, size_t size, uint32_t keep)
{
	*pool = (struct mv_pool){.room = keep, .size = (uint32_t)size};
}

/* The object is not cleared. NULL without memory. */
MV_INLINE void *mv_pool_get(struct mv_pool *pool)
{
	void *object = pool->spare;

	if (mv_unlikely(!object))
		return malloc(pool->size);
	__builtin_memcpy(&pool->spare, object, sizeof(void *));
	pool->room++;
	return object;
}

/* The pool has room. */
MV_INLINE void mv_pool_keep(struct mv_pool *pool, void *object)
{
	__builtin_memcpy(object, &pool->spare, sizeof(void *));
	pool->spare = object;
	pool->room--;
}

MV_INLINE void mv_pool_put(struct mv_pool *pool, void *object)
{
	if (mv_likely(pool->room))
		mv_pool_keep(pool, object);
	else
		free(object);
}

static inline void mv_pool_fini(struct mv_pool *pool)
{
	while (pool->spare)
		free(mv_pool_get(pool));
}

#endif
