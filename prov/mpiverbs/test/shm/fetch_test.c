/* Fetches, with an owner that polls, one that does not, and no cross-memory attach. */
#include <errno.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/copy.h"
#include "pair.h"

#define LENGTH (3 * MV_MIB + 17)
#define OFFSET 3

static char source[LENGTH], target[LENGTH];
static bool denied;

/* Takes the C library's place. */
ssize_t process_vm_readv(pid_t process, const struct iovec *local, unsigned long local_count,
			 const struct iovec *remote, unsigned long remote_count,
			 unsigned long flags)
{
	errno = EPERM;
	return denied ? -1
		      : syscall(SYS_process_vm_readv, process, local, local_count, remote,
				remote_count, flags);
}

struct transfer {
	struct mv_bulk bulk;
	void *exposure;
	unsigned ends;
	bool succeeded;
};

static void on_done(struct mv_bulk *bulk, bool succeeded)
{
	struct transfer *transfer = mv_container_of(bulk, struct transfer, bulk);

	transfer->ends++;
	transfer->succeeded = succeeded;
}

/* The first OFFSET bytes of the range are not wanted. */
static void expose(struct transfer *transfer, size_t start, size_t length)
{
	*transfer = (struct transfer){.bulk = {.local = target + start + OFFSET,
					       .length = length - OFFSET,
					       .offset = OFFSET,
					       .done = on_done}};
	transfer->exposure = mv_channel_expose(channel_to(&left, &right), source + start, length,
					       &transfer->bulk.key);
	assert_non_null(transfer->exposure);
}

static void fetch(struct transfer *transfer)
{
	assert_true(mv_channel_fetch(channel_to(&right, &left), &transfer->bulk));
}

static void conceal(struct transfer *transfer)
{
	mv_channel_conceal(channel_to(&left, &right), transfer->exposure);
}

static void prepare(void)
{
	denied = false;
	for (size_t i = 0; i < LENGTH; i++)
		source[i] = (char)(1 + i % 251);
	memset(target, 0, LENGTH);
	join(&left, &right);
}

static void start_whole(struct transfer *transfer)
{
	prepare();
	expose(transfer, 0, LENGTH);
	fetch(transfer);
}

static void wait_alone(struct transfer *transfer)
{
	while (!transfer->ends)
		assert_true(mv_link_progress(&right.link));
}

static void expect_copy(struct transfer *transfer, size_t start, size_t length)
{
	assert_int_equal(transfer->ends, 1);
	assert_true(transfer->succeeded);
	assert_memory_equal(target + start, (char[OFFSET]){}, OFFSET);
	assert_int_equal(memcmp(target + start + OFFSET, source + start + OFFSET, length - OFFSET),
			 0);
}

static void an_owner_that_polls_streams(void **)
{
	struct transfer transfer;

	start_whole(&transfer);
	while (!transfer.ends) {
		mv_link_progress(&left.link);
		mv_link_progress(&right.link);
	}
	expect_copy(&transfer, 0, LENGTH);
	assert_int_equal(right.link.shm->bytes_streamed, LENGTH - OFFSET);
	assert_true(send_record(channel_to(&left, &right), MV_RECORD_MAX));
	conceal(&transfer);
}

static void an_owner_that_computes_is_read(void **)
{
	struct transfer transfer;

	start_whole(&transfer);
	wait_alone(&transfer);
	expect_copy(&transfer, 0, LENGTH);
	assert_int_equal(right.link.shm->bytes_attached, LENGTH - OFFSET);
	conceal(&transfer);
}

static void a_stream_leaves_room_and_may_stop_midway(void **)
{
	struct transfer transfer;

	start_whole(&transfer);
	while (mv_link_progress(&left.link))
		;
	assert_true(send_record(channel_to(&left, &right), MV_RECORD_MAX));
	wait_alone(&transfer);
	expect_copy(&transfer, 0, LENGTH);
	assert_true(right.link.shm->bytes_streamed && right.link.shm->bytes_attached);
	conceal(&transfer);
}

static void late_pieces_touch_nothing(void **)
{
	struct transfer transfer;

	start_whole(&transfer);
	wait_alone(&transfer);
	memset(target, 0, LENGTH);
	while (mv_link_progress(&left.link) || mv_link_progress(&right.link))
		;
	assert_true(mv_shm_channel_of(channel_to(&right, &left))->in.others >
		    LENGTH / (64 * MV_KIB));
	assert_int_equal(memcmp(target, target + 1, LENGTH - 1), 0);
	assert_int_equal(transfer.ends, 1);
	conceal(&transfer);
}

static void fetches_end_under_any_schedule(void **)
{
	struct transfer transfers[12];
	size_t length = LENGTH / MV_COUNT(transfers), concealed = 0;

	prepare();
	/* The requests must wait for room. */
	while (send_record(channel_to(&right, &left), sizeof(struct mv_record)))
		;
	for (size_t i = 0; i < MV_COUNT(transfers); i++) {
		expose(&transfers[i], i * length, length);
		fetch(&transfers[i]);
	}
	while (concealed < MV_COUNT(transfers)) {
		for (uint64_t runs = next_random() % 40; runs--;)
			mv_link_progress(&left.link);
		for (uint64_t runs = next_random() % 8; runs--;)
			mv_link_progress(&right.link);
		if (transfers[concealed].ends && next_random() % 2)
			conceal(&transfers[concealed++]);
	}
	for (size_t i = 0; i < MV_COUNT(transfers); i++)
		expect_copy(&transfers[i], i * length, length);
}

static void a_denial_turns_both_sides_to_copies(void **)
{
	struct transfer transfer;

	start_whole(&transfer);
	denied = true;
	wait_alone(&transfer);
	assert_false(transfer.succeeded);
	assert_false(mv_channel_fetch(channel_to(&right, &left), &transfer.bulk));
	conceal(&transfer);
	assert_null(
		mv_channel_expose(channel_to(&left, &right), source, LENGTH, &transfer.bulk.key));
	assert_int_equal(left.failures + right.failures, 0);
}

static void a_concealed_buffer_cannot_be_fetched(void **)
{
	struct transfer transfer;

	start_whole(&transfer);
	conceal(&transfer);
	STEP_UNTIL(transfer.ends);
	assert_false(transfer.succeeded);
	assert_int_equal(right.link.shm->bytes_streamed, 0);
	assert_true(mv_shm_channel_of(channel_to(&right, &left))->attaches);
}

static void nothing_outside_an_exposure_is_streamed(void **)
{
	static const struct mv_shm_range ranges[] = {
		{0, 0, 0}, {0, 1, MV_MIB}, {0, MV_MIB, 1}, {0, 1, UINT64_MAX}, {0, UINT64_MAX, 2}};
	struct mv_shm_channel *owner, *stranger;
	struct transfer transfer;
	uint64_t id;

	prepare();
	owner = mv_shm_channel_of(channel_to(&left, &right));
	stranger = mv_shm_channel_of(join(&left, &third));
	expose(&transfer, 0, MV_MIB);
	id = transfer.bulk.key.valid;
	for (size_t i = 0; i < MV_COUNT(ranges); i++)
		mv_shm_exposure_on_request(
			owner, (struct mv_shm_range){id, ranges[i].offset, ranges[i].length});
	mv_shm_exposure_on_request(stranger, (struct mv_shm_range){id, 0, MV_MIB});
	assert_false(mv_shm_has_bulk(owner) || mv_shm_has_bulk(stranger));
	mv_shm_exposure_on_request(owner, (struct mv_shm_range){id, 0, MV_MIB});
	assert_true(mv_shm_has_bulk(owner));
	conceal(&transfer);
}

static void a_fetch_fails_with_its_channel(void **)
{
	struct transfer transfer;

	start_whole(&transfer);
	conceal(&transfer);
	mv_link_close(&right.link);
	assert_int_equal(transfer.ends, 1);
	assert_false(transfer.succeeded);
}

static void long_copies_are_exact(void **)
{
	static char expected[8 * MV_KIB];

	prepare();
	for (int round = 0; round < 20000; round++) {
		size_t length = next_random() % (round % 4 < 2 ? 300 : 4 * MV_KIB);
		size_t from = next_random() % 200, to = next_random() % 200;

		memcpy(expected + to, source + from, length);
		(round % 2 ? mv_copy_long : mv_copy_past_cache)(target + to, source + from, length);
		assert_int_equal(memcmp(target, expected, sizeof(expected)), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(an_owner_that_polls_streams),
		PAIR_TEST(an_owner_that_computes_is_read),
		PAIR_TEST(a_stream_leaves_room_and_may_stop_midway),
		PAIR_TEST(late_pieces_touch_nothing),
		PAIR_TEST(fetches_end_under_any_schedule),
		PAIR_TEST(a_denial_turns_both_sides_to_copies),
		PAIR_TEST(a_concealed_buffer_cannot_be_fetched),
		PAIR_TEST(nothing_outside_an_exposure_is_streamed),
		PAIR_TEST(a_fetch_fails_with_its_channel),
		PAIR_TEST(long_copies_are_exact),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
