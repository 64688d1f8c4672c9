/*
 * One-sided atomics on the first rank's memory, from every rank at once: the target itself, its
 * neighbours on the node, and ranks on other nodes.
 */
#include "check.h"

#include <stdlib.h>

#define TARGET 0

/* On one node, Open MPI 4 crashes when a rank swaps in its own window, over any transport. */
#if OMPI_MAJOR_VERSION == 4
#define FIRST_SWAPPER 1
#else
#define FIRST_SWAPPER 0
#endif

/* With `intrinsic`, Open MPI hands each operation to the transport instead of taking a lock. */
static MPI_Win open_shared(void *memory, size_t size, bool intrinsic)
{
	MPI_Info hints;
	MPI_Win window;

	MPI_Info_create(&hints);
	MPI_Info_set(hints, "acc_single_intrinsic", intrinsic ? "true" : "false");
	MPI_Win_create(memory, (MPI_Aint)size, 1, hints, WORLD, &window);
	MPI_Info_free(&hints);
	MPI_Win_lock_all(0, window);
	MPI_Barrier(WORLD);
	return window;
}

static void close_shared(MPI_Win *window)
{
	MPI_Win_unlock_all(*window);
	MPI_Win_free(window);
}

static uint64_t *allocate_tickets(void)
{
	return allocate(job.updates * sizeof(uint64_t));
}

/* Every value below the total was fetched once, by some rank from `first` on. */
static void tickets_consume(uint64_t *own, int first)
{
	const int count = job.updates;
	const size_t total = (size_t)count * (job.ranks - first);
	uint64_t *all = allocate(sizeof(*all) * count * job.ranks);
	const uint64_t *tickets = all + (size_t)count * first;
	bool *seen = allocate(total * sizeof(*seen));

	MPI_Allgather(own, count, MPI_UINT64_T, all, count, MPI_UINT64_T, WORLD);
	for (size_t i = 0; i < total; i++) {
		REQUIRE(tickets[i] < total && !seen[tickets[i]]);
		seen[tickets[i]] = true;
	}
	free(own);
	free(all);
	free(seen);
}

static void count_together(bool intrinsic)
{
	struct counters {
		uint64_t wide;
		uint32_t narrow;
		uint32_t untouched;
	} counters = {};
	const struct counters one = {.wide = 1, .narrow = 1};
	uint64_t *wide = allocate_tickets(), *narrow = allocate_tickets();
	MPI_Win window = open_shared(&counters, sizeof(counters), intrinsic);

	for (int i = 0; i < job.updates; i++) {
		uint32_t fetched;

		MPI_Fetch_and_op(&one.wide, &wide[i], MPI_UINT64_T, TARGET,
				 offsetof(struct counters, wide), MPI_SUM, window);
		MPI_Fetch_and_op(&one.narrow, &fetched, MPI_UINT32_T, TARGET,
				 offsetof(struct counters, narrow), MPI_SUM, window);
		MPI_Win_flush(TARGET, window);
		narrow[i] = fetched;
	}
	close_shared(&window);
	tickets_consume(wide, 0);
	tickets_consume(narrow, 0);

	const uint64_t total = job.rank == TARGET ? (uint64_t)job.updates * job.ranks : 0;

	REQUIRE(counters.wide == total && counters.narrow == total && counters.untouched == 0);
}

void case_counter(void)
{
	count_together(true);
	count_together(false);
}

/* Adds one by compare-and-swap, starting from a guess, and returns the value that it replaced. */
static uint64_t swap_upward(MPI_Win window, uint64_t guess)
{
	for (;;) {
		const uint64_t wanted = guess + 1;
		uint64_t found;

		MPI_Compare_and_swap(&wanted, &guess, &found, MPI_UINT64_T, TARGET, 0, window);
		MPI_Win_flush(TARGET, window);
		if (found == guess)
			return found;
		guess = found;
	}
}

void case_compare_swap(void)
{
	uint64_t counter = 0, *tickets = allocate_tickets();
	MPI_Win window = open_shared(&counter, sizeof(counter), true);

	for (int i = 0; job.rank >= FIRST_SWAPPER && i < job.updates; i++)
		tickets[i] = swap_upward(window, i ? tickets[i - 1] + 1 : 0);
	close_shared(&window);
	tickets_consume(tickets, FIRST_SWAPPER);
	REQUIRE(counter ==
		(job.rank == TARGET ? (uint64_t)job.updates * (job.ranks - FIRST_SWAPPER) : 0));
}

/* Rank r adds (r + 1) * (i + 1) at index i. Doubles hold these sums exactly. */
static void accumulate(size_t size, [[maybe_unused]] int tag)
{
	const int count = (int)(size / sizeof(double));
	const int rank_sum = job.ranks * (job.ranks + 1) / 2;
	double *sums = incoming(size), *terms = allocate(size), *fetched = incoming(size);
	MPI_Win window = open_shared(sums, size + GUARD_SIZE, false);

	for (int i = 0; i < count; i++)
		terms[i] = (double)(job.rank + 1) * (i + 1);
	MPI_Accumulate(terms, count, MPI_DOUBLE, TARGET, 0, count, MPI_DOUBLE, MPI_SUM, window);
	MPI_Win_flush(TARGET, window);
	MPI_Barrier(WORLD);
	MPI_Get_accumulate(terms, count, MPI_DOUBLE, fetched, count, MPI_DOUBLE, TARGET, 0, count,
			   MPI_DOUBLE, MPI_MAX, window);
	close_shared(&window);
	for (int i = 0; i < count; i++) {
		REQUIRE(fetched[i] == (double)rank_sum * (i + 1));
		REQUIRE(sums[i] == (job.rank == TARGET ? fetched[i] : 0));
	}
	guard_verify(sums, size);
	guard_verify(fetched, size);
	free(sums);
	free(terms);
	free(fetched);
}

void case_accumulate(void)
{
	for_each_protocol(accumulate);
}
