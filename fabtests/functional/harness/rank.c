/* The life of a rank: its environment, its verdict, and its line to the other ranks. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "bed.h"
#include "launch.h"

struct rank self;

/* Processes that have no warden leave their last words here. */
static struct testament unread;
static struct testament *testament = &unread;
static int hub_channel;
static pid_t rank_process;

/* Only the first thread or child to get here speaks. Any other gives it time to. */
[[noreturn]] static void decide(enum verdict verdict, const char *text)
{
	if (atomic_exchange(&testament->decided, true)) {
		sleep(1);
		_exit(1);
	}
	testament->result.verdict = verdict;
	snprintf(testament->result.text, TEXT_SIZE, "%s", text);
	for (char *end = testament->result.text; (end = strchr(end, '\n'));)
		*end = '|';
	if (testament == &unread)
		fprintf(stderr, "mpiverbs-test: %s\n", text);
	_exit(1);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char text[TEXT_SIZE];
	int used = snprintf(text, sizeof(text), "%s:%d: ", basename(file), line);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, sizeof(text) - used, format, arguments);
	va_end(arguments);
	decide(FAILED, text);
}

void skip(const char *format, ...)
{
	char text[TEXT_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	decide(SKIPPED, text);
}

void note(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(testament->note, sizeof(testament->note), format, arguments);
	va_end(arguments);
}

void mark(const char *file, int line)
{
	if (strstr(file, "harness/"))
		return;
	atomic_store_explicit(&testament->file, file, memory_order_relaxed);
	atomic_store_explicit(&testament->line, line, memory_order_relaxed);
}

/* Small negative numbers are FI codes. */
static const char *number_text(int64_t number, char text[80])
{
	if (number < 0 && number > -FI_ERRNO_MAX)
		snprintf(text, 80, "%" PRId64 " (%s)", number, fi_strerror((int)-number));
	else
		snprintf(text, 80, number < 0 || number >> 32 ? "%#" PRIx64 : "%" PRId64, number);
	return text;
}

void check_equal(const char *file, int line, const char *text, int64_t got, int64_t wanted)
{
	char first[80], second[80];

	if (got != wanted)
		fail_at(file, line, "%s is %s, not %s", text, number_text(got, first),
			number_text(wanted, second));
}

void check_text(const char *file, int line, const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_at(file, line, "'%s' is missing from '%.600s'", part, text);
}

void gather(const void *mine, void *all, size_t size, void (*idle)(void *), void *argument)
{
	struct pollfd answer = {.fd = hub_channel, .events = POLLIN};
	struct frame frame;

	SYSTEM(channel_send(hub_channel, FRAME_GATHER, mine, size));
	while (idle && poll(&answer, 1, 0) <= 0)
		idle(argument);
	/* A hub that hangs up is stopping the test, and the warden is about to kill us. */
	while (!channel_read(hub_channel, &frame, sizeof(frame)))
		pause();
	EQUAL(frame.size, size * self.ranks);
	SYSTEM(channel_read(hub_channel, all, frame.size));
}

void rank_die(void)
{
	if (getpid() == rank_process)
		testament->dying = true;
	for (;;)
		raise(SIGKILL);
}

void rank_detach(int rank, int ranks)
{
	testament = &unread;
	self.rank = rank;
	self.ranks = ranks;
}

static void apply_settings(const char *settings)
{
	char text[TEXT_SIZE], *rest = text;

	snprintf(text, sizeof(text), "%s", settings);
	for (char *value; (value = strsep(&rest, " "));) {
		const char *name = strsep(&value, "=");

		SYSTEM(value && !setenv(name, value, 1));
	}
}

void job_set_id(const char *id)
{
	/* The tests may themselves run in a job. */
	static const char *const variables[] = {
		"MPIVERBS_JOB_KEY", "MPI_LOCALRANKID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
		"FLUX_JOB_ID",	    "PALS_APID",       "PMI_JOBID",	 "SLURM_JOB_ID"};

	for (size_t i = 0; i < COUNT(variables); i++)
		SYSTEM(!unsetenv(variables[i]));
	SYSTEM(!id || !setenv("PMIX_NAMESPACE", id, 1));
}

void rank_run(const struct order *order, int channel, struct testament *shared)
{
	const struct test *test = test_at(order->test);
	char job[48];

	testament = shared;
	hub_channel = channel;
	rank_process = getpid();
	self = (struct rank){order->rank,  test->ranks,	     test->variant,   order->seed,
			     order->full,  order->two_nodes, order->deadline, order->rails,
			     order->verbs, order->no_ip};
	/* Libraries that libfabric links catch fatal signals, and would hide a crash. */
	for (int number = 1; number < SIGRTMIN; number++)
		signal(number, SIG_DFL);
	SYSTEM(dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
	model_place(self.rank % 2);
	/* As under a launcher: the ranks of a job use RDMA with each other, and share an XRC
	 * domain. */
	snprintf(job, sizeof(job), "mpiverbs-test-%d-%d", order->job,
		 order->separate_jobs ? self.rank : 0);
	job_set_id(job);
	if (test->settings)
		apply_settings(test->settings);
	test->run();
	note("exiting");
	exit(0);
}
