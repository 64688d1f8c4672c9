#include "base/prefault.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../unit.h"

#define SIZE (4 * MV_PREFAULT_BATCH)

static char *map_fresh(void)
{
	char *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	madvise(pages, SIZE, MADV_NOHUGEPAGE);
	return pages;
}

static size_t resident_bytes(char *pages)
{
	static unsigned char resident[SIZE / (4 * MV_KIB)];
	size_t page = (size_t)getpagesize(), bytes = 0;

	assert_int_equal(mincore(pages, SIZE, resident), 0);
	for (size_t i = 0; i < SIZE / page; i++)
		bytes += (resident[i] & 1) * page;
	return bytes;
}

static void maps_a_batch_ahead_and_nothing_outside(void **)
{
	size_t page = (size_t)getpagesize(), size = 5 * MV_PREFAULT_BATCH / 2 - 2;
	struct mv_prefaulter prefaulter = {};
	char *pages = map_fresh(), *buffer = pages + page + 1;

	buffer[-1] = 'x';
	mv_prefault(&prefaulter, buffer, size, 0, 100);
	assert_int_equal(resident_bytes(pages), MV_PREFAULT_BATCH + page);
	for (size_t offset = 100; offset < size; offset += 5000)
		mv_prefault(&prefaulter, buffer, size, offset, mv_min(5000, size - offset));
	assert_int_equal(resident_bytes(pages), size + 2);
	assert_int_equal(buffer[-1], 'x');
	munmap(pages, SIZE);
}

static void pauses_after_used_buffers_and_then_resumes(void **)
{
	struct mv_prefaulter prefaulter = {};
	char *used = memset(map_fresh(), 1, SIZE), *fresh = map_fresh();
	unsigned calls = 0;

	for (int i = 0; i < 1000; i++)
		mv_prefault(&prefaulter, used, SIZE, 0, 1);
	for (; !resident_bytes(fresh) && calls <= UINT8_MAX; calls++)
		mv_prefault(&prefaulter, fresh, SIZE, 0, 1);
	assert_in_range(calls, 2, UINT8_MAX);
	munmap(used, SIZE);
	munmap(fresh, SIZE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(maps_a_batch_ahead_and_nothing_outside),
		cmocka_unit_test(pauses_after_used_buffers_and_then_resumes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
