/* Makes the plan of a seed, with the results that its atomics must give. */
#include "chaos.h"

#define KILL_ONE_IN 32
#define INJECT_LIMIT KIB

#define PICK(random, ...)    \
	((const uint64_t[]){ \
		__VA_ARGS__})[random_below(random, COUNT(((const uint64_t[]){__VA_ARGS__})))]

static size_t pick_length(uint64_t *random)
{
	size_t bound = PICK(random, 1, 16, 16, 64, 256, 256, KIB, 4 * KIB, 4 * KIB, 10 * KIB,
			    20 * KIB, 80 * KIB);

	return random_below(random, random_below(random, 50) ? bound : 1200 * KIB);
}

static void plan_transfer(struct step *step, uint64_t *random)
{
	struct request *request = &step->request;

	request->length = pick_length(random);
	request->pieces = PICK(random, 1, 1, 1, 1, 2, MAX_PIECES);
	request->form = FORM_MESSAGE;
	request->flags = PICK(random, 0, 0, 0, 0, 0, 0, 0, FI_FENCE);
	if (step->action == ACTION_READ)
		return;
	if (request->length <= INJECT_LIMIT)
		request->flags |= PICK(random, 0, FI_INJECT);
	if (random_below(random, 4) == 0) {
		request->flags |= FI_REMOTE_CQ_DATA;
		request->data = request->id;
	}
}

static void plan_message(struct step *step, uint64_t *random)
{
	struct request *request = &step->request;

	plan_transfer(step, random);
	request->flags |= PICK(random, FI_INJECT_COMPLETE, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
			       FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE);
	request->untagged = random_below(random, 4) == 0;
	if ((request->flags & FI_INJECT) && request->pieces == 1) {
		request->form = request->data ? FORM_INJECT_DATA : FORM_INJECT;
		request->flags = 0;
	}
}

static void plan_access(struct plan *plan, struct step *step, uint64_t *random)
{
	plan_transfer(step, random);
	step->request.rma = true;
	if (step->action == ACTION_WRITE)
		step->request.flags |= FI_DELIVERY_COMPLETE;
	step->offset = plan->room[step->to];
	plan->room[step->to] += step->request.length;
}

static void plan_atomic(struct plan *plan, struct step *step, uint64_t *random)
{
	bool shared = step->action == ACTION_COUNT;
	uint64_t *word = &plan->words[step->to][shared ? RANKS : step->from];

	step->offset = shared ? SHARED_WORD : step->from * sizeof(*word);
	step->op = shared ? FI_SUM : PICK(random, FI_SUM, FI_BXOR, FI_ATOMIC_WRITE, FI_ATOMIC_READ);
	step->expected = *word;
	if (step->op == FI_SUM)
		*word += step->operand;
	else if (step->op == FI_BXOR)
		*word ^= step->operand;
	else if (step->op == FI_ATOMIC_WRITE)
		*word = step->operand;
}

static void plan_step(struct plan *plan, struct step *step, uint64_t *random)
{
	step->action = PICK(random, ACTION_MESSAGE, ACTION_MESSAGE, ACTION_MESSAGE, ACTION_MESSAGE,
			    ACTION_MESSAGE, ACTION_MESSAGE, ACTION_WRITE, ACTION_WRITE, ACTION_READ,
			    ACTION_READ, ACTION_UPDATE, ACTION_UPDATE, ACTION_COUNT, ACTION_PAUSE,
			    ACTION_FAULT);
	step->operand = random_below(random, UINT64_MAX);
	if (step->action == ACTION_MESSAGE)
		plan_message(step, random);
	else if (step->action <= ACTION_READ)
		plan_access(plan, step, random);
	else if (step->action <= ACTION_COUNT)
		plan_atomic(plan, step, random);
}

void plan_make(struct plan *plan, uint64_t seed)
{
	uint64_t random = seed << 32;
	size_t death = random_below(&random, KILL_ONE_IN * STEPS);
	int from = 0, to = 1;

	*plan = (struct plan){.victim = NOBODY};
	for (int rank = 0; rank < RANKS; rank++)
		plan->room[rank] = sizeof(plan->words[rank]);
	for (size_t i = 0; i < STEPS; i++) {
		struct step *step = &plan->steps[i];

		/* Runs between one pair fill packets and queues. */
		if (random_below(&random, 3) == 0) {
			from = (int)random_below(&random, RANKS);
			to = (int)random_below(&random, RANKS);
		}
		*step = (struct step){ACTION_DEATH, from, to, .request.id = (seed + 1) * STEPS + i,
				      .operand = death};
		if (i == death)
			plan->victim = from;
		else
			plan_step(plan, step, &random);
	}
}
