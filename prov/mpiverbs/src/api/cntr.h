/* Counters. Reading one, or waiting on one, progresses the whole domain. */
#ifndef MV_API_CNTR_H
#define MV_API_CNTR_H

#include "api/domain.h"
#include "api/wait.h"

struct mv_tally {
	uint64_t successes, failures;
};

struct mv_cntr {
	struct fid_cntr fid;
	struct mv_counter counter;
	struct mv_object object;
	struct mv_domain *domain;
	struct mv_waitable waitable;
	/* The values as the application last learnt them, and as fi_poll last did. */
	struct mv_tally seen, polled;
	struct mv_trigger trigger;
};

static inline struct mv_cntr *mv_cntr_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_cntr, fid.fid);
}

int mv_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
		 void *context);

/* The calls below need the engine's lock. */

/* Whether the counter has changed since fi_poll last asked. */
bool mv_cntr_poll(struct mv_cntr *cntr);

/* Keeps a counter open while `slot` points to it. The slot may be empty when it is cleared. */
void mv_cntr_attach(struct mv_counter **slot, struct mv_cntr *cntr);
void mv_cntr_detach(struct mv_counter **slot);

#endif
