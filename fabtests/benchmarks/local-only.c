/*
 * Preloaded so that libfabric's shm provider can be timed under Open MPI, which asks for
 * FI_REMOTE_COMM even when every rank is on one node. It is not on the data path.
 */
#include <dlfcn.h>
#include <rdma/fabric.h>

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
	       const struct fi_info *hints, struct fi_info **info)
{
	typeof(fi_getinfo) *real_getinfo = dlsym(RTLD_NEXT, "fi_getinfo");

	/* Edited in place: the caller's libfabric may have a larger struct than these headers. */
	if (hints) {
		((struct fi_info *)hints)->caps &= ~FI_REMOTE_COMM;
		if (hints->domain_attr)
			hints->domain_attr->caps &= ~FI_REMOTE_COMM;
	}
	return real_getinfo(version, node, service, flags, hints, info);
}
