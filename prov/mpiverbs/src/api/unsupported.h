/* The parts of libfabric that a reliable datagram provider leaves out. Each gives -FI_ENOSYS. */
#ifndef MV_API_UNSUPPORTED_H
#define MV_API_UNSUPPORTED_H

#include <rdma/fi_collective.h>

extern struct fi_ops_collective mv_no_collective_ops;
/* For a shared transmit context: the calls that take any fid. It has no options. */
extern struct fi_ops_ep mv_no_endpoint_ops;

int mv_no_passive_ep(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
		     void *context);
int mv_no_query_collective(struct fid_domain *domain, enum fi_collective_op op,
			   struct fi_collective_attr *attr, uint64_t flags);
int mv_no_av_set(struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **set,
		 void *context);
int mv_no_getpeer(struct fid_ep *ep, void *address, size_t *size);
int mv_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t size);
int mv_no_listen(struct fid_pep *pep);
int mv_no_accept(struct fid_ep *ep, const void *data, size_t size);
int mv_no_reject(struct fid_pep *pep, fid_t request, const void *data, size_t size);
int mv_no_shutdown(struct fid_ep *ep, uint64_t flags);
int mv_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
	       void *context);

#endif
