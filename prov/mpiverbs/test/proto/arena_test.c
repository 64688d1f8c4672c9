/* Blocks keep their contents, chunks stay within the limit, and no chunk outlasts its blocks. */
#include "proto/arena.h"

#include <string.h>

#include "../unit.h"

#define BLOCK_COUNT 500
#define CHUNK_LIMIT 4

struct block {
	unsigned char *bytes;
	size_t size;
};

static void check_and_free(struct mv_arena *arena, struct block *block, size_t index)
{
	assert_int_equal(block->bytes[0], index % 256);
	assert_int_equal(memcmp(block->bytes, block->bytes + 1, block->size - 1), 0);
	mv_arena_free(arena, block->bytes);
	block->bytes = NULL;
}

static void random_blocks_do_not_overlap(void **)
{
	static struct block blocks[BLOCK_COUNT];
	struct mv_arena arena = {};
	size_t peak_chunk_count = 0;

	for (int step = 0; step < 40 * BLOCK_COUNT; step++) {
		size_t index = draw(BLOCK_COUNT);
		struct block *block = &blocks[index];

		if (block->bytes) {
			check_and_free(&arena, block, index);
			continue;
		}
		block->size = 1 + draw(64 * MV_KIB);
		block->bytes = mv_arena_allocate(&arena, block->size,
						 draw(8) ? CHUNK_LIMIT * MV_ARENA_CHUNK_SIZE : 0);
		assert_non_null(block->bytes);
		assert_int_equal((uintptr_t)block->bytes % 8, 0);
		memset(block->bytes, (int)index, block->size);
		peak_chunk_count = mv_max(peak_chunk_count, arena.chunk_count);
	}
	assert_int_equal(peak_chunk_count, CHUNK_LIMIT);
	for (size_t index = 0; index < BLOCK_COUNT; index++)
		if (blocks[index].bytes)
			check_and_free(&arena, &blocks[index], index);
	assert_true(!arena.chunk_count && !arena.current && !arena.spare);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(random_blocks_do_not_overlap)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
