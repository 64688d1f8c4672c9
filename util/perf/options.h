/* The command line. */
#ifndef MV_PERF_OPTIONS_H
#define MV_PERF_OPTIONS_H

#include "perf/test.h"

#define MV_ROWS_MAX 1024
#define MV_ANY_CPU UINT64_MAX

struct mv_row {
	const struct mv_test *test;
	uint64_t size, window, depth;
};

struct mv_options {
	const char *listen, *connect, *domain;
	struct mv_needs needs;
	uint64_t cpu[2]; /* this process's, and that of the one that it starts */
	uint64_t window;
	uint64_t rounds;	/* 0: as many as fit in `time` */
	uint64_t time, timeout; /* nanoseconds */
	bool check, json;
	struct mv_row row[MV_ROWS_MAX];
	size_t rows;
};

void mv_options_parse(struct mv_options *options, int count, char **arguments);

#endif
