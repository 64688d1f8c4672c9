/*
 * Times the points named on the command line and prints "result ROW BYTES COUNT FIGURE UNIT" for
 * each. A point is bounded by time, not by count, because the beds differ a thousandfold in speed.
 * The data is checked after each point, outside the timing.
 */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_SIZE (1L << 30)
#define WARM_UP 3
#define BATCHES 9
#define MIN_BATCHES 3

struct request {
	const struct row *row;
	int size;
	int count;
};

static double started;

[[noreturn]] static void usage(const char *problem, const char *argument)
{
	fprintf(stderr,
		"mpi-bench: %s%s\n"
		"usage: mpi-bench [-t SECONDS_FOR_EACH_POINT] ROW:BYTES[:COUNT]...\n"
		"rows:",
		problem, argument);
	for (const struct row *row = rows; row->name; row++)
		fprintf(stderr, " %s", row->name);
	fputc('\n', stderr);
	exit(2);
}

void fail(const char *reason)
{
	fprintf(stderr, "mpi-bench: %s\n", reason);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct request parse_numbers(const struct row *row, const char *text)
{
	char *end;
	const long size = strtol(text, &end, 10);
	const long count = *end == ':' ? strtol(end + 1, &end, 10) : 0;

	if (end == text || *end || size < 0 || size > MAX_SIZE || count < 0 || count > MAX_COUNT)
		usage("not a size of at most 2^30 and a count of at most 2^20: ", text);
	if (count > 1 && row->count == 1)
		usage("this row takes no count: ", row->name);
	return (struct request){row, (int)size, (int)count};
}

static struct request parse_request(const char *text)
{
	for (const struct row *row = rows; row->name; row++) {
		const size_t length = strlen(row->name);

		if (strncmp(text, row->name, length) == 0 && text[length] == ':')
			return parse_numbers(row, text + length + 1);
	}
	usage("not ROW:BYTES[:COUNT]: ", text);
}

static double parse_options(int argc, char **argv)
{
	double seconds = 0.5;
	char *end;

	for (int option; (option = getopt(argc, argv, ":t:")) != -1;) {
		if (option != 't')
			usage("unknown or incomplete option: ", argv[optind - 1]);
		seconds = strtod(optarg, &end);
		if (*end || !(seconds > 0))
			usage("not a number of seconds above 0: ", optarg);
	}
	if (optind == argc)
		usage("no point is named", "");
	return seconds;
}

/* All ranks get the first rank's timing, so they make the same decisions from it. */
static double time_batch(const struct row *row, const struct point *point, long repetitions)
{
	MPI_Barrier(MPI_COMM_WORLD);

	double seconds = -now();

	point_repeat(row, point, repetitions);
	seconds += now();
	MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	return seconds;
}

/* How many repetitions take about `seconds`. Finding out also warms the transport up. */
static long calibrate(const struct row *row, const struct point *point, double seconds)
{
	time_batch(row, point, WARM_UP);
	for (long repetitions = 1;; repetitions *= 2) {
		const double taken = time_batch(row, point, repetitions);

		if (taken >= seconds / 2)
			return 1 + (long)((double)repetitions * seconds / taken);
	}
}

static int compare_doubles(const void *a, const void *b)
{
	const double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

/* The seconds for one repetition in the median batch. */
static double measure(const struct row *row, const struct point *point, double seconds)
{
	const long repetitions = calibrate(row, point, seconds / BATCHES);
	double batches[BATCHES], spent = 0;
	size_t count = 0;

	while (count < MIN_BATCHES || (count < BATCHES && spent < seconds)) {
		batches[count] = time_batch(row, point, repetitions);
		spent += batches[count++];
	}
	qsort(batches, count, sizeof(batches[0]), compare_doubles);
	return (batches[(count - 1) / 2] + batches[count / 2]) / 2 / (double)repetitions;
}

/* The slowest rank's seconds from before MPI_Init until it has heard from every other. */
static double measure_start_up(const struct row *row, const struct point *point)
{
	point_repeat(row, point, 1);

	double seconds = now() - started;

	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return seconds;
}

static void run(struct request request, double seconds)
{
	const struct row *row = request.row;
	struct point point = point_open(row, request.size, request.count);
	const double taken = row->scope == START_UP ? measure_start_up(row, &point)
						    : measure(row, &point, seconds);

	if (!row->check(row, &point))
		fail("the data that arrived is wrong");
	MPI_Barrier(MPI_COMM_WORLD);
	if (point.rank == 0)
		printf("result %s %d %d %.6g %s\n", row->name, point.size,
		       row->scope == THREADS ? point.count : point.slots,
		       row->figure(&point, taken), row->unit);
	fflush(stdout);
	point_close(row, &point);
}

int main(int argc, char **argv)
{
	const double seconds = parse_options(argc, argv);
	const int first = optind;
	int wanted = MPI_THREAD_SINGLE, provided;

	for (int i = first; i < argc; i++) {
		const enum scope scope = parse_request(argv[i]).row->scope;

		if (scope == START_UP && i != first)
			usage("only the first point can be ", argv[i]);
		if (scope == THREADS)
			wanted = MPI_THREAD_MULTIPLE;
	}
	started = now();
	MPI_Init_thread(NULL, NULL, wanted, &provided);
	if (provided < wanted)
		fail("this MPI and transport do not offer MPI_THREAD_MULTIPLE");
	for (int i = first; i < argc; i++)
		run(parse_request(argv[i]), seconds);
	MPI_Finalize();
	return 0;
}
