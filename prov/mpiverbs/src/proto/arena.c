#include "proto/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

struct mv_arena_chunk {
	size_t used_bytes; /* with this header */
	size_t block_count;
};

struct block_header {
	struct mv_arena_chunk *chunk; /* NULL for a block from malloc */
};

/* A huge page needs an aligned address, so twice the size is mapped and the excess unmapped. */
static struct mv_arena_chunk *map_chunk(struct mv_arena *arena)
{
	char *mapping = mmap(NULL, 2 * MV_ARENA_CHUNK_SIZE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t offset = -(uintptr_t)mapping % MV_ARENA_CHUNK_SIZE;

	if (mapping == MAP_FAILED)
		return NULL;
	if (offset)
		munmap(mapping, offset);
	mapping += offset;
	munmap(mapping + MV_ARENA_CHUNK_SIZE, MV_ARENA_CHUNK_SIZE - offset);
	/* Both are only hints. Without huge pages, the second still saves the page faults. */
	madvise(mapping, MV_ARENA_CHUNK_SIZE, MADV_HUGEPAGE);
	mv_prefault_batch(&arena->prefaulter, mapping, MV_ARENA_CHUNK_SIZE);
	return (struct mv_arena_chunk *)mapping;
}

/* A chunk with `size` free bytes, or NULL. */
static struct mv_arena_chunk *get_chunk(struct mv_arena *arena, size_t size, size_t bytes_limit)
{
	struct mv_arena_chunk *chunk = arena->current;

	if (!bytes_limit)
		return NULL;
	if (chunk && size <= MV_ARENA_CHUNK_SIZE - chunk->used_bytes)
		return chunk;
	if (arena->chunk_count >= bytes_limit / MV_ARENA_CHUNK_SIZE)
		return NULL;
	chunk = arena->spare ? arena->spare : map_chunk(arena);
	if (!chunk)
		return NULL;
	*chunk = (struct mv_arena_chunk){.used_bytes = sizeof(*chunk)};
	arena->spare = NULL;
	arena->chunk_count++;
	return arena->current = chunk;
}

void *mv_arena_allocate(struct mv_arena *arena, size_t size, size_t chunk_bytes_limit)
{
	size_t block_size = sizeof(struct block_header) + mv_round_up(size, sizeof(uint64_t));
	struct mv_arena_chunk *chunk = get_chunk(arena, block_size, chunk_bytes_limit);
	struct block_header *header =
		chunk ? (void *)((char *)chunk + chunk->used_bytes) : malloc(block_size);

	if (!header)
		return NULL;
	header->chunk = chunk;
	if (chunk) {
		chunk->used_bytes += block_size;
		chunk->block_count++;
	}
	return header + 1;
}

/* While other chunks are in use, one is kept for a queue that fills as it drains. */
static void release_chunk(struct mv_arena *arena, struct mv_arena_chunk *chunk)
{
	if (arena->current == chunk)
		arena->current = NULL;
	if (arena->spare)
		munmap(arena->spare, MV_ARENA_CHUNK_SIZE);
	arena->spare = --arena->chunk_count ? chunk : NULL;
	if (!arena->spare)
		munmap(chunk, MV_ARENA_CHUNK_SIZE);
}

void mv_arena_free(struct mv_arena *arena, void *block)
{
	struct block_header *header = (struct block_header *)block - 1;

	if (!header->chunk)
		free(header);
	else if (!--header->chunk->block_count)
		release_chunk(arena, header->chunk);
}
