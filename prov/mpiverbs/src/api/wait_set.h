/* Wait sets: one epoll descriptor over the eventfds of queues and counters, of any domains. */
#ifndef MV_API_WAIT_SET_H
#define MV_API_WAIT_SET_H

#include "api/wait.h"

int mv_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		     struct fid_wait **result);

/* A set's lock comes before its members', so none of these may be called under a member's. */
int mv_wait_set_join(struct fid_wait *fid, struct mv_waitable *waitable);
void mv_wait_set_leave(struct mv_waitable *waitable);
int mv_wait_set_try(struct fid_wait *fid);

#endif
