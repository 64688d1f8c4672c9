#include "perf/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/tool.h"

/* A window of large messages is cut down to this, because each has its own buffer. */
#define WINDOW_BYTES_MAX (64 * MV_MIB)
#define SECONDS_MAX 1e6

const char mv_tool_usage[] =
	"usage: mpiverbs-perf [--connect HOST[:PORT]] [OPTION...] [TEST[:SIZES]...]\n"
	"       mpiverbs-perf --listen ADDRESS[:PORT] [--domain NAME] [--cpu N]\n";

const char mv_tool_help[] =
	"Times a libfabric provider between two processes, on this host or on two, and checks the\n"
	"data. SIZES is a list such as 8,64K or 8-1M (doubling). With no TEST: the first four.\n"
	"\n"
	"  latency                 half a round trip\n"
	"  rate, bandwidth         a window of messages one way, then a reply\n"
	"  two-way                 a window each way at once\n"
	"  put, get                one RMA operation at a time\n"
	"  put-stream, get-stream  a window of them\n"
	"  fetch-add               one 64-bit atomic at a time\n"
	"  posted:DEPTHS           latency behind that many unmatched receives\n"
	"  unexpected:DEPTHS       latency behind that many unmatched messages\n"
	"  all                     all of these\n"
	"\n"
	"  -l, --listen ADDRESS    wait there for one --connect (port " MV_CONTROL_PORT ")\n"
	"  -c, --connect HOST      run against a --listen, not against a process on this host\n"
	"  -p, --provider NAME     such as shm or 'verbs;ofi_rxm' (mpiverbs)\n"
	"  -d, --domain NAME       this host's libfabric domain (the provider's first)\n"
	"  -w, --window N          operations in flight (64)\n"
	"  -t, --time SECONDS      for each row, which is the median of five batches (0.25)\n"
	"  -n, --rounds N          time one batch of N rounds instead\n"
	"      --check             check the timed rounds too, not only one before and one after\n"
	"      --threads           ask for FI_THREAD_SAFE, not FI_THREAD_DOMAIN\n"
	"      --cpu N[,M]         bind this process to CPU N, and the one that it starts to M\n"
	"      --timeout SECONDS   give up when nothing has moved for so long (60)\n"
	"      --json              print each row as one line of JSON\n"
	"  -h, --help\n"
	"  -V, --version\n";

/* Takes a decimal number with an optional K, M or G from the front of `*text`. */
static bool scan_count(const char **text, uint64_t most, uint64_t *count)
{
	static const char units[] = "KMG";
	const char *unit;
	unsigned shift;
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	*count = strtoull(*text, &end, 10);
	unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
	shift = unit ? 10 * (unit - units + 1) : 0;
	*text = end + (unit != NULL);
	if (*count > most >> shift)
		return false;
	*count <<= shift;
	return true;
}

static uint64_t parse_count(const char *flag, const char *text, uint64_t most)
{
	const char *rest = text;
	uint64_t count;

	if (!scan_count(&rest, most, &count) || *rest || !count)
		mv_tool_refuse("%s takes a number from 1 to %" PRIu64 ", not \"%s\"", flag, most,
			       text);
	return count;
}

static uint64_t parse_seconds(const char *flag, const char *text)
{
	char *end;
	double seconds = strtod(text, &end);

	if (*end || !(seconds >= 0.001 && seconds <= SECONDS_MAX))
		mv_tool_refuse("%s takes seconds from 0.001 to %.0f, not \"%s\"", flag, SECONDS_MAX,
			       text);
	return (uint64_t)(seconds * MV_SECOND);
}

static void parse_cpus(struct mv_options *options, const char *text)
{
	const char *rest = text;
	bool good = scan_count(&rest, CPU_SETSIZE - 1, &options->cpu[0]);

	if (good && *rest == ',') {
		rest++;
		good = scan_count(&rest, CPU_SETSIZE - 1, &options->cpu[1]);
	}
	if (!good || *rest)
		mv_tool_refuse("--cpu takes N or N,M, each below %d, not \"%s\"", CPU_SETSIZE,
			       text);
}

static void add_row(struct mv_options *options, const struct mv_test *test, uint64_t number)
{
	struct mv_row row = {test, number, 1, 0};

	if (options->rows == MV_ROWS_MAX)
		mv_tool_refuse("a run has at most %d rows", MV_ROWS_MAX);
	if (test->parameter == MV_PARAMETER_DEPTH)
		row = (struct mv_row){test, sizeof(uint64_t), 1, number};
	if (test->windowed)
		row.window =
			mv_max(1, mv_min(options->window, WINDOW_BYTES_MAX / mv_max(number, 1)));
	options->row[options->rows++] = row;
	options->needs.caps |= test->caps;
	options->needs.receives = mv_max(options->needs.receives, row.window + row.depth);
}

static void add_rows(struct mv_options *options, const struct mv_test *test, const char *list)
{
	const uint64_t most = test->parameter == MV_PARAMETER_DEPTH ? MV_DEPTH_MAX : MV_SIZE_MAX;
	const char *rest = list;

	do {
		uint64_t first = 0, last;
		bool good = scan_count(&rest, most, &first);

		last = first;
		if (good && *rest == '-') {
			rest++;
			good = scan_count(&rest, most, &last);
		}
		if (!good || last < first || (*rest && *rest != ','))
			mv_tool_refuse("%s takes numbers up to %" PRIu64
				       ", as in 8,64K or 8-1M, not \"%s\"",
				       test->name, most, list);
		for (uint64_t number = first; number <= last; number = mv_max(2 * number, 1))
			add_row(options, test, number);
	} while (*rest++);
}

static void add_test(struct mv_options *options, const char *word)
{
	const size_t length = strcspn(word, ":");
	const struct mv_test *test = mv_tests;

	if (!strcmp(word, "all")) {
		for (; test->name; test++)
			add_rows(options, test, test->defaults);
		return;
	}
	while (test->name &&
	       (strlen(test->name) != length || memcmp(test->name, word, length) != 0))
		test++;
	if (!test->name)
		mv_tool_refuse("there is no test \"%s\"; --help lists them", word);
	if (word[length] && test->parameter == MV_PARAMETER_NONE)
		mv_tool_refuse("%s takes no size", test->name);
	add_rows(options, test, word[length] ? word + length + 1 : test->defaults);
}

/* Returns whether it is one of those that the connecting side chooses for both. */
static bool take_shared_option(struct mv_options *options, int option)
{
	struct mv_needs *needs = &options->needs;

	switch (option) {
	case 'p':
		if (!*optarg || strlen(optarg) >= sizeof(needs->provider))
			mv_tool_refuse("--provider takes a name of 1 to %zu bytes",
				       sizeof(needs->provider) - 1);
		snprintf(needs->provider, sizeof(needs->provider), "%s", optarg);
		return true;
	case 'w':
		options->window = parse_count("--window", optarg, MV_WINDOW_MAX);
		return true;
	case 't':
		options->time = parse_seconds("--time", optarg);
		return true;
	case 'n':
		options->rounds = parse_count("--rounds", optarg, UINT64_C(1) << 40);
		return true;
	case 'C':
		return options->check = true;
	case 'S':
		return needs->threads = true;
	case 'J':
		return options->json = true;
	case 'c':
		options->connect = optarg;
		return true;
	default:
		return false;
	}
}

static void take_own_option(struct mv_options *options, int option)
{
	if (option == 'l')
		options->listen = optarg;
	else if (option == 'd')
		options->domain = optarg;
	else if (option == 'P')
		parse_cpus(options, optarg);
	else
		options->timeout = parse_seconds("--timeout", optarg);
}

void mv_options_parse(struct mv_options *options, int count, char **arguments)
{
	static const struct option table[] = {
		{"listen", required_argument, NULL, 'l'},
		{"connect", required_argument, NULL, 'c'},
		{"provider", required_argument, NULL, 'p'},
		{"domain", required_argument, NULL, 'd'},
		{"window", required_argument, NULL, 'w'},
		{"time", required_argument, NULL, 't'},
		{"rounds", required_argument, NULL, 'n'},
		{"check", no_argument, NULL, 'C'},
		{"threads", no_argument, NULL, 'S'},
		{"cpu", required_argument, NULL, 'P'},
		{"timeout", required_argument, NULL, 'T'},
		{"json", no_argument, NULL, 'J'},
		MV_TOOL_OPTIONS,
	};
	static const char *const usual[] = {"latency", "rate", "bandwidth", "two-way"};
	bool chooses = false;
	int option;

	*options = (struct mv_options){.needs.provider = "mpiverbs",
				       .cpu = {MV_ANY_CPU, MV_ANY_CPU},
				       .window = 64,
				       .time = MV_SECOND / 4,
				       .timeout = 60 * MV_SECOND};
	while ((option = mv_tool_option(count, arguments, "l:c:p:d:w:t:n:hV", table)) != -1) {
		if (take_shared_option(options, option))
			chooses = true;
		else
			take_own_option(options, option);
	}
	if (options->listen && (chooses || optind < count))
		mv_tool_refuse("the side that connects chooses the tests and how they run");
	for (size_t i = 0; optind == count && i < MV_COUNT(usual); i++)
		add_test(options, usual[i]);
	for (int i = optind; i < count; i++)
		add_test(options, arguments[i]);
}
