/*
 * Shared-memory links with no protocol above them: pair.c takes the events. The test holds the
 * engine's lock, but for a moment in each step, and moves the links' clock on by itself.
 */
#ifndef MV_TEST_SHM_PAIR_H
#define MV_TEST_SHM_PAIR_H

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "link/link.h"
#include "link/shm/state.h"

#include <cmocka.h>

struct side {
	struct mv_link link;
	uint64_t sent, received; /* records, whose bytes follow from their numbers */
	unsigned damaged, writable, failures;
	int error; /* of the last failure */
	char text[512];
};

extern struct side left, right, third;
extern struct mv_engine engine;

int set_up(void **state);
int tear_down(void **state);
#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* Lets the service thread in, then runs each open link's progress and timers. */
void step(void);
void skip_time(uint64_t time);

#define STEPS_MAX 100000
#define STEP_UNTIL(condition)                                   \
	for (unsigned steps = 0; !(condition); steps++, step()) \
	assert_true(steps < STEPS_MAX)

struct mv_channel *call(struct side *from, const struct mv_name *name);
/* NULL if there is none. */
struct mv_channel *channel_to(struct side *from, const struct side *to);
/* Returns once both ends are ready. */
struct mv_channel *join(struct side *from, struct side *to);

/* Sends the side's next record. False if there is no room. */
bool send_record(struct mv_channel *channel, size_t length);

/* Waits for the side's one failure. */
void expect_failure(struct side *side, int error, const char *words);

/* Runs `body` in a child with links of its own, where no assertion may be used. */
pid_t start_child(bool (*body)(const struct mv_name *parent), const struct side *parent);
/* Steps until the child has exited, and requires that its body returned true. */
void expect_child(pid_t child);

uint64_t next_random(void);

#endif
