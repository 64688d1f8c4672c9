/* A bad key, range or access fails that operation alone, and a closed region is out of reach. */
#include "harness/endpoint.h"

#define ROOM (2 * MIB)
#define NEIGHBOURS 6

enum call {
	CALL_WRITE,
	CALL_READ,
	CALL_ATOMIC,
	CALL_FETCH,
	CALLS
};

static const size_t lengths[] = {8, 4 * KIB, 24 * KIB, RENDEZVOUS_SIZE, ZERO_COPY_SIZE};

static struct operation *post_call(struct endpoint *endpoint, enum call call, struct place at,
				   size_t length)
{
	static uint64_t operand = 1, result;

	if (call <= CALL_READ)
		return POST(
			endpoint,
			REQUEST(.peer = 1, .rma = true, .at = at, .length = length, .id = length),
			call == CALL_WRITE);
	return POST_ATOMIC(endpoint, .peer = 1, .at = at,
			   .atomic =
				   ON_WORD(FI_SUM, &operand, call == CALL_FETCH ? &result : NULL));
}

/* Rank 0's bad operation goes amid good ones of each kind. Rank 1 takes the messages. */
static void fails_alone(struct endpoint *endpoint, const struct region *good, enum call call,
			struct place at, size_t length, int error)
{
	struct operation *neighbours[NEIGHBOURS], *bad = NULL;
	uint64_t one = 1, before = 0;

	if (self.rank == 1) {
		RECEIVE(endpoint, .length = 100, .id = 0);
		RECEIVE(endpoint, .length = 100, .id = 1);
		return;
	}
	before = FETCH(endpoint, 1, region_at(good, 1, 0), FI_SUM, 0);
	for (size_t side = 0; side < 2; side++) {
		neighbours[3 * side] = POST_SEND(endpoint, .peer = 1, .length = 100, .id = side);
		neighbours[3 * side + 1] =
			POST_WRITE(endpoint, .peer = 1, .at = region_at(good, 1, (1 + side) * KIB),
				   .length = KIB, .id = before + side);
		neighbours[3 * side + 2] =
			POST_ATOMIC(endpoint, .peer = 1, .at = region_at(good, 1, 0),
				    .atomic = ON_WORD(FI_SUM, &one, NULL));
		if (side == 0)
			bad = post_call(endpoint, call, at, length);
	}
	EQUAL(FAILURE(bad), error);
	CONTAINS(bad->text, "peer");
	for (size_t i = 0; i < NEIGHBOURS; i++)
		COMPLETE(neighbours[i]);
	for (size_t side = 0; side < 2; side++)
		READ(endpoint, .peer = 1, .at = region_at(good, 1, (1 + side) * KIB), .length = KIB,
		     .id = before + side);
	EQUAL(FETCH(endpoint, 1, region_at(good, 1, 0), FI_SUM, 0), before + 2);
}

enum mistake {
	BAD_KEY,
	BAD_RANGE,
	BAD_ACCESS,
	CLOSED
};

/* Three ways to make each mistake. */
static struct place misplace(struct place at, size_t length, size_t way)
{
	const uint64_t key_bits[] = {1, 1ULL << 32 | 1ULL << 50, at.key};
	const uint64_t offsets[] = {ROOM - length + 8, -8, -at.address - 8};

	if (self.variant == BAD_KEY)
		at.key ^= key_bits[way];
	if (self.variant == BAD_RANGE)
		at.address += offsets[way];
	return at;
}

static uint64_t access_for(enum call call)
{
	if (self.variant != BAD_ACCESS)
		return READ_WRITE;
	return call == CALL_READ ? FI_REMOTE_WRITE : FI_REMOTE_READ;
}

/* Closes the region and registers its memory again: the old key must not come back to life. */
static void reopen(struct endpoint *endpoint, struct region *region)
{
	if (self.rank == 0)
		READ(endpoint, .peer = 1, .at = region->places[1]);
	BARRIER(endpoint);
	OK(fi_close(&region->mr->fid));
	AT(memory_register(endpoint, region->base, ROOM, READ_WRITE, &region->mr));
	BARRIER(endpoint);
}

static void mistake_with(struct endpoint *endpoint, const struct region *good, enum call call)
{
	struct region *region = REGION(endpoint, ROOM, access_for(call));
	bool by_key = self.variant == BAD_KEY || self.variant == CLOSED;

	if (self.variant == CLOSED)
		reopen(endpoint, region);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		size_t length = call <= CALL_READ ? lengths[i] : 8;

		note("call %d, %zu bytes, way %zu", call, length, i % 3);
		fails_alone(endpoint, good, call, misplace(region->places[1], length, i % 3),
			    length, by_key ? -FI_EKEYREJECTED : -FI_EACCES);
	}
	BARRIER(endpoint);
	/* As with verbs, a write that runs past the end may have placed its first bytes. */
	if (self.variant != BAD_RANGE || call != CALL_WRITE)
		poison_check(region->base, ROOM);
	AT(region_close(region));
}

static void mistake(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *good = REGION(endpoint, 3 * KIB, READ_WRITE);

	for (enum call call = 0; call < CALLS; call++)
		mistake_with(endpoint, good, call);
	FINISH_WITH(endpoint, good);
}
TEST("rma-errors/bad-key", mistake, .variant = BAD_KEY);
TEST("rma-errors/bad-range", mistake, .variant = BAD_RANGE);
TEST("rma-errors/bad-access", mistake, .variant = BAD_ACCESS);
TEST("rma-errors/closed-region", mistake, .variant = CLOSED);

/* A call that gives no completion for a success still reports its failure, on the counter. */
static void injected(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA, .counters = true, .selective = true);
	struct region *region = REGION(endpoint, 64, FI_REMOTE_READ);
	struct operation *write =
		POST_WRITE(endpoint, .peer = !self.rank, .at = region->places[!self.rank],
			   .length = 8, .flags = FI_INJECT, .silent = true);

	EQUAL(FAILURE(write), -FI_EACCES);
	EQUAL(fi_cntr_readerr(endpoint->tx_counter), 1);
	EQUAL(fi_cntr_read(endpoint->tx_counter), 0);
	BARRIER(endpoint);
	poison_check(region->base, 64);
	FINISH_WITH(endpoint, region);
}
TEST("rma-errors/unasked-completion", injected);

/* Each ends once. A read that succeeds has the bytes from before the close. */
static void access_until_refused(struct endpoint *endpoint, const struct region *region,
				 size_t length, bool write)
{
	for (bool refused = false; !refused;) {
		struct operation *operations[3];

		for (size_t i = 0; i < COUNT(operations); i++)
			operations[i] = post_call(endpoint, write ? CALL_WRITE : CALL_READ,
						  region->places[1], length);
		for (size_t i = 0; i < COUNT(operations); i++) {
			refused |= WAIT(operations[i]) != 0;
			if (operations[i]->entry.err)
				FAILURE(operations[i]);
			else
				COMPLETE(operations[i]);
		}
	}
}

/* The target closes the region under a stream of accesses, and at once uses the memory itself. */
static void closed_midway(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA);
	uint64_t random = self.seed;

	for (size_t i = 0; i < 4 * COUNT(lengths); i++) {
		struct region *region = REGION(endpoint, ROOM, READ_WRITE);
		size_t length = lengths[i % COUNT(lengths)];

		note("%zu bytes, %s", length, i % 2 ? "writes" : "reads");
		pattern_fill(region->base, length, length, 0);
		BARRIER(endpoint);
		if (self.rank == 0) {
			access_until_refused(endpoint, region, length, i % 2);
		} else {
			progress_for(endpoint, random_below(&random, 3000));
			OK(fi_close(&region->mr->fid));
			region->mr = NULL;
			poison_fill(region->base, length);
		}
		BARRIER(endpoint);
		if (self.rank == 1)
			poison_check(region->base, ROOM);
		AT(region_close(region));
	}
	ALL_TO_ALL(endpoint, 8);
	FINISH(endpoint);
}
TEST("rma-errors/closed-midway", closed_midway);
