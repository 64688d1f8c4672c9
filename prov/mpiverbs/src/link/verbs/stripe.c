/*
 * How much of a transfer each lane takes. Lanes pull chunks as they finish earlier ones, so unequal
 * rails balance themselves. That alone would let a slow lane take the last chunk and hold the
 * transfer up, so no lane takes more than its share, by measured speed, of what remains.
 */
#include "link/verbs/state.h"

#define CHUNK (256 * MV_KIB)
#define CHUNK_MIN (16 * MV_KIB)
#define CHUNK_STEP (4 * MV_KIB)
#define IN_FLIGHT_MAX (4 * CHUNK)
/* Speeds are judged from about this many recent bytes, or this much time if that is less. */
#define MEMORY (16 * MV_MIB)
#define MEMORY_TIME MV_SECOND
/* A port that is rated this many times slower than another cannot repay even its trial. */
#define NEGLIGIBLE 16
/* An idle lane is tried again after this many times the length of a trial. */
#define PATIENCE 128

/* The usable lanes together. Speed and bytes in flight count only those that are measured. */
struct field {
	double speed, best_speed, in_flight;
};

static bool is_measured(const struct mv_lane *lane)
{
	return lane->bytes >= CHUNK_MIN;
}

static double speed(const struct mv_lane *lane)
{
	return (double)lane->bytes / (double)mv_max(lane->time, 1);
}

static bool is_in(const struct mv_lane *lane, unsigned lanes)
{
	return lanes >> lane->port->index & 1;
}

static unsigned drop_negligible(struct mv_verbs_channel *channel, unsigned usable)
{
	uint32_t best = 0;

	mv_each_lane(channel, lane)
	{
		if (is_in(lane, usable))
			best = mv_max(best, lane->port->rail->megabits);
	}
	mv_each_lane(channel, lane)
	{
		uint32_t rated = lane->port->rail->megabits;

		if (rated && rated * NEGLIGIBLE <= best)
			usable &= ~(1U << lane->port->index);
	}
	return usable;
}

static struct field sum_up(struct mv_verbs_channel *channel, unsigned usable)
{
	struct field field = {};

	mv_each_lane(channel, lane)
	{
		if (!is_in(lane, usable) || !is_measured(lane))
			continue;
		field.speed += speed(lane);
		field.in_flight += (double)lane->in_flight;
		if (speed(lane) > field.best_speed)
			field.best_speed = speed(lane);
	}
	return field;
}

/* A speed that rests on few bytes is trusted with few. */
static size_t room(const struct mv_lane *lane)
{
	size_t most = mv_min(mv_max(2 * lane->bytes, CHUNK_MIN), IN_FLIGHT_MAX);

	return most < lane->in_flight + CHUNK_MIN ? 0 : mv_min(most - lane->in_flight, CHUNK);
}

size_t mv_stripe_share(const struct mv_lane *lane, unsigned usable, size_t left)
{
	size_t most = mv_min(room(lane), left);
	struct field field;
	double share;

	usable = drop_negligible(lane->channel, usable);
	if (!most || !is_in(lane, usable))
		return 0;
	field = sum_up(lane->channel, usable);
	if (!is_measured(lane))
		return most >= CHUNK_MIN || field.speed == 0 ? most : 0;
	share = ((double)left + field.in_flight) * speed(lane) / field.speed -
		(double)lane->in_flight;
	if (share >= CHUNK_MIN)
		return mv_min((size_t)share & ~(CHUNK_STEP - 1), most);
	/* What is too little to share goes to the fastest. */
	if (speed(lane) < field.best_speed || (lane->in_flight && left >= MV_RAILS_MAX * CHUNK_MIN))
		return 0;
	return most;
}

/* Small chunks say more about latency than speed, and are not worth a look at the clock. */
static bool is_timed(const struct mv_lane *lane, size_t length)
{
	return length >= CHUNK_MIN && lane->channel->wants_rails;
}

void mv_stripe_on_start(struct mv_lane *lane, size_t length)
{
	if (!lane->busy_since && is_timed(lane, length))
		lane->busy_since = mv_now();
	lane->in_flight += length;
	lane->idle = 0;
}

/* One bad measurement must not leave a lane out for good. */
static void age_idle_lanes(const struct mv_lane *busy, uint64_t time)
{
	mv_each_lane(busy->channel, lane)
	{
		if (lane->in_flight || !is_measured(lane) || speed(lane) >= speed(busy))
			continue;
		lane->idle += time;
		if ((double)lane->idle * speed(lane) > PATIENCE * CHUNK_MIN)
			lane->bytes = lane->time = 0;
	}
}

static void measure(struct mv_lane *lane, size_t length)
{
	uint64_t now = mv_now(), time = now - lane->busy_since;

	lane->bytes += length;
	lane->time += time;
	lane->busy_since = now;
	age_idle_lanes(lane, time);
	if (lane->bytes > MEMORY || (lane->time > MEMORY_TIME && lane->bytes >= CHUNK)) {
		lane->bytes /= 2;
		lane->time /= 2;
	}
}

void mv_stripe_on_end(struct mv_lane *lane, size_t length, bool succeeded)
{
	lane->in_flight -= length;
	if (succeeded && lane->busy_since)
		measure(lane, length);
	if (!lane->in_flight)
		lane->busy_since = 0;
}
