/*
 * Declaring a test, and what each of its ranks can do without libfabric.
 *
 * A test is a function that every rank runs in a fresh process. It passes when all ranks return
 * or exit with 0. The first rank to fail, crash or skip decides the result and stops the others.
 */
#ifndef HARNESS_TEST_H
#define HARNESS_TEST_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(text, first) __attribute__((format(printf, text, first)))
#define MAX_RANKS 32

struct test {
	const char *name;
	void (*run)(void);
	int ranks;	      /* 0: two */
	int variant;	      /* for tests that share a function */
	int extra_deadlines;  /* a long test gets this many deadlines more */
	const char *settings; /* "NAME=value ..." for each rank's environment */
	bool shared_memory;   /* skipped on a bed whose ranks do not share memory */
	bool verbs;	      /* skipped on a bed whose ranks do not talk over verbs */
	bool two_nodes;	      /* skipped on a bed of one node */
	bool model;	      /* skipped unless the bed is softhca */
	bool full;	      /* skipped without --full */
	bool pid_namespaces;  /* each rank is process 1 of its own namespace */
	struct test *next;
};

void test_register(struct test *test);

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

/* TEST("topic/case", function, .ranks = 4); */
#define TEST(title, ...)                                                          \
	static struct test PASTE(test_, __LINE__);                                \
	__attribute__((constructor)) static void PASTE(register_, __LINE__)(void) \
	{                                                                         \
		test_register(&PASTE(test_, __LINE__));                           \
	}                                                                         \
	static struct test PASTE(test_, __LINE__) = {.name = title, .run = __VA_ARGS__}

/* This process. The seed is the same on all ranks. */
extern struct rank {
	int rank, ranks, variant;
	uint64_t seed;
	bool full;	/* --full was given: a test may be longer */
	bool two_nodes; /* odd and even ranks are on different nodes */
	int deadline;	/* seconds */
	int rails;	/* that --rail-command can cut */
	bool verbs;	/* ranks 0 and 1 talk over verbs */
	bool no_ip;	/* --no-ip was given */
} self;

[[noreturn]] void fail_at(const char *file, int line, const char *format, ...) PRINTF(3, 4);
[[noreturn]] void skip(const char *format, ...) PRINTF(1, 2);

/* Names the case in hand. It is shown with any failure, crash or missed deadline. */
void note(const char *format, ...) PRINTF(1, 2);

/* Records the test's line before a call that may fail or hang inside the harness. */
void mark(const char *file, int line);
#define AT(call) (mark(__FILE__, __LINE__), call)

void check_equal(const char *file, int line, const char *text, int64_t got, int64_t wanted);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define EQUAL(got, wanted) check_equal(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(wanted))
#define OK(call) check_equal(__FILE__, __LINE__, #call, AT(call), 0)
/* For conditions whose failure errno explains. */
#define SYSTEM(condition) ((condition) ? (void)0 : FAIL("%s: %m", #condition))

/*
 * Out of band: gives every rank each rank's `size` bytes. Ranks that have ended are not waited
 * for. Meanwhile it calls idle(argument), or sleeps if `idle` is NULL.
 */
void gather(const void *mine, void *all, size_t size, void (*idle)(void *), void *argument);

/* A barrier that makes no libfabric call. */
#define QUIET_BARRIER() AT(gather(NULL, NULL, 0, NULL, NULL))

/* Ends this process as a crash would, by SIGKILL. The test goes on without it. */
[[noreturn]] void rank_die(void);

/* Makes a rank's child one of a group of its own, whose failures do not decide the test. */
void rank_detach(int rank, int ranks);

/* Sets the launcher's job ID for endpoints that are opened later. NULL: there is no launcher. */
void job_set_id(const char *id);

/* data.c */

/* The next number below `bound` from the generator whose state is given. */
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Each id names an endless stream of bytes. These write and compare it from `offset` on. */
void pattern_fill(void *buffer, size_t length, uint64_t id, size_t offset);
void pattern_check(const void *buffer, size_t length, uint64_t id, size_t offset);

void poison_fill(void *buffer, size_t length);
void poison_check(const void *buffer, size_t length);

/* Poisoned memory between guards, which are checked when it is freed. */
void *guarded_allocate(size_t length);
void guarded_free(void *buffer, size_t length);

/* process.c */

void *allocate(size_t size);
void *map_pages(size_t length);
void *map_shared(size_t length); /* with children */
void sleep_us(uint64_t microseconds);
uint64_t now_us(void);

/* A number from /proc/self/status, such as "VmPin" (KiB) or "Threads". */
long process_status(const char *field);
/* Resident memory that is no file's, and bytes that malloc has given out. */
long resident_kib(void);
long heap_bytes(void);

long memory_available_kib(void);
int directory_entries(const char *path);

/* Raises the limit on descriptors, or skips the test. */
void descriptors_require(size_t count);

/* Covers `path` with an empty tmpfs for this rank alone. Skips the test if that is not allowed. */
void mount_private(const char *path, const char *options);

/* fork(), for a child that dies with this rank. */
pid_t child_start(void);
void child_expect_success(pid_t child);

/* Runs `life` in a child that stands in for this rank, until it returns or calls rank_die. */
void incarnate(void (*life)(void));

/* Stops this rank from one barrier to the next. A child stands in, then sends the signal. */
void stop_between_barriers(int then);

/* Collects standard error between the two calls. The text lasts until the next capture. */
void capture_start(void);
const char *capture_stop(void);

/* The lines of `text` that hold `part`. */
int count_lines(const char *text, const char *part);

void check_text(const char *file, int line, const char *text, const char *part);
#define CONTAINS(text, part) check_text(__FILE__, __LINE__, text, part)

#endif
