/* What the registration cache registers, keeps and evicts. */
#include <linux/capability.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "device.h"
#include "mem/mappings.h"

static void small_buffer_is_registered_at_second_use(void **)
{
	char *buffer = map_pages(SMALL);

	need_userfaultfd();
	assert_false(use(cache, buffer, SMALL, MV_ACCESS_SOURCE));
	assert_true(use(cache, buffer, SMALL, MV_ACCESS_SOURCE));
	assert_true(use_hits(buffer, SMALL, MV_ACCESS_SOURCE));
	assert_true(use_hits(buffer + PAGE + 1, 100, MV_ACCESS_SINK));
	assert_int_equal(device.attempts, 1);
	assert_int_equal(mv_cache_counts(cache).misses, 2);
}

static void region_covers_only_the_buffers_pages(void **)
{
	char *pages = map_pages(LARGE + 3 * PAGE);

	warm(pages + PAGE + 1, LARGE, MV_ACCESS_EXPOSED);
	assert_int_equal(device.attempts, 1);
	assert_int_equal(device.pinned, LARGE + PAGE);
	assert_false(use_hits(pages + PAGE - 1, 2, MV_ACCESS_EXPOSED));
}

static void impossible_buffers_are_copied(void **)
{
	char *buffer = map_pages(LARGE);

	assert_null(mv_cache_acquire(cache, buffer, 0, MV_ACCESS_SOURCE));
	assert_null(mv_cache_acquire(cache, buffer, SIZE_MAX, MV_ACCESS_SOURCE));
	assert_null(
		mv_cache_acquire(cache, buffer, UINTPTR_MAX - (uintptr_t)buffer, MV_ACCESS_SINK));
	assert_false(use(cache, NULL, LARGE, MV_ACCESS_SOURCE));
	assert_int_equal(device.live, 0);
}

static void peers_may_read_only_what_was_exposed(void **)
{
	char *buffer = map_pages(LARGE);
	struct mv_region *region;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	region = mv_cache_acquire(cache, buffer, LARGE, MV_ACCESS_SINK);
	assert_int_equal(access_of(mv_region_mr(region, 0, NULL)), IBV_ACCESS_LOCAL_WRITE);
	mv_cache_release(cache, region);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_EXPOSED));
	assert_true(use_hits(buffer, LARGE, MV_ACCESS_SINK));
	assert_int_equal(device.live, 1);
}

static void larger_region_supersedes_those_within(void **)
{
	char *buffer = map_pages(LARGE);

	warm(buffer + SMALL, SMALL, MV_ACCESS_SOURCE);
	warm(buffer + 3 * SMALL, SMALL, MV_ACCESS_SOURCE);
	warm(buffer, LARGE, MV_ACCESS_SOURCE);
	assert_int_equal(device.pinned, LARGE);
}

static void read_only_then_writable(void **)
{
	char *buffer = map_pages(LARGE);

	assert_int_equal(mprotect(buffer, LARGE, PROT_READ), 0);
	assert_true(use(cache, buffer, LARGE, MV_ACCESS_SOURCE | MV_ACCESS_EXPOSED));
	assert_int_equal(device.live, 0);
	assert_int_equal(mprotect(buffer, LARGE, PROT_READ | PROT_WRITE), 0);
	/* The first write may move the buffer to new pages, with no event. */
	stamp(buffer, LARGE);
	assert_true(use(cache, buffer, LARGE, MV_ACCESS_SINK));
	warm(buffer, LARGE, MV_ACCESS_SINK);
}

/* A hole punched in a file, or its truncation, raises no event. */
static void files_and_shared_memory_are_not_cached(void **)
{
	int file = memfd_create("buffer", 0);
	const int kinds[] = {MAP_SHARED, MAP_PRIVATE, MAP_SHARED | MAP_ANONYMOUS};

	assert_int_equal(ftruncate(file, LARGE), 0);
	for (size_t i = 0; i < MV_COUNT(kinds); i++) {
		char *buffer = map_pages(2 * LARGE);

		assert_ptr_equal(mmap(buffer + LARGE, LARGE, PROT_READ | PROT_WRITE,
				      kinds[i] | MAP_FIXED, file, 0),
				 buffer + LARGE);
		for (int uses = 0; uses < 4; uses++) {
			assert_true(use(cache, buffer, 2 * LARGE, MV_ACCESS_SINK));
			assert_false(use(cache, buffer + LARGE, SMALL, MV_ACCESS_SINK));
			assert_int_equal(device.live, 0);
		}
	}
	close(file);
}

static void assert_nothing_is_cached(void)
{
	char *buffer = map_pages(LARGE);

	for (int uses = 0; uses < 4; uses++)
		assert_true(use(cache, buffer, LARGE, MV_ACCESS_SINK));
	assert_int_equal(device.attempts, 4);
	assert_int_equal(device.live, 0);
}

static void limit_of_zero_caches_nothing(void **)
{
	reopen_cache(0);
	assert_nothing_is_cached();
}

static void ibv_fork_init_caches_nothing(void **)
{
	device.fork_status = IBV_FORK_ENABLED;
	assert_nothing_is_cached();
}

static void least_recently_used_goes_first(void **)
{
	char *buffers = map_pages(3 * LARGE);

	reopen_cache(2 * LARGE);
	warm(buffers, LARGE, MV_ACCESS_SOURCE);
	warm(buffers + LARGE, LARGE, MV_ACCESS_SOURCE);
	assert_true(use_hits(buffers, LARGE, MV_ACCESS_SOURCE));
	warm(buffers + 2 * LARGE, LARGE, MV_ACCESS_SOURCE);
	assert_int_equal(device.pinned, 2 * LARGE);
	assert_int_equal(mv_cache_counts(cache).evictions, 1);
	assert_true(use_hits(buffers, LARGE, MV_ACCESS_SOURCE));
	assert_true(mv_cache_shrink(cache));
	assert_int_equal(device.live, 0);
	assert_false(mv_cache_shrink(cache));
}

/* Root is exempt from the limit. */
static void drop_capabilities(void)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};

	assert_int_equal(syscall(SYS_capset, &header, none), 0);
}

static void default_limit_is_half_of_memlock(void **)
{
	char *buffers = map_pages(8 * SMALL);
	struct rlimit saved;

	drop_capabilities();
	getrlimit(RLIMIT_MEMLOCK, &saved);
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4 * SMALL, saved.rlim_max}), 0);
	reopen_cache(SIZE_MAX);
	setrlimit(RLIMIT_MEMLOCK, &saved);
	for (size_t i = 0; i < 8; i++)
		warm(buffers + i * SMALL, SMALL, MV_ACCESS_SOURCE);
	assert_int_equal(device.pinned, 2 * SMALL);
}

static void memlock_evicts_idle_regions_then_copies(void **)
{
	char *buffers = map_pages(5 * LARGE);
	struct mv_region *held;

	device.memlock = 2 * LARGE;
	warm(buffers, LARGE, MV_ACCESS_SOURCE);
	held = mv_cache_acquire(cache, buffers, LARGE, MV_ACCESS_SOURCE);
	warm(buffers + LARGE, LARGE, MV_ACCESS_SOURCE);
	warm(buffers + 2 * LARGE, LARGE, MV_ACCESS_SOURCE);
	assert_int_equal(mv_cache_counts(cache).evictions, 1);
	device.attempts = 0;
	for (int uses = 0; uses < 200; uses++)
		assert_false(use(cache, buffers + 3 * LARGE, 2 * LARGE, MV_ACCESS_SOURCE));
	assert_in_range(device.attempts, 2, 12);
	assert_ptr_equal(mv_region_mr(held, 0, NULL)->addr, buffers);
	mv_cache_release(cache, held);
}

static void each_device_is_charged(void **)
{
	char *buffers = map_pages(2 * LARGE);
	struct ibv_pd second;
	struct mv_region *region;

	reopen_cache(2 * LARGE);
	warm(buffers, LARGE, MV_ACCESS_SOURCE);
	warm(buffers + LARGE, LARGE, MV_ACCESS_SOURCE);
	region = mv_cache_acquire(cache, buffers, LARGE, MV_ACCESS_SOURCE);
	assert_ptr_equal(mv_region_mr(region, 1, &second)->pd, &second);
	assert_null(mv_region_mr(region, 0, NULL)->pd);
	mv_cache_release(cache, region);
	assert_int_equal(device.pinned, 2 * LARGE);
	assert_int_equal(mv_cache_counts(cache).evictions, 1);
}

static void short_lived_buffers_are_soon_copied(void **)
{
	char *buffer = map_pages(LARGE);

	need_userfaultfd();
	for (int round = 0; round < 40; round++) {
		use(cache, buffer, LARGE, MV_ACCESS_SOURCE);
		assert_true(map_at(buffer, LARGE, MAP_FIXED));
	}
	assert_in_range(device.attempts, 1, 20);
}

static size_t count_mappings(void)
{
	size_t count = 0;

	while (mv_mappings_exceed(count))
		count += 16;
	return count;
}

static void ten_times_too_many_buffers(void **)
{
	const size_t count = 10 * MV_RANGES_MOST;
	char *buffers = map_pages(2 * count * PAGE);
	size_t mappings = count_mappings();

	for (size_t i = 0; i < count; i++)
		warm(buffers + 2 * i * PAGE, PAGE, MV_ACCESS_SOURCE);
	assert_int_equal(device.attempts, count);
	assert_int_equal(device.live, MV_RANGES_MOST);
	/* To watch each buffer by itself would have split the mapping at every one. */
	assert_false(mv_mappings_exceed(mappings + 200));
	munmap(buffers, 2 * count * PAGE);
}

static uint64_t bytes_read(void)
{
	FILE *file = fopen("/proc/self/io", "re");
	unsigned long long bytes = 0;

	if (!file)
		skip();
	/* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote it */
	assert_int_equal(fscanf(file, "rchar: %llu", &bytes), 1);
	fclose(file);
	return bytes;
}

/* How much of /proc is read while that many buffers, each a mapping, are used twice. */
static uint64_t reading_for(size_t count)
{
	uint64_t before = bytes_read();
	char *buffers = map_pages(2 * count * PAGE);

	for (size_t i = 0; i < count; i++)
		assert_int_equal(mprotect(buffers + (2 * i + 1) * PAGE, PAGE, PROT_NONE), 0);
	for (size_t i = count; i--;)
		for (int uses = 0; uses < 2; uses++)
			use(cache, buffers + 2 * i * PAGE, PAGE, MV_ACCESS_SOURCE);
	munmap(buffers, 2 * count * PAGE);
	return bytes_read() - before;
}

static void ten_times_the_mappings_are_not_quadratic(void **)
{
	uint64_t usual;

	need_userfaultfd();
	usual = reading_for(400);
	assert_in_range(reading_for(4000), 1, 10 * usual);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CACHE_TEST(small_buffer_is_registered_at_second_use),
		CACHE_TEST(region_covers_only_the_buffers_pages),
		CACHE_TEST(impossible_buffers_are_copied),
		CACHE_TEST(peers_may_read_only_what_was_exposed),
		CACHE_TEST(larger_region_supersedes_those_within),
		CACHE_TEST(read_only_then_writable),
		CACHE_TEST(files_and_shared_memory_are_not_cached),
		CACHE_TEST(limit_of_zero_caches_nothing),
		CACHE_TEST(ibv_fork_init_caches_nothing),
		CACHE_TEST(least_recently_used_goes_first),
		CACHE_TEST(default_limit_is_half_of_memlock),
		CACHE_TEST(memlock_evicts_idle_regions_then_copies),
		CACHE_TEST(each_device_is_charged),
		CACHE_TEST(short_lived_buffers_are_soon_copied),
		CACHE_TEST(ten_times_too_many_buffers),
		CACHE_TEST(ten_times_the_mappings_are_not_quadratic),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
