/* Atomics: their forms and limits, their order, and that they are atomic. */
#include <stdatomic.h>

#include "harness/endpoint.h"

static struct region *zeroed_region(struct endpoint *endpoint, size_t length)
{
	struct region *region = REGION(endpoint, length, READ_WRITE);

	memset(region->base, 0, length);
	BARRIER(endpoint);
	return region;
}

/* The operand is the caller's again as soon as the call returns. */
static void inject(void)
{
	struct endpoint *endpoint = START(.caps = FI_ATOMIC, .counters = true);
	struct region *region = zeroed_region(endpoint, 8);
	struct place at = region->places[!self.rank];
	const uint64_t count = 3000;
	uint64_t operand;

	for (operand = 1; operand <= count; operand++)
		POST_ATOMIC(endpoint, .peer = !self.rank, .at = at, .form = FORM_INJECT,
			    .flags = operand % 2 ? FI_INJECT : 0,
			    .atomic = ON_WORD(FI_SUM, &operand, NULL));
	AWAIT_COUNT(endpoint, endpoint->tx_counter, count);
	EQUAL(FETCH(endpoint, !self.rank, at, FI_ATOMIC_READ, 0), count * (count + 1) / 2);
	FINISH_WITH(endpoint, region);
}
TEST("atomics/inject", inject);

/* The count that the query gives works, and one more is refused. */
static void longest(void)
{
	struct endpoint *endpoint = START(.caps = FI_ATOMIC);
	size_t count;

	OK(fi_compare_atomicvalid(endpoint->ep, FI_UINT8, FI_CSWAP, &count));

	struct region *region = REGION(endpoint, count + 1, READ_WRITE);
	struct request request = {
		.peer = !self.rank,
		.at = region->places[!self.rank],
		.atomic = {FI_UINT8, FI_CSWAP, count + 1, 1, map_pages(count + 1),
			   map_pages(count + 1), map_pages(count + 1)},
	};

	pattern_fill(region->base, count, 1, 0);
	pattern_fill(request.atomic.compare, count, 1, 0);
	pattern_fill(request.atomic.operand, count, 2, 0);
	BARRIER(endpoint);
	EQUAL(AT(operation_try(operation_create(endpoint, &request, true))), -FI_EMSGSIZE);
	request.atomic.count = count;
	COMPLETE(POST(endpoint, &request, true));
	pattern_check(request.atomic.result, count, 1, 0);
	BARRIER(endpoint);
	pattern_check(region->base, count, 2, 0);
	poison_check(region->base + count, 1);
	FINISH_WITH(endpoint, region);
}
TEST("atomics/longest", longest);

static bool announced;

static void on_remote_write(const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	(void)source;
	CHECK(!announced);
	EQUAL(entry->flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	EQUAL(entry->data, 99);
	announced = true;
}

/* One call adds to words in two regions, and carries CQ data. */
static void segments(void)
{
	struct endpoint *endpoint = START(.caps = FI_ATOMIC);

	endpoint->on_remote_write = on_remote_write;

	struct region *first = zeroed_region(endpoint, 16), *second = zeroed_region(endpoint, 16);
	struct place here = region_at(first, !self.rank, 8), there = second->places[!self.rank];
	struct fi_rma_ioc remote[] = {{here.address, 1, here.key}, {there.address, 2, there.key}};
	uint64_t operands[] = {5, 6, 7};
	struct operation *operation = operation_create(
		endpoint, REQUEST(.atomic = ON_WORD(FI_SUM, operands, NULL)), true);
	struct fi_msg_atomic message = {&(struct fi_ioc){operands, 3},
					NULL,
					1,
					endpoint->addresses[!self.rank],
					remote,
					2,
					FI_UINT64,
					FI_SUM,
					operation,
					99};

	RETRY(endpoint, fi_atomicmsg(endpoint->ep, &message, FI_REMOTE_CQ_DATA));
	COMPLETE(operation);
	while (!announced)
		AT(progress(endpoint));
	EQUAL(memcmp(first->base, (uint64_t[]){0, 5}, 16), 0);
	EQUAL(memcmp(second->base, (uint64_t[]){6, 7}, 16), 0);
	BARRIER(endpoint);
	AT(region_close(first));
	FINISH_WITH(endpoint, second);
}
TEST("atomics/segments-and-cq-data", segments);

#define ADDITIONS 480
#define WINDOW 16

/* Returns what each of this rank's additions fetched. The target adds with its CPU, too. */
static void add_all(struct endpoint *endpoint, const struct region *region, uint16_t *fetched)
{
	uint64_t one = 1, results[WINDOW];
	struct operation *operations[WINDOW];

	for (size_t done = 0; done < ADDITIONS; done += WINDOW) {
		for (size_t i = 0; i < WINDOW; i++) {
			operations[i] = NULL;
			if (self.rank == 0 && i % 2)
				results[i] = atomic_fetch_add((_Atomic uint64_t *)region->base, 1);
			else
				operations[i] =
					POST_ATOMIC(endpoint, .peer = 0, .at = region->places[0],
						    .atomic = ON_WORD(FI_SUM, &one, &results[i]));
		}
		for (size_t i = 0; i < WINDOW; i++) {
			if (operations[i])
				COMPLETE(operations[i]);
			fetched[done + i] = results[i];
		}
	}
}

/* Rank 0 is the target. On two nodes, rank 2 is local to it and ranks 1 and 3 are remote. */
static void mixed(void)
{
	static uint16_t mine[ADDITIONS], all[4 * ADDITIONS];
	static bool seen[COUNT(all)];
	struct endpoint *endpoint = START(.caps = FI_ATOMIC);
	struct region *region = zeroed_region(endpoint, 8);

	ALL_TO_ALL(endpoint, 8);
	add_all(endpoint, region, mine);
	gather(mine, all, sizeof(mine), progress_idly, endpoint);
	for (size_t i = 0; i < COUNT(all); i++) {
		if (all[i] >= COUNT(all) || seen[all[i]])
			FAIL("rank %zu fetched %u, which is too large or not its alone",
			     i / ADDITIONS, all[i]);
		seen[all[i]] = true;
	}
	EQUAL(FETCH(endpoint, 0, region->places[0], FI_ATOMIC_READ, 0), COUNT(all));
	FINISH_WITH(endpoint, region);
}
TEST("mixed-atomics/fetch-add", mixed, .ranks = 4);

/* The target's thread never stops adding, so an update that is not atomic would lose some. */
static void against_the_cpu(void)
{
	const uint64_t count = 3000, high = 1ULL << 40;
	struct endpoint *endpoint = START(.caps = FI_ATOMIC, .counters = true);
	struct region *region = zeroed_region(endpoint, 8);
	_Atomic uint64_t *word = (void *)region->base;
	uint64_t operand = high, own = 0;

	if (self.rank == 0) {
		for (; own++, atomic_fetch_add(word, 1) / high < 2 * count;)
			;
		EQUAL(*word, 2 * count * high + own);
	} else {
		for (uint64_t i = 0; i < count; i++)
			POST_ATOMIC(endpoint, .peer = 0, .at = region->places[0],
				    .form = FORM_INJECT, .atomic = ON_WORD(FI_SUM, &operand, NULL));
		AWAIT_COUNT(endpoint, endpoint->tx_counter, count);
	}
	FINISH_WITH(endpoint, region);
}
TEST("mixed-atomics/against-the-cpu", against_the_cpu, .ranks = 3);

/* A lock made of compare-and-swap guards a count that is updated by plain reads and writes. */
static void lock(void)
{
	const uint64_t rounds = 40;
	struct endpoint *endpoint = START(.caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = zeroed_region(endpoint, 16);
	uint64_t me = self.rank + 1, unlocked = 0, holder, count;
	struct request access = {.rma = true,
				 .at = region_at(region, 0, 8),
				 .buffer = &count,
				 .length = 8,
				 .prefilled = true};

	for (uint64_t round = 0; round < rounds; round++) {
		do
			ATOMIC(endpoint, .at = region->places[0],
			       .atomic = {FI_UINT64, FI_CSWAP, 1, 8, &me, &unlocked, &holder});
		while (holder);
		EQUAL(WAIT(POST(endpoint, &access, false)), 0);
		count++;
		COMPLETE(POST(endpoint, &access, true));
		EQUAL(FETCH(endpoint, 0, region->places[0], FI_ATOMIC_WRITE, 0), me);
	}
	BARRIER(endpoint);
	EQUAL(FETCH(endpoint, 0, access.at, FI_ATOMIC_READ, 0), rounds * self.ranks);
	FINISH_WITH(endpoint, region);
}
TEST("mixed-atomics/lock", lock, .ranks = 4);
