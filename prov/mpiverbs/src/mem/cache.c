/*
 * Regions, their lookup and eviction, and the choice between registering and copying.
 *
 * A region covers the pages of the buffer that it was made for and no others. Neighbours are not
 * merged in: the caller vouches only for its own buffer, and another thread may be discarding the
 * rest. A cached region is always pinned for writing, because a page pinned for reading can be
 * the zero page, or shared with a child, and a later write would replace it with no event.
 *
 * The monitor's lock guards the tables, the stale list and each region's `table`. All else
 * belongs to the caller's lock.
 */
#include "mem/cache.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/engine.h"
#include "base/fork.h"
#include "base/log.h"
#include "mem/cow.h"
#include "mem/history.h"
#include "mem/memlock.h"
#include "mem/monitor.h"
#include "mem/timer.h"

/* From this size, to register for one transfer is cheaper than to copy. */
#define LARGE MV_MIB
/* A cached region has paid for itself when its hits have spared this many bytes a copy. */
#define PAYBACK (2 * MV_MIB)
/* After this many regions in a row were unmapped unpaid, a large buffer too must be seen twice. */
#define MOST_WASTED 8
/*
 * To watch a buffer we read the mappings below it, each at about the cost of copying a page. Those
 * beyond this many must be paid off by as many missed pages before the next buffer is watched, or
 * a process with a mapping for each buffer would take quadratic time.
 */
#define FREE_MAPPINGS 1024
/* An application that polls deregisters stale regions sooner, which spares the service thread. */
#define REAP_DELAY (100 * MV_MILLISECOND)

/* Why a region is not, or no longer, offered to callers. */
enum fate {
	CACHED,
	SINGLE_USE,
	SUPERSEDED,
	EVICTED,
	INVALIDATED,
	REFUSED,
};

struct mv_region {
	struct mv_range pages;
	struct mv_ranges *table; /* NULL once out of it */
	struct mv_list stale;

	struct mv_cache *cache;
	struct mv_list use; /* on the cache's held or idle list */
	enum fate fate;
	unsigned holders;
	int verbs_access;
	size_t charge; /* against the cache's limit: every device pins anew */
	uint64_t spared;
	struct ibv_mr *mrs[MV_CACHE_DEVICES];
	bool pinned;		     /* on any device */
	uint64_t fault_count;	     /* when it was first pinned; see mem/cow.h */
	struct mv_mapping_span span; /* when it was cached */
};

enum monitoring {
	NOT_YET,
	MONITORED,
	NEVER,
};

struct mv_cache {
	struct mv_watcher watcher;
	struct mv_ranges local, exposed;
	struct mv_list stale;
	/* A hint that the lock is worth taking. It orders nothing. */
	atomic_bool any_stale;
	struct mv_watch reap_timer; /* armed while `any_stale` is set */
	struct mv_engine *engine;
	atomic_uint_fast64_t invalidations;

	enum monitoring monitoring;
	bool counts_faults; /* see mem/cow.h */
	unsigned generation;
	size_t page_size, limit;
	size_t charged, count; /* of the regions whose fate is CACHED */
	unsigned wasted;
	size_t debt;		   /* in mappings read */
	struct mv_list held, idle; /* idle: least recently used first */
	uint64_t hits, misses, evictions;
	struct mv_history history;
};

static struct mv_region *region_of(struct mv_range *pages)
{
	return pages ? mv_container_of(pages, struct mv_region, pages) : NULL;
}

/* In a forked child the registrations are the parent's, and must be left alone. */
static bool inherited(const struct mv_cache *cache)
{
	return cache->generation != mv_fork_generation();
}

/* Under the monitor's lock. */
static void leave_table(struct mv_region *region)
{
	if (!region->table)
		return;
	mv_ranges_remove(region->table, &region->pages);
	region->table = NULL;
	mv_monitor_schedule_unwatch();
}

/* Under the monitor's lock. */
static void invalidate_table(struct mv_cache *cache, struct mv_ranges *table, struct mv_range pages)
{
	for (struct mv_region *region; (region = region_of(mv_ranges_overlapping(table, pages)));) {
		leave_table(region);
		mv_list_append(&cache->stale, &region->stale);
		atomic_fetch_add_explicit(&cache->invalidations, 1, memory_order_relaxed);
		if (!atomic_exchange_explicit(&cache->any_stale, true, memory_order_relaxed))
			mv_timer_arm(cache->reap_timer.descriptor, REAP_DELAY);
	}
}

static void invalidate(struct mv_watcher *watcher, struct mv_range pages)
{
	struct mv_cache *cache = mv_container_of(watcher, struct mv_cache, watcher);

	invalidate_table(cache, &cache->local, pages);
	invalidate_table(cache, &cache->exposed, pages);
}

static const struct mv_range *find_cached(struct mv_watcher *watcher, struct mv_range range)
{
	struct mv_cache *cache = mv_container_of(watcher, struct mv_cache, watcher);

	return mv_ranges_overlapping(&cache->local, range)
		       ?: mv_ranges_overlapping(&cache->exposed, range);
}

static void destroy(struct mv_region *region)
{
	for (unsigned device = 0; device < MV_CACHE_DEVICES; device++)
		if (region->mrs[device])
			ibv_dereg_mr(region->mrs[device]);
	mv_list_unlink(&region->use);
	free(region);
}

/* Remembers whether a registration that has ended was worth making. */
static void judge(struct mv_cache *cache, const struct mv_region *region)
{
	struct mv_sighting *sighting = mv_history_recall(&cache->history, region->pages.start);
	bool paid = region->fate != REFUSED && region->spared >= PAYBACK;

	if (paid || region->fate == SINGLE_USE) {
		sighting->registering = (struct mv_backoff){};
	} else if (region->fate == INVALIDATED || region->fate == REFUSED ||
		   (region->fate == EVICTED && mv_range_size(region->pages) < LARGE)) {
		mv_backoff_fail(&sighting->registering);
		cache->wasted += region->fate == INVALIDATED;
	}
	if (region->fate == INVALIDATED)
		sighting->seen = false;
}

/* Takes a region out of the cache. It goes now, or when its last holder releases it. */
static void retire(struct mv_cache *cache, struct mv_region *region, enum fate fate)
{
	if (region->fate == CACHED) {
		mv_monitor_lock();
		leave_table(region);
		mv_list_leave(&region->stale);
		mv_monitor_unlock();
		cache->charged -= region->charge;
		cache->count--;
	}
	region->fate = fate;
	judge(cache, region);
	if (!region->holders)
		destroy(region);
}

static struct mv_region *first_stale(struct mv_cache *cache)
{
	struct mv_region *region = NULL;

	mv_monitor_lock();
	if (mv_list_empty(&cache->stale)) {
		atomic_store_explicit(&cache->any_stale, false, memory_order_relaxed);
		mv_timer_disarm(cache->reap_timer.descriptor);
	} else {
		region = mv_list_take(&cache->stale, struct mv_region, stale);
	}
	mv_monitor_unlock();
	return region;
}

static MV_NOINLINE void retire_stale(struct mv_cache *cache)
{
	for (struct mv_region *region; !inherited(cache) && (region = first_stale(cache));)
		retire(cache, region, INVALIDATED);
}

void mv_cache_reap(struct mv_cache *cache)
{
	if (mv_unlikely(atomic_load_explicit(&cache->any_stale, memory_order_relaxed)))
		retire_stale(cache);
}

static void handle_reap_timer(struct mv_watch *timer)
{
	retire_stale(mv_container_of(timer, struct mv_cache, reap_timer));
}

static bool evict_one(struct mv_cache *cache)
{
	if (mv_list_empty(&cache->idle))
		return false;
	retire(cache, mv_list_take(&cache->idle, struct mv_region, use), EVICTED);
	cache->evictions++;
	return true;
}

/* Held regions may keep the cache over its limit until they are released. */
static void trim(struct mv_cache *cache)
{
	mv_cache_reap(cache);
	while (cache->charged > cache->limit && evict_one(cache))
		continue;
}

bool mv_cache_shrink(struct mv_cache *cache)
{
	if (inherited(cache) || mv_list_empty(&cache->idle))
		return false;
	mv_cache_reap(cache);
	while (evict_one(cache))
		continue;
	return true;
}

static struct mv_region *hold(struct mv_cache *cache, struct mv_region *region)
{
	region->holders++;
	mv_list_unlink(&region->use);
	mv_list_append(&cache->held, &region->use);
	return region;
}

static struct mv_region *create_region(struct mv_cache *cache, struct mv_range pages,
				       unsigned access)
{
	struct mv_region *region = calloc(1, sizeof(*region));

	if (!region)
		return NULL;
	region->pages = pages;
	region->cache = cache;
	region->fate = SINGLE_USE;
	region->verbs_access = (access & MV_ACCESS_SINK ? IBV_ACCESS_LOCAL_WRITE : 0) |
			       (access & MV_ACCESS_EXPOSED ? IBV_ACCESS_REMOTE_READ : 0);
	mv_list_init(&region->stale);
	mv_list_init(&region->use);
	return hold(cache, region);
}

/* Retires the regions of a table that a new one makes needless. */
static void supersede(struct mv_cache *cache, const struct mv_ranges *table, struct mv_range pages)
{
	for (;;) {
		mv_monitor_lock();
		struct mv_region *region = region_of(mv_ranges_within(table, pages));

		mv_monitor_unlock();
		if (!region)
			return;
		retire(cache, region, SUPERSEDED);
	}
}

/* Offers a new region, whose pages are watched, to later callers, if there is room. */
static void keep(struct mv_cache *cache, struct mv_region *region)
{
	bool exposed = region->verbs_access & IBV_ACCESS_REMOTE_READ;
	struct mv_ranges *table = exposed ? &cache->exposed : &cache->local;

	supersede(cache, &cache->local, region->pages);
	if (exposed)
		supersede(cache, &cache->exposed, region->pages);
	if (cache->count == MV_RANGES_MOST && !evict_one(cache))
		return;
	mv_monitor_lock();
	if (!mv_monitor_discarding(region->pages)) {
		mv_ranges_insert(table, &region->pages);
		region->table = table;
		region->fate = CACHED;
	}
	mv_monitor_unlock();
	if (region->fate != CACHED)
		return;
	region->verbs_access |= IBV_ACCESS_LOCAL_WRITE;
	region->charge = mv_range_size(region->pages);
	cache->charged += region->charge;
	cache->count++;
}

/*
 * Where the kernel does not copy pinned pages at fork, the parent's next write moves it off them,
 * so a fork empties the cache. If libibverbs guards against that with MADV_DONTFORK, a cached
 * region would split its mapping, and be missing from children long after its transfer.
 */
static enum monitoring start_monitoring(struct mv_cache *cache)
{
	enum ibv_fork_status status = ibv_is_fork_initialized();

	if (status == IBV_FORK_ENABLED) {
		mv_info("registrations are not cached: ibv_fork_init is in force");
		return NEVER;
	}
	cache->reap_timer = (struct mv_watch){mv_timer_open(), handle_reap_timer};
	if (cache->reap_timer.descriptor < 0) {
		mv_info("registrations are not cached: timerfd_create: %s", strerror(errno));
		return NEVER;
	}
	if (cache->engine && mv_engine_watch(cache->engine, &cache->reap_timer))
		return NEVER;
	cache->counts_faults = mv_kernel_copies_pinned_pages();
	cache->watcher.invalidate = invalidate;
	cache->watcher.find_cached = find_cached;
	cache->watcher.fears_fork = status != IBV_FORK_UNNEEDED;
	return mv_monitor_join(&cache->watcher) ? MONITORED : NEVER;
}

static bool watch(struct mv_cache *cache, struct mv_range pages, struct mv_sighting *sighting,
		  struct mv_mapping_span *span)
{
	size_t mappings_read = 0;
	bool watched;

	cache->debt -= mv_min(cache->debt, mv_range_size(pages) / cache->page_size);
	if (cache->debt || mv_range_size(pages) > cache->limit)
		return false;
	if (cache->monitoring == NOT_YET)
		cache->monitoring = start_monitoring(cache);
	if (cache->monitoring == NEVER || mv_backoff_skip(&sighting->watching))
		return false;
	watched = mv_monitor_begin_watch(&cache->watcher, pages, span, &mappings_read);
	cache->debt = mappings_read - mv_min(mappings_read, FREE_MAPPINGS);
	if (watched)
		sighting->watching = (struct mv_backoff){};
	else
		mv_backoff_fail(&sighting->watching);
	return watched;
}

static struct mv_region *admit(struct mv_cache *cache, struct mv_range pages, bool large,
			       unsigned access)
{
	struct mv_sighting *sighting = mv_history_recall(&cache->history, pages.start);
	bool promising = sighting->seen || (large && cache->wasted < MOST_WASTED);
	struct mv_mapping_span span;
	struct mv_region *region;
	bool watched;

	sighting->seen = true;
	if (mv_backoff_skip(&sighting->registering) || !promising)
		return NULL;
	watched = watch(cache, pages, sighting, &span);
	region = watched || large ? create_region(cache, pages, access) : NULL;
	if (region && watched) {
		region->span = span;
		keep(cache, region);
	}
	if (watched)
		mv_monitor_end_watch(&cache->watcher);
	if (region && region->fate != CACHED && !large) {
		destroy(region);
		return NULL;
	}
	return region;
}

/* Under the monitor's lock. Whether `pages`, a part of the region, are those that it pinned. */
static enum mv_confirmation confirm_region(const struct mv_region *region, struct mv_range pages)
{
	if (!region->pinned)
		return MV_CONFIRMED;
	if (region->cache->counts_faults && mv_count_page_faults() != region->fault_count)
		return MV_REPLACED;
	return mv_monitor_confirm(pages, &region->span);
}

/*
 * A store by the application during the transfer, or pinning for another device, may copy a page of
 * a sink (mem/cow.h). These stores do so now, and the fault count shows it.
 */
static void touch_sink_pages(const void *address, size_t length)
{
	volatile char *bytes = (volatile char *)address;
	size_t page_size = (size_t)getpagesize();

	for (size_t offset = 0; offset < length; offset += page_size)
		bytes[offset] = bytes[offset];
	bytes[length - 1] = bytes[length - 1];
}

/* Finds a cached region. With none, `unsettled` says whether the pages may be changing. */
static struct mv_region *look_up(struct mv_cache *cache, struct mv_range pages, unsigned access,
				 bool *unsettled)
{
	struct mv_range *found = NULL;
	enum mv_confirmation confirmation;

	mv_monitor_lock();
	if (!(access & MV_ACCESS_EXPOSED))
		found = mv_ranges_containing(&cache->local, pages);
	if (!found)
		found = mv_ranges_containing(&cache->exposed, pages);
	confirmation = found ? confirm_region(region_of(found), pages) : MV_CONFIRMED;
	if (confirmation == MV_REPLACED)
		invalidate(&cache->watcher, pages);
	*unsettled = confirmation == MV_CHANGING || (!found && mv_monitor_discarding(pages));
	mv_monitor_unlock();
	return confirmation == MV_CONFIRMED ? region_of(found) : NULL;
}

static struct mv_region *hit(struct mv_cache *cache, struct mv_region *region, size_t length)
{
	if (region->spared < PAYBACK && region->spared + length >= PAYBACK)
		cache->wasted = 0;
	region->spared += length;
	cache->hits++;
	return hold(cache, region);
}

struct mv_region *mv_cache_acquire(struct mv_cache *cache, const void *address, size_t length,
				   unsigned access)
{
	uintptr_t start = (uintptr_t)address;
	struct mv_range pages = {start & ~(cache->page_size - 1),
				 mv_round_up(start + length, cache->page_size)};
	struct mv_region *region = NULL;
	bool unsettled = false;

	if (!length || start + length < start || pages.end <= start || inherited(cache))
		return NULL;
	if (cache->counts_faults && access & MV_ACCESS_SINK)
		touch_sink_pages(address, length);
	if (cache->monitoring == MONITORED)
		region = look_up(cache, pages, access, &unsettled);
	if (region)
		return hit(cache, region, length);
	cache->misses++;
	mv_cache_reap(cache);
	return unsettled ? NULL : admit(cache, pages, length >= LARGE, access);
}

void mv_cache_release(struct mv_cache *cache, struct mv_region *region)
{
	assert(region->cache == cache && region->holders);
	if (--region->holders || inherited(cache))
		return;
	if (region->fate == CACHED) {
		mv_list_unlink(&region->use);
		mv_list_append(&cache->idle, &region->use);
		trim(cache);
		return;
	}
	if (region->fate == SINGLE_USE)
		judge(cache, region);
	destroy(region);
}

/* Frees at least `size` pinned bytes, if that many are idle. False if none were. */
static bool make_room(struct mv_cache *cache, size_t size)
{
	size_t before = cache->charged;

	while (before - cache->charged < size && evict_one(cache))
		continue;
	return cache->charged < before;
}

static struct ibv_mr *pin(struct mv_cache *cache, const struct mv_region *region, struct ibv_pd *pd)
{
	void *start = (void *)region->pages.start;
	size_t size = mv_range_size(region->pages);
	struct ibv_mr *mr;
	int error;

	do {
		/* Not the macro, which takes another entry point for variable flags. */
		mr = (ibv_reg_mr)(pd, start, size, region->verbs_access);
		error = errno;
	} while (!mr && error != EFAULT && make_room(cache, size));
	if (!mr)
		mv_info("copying %zu bytes at %p: ibv_reg_mr: %s", size, start, strerror(error));
	return mr;
}

static MV_NOINLINE struct ibv_mr *add_device(struct mv_region *region, unsigned device,
					     struct ibv_pd *pd)
{
	struct mv_cache *cache = region->cache;
	size_t devices = 1;

	if (region->fate == REFUSED || inherited(cache))
		return NULL;
	for (unsigned i = 0; i < MV_CACHE_DEVICES; i++)
		devices += region->mrs[i] != NULL;
	if (region->fate == CACHED && devices > 1) {
		region->charge += mv_range_size(region->pages);
		cache->charged += mv_range_size(region->pages);
	}
	trim(cache);
	region->mrs[device] = pin(cache, region, pd);
	if (!region->mrs[device]) {
		retire(cache, region, REFUSED);
		return NULL;
	}
	if (cache->counts_faults && !region->pinned)
		region->fault_count = mv_count_page_faults();
	region->pinned = true;
	return region->mrs[device];
}

struct ibv_mr *mv_region_mr(struct mv_region *region, unsigned device, struct ibv_pd *pd)
{
	assert(device < MV_CACHE_DEVICES && region->holders);
	return region->mrs[device] ? region->mrs[device] : add_device(region, device, pd);
}

/* Half of what may be pinned is left for packet buffers and the application's own regions. */
static size_t choose_limit(size_t page_size)
{
	return mv_min(mv_memlock_limit() / 2, (uint64_t)sysconf(_SC_PHYS_PAGES) * page_size / 4);
}

int mv_cache_open(size_t limit_bytes, struct mv_cache **cache)
{
	struct mv_cache *opened = calloc(1, sizeof(*opened));

	if (!opened)
		return -FI_ENOMEM;
	mv_list_init(&opened->stale);
	mv_list_init(&opened->held);
	mv_list_init(&opened->idle);
	opened->reap_timer.descriptor = -1;
	opened->generation = mv_fork_generation();
	opened->page_size = sysconf(_SC_PAGESIZE);
	opened->limit = limit_bytes == SIZE_MAX ? choose_limit(opened->page_size) : limit_bytes;
	*cache = opened;
	return 0;
}

void mv_cache_set_engine(struct mv_cache *cache, struct mv_engine *engine)
{
	assert(cache->monitoring == NOT_YET || cache->engine == engine);
	cache->engine = engine;
}

void mv_cache_close(struct mv_cache *cache)
{
	if (inherited(cache))
		return;
	if (cache->monitoring == MONITORED)
		mv_monitor_leave(&cache->watcher);
	if (cache->engine && cache->reap_timer.descriptor >= 0)
		mv_engine_unwatch(cache->engine, &cache->reap_timer);
	mv_fork_close(cache->reap_timer.descriptor);
	while (!mv_list_empty(&cache->held))
		destroy(mv_list_take(&cache->held, struct mv_region, use));
	while (!mv_list_empty(&cache->idle))
		destroy(mv_list_take(&cache->idle, struct mv_region, use));
	free(cache);
}

struct mv_cache_counts mv_cache_counts(const struct mv_cache *cache)
{
	return (struct mv_cache_counts){
		cache->hits, cache->misses, cache->evictions,
		atomic_load_explicit(&cache->invalidations, memory_order_relaxed)};
}
