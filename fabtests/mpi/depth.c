/* More pending requests than any advertised queue size, and much data sent before any receive. */
#include "check.h"

#include <stdlib.h>

#define DEPTH 70000
#define FLOOD_BYTES 200000000
#define FLOOD_MESSAGE_SIZE 4000

static void wait_and_verify(MPI_Request *requests, int *values)
{
	MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < DEPTH; i++)
		REQUIRE(values[i] == i + 1);
	free(requests);
	free(values);
}

static void post_receives(MPI_Request *requests, int *values)
{
	for (int i = 0; i < DEPTH; i++)
		MPI_Irecv(&values[i], 1, MPI_INT, job.previous, 0, WORLD, &requests[i]);
}

static void start_sends(MPI_Request *requests, int *values, typeof(MPI_Isend) *start_send)
{
	for (int i = 0; i < DEPTH; i++) {
		values[i] = i + 1;
		start_send(&values[i], 1, MPI_INT, job.next, 0, WORLD, &requests[i]);
	}
}

void case_receive_depth(void)
{
	MPI_Request *requests = allocate(DEPTH * sizeof(MPI_Request));
	int *values = allocate(DEPTH * sizeof(int));

	post_receives(requests, values);
	MPI_Barrier(WORLD);
	for (int value = 1; value <= DEPTH; value++)
		MPI_Send(&value, 1, MPI_INT, job.next, 0, WORLD);
	wait_and_verify(requests, values);
}

void case_ssend_depth(void)
{
	MPI_Request *requests = allocate(DEPTH * sizeof(MPI_Request));
	int *values = allocate(DEPTH * sizeof(int)), value;

	start_sends(requests, values, MPI_Issend);
	MPI_Barrier(WORLD);
	for (int i = 0; i < DEPTH; i++) {
		MPI_Recv(&value, 1, MPI_INT, job.previous, 0, WORLD, MPI_STATUS_IGNORE);
		REQUIRE(value == i + 1);
	}
	wait_and_verify(requests, values);
}

void case_cancel_depth(void)
{
	MPI_Request *requests = allocate(DEPTH * sizeof(MPI_Request));
	int *values = allocate(DEPTH * sizeof(int)), is_cancelled;
	MPI_Status status;

	post_receives(requests, values);
	for (int i = DEPTH; i--;) {
		MPI_Cancel(&requests[i]);
		MPI_Wait(&requests[i], &status);
		MPI_Test_cancelled(&status, &is_cancelled);
		REQUIRE(is_cancelled);
	}
	free(requests);
	free(values);
}

void case_mrecv_depth(void)
{
	MPI_Request *requests = allocate(DEPTH * sizeof(MPI_Request));
	MPI_Message *messages = allocate(DEPTH * sizeof(MPI_Message));
	int *values = allocate(DEPTH * sizeof(int)), value;

	start_sends(requests, values, MPI_Isend);
	for (int i = 0; i < DEPTH; i++)
		MPI_Mprobe(job.previous, 0, WORLD, &messages[i], MPI_STATUS_IGNORE);
	for (int i = DEPTH; i--;) {
		MPI_Mrecv(&value, 1, MPI_INT, &messages[i], MPI_STATUS_IGNORE);
		REQUIRE(value == i + 1);
	}
	free(messages);
	wait_and_verify(requests, values);
}

/* Every rank starts all its sends before it receives. One rank alone sends to itself. */
void case_send_first(void)
{
	const int count = FLOOD_BYTES / FLOOD_MESSAGE_SIZE;
	MPI_Request *requests = allocate(count * sizeof(MPI_Request));
	char (*messages)[FLOOD_MESSAGE_SIZE] = allocate(FLOOD_BYTES);
	char buffer[FLOOD_MESSAGE_SIZE];

	for (int i = 0; i < count; i++) {
		pattern_fill(messages[i], sizeof(buffer), job.rank, i);
		MPI_Isend(messages[i], sizeof(buffer), MPI_BYTE, job.next, 0, WORLD, &requests[i]);
	}
	for (int i = 0; i < count; i++) {
		MPI_Recv(buffer, sizeof(buffer), MPI_BYTE, job.previous, 0, WORLD,
			 MPI_STATUS_IGNORE);
		pattern_verify(buffer, sizeof(buffer), job.previous, i);
	}
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
	free(messages);
	free(requests);
}
