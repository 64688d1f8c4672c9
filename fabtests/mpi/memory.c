/*
 * Buffers whose pages are replaced between transfers. A transport that keeps a registration too
 * long sends, or receives into, the old pages. Only a bed that pins pages can show that; any bed
 * can show a deadlock with the MPI library's own memory hooks.
 */
#include "check.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

/* Enough for a transport that registers only the buffers that it has seen before. */
#define REUSES 3
#define REWRITE_COUNT 20

static unsigned char munmap_code[16];

/* MPI libraries hook a function by writing a jump over its first instructions. */
static const void *munmap_address(void)
{
	return dlsym(RTLD_DEFAULT, "munmap");
}

void memory_hooks_note(void)
{
	memcpy(munmap_code, munmap_address(), sizeof(munmap_code));
}

bool memory_hooks_active(void)
{
	return memcmp(munmap_code, munmap_address(), sizeof(munmap_code)) != 0;
}

static void *map(void *address, size_t size, int flags)
{
	void *pages = mmap(address, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	REQUIRE(pages != MAP_FAILED);
	return pages;
}

/* Another thread may take the address in between, so it is only a hint. */
static void *unmap_and_map(void *buffer, size_t size)
{
	REQUIRE(munmap(buffer, size) == 0);
	return map(buffer, size, 0);
}

static void *map_over(void *buffer, size_t size)
{
	return map(buffer, size, MAP_FIXED);
}

static void *move_over(void *buffer, size_t size)
{
	void *moved = mremap(map(NULL, size, 0), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, buffer);

	REQUIRE(moved == buffer);
	return moved;
}

static void *discard(void *buffer, size_t size)
{
	REQUIRE(madvise(buffer, size, MADV_DONTNEED) == 0);
	return buffer;
}

/* The kernel reports no event for this. */
static void *attach_segment_in_middle(void *buffer, size_t size)
{
	const size_t page_size = getpagesize();
	char *middle = (char *)buffer + size / 2 / page_size * page_size;
	int segment = shmget(IPC_PRIVATE, page_size, 0600);

	REQUIRE(segment >= 0 && shmat(segment, middle, SHM_REMAP) == middle);
	REQUIRE(shmctl(segment, IPC_RMID, NULL) == 0);
	return buffer;
}

static void *free_and_allocate(void *buffer, size_t size)
{
	free(buffer);
	malloc_trim(0);
	return allocate(size);
}

static void exchange(const void *out, void *in, size_t size, int tag)
{
	MPI_Sendrecv(out, (int)size, MPI_BYTE, job.next, tag, in, (int)size, MPI_BYTE, job.previous,
		     tag, WORLD, MPI_STATUS_IGNORE);
	pattern_verify(in, size, job.previous, tag);
}

static void exchange_repeatedly(void *const buffers[2], size_t size)
{
	static int tag;

	for (int reuse = 0; reuse < REUSES; reuse++, tag++) {
		pattern_fill(buffers[0], size, job.rank, tag);
		exchange(buffers[0], buffers[1], size, tag);
	}
}

static void replace_and_exchange(void *buffers[2], size_t size, void *(*replace)(void *, size_t))
{
	buffers[0] = replace(buffers[0], size);
	buffers[1] = replace(buffers[1], size);
	exchange_repeatedly(buffers, size);
}

static size_t buffer_size(void)
{
	return job.max_size ? capped(MIB) : 1;
}

/* Nothing is replaced, unless the transport's own check of a cached buffer causes copy-on-write. */
static void rewrite_and_exchange(size_t size)
{
	void *buffers[] = {allocate(size), allocate(size)};

	for (int count = 0; count < REWRITE_COUNT; count += REUSES)
		exchange_repeatedly(buffers, size);
	free(buffers[0]);
	free(buffers[1]);
}

/* New buffers, because a cache may back off from those that have often been replaced. */
static void attach_and_exchange(size_t size)
{
	void *buffers[] = {map(NULL, size, 0), map(NULL, size, 0)};

	exchange_repeatedly(buffers, size);
	replace_and_exchange(buffers, size, attach_segment_in_middle);
	REQUIRE(munmap(buffers[0], size) == 0 && munmap(buffers[1], size) == 0);
}

void case_remap(void)
{
	const size_t size = buffer_size();
	void *mapped[] = {map(NULL, size, 0), map(NULL, size, 0)};
	void *allocated[] = {allocate(size), allocate(size)};

	rewrite_and_exchange(capped(64 * KIB));
	attach_and_exchange(size);
	exchange_repeatedly(mapped, size);
	replace_and_exchange(mapped, size, unmap_and_map);
	replace_and_exchange(mapped, size, map_over);
	replace_and_exchange(mapped, size, move_over);
	replace_and_exchange(mapped, size, discard);
	exchange_repeatedly(allocated, size);
	replace_and_exchange(allocated, size, free_and_allocate);
	for (int i = 0; i < 2; i++) {
		REQUIRE(munmap(mapped[i], size) == 0);
		free(allocated[i]);
	}
}

/* Pages that could only be read when they were first sent are later received into. */
void case_read_only(void)
{
	const size_t size = buffer_size();
	void *constant = map(NULL, size, 0), *other = allocate(size);

	pattern_fill(constant, size, job.rank, 0);
	REQUIRE(mprotect(constant, size, PROT_READ) == 0);
	for (int reuse = 0; reuse < REUSES; reuse++) {
		memset(other, 0, size);
		exchange(constant, other, size, 0);
	}
	REQUIRE(mprotect(constant, size, PROT_READ | PROT_WRITE) == 0);
	pattern_fill(other, size, job.rank, 1);
	exchange(other, constant, size, 1);
	REQUIRE(munmap(constant, size) == 0);
	free(other);
}
