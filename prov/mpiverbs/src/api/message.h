/* fi_msg and fi_tagged. */
#ifndef MV_API_MESSAGE_H
#define MV_API_MESSAGE_H

#include <rdma/fi_tagged.h>

#include "api/call.h"

extern struct fi_ops_msg mv_msg_ops;
/* For an engine whose lock is biased, and for one whose lock is a mutex. */
extern struct fi_ops_tagged mv_tagged_biased_ops, mv_tagged_mutex_ops;

/* `direction` is FI_SEND or FI_RECV, and `flags` are the caller's. */
struct mv_call mv_msg_describe(const struct fi_msg *msg, uint64_t direction, uint64_t flags);
struct mv_call mv_tagged_describe(const struct fi_msg_tagged *msg, uint64_t direction,
				  uint64_t flags);

#endif
