/* Records in a ring: order, room, memory, and a peer that writes nonsense. */
#include <sys/mman.h>
#include <unistd.h>

#include "pair.h"

static size_t random_length(void)
{
	size_t most = next_random() % 2 ? 200 : MV_RECORD_MAX;

	return sizeof(struct mv_record) + next_random() % (most - sizeof(struct mv_record) + 1);
}

static void fill_up(struct mv_channel *channel)
{
	while (send_record(channel, random_length()))
		assert_in_range(left.sent - right.received, 1, MV_SHM_RING_MAX / MV_CACHE_LINE);
}

static void expect_delivery(void)
{
	STEP_UNTIL(right.received == left.sent);
	assert_int_equal(right.damaged + right.failures + left.failures, 0);
}

static void records_keep_their_order_and_bytes(void **)
{
	struct mv_channel *channel = join(&left, &right);

	while (left.sent < 20000) {
		for (uint64_t burst = next_random() % 40; burst--;)
			send_record(channel, random_length());
		mv_link_progress(&right.link);
	}
	expect_delivery();
}

static void a_full_ring_reports_room_once(void **)
{
	/* The first round fills a ring that the peer has yet to get. */
	struct mv_channel *channel = call(&left, &right.link.name);

	for (unsigned round = 0; round < 5; round++) {
		fill_up(channel);
		mv_link_progress(&left.link);
		assert_int_equal(left.writable, round);
		expect_delivery();
		step();
		assert_int_equal(left.writable, round + 1);
	}
}

static void parts_grow_only_while_the_peer_is_silent(void **)
{
	struct mv_channel *channel = join(&left, &right);
	size_t part = 0;

	for (int i = 0; i < 200; i++) {
		part = mv_channel_part(channel, 0, MV_MIB);
		STEP_UNTIL(send_record(channel, MV_RECORD_MAX - MV_RECORD_PAYLOAD + part));
	}
	assert_int_equal(part, MV_SHM_RING_MAX / MV_SHM_RING_PARTS);
	expect_delivery();
	send_record(channel_to(&right, &left), 100);
	STEP_UNTIL(left.received);
	assert_int_equal(mv_channel_part(channel, 0, 4 * MV_RECORD_PAYLOAD), 2 * MV_RECORD_PAYLOAD);
}

static void old_payload_does_not_pass_for_a_frame(void **)
{
	struct mv_channel *channel = join(&left, &right);
	struct mv_shm_writer *out = &mv_shm_channel_of(channel)->out;

	mv_shm_frame_at(out->ring, out->head + MV_CACHE_LINE)->stamp =
		out->stamp + MV_SHM_STAMP_STEP + sizeof(struct mv_record);
	send_record(channel, sizeof(struct mv_record));
	expect_delivery();
}

static size_t resident_bytes(void *ring)
{
	unsigned char pages[MV_SHM_RING_MAX / (4 * MV_KIB)] = {};
	size_t bytes = 0;

	assert_int_equal(mincore(ring, MV_SHM_RING_MAX, pages), 0);
	for (size_t i = 0; i < MV_COUNT(pages); i++)
		bytes += (pages[i] & 1) * (size_t)getpagesize();
	return bytes;
}

static void memory_follows_use(void **)
{
	struct mv_channel *channel = join(&left, &right);
	void *ring = mv_shm_channel_of(channel)->out.ring;

	send_record(channel, 100);
	assert_int_equal(resident_bytes(ring), getpagesize());
	fill_up(channel);
	assert_true(resident_bytes(ring) > MV_SHM_RING_MAX / 2);
	expect_delivery();
	for (int sweep = 0; sweep < 5; sweep++)
		skip_time(MV_SECOND);
	assert_true(resident_bytes(ring) <= mv_round_up(MV_SHM_RING_FIRST, getpagesize()));
	fill_up(channel);
	expect_delivery();
}

static void an_idle_ring_is_not_polled(void **)
{
	struct mv_channel *channel = join(&left, &right);

	for (int round = 0; round < 2; round++) {
		send_record(channel, 100);
		mv_link_progress(&right.link);
		assert_int_equal(right.received, left.sent);
		assert_int_equal(right.link.shm->polled_count, 1);
		skip_time(MV_SECOND);
		skip_time(MV_SECOND);
		assert_int_equal(right.link.shm->polled_count, 0);
	}
}

static void expect_corruption(void)
{
	expect_failure(&right, FI_EIO, "corrupt");
	expect_failure(&left, FI_ECONNRESET, "gave up");
	left.failures = right.failures = 0;
}

static void write_stamp(struct mv_shm_channel *channel, uint64_t shape)
{
	struct mv_shm_writer *out = &channel->out;

	mv_shm_frame_at(out->ring, out->head)->stamp = out->stamp + shape;
	out->stamp += MV_SHM_STAMP_STEP;
	out->head += mv_shm_frame_size(shape % MV_SHM_KIND_STEP);
	mv_shm_channel_ring(channel);
}

static void a_malformed_frame_fails_only_its_peer(void **)
{
	static const uint64_t shapes[] = {
		0,
		sizeof(struct mv_record) - 1,
		MV_SHM_RECORD_MAX + 1,
		MV_SHM_FRAME_WRAP * MV_SHM_KIND_STEP + 1,
		MV_SHM_FRAME_REQUEST * MV_SHM_KIND_STEP,
		MV_SHM_FRAME_PIECE * MV_SHM_KIND_STEP + sizeof(struct mv_shm_piece) - 1,
		MV_SHM_FRAME_PIECE * MV_SHM_KIND_STEP + sizeof(struct mv_shm_piece) + 1,
		MV_SHM_STAMP_STEP - 1,
	};
	struct mv_channel *bystander = join(&third, &right);

	for (size_t i = 0; i < MV_COUNT(shapes); i++) {
		write_stamp(mv_shm_channel_of(join(&left, &right)), shapes[i]);
		expect_corruption();
		send_record(bystander, 100);
		STEP_UNTIL(right.received == i + 1);
	}
	assert_int_equal(right.damaged + third.failures, 0);
}

static void a_frame_may_not_pass_the_rings_end(void **)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(join(&left, &right));
	uint64_t frames = 0;

	for (; channel->out.head < MV_SHM_RING_MAX; frames++)
		write_stamp(channel, MV_RECORD_MAX);
	expect_corruption();
	assert_int_equal(right.received, frames - 1);
}

static void a_lost_stamp_is_no_hang(void **)
{
	struct mv_channel *channel = join(&left, &right);

	send_record(channel, 100);
	mv_shm_frame_at(mv_shm_channel_of(channel)->out.ring, MV_SHM_RING_START)->stamp = 0;
	skip_time(MV_SECOND);
	expect_corruption();
}

static void scribble(void *memory, size_t size)
{
	for (int i = 0; i < 50; i++)
		((uint8_t *)memory)[next_random() % size] = (uint8_t)next_random();
}

static void scribble_on_traffic(void)
{
	struct mv_channel *channel;

	while ((channel = channel_to(&left, &right)) && left.sent < 300) {
		struct mv_shm_channel *shared = mv_shm_channel_of(channel);

		if (!send_record(channel, random_length()))
			break;
		scribble(shared->out.ring, MV_SHM_RING_START);
		scribble(shared->out.ring, shared->out.size);
		scribble(shared->doorbell, sizeof(*shared->doorbell));
		shared->out.ring->state *= next_random() % 50 == 0;
		mv_link_progress(&right.link);
		mv_link_progress(&left.link);
	}
}

static void random_damage_does_not_outlast_the_channel(void **)
{
	for (int round = 0; round < 30; round++) {
		join(&left, &right);
		scribble_on_traffic();
		if (channel_to(&left, &right))
			mv_channel_fail(channel_to(&left, &right), FI_ECANCELED,
					"the round is over");
		/* A cleared doorbell bit is made up for by the sweep. */
		mv_link_tick(&right.link, right.link.shm->next_sweep);
		assert_null(channel_to(&right, &left));
		left.sent = right.received = 0;
		left.failures = right.failures = right.damaged = 0;
	}
	fill_up(join(&left, &right));
	expect_delivery();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(records_keep_their_order_and_bytes),
		PAIR_TEST(a_full_ring_reports_room_once),
		PAIR_TEST(parts_grow_only_while_the_peer_is_silent),
		PAIR_TEST(old_payload_does_not_pass_for_a_frame),
		PAIR_TEST(memory_follows_use),
		PAIR_TEST(an_idle_ring_is_not_polled),
		PAIR_TEST(a_malformed_frame_fails_only_its_peer),
		PAIR_TEST(a_frame_may_not_pass_the_rings_end),
		PAIR_TEST(a_lost_stamp_is_no_hang),
		PAIR_TEST(random_damage_does_not_outlast_the_channel),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
