/* The two sides of a run, once their control connection is made. */
#ifndef MV_PERF_SESSION_H
#define MV_PERF_SESSION_H

#include "perf/options.h"

/* Chooses the batches, times them and prints the rows. */
void mv_session_lead(struct mv_fabric *fabric, const struct mv_options *options);

/* Runs what the leader orders. */
void mv_session_follow(struct mv_fabric *fabric, const char *domain);

#endif
