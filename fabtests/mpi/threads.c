/*
 * MPI_THREAD_MULTIPLE: threads exchange messages at the same time on one communicator, and free
 * their buffers while the others' are in flight.
 */
#include "check.h"

#include <pthread.h>
#include <stdlib.h>

#define THREADS 4
#define ROUNDS 12

static size_t round_size(int round)
{
	static const size_t sizes[] = {8, 300007, 0, 20003, 1001};

	return capped(sizes[(size_t)round % COUNT_OF(sizes)]);
}

static void receive(size_t size, int tag, bool by_matched_probe)
{
	void *in = incoming(size);
	MPI_Message message;
	MPI_Status status;

	if (by_matched_probe) {
		MPI_Mprobe(MPI_ANY_SOURCE, tag, WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(in, (int)size, MPI_BYTE, &message, &status);
	} else {
		MPI_Recv(in, (int)size, MPI_BYTE, job.previous, tag, WORLD, &status);
	}
	consume(in, &status, size, job.previous, tag);
}

static void *exchange(void *argument)
{
	const int thread = *(const int *)argument;

	for (int round = 0; round < ROUNDS; round++) {
		const size_t size = round_size(round + thread);
		const int tag = round * THREADS + thread;
		void *out = outgoing(size, tag);
		MPI_Request request;

		MPI_Isend(out, (int)size, MPI_BYTE, job.next, tag, WORLD, &request);
		receive(size, tag, round % 2);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		free(out);
	}
	return NULL;
}

void case_threads(void)
{
	pthread_t threads[THREADS];
	int numbers[THREADS];

	for (int i = 0; i < THREADS; i++) {
		numbers[i] = i;
		REQUIRE(pthread_create(&threads[i], NULL, exchange, &numbers[i]) == 0);
	}
	for (int i = 0; i < THREADS; i++)
		REQUIRE(pthread_join(threads[i], NULL) == 0);
}
