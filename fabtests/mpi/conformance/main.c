/* Selects cases by name, prints "failed NAME" for each failure, and ends with the totals. */
#include "conformance.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
	"usage: mpi-conformance [--verbose] [PATTERN...] [--exclude PATTERN...], on 2 ranks\n"
	"Runs the cases that match a shell PATTERN, or all if there is none, except the excluded.\n"
	"--verbose also prints \"started NAME\" and \"passed NAME\".\n";

struct pattern_list {
	char **patterns;
	int count;
};

int world_rank;

static struct pattern_list included, excluded;
static bool verbose;
static char case_name[128] = "MPI_Init";
static int case_failed, pass_count, failure_count;

static bool matches_case(struct pattern_list list)
{
	for (int i = 0; i < list.count; i++)
		if (fnmatch(list.patterns[i], case_name, FNM_EXTMATCH) == 0)
			return true;
	return false;
}

static void print_event(const char *event)
{
	if (world_rank == 0) {
		printf("%s %s\n", event, case_name);
		fflush(stdout);
	}
}

bool begin_case(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(case_name, sizeof(case_name), format, arguments);
	va_end(arguments);
	case_failed = false;
	if ((included.count && !matches_case(included)) || matches_case(excluded))
		return false;
	if (verbose)
		print_event("started");
	return true;
}

void end_case(void)
{
	MPI_Allreduce(MPI_IN_PLACE, &case_failed, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
	++*(case_failed ? &failure_count : &pass_count);
	if (case_failed || verbose)
		print_event(case_failed ? "failed" : "passed");
}

void report_failure(const char *format, ...)
{
	char reason[256];
	va_list arguments;

	if (case_failed)
		return;
	case_failed = true;
	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	fprintf(stderr, "mpi-conformance: rank %d, %s: %s\n", world_rank, case_name, reason);
}

void *allocate_zeroed(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory) {
		report_failure("cannot allocate %zu bytes", size);
		MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	}
	return memory;
}

/* Names the case that crashed, or that hung until the launcher terminated the job. */
static void report_signal(int signal_number)
{
	char line[sizeof(case_name) + 64];
	const char *end =
		stpcpy(stpcpy(stpcpy(line, "mpi-conformance: signal in "), case_name), "\n");
	[[maybe_unused]] ssize_t written = write(STDERR_FILENO, line, (size_t)(end - line));

	raise(signal_number);
}

static void install_signal_handlers(void)
{
	static const int signal_numbers[] = {SIGSEGV, SIGBUS, SIGABRT, SIGTERM};
	const struct sigaction action = {.sa_handler = report_signal, .sa_flags = SA_RESETHAND};

	for (size_t i = 0; i < COUNT_OF(signal_numbers); i++)
		sigaction(signal_numbers[i], &action, nullptr);
}

static bool parse_arguments(int argc, char **argv)
{
	struct pattern_list *list = &included;

	verbose = argc > 1 && strcmp(argv[1], "--verbose") == 0;
	included.patterns = argv + 1 + verbose;
	for (int i = 1 + verbose; i < argc; i++) {
		if (list == &included && strcmp(argv[i], "--exclude") == 0) {
			list = &excluded;
			excluded.patterns = argv + i + 1;
		} else if (argv[i][0] == '-') {
			return false;
		} else {
			list->count++;
		}
	}
	return true;
}

int main(int argc, char **argv)
{
	int rank_count;

	MPI_Init(nullptr, nullptr);
	MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
	MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
	if (rank_count != 2 || !parse_arguments(argc, argv)) {
		fputs(usage, stderr);
		MPI_Abort(MPI_COMM_WORLD, 2);
	}
	install_signal_handlers();
	run_point_to_point_cases();
	run_atomic_cases();
	strcpy(case_name, "MPI_Finalize");
	MPI_Finalize();
	if (world_rank != 0)
		return EXIT_SUCCESS;
	printf("mpi-conformance: %d passed, %d failed\n", pass_count, failure_count);
	return failure_count || !pass_count ? EXIT_FAILURE : EXIT_SUCCESS;
}
