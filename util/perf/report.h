/* Prints each row as soon as it is known, as a table or as JSON. */
#ifndef MV_PERF_REPORT_H
#define MV_PERF_REPORT_H

#include "perf/options.h"

void mv_report_heading(const struct mv_options *options, const struct fi_info *info);

/* `time` is the nanoseconds that `rounds` took. */
void mv_report_row(const struct mv_options *options, const struct mv_trial *trial, uint64_t rounds,
		   uint64_t time);

#endif
