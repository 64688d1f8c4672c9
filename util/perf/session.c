/*
 * The leader sends a greeting, then each row followed by its batches. A batch of no rounds ends a
 * row, and a row with no window ends the run. The follower trusts none of these numbers.
 */
#include "perf/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/tool.h"
#include "perf/report.h"

/* "mvperf", and the version of this exchange and of the table of tests. */
#define MAGIC UINT64_C(0x6d76706572660002)
#define BATCHES 5

enum {
	GREETING_CAPS,
	GREETING_RECEIVES,
	GREETING_THREADS,
	GREETING_TIMEOUT,
	GREETING_JOB_KEY,
	GREETING_WORDS
};
enum {
	ROW_TEST,
	ROW_SIZE,
	ROW_WINDOW,
	ROW_DEPTH,
	ROW_WORDS
};
enum {
	BATCH_ROUNDS,
	BATCH_CHECKS,
	BATCH_WORDS
};

static void recognise(struct mv_control *control)
{
	uint64_t magic = MAGIC;

	mv_control_put(control, &magic, 1);
	mv_control_get(control, &magic, 1);
	if (magic != MAGIC)
		mv_tool_fail("the other side is not this version of mpiverbs-perf");
}

static uint64_t create_job_key(void)
{
	uint64_t job_key;

	if (getentropy(&job_key, sizeof(job_key)))
		mv_tool_fail("cannot create a job key: getentropy: %s", strerror(errno));
	return job_key;
}

/* The two sides are measured as two ranks of one MPI job would be. */
static void join_job(uint64_t job_key)
{
	char text[32];

	snprintf(text, sizeof(text), "%" PRIx64, job_key);
	if (setenv("MPIVERBS_JOB_KEY", text, 1))
		mv_tool_fail("out of memory");
}

/* Neither side closes while the other may still need its progress. */
static void part(struct mv_fabric *fabric)
{
	uint64_t word = 0;

	mv_control_put(&fabric->control, &word, 1);
	mv_fabric_listen(fabric, &word, 1);
	mv_fabric_close(fabric);
}

static uint64_t lead_batch(struct mv_trial *trial, uint64_t rounds, bool checks)
{
	const uint64_t batch[BATCH_WORDS] = {rounds, checks};

	mv_control_put(&trial->fabric->control, batch, BATCH_WORDS);
	trial->checks = checks;
	return rounds ? mv_max(mv_trial_run(trial, rounds), 1) : 0;
}

/* Also warms up: the first rounds connect, register memory and fault pages in. */
static uint64_t rounds_that_fit(struct mv_trial *trial, uint64_t time, bool checks)
{
	uint64_t rounds = 1, taken;

	while ((taken = lead_batch(trial, rounds, checks)) < time / 2)
		rounds *= taken < time / 32 ? 8 : 2;
	return mv_max((uint64_t)((double)rounds * (double)time / (double)taken), 1);
}

static void lead_row(struct mv_trial *trial, const struct mv_options *options)
{
	const size_t batches = options->rounds ? 1 : BATCHES;
	uint64_t rounds = options->rounds, times[BATCHES];

	mv_trial_begin(trial);
	lead_batch(trial, 1, true);
	if (!rounds)
		rounds = rounds_that_fit(trial, options->time / BATCHES, options->check);
	for (size_t i = 0; i < batches; i++)
		times[i] = lead_batch(trial, rounds, options->check);
	lead_batch(trial, 1, true);
	lead_batch(trial, 0, false);
	mv_trial_end(trial);
	qsort(times, batches, sizeof(*times), mv_compare_words);
	mv_report_row(options, trial, rounds, times[batches / 2]);
}

static struct mv_trial make_trial(struct mv_fabric *fabric, const uint64_t *row, bool leads)
{
	return (struct mv_trial){.fabric = fabric,
				 .test = &mv_tests[row[ROW_TEST]],
				 .leads = leads,
				 .size = row[ROW_SIZE],
				 .window = row[ROW_WINDOW],
				 .depth = row[ROW_DEPTH]};
}

void mv_session_lead(struct mv_fabric *fabric, const struct mv_options *options)
{
	static const uint64_t no_row[ROW_WORDS];
	const struct mv_needs *needs = &options->needs;
	const uint64_t greeting[GREETING_WORDS] = {needs->caps, needs->receives, needs->threads,
						   options->timeout, create_job_key()};

	recognise(&fabric->control);
	mv_control_put(&fabric->control, greeting, GREETING_WORDS);
	mv_control_put_bytes(&fabric->control, needs->provider, strlen(needs->provider));
	join_job(greeting[GREETING_JOB_KEY]);
	mv_fabric_open(fabric, needs, options->domain);
	mv_report_heading(options, fabric->info);
	for (const struct mv_row *row = options->row; row < options->row + options->rows; row++) {
		const uint64_t words[ROW_WORDS] = {row->test - mv_tests, row->size, row->window,
						   row->depth};
		struct mv_trial trial = make_trial(fabric, words, true);

		mv_control_put(&fabric->control, words, ROW_WORDS);
		lead_row(&trial, options);
	}
	mv_control_put(&fabric->control, no_row, ROW_WORDS);
	part(fabric);
}

static bool is_valid(const uint64_t *row, const struct mv_needs *needs)
{
	for (size_t i = 0; mv_tests[i].name; i++)
		if (i == row[ROW_TEST])
			return !(mv_tests[i].caps & ~needs->caps) && row[ROW_SIZE] <= MV_SIZE_MAX &&
			       row[ROW_WINDOW] <= MV_WINDOW_MAX && row[ROW_DEPTH] <= MV_DEPTH_MAX;
	return false;
}

static void follow_row(struct mv_trial *trial)
{
	uint64_t batch[BATCH_WORDS];

	mv_trial_begin(trial);
	for (;;) {
		mv_fabric_listen(trial->fabric, batch, BATCH_WORDS);
		if (!batch[BATCH_ROUNDS])
			break;
		trial->checks = batch[BATCH_CHECKS];
		mv_trial_run(trial, batch[BATCH_ROUNDS]);
	}
	mv_trial_end(trial);
}

static struct mv_needs take_greeting(struct mv_control *control)
{
	uint64_t greeting[GREETING_WORDS];
	struct mv_needs needs = {};

	recognise(control);
	mv_control_get(control, greeting, GREETING_WORDS);
	mv_control_get_bytes(control, needs.provider, sizeof(needs.provider));
	needs.caps = greeting[GREETING_CAPS] & (FI_RMA | FI_ATOMIC);
	needs.receives = mv_min(greeting[GREETING_RECEIVES], MV_DEPTH_MAX + MV_WINDOW_MAX);
	needs.threads = greeting[GREETING_THREADS];
	control->timeout = greeting[GREETING_TIMEOUT];
	join_job(greeting[GREETING_JOB_KEY]);
	return needs;
}

void mv_session_follow(struct mv_fabric *fabric, const char *domain)
{
	const struct mv_needs needs = take_greeting(&fabric->control);
	uint64_t row[ROW_WORDS];

	mv_fabric_open(fabric, &needs, domain);
	for (;;) {
		struct mv_trial trial;

		mv_fabric_listen(fabric, row, ROW_WORDS);
		if (!row[ROW_WINDOW])
			break;
		if (!is_valid(row, &needs))
			mv_tool_fail("the other side asked for a test that does not exist");
		trial = make_trial(fabric, row, false);
		follow_row(&trial);
	}
	part(fabric);
}
