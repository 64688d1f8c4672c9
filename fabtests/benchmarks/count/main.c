/*
 * Run under callgrind on two ranks: mpi-count BYTES:BURST...
 *
 * For each point the first rank sends bursts, and receives their echoes into receives that are
 * posted already. It sleeps between polls, so few of them find nothing. It dumps its instruction
 * counts as "busy BYTES BURST MESSAGES WASTED_POLLS", and then the price of such polls as
 * "idle BYTES BURST 0 POLLS".
 */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#define MAX_BURST 1024
#define MAX_SIZE 65536
/* Enough to average the work that transports do once in 16 or 64 messages. */
#define MIN_ROUNDS 16
#define MIN_MESSAGES 128
#define IDLE_POLLS 64
#define REPLY_DELAY_US 3000
#define PATIENCE_US 10000

struct point {
	int size;
	int burst;
	char *out;
	char *in;
};

static MPI_Request requests[2 * MAX_BURST];

[[noreturn]] static void fail(const char *reason)
{
	fprintf(stderr, "mpi-count: %s\n", reason);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

static void start_receives(const struct point *point, int peer)
{
	for (int i = 0; i < point->burst; i++)
		MPI_Irecv(point->in + i * point->size, point->size, MPI_BYTE, peer, 0,
			  MPI_COMM_WORLD, &requests[i]);
}

static void start_sends(const struct point *point, const char *data, int peer)
{
	for (int i = 0; i < point->burst; i++)
		MPI_Isend(data + i * point->size, point->size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
			  &requests[point->burst + i]);
}

static bool is_done(int count)
{
	int done;

	MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
	return done;
}

/* Returns its polls. One follows a burst at once, since a transport may hold its tail. */
static int counted_round(const struct point *point)
{
	int polls = 0;

	start_receives(point, 1);
	start_sends(point, point->out, 1);
	if (point->burst > 1 && is_done(2 * point->burst))
		return 0;
	do {
		usleep(PATIENCE_US);
		polls++;
	} while (!is_done(2 * point->burst));
	return polls;
}

/* The delay keeps the reply from that first poll. */
static void echo_round(const struct point *point)
{
	start_receives(point, 0);
	MPI_Waitall(point->burst, requests, MPI_STATUSES_IGNORE);
	usleep(REPLY_DELAY_US);
	start_sends(point, point->in, 0);
	MPI_Waitall(point->burst, requests + point->burst, MPI_STATUSES_IGNORE);
}

static void dump(const char *kind, const struct point *point, int number, int polls)
{
	char label[96];

	snprintf(label, sizeof(label), "%s %d %d %d %d", kind, point->size, point->burst, number,
		 polls);
	CALLGRIND_DUMP_STATS_AT(label);
}

/* The other rank sends nothing meanwhile. */
static void count_idle_polls(const struct point *point)
{
	start_receives(point, 1);
	CALLGRIND_ZERO_STATS;
	for (int i = 0; i < IDLE_POLLS; i++)
		is_done(point->burst);
	dump("idle", point, 0, IDLE_POLLS);
	for (int i = 0; i < point->burst; i++)
		MPI_Cancel(&requests[i]);
	MPI_Waitall(point->burst, requests, MPI_STATUSES_IGNORE);
}

/* A round that polls more often than the quickest did was waiting. */
static void count_rounds(const struct point *point, int rounds)
{
	int polls = 0, fewest = INT_MAX;

	CALLGRIND_ZERO_STATS;
	for (int i = 0; i < rounds; i++) {
		const int own = counted_round(point);

		polls += own;
		fewest = own < fewest ? own : fewest;
	}
	dump("busy", point, rounds * point->burst, polls - rounds * fewest);
}

static void count(const struct point *point, int rank)
{
	const int enough = MIN_MESSAGES / point->burst;
	const int rounds = enough > MIN_ROUNDS ? enough : MIN_ROUNDS, warm_up = rounds / 2;

	if (rank == 0) {
		CALLGRIND_START_INSTRUMENTATION;
		for (int i = 0; i < warm_up; i++)
			counted_round(point);
		count_rounds(point, rounds);
		count_idle_polls(point);
		CALLGRIND_STOP_INSTRUMENTATION;
	} else {
		for (int i = 0; i < warm_up + rounds; i++)
			echo_round(point);
	}
	MPI_Barrier(MPI_COMM_WORLD);
}

static void run(const char *text, int rank)
{
	struct point point;
	char *end;
	const long size = strtol(text, &end, 10);
	const long burst = *end == ':' ? strtol(end + 1, &end, 10) : 0;

	if (*end || size < 0 || size > MAX_SIZE || burst < 1 || burst > MAX_BURST)
		fail("a point is BYTES:BURST, of at most 65536 bytes and 1024 messages");

	const size_t bytes = size * burst;

	point = (struct point){(int)size, (int)burst, malloc(bytes + 1), calloc(1, bytes + 1)};
	if (!point.out || !point.in)
		fail("no memory for the buffers");
	for (size_t i = 0; i < bytes; i++)
		point.out[i] = (char)(1 + i % 251);
	MPI_Barrier(MPI_COMM_WORLD);
	count(&point, rank);
	if (memcmp(point.in, point.out, bytes) != 0)
		fail("the data that arrived is wrong");
	free(point.out);
	free(point.in);
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks != 2)
		fail("it runs on exactly two ranks");
	for (int i = 1; i < argc; i++)
		run(argv[i], rank);
	MPI_Finalize();
	return 0;
}
