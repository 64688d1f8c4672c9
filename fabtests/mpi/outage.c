/* A send during an outage that lasts longer than the timeout, and two more after it. */
#include "check.h"

#include <stdio.h>
#include <unistd.h>

#define MESSAGE_COUNT 3

/* It makes no MPI call, as if the rank were computing. */
static void wait_for_file(const char *suffix)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s%s", job.stop_file, suffix);
	while (access(path, F_OK) != 0)
		usleep(20000);
}

static void send_values(void)
{
	wait_for_file(".down");
	for (int value = 1; value <= MESSAGE_COUNT; value++) {
		MPI_Send(&value, 1, MPI_INT, 1, 0, WORLD);
		wait_for_file(".up");
	}
}

static void receive_values(void)
{
	wait_for_file(".up");
	/* A receive that is posted before the sender has reconnected fails with the old session. */
	sleep(3);
	for (int expected = 1, value; expected <= MESSAGE_COUNT; expected++) {
		MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
		if (value != expected)
			fail("message %d arrived in place of message %d", value, expected);
	}
}

/* The script creates FILE.down after it has cut the links, and FILE.up after it restores them. */
void case_outage(void)
{
	MPI_Barrier(WORLD);
	/* With the barrier's messages acknowledged, only the sender can notice the outage. */
	sleep(1);
	if (job.rank == 0) {
		puts("ready for the outage");
		fflush(stdout);
		send_values();
	} else if (job.rank == 1) {
		receive_values();
	}
}
