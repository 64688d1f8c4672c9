/*
 * The unmap monitor: one thread for the process, which learns from a userfaultfd when watched
 * pages are unmapped, moved or discarded, and tells every watcher.
 *
 * Whoever unmaps watched memory sleeps until the monitor has read the event, perhaps inside the
 * allocator, and the monitor reads under its lock. So nobody who holds that lock may allocate,
 * free, deregister or log.
 */
#ifndef MV_MEM_MONITOR_H
#define MV_MEM_MONITOR_H

#include "base/list.h"
#include "mem/mappings.h"
#include "mem/userfault.h"

struct mv_watcher {
	struct mv_list link;
	/* Called under the monitor's lock, by any thread. */
	void (*invalidate)(struct mv_watcher *watcher, struct mv_range range);
	/* Likewise. The pages of any one cached region that overlaps `range`, or NULL. */
	const struct mv_range *(*find_cached)(struct mv_watcher *watcher, struct mv_range range);
	/* Whether a fork invalidates everything. */
	bool fears_fork;
	/* The monitor's own: pages that are watched, and about to be cached. */
	struct mv_range pending;
};

/*
 * The first watcher starts the monitor, and the last stops it. False if it cannot start. In a
 * forked child it has stopped, and forgotten its watchers.
 */
bool mv_monitor_join(struct mv_watcher *watcher);
void mv_monitor_leave(struct mv_watcher *watcher);

/*
 * For watchers, without the lock. Watches the mappings that cover `pages`, and stores them in
 * `span`. False when changes to these pages could go unreported. Its cost is added to
 * `mappings_read`. After a success, the watcher caches the pages or not, and then ends the call
 * with mv_monitor_end_watch. From then on a mapping stays watched while find_cached finds a region.
 */
bool mv_monitor_begin_watch(struct mv_watcher *watcher, struct mv_range pages,
			    struct mv_mapping_span *span, size_t *mappings_read);
void mv_monitor_end_watch(struct mv_watcher *watcher);

void mv_monitor_lock(void);
void mv_monitor_unlock(void);

/* The rest is for watchers, under the lock. */

/* For pinned pages in `span`. MV_CONFIRMED: watchers have been told of every change so far. */
enum mv_confirmation mv_monitor_confirm(struct mv_range pages, const struct mv_mapping_span *span);
/* Call it when a region leaves a cache: mappings with no cached region are soon unwatched. */
void mv_monitor_schedule_unwatch(void);
/* Whether a discard that was reported a moment ago may have yet to take these pages away. */
bool mv_monitor_discarding(struct mv_range pages);

#endif
