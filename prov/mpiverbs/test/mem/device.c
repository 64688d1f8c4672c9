#include "device.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/syscall.h>

#undef ibv_reg_mr

struct registration {
	struct ibv_mr mr;
	int access;
	uint64_t stamps;
};

struct device device;
struct mv_cache *cache;
static size_t descriptors;

static uint64_t read_stamps(const char *pages, size_t length)
{
	uint64_t words[2] = {};

	for (size_t offset = 0; offset < length; offset += PAGE) {
		memcpy(&words[1], pages + offset, sizeof(words[1]));
		words[0] = mv_digest(words, sizeof(words));
	}
	return words[0];
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	int populate = access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	bool fits = device.pinned + length <= device.memlock;
	struct registration *made;

	device.attempts++;
	if (!fits || madvise(addr, length, populate)) {
		errno = fits ? EFAULT : ENOMEM;
		return NULL;
	}
	made = malloc(sizeof(*made));
	if (!made)
		return NULL;
	*made = (struct registration){
		{.pd = pd, .addr = addr, .length = length}, access, read_stamps(addr, length)};
	device.live++;
	device.pinned += length;
	return &made->mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	device.live--;
	device.pinned -= mr->length;
	free(mr);
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return device.fork_status;
}

int open_cache(void **)
{
	alarm(WATCHDOG);
	device = (struct device){.memlock = SIZE_MAX, .fork_status = IBV_FORK_UNNEEDED};
	descriptors = count_descriptors();
	return mv_cache_open(ROOMY, &cache);
}

int close_cache(void **)
{
	mv_cache_close(cache);
	return device.live || count_descriptors() != descriptors ? -1 : 0;
}

void reopen_cache(size_t limit)
{
	mv_cache_close(cache);
	assert_int_equal(mv_cache_open(limit, &cache), 0);
}

void need_userfaultfd(void)
{
	int descriptor = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	if (descriptor < 0)
		skip();
	close(descriptor);
}

void stamp(char *pages, size_t length)
{
	static atomic_uint_fast64_t last;

	for (size_t offset = 0; offset < length; offset += PAGE) {
		uint64_t next = atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1;

		memcpy(pages + offset, &next, sizeof(next));
	}
}

/*
 * Linux fills the highest gap first. With one left above the pages, a sanitizer's own mappings do
 * not take their address while a test has them unmapped.
 */
char *map_pages(size_t length)
{
	constexpr size_t gap = 64 * MV_MIB;
	char *pages = mmap(NULL, length + gap, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	assert_int_equal(munmap(pages + mv_round_up(length, PAGE), gap), 0);
	stamp(pages, length);
	return pages;
}

bool map_at(char *address, size_t length, int how)
{
	if (mmap(address, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | how, -1,
		 0) != address)
		return false;
	stamp(address, length);
	return true;
}

int access_of(const struct ibv_mr *mr)
{
	return ((const struct registration *)mr)->access;
}

static void check(const struct ibv_mr *mr, const char *buffer, size_t length, unsigned access)
{
	const char *start = mr->addr;

	assert_true(start <= buffer && buffer + length <= start + mr->length);
	assert_true(!(access & MV_ACCESS_SINK) || access_of(mr) & IBV_ACCESS_LOCAL_WRITE);
	assert_true(!(access & MV_ACCESS_EXPOSED) || access_of(mr) & IBV_ACCESS_REMOTE_READ);
	assert_false(access_of(mr) & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
	assert_int_equal(((const struct registration *)mr)->stamps, read_stamps(start, mr->length));
}

bool use(struct mv_cache *through, const char *buffer, size_t length, unsigned access)
{
	struct mv_region *region = mv_cache_acquire(through, buffer, length, access);
	const struct ibv_mr *mr = region ? mv_region_mr(region, 0, NULL) : NULL;

	if (mr)
		check(mr, buffer, length, access);
	if (region)
		mv_cache_release(through, region);
	return mr;
}

bool use_hits(const char *buffer, size_t length, unsigned access)
{
	uint64_t hits = mv_cache_counts(cache).hits;

	return use(cache, buffer, length, access) && mv_cache_counts(cache).hits > hits;
}

void warm(const char *buffer, size_t length, unsigned access)
{
	need_userfaultfd();
	for (int uses = 0; !use_hits(buffer, length, access); uses++)
		assert_true(uses < 4);
}
