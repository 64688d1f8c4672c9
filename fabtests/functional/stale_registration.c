/*
 * A buffer's pages are replaced between two transfers on one address. A provider that keeps the
 * old registration sends the old pages, or receives into them. Only a real device pins pages, so
 * only there can these tests catch it. Over verbs, each replacement follows a cache hit on both
 * ranks. The last tests check that the cache then gives up the old pages and their mapping.
 */
#include <errno.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rdma/fi_ext_mpiverbs.h>

#include "harness/bed.h"
#include "harness/endpoint.h"

/* Below 1 MiB, so that a payload is fetched only if both ranks have its buffer cached. */
#define LENGTH (320 * KIB)
#define PAGE ((size_t)getpagesize())

#define POLL_INTERVAL_US 10000
#define WITH_STATISTICS .settings = "FI_MPIVERBS_STATS=1"

/* Where no hit is expected: enough transfers for a cache to have taken the buffer in by mistake. */
#define UNCACHED_TRANSFER_COUNT 4

/* Rank 0 sends from its buffer and rank 1 receives into its own. */
struct fixture {
	struct endpoint *endpoint;
	bool expects_hits;
	uint64_t transfer_count, min_hit_count;
};

static bool map_at(char *address, size_t length, int how)
{
	return mmap(address, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | how, -1,
		    0) == address;
}

/* Linux fills the highest gap first, so nobody else takes this address while it is unmapped. */
static char *map_below_a_gap(void)
{
	constexpr size_t gap = 64 * MIB;
	char *buffer = map_pages(LENGTH + gap);

	SYSTEM(!munmap(buffer + LENGTH, gap));
	return buffer;
}

static void by_munmap(char *buffer)
{
	SYSTEM(!munmap(buffer, LENGTH));
	SYSTEM(map_at(buffer, LENGTH, MAP_FIXED_NOREPLACE));
}

static void by_fixed_mmap(char *buffer)
{
	SYSTEM(map_at(buffer, LENGTH, MAP_FIXED));
}

static void by_one_page(char *buffer)
{
	SYSTEM(map_at(buffer + LENGTH - 2 * PAGE, PAGE, MAP_FIXED));
}

static void move_pages(char *from, char *to)
{
	SYSTEM(mremap(from, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void by_mremap_onto(char *buffer)
{
	move_pages(map_pages(LENGTH), buffer);
}

/* The old pages stay mapped, elsewhere. */
static void by_mremap_away(char *buffer)
{
	move_pages(buffer, map_pages(LENGTH));
	SYSTEM(map_at(buffer, LENGTH, MAP_FIXED_NOREPLACE));
}

static void by_madvise(char *buffer)
{
	SYSTEM(!madvise(buffer, LENGTH, MADV_DONTNEED));
}

static void *unmap(void *buffer)
{
	SYSTEM(!munmap(buffer, LENGTH));
	return NULL;
}

/* Returns as soon as the address is free again, which may be before munmap has returned. */
static void by_other_thread(char *buffer)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, unmap, buffer));
	OK(pthread_detach(thread));
	while (!map_at(buffer, LENGTH, MAP_FIXED_NOREPLACE)) {
		SYSTEM(errno == EEXIST);
		sched_yield();
	}
}

static char *attach_segment(char *address, size_t length, int how)
{
	int segment = shmget(IPC_PRIVATE, length, 0600);
	char *buffer = shmat(segment, address, how);

	SYSTEM(segment >= 0 && !shmctl(segment, IPC_RMID, NULL) && (intptr_t)buffer != -1);
	return buffer;
}

static void by_shmdt(char *buffer)
{
	SYSTEM(!shmdt(buffer));
	attach_segment(buffer, LENGTH, 0);
}

static void by_shmat_in_the_middle(char *buffer)
{
	attach_segment(buffer + 128 * KIB, 64 * KIB, SHM_REMAP);
}

/* On Linux before 5.19, the next store to each page copies it. */
static void by_mprotect(char *buffer)
{
	SYSTEM(!mprotect(buffer, LENGTH, PROT_READ));
	SYSTEM(!mprotect(buffer, LENGTH, PROT_READ | PROT_WRITE));
}

/* The stores come while the child may share the pages. */
static void by_copy_on_write(char *buffer)
{
	int pipe_ends[2];
	char byte;

	SYSTEM(!pipe(pipe_ends));

	pid_t child = child_start();

	if (child == 0)
		_exit(read(pipe_ends[0], &byte, 1) != 1);
	memset(buffer, 0, LENGTH);
	SYSTEM(write(pipe_ends[1], "", 1) == 1);
	AT(child_expect_success(child));
	close(pipe_ends[0]);
	close(pipe_ends[1]);
}

/* malloc first gets room to spare, so that it leaves the end of the heap to us. */
static char *extend_heap(void)
{
	mallopt(M_TOP_PAD, 64 * MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * MIB);
	mallopt(M_MMAP_THRESHOLD, 32 * MIB);

	void *volatile room = malloc(16 * MIB);

	free(room);

	char *end = sbrk(0), *buffer = end + (-(uintptr_t)end & (PAGE - 1));

	SYSTEM(!brk(buffer + LENGTH));
	return buffer;
}

static void by_brk(char *buffer)
{
	CHECK(sbrk(0) == buffer + LENGTH);
	SYSTEM(!brk(buffer) && !brk(buffer + LENGTH));
}

/* -1 where the kernel or a seccomp filter denies what the cache needs. */
static int open_userfaultfd(void)
{
	struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP};
	int descriptor = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	if (descriptor < 0 || !ioctl(descriptor, UFFDIO_API, &api))
		return descriptor;
	close(descriptor);
	return -1;
}

static bool has_userfaultfd(void)
{
	int descriptor = open_userfaultfd();

	return descriptor >= 0 && !close(descriptor);
}

/* The key makes the ranks one job, which may keep cached keys. */
static struct fixture open_fixture(bool cacheable)
{
	return (struct fixture){.endpoint = START(.auth_key = "stale-registration"),
				.expects_hits = cacheable && self.verbs && has_userfaultfd()};
}

static void close_fixture(struct fixture *fixture)
{
	static const char prefix[] = "cache hits=";

	capture_start();
	FINISH(fixture->endpoint);

	const char *statistics = capture_stop();

	if (self.verbs && !has_userfaultfd())
		skip("the data was right, but without userfaultfd nothing was cached");
	if (!fixture->expects_hits)
		return;
	CONTAINS(statistics, prefix);

	uint64_t hit_count = strtoull(strstr(statistics, prefix) + strlen(prefix), NULL, 10);

	if (hit_count < fixture->min_hit_count)
		FAIL("%ju cache hits, expected at least %ju", (uintmax_t)hit_count,
		     (uintmax_t)fixture->min_hit_count);
}

static uint64_t read_fetched_count(const struct endpoint *endpoint)
{
	struct fi_mpiverbs_ops_statistics *ops;
	struct fi_mpiverbs_statistics statistics;

	OK(fi_open_ops(&endpoint->ep->fid, FI_MPIVERBS_OPS_STATISTICS, 0, (void **)&ops, NULL));
	OK(ops->read(endpoint->ep, &statistics, sizeof(statistics)));
	return statistics.fetched;
}

/* Sends new contents, and compares every byte. Tells both ranks whether the payload was fetched. */
static bool transfer_buffer(struct fixture *fixture, char *buffer)
{
	struct request request = {.peer = !self.rank,
				  .buffer = buffer,
				  .length = LENGTH,
				  .id = fixture->transfer_count++};
	uint64_t fetched_before = read_fetched_count(fixture->endpoint);
	bool fetched, fetched_by_rank[2];

	COMPLETE(POST(fixture->endpoint, &request, !self.rank));
	fetched = read_fetched_count(fixture->endpoint) > fetched_before;
	AT(gather(&fetched, fetched_by_rank, sizeof(fetched), progress_idly, fixture->endpoint));
	return fetched_by_rank[1];
}

/* An invalidated buffer is copied at its next use, so the second fetch in a row is a hit. */
static void transfer_until_hit(struct fixture *fixture, char *buffer)
{
	if (!fixture->expects_hits) {
		for (int i = 0; i < UNCACHED_TRANSFER_COUNT; i++)
			transfer_buffer(fixture, buffer);
		return;
	}
	for (int fetch_count = 0; fetch_count < 2;)
		fetch_count = transfer_buffer(fixture, buffer) ? fetch_count + 1 : 0;
	fixture->min_hit_count++;
}

static void replace_between_transfers(struct fixture *fixture, char *buffer,
				      void (*replace)(char *), int replacement_count)
{
	for (int i = 0; i < replacement_count; i++) {
		note("after %d replacements", i);
		transfer_until_hit(fixture, buffer);
		replace(buffer);
	}
	note("after %d replacements", replacement_count);
	transfer_buffer(fixture, buffer);
}

static void test_replacement(bool cacheable, char *(*create_buffer)(void), void (*replace)(char *),
			     int replacement_count)
{
	struct fixture fixture = open_fixture(cacheable);

	replace_between_transfers(&fixture, create_buffer(), replace, replacement_count);
	close_fixture(&fixture);
}

static void anonymous(void)
{
	static void (*const ways[])(char *) = {by_munmap,      by_fixed_mmap,	by_one_page,
					       by_mremap_onto, by_mremap_away,	by_madvise,
					       by_mprotect,    by_copy_on_write};

	test_replacement(true, map_below_a_gap, ways[self.variant], 2);
}
TEST("stale-registration/munmap", anonymous, .variant = 0, WITH_STATISTICS);
TEST("stale-registration/fixed-mmap", anonymous, .variant = 1, WITH_STATISTICS);
TEST("stale-registration/one-page", anonymous, .variant = 2, WITH_STATISTICS);
TEST("stale-registration/mremap-onto", anonymous, .variant = 3, WITH_STATISTICS);
TEST("stale-registration/mremap-away", anonymous, .variant = 4, WITH_STATISTICS);
TEST("stale-registration/madvise", anonymous, .variant = 5, WITH_STATISTICS);
TEST("stale-registration/mprotect", anonymous, .variant = 6, WITH_STATISTICS);
TEST("stale-registration/copy-on-write", anonymous, .variant = 7, WITH_STATISTICS);

static void test_without_cache(void)
{
	test_replacement(false, map_below_a_gap, by_munmap, 2);
}
TEST("stale-registration/no-cache", test_without_cache, .settings = "FI_MPIVERBS_MR_CACHE=0");

/* A hit must not itself make the next store replace a page. */
static void test_rewrite(void)
{
	struct fixture fixture = open_fixture(true);
	char *buffer = map_pages(LENGTH);

	for (int i = 0; i < 3; i++)
		transfer_until_hit(&fixture, buffer);
	close_fixture(&fixture);
}
TEST("stale-registration/rewrite", test_rewrite, WITH_STATISTICS);

/* Each buffer is new, because the cache backs off from an address that is often replaced. */
static void other_thread(void)
{
	struct fixture fixture = open_fixture(true);

	for (int i = 0; i < 6; i++)
		replace_between_transfers(&fixture, map_below_a_gap(), by_other_thread, 1);
	close_fixture(&fixture);
}
TEST("stale-registration/other-thread", other_thread, WITH_STATISTICS);

static void test_shmat(void)
{
	test_replacement(true, map_below_a_gap, by_shmat_in_the_middle, 1);
}
TEST("stale-registration/shmat", test_shmat, WITH_STATISTICS);

static char *create_segment_buffer(void)
{
	return attach_segment(map_below_a_gap(), LENGTH, SHM_REMAP);
}

static void segment(void)
{
	test_replacement(false, create_segment_buffer, by_shmdt, 2);
}
TEST("stale-registration/shmdt", segment);

static void heap(void)
{
	test_replacement(true, extend_heap, by_brk, 2);
}
TEST("stale-registration/brk", heap, WITH_STATISTICS);

/* Whether a userfaultfd of the application can register the pages. */
static bool try_register_pages(const char *pages, size_t length)
{
	struct uffdio_register request = {.range = {(uintptr_t)pages, length},
					  .mode = UFFDIO_REGISTER_MODE_MISSING};
	int descriptor = open_userfaultfd();
	bool registered = !ioctl(descriptor, UFFDIO_REGISTER, &request);

	SYSTEM(registered || errno == EBUSY);
	close(descriptor);
	return registered;
}

/*
 * Unmaps a cached buffer, whose mapping has one more page, and makes no further libfabric call.
 * Inaccessible pages keep that mapping from merging with others.
 */
static void test_release_after_munmap(void)
{
	struct fixture fixture = open_fixture(true);
	char *buffer = (char *)map_pages(LENGTH + 3 * PAGE) + PAGE, *remainder = buffer + LENGTH;

	if (!fixture.expects_hits)
		skip("without userfaultfd nothing is cached");
	SYSTEM(!mprotect(buffer - PAGE, PAGE, PROT_NONE));
	SYSTEM(!mprotect(remainder + PAGE, PAGE, PROT_NONE));
	transfer_until_hit(&fixture, buffer);
	CHECK(!try_register_pages(remainder, PAGE));
	/* Lets the connection's timers expire, so that none wakes the service thread later. */
	sleep_us(500000);
	QUIET_BARRIER();

	long expected_kib = pinned_kib() - (long)(LENGTH / KIB);

	SYSTEM(!munmap(buffer, LENGTH));
	note("waiting for the buffer to be unpinned");
	/* The rdma_rxe of Linux 5.10 itself keeps the source of a recent RDMA read pinned. */
	while ((self.rank == 1 || bed_is_model()) && pinned_kib() > expected_kib)
		sleep_us(POLL_INTERVAL_US);
	note("waiting for the rest of the mapping to be unwatched");
	while (!try_register_pages(remainder, PAGE))
		sleep_us(POLL_INTERVAL_US);
	QUIET_BARRIER();
	close_fixture(&fixture);
}
TEST("registration-cache/release", test_release_after_munmap, .verbs = true, WITH_STATISTICS);
