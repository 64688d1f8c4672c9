/* Poll sets: one progress run, then the contexts of the queues and counters that have news. */
#ifndef MV_API_POLL_SET_H
#define MV_API_POLL_SET_H

#include <rdma/fi_domain.h>

int mv_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		     struct fid_poll **result);

#endif
