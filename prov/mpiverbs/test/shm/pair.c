#include "pair.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/service.h"
#include "base/settings.h"

struct side left, right, third;
struct mv_engine engine;

static struct side *const sides[] = {&left, &right, &third};
static uint64_t skipped, seed;

uint64_t next_random(void)
{
	seed++;
	return mv_digest(&seed, sizeof(seed)) >> 16;
}

static struct side *side_of(const struct mv_channel *channel)
{
	return mv_container_of(channel->link, struct side, link);
}

static uint8_t byte_of(uint64_t number, size_t index)
{
	return (uint8_t)(number * 31 + index % 251);
}

bool send_record(struct mv_channel *channel, size_t length)
{
	struct mv_record *record = mv_channel_reserve(channel, length, false);
	uint64_t number = side_of(channel)->sent;

	if (!record)
		return false;
	*record = (struct mv_record){.context = (uint16_t)number};
	for (size_t i = sizeof(*record); i < length; i++)
		((uint8_t *)record)[i] = byte_of(number, i);
	mv_channel_commit(channel, record, length);
	side_of(channel)->sent++;
	return true;
}

const char *mv_on_record(struct mv_channel *channel, const struct mv_record *record, size_t length)
{
	struct side *side = side_of(channel);
	bool sound = record->length == length && record->context == (uint16_t)side->received;

	for (size_t i = sizeof(*record); i < length; i++)
		sound &= ((const uint8_t *)record)[i] == byte_of(side->received, i);
	side->damaged += !sound;
	side->received++;
	return NULL;
}

void mv_on_writable(struct mv_channel *channel)
{
	side_of(channel)->writable++;
}

struct mv_failure_effect mv_on_failed(struct mv_channel *channel, int error, const char *text,
				      const struct mv_undelivered *undelivered)
{
	struct side *side = side_of(channel);

	side->failures++;
	side->error = error;
	snprintf(side->text, sizeof(side->text), "%s", text);
	return (struct mv_failure_effect){.lost_count = undelivered->sends};
}

int set_up(void **)
{
	static const struct mv_rails no_rails;

	skipped = seed = 0;
	if (mv_settings_read() || mv_engine_open(&engine, false))
		return -1;
	mv_engine_lock(&engine);
	for (size_t i = 0; i < MV_COUNT(sides); i++) {
		*sides[i] = (struct side){.link = {.engine = &engine, .rails = &no_rails}};
		if (mv_link_open(&sides[i]->link, NULL, NULL) || mv_link_start(&sides[i]->link))
			return -1;
	}
	return 0;
}

int tear_down(void **)
{
	for (size_t i = 0; i < MV_COUNT(sides); i++)
		mv_link_close(&sides[i]->link);
	mv_engine_unlock(&engine);
	mv_engine_close(&engine);
	return 0;
}

void step(void)
{
	mv_engine_unlock(&engine);
	mv_nap();
	mv_engine_lock(&engine);
	for (size_t i = 0; i < MV_COUNT(sides); i++) {
		mv_link_progress(&sides[i]->link);
		mv_link_tick(&sides[i]->link, mv_now() + skipped);
	}
}

void skip_time(uint64_t time)
{
	skipped += time;
	step();
}

struct mv_channel *call(struct side *from, const struct mv_name *name)
{
	struct mv_channel *channel = NULL;

	assert_int_equal(mv_link_connect(&from->link, name, &channel), 0);
	return channel;
}

struct mv_channel *channel_to(struct side *from, const struct side *to)
{
	return mv_channel_find(&from->link, to->link.name.token);
}

struct mv_channel *join(struct side *from, struct side *to)
{
	struct mv_channel *channel = call(from, &to->link.name);

	STEP_UNTIL(from->failures || channel->ready);
	assert_int_equal(from->failures, 0);
	assert_true(channel_to(to, from)->ready);
	return channel;
}

void expect_failure(struct side *side, int error, const char *words)
{
	STEP_UNTIL(side->failures);
	if (!strstr(side->text, words))
		fail_msg("\"%s\" lacks \"%s\"", side->text, words);
	assert_int_equal(side->error, error);
	assert_int_equal(side->failures, 1);
}

pid_t start_child(bool (*body)(const struct mv_name *parent), const struct side *parent)
{
	struct mv_name name = parent->link.name;
	pid_t child = fork();

	assert_true(child >= 0);
	if (!child)
		_exit(prctl(PR_SET_PDEATHSIG, SIGKILL) || set_up(NULL) || !body(&name));
	return child;
}

void expect_child(pid_t child)
{
	int status = -1;

	STEP_UNTIL(waitpid(child, &status, WNOHANG) == child);
	assert_int_equal(status, 0);
}
