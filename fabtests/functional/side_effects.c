/* The provider leaves the program's signals alone, and is not upset by them. */
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "harness/endpoint.h"

struct signals {
	struct sigaction actions[NSIG];
	sigset_t mask;
};

static volatile sig_atomic_t caught;

static void count_signal(int number)
{
	(void)number;
	caught++;
}

/* Without SA_RESTART, so that system calls are interrupted. */
static void catch_signal(int number)
{
	SYSTEM(!sigaction(number, &(struct sigaction){.sa_handler = count_signal}, NULL));
}

static void read_signals(struct signals *signals)
{
	memset(signals, 0, sizeof(*signals));
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &signals->actions[number]);
	OK(pthread_sigmask(SIG_BLOCK, NULL, &signals->mask));
}

static void expect_unchanged(const struct signals *before, const char *when)
{
	struct signals now;

	read_signals(&now);
	for (int number = 1; number < NSIG; number++) {
		note("signal %d, %s", number, when);
		CHECK(now.actions[number].sa_handler == before->actions[number].sa_handler);
		EQUAL(now.actions[number].sa_flags, before->actions[number].sa_flags);
		EQUAL(sigismember(&now.mask, number), sigismember(&before->mask, number));
	}
}

static void block(int number)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, number);
	OK(pthread_sigmask(SIG_BLOCK, &set, NULL));
}

/* A signal that the program blocks stays pending, unless a thread of the provider takes it. */
static void expect_threads_deaf(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGUSR1, SIGALRM, SIGCHLD, SIGPIPE};
	sigset_t pending;

	for (size_t i = 0; i < COUNT(numbers); i++) {
		catch_signal(numbers[i]);
		block(numbers[i]);
		SYSTEM(!kill(getpid(), numbers[i]));
	}
	sleep_us(50000);
	EQUAL(caught, 0);
	SYSTEM(!sigpending(&pending));
	for (size_t i = 0; i < COUNT(numbers); i++)
		CHECK(sigismember(&pending, numbers[i]));
}

static void handlers_and_masks(void)
{
	struct signals before;

	catch_signal(SIGTERM);
	block(SIGUSR2);
	read_signals(&before);

	struct endpoint *endpoint = START();

	expect_unchanged(&before, "after opening");
	EXERCISE(endpoint);
	expect_unchanged(&before, "after transfers");
	expect_threads_deaf();
	read_signals(&before);
	FINISH(endpoint);
	expect_unchanged(&before, "after closing");
}
TEST("side-effects/handlers-and-masks", handlers_and_masks);

/* As under a sampling profiler, from the first connect to the close. */
static void interrupted(void)
{
	const struct itimerval often = {{.tv_usec = 1000}, {.tv_usec = 1000}};
	struct endpoint *endpoint = START();

	catch_signal(SIGALRM);
	SYSTEM(!setitimer(ITIMER_REAL, &often, NULL));
	EXERCISE(endpoint);
	progress_for(endpoint, 10000);
	FINISH(endpoint);
	CHECK(caught > 0);
}
TEST("side-effects/interrupted", interrupted);
