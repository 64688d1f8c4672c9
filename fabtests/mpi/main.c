/* Options, and the list of cases. The last line printed is the verdict that scripts look for. */
#include "check.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SIZE_LIMIT (1024 * MIB)

struct job job = {.max_size = 64 * MIB, .updates = 200, .current_case = "start"};

static int with_one_sided, with_threads, with_huge, with_hooks, with_promises, with_steady;
static int with_stress;

static const struct test_case {
	const char *name;
	void (*run)(void);
	const int *option; /* NULL: always runs */
} cases[] = {
	{"sizes", case_sizes, NULL},
	{"send-modes", case_send_modes, NULL},
	{"persistent", case_persistent, NULL},
	{"relay", case_relay, NULL},
	{"self", case_self, NULL},
	{"burst", case_burst, NULL},
	{"probe", case_probe, NULL},
	{"matched-probe", case_matched_probe, NULL},
	{"wildcards", case_wildcards, NULL},
	{"reverse-order", case_reverse_order, NULL},
	{"communicators", case_communicators, NULL},
	{"cancel", case_cancel, NULL},
	{"truncation", case_truncation, NULL},
	{"broadcast", case_broadcast, NULL},
	{"reductions", case_reductions, NULL},
	{"gather-scatter", case_gather_scatter, NULL},
	{"all-to-all", case_all_to_all, NULL},
	{"datatypes", case_datatypes, NULL},
	{"remap", case_remap, NULL},
	{"read-only", case_read_only, NULL},
	{"put-get", case_put_get, &with_one_sided},
	{"counter", case_counter, &with_one_sided},
	{"compare-swap", case_compare_swap, &with_one_sided},
	{"accumulate", case_accumulate, &with_one_sided},
	{"passive-target", case_passive_target, &with_one_sided},
	{"threads", case_threads, &with_threads},
	{"huge", case_huge, &with_huge},
	{"sleeping-receiver", case_sleeping_receiver, &with_promises},
	{"flood", case_flood, &with_promises},
	{"slow-consumer", case_slow_consumer, &with_promises},
	{"receive-depth", case_receive_depth, &with_promises},
	{"ssend-depth", case_ssend_depth, &with_promises},
	{"cancel-depth", case_cancel_depth, &with_promises},
	{"mrecv-depth", case_mrecv_depth, &with_promises},
	{"send-first", case_send_first, &with_promises},
	{"longest", case_longest, &with_promises},
	{"sequence-wrap", case_sequence_wrap, &with_stress},
	{"spawn", case_spawn, &with_stress},
	{"steady", case_steady, &with_steady},
	{"one-way", case_one_way, &with_steady},
	{"ping-pong", case_ping_pong, &with_steady},
	{"outage", case_outage, &with_steady},
};

static bool named[COUNT_OF(cases)];

[[noreturn]] static void usage(const char *problem, const char *argument)
{
	fprintf(stderr,
		"mpi-check: %s: %s\n"
		"usage: mpi-check [OPTION...] [CASE...]\n"
		"  --max-size BYTES  the largest message, up to 1G; K, M or G may follow (64M)\n"
		"  --one-sided       allow the cases from put-get to passive-target\n"
		"  --updates COUNT   how often each rank updates a shared counter (200)\n"
		"  --threads         use MPI_THREAD_MULTIPLE, and allow the case threads\n"
		"  --huge            allow the case huge: one message over 4 GiB\n"
		"  --promises        allow the cases from sleeping-receiver to longest\n"
		"  --stress          allow the cases sequence-wrap and spawn\n"
		"  --steady FILE     allow the cases from steady to outage, which FILE controls\n"
		"  --hooks           fail unless the MPI library has hooked munmap\n"
		"cases:",
		problem, argument);
	for (size_t i = 0; i < COUNT_OF(cases); i++)
		fprintf(stderr, " %s", cases[i].name);
	fputc('\n', stderr);
	exit(2);
}

static size_t parse_size(const char *text)
{
	static const char units[] = "KMG";
	char *end;
	size_t size = strtoull(text, &end, 10);
	const char *unit = *end ? strchr(units, *end) : NULL;
	int shift = unit ? 10 * (int)(unit - units + 1) : 0;

	if (end == text || end[unit ? 1 : 0] || size > MAX_SIZE_LIMIT >> shift)
		usage("not a size of at most 1G", text);
	return size << shift;
}

static bool is_allowed(const struct test_case *test)
{
	return !test->option || *test->option;
}

static void name_case(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		if (strcmp(name, cases[i].name) != 0)
			continue;
		if (!is_allowed(&cases[i]))
			usage("this case needs an option that allows it", name);
		named[i] = true;
		return;
	}
	usage("unknown case", name);
}

static void parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{"max-size", required_argument, NULL, 's'},
		{"one-sided", no_argument, &with_one_sided, 1},
		{"updates", required_argument, NULL, 'u'},
		{"threads", no_argument, &with_threads, 1},
		{"huge", no_argument, &with_huge, 1},
		{"promises", no_argument, &with_promises, 1},
		{"stress", no_argument, &with_stress, 1},
		{"steady", required_argument, &with_steady, 1},
		{"hooks", no_argument, &with_hooks, 1},
		{0},
	};
	int option, index = 0;

	opterr = 0;
	while ((option = getopt_long(argc, argv, "", options, &index)) != -1) {
		if (option == 's')
			job.max_size = parse_size(optarg);
		else if (option == 'u')
			job.updates = (int)parse_size(optarg);
		else if (option)
			usage("unknown or incomplete option", argv[optind - 1]);
		else if (options[index].flag == &with_steady)
			job.stop_file = optarg;
	}
	for (size_t i = 0; i < COUNT_OF(cases); i++)
		named[i] = optind == argc && is_allowed(&cases[i]);
	for (int i = optind; i < argc; i++)
		name_case(argv[i]);
}

static void start_job(void)
{
	int wanted = with_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
	int provided;

	memory_hooks_note();
	MPI_Init_thread(NULL, NULL, wanted, &provided);
	MPI_Comm_rank(WORLD, &job.rank);
	MPI_Comm_size(WORLD, &job.ranks);
	job.next = job.rank + 1 < job.ranks ? job.rank + 1 : 0;
	job.previous = (job.rank ? job.rank : job.ranks) - 1;
	REQUIRE(provided >= wanted);
	REQUIRE(!with_hooks || memory_hooks_active());
}

/* The barrier keeps one case's wildcards from the next case's messages. */
static void run_case(const struct test_case *test)
{
	double start = MPI_Wtime();

	job.current_case = test->name;
	test->run();
	MPI_Barrier(WORLD);
	if (job.rank == 0)
		printf("ok %-16s %6.2f s\n", test->name, MPI_Wtime() - start);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	int passed = 0;

	parse_arguments(argc, argv);
	start_job();
	if (run_spawned_child())
		return MPI_Finalize();
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		if (named[i]) {
			run_case(&cases[i]);
			passed++;
		}
	}
	MPI_Finalize();
	if (job.rank == 0)
		printf("mpi-check: %d cases passed on %d ranks\n", passed, job.ranks);
	return 0;
}
