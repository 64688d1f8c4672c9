/* Cases aimed at the weak points of Open MPI's pml/ob1 over btl/ofi. They are valid for any MPI. */
#include "check.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Over twice the range of pml/ob1's 16-bit sequence numbers. */
#define WRAP_MESSAGE_COUNT 140000
#define SPAWN_COUNT 2
#define SPAWN_MESSAGE_SIZE 100003

/* Every send is pending before the first receive, and the messages must still arrive in order. */
void case_sequence_wrap(void)
{
	MPI_Request *requests = allocate(WRAP_MESSAGE_COUNT * sizeof(MPI_Request));
	int *values = allocate(WRAP_MESSAGE_COUNT * sizeof(*values));

	for (int i = 0; i < WRAP_MESSAGE_COUNT; i++) {
		values[i] = i;
		MPI_Isend(&values[i], 1, MPI_INT, job.next, 0, WORLD, &requests[i]);
	}
	for (int expected = 0, value; expected < WRAP_MESSAGE_COUNT; expected++) {
		MPI_Recv(&value, 1, MPI_INT, job.previous, 0, WORLD, MPI_STATUS_IGNORE);
		if (value != expected)
			fail("message %d arrived in place of message %d", value, expected);
	}
	MPI_Waitall(WRAP_MESSAGE_COUNT, requests, MPI_STATUSES_IGNORE);
	free(requests);
	free(values);
}

/* Exchanges a message with every process of the other group, and disconnects. */
static void exchange_and_disconnect(MPI_Comm intercommunicator)
{
	void *source = outgoing(SPAWN_MESSAGE_SIZE, 0);
	int remote_count;

	MPI_Comm_remote_size(intercommunicator, &remote_count);
	for (int remote = 0; remote < remote_count; remote++) {
		void *destination = incoming(SPAWN_MESSAGE_SIZE);
		MPI_Status status;

		MPI_Sendrecv(source, SPAWN_MESSAGE_SIZE, MPI_BYTE, remote, 0, destination,
			     SPAWN_MESSAGE_SIZE, MPI_BYTE, remote, 0, intercommunicator, &status);
		consume(destination, &status, SPAWN_MESSAGE_SIZE, remote, 0);
	}
	free(source);
	MPI_Comm_disconnect(&intercommunicator);
}

/* The second child is started after the first has been disconnected. */
void case_spawn(void)
{
	char program[PATH_MAX] = {};

	REQUIRE(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	for (int i = 0; i < SPAWN_COUNT; i++) {
		MPI_Comm children;

		MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &children,
			       MPI_ERRCODES_IGNORE);
		exchange_and_disconnect(children);
	}
}

bool run_spawned_child(void)
{
	MPI_Comm parents;

	MPI_Comm_get_parent(&parents);
	if (parents == MPI_COMM_NULL)
		return false;
	job.current_case = "spawn, in the child";
	exchange_and_disconnect(parents);
	return true;
}

/*
 * One short message is in flight at a time. btl/ofi's receives take any source, so if an outage
 * loses that message, only its send can report the failure.
 */
void case_ping_pong(void)
{
	REQUIRE(job.ranks == 2);
	for (int round = 1, stop = false; !stop; round++) {
		if (job.rank == 0) {
			stop = access(job.stop_file, F_OK) == 0;
			MPI_Send(&stop, 1, MPI_INT, 1, 0, WORLD);
			MPI_Recv(&stop, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
			printf("round %d\n", round);
			fflush(stdout);
			usleep(50000);
		} else {
			MPI_Recv(&stop, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
			MPI_Send(&stop, 1, MPI_INT, 0, 0, WORLD);
		}
	}
}
