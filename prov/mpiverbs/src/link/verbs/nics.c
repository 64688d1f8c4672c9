#include "link/verbs/nics.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/settings.h"
#include "link/verbs/state.h"
#include "mem/memlock.h"

static_assert(MV_RAILS_MAX <= MV_CACHE_DEVICES, "each rail may have its own device");

/* With this much, a send fills mlx5's work requests of 256 bytes. */
#define INLINE_WISH 204
#define FLUSH_PAGE_SIZE 64
#define MELLANOX_OUI 0x02c9
#define MELLANOX_PCI_VENDOR 0x15b3

void *mv_pages_map(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;
	madvise(pages, size, MADV_DONTFORK);
	return pages;
}

void mv_pages_unmap(void *pages, size_t size)
{
	if (pages)
		munmap(pages, size);
}

struct ibv_mr *mv_pd_register(struct mv_pd *pd, void *base, size_t length, unsigned access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd->handle, base, length, access);
	int error = errno;

	assert(pd == &pd->device->job_pd || access == IBV_ACCESS_LOCAL_WRITE);
	if (mr)
		return mr;
	if (error == ENOMEM && mv_cache_shrink(pd->device->nics->cache))
		return ibv_reg_mr(pd->handle, base, length, access);
	errno = error;
	return NULL;
}

void mv_nics_blame_memlock(struct mv_nics *nics, unsigned rail, const char *step)
{
	const char *label = nics->rails->rail[rail].label;

	if (nics->memlock == SIZE_MAX)
		mv_say("cannot %s on %s: the process or the device is out of memory; free some, or "
		       "run fewer ranks on the node",
		       step, label);
	else if (!nics->memlock_said)
		mv_say("cannot %s on %s: the memlock limit is %zu KiB, and each rail needs %d KiB "
		       "of it; raise it (ulimit -l unlimited, limits.conf or LimitMEMLOCK=)",
		       step, label, nics->memlock / MV_KIB, MV_MEMLOCK_NEED_KIB);
	nics->memlock_said = true;
}

struct ibv_mr *mv_nics_flush_page(struct mv_nics *nics)
{
	void *page;

	if (nics->flush_page || !(page = mv_pages_map(FLUSH_PAGE_SIZE)))
		return nics->flush_page;
	nics->flush_page = mv_pd_register(&nics->device_of[0]->job_pd, page, FLUSH_PAGE_SIZE,
					  IBV_ACCESS_REMOTE_READ);
	if (!nics->flush_page)
		mv_pages_unmap(page, FLUSH_PAGE_SIZE);
	return nics->flush_page;
}

void *mv_nics_register(struct mv_nics *nics, void *base, size_t length, uint64_t access,
		       uint32_t *key)
{
	unsigned flags = access & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0;
	struct ibv_mr *mr;

	if (access & FI_REMOTE_WRITE)
		flags |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	mr = mv_pd_register(&nics->device_of[0]->job_pd, base, length, flags);
	if (mr)
		*key = mr->rkey;
	else
		mv_info("a region of %zu bytes is served by copies: %s", length, strerror(errno));
	return mr;
}

void mv_nics_deregister(void *registration)
{
	ibv_dereg_mr(registration);
}

static void break_rails(struct mv_device *device, const struct ibv_async_event *event)
{
	struct mv_nics *nics = device->nics;

	for (unsigned i = 0; i < nics->rails->count; i++) {
		if (nics->device_of[i] != device ||
		    (event->event_type == IBV_EVENT_PORT_ERR &&
		     event->element.port_num != nics->rails->rail[i].port))
			continue;
		mv_list_each(&nics->endpoints, struct mv_verbs, member, verbs)
			mv_port_break(&verbs->ports[i], ibv_event_type_str(event->event_type));
	}
}

/* No handler destroys anything, so the event may be acked after it. */
static void on_event(struct mv_watch *watch)
{
	struct mv_device *device = mv_container_of(watch, struct mv_device, events);
	struct ibv_async_event event;

	if (ibv_get_async_event(device->context, &event)) {
		/* A removed device's descriptor stays readable. */
		if (errno != EAGAIN && errno != EINTR)
			mv_engine_unwatch(device->nics->engine, watch);
		return;
	}
	switch (event.event_type) {
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		mv_qp_on_event(event.element.qp->qp_context, event.event_type);
		break;
	case IBV_EVENT_PORT_ERR:
		/* With no other way, the QP's own retries ride a short outage out. */
		if (device->nics->rails->count > 1)
			break_rails(device, &event);
		break;
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_DEVICE_FATAL:
		mv_say("%s reports: %s", ibv_get_device_name(device->context->device),
		       ibv_event_type_str(event.event_type));
		break_rails(device, &event);
		break;
	default:
		break;
	}
	ibv_ack_async_event(&event);
}

/* Other drivers' batches are untested, and those of bnxt_re lose requests or crash. */
static bool has_reliable_wr_api(const struct mv_device *device)
{
	return device->limits.vendor_id == MELLANOX_OUI ||
	       device->limits.vendor_id == MELLANOX_PCI_VENDOR || mv_device_is_soft_roce(device);
}

static bool try_open_pd(struct mv_device *device, bool is_external)
{
	struct mv_pd *pd = mv_device_get_pd(device, is_external);

	*pd = (struct mv_pd){ibv_alloc_pd(device->context), device,
			     2 * device->index + is_external};
	return pd->handle;
}

static int open_device(struct mv_device *device, struct ibv_device **list, const char *name)
{
	int error;

	while (list && *list && strcmp(ibv_get_device_name(*list), name) != 0)
		list++;
	if (!list || !*list)
		return -FI_ENODEV;
	device->context = ibv_open_device(*list);
	if (!device->context)
		return -errno;
	mv_fork_claim(device->context->cmd_fd);
	device->events = (struct mv_watch){mv_fork_claim(device->context->async_fd), on_event};
	device->inline_size = INLINE_WISH;
	if (!try_open_pd(device, false) || !try_open_pd(device, true))
		return -errno;
	error = ibv_query_device(device->context, &device->limits);
	device->plain_qps = !has_reliable_wr_api(device);
	return -error;
}

static int open_rail(struct mv_nics *nics, unsigned rail, struct ibv_device **list)
{
	const char *name = nics->rails->rail[rail].device;
	struct mv_device *device = &nics->devices[nics->device_count];
	int error;

	for (unsigned i = 0; i < rail; i++) {
		if (!strcmp(nics->rails->rail[i].device, name)) {
			nics->device_of[rail] = nics->device_of[i];
			return 0;
		}
	}
	*device = (struct mv_device){.nics = nics, .index = nics->device_count++};
	nics->device_of[rail] = device;
	error = open_device(device, list, name);
	if (error)
		mv_say("cannot open %s: %s; mpiverbs-info names the usual causes",
		       nics->rails->rail[rail].label, strerror(-error));
	return error;
}

static int open_all(struct mv_nics *nics)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	int error = list ? mv_cache_open(mv_settings.mr_cache, &nics->cache) : -errno;

	if (error)
		mv_say("cannot open the RDMA devices: %s", strerror(-error));
	for (unsigned i = 0; !error && i < nics->rails->count; i++)
		error = open_rail(nics, i, list);
	if (list)
		ibv_free_device_list(list);
	for (unsigned i = 0; !error && i < nics->device_count; i++)
		error = mv_engine_watch(nics->engine, &nics->devices[i].events);
	return error;
}

int mv_nics_open(struct mv_engine *engine, const struct mv_rails *rails, struct mv_nics **result)
{
	struct mv_nics *nics;
	int error;

	*result = NULL;
	if (!rails->count)
		return 0;
	nics = calloc(1, sizeof(*nics));
	if (!nics)
		return -FI_ENOMEM;
	nics->memlock = mv_memlock_limit();
	nics->engine = engine;
	nics->rails = rails;
	mv_list_init(&nics->endpoints);
	error = open_all(nics);
	if (error)
		mv_nics_close(nics);
	else
		*result = nics;
	return error;
}

uint64_t mv_nics_claim_for_job(struct mv_nics *nics, uint64_t job_key)
{
	if (!nics->job_key)
		nics->job_key = job_key;
	if (job_key && job_key == nics->job_key)
		return job_key;
	mv_info("data is copied, without RDMA or XRC: %s",
		job_key ? "an earlier endpoint of the domain belongs to another job"
			: "there is no auth_key, launcher's job ID or MPIVERBS_JOB_KEY");
	return 0;
}

static void close_device(struct mv_device *device)
{
	if (!device->context)
		return;
	mv_engine_unwatch(device->nics->engine, &device->events);
	if (device->job_pd.handle)
		ibv_dealloc_pd(device->job_pd.handle);
	if (device->external_pd.handle)
		ibv_dealloc_pd(device->external_pd.handle);
	mv_fork_release(device->context->cmd_fd);
	mv_fork_release(device->context->async_fd);
	ibv_close_device(device->context);
}

void mv_nics_close(struct mv_nics *nics)
{
	if (!nics)
		return;
	if (nics->cache)
		mv_cache_close(nics->cache);
	if (nics->flush_page) {
		void *page = nics->flush_page->addr;

		ibv_dereg_mr(nics->flush_page);
		mv_pages_unmap(page, FLUSH_PAGE_SIZE);
	}
	for (unsigned i = 0; i < nics->device_count; i++)
		close_device(&nics->devices[i]);
	free(nics);
}
