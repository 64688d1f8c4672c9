/* Traffic that goes on while a script disturbs the network, and tells how long it stood still. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MESSAGES 24
#define TAGS 32000

/* Small messages travel before, between and behind large ones. */
static size_t size_of(int index)
{
	static const size_t sizes[] = {8, 0, 1001, 8, 20003, 8};

	return capped(index % 12 == 5 ? 1100 * KIB + 7 : sizes[index % COUNT_OF(sizes)]);
}

/* Any tag is taken, so a message that is lost, doubled or overtaken shows as a wrong one. */
static void exchange(int first_tag)
{
	MPI_Request requests[2 * MESSAGES];
	MPI_Status statuses[2 * MESSAGES];
	void *in[MESSAGES], *out[MESSAGES];

	for (int i = 0; i < MESSAGES; i++) {
		in[i] = incoming(size_of(i));
		out[i] = outgoing(size_of(i), first_tag + i);
		MPI_Irecv(in[i], (int)size_of(i), MPI_BYTE, job.previous, MPI_ANY_TAG, WORLD,
			  &requests[i]);
		MPI_Isend(out[i], (int)size_of(i), MPI_BYTE, job.next, first_tag + i, WORLD,
			  &requests[MESSAGES + i]);
	}
	MPI_Waitall(2 * MESSAGES, requests, statuses);
	for (int i = 0; i < MESSAGES; i++) {
		consume(in[i], &statuses[i], size_of(i), job.previous, first_tag + i);
		free(out[i]);
	}
}

/* Rank 1 sends no message, so only the rendezvous keeps rank 0 from running ahead. */
static void send_one_way(int first_tag)
{
	static const size_t sizes[] = {100, 1500000};

	for (int i = 0; i < (int)COUNT_OF(sizes) && job.rank < 2; i++) {
		void *buffer = job.rank ? incoming(sizes[i]) : outgoing(sizes[i], first_tag + i);
		MPI_Status status;

		if (job.rank == 0) {
			MPI_Send(buffer, (int)sizes[i], MPI_BYTE, 1, first_tag + i, WORLD);
			free(buffer);
		} else {
			MPI_Recv(buffer, (int)sizes[i], MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
			consume(buffer, &status, sizes[i], 0, first_tag + i);
		}
	}
}

static void run_rounds(void (*run_round)(int first_tag))
{
	for (int round = 1, stop = 0; !stop; round++) {
		double start = MPI_Wtime();

		run_round(round * MESSAGES % TAGS);
		stop = job.rank == 0 && access(job.stop_file, F_OK) == 0;
		MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
		if (job.rank == 0)
			printf("round %d took %.0f ms\n", round, (MPI_Wtime() - start) * 1e3);
		fflush(stdout);
	}
}

void case_steady(void)
{
	run_rounds(exchange);
}

void case_one_way(void)
{
	run_rounds(send_one_way);
}
