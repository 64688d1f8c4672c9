/* A domain's devices, and the memory that it pins for its own use. */
#ifndef MV_LINK_VERBS_NICS_H
#define MV_LINK_VERBS_NICS_H

#include <infiniband/verbs.h>

#include "link/verbs/verbs.h"
#include "mem/cache.h"

/* A protection domain. */
struct mv_pd {
	struct ibv_pd *handle;
	struct mv_device *device;
	unsigned index; /* below MV_PD_COUNT_MAX, and distinct within the domain */
};

#define MV_PD_COUNT_MAX (2 * MV_RAILS_MAX)

struct mv_device {
	struct mv_nics *nics;
	struct ibv_context *context;
	struct mv_pd job_pd;
	/*
	 * For the QPs of peers outside the job. It holds packet buffers only, and no key that
	 * allows remote access. qp_access_flags would not do: bnxt_re ignores them up to
	 * Linux 6.12.
	 */
	struct mv_pd external_pd;
	struct ibv_device_attr limits;
	struct mv_watch events;
	unsigned index;
	/* What creating QPs has taught us. */
	uint32_t inline_size;
	bool plain_qps; /* requests go through ibv_post_send, not ibv_wr_* */
};

struct mv_nics {
	struct mv_engine *engine;
	const struct mv_rails *rails;
	struct mv_device devices[MV_RAILS_MAX];
	unsigned device_count;
	struct mv_device *device_of[MV_RAILS_MAX]; /* by rail */
	struct mv_cache *cache;
	struct mv_list endpoints;
	struct ibv_mr *flush_page; /* on rail 0's device; made with the first window */
	uint64_t job_key;	   /* of the job that may use each device's `job_pd`, or 0 */
	size_t memlock;		   /* the limit, or SIZE_MAX */
	bool memlock_said;
};

/* No PCI device has its vendor ID. */
static inline bool mv_device_is_soft_roce(const struct mv_device *device)
{
	return device->limits.vendor_id == 0xffffff;
}

static inline struct mv_pd *mv_device_get_pd(struct mv_device *device, bool is_external)
{
	return is_external ? &device->external_pd : &device->job_pd;
}

/* Page-aligned memory that forked children do not get. NULL without memory. */
void *mv_pages_map(size_t size);
void mv_pages_unmap(void *pages, size_t size);

/* Registers, evicting the cache if need be. NULL with errno. */
struct ibv_mr *mv_pd_register(struct mv_pd *pd, void *base, size_t length, unsigned access);

/* Says once that the link cannot work within the memlock limit. */
void mv_nics_blame_memlock(struct mv_nics *nics, unsigned rail, const char *step);

/* A page that peers may read and nobody writes. NULL if it cannot be pinned. */
struct ibv_mr *mv_nics_flush_page(struct mv_nics *nics);

#endif
