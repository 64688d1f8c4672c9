/* Collectives, at sizes on both sides of where MPI libraries change algorithm. */
#include "check.h"

#include <stdlib.h>

static void broadcast(size_t size, int tag)
{
	const int root = tag % job.ranks;
	void *data = job.rank == root ? outgoing(size, tag) : allocate(size);

	MPI_Bcast(data, (int)size, MPI_BYTE, root, WORLD);
	pattern_verify(data, size, root, tag);
	free(data);
}

void case_broadcast(void)
{
	for_each_protocol(broadcast);
	broadcast(capped(4 * MIB), 5);
}

/* Rank r contributes (r + 1) * (i + 1) at index i. */
static void sums_verify(const int64_t *sums, int count, int64_t contributors)
{
	for (int i = 0; i < count; i++)
		REQUIRE(sums[i] == contributors * (contributors + 1) / 2 * (i + 1));
}

static void reduce(size_t size, int tag)
{
	const int count = (int)(size / sizeof(int64_t)), root = tag % job.ranks;
	int64_t *terms = allocate(size), *partial = allocate(size), *total = allocate(size);
	MPI_Request request;

	for (int i = 0; i < count; i++)
		terms[i] = (int64_t)(job.rank + 1) * (i + 1);
	MPI_Iscan(terms, partial, count, MPI_INT64_T, MPI_SUM, WORLD, &request);
	MPI_Reduce(terms, total, count, MPI_INT64_T, MPI_SUM, root, WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	sums_verify(partial, count, job.rank + 1);
	if (job.rank == root)
		sums_verify(total, count, job.ranks);
	MPI_Allreduce(MPI_IN_PLACE, terms, count, MPI_INT64_T, MPI_SUM, WORLD);
	sums_verify(terms, count, job.ranks);
	free(terms);
	free(partial);
	free(total);
}

static void reduce_in_halves(void)
{
	int sum, expected = 0;
	MPI_Comm half;

	MPI_Comm_split(WORLD, job.rank % 2, -job.rank, &half);
	MPI_Allreduce(&job.rank, &sum, 1, MPI_INT, MPI_SUM, half);
	for (int rank = job.rank % 2; rank < job.ranks; rank += 2)
		expected += rank;
	REQUIRE(sum == expected);
	MPI_Comm_free(&half);
}

void case_reductions(void)
{
	for_each_protocol(reduce);
	reduce_in_halves();
}

static void blocks_verify(const char *blocks, size_t size, int tag)
{
	for (int rank = 0; rank < job.ranks; rank++)
		pattern_verify(blocks + rank * size, size, rank, tag);
	guard_verify(blocks, job.ranks * size);
}

static void gather_scatter(size_t size, int tag)
{
	const int count = (int)size, root = tag % job.ranks;
	void *mine = outgoing(size, tag), *returned = allocate(size);
	char *at_root = incoming(job.ranks * size), *everywhere = incoming(job.ranks * size);

	MPI_Gather(mine, count, MPI_BYTE, at_root, count, MPI_BYTE, root, WORLD);
	if (job.rank == root)
		blocks_verify(at_root, size, tag);
	MPI_Scatter(at_root, count, MPI_BYTE, returned, count, MPI_BYTE, root, WORLD);
	pattern_verify(returned, size, job.rank, tag);
	MPI_Allgather(mine, count, MPI_BYTE, everywhere, count, MPI_BYTE, WORLD);
	blocks_verify(everywhere, size, tag);
	free(mine);
	free(returned);
	free(at_root);
	free(everywhere);
}

void case_gather_scatter(void)
{
	for_each_protocol(gather_scatter);
}

static void all_to_all(size_t size, int tag)
{
	char *out = allocate(job.ranks * size), *in = incoming(job.ranks * size);

	for (int rank = 0; rank < job.ranks; rank++)
		pattern_fill(out + rank * size, size, job.rank, tag + rank);
	MPI_Alltoall(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE, WORLD);
	blocks_verify(in, size, tag + job.rank);
	free(out);
	free(in);
}

void case_all_to_all(void)
{
	for_each_protocol(all_to_all);
}
