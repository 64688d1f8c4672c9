/* Protection domains, memory regions, address handles and XRC domains. */
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "driver.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

static int release(void *record, uint32_t handle)
{
	int error = destroy(handle, NULL, NULL);

	if (!error)
		free(record);
	return error;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct request request = {.call = CALL_ALLOC_PD, .handle = context_handle(context)};
	struct reply reply;
	struct ibv_pd *pd = create(sizeof(*pd), &request, &reply);

	if (pd)
		*pd = (struct ibv_pd){context, reply.handle};
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return release(pd, pd->handle);
}

static uint64_t memlock_limit(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
	struct rlimit limit;

	syscall(SYS_capget, &header, sets);
	if ((sets[0].effective & 1u << CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &limit))
		return UINT64_MAX;
	return limit.rlim_cur;
}

/* Faults the pages in as pinning does, and so refuses the same ranges. */
static bool can_pin(void *address, size_t length, unsigned access)
{
	size_t skip = (uintptr_t)address % getpagesize();

	return !syscall(SYS_madvise, (char *)address - skip, length + skip,
			access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				unsigned access)
{
	struct request request = {
		.call = CALL_REG_MR,
		.handle = context_handle(pd->context),
		.mr = {pd->handle, access, (uintptr_t)address, length, iova, memlock_limit()}};
	struct reply reply;
	struct ibv_mr *mr = create(sizeof(*mr), &request, &reply);

	if (!mr)
		return NULL;
	*mr = (struct ibv_mr){pd->context,  pd,		  address,     length,
			      reply.handle, reply.number, reply.number};
	if (can_pin(address, length, access))
		return mr;
	ibv_dereg_mr(mr);
	return fail_with(EFAULT);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			       int access)
{
	return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	return release(mr, mr->handle);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
	struct request request = {.call = CALL_CREATE_AH,
				  .handle = context_handle(pd->context),
				  .ah = {pd->handle, *attributes}};
	struct reply reply;
	struct ibv_ah *ah = create(sizeof(*ah), &request, &reply);

	if (ah)
		*ah = (struct ibv_ah){pd->context, pd, reply.handle};
	return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	return release(ah, ah->handle);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context,
				  struct ibv_xrcd_init_attr *attributes)
{
	struct request request = {.call = CALL_OPEN_XRCD,
				  .handle = context_handle(context),
				  .xrcd = {attributes->fd, attributes->oflags}};
	struct reply reply;
	struct xrcd *xrcd;

	if (attributes->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return fail_with(EINVAL);
	xrcd = create(sizeof(*xrcd), &request, &reply);
	if (!xrcd)
		return NULL;
	*xrcd = (struct xrcd){{context}, reply.handle};
	return &xrcd->ibv;
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return release(xrcd, ((struct xrcd *)xrcd)->handle);
}

void memory_operations(struct verbs_context *verbs)
{
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
