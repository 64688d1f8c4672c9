#include "perf/test.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/tool.h"

enum tag {
	TAG_DATA,
	TAG_SIGNAL,
	TAG_FIRST_PARKED,
};

/* Differs with the round, the place and the side that wrote it. */
static uint64_t pattern_word(const struct mv_trial *trial, bool by_leader, size_t offset)
{
	uint64_t word = (trial->serial << 40 ^ offset << 1 ^ by_leader) * MV_GOLDEN_RATIO;

	return htole64(word ^ word >> 32);
}

static size_t window_bytes(const struct mv_trial *trial)
{
	return trial->size * trial->window;
}

static void fill(const struct mv_trial *trial, uint8_t *buffer)
{
	const size_t bytes = window_bytes(trial);

	for (size_t offset = 0; offset < bytes; offset += sizeof(uint64_t)) {
		uint64_t word = pattern_word(trial, trial->leads, offset);

		memcpy(buffer + offset, &word, mv_min(sizeof(word), bytes - offset));
	}
}

static void verify(const struct mv_trial *trial)
{
	const size_t bytes = window_bytes(trial);

	for (size_t offset = 0; offset < bytes; offset += sizeof(uint64_t)) {
		uint64_t word = pattern_word(trial, !trial->leads, offset);

		if (memcmp(trial->in + offset, &word, mv_min(sizeof(word), bytes - offset)) != 0)
			mv_tool_fail("wrong data in %s: near byte %zu of a message of %zu",
				     trial->test->name, offset % trial->size, trial->size);
	}
}

MV_INLINE void begin_round(struct mv_trial *trial, uint8_t *source)
{
	if (!trial->checks)
		return;
	trial->serial++;
	if (source)
		fill(trial, source);
}

MV_INLINE void await_data(struct mv_trial *trial)
{
	mv_fabric_wait(trial->fabric);
	if (trial->checks)
		verify(trial);
}

static void send_window(struct mv_trial *trial)
{
	for (size_t i = 0; i < trial->window; i++)
		mv_fabric_send(trial->fabric, trial->out + i * trial->size, trial->size, TAG_DATA);
}

static void receive_window(struct mv_trial *trial)
{
	for (size_t i = 0; i < trial->window; i++)
		mv_fabric_receive(trial->fabric, trial->in + i * trial->size, trial->size,
				  TAG_DATA);
}

/* An empty message from one side, which the other waits for. */
static void signal_from(struct mv_trial *trial, bool leader)
{
	if (trial->leads == leader)
		mv_fabric_send(trial->fabric, NULL, 0, TAG_SIGNAL);
	else
		mv_fabric_receive(trial->fabric, NULL, 0, TAG_SIGNAL);
	mv_fabric_wait(trial->fabric);
}

static void meet(struct mv_trial *trial)
{
	signal_from(trial, true);
	signal_from(trial, false);
}

static void ping_pong(struct mv_trial *trial, uint64_t rounds)
{
	while (rounds--) {
		begin_round(trial, trial->out);
		if (trial->leads)
			send_window(trial);
		receive_window(trial);
		await_data(trial);
		if (!trial->leads) {
			send_window(trial);
			mv_fabric_wait(trial->fabric);
		}
	}
}

static void stream(struct mv_trial *trial, uint64_t rounds)
{
	while (rounds--) {
		begin_round(trial, trial->leads ? trial->out : NULL);
		if (trial->leads) {
			send_window(trial);
		} else {
			receive_window(trial);
			await_data(trial);
		}
		signal_from(trial, false);
	}
}

static void two_way(struct mv_trial *trial, uint64_t rounds)
{
	while (rounds--) {
		begin_round(trial, trial->out);
		receive_window(trial);
		send_window(trial);
		await_data(trial);
	}
}

static struct mv_remote remote_place(const struct mv_trial *trial, size_t index)
{
	return (struct mv_remote){trial->remote.address + index * trial->size, trial->remote.key};
}

/* The follower takes part only in a checked round. Otherwise it polls, waiting for the end. */
static void put(struct mv_trial *trial, uint64_t rounds)
{
	while ((trial->leads || trial->checks) && rounds--) {
		begin_round(trial, trial->leads ? trial->out : NULL);
		for (size_t i = 0; trial->leads && i < trial->window; i++)
			mv_fabric_put(trial->fabric, trial->out + i * trial->size, trial->size,
				      remote_place(trial, i));
		mv_fabric_wait(trial->fabric);
		if (!trial->checks)
			continue;
		signal_from(trial, true);
		if (!trial->leads)
			verify(trial);
		signal_from(trial, false);
	}
}

static void get(struct mv_trial *trial, uint64_t rounds)
{
	while ((trial->leads || trial->checks) && rounds--) {
		begin_round(trial, trial->leads ? NULL : trial->in);
		if (trial->checks)
			signal_from(trial, false);
		if (trial->leads) {
			for (size_t i = 0; i < trial->window; i++)
				mv_fabric_get(trial->fabric, trial->in + i * trial->size,
					      trial->size, remote_place(trial, i));
			await_data(trial);
		}
		if (trial->checks)
			signal_from(trial, true);
	}
}

static void require_sum(const struct mv_trial *trial, uint64_t sum)
{
	if (sum != trial->serial)
		mv_tool_fail("wrong data in fetch-add: %" PRIu64 " after %" PRIu64 " additions",
			     sum, trial->serial);
}

static void fetch_add(struct mv_trial *trial, uint64_t rounds)
{
	if (!trial->leads) {
		trial->serial += rounds;
		return;
	}
	for (; rounds--; trial->serial++) {
		mv_fabric_fetch_add(trial->fabric, (uint64_t *)trial->in, trial->remote);
		mv_fabric_wait(trial->fabric);
		require_sum(trial, *(uint64_t *)trial->in);
	}
}

static void check_total(struct mv_trial *trial)
{
	if (!trial->leads)
		require_sum(trial, *(uint64_t *)trial->in);
}

static void park_receives(struct mv_trial *trial)
{
	trial->parked = calloc(trial->depth + 1, sizeof(*trial->parked));
	if (!trial->parked)
		mv_tool_fail("out of memory");
	for (size_t i = 0; i < trial->depth; i++)
		mv_fabric_park(trial->fabric, TAG_FIRST_PARKED + i, &trial->parked[i]);
}

static void send_to_parked(struct mv_trial *trial)
{
	for (size_t i = 0; i < trial->depth; i++)
		mv_fabric_send(trial->fabric, NULL, 0, TAG_FIRST_PARKED + i);
}

/* One side at a time, so that no completion comes before its side expects it. */
static void satisfy_receives(struct mv_trial *trial)
{
	for (int turn = 0; turn < 2; turn++) {
		if (trial->leads == turn) {
			signal_from(trial, !turn);
			send_to_parked(trial);
		} else {
			trial->fabric->pending += trial->depth;
			signal_from(trial, !turn);
		}
	}
}

static void take_unexpected(struct mv_trial *trial)
{
	trial->fabric->pending += trial->depth;
	park_receives(trial);
	mv_fabric_wait(trial->fabric);
}

const struct mv_test mv_tests[] = {
	{"latency", "8,1K,64K", MV_PARAMETER_SIZE, 0, false, 2, ping_pong, NULL, NULL},
	{"rate", "8,256", MV_PARAMETER_SIZE, 0, true, 1, stream, NULL, NULL},
	{"bandwidth", "4K,64K,4M", MV_PARAMETER_SIZE, 0, true, 1, stream, NULL, NULL},
	{"two-way", "64K,4M", MV_PARAMETER_SIZE, 0, true, 2, two_way, NULL, NULL},
	{"put", "8,64K", MV_PARAMETER_SIZE, FI_RMA, false, 1, put, NULL, NULL},
	{"get", "8,64K", MV_PARAMETER_SIZE, FI_RMA, false, 1, get, NULL, NULL},
	{"put-stream", "8,1M", MV_PARAMETER_SIZE, FI_RMA, true, 1, put, NULL, NULL},
	{"get-stream", "8,1M", MV_PARAMETER_SIZE, FI_RMA, true, 1, get, NULL, NULL},
	{"fetch-add", "8", MV_PARAMETER_NONE, FI_ATOMIC, false, 1, fetch_add, NULL, check_total},
	{"posted", "1000", MV_PARAMETER_DEPTH, 0, false, 2, ping_pong, park_receives,
	 satisfy_receives},
	{"unexpected", "1000", MV_PARAMETER_DEPTH, 0, false, 2, ping_pong, send_to_parked,
	 take_unexpected},
	{0},
};

static size_t mapped_bytes(const struct mv_trial *trial)
{
	return mv_max(window_bytes(trial), 1);
}

static uint8_t *map_buffer(const struct mv_trial *trial)
{
	void *buffer = mmap(NULL, mapped_bytes(trial), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (buffer == MAP_FAILED)
		mv_tool_fail("cannot allocate %zu bytes: %s", mapped_bytes(trial), strerror(errno));
	return buffer;
}

static void share_target(struct mv_trial *trial)
{
	struct mv_fabric *fabric = trial->fabric;
	uint64_t words[2];

	if (trial->leads) {
		mv_fabric_listen(fabric, words, MV_COUNT(words));
		trial->remote = (struct mv_remote){words[0], words[1]};
		return;
	}
	trial->region = mv_fabric_expose(fabric, trial->in, mapped_bytes(trial), &trial->remote);
	words[0] = trial->remote.address;
	words[1] = trial->remote.key;
	mv_control_put(&fabric->control, words, MV_COUNT(words));
}

void mv_trial_begin(struct mv_trial *trial)
{
	const size_t most = trial->fabric->info->ep_attr->max_msg_size;

	if (trial->size > most)
		mv_tool_fail("the provider's largest message is %zu bytes", most);
	trial->out = map_buffer(trial);
	trial->in = map_buffer(trial);
	if (trial->test->caps)
		share_target(trial);
	if (trial->test->prepare)
		trial->test->prepare(trial);
}

uint64_t mv_trial_run(struct mv_trial *trial, uint64_t rounds)
{
	uint64_t start, time;

	meet(trial);
	start = mv_now();
	trial->test->run(trial, rounds);
	time = mv_now() - start;
	meet(trial);
	return time;
}

void mv_trial_end(struct mv_trial *trial)
{
	if (trial->test->finish)
		trial->test->finish(trial);
	meet(trial);
	if (trial->region && fi_close(&trial->region->fid))
		mv_tool_fail("the provider cannot close a memory region");
	munmap(trial->out, mapped_bytes(trial));
	munmap(trial->in, mapped_bytes(trial));
	free(trial->parked);
}
