/* Reads the options, starts the command with the driver preloaded, and serves it until it ends. */
#include <ftw.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "model.h"

#define STATUS_USAGE 2
#define STATUS_RULE_BROKEN 3

struct settings settings = {.seed = 1, .speedup = 1};
static char outer_folder[PATH_MAX];
static const char *counts_file;

static const struct profile default_profile = {.qp = 1 << 17,
					       .qp_wr = 32768,
					       .sge = MAX_SGE,
					       .inline_size = 828,
					       .cqe = (1 << 22) - 1,
					       .srq_wr = 32767,
					       .read_depth = 16,
					       .message = 1 << 30,
					       .xrc = true,
					       .in_order = true,
					       .wr_calls = true};
static const struct profile tiny_profile = {.qp = 1 << 17,
					    .qp_wr = 16,
					    .sge = 1,
					    .cqe = 255,
					    .srq_wr = 64,
					    .read_depth = 1,
					    .message = 1 << 20,
					    .xrc = true};

static const struct option options[] = {
	{"nodes", required_argument, NULL, 'n'},   {"rails", required_argument, NULL, 'r'},
	{"profile", required_argument, NULL, 'P'}, {"limit", required_argument, NULL, 'l'},
	{"link", required_argument, NULL, 'k'},	   {"rate", required_argument, NULL, 'k'},
	{"delay", required_argument, NULL, 'k'},   {"port", required_argument, NULL, 'p'},
	{"fault", required_argument, NULL, 'f'},   {"seed", required_argument, NULL, 's'},
	{"speedup", required_argument, NULL, 'S'}, {"allow", required_argument, NULL, 'a'},
	{"counts", required_argument, NULL, 'c'},  {0},
};

/* Each kind of option is applied after those that it depends on, wherever it was written. */
static const char *const stages[] = {"nrPsSac", "lk", "p", "f"};

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("softhca: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	exit(STATUS_USAGE);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		die("out of memory");
	return memory;
}

bool parse_number(const char *text, uint64_t limit, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoul(text, &end, 10);
	return *text >= '0' && *text <= '9' && !*end && !errno && *number <= limit;
}

static uint64_t number_between(const char *name, const char *text, uint64_t least, uint64_t most)
{
	uint64_t number;

	if (!parse_number(text, most, &number) || number < least)
		die("%s must be a whole number from %lu to %lu, not '%s'", name, least, most, text);
	return number;
}

static void set_limits(char *list)
{
	struct profile *profile = &arena->profile;
	const struct {
		const char *name;
		uint32_t *value, least, most;
	} limits[] = {
		{"qp", &profile->qp, 1, 1 << 17},
		{"qp_wr", &profile->qp_wr, 1, 1 << 16},
		{"sge", &profile->sge, 1, MAX_SGE},
		{"inline", &profile->inline_size, 0, 1024},
		{"cqe", &profile->cqe, 1, 1 << 22},
		{"srq_wr", &profile->srq_wr, 1, 1 << 20},
		{"read_depth", &profile->read_depth, 1, 128},
		{"message", &profile->message, 4096, 1u << 31},
		{"xrc", &profile->xrc, 0, 1},
		{"in_order", &profile->in_order, 0, 1},
		{"wr_calls", &profile->wr_calls, 0, 1},
	};

	for (char *value; (value = strsep(&list, ","));) {
		const char *name = strsep(&value, "=");
		size_t i = 0;

		while (i < COUNT(limits) && strcmp(name, limits[i].name) != 0)
			i++;
		if (i == COUNT(limits) || !value)
			die("--limit has no '%s=VALUE'", name);
		*limits[i].value = number_between(name, value, limits[i].least, limits[i].most);
	}
}

static void configure(struct place place, const char *key, const char *value)
{
	each_port(port, place)
		if (!value || !port_configure(port, key, value))
			die("a port cannot have %s=%s", key, value ? value : "");
}

static void configure_ports(char *list)
{
	const char *where = strsep(&list, ",");
	struct place place;

	if (!place_parse(where, &place))
		die("--port starts with NODE:RAIL of this cluster, not '%s'", where);
	for (char *value; (value = strsep(&list, ","));) {
		const char *key = strsep(&value, "=");

		configure(place, key, value);
	}
}

static void allow_rules(char *list)
{
	for (char *name; (name = strsep(&list, ","));) {
		if (rule_by_name(name) < 0)
			die("there is no rule '%s'", name);
		settings.allowed[rule_by_name(name)] = true;
	}
}

static void apply_faults(const char *list)
{
	if (list && !faults_apply(list, 0, stderr))
		exit(STATUS_USAGE);
}

static void apply(const struct option *option, char *value)
{
	switch (option->val) {
	case 'n':
		arena->nodes = number_between("--nodes", value, 1, MAX_NODES);
		break;
	case 'r':
		arena->rails = number_between("--rails", value, 1, MAX_RAILS);
		break;
	case 'P':
		if (strcmp(value, "tiny") != 0 && strcmp(value, "default") != 0)
			die("--profile is default or tiny, not '%s'", value);
		arena->profile = *value == 't' ? tiny_profile : default_profile;
		break;
	case 's':
		settings.seed = number_between("--seed", value, 0, UINT64_MAX);
		break;
	case 'S':
		settings.speedup = number_between("--speedup", value, 1, 1000000);
		break;
	case 'a':
		allow_rules(value);
		break;
	case 'c':
		counts_file = value;
		break;
	case 'l':
		set_limits(value);
		break;
	case 'k':
		configure(EVERYWHERE, option->name, value);
		break;
	case 'p':
		configure_ports(value);
		break;
	default:
		apply_faults(value);
	}
}

static void read_options(int count, char **words)
{
	arena->nodes = 2;
	arena->rails = 1;
	arena->profile = default_profile;
	for (size_t stage = 0; stage < COUNT(stages); stage++) {
		optind = 0;
		for (int key, index;
		     (key = getopt_long(count, words, "+", options, &index)) != -1;) {
			if (key == '?')
				exit(STATUS_USAGE);
			if (strchr(stages[stage], key))
				apply(&options[index], optarg);
		}
		if (!stage)
			ports_start();
	}
	apply_faults(getenv("SOFTHCA_FAULTS"));
	if (optind == count)
		die("there is no command to run");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static void remove_folder(void)
{
	nftw(outer_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void make_folder(void)
{
	const char *parent = getenv("TMPDIR");

	snprintf(outer_folder, sizeof(outer_folder), "%s/softhca.XXXXXX",
		 parent && *parent == '/' ? parent : "/tmp");
	if (!mkdtemp(outer_folder))
		die("cannot make %s: %m", outer_folder);
	atexit(remove_folder);
	if ((size_t)snprintf(settings.folder, sizeof(settings.folder), "%s/XXXXXX", outer_folder) >=
	    sizeof(settings.folder))
		die("TMPDIR is too long for a socket's name");
	if (!mkdtemp(settings.folder) || chmod(outer_folder, 0711) || chmod(settings.folder, 0755))
		die("cannot make %s: %m", settings.folder);
}

static void set_environment(void)
{
	const char *earlier = getenv("LD_PRELOAD");
	char *self = realpath("/proc/self/exe", NULL), *preload, nodes[16];

	if (!self || asprintf(&preload, "%s%s%.*s.libs/libsofthca.so", earlier ? earlier : "",
			      earlier ? ":" : "", (int)(basename(self) - self), self) < 0)
		die("cannot find this program: %m");
	snprintf(nodes, sizeof(nodes), "%u", arena->nodes);
	setenv("LD_PRELOAD", preload, true);
	setenv("SOFTHCA_FOLDER", settings.folder, true);
	setenv("SOFTHCA_NODES", nodes, true);
	setenv("SOFTHCA", self, true);
	free(preload);
	free(self);
}

static pid_t start_command(char **words, const sigset_t *mask)
{
	pid_t command = fork();

	if (command < 0)
		die("cannot fork: %m");
	if (command)
		return command;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, mask, NULL);
	execvp(words[0], words);
	fprintf(stderr, "softhca: cannot run %s: %m\n", words[0]);
	_exit(127);
}

/* These are for the model alone, so they follow the fork. */
static void tune_process(void)
{
	/* A short slice lets a waking task preempt one that spins. Older kernels ignore it. */
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} schedule = {.size = sizeof(schedule),
		      .nice = getpriority(PRIO_PROCESS, 0),
		      .runtime = 100 * MICROSECOND};
	struct rlimit files;

	syscall(SYS_sched_setattr, 0, &schedule, 0);
	prctl(PR_SET_TIMERSLACK, MICROSECOND);
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	signal(SIGPIPE, SIG_IGN);
	umask(022);
}

static int serve_command(char **words)
{
	static const int taken[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT};
	sigset_t mask, earlier;
	int signals;
	pid_t command;

	sigemptyset(&mask);
	for (size_t i = 0; i < COUNT(taken); i++)
		sigaddset(&mask, taken[i]);
	sigprocmask(SIG_BLOCK, &mask, &earlier);
	signals = signalfd(-1, &mask, SFD_CLOEXEC);
	if (signals < 0)
		die("signalfd: %m");
	/* Under Yama we may reach only our descendants' memory, so orphans must stay ours. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	make_folder();
	server_start();
	set_environment();
	command = start_command(words, &earlier);
	tune_process();
	return server_run(command, signals);
}

static int control(int count, char **words)
{
	for (int i = 0; i < count; i++) {
		char *output;
		int error = softhca_control(words[i], &output);

		if (!output)
			die("no model answers (%s): run this under softhca/run", strerror(error));
		fputs(output, error ? stderr : stdout);
		free(output);
		if (error)
			return STATUS_USAGE;
	}
	return 0;
}

int main(int count, char **words)
{
	FILE *counts = NULL;
	int status;

	if (count < 2)
		die("give 'counts' or faults; softhca/run starts a model");
	if (strcmp(words[1], "run") != 0)
		return control(count - 1, words + 1);
	arena_start();
	clock_update();
	words[1] = "softhca";
	read_options(count - 1, words + 1);
	if (counts_file && !(counts = fopen(counts_file, "we")))
		die("cannot write %s: %m", counts_file);
	status = serve_command(words + 1 + optind);
	if (counts) {
		counts_print(counts, NULL);
		if (fclose(counts))
			die("cannot write %s: %m", counts_file);
	}
	if (status)
		return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	if (!rules_unforgiven())
		return 0;
	fprintf(stderr, "softhca: rules were broken %lu times\n", rules_unforgiven());
	return STATUS_RULE_BROKEN;
}
