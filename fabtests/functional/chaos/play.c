/* Carries out one rank's steps of a plan, and holds their results against it. */
#include "chaos.h"

/* The play in hand, for the handler of remote writes. */
static struct play *current;

static bool may_fail(const struct play *play, const struct step *step)
{
	return step->from == play->plan.victim || step->to == play->plan.victim;
}

static void check_slot(const struct play *play, const struct step *step)
{
	pattern_check(play->memory + step->offset, step->request.length, step->request.id, 0);
}

static void on_remote_write(const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	size_t index = entry->data % STEPS;
	const struct step *step = &current->plan.steps[index];

	(void)source;
	CHECK(step->action == ACTION_WRITE && step->to == self.rank);
	EQUAL(entry->data, step->request.data);
	EQUAL(current->announced[index]++, 0);
	check_slot(current, step);
}

void play_prepare(struct play *play)
{
	current = play;
	play->endpoint->on_remote_write = on_remote_write;
	memset(play->memory, 0, WORDS * sizeof(uint64_t));
	memset(play->announced, 0, sizeof(play->announced));
	memset(play->started, 0, sizeof(play->started));
	memset(play->received, 0, sizeof(play->received));
	for (const struct step *step = play->plan.steps; step < play->plan.steps + STEPS; step++)
		if (step->action == ACTION_READ && step->to == self.rank)
			pattern_fill(play->memory + step->offset, step->request.length,
				     step->request.id, 0);
}

static struct operation *start(struct play *play, size_t index)
{
	struct step *step = &play->plan.steps[index];
	struct request request = step->request;
	struct place at = play->identities[step->to].place;

	request.peer = step->to;
	request.tag = play->identities[self.rank].life;
	request.at = (struct place){at.address + step->offset, at.key};
	if (step->action >= ACTION_UPDATE)
		request.atomic =
			ON_WORD(step->op, &step->operand,
				step->action == ACTION_UPDATE ? &play->results[index] : NULL);

	struct operation *operation =
		operation_create(play->endpoint, &request, step->action != ACTION_READ);

	if (!may_fail(play, step))
		return AT(operation_post(operation));
	if (!AT(operation_offer(operation)))
		return operation;
	operation_abandon(operation);
	return NULL;
}

/* All of a sender's messages have one tag, so one that is lost, doubled or late takes another's
 * receive. */
static struct operation *receive(struct play *play, const struct step *step)
{
	const struct request *sent = &step->request;

	return POST_RECEIVE(play->endpoint,
			    .peer = sent->untagged || step->operand % 2 ? step->from : ANY_RANK,
			    .tag = play->identities[step->from].life, .length = sent->length,
			    .id = sent->id, .data = sent->data, .untagged = sent->untagged,
			    .form = FORM_VECTOR, .pieces = step->operand % 7 ? 1 : 3);
}

static void disturb(struct endpoint *endpoint, const struct step *step)
{
	(step->action == ACTION_FAULT ? fault_cause : pause_for)(endpoint, step->operand);
	if (step->action == ACTION_DEATH)
		rank_die();
}

void play_post(struct play *play)
{
	for (size_t i = 0; i < STEPS; i++) {
		const struct step *step = &play->plan.steps[i];

		if (step->action == ACTION_MESSAGE && step->to == self.rank)
			play->received[i] = receive(play, step);
		if (step->from == self.rank && step->action >= ACTION_PAUSE)
			disturb(play->endpoint, step);
		else if (step->from == self.rank)
			play->started[i] = start(play, i);
	}
}

/* Returns whether it succeeded. */
static bool finish(const struct play *play, const struct step *step, struct operation *operation)
{
	if (may_fail(play, step) && !operation->request.silent && WAIT(operation)) {
		operation_abandon(operation);
		return false;
	}
	COMPLETE(operation);
	return true;
}

void play_finish_own(struct play *play)
{
	bool in_step = true;

	for (size_t i = 0; i < STEPS; i++) {
		const struct step *step = &play->plan.steps[i];
		bool succeeded = play->started[i] && finish(play, step, play->started[i]);

		if (step->action == ACTION_UPDATE && step->from == self.rank) {
			in_step &= succeeded;
			if (succeeded && (in_step || !may_fail(play, step)))
				EQUAL(play->results[i], step->expected);
		}
		if (play->received[i] && !may_fail(play, step))
			COMPLETE(play->received[i]);
	}
}

/* From the last, or a message still on its way would take the receive after its own. */
static void end_victims_receives(struct play *play)
{
	for (size_t i = STEPS; i--;) {
		struct operation *operation = play->received[i];

		if (!operation || !may_fail(play, &play->plan.steps[i]))
			continue;
		if (!operation->done)
			fi_cancel(&play->endpoint->ep->fid, operation);
		finish(play, &play->plan.steps[i], operation);
	}
}

/* The victim's additions to the shared word may be missing: the rest is the sum of some of them. */
static void check_shared_word(const struct play *play, uint64_t word)
{
	uint64_t missing = play->plan.words[self.rank][RANKS] - word;

	for (size_t i = STEPS; missing && i--;) {
		const struct step *step = &play->plan.steps[i];

		if (step->action == ACTION_COUNT && step->to == self.rank && may_fail(play, step))
			missing -= step->operand;
	}
	EQUAL(missing, 0);
}

void play_check_target(struct play *play)
{
	const _Atomic uint64_t *words = (const void *)play->memory;

	end_victims_receives(play);
	for (size_t i = 0; i < STEPS; i++) {
		const struct step *step = &play->plan.steps[i];

		if (step->action != ACTION_WRITE || step->to != self.rank || may_fail(play, step))
			continue;
		check_slot(play, step);
		while (step->request.data && !play->announced[i])
			AT(progress(play->endpoint));
	}
	for (int rank = 0; rank < RANKS; rank++)
		if (rank != play->plan.victim)
			EQUAL(words[rank], play->plan.words[self.rank][rank]);
	check_shared_word(play, words[RANKS]);
}
