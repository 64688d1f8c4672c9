/*
 * A made-up device for the registration cache: device.c takes the place of libibverbs' calls.
 *
 * It pins nothing. Instead every page starts with a stamp that no other page has had, and a
 * registration remembers the stamps that it saw, so one that outlived its pages can be told.
 */
#ifndef MV_TEST_MEM_DEVICE_H
#define MV_TEST_MEM_DEVICE_H

#include <stdatomic.h>
#include <sys/mman.h>

#include "../unit.h"
#include "mem/cache.h"

#define PAGE ((size_t)getpagesize())
/* The cache registers a small buffer at its second use, and a large one at its first. */
#define SMALL (4 * PAGE)
#define LARGE MV_MIB
#define ROOMY (1024 * MV_MIB)

extern struct device {
	atomic_size_t attempts, live, pinned;
	size_t memlock;
	enum ibv_fork_status fork_status;
} device;

/* The cache of the running case. */
extern struct mv_cache *cache;

int open_cache(void **state);
/* Fails the case if a registration or a descriptor is left. */
int close_cache(void **state);
#define CACHE_TEST(name) cmocka_unit_test_setup_teardown(name, open_cache, close_cache)

void reopen_cache(size_t limit);
/* Skips the case where the system refuses the call, as containers do. */
void need_userfaultfd(void);

void stamp(char *pages, size_t length);
/* Private, anonymous and stamped. */
char *map_pages(size_t length);
bool map_at(char *address, size_t length, int how);

int access_of(const struct ibv_mr *mr);

/*
 * One transfer's use of a buffer. Returns whether it was registered, after checking that the
 * registration covers it, allows the access and holds today's pages.
 */
bool use(struct mv_cache *through, const char *buffer, size_t length, unsigned access);
bool use_hits(const char *buffer, size_t length, unsigned access);
/* Uses the buffer until it is cached. */
void warm(const char *buffer, size_t length, unsigned access);

#endif
