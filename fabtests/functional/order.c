/* What a completion promises about the target's memory, FI_FENCE, and the advertised orders. */
#include <sched.h>

#include "harness/endpoint.h"

#define ROOM (2 * MIB)

enum telling {
	BY_QUEUE,
	BY_COUNTER
};

/*
 * Rank 0 writes, and tells rank 1 through the harness as soon as it has the completion. Rank 1
 * looks at its memory with no libfabric call. One buffer is used again, so it is worth registering.
 */
static void early_completion(void)
{
	bool counted = self.variant == BY_COUNTER;
	struct endpoint *endpoint = START(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE,
					  .counters = counted, .selective = counted);
	struct region *region = REGION(endpoint, ROOM, FI_REMOTE_WRITE);
	void *buffer = map_pages(ROOM);

	for (size_t i = 0; i < 3 * PROTOCOL_SIZES; i++) {
		size_t length = protocol_size(endpoint, i / 3);

		note("%zu bytes", length);
		if (self.rank == 0) {
			struct operation *write = POST_WRITE(
				endpoint, .peer = 1, .at = region->places[1], .buffer = buffer,
				.length = length, .id = i, .silent = counted);

			if (counted)
				AWAIT_COUNT(endpoint, endpoint->tx_counter, i + 1);
			else
				EQUAL(WAIT(write), 0);
		}
		QUIET_BARRIER();
		/* The end comes last, so it is looked at first. */
		if (self.rank == 1 && length) {
			pattern_check(region->base + length - 1, 1, i, length - 1);
			pattern_check(region->base, length, i, 0);
		}
		QUIET_BARRIER();
	}
	FINISH_WITH(endpoint, region);
}
TEST("early-completion/queue", early_completion, .variant = BY_QUEUE);
TEST("early-completion/counter", early_completion, .variant = BY_COUNTER);

/* The news goes through a third rank, which reads the target over a path of its own. */
static void third_party(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = REGION(endpoint, ROOM, READ_WRITE);

	for (size_t i = 0; self.rank != 1 && i < 3 * PROTOCOL_SIZES; i++) {
		struct request access = {.peer = 1,
					 .rma = true,
					 .at = region->places[1],
					 .length = protocol_size(endpoint, i / 3),
					 .id = i};

		note("%zu bytes", access.length);
		if (self.rank == 0)
			COMPLETE(POST(endpoint, &access, true));
		SETTLE(endpoint, 0, 2);
		if (self.rank == 2)
			COMPLETE(POST(endpoint, &access, false));
		SETTLE(endpoint, 2, 0);
	}
	FINISH_WITH(endpoint, region);
}
TEST("early-completion/third-party", third_party, .ranks = 3);

/* Nothing is waited for: only the fences keep each access behind the one before it. */
static void fenced_accesses(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA | FI_FENCE);
	struct region *region = REGION(endpoint, ROOM, READ_WRITE);

	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		struct request access = {.peer = !self.rank,
					 .rma = true,
					 .at = region->places[!self.rank],
					 .length = protocol_size(endpoint, i)};
		static const bool writes[] = {true, true, false, true, false};
		struct operation *operations[COUNT(writes)];

		note("%zu bytes", access.length);
		for (size_t step = 0; step < COUNT(writes); step++) {
			access.id = writes[step] ? i * COUNT(writes) + step : access.id;
			access.flags = step ? FI_FENCE : 0;
			operations[step] = POST(endpoint, &access, writes[step]);
		}
		for (size_t step = 0; step < COUNT(writes); step++)
			COMPLETE(operations[step]);
	}
	FINISH_WITH(endpoint, region);
}
TEST("fence/accesses", fenced_accesses);

/* A long write, then a short one that raises a flag: as an atomic in odd rounds. */
static void write_then_flag(struct endpoint *endpoint, const struct region *region, size_t length,
			    uint64_t round)
{
	struct operation *data =
		POST_WRITE(endpoint, .peer = 1, .at = region_at(region, 1, 8), .length = length,
			   .id = round, .flags = FI_INJECT_COMPLETE);
	struct request flag = {.peer = 1,
			       .at = region->places[1],
			       .flags = FI_FENCE,
			       .atomic = ON_WORD(FI_ATOMIC_WRITE, &round, NULL)};

	if (round % 2 == 0)
		flag = (struct request){.peer = 1,
					.at = flag.at,
					.flags = FI_FENCE,
					.rma = true,
					.buffer = &round,
					.length = 8,
					.prefilled = true};
	COMPLETE(POST(endpoint, &flag, true));
	COMPLETE(data);
}

/* The target watches its memory, and makes no call. */
static void fenced_flag(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED | FI_FENCE);
	struct region *region = REGION(endpoint, ROOM, READ_WRITE);

	for (uint64_t round = 0; round < 2 * PROTOCOL_SIZES; round++) {
		size_t length = protocol_size(endpoint, round / 2);

		note("%zu bytes", length);
		if (self.rank == 0) {
			write_then_flag(endpoint, region, length, round);
		} else {
			while (AT(*(_Atomic uint64_t *)region->base) != round)
				sched_yield();
			pattern_check(region->base + 8, length, round, 0);
		}
		QUIET_BARRIER();
	}
	FINISH_WITH(endpoint, region);
}
TEST("fence/flag", fenced_flag);

#define STEPS 400

enum kind {
	MESSAGE,
	ACCESS,
	UPDATE,
	KINDS
};

struct step {
	enum kind kind;
	size_t length;
	uint64_t operand, result, expected;
	struct operation *operation, *receive;
};

/* Both ranks have the same plan. Every message has one tag, so one that overtook would show. */
static size_t plan(const struct endpoint *endpoint, struct step *steps)
{
	uint64_t random = self.seed;
	size_t room = 8;

	for (struct step *step = steps; step < steps + STEPS; step++) {
		size_t sizes = random_below(&random, 4) ? 4 : PROTOCOL_SIZES;

		step->kind = random_below(&random, KINDS);
		step->length = protocol_size(endpoint, random_below(&random, sizes));
		step->operand = random_below(&random, UINT64_MAX);
		room += step->kind == ACCESS ? step->length : 0;
	}
	return room;
}

/* Writes, additions and reads of one word, whose results only the posted order explains. */
static void post_update(struct endpoint *endpoint, struct place at, struct step *step,
			uint64_t *word)
{
	static const enum fi_op ops[] = {FI_ATOMIC_WRITE, FI_SUM, FI_BXOR, FI_ATOMIC_READ};
	enum fi_op op = ops[step->operand % COUNT(ops)];
	bool fetches = op == FI_ATOMIC_READ || step->operand >> 63;
	const uint64_t outcomes[] = {step->operand, *word + step->operand, *word ^ step->operand,
				     *word};

	step->expected = fetches ? *word : 0;
	step->operation =
		POST_ATOMIC(endpoint, .peer = !self.rank, .at = at,
			    .atomic = ON_WORD(op, &step->operand, fetches ? &step->result : NULL));
	*word = outcomes[step->operand % COUNT(ops)];
}

static void post_steps(struct endpoint *endpoint, const struct region *region, struct step *steps)
{
	uint64_t word = 0;
	size_t offset = 8;

	for (size_t id = 0; id < STEPS; id++) {
		struct request request = {.peer = !self.rank, .length = steps[id].length, .id = id};

		note("posting step %zu", id);
		if (steps[id].kind == UPDATE) {
			post_update(endpoint, region->places[!self.rank], &steps[id], &word);
		} else if (steps[id].kind == ACCESS) {
			request.rma = true;
			request.at = region_at(region, !self.rank, offset);
			offset += request.length;
			steps[id].operation = POST(endpoint, &request, id % 2);
		} else {
			steps[id].receive = POST(endpoint, &request, false);
			steps[id].operation = POST(endpoint, &request, true);
		}
	}
}

/* Even steps are reads, whose data is laid out first. Odd ones are writes, checked at the end. */
static void visit_slots(const struct region *region, const struct step *steps, bool written)
{
	char *slot = region->base + 8;

	for (size_t id = 0; id < STEPS; id++) {
		if (steps[id].kind != ACCESS)
			continue;
		if (written)
			pattern_check(slot, steps[id].length, id, 0);
		else if (id % 2 == 0)
			pattern_fill(slot, steps[id].length, id, 0);
		slot += steps[id].length;
	}
}

/* The variant is the size of the transmit queue. */
static void overtaking(void)
{
	static struct step steps[STEPS];
	struct endpoint *endpoint = START(.caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE,
					  .queue_size = self.variant, .cq_size = self.variant);
	struct region *region = REGION(endpoint, plan(endpoint, steps), READ_WRITE);

	memset(region->base, 0, 8);
	visit_slots(region, steps, false);
	BARRIER(endpoint);
	post_steps(endpoint, region, steps);
	for (size_t id = 0; id < STEPS; id++) {
		note("step %zu", id);
		COMPLETE(steps[id].operation);
		if (steps[id].receive)
			COMPLETE(steps[id].receive);
		EQUAL(steps[id].result, steps[id].expected);
	}
	BARRIER(endpoint);
	visit_slots(region, steps, true);
	FINISH_WITH(endpoint, region);
}
TEST("overtaking/default-queues", overtaking);
TEST("overtaking/tiny-queues", overtaking, .variant = 4);
