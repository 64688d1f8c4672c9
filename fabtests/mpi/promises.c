/* What mpiverbs promises beyond MPI: progress while a rank sleeps, and bounded memory. */
#include "check.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAP_US 10000
#define NAPS 6000
#define GROWTH_LIMIT_KIB (32 * 1024L)
/* The default of FI_MPIVERBS_UNEXPECTED_BUDGET. */
#define BUDGET_KIB (256 * 1024L)
#define KEPT_LIMIT_KIB (4 * 1024L)

/* The flag leaves only when the send is complete, and the receiver makes no call until it lands. */
static void wake_next(const void *out, size_t size)
{
	const char raised = 1;

	/* Time for the receiver to leave the barrier. */
	usleep(5 * NAP_US);
	MPI_Send(out, (int)size, MPI_BYTE, job.next, 0, WORLD);
	MPI_Send(&raised, 1, MPI_CHAR, job.next, 1, WORLD);
}

void case_sleeping_receiver(void)
{
	const size_t size = 2 * MIB;
	void *out = outgoing(size, 0), *in = incoming(size);
	MPI_Request requests[2];
	MPI_Status statuses[2];
	atomic_char flag = 0;

	MPI_Irecv(in, (int)size, MPI_BYTE, job.previous, 0, WORLD, &requests[0]);
	MPI_Irecv(&flag, 1, MPI_CHAR, job.previous, 1, WORLD, &requests[1]);
	MPI_Barrier(WORLD);
	if (job.rank == 0)
		wake_next(out, size);
	for (int naps = 0; !atomic_load(&flag); naps++) {
		REQUIRE(naps < NAPS);
		usleep(NAP_US);
	}
	MPI_Waitall(2, requests, statuses);
	if (job.rank != 0)
		wake_next(out, size);
	consume(in, &statuses[0], size, job.previous, 0);
	free(out);
}

static long status_kib(const char *field)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];

	REQUIRE(status);
	do
		REQUIRE(fgets(line, sizeof(line), status));
	while (strncmp(line, field, strlen(field)) != 0);
	fclose(status);
	return strtol(line + strlen(field), NULL, 10);
}

static long resident_kib(void)
{
	return status_kib("RssAnon:") + status_kib("RssShmem:");
}

static void require_bounded(long baseline, long limit_kib)
{
	if (resident_kib() - baseline > limit_kib)
		fail("the receiver has grown by %ld KiB", resident_kib() - baseline);
}

static void require_return(long baseline)
{
	for (int naps = 0; resident_kib() - baseline > KEPT_LIMIT_KIB; naps++) {
		if (naps == NAPS)
			fail("%ld KiB are not given back", resident_kib() - baseline);
		usleep(NAP_US);
	}
}

static void send_numbered(void *buffer, size_t size, int number)
{
	pattern_fill(buffer, size, job.rank, number);
	MPI_Send(buffer, (int)size, MPI_BYTE, job.next, 0, WORLD);
}

static void receive_numbered(void *buffer, size_t size, int number)
{
	MPI_Recv(buffer, (int)size, MPI_BYTE, job.previous, 0, WORLD, MPI_STATUS_IGNORE);
	pattern_verify(buffer, size, job.previous, number);
}

/* Every rank sends all before it receives any, and wants the last one first. */
static void pile_up(int count)
{
	uint64_t word;

	for (int number = 0; number < count; number++)
		send_numbered(&word, sizeof(word), number);
	MPI_Sendrecv(NULL, 0, MPI_BYTE, job.next, 1, NULL, 0, MPI_BYTE, job.previous, 1, WORLD,
		     MPI_STATUS_IGNORE);
}

static void clear_away(int count)
{
	uint64_t word;

	for (int number = 0; number < count; number++)
		receive_numbered(&word, sizeof(word), number);
}

/* A small flood comes first, and brings the links' own buffers to their size. */
void case_flood(void)
{
	const int count = 200000;
	long baseline;

	pile_up(5000);
	clear_away(5000);
	baseline = resident_kib();
	MPI_Barrier(WORLD);
	pile_up(count);
	require_bounded(baseline, GROWTH_LIMIT_KIB);
	clear_away(count);
	require_return(baseline);
}

/* From the first rank to the second, which polls several times for each message that it takes. */
void case_slow_consumer(void)
{
	char buffer[4000];
	const int count = 1000000000 / sizeof(buffer);
	long baseline = resident_kib();
	int found;

	REQUIRE(job.ranks > 1);
	for (int number = 0; job.rank == 0 && number < count; number++)
		send_numbered(buffer, sizeof(buffer), number);
	for (int number = 0; job.rank == 1 && number < count; number++) {
		receive_numbered(buffer, sizeof(buffer), number);
		for (int polls = 0; polls < 4; polls++)
			MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
		if (number % 1024 == 0)
			require_bounded(baseline, BUDGET_KIB + GROWTH_LIMIT_KIB);
	}
}
