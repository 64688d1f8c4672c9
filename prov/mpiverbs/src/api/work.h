/* One item on the agenda: a transfer or a change to a counter, with all that it points to. */
#ifndef MV_API_WORK_H
#define MV_API_WORK_H

#include <rdma/fi_trigger.h>

#include "api/atomic.h"

struct mv_deferred_work {
	struct mv_posted key;  /* in agenda->pending until it begins */
	struct mv_list member; /* on its trigger's `pending`, and then on agenda->begun */
	struct mv_list due;    /* on agenda->due or handle->blocked_work, or unlinked */
	/* These keep their counters open. `trigger` is set until the work begins. */
	struct mv_counter *trigger, *target;
	uint64_t threshold, sequence;
	size_t position; /* in its trigger's heap */
	/* NULL for a triggered operation. It is compared, and never read. */
	const struct fi_deferred_work *request;

	/* A change to `target`, if there is no endpoint. */
	uint64_t amount;
	bool adds;

	struct mv_endpoint *endpoint;
	struct mv_handle *handle; /* NULL once that is closed */
	struct mv_atomic_call copy;
	/* A deferred transfer ends in `ending`, from where the agenda passes the count on. */
	const struct mv_sink *usual_sink;
	struct mv_sink sink;
	struct mv_counter ending;
	char injected[];
};

#endif
