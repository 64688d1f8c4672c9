/* What watching does to the process's mappings, and when it ends, with the real userfaultfd. */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>

#include "base/engine.h"
#include "base/settings.h"
#include "device.h"
#include "mem/cow.h"
#include "mem/mappings.h"

#define POLL_INTERVAL_US 10000
#define HUGE_PAGE_SIZE (2 * MV_MIB)

static const char *mock_release;
static bool vmsplice_denied;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for --wrap */
typeof(uname) __real_uname, __wrap_uname;
typeof(vmsplice) __real_vmsplice, __wrap_vmsplice;

__attribute__((used)) int __wrap_uname(struct utsname *system)
{
	int result = __real_uname(system);

	if (mock_release)
		snprintf(system->release, sizeof(system->release), "%s", mock_release);
	return result;
}

__attribute__((used)) ssize_t __wrap_vmsplice(int descriptor, const struct iovec *iov, size_t count,
					      unsigned flags)
{
	errno = EPERM;
	return vmsplice_denied ? -1 : __real_vmsplice(descriptor, iov, count, flags);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Inaccessible pages on both sides keep it from merging with another mapping. */
static char *map_isolated(size_t length)
{
	char *pages = map_pages(length + 2 * PAGE);

	assert_int_equal(mprotect(pages, PAGE, PROT_NONE), 0);
	assert_int_equal(mprotect(pages + PAGE + length, PAGE, PROT_NONE), 0);
	return pages + PAGE;
}

/* The line of /proc/self/smaps that starts with `field`, for the mapping that contains `address`.
 */
static const char *read_smaps_field(const void *address, const char *field)
{
	static char line[512];
	FILE *smaps = fopen("/proc/self/smaps", "re");
	bool in_mapping = false, found = false;
	unsigned long start, end;

	assert_non_null(smaps);
	while (!found && fgets(line, sizeof(line), smaps)) {
		/* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion) */
		if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
			in_mapping = start <= (uintptr_t)address && (uintptr_t)address < end;
		else
			found = in_mapping && !strncmp(line, field, strlen(field));
	}
	fclose(smaps);
	assert_true(found);
	return line + strlen(field);
}

static bool is_watched(const void *address)
{
	return strstr(read_smaps_field(address, "VmFlags:"), " uw");
}

/* The watchdog ends a wait that never does. */
static void wait_until_unwatched(const void *address)
{
	while (is_watched(address))
		usleep(POLL_INTERVAL_US);
}

/* As an application would. Returns its userfaultfd, or a negative errno. */
static int register_with_own_userfaultfd(const char *pages, size_t length)
{
	struct uffdio_api api = {.api = UFFD_API};
	struct uffdio_register request = {.range = {(uintptr_t)pages, length},
					  .mode = UFFDIO_REGISTER_MODE_MISSING};
	int descriptor = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY), error;

	assert_int_equal(ioctl(descriptor, UFFDIO_API, &api), 0);
	if (!ioctl(descriptor, UFFDIO_REGISTER, &request))
		return descriptor;
	error = errno;
	close(descriptor);
	return -error;
}

static void evicted_mapping_is_free_for_another_userfaultfd(void **)
{
	char *buffer = map_isolated(LARGE);
	int descriptor;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	assert_int_equal(register_with_own_userfaultfd(buffer, LARGE), -EBUSY);
	assert_true(mv_cache_shrink(cache));
	wait_until_unwatched(buffer);
	descriptor = register_with_own_userfaultfd(buffer, LARGE);
	assert_true(descriptor >= 0);
	assert_true(use(cache, buffer, LARGE, MV_ACCESS_SINK));
	assert_int_equal(device.live, 0);
	close(descriptor);
	warm(buffer, LARGE, MV_ACCESS_SINK);
}

/* The scan goes up through the addresses, so it has passed the others when it reaches the last. */
static void scan_unwatches_only_our_unused_mappings(void **)
{
	const size_t stride = SMALL + PAGE;
	char *foreign = map_isolated(4 * stride), *used = foreign + stride, *shared = used + stride,
	     *unused = shared + stride;
	struct mv_cache *other;
	int descriptor;

	for (size_t i = 0; i < 4; i++)
		assert_int_equal(mprotect(foreign + i * stride + SMALL, PAGE, PROT_NONE), 0);
	warm(used, PAGE, MV_ACCESS_SINK);
	warm(used + 2 * PAGE, PAGE, MV_ACCESS_SINK);
	warm(shared, SMALL, MV_ACCESS_EXPOSED);
	descriptor = register_with_own_userfaultfd(foreign, SMALL);
	assert_int_equal(mv_cache_open(ROOMY, &other), 0);
	for (int use_count = 0; use_count < 2; use_count++) {
		use(other, shared, SMALL, MV_ACCESS_SINK);
		use(other, unused, SMALL, MV_ACCESS_SINK);
	}
	assert_true(is_watched(unused));
	assert_int_equal(madvise(used, PAGE, MADV_DONTNEED), 0);
	mv_cache_close(other);
	wait_until_unwatched(unused);
	assert_true(use_hits(used + 2 * PAGE, PAGE, MV_ACCESS_SINK));
	assert_true(use_hits(shared, SMALL, MV_ACCESS_SINK));
	assert_int_equal(register_with_own_userfaultfd(foreign, SMALL), -EBUSY);
	close(descriptor);
}

static void moved_and_grown_mapping_is_unwatched_whole(void **)
{
	char *buffer = map_isolated(LARGE), *moved;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	moved = mremap(buffer, LARGE, 4 * LARGE, MREMAP_MAYMOVE);
	assert_true(moved != MAP_FAILED && moved != buffer);
	wait_until_unwatched(moved + 4 * LARGE - 1);
	assert_false(is_watched(moved));
	/* mremap fails for a range that has been split into several mappings. */
	assert_ptr_not_equal(mremap(moved, 4 * LARGE, 8 * LARGE, MREMAP_MAYMOVE), MAP_FAILED);
}

static void part_beyond_a_hole_is_unwatched(void **)
{
	char *pages = map_isolated(3 * SMALL);

	warm(pages, SMALL, MV_ACCESS_SINK);
	assert_int_equal(munmap(pages + SMALL, SMALL), 0);
	assert_int_equal(mprotect(pages + 2 * SMALL, SMALL, PROT_READ), 0);
	wait_until_unwatched(pages + 2 * SMALL);
	assert_true(use_hits(pages, SMALL, MV_ACCESS_SINK));
}

static void service_thread_deregisters_unmapped_memory(void **)
{
	char *buffer = map_isolated(LARGE);
	struct mv_engine engine;

	need_userfaultfd();
	mv_settings.tick = MV_MILLISECOND;
	assert_int_equal(mv_engine_open(&engine, false), 0);
	mv_cache_set_engine(cache, &engine);
	for (int round = 0; round < 2; round++) {
		mv_engine_lock(&engine);
		warm(buffer, LARGE, MV_ACCESS_EXPOSED);
		mv_engine_unlock(&engine);
		assert_true(map_at(buffer, LARGE, MAP_FIXED));
		while (device.live)
			usleep(POLL_INTERVAL_US);
	}
	mv_engine_lock(&engine);
	assert_false(mv_engine_has_events(&engine));
	reopen_cache(ROOMY);
	mv_engine_unlock(&engine);
	mv_engine_close(&engine);
}

static long read_huge_page_kib(const void *address)
{
	return strtol(read_smaps_field(address, "AnonHugePages:"), NULL, 10);
}

static void huge_pages_stay_whole(void **)
{
	char *pages = map_isolated(3 * HUGE_PAGE_SIZE);
	char *buffer = (char *)mv_round_up((uintptr_t)pages, HUGE_PAGE_SIZE);
	long expected_kib;

	assert_int_equal(madvise(pages, 3 * HUGE_PAGE_SIZE, MADV_DONTNEED), 0);
	madvise(pages, 3 * HUGE_PAGE_SIZE, MADV_HUGEPAGE);
	stamp(buffer, 2 * HUGE_PAGE_SIZE);
	expected_kib = read_huge_page_kib(buffer);
	if (!expected_kib)
		skip();
	warm(buffer + PAGE, SMALL, MV_ACCESS_SINK);
	warm(buffer + HUGE_PAGE_SIZE, LARGE, MV_ACCESS_SINK);
	assert_true(read_huge_page_kib(buffer) >= expected_kib);
	mv_cache_shrink(cache);
	wait_until_unwatched(buffer);
	assert_true(read_huge_page_kib(buffer) >= expected_kib);
}

/* An advice splits a mapping, as when NumPy asks for huge pages for all but an array's first page.
 */
static void split_mapping(char *pages, size_t mapping_count)
{
	for (size_t i = 1; i < mapping_count; i += 2)
		assert_int_equal(madvise(pages + i * PAGE, PAGE, MADV_DONTDUMP), 0);
}

static void buffer_may_span_mappings_up_to_the_limit(void **)
{
	const size_t length = MV_SPAN_MAPPINGS_MAX * PAGE;
	char *buffer = map_isolated(length + PAGE);

	split_mapping(buffer, MV_SPAN_MAPPINGS_MAX + 1);
	warm(buffer, length, MV_ACCESS_SINK);
	assert_true(use_hits(buffer + 3 * PAGE + 1, 2 * PAGE, MV_ACCESS_SINK));
	for (int use_count = 0; use_count < 4; use_count++)
		assert_false(use(cache, buffer, length + PAGE, MV_ACCESS_SINK));
	assert_int_equal(device.attempts, 1);
}

static void buffer_is_cached_again_after_its_mapping_splits(void **)
{
	char *buffer = map_isolated(LARGE);

	warm(buffer, LARGE, MV_ACCESS_SINK);
	split_mapping(buffer, 3);
	warm(buffer, LARGE, MV_ACCESS_SINK);
	assert_int_equal(device.live, 1);
}

/* A page fault that was sent to the userfaultfd would block in user mode, and fail in the kernel.
 */
static void page_faults_in_a_watched_mapping_succeed(void **)
{
	char *buffer = map_isolated(LARGE + 3 * PAGE), *absent = buffer + LARGE;
	int zero_device = open("/dev/zero", O_RDONLY | O_CLOEXEC);

	assert_int_equal(madvise(absent, 3 * PAGE, MADV_DONTNEED), 0);
	warm(buffer, LARGE, MV_ACCESS_SINK);
	assert_true(is_watched(absent));
	assert_int_equal(*(volatile char *)absent, 0);
	stamp(absent, 2 * PAGE);
	assert_int_equal(read(zero_device, absent + 2 * PAGE, PAGE), PAGE);
	close(zero_device);
	assert_true(use_hits(buffer, LARGE, MV_ACCESS_SINK));
}

static void only_old_kernels_are_probed(void **)
{
	bool is_affected = mv_kernel_copies_pinned_pages();

	mock_release = "5.14.0-570.el9";
	assert_int_equal(mv_kernel_copies_pinned_pages(), is_affected);
	vmsplice_denied = true;
	assert_true(mv_kernel_copies_pinned_pages());
	mock_release = "6.12.0";
	assert_false(mv_kernel_copies_pinned_pages());
	mock_release = "10.0.0";
	assert_false(mv_kernel_copies_pinned_pages());
	mock_release = NULL;
	vmsplice_denied = false;
}

static void page_fault_invalidates_where_pinned_pages_are_copied(void **)
{
	char *buffer = map_isolated(LARGE);

	need_userfaultfd();
	mock_release = "5.15.0";
	vmsplice_denied = true;
	/* The process's other page faults may cause misses too. */
	while (!use_hits(buffer, LARGE, MV_ACCESS_SINK))
		continue;
	mock_release = NULL;
	vmsplice_denied = false;
	map_pages(PAGE);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_SINK));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CACHE_TEST(evicted_mapping_is_free_for_another_userfaultfd),
		CACHE_TEST(scan_unwatches_only_our_unused_mappings),
		CACHE_TEST(moved_and_grown_mapping_is_unwatched_whole),
		CACHE_TEST(part_beyond_a_hole_is_unwatched),
		CACHE_TEST(service_thread_deregisters_unmapped_memory),
		CACHE_TEST(huge_pages_stay_whole),
		CACHE_TEST(buffer_may_span_mappings_up_to_the_limit),
		CACHE_TEST(buffer_is_cached_again_after_its_mapping_splits),
		CACHE_TEST(page_faults_in_a_watched_mapping_succeed),
		cmocka_unit_test(only_old_kernels_are_probed),
		CACHE_TEST(page_fault_invalidates_where_pinned_pages_are_copied),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
