/*
 * Memory for the payloads of unexpected messages. From the heap, a flood would spend most of its
 * time in page faults, so it is packed into huge pages. Each is unmapped once all its blocks are
 * free. A zeroed arena is empty, and one whose blocks are all free holds no memory.
 */
#ifndef MV_PROTO_ARENA_H
#define MV_PROTO_ARENA_H

#include "base/prefault.h"

#define MV_ARENA_CHUNK_SIZE (2 * MV_MIB)

struct mv_arena {
	struct mv_arena_chunk *current, *spare;
	size_t chunk_count; /* in use */
	struct mv_prefaulter prefaulter;
};

/*
 * Returns a block aligned to 8 bytes, or NULL. `size` is at most half a chunk. It comes from malloc
 * where the chunks in use would otherwise exceed `chunk_bytes_limit`: one block keeps a whole
 * chunk.
 */
void *mv_arena_allocate(struct mv_arena *arena, size_t size, size_t chunk_bytes_limit);
void mv_arena_free(struct mv_arena *arena, void *block);

#endif
