/* fi_trigger: turns triggered calls and deferred work into items on the agenda. */
#ifndef MV_API_DEFERRED_H
#define MV_API_DEFERRED_H

#include <rdma/fi_trigger.h>

#include "api/call.h"

/* A checked call with FI_TRIGGER. Needs the engine's lock. */
MV_NOINLINE int mv_deferred_trigger(struct mv_handle *handle, const struct mv_call *call);

/* FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK. */
int mv_deferred_queue(struct mv_domain *domain, const struct fi_deferred_work *request);
int mv_deferred_cancel(struct mv_domain *domain, const struct fi_deferred_work *request);
/* Drops the work that waits for the triggering counter of `pattern` or, with none, all work. */
int mv_deferred_flush(struct mv_domain *domain, const struct fi_deferred_work *pattern);

#endif
