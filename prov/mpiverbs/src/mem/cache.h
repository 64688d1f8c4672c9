/*
 * The registration cache: which user buffers are worth registering, and their registrations.
 *
 * A domain has one cache. Calls are made under the domain's lock, by any thread, and race only
 * with the process's unmap monitor. A region whose memory is replaced becomes stale: nobody
 * acquires it again, but its registrations last until its holders release it.
 */
#ifndef MV_MEM_CACHE_H
#define MV_MEM_CACHE_H

#include <infiniband/verbs.h>

#include "base/common.h"

#define MV_CACHE_DEVICES 4

struct mv_cache;
struct mv_engine;
struct mv_region;

enum mv_access {
	MV_ACCESS_SOURCE = 1,  /* the local HCA reads it */
	MV_ACCESS_SINK = 2,    /* the local HCA writes it */
	MV_ACCESS_EXPOSED = 4, /* peers read it */
};

struct mv_cache_counts {
	uint64_t hits, misses, evictions, invalidations;
};

/*
 * `limit_bytes` bounds what stays pinned for later use. 0 caches nothing, and SIZE_MAX chooses
 * from RLIMIT_MEMLOCK and the machine's memory. Returns 0 or -FI_ENOMEM.
 */
int mv_cache_open(size_t limit_bytes, struct mv_cache **cache);
/*
 * Has the engine's service thread deregister stale regions, with no call from the application. Call
 * it before the first mv_cache_acquire. The engine must stay open until the cache is closed.
 */
void mv_cache_set_engine(struct mv_cache *cache, struct mv_engine *engine);
/* Deregisters everything, held or not, so it comes before the protection domains go. */
void mv_cache_close(struct mv_cache *cache);

/*
 * A region that contains the buffer and allows `access`, a set of enum mv_access. NULL means
 * "copy instead": the buffer is not worth registering, or cannot be. It is never an error.
 */
struct mv_region *mv_cache_acquire(struct mv_cache *cache, const void *address, size_t length,
				   unsigned access);
void mv_cache_release(struct mv_cache *cache, struct mv_region *region);

/*
 * Registers a held region on that device at first need; a device number always goes with the same
 * protection domain. The keys take virtual addresses. NULL when it cannot, even after evicting
 * the idle regions.
 */
struct ibv_mr *mv_region_mr(struct mv_region *region, unsigned device, struct ibv_pd *pd);

/* Drops the idle regions, so that someone else may pin memory. False if there was none. */
bool mv_cache_shrink(struct mv_cache *cache);
/* Deregisters the stale regions that are idle. It costs a load when there is none. */
void mv_cache_reap(struct mv_cache *cache);

struct mv_cache_counts mv_cache_counts(const struct mv_cache *cache);

#endif
