/* cmocka with the headers that it needs first, seeded draws, and help with threads and children. */
#ifndef MV_TEST_UNIT_H
#define MV_TEST_UNIT_H

#include <dirent.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/common.h"

#include <cmocka.h>

#ifdef __clang_analyzer__
/* cmocka does not declare that a failed assertion leaves the case. */
#undef assert_true
#define assert_true(condition) ((condition) ? (void)0 : abort())
#undef assert_non_null
#define assert_non_null assert_true
#undef skip
#define skip abort
#endif

/* A deadlock ends the program with SIGALRM after this many seconds. */
#define WATCHDOG 100

[[maybe_unused]] static thread_local uint64_t seed;

static inline uint64_t draw(uint64_t bound)
{
	seed = seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (seed >> 33) % bound;
}

/* cmocka reads the format of its output from the environment, each time that it prints. */
static inline void clear_environment(void)
{
	const char *format = getenv("CMOCKA_MESSAGE_OUTPUT");

	clearenv();
	if (format)
		setenv("CMOCKA_MESSAGE_OUTPUT", format, 1);
}

/* An assertion that fails in the thread ends the program. */
static inline pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
	return thread;
}

/* The child dies at a failed assertion, rather than go on to the remaining cases. */
static inline pid_t start_child(void *(*body)(void *), void *argument)
{
	pid_t child = fork();

	assert_true(child >= 0);
	if (child)
		return child;
	alarm(WATCHDOG);
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	body(argument);
	_exit(0);
}

static inline void finish_child(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

/* Includes a few of its own, so only differences mean anything. */
static inline size_t count_descriptors(void)
{
	struct dirent **entries;
	int count = scandir("/proc/self/fd", &entries, NULL, NULL);

	assert_true(count > 0);
	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	return count;
}

#endif
