/* fi_rma. */
#ifndef MV_API_RMA_H
#define MV_API_RMA_H

#include "api/call.h"

extern struct fi_ops_rma mv_rma_ops;

/* `direction` is FI_READ or FI_WRITE, and `flags` are the caller's. */
struct mv_call mv_rma_describe(const struct fi_msg_rma *msg, uint64_t direction, uint64_t flags);

#endif
