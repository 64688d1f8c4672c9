/* The sharing of transfers among lanes, on made-up wires with a made-up clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "link/verbs/state.h"

#include <cmocka.h>

#define QUEUE 256
#define LARGE (4 * MV_MIB)
#define NEAR (2 * MV_MICROSECOND)

/* A chunk waits for the round trip and for those before it. */
static struct wire {
	uint64_t megabits, delay, free_at;
	struct {
		size_t length;
		uint64_t end;
	} chunk[QUEUE];
	unsigned first, next;
} wires[MV_RAILS_MAX];

static struct mv_rails rails;
static struct mv_nics nics = {.rails = &rails};
static struct mv_verbs verbs = {.nics = &nics};
static struct mv_verbs_channel channel;
static uint64_t clock_now;

int clock_gettime([[maybe_unused]] clockid_t clock, struct timespec *now)
{
	*now = mv_timespec(clock_now);
	return 0;
}

static int clear(void **)
{
	memset(&rails, 0, sizeof(rails));
	channel = (struct mv_verbs_channel){.verbs = &verbs, .wants_rails = true};
	clock_now = MV_SECOND;
	return 0;
}

/* Its port tells no rate. */
static struct wire *add_wire(uint64_t megabits, uint64_t delay)
{
	unsigned index = rails.count++;

	verbs.ports[index].index = index;
	verbs.ports[index].rail = &rails.rail[index];
	channel.lanes[index] = (struct mv_lane){.channel = &channel, .port = &verbs.ports[index]};
	wires[index] = (struct wire){.megabits = megabits, .delay = delay};
	return &wires[index];
}

static uint64_t wire_time(size_t length, uint64_t megabits)
{
	return length * 8000 / megabits;
}

static size_t offer(unsigned index, size_t left)
{
	struct mv_lane *lane = &channel.lanes[index];
	size_t length = left ? mv_stripe_share(lane, (1U << rails.count) - 1, left) : 0;
	struct wire *wire = &wires[index];

	if (!length)
		return 0;
	assert_true(length <= left && wire->next - wire->first < QUEUE);
	mv_stripe_on_start(lane, length);
	wire->free_at =
		mv_max(wire->free_at, clock_now + wire->delay) + wire_time(length, wire->megabits);
	wire->chunk[wire->next % QUEUE].length = length;
	wire->chunk[wire->next++ % QUEUE].end = wire->free_at;
	return length;
}

static bool end_next_chunk(void)
{
	struct wire *soonest = NULL;

	for (struct wire *wire = wires; wire < wires + rails.count; wire++) {
		uint64_t end = wire->chunk[wire->first % QUEUE].end;

		if (wire->first != wire->next && (!soonest || end < clock_now)) {
			soonest = wire;
			clock_now = end;
		}
	}
	if (soonest)
		mv_stripe_on_end(&channel.lanes[soonest - wires],
				 soonest->chunk[soonest->first++ % QUEUE].length, true);
	return soonest;
}

/* The mean time of so many transfers, one after another. */
static uint64_t transfer(size_t length, unsigned count)
{
	uint64_t start = clock_now;

	for (unsigned i = 0; i < count; i++) {
		size_t left = length, before;

		do {
			do {
				before = left;
				for (unsigned index = 0; index < rails.count; index++)
					left -= offer(index, left);
			} while (left < before);
		} while (end_next_chunk());
		assert_int_equal(left, 0);
	}
	return (clock_now - start) / count;
}

/* The transfers reach this percentage of what one near wire of that rate would. */
static void expect_speed(size_t length, unsigned count, uint64_t megabits, unsigned percent)
{
	uint64_t reached = 100 * (NEAR + wire_time(length, megabits)) / transfer(length, count);

	assert_in_range(reached, percent, UINT32_MAX);
}

static void rails_add_up(void **state)
{
	static const uint64_t gigabits[][MV_RAILS_MAX] = {
		{100, 100},	      {100, 50},	  {100, 10}, {10, 100},
		{100, 100, 100, 100}, {25, 200, 40, 100},
	};

	for (size_t i = 0; i < MV_COUNT(gigabits); i++) {
		uint64_t sum = 0;

		clear(state);
		for (size_t j = 0; j < MV_RAILS_MAX && gigabits[i][j]; j++)
			sum += add_wire(1000 * gigabits[i][j], NEAR)->megabits;
		expect_speed(LARGE, 1, sum, 75);
		expect_speed(LARGE, 20, sum, 90);
	}
}

static void slow_or_far_rail_does_no_harm(void **state)
{
	static const struct wire bad[] = {
		{.megabits = 1000, .delay = NEAR},
		{.megabits = 10000, .delay = NEAR},
		{.megabits = 100000, .delay = 20 * MV_MICROSECOND},
		{.megabits = 100000, .delay = MV_MILLISECOND},
	};

	for (size_t i = 0; i < MV_COUNT(bad); i++) {
		for (size_t length = 64 * MV_KIB + 1; length < 4 * LARGE; length *= 3) {
			clear(state);
			add_wire(bad[i].megabits, bad[i].delay);
			add_wire(100000, NEAR);
			transfer(length, 4);
			expect_speed(length, 200, 100000, 98);
		}
	}
}

static void port_that_is_rated_slow_is_not_tried(void **)
{
	struct wire *slow = add_wire(1000, NEAR);

	add_wire(100000, NEAR);
	rails.rail[0].megabits = 1000;
	rails.rail[1].megabits = 100000;
	transfer(LARGE, 1);
	assert_int_equal(slow->next, 0);
}

static void rail_recovers_from_a_bad_start(void **)
{
	struct wire *late = add_wire(100000, MV_MILLISECOND);

	add_wire(100000, NEAR);
	transfer(MV_MIB, 1);
	late->delay = NEAR;
	transfer(MV_MIB, 2000);
	expect_speed(MV_MIB, 10, 200000, 90);
}

/* Any rates, delays and lengths: every transfer ends. */
static void nothing_is_left_over(void **state)
{
	unsigned short seed[3] = {1, 2, 3};

	for (int round = 0; round < 300; round++) {
		clear(state);
		for (long count = 2 + nrand48(seed) % 3; count; count--) {
			add_wire(10 << nrand48(seed) % 16, 1 << nrand48(seed) % 24);
			rails.rail[rails.count - 1].megabits = nrand48(seed) % 3 * 40000 + 2500;
		}
		for (int i = 0; i < 20; i++)
			transfer(1 + nrand48(seed) % (1 << nrand48(seed) % 23), 1);
	}
}

#define TEST(name) cmocka_unit_test_setup(name, clear)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(rails_add_up),
		TEST(slow_or_far_rail_does_no_harm),
		TEST(port_that_is_rated_slow_is_not_tried),
		TEST(rail_recovers_from_a_bad_start),
		TEST(nothing_is_left_over),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
