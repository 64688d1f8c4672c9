#include "api/unsupported.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

int mv_no_passive_ep(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
		     void *context)
{
	return -FI_ENOSYS;
}

int mv_no_query_collective(struct fid_domain *domain, enum fi_collective_op op,
			   struct fi_collective_attr *attr, uint64_t flags)
{
	return -FI_ENOSYS;
}

int mv_no_av_set(struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **set,
		 void *context)
{
	return -FI_ENOSYS;
}

int mv_no_getpeer(struct fid_ep *ep, void *address, size_t *size)
{
	return -FI_ENOSYS;
}

int mv_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t size)
{
	return -FI_ENOSYS;
}

int mv_no_listen(struct fid_pep *pep)
{
	return -FI_ENOSYS;
}

int mv_no_accept(struct fid_ep *ep, const void *data, size_t size)
{
	return -FI_ENOSYS;
}

int mv_no_reject(struct fid_pep *pep, fid_t request, const void *data, size_t size)
{
	return -FI_ENOSYS;
}

int mv_no_shutdown(struct fid_ep *ep, uint64_t flags)
{
	return -FI_ENOSYS;
}

int mv_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
	       void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_broadcast(struct fid_ep *ep, void *buffer, size_t count, void *desc,
			    fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
			    uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_exchange(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
			   void *result, void *result_desc, fi_addr_t group,
			   enum fi_datatype datatype, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_reduction(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
			    void *result, void *result_desc, fi_addr_t group,
			    enum fi_datatype datatype, enum fi_op op, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_rooted_exchange(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
				  void *result, void *result_desc, fi_addr_t group, fi_addr_t root,
				  enum fi_datatype datatype, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_rooted_reduction(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
				   void *result, void *result_desc, fi_addr_t group, fi_addr_t root,
				   enum fi_datatype datatype, enum fi_op op, uint64_t flags,
				   void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_message(struct fid_ep *ep, const struct fi_msg_collective *message,
			  struct fi_ioc *results, void **result_desc, size_t result_count,
			  uint64_t flags)
{
	return -FI_ENOSYS;
}

struct fi_ops_collective mv_no_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = no_barrier,
	.broadcast = no_broadcast,
	.alltoall = no_exchange,
	.allreduce = no_reduction,
	.allgather = no_exchange,
	.reduce_scatter = no_reduction,
	.reduce = no_rooted_reduction,
	.scatter = no_rooted_exchange,
	.gather = no_rooted_exchange,
	.msg = no_message,
	.barrier2 = no_barrier2,
};

static ssize_t no_cancel(fid_t fid, void *context)
{
	return -FI_ENOSYS;
}

static int no_getopt(fid_t fid, int level, int name, void *value, size_t *size)
{
	return -FI_ENOPROTOOPT;
}

static int no_setopt(fid_t fid, int level, int name, const void *value, size_t size)
{
	return -FI_ENOPROTOOPT;
}

struct fi_ops_ep mv_no_endpoint_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = no_cancel,
	.getopt = no_getopt,
	.setopt = no_setopt,
};
