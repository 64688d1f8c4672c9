/* mpiverbs-test: the command line, the list of tests, and one line of output for each. */
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "bed.h"
#include "launch.h"

static const char usage[] =
	"usage: mpiverbs-test [OPTION...] [PATTERN...]\n"
	"Runs the tests whose names start with a PATTERN (shell wildcards work), or all of them.\n"
	"  --list              print the names and run nothing\n"
	"  --exclude PATTERN   report these tests as skipped; may be repeated\n"
	"  --full              add the longest tests, and run others at full length\n"
	"  --seed N            for the tests' random choices and data (default 1)\n"
	"  --deadline SECONDS  for each test; long tests get a multiple (default 30)\n"
	"  --remote COMMAND    start odd ranks through COMMAND, such as 'ssh node1'\n"
	"  --rail-command CMD  'CMD N down' and 'CMD N up' cut and restore rail N of this node\n"
	"  --rails N           how many rails there are to cut (default 1)\n"
	"  --no-ip             the ports have no IP address: skip the tests of socket addresses\n"
	"  --separate-jobs     give each rank a job ID of its own, so that none uses RDMA\n"
	"  --address HOST      where ranks reach this process (default: loopback, or with\n"
	"                      --remote this host's name)\n"
	"FI_PROVIDER is mpiverbs unless set.\n"
	"Exit status: 1 if a test failed or none passed, 2 for other errors.\n";

struct arguments {
	bool list;
	const char *remote, *address, *agent_port;
	char **patterns, *excluded[64];
	size_t pattern_count, excluded_count;
};

/* In order of name, so that an index means the same on both nodes. */
static struct test *tests;

void test_register(struct test *test)
{
	struct test **place = &tests;

	while (*place && strcmp((*place)->name, test->name) < 0)
		place = &(*place)->next;
	if (!test->ranks)
		test->ranks = 2;
	CHECK(test->ranks <= MAX_RANKS);
	test->next = *place;
	*place = test;
}

const struct test *test_at(uint32_t index)
{
	const struct test *test = tests;

	while (test && index--)
		test = test->next;
	return test;
}

void die(const char *what)
{
	fprintf(stderr, "mpiverbs-test: %s: %s\n", what, strerror(errno));
	_exit(2);
}

static uint64_t parse_number(const char *option, uint64_t least, uint64_t most)
{
	char *end;

	errno = 0;
	uint64_t number = strtoull(optarg, &end, 0);

	if (errno || end == optarg || *end || *optarg == '-' || number < least || number > most) {
		fprintf(stderr,
			"mpiverbs-test: %s %s: give a number from %" PRIu64 " to %" PRIu64 "\n",
			option, optarg, least, most);
		exit(2);
	}
	return number;
}

static void parse(int count, char **words, struct arguments *arguments, struct hub *hub)
{
	static const struct option options[] = {
		{"list", no_argument, NULL, 'l'},
		{"exclude", required_argument, NULL, 'x'},
		{"full", no_argument, NULL, 'f'},
		{"rail-command", required_argument, NULL, 'c'},
		{"rails", required_argument, NULL, 'n'},
		{"no-ip", no_argument, NULL, 'i'},
		{"separate-jobs", no_argument, NULL, 'j'},
		{"seed", required_argument, NULL, 's'},
		{"deadline", required_argument, NULL, 'd'},
		{"remote", required_argument, NULL, 'r'},
		{"address", required_argument, NULL, 'a'},
		{"agent", required_argument, NULL, 'A'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};

	for (int option; (option = getopt_long(count, words, "", options, NULL)) != -1;) {
		if (option == 'l') {
			arguments->list = true;
		} else if (option == 'x' &&
			   arguments->excluded_count < COUNT(arguments->excluded)) {
			arguments->excluded[arguments->excluded_count++] = optarg;
		} else if (option == 'f') {
			hub->order.full = true;
		} else if (option == 'c') {
			bed_rail_command = optarg;
		} else if (option == 'n') {
			hub->order.rails = parse_number("--rails", 1, 4);
		} else if (option == 'i') {
			hub->order.no_ip = true;
		} else if (option == 'j') {
			hub->order.separate_jobs = true;
		} else if (option == 's') {
			hub->order.seed = parse_number("--seed", 0, UINT64_MAX);
		} else if (option == 'd') {
			hub->order.deadline = parse_number("--deadline", 1, 86400);
		} else if (option == 'r') {
			arguments->remote = optarg;
		} else if (option == 'a') {
			arguments->address = optarg;
		} else if (option == 'A') {
			arguments->agent_port = optarg;
		} else {
			fputs(usage, option == 'h' ? stdout : stderr);
			exit(option == 'h' ? 0 : 2);
		}
	}
	arguments->patterns = words + optind;
	arguments->pattern_count = count - optind;
}

static bool matches(const struct test *test, char *const *patterns, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char prefix[TEXT_SIZE];

		snprintf(prefix, sizeof(prefix), "%s*", patterns[i]);
		if (!fnmatch(prefix, test->name, 0))
			return true;
	}
	return false;
}

/* A mistyped pattern must not look like a clean run. */
static void check_patterns(const struct arguments *arguments)
{
	for (size_t i = 0; i < arguments->pattern_count; i++) {
		const struct test *test = tests;

		while (test && !matches(test, &arguments->patterns[i], 1))
			test = test->next;
		if (!test) {
			fprintf(stderr, "mpiverbs-test: no test matches '%s': see --list\n",
				arguments->patterns[i]);
			exit(2);
		}
	}
}

static bool chosen(const struct test *test, const struct arguments *arguments)
{
	return !arguments->pattern_count ||
	       matches(test, arguments->patterns, arguments->pattern_count);
}

static bool shared_memory_is_off(void)
{
	static const char *const words[] = {"0", "off", "no", "n", "false"};
	const char *value = getenv("FI_MPIVERBS_SHM");

	for (size_t i = 0; value && i < COUNT(words); i++)
		if (!strcasecmp(value, words[i]))
			return true;
	return false;
}

static const char *reason_to_skip(const struct test *test, const struct arguments *arguments,
				  const struct order *order)
{
	if (matches(test, arguments->excluded, arguments->excluded_count))
		return "excluded on the command line";
	if (test->shared_memory && order->verbs)
		return "it tests shared memory, and the ranks talk over verbs";
	if (test->verbs && !order->verbs)
		return "it tests verbs, and the ranks talk over shared memory";
	if (test->two_nodes && !order->two_nodes)
		return "it cuts a rail between two nodes, and there is one node";
	if (test->model && !bed_is_model())
		return "it needs softhca's faults or counts";
	if (test->full && !order->full)
		return "it is long, and runs with --full";
	return NULL;
}

static int run_tests(const struct hub *hub, const struct arguments *arguments)
{
	static const char *const words[] = {
		[PASSED] = "PASS", [FAILED] = "FAIL", [SKIPPED] = "SKIP"};
	int totals[COUNT(words)] = {};
	uint32_t index = 0;

	for (const struct test *test = tests; test; test = test->next, index++) {
		const char *reason = reason_to_skip(test, arguments, &hub->order);
		struct result result = {.verdict = SKIPPED};

		if (!chosen(test, arguments))
			continue;
		if (!reason)
			hub_run(hub, index, &result);
		if (result.verdict == FAILED)
			model_calm();
		printf("%s %s%s%s\n", words[result.verdict], test->name,
		       result.verdict == PASSED ? "" : ": ", reason ? reason : result.text);
		fflush(stdout);
		totals[result.verdict]++;
	}
	fprintf(stderr, "mpiverbs-test: %d passed, %d failed, %d skipped (seed %" PRIu64 ")\n",
		totals[PASSED], totals[FAILED], totals[SKIPPED], hub->order.seed);
	return totals[FAILED] || !totals[PASSED];
}

static void find_hub(struct hub *hub, const struct arguments *arguments)
{
	char host[HOST_NAME_MAX + 1] = "127.0.0.1";

	if (arguments->remote && gethostname(host, sizeof(host)))
		die("gethostname");
	channel_resolve(&hub->address, arguments->address ? arguments->address : host,
			arguments->agent_port);
}

int main(int count, char **words)
{
	struct hub hub = {.agent = -1, .order = {.deadline = 30, .seed = 1, .rails = 1}};
	struct arguments arguments = {};

	parse(count, words, &arguments, &hub);
	check_patterns(&arguments);
	if (arguments.list) {
		for (const struct test *test = tests; test; test = test->next)
			if (chosen(test, &arguments))
				puts(test->name);
		return 0;
	}
	if (setenv("FI_PROVIDER", "mpiverbs", 0))
		die("setenv");
	hub.order.job = getpid();
	hub.order.two_nodes = arguments.remote || bed_is_model();
	hub.order.verbs = hub.order.two_nodes || shared_memory_is_off();
	find_hub(&hub, &arguments);
	if (arguments.agent_port) {
		agent_serve(&hub.address);
		return 0;
	}
	hub.listener = channel_listen(&hub.address);
	if (arguments.remote)
		agent_start(&hub, arguments.remote);

	int status = run_tests(&hub, &arguments);

	if (arguments.remote)
		agent_stop(&hub);
	return status;
}
