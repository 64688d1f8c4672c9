/* The patterns of traffic. Both sides run the same function; the leader's clock counts. */
#ifndef MV_PERF_TEST_H
#define MV_PERF_TEST_H

#include "perf/fabric.h"

#define MV_WINDOW_MAX 4096
#define MV_DEPTH_MAX (UINT64_C(1) << 20)
#define MV_SIZE_MAX (UINT64_C(1) << 36)

/* One side's part in one row of results. */
struct mv_trial {
	struct mv_fabric *fabric;
	const struct mv_test *test;
	bool leads;
	bool checks; /* every byte, in this batch of rounds */
	size_t size, window, depth;
	/* `window` messages each. The follower's `in` is the target of RMA and atomics. */
	uint8_t *out, *in;
	struct fid_mr *region;
	struct mv_remote remote;
	struct fi_context2 *parked;
	/* Counts checked rounds, so that each has other data; or additions, for fetch-add. */
	uint64_t serial;
};

/* What the number after a test's name gives. */
enum mv_parameter {
	MV_PARAMETER_SIZE,
	MV_PARAMETER_DEPTH,
	MV_PARAMETER_NONE,
};

struct mv_test {
	const char *name;
	const char *defaults; /* as they would be typed after the colon */
	enum mv_parameter parameter;
	uint64_t caps;
	bool windowed;
	unsigned directions; /* messages that a round counts, for each place in its window */
	void (*run)(struct mv_trial *trial, uint64_t rounds);
	/* Around all the batches of a row; either may be NULL. */
	void (*prepare)(struct mv_trial *trial);
	void (*finish)(struct mv_trial *trial);
};

/* It ends with a row that has no name. */
extern const struct mv_test mv_tests[];

/* The fields up to `depth` are set already. */
void mv_trial_begin(struct mv_trial *trial);
void mv_trial_end(struct mv_trial *trial);

/* Returns the nanoseconds that the rounds took. */
uint64_t mv_trial_run(struct mv_trial *trial, uint64_t rounds);

#endif
