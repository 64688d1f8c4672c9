/*
 * Random operations around an outage that is longer than the timeout. Any operation may fail, but
 * none may take effect after an earlier one to the same peer was accepted and lost.
 */
#include <inttypes.h>

#include "../harness/bed.h"
#include "chaos.h"

#define SEED_COUNT 16
#define OUTAGE_US 450000
#define LENGTH_MAX (64 * KIB)
#define INDEX_MASK 0xff

/* Step `index` has bit `index`. */
struct step_sets {
	uint64_t accepted, effective;
};

struct outage_run {
	struct endpoint *endpoint;
	struct region *region; /* a word for each step */
	uint64_t seed;
	size_t down_index, up_index;
	struct step steps[STEPS];
	struct operation *transmits[STEPS], *receives[STEPS];
};

static struct request plan_request(uint64_t *random)
{
	static const uint64_t levels[] = {FI_INJECT_COMPLETE, FI_INJECT_COMPLETE,
					  FI_INJECT_COMPLETE, FI_DELIVERY_COMPLETE,
					  FI_MATCH_COMPLETE};
	static uint64_t operand = 1;

	switch (random_below(random, 5)) {
	case 0:
		return (struct request){.form = FORM_INJECT, .rma = true, .length = 8};
	case 1:
		return (struct request){.form = FORM_INJECT,
					.atomic = ON_WORD(FI_SUM, &operand, NULL)};
	case 2:
		return (struct request){.form = FORM_INJECT, .length = random_below(random, 256)};
	default:
		return (struct request){
			.flags = levels[random_below(random, COUNT(levels))],
			.length = random_below(random, LENGTH_MAX >> random_below(random, 8))};
	}
}

/* Odd and even ranks are on different nodes. */
static void plan_run(struct outage_run *run)
{
	uint64_t random = run->seed << 32;

	run->down_index = random_below(&random, STEPS / 2);
	run->up_index = run->down_index + random_below(&random, STEPS / 3);
	for (size_t i = 0; i < STEPS; i++) {
		struct step *step = &run->steps[i];

		step->from = (int)random_below(&random, RANKS);
		step->to = (step->from + 1 + 2 * (int)random_below(&random, 2)) % RANKS;
		step->request = plan_request(&random);
		step->request.peer = step->to;
		step->request.id = step->request.tag = run->seed << 8 | i;
		step->request.at = region_at(run->region, step->to, i * sizeof(uint64_t));
	}
}

static bool is_message(const struct step *step)
{
	return !step->request.rma && !step->request.atomic.size;
}

/* NULL if the call fails. */
static struct operation *try_transmit(struct endpoint *endpoint, const struct request *request)
{
	struct operation *operation = operation_create(endpoint, request, true);

	if (!AT(operation_offer(operation)))
		return operation;
	operation_abandon(operation);
	return NULL;
}

static void post_steps(struct outage_run *run)
{
	for (size_t i = 0; i < STEPS; i++) {
		const struct step *step = &run->steps[i];

		if (self.rank == 0 && i == run->down_index)
			rails_set(false);
		if (i == run->up_index) {
			BARRIER(run->endpoint);
			progress_for(run->endpoint, OUTAGE_US);
			if (self.rank == 0)
				rails_set(true);
		}
		if (i == run->down_index || i == run->up_index)
			BARRIER(run->endpoint);
		if (step->from == self.rank)
			run->transmits[i] = try_transmit(run->endpoint, &step->request);
	}
}

/* Returns whether its call had succeeded. */
static bool wait_for_transmit(struct operation *operation)
{
	if (!operation)
		return false;
	if (!operation->request.silent)
		WAIT(operation);
	operation_abandon(operation);
	return true;
}

/* After a fenced read, each earlier operation has either taken effect or been lost. */
static uint64_t finish_transmits(struct outage_run *run)
{
	uint64_t accepted = 0;

	for (size_t i = 0; i < STEPS; i++)
		accepted |= (uint64_t)wait_for_transmit(run->transmits[i]) << i;
	for (int peer = !(self.rank % 2); peer < RANKS; peer += 2)
		WAIT(POST_READ(run->endpoint, .peer = peer, .length = 8, .flags = FI_FENCE,
			       .buffer = &(uint64_t){0}, .at = region_at(run->region, peer, 0)));
	return accepted;
}

static uint64_t collect_effects(struct outage_run *run)
{
	const _Atomic uint64_t *words = (const void *)run->region->base;
	uint64_t effective = 0;

	for (size_t i = 0; i < STEPS; i++) {
		struct operation *receive = run->receives[i];

		effective |= (uint64_t)(words[i] != 0) << i;
		if (!receive)
			continue;
		if (!receive->done)
			fi_cancel(&run->endpoint->ep->fid, receive);
		if (WAIT(receive)) {
			operation_abandon(receive);
			continue;
		}
		receive->request.id = receive->entry.tag;
		effective |= UINT64_C(1) << (receive->entry.tag & INDEX_MASK);
		AT(operation_release(receive,
				     run->steps[receive->entry.tag & INDEX_MASK].request.length));
	}
	return effective;
}

/* Within a session RDMA writes and messages have no order, so only those after the outage count. */
static void check_later_steps(const struct outage_run *run, size_t lost_index, uint64_t effective)
{
	const struct step *lost = &run->steps[lost_index];

	for (size_t i = lost_index + 1; i < STEPS; i++) {
		const struct step *step = &run->steps[i];
		bool is_ordered = (is_message(step) && is_message(lost)) ||
				  (lost_index < run->up_index && i >= run->up_index);

		if (is_ordered && step->from == lost->from && step->to == lost->to &&
		    (effective >> i & 1))
			FAIL("step %zu took effect after step %zu was lost", i, lost_index);
	}
}

/* Returns how many steps were accepted and lost. */
static size_t check_run(const struct outage_run *run, struct step_sets local_sets)
{
	struct step_sets all_sets[RANKS], sets = {};
	size_t lost_count = 0;

	AT(gather(&local_sets, all_sets, sizeof(local_sets), progress_idly, run->endpoint));
	for (int rank = 0; rank < RANKS; rank++) {
		sets.accepted |= all_sets[rank].accepted;
		sets.effective |= all_sets[rank].effective;
	}
	for (size_t i = 0; i < STEPS; i++) {
		if ((sets.accepted & ~sets.effective) >> i & 1) {
			check_later_steps(run, i, sets.effective);
			lost_count++;
		}
	}
	return lost_count;
}

/* Connects each pair. A session that the last outage has ended on one side fails a read first. */
static void connect_peers(struct outage_run *run)
{
	struct endpoint *endpoint = run->endpoint;

	for (int peer = !(self.rank % 2); peer < RANKS; peer += 2) {
		do {
			AT(endpoint_reinsert(endpoint, peer));
		} while (WAIT(POST_READ(endpoint, .peer = peer, .length = 8, .flags = FI_FENCE,
					.buffer = &(uint64_t){0},
					.at = region_at(run->region, peer, 0))));
	}
}

static size_t run_seed(struct outage_run *run)
{
	struct step_sets sets;

	note("seed %" PRIu64 ": run it again with --seed %" PRIu64, run->seed, run->seed);
	plan_run(run);
	connect_peers(run);
	for (size_t i = 0; i < STEPS; i++) {
		((_Atomic uint64_t *)run->region->base)[i] = 0;
		if (is_message(&run->steps[i]) && run->steps[i].to == self.rank)
			run->receives[i] =
				POST_RECEIVE(run->endpoint, .peer = ANY_RANK, .length = LENGTH_MAX,
					     .tag = run->seed << 8, .ignore = INDEX_MASK);
	}
	BARRIER(run->endpoint);
	post_steps(run);
	sets.accepted = finish_transmits(run);
	BARRIER(run->endpoint);
	sets.effective = collect_effects(run);
	return check_run(run, sets);
}

static void run_outages(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED | FI_FENCE);
	struct region *region = REGION(endpoint, STEPS * sizeof(uint64_t), READ_WRITE);
	size_t lost_count = 0;

	endpoint->drowsy = true;
	AT(endpoint_ignore_inject_errors(endpoint));
	capture_start();
	for (uint64_t seed = self.seed; seed < self.seed + SEED_COUNT; seed++)
		lost_count += run_seed(&(struct outage_run){endpoint, region, .seed = seed});
	CHECK(lost_count > 0);
	FINISH_WITH(endpoint, region);
}
TEST("chaos/outages", run_outages, .ranks = RANKS, .model = true,
     .settings = "FI_MPIVERBS_TIMEOUT=0.3");
