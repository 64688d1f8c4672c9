/* The registration cache when its pages are replaced, with the kernel's real userfaultfd. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "device.h"

#define THREADS 8

/* While the test holds this, the monitor sleeps with its events unread. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

/* While this watched page is set, every free discards it, under the allocator's lock. */
static char *_Atomic arena;
static pthread_mutex_t arena_lock = PTHREAD_MUTEX_INITIALIZER;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for --wrap */
int __real_poll(struct pollfd *waits, nfds_t count, int timeout);
int __wrap_poll(struct pollfd *waits, nfds_t count, int timeout);
void __real_free(void *memory);
void __wrap_free(void *memory);

__attribute__((used)) int __wrap_poll(struct pollfd *waits, nfds_t count, int timeout)
{
	int ready = __real_poll(waits, count, timeout);

	pthread_mutex_lock(&gate);
	pthread_mutex_unlock(&gate);
	return ready;
}

__attribute__((used)) void __wrap_free(void *memory)
{
	if (arena) {
		pthread_mutex_lock(&arena_lock);
		madvise(arena, PAGE, MADV_DONTNEED);
		pthread_mutex_unlock(&arena_lock);
	}
	__real_free(memory);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* The old registration is not used again, and goes. */
static void replace_pages(char *buffer, void (*replace)(char *buffer))
{
	warm(buffer, LARGE, MV_ACCESS_EXPOSED);
	replace(buffer);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_EXPOSED));
	assert_int_equal(mv_cache_counts(cache).invalidations, 1);
	mv_cache_shrink(cache);
	assert_int_equal(device.live, 0);
}

static void by_munmap(char *buffer)
{
	assert_int_equal(munmap(buffer, LARGE), 0);
	assert_true(map_at(buffer, LARGE, MAP_FIXED_NOREPLACE));
}

static void by_fixed_mmap(char *buffer)
{
	assert_true(map_at(buffer, LARGE, MAP_FIXED));
}

static void by_mmap_of_last_page(char *buffer)
{
	assert_true(map_at(buffer + LARGE - PAGE, PAGE, MAP_FIXED));
}

static void move_pages(char *from, char *to, int how)
{
	assert_ptr_equal(mremap(from, LARGE, LARGE, MREMAP_MAYMOVE | MREMAP_FIXED | how, to), to);
}

static void by_mremap_onto(char *buffer)
{
	move_pages(map_pages(LARGE), buffer, 0);
}

static void by_mremap_away(char *buffer)
{
	move_pages(buffer, map_pages(LARGE), 0);
	assert_true(map_at(buffer, LARGE, MAP_FIXED_NOREPLACE));
}

static void by_mremap_that_keeps_the_mapping(char *buffer)
{
	move_pages(buffer, map_pages(LARGE), MREMAP_DONTUNMAP);
}

static void by_mremap_down_and_up(char *buffer)
{
	assert_ptr_equal(mremap(buffer, LARGE, PAGE, 0), buffer);
	assert_ptr_equal(mremap(buffer, PAGE, LARGE, 0), buffer);
}

static void by_madvise_dontneed(char *buffer)
{
	assert_int_equal(madvise(buffer + PAGE, PAGE, MADV_DONTNEED), 0);
}

static void by_madvise_free(char *buffer)
{
	assert_int_equal(madvise(buffer + PAGE, PAGE, MADV_FREE), 0);
}

static char *attach_segment(char *address, size_t length, int how)
{
	int segment = shmget(IPC_PRIVATE, length, 0600);
	char *buffer = shmat(segment, address, how);

	assert_int_equal(shmctl(segment, IPC_RMID, NULL), 0);
	assert_ptr_not_equal(buffer, MAP_FAILED);
	stamp(buffer, length);
	return buffer;
}

static void by_shmat(char *buffer)
{
	attach_segment(buffer, LARGE, SHM_REMAP);
}

static void by_shmat_in_the_middle(char *buffer)
{
	attach_segment(buffer + LARGE / 2, PAGE, SHM_REMAP);
}

static void by_shmat_of_last_page(char *buffer)
{
	attach_segment(buffer + LARGE - PAGE, PAGE, SHM_REMAP);
}

/* The kernel reports neither call. */
static void unmap_without_event(char *pages, size_t length)
{
	assert_int_equal(shmdt(attach_segment(pages, length, SHM_REMAP)), 0);
}

static void by_mmap_after_shmdt(char *buffer)
{
	unmap_without_event(buffer, LARGE);
	assert_true(map_at(buffer, LARGE, MAP_FIXED_NOREPLACE));
}

static void replaced(void **state)
{
	replace_pages(map_pages(LARGE), (void (*)(char *))*state);
}
#define REPLACED(how) {"replaced_" #how, replaced, open_cache, close_cache, (void *)(how)}

static void by_brk(char *buffer)
{
	assert_ptr_equal(sbrk(0), buffer + LARGE);
	assert_int_equal(brk(buffer), 0);
	assert_int_equal(brk(buffer + LARGE), 0);
}

static void replaced_by_brk(void **)
{
	char *buffer;

	/* malloc gets room to spare, so that it leaves the end of the heap to us. */
	mallopt(M_TOP_PAD, 4 * MV_MIB);
	mallopt(M_TRIM_THRESHOLD, 64 * MV_MIB);
	mallopt(M_MMAP_THRESHOLD, 8 * MV_MIB);
	void *volatile room = malloc(4 * MV_MIB);

	free(room);
	buffer = (char *)mv_round_up((uintptr_t)sbrk(0), PAGE);
	assert_int_equal(brk(buffer + LARGE), 0);
	stamp(buffer, LARGE);
	replace_pages(buffer, by_brk);
}

static void replaced_by_shmdt(void **)
{
	char *buffer = attach_segment(map_pages(LARGE), LARGE, SHM_REMAP);

	for (int round = 0; round < 3; round++) {
		assert_true(use(cache, buffer, LARGE, MV_ACCESS_SINK));
		assert_int_equal(shmdt(buffer), 0);
		attach_segment(buffer, LARGE, 0);
	}
	assert_int_equal(device.attempts, 3);
}

static void replaced_mapping_is_watched_again(void **)
{
	char *buffer = map_pages(2 * LARGE);

	warm(buffer, LARGE, MV_ACCESS_SINK);
	unmap_without_event(buffer, 2 * LARGE);
	assert_true(map_at(buffer, 2 * LARGE, MAP_FIXED_NOREPLACE));
	warm(buffer + LARGE, LARGE, MV_ACCESS_SINK);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_SINK));
}

static void watched_mapping_moves_over_a_replaced_one(void **)
{
	char *buffer = map_pages(LARGE), *other = map_pages(LARGE);

	warm(buffer, LARGE, MV_ACCESS_SINK);
	warm(other, LARGE, MV_ACCESS_SINK);
	unmap_without_event(buffer, LARGE);
	move_pages(other, buffer, 0);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_SINK));
}

/* The mapping grows back with no event, so only the absent page shows the replacement. */
static void first_page_is_absent(void **)
{
	char *pages = map_pages(PAGE + LARGE), *buffer = pages + PAGE;

	for (size_t absent_size = PAGE; absent_size <= LARGE; absent_size += LARGE - PAGE) {
		warm(buffer, LARGE, MV_ACCESS_SINK);
		unmap_without_event(buffer, LARGE);
		assert_ptr_equal(mremap(pages, PAGE, PAGE + LARGE, 0), pages);
		stamp(buffer + absent_size, LARGE - absent_size);
		assert_false(use_hits(buffer, LARGE, MV_ACCESS_SINK));
	}
}

static void neighbours_stay_cached(void **)
{
	char *buffers = map_pages(3 * SMALL);

	for (size_t i = 0; i < 3; i++)
		warm(buffers + i * SMALL, SMALL, MV_ACCESS_SINK);
	assert_int_equal(munmap(buffers + SMALL, SMALL), 0);
	assert_true(use_hits(buffers, SMALL, MV_ACCESS_SINK));
	assert_true(use_hits(buffers + 2 * SMALL, SMALL, MV_ACCESS_SINK));
	mv_cache_reap(cache);
	assert_int_equal(device.live, 2);
}

static void stale_region_lasts_while_held(void **)
{
	char *buffer = map_pages(LARGE);
	struct mv_region *held;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	held = mv_cache_acquire(cache, buffer, LARGE, MV_ACCESS_SINK);
	by_fixed_mmap(buffer);
	warm(buffer, LARGE, MV_ACCESS_SINK);
	assert_int_equal(device.live, 2);
	mv_cache_release(cache, held);
	assert_int_equal(device.live, 1);
}

/* The kernel reports a discard before it happens, so pages pinned just after may still go. */
static void discarded_pages_are_not_cached_at_once(void **)
{
	char *buffer = map_pages(LARGE);
	uint64_t start;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	start = mv_now();
	by_madvise_dontneed(buffer);
	while (!use_hits(buffer, LARGE, MV_ACCESS_SINK))
		usleep(5000);
	assert_true(mv_now() - start >= 100 * MV_MILLISECOND);
}

static void *unmap_last_page(void *buffer)
{
	assert_int_equal(syscall(SYS_munmap, (char *)buffer + LARGE - PAGE, PAGE), 0);
	return NULL;
}

static void address_is_reused_before_the_event_is_read(void **)
{
	char *buffer = map_pages(LARGE);
	pthread_t thread;
	struct mv_region *region;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	pthread_mutex_lock(&gate);
	thread = start_thread(unmap_last_page, buffer);
	while (!map_at(buffer + LARGE - PAGE, PAGE, MAP_FIXED_NOREPLACE))
		sched_yield();
	region = mv_cache_acquire(cache, buffer, LARGE, MV_ACCESS_SINK);
	uint64_t reported = mv_cache_counts(cache).invalidations;

	pthread_mutex_unlock(&gate);
	pthread_join(thread, NULL);
	assert_int_equal(reported, 0);
	assert_null(region);
	warm(buffer, LARGE, MV_ACCESS_SINK);
}

static void every_cache_is_told(void **)
{
	char *buffer = map_pages(LARGE);
	struct mv_cache *other;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	assert_int_equal(mv_cache_open(ROOMY, &other), 0);
	assert_true(use(other, buffer, LARGE, MV_ACCESS_SINK));
	by_mmap_of_last_page(buffer);
	assert_true(use(other, buffer, LARGE, MV_ACCESS_SINK));
	assert_int_equal(mv_cache_counts(other).invalidations, 1);
	mv_cache_close(other);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_SINK));
	by_mmap_of_last_page(buffer);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_SINK));
}

static void *clean_up_in_child(void *buffer)
{
	assert_false(use(cache, buffer, LARGE, MV_ACCESS_SINK));
	assert_int_equal(munmap(buffer, LARGE), 0);
	assert_false(mv_cache_shrink(cache));
	mv_cache_close(cache);
	assert_int_equal(device.live, 1);
	return NULL;
}

static void child_leaves_the_parents_regions_alone(void **)
{
	char *buffer = map_pages(LARGE);

	warm(buffer, LARGE, MV_ACCESS_SINK);
	finish_child(start_child(clean_up_in_child, buffer));
	assert_true(use_hits(buffer, LARGE, MV_ACCESS_SINK));
	replace_pages(buffer, by_mmap_of_last_page);
}

static void fork_empties_the_cache_on_old_kernels(void **)
{
	char *buffer = map_pages(LARGE);

	device.fork_status = IBV_FORK_DISABLED;
	warm(buffer, LARGE, MV_ACCESS_SINK);
	finish_child(start_child(clean_up_in_child, buffer));
	stamp(buffer, LARGE);
	assert_false(use_hits(buffer, LARGE, MV_ACCESS_SINK));
}

static void *read_byte(void *descriptor)
{
	char byte;

	assert_int_equal(read(*(int *)descriptor, &byte, 1), 1);
	return NULL;
}

/* If the child kept the userfaultfd, munmap would wait for a reader that has gone. */
static void unmapping_works_after_close_while_a_child_lives(void **)
{
	char *buffer = map_pages(LARGE);
	int ends[2];
	pid_t child;

	warm(buffer, LARGE, MV_ACCESS_SINK);
	assert_int_equal(pipe(ends), 0);
	child = start_child(read_byte, &ends[0]);
	reopen_cache(ROOMY);
	assert_int_equal(munmap(buffer, LARGE), 0);
	assert_int_equal(write(ends[1], "", 1), 1);
	finish_child(child);
	close(ends[0]);
	close(ends[1]);
}

/* The filter binds this thread only. */
static void *use_without_userfaultfd(void *buffer)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {MV_COUNT(filter), filter};

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
	for (int uses = 0; uses < 4; uses++) {
		assert_true(use(cache, buffer, LARGE, MV_ACCESS_SINK));
		assert_false(use(cache, (char *)buffer + PAGE, SMALL, MV_ACCESS_SINK));
		assert_int_equal(device.live, 0);
	}
	return NULL;
}

static void without_userfaultfd_nothing_is_cached(void **)
{
	pthread_join(start_thread(use_without_userfaultfd, map_pages(LARGE)), NULL);
	assert_int_equal(device.attempts, 4);
}

struct churner {
	pthread_t thread;
	uint64_t seed, invalidations;
};

/* The threads' addresses pass from one to another as they unmap and map. */
static void *churn(void *argument)
{
	struct churner *churner = argument;
	struct mv_cache *own;

	seed = churner->seed;
	assert_int_equal(mv_cache_open(4 * SMALL, &own), 0);
	for (int round = 0; round < 150; round++) {
		size_t length = (1 + draw(3)) * SMALL;
		char *buffer = map_pages(length);

		for (uint64_t uses = draw(12); uses; uses--)
			use(own, buffer, draw(4) ? length : SMALL, MV_ACCESS_SINK << draw(2));
		assert_int_equal(munmap(buffer, length), 0);
	}
	churner->invalidations = mv_cache_counts(own).invalidations;
	mv_cache_close(own);
	return NULL;
}

static void threads_under_an_allocator_that_returns_pages_at_once(void **)
{
	struct churner churners[THREADS];
	char *page = map_pages(PAGE);
	uint64_t invalidations = 0;

	warm(page, PAGE, MV_ACCESS_SINK);
	arena = page;
	for (size_t i = 0; i < THREADS; i++) {
		churners[i].seed = i;
		churners[i].thread = start_thread(churn, &churners[i]);
	}
	for (size_t i = 0; i < THREADS; i++) {
		pthread_join(churners[i].thread, NULL);
		invalidations += churners[i].invalidations;
	}
	arena = NULL;
	assert_true(invalidations > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		REPLACED(by_munmap),
		REPLACED(by_fixed_mmap),
		REPLACED(by_mmap_of_last_page),
		REPLACED(by_mremap_onto),
		REPLACED(by_mremap_away),
		REPLACED(by_mremap_that_keeps_the_mapping),
		REPLACED(by_mremap_down_and_up),
		REPLACED(by_madvise_dontneed),
		REPLACED(by_madvise_free),
		REPLACED(by_shmat),
		REPLACED(by_shmat_in_the_middle),
		REPLACED(by_shmat_of_last_page),
		REPLACED(by_mmap_after_shmdt),
		CACHE_TEST(replaced_by_brk),
		CACHE_TEST(replaced_by_shmdt),
		CACHE_TEST(replaced_mapping_is_watched_again),
		CACHE_TEST(watched_mapping_moves_over_a_replaced_one),
		CACHE_TEST(first_page_is_absent),
		CACHE_TEST(neighbours_stay_cached),
		CACHE_TEST(stale_region_lasts_while_held),
		CACHE_TEST(discarded_pages_are_not_cached_at_once),
		CACHE_TEST(address_is_reused_before_the_event_is_read),
		CACHE_TEST(every_cache_is_told),
		CACHE_TEST(child_leaves_the_parents_regions_alone),
		CACHE_TEST(fork_empties_the_cache_on_old_kernels),
		CACHE_TEST(unmapping_works_after_close_while_a_child_lives),
		CACHE_TEST(without_userfaultfd_nothing_is_cached),
		CACHE_TEST(threads_under_an_allocator_that_returns_pages_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
