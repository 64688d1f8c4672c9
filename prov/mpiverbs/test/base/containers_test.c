/* The table of IDs and the pool of objects. */
#include <string.h>

#include "../unit.h"
#include "base/ids.h"
#include "base/pool.h"

#define OBJECTS 1000

static void ids_find_their_objects_until_removed(void **)
{
	struct {
		uint32_t id, former;
	} objects[OBJECTS] = {};
	struct mv_ids ids = {};

	for (int step = 0; step < 100 * OBJECTS; step++) {
		size_t i = draw(OBJECTS);

		assert_null(mv_ids_find(&ids, objects[i].former));
		if (objects[i].id) {
			assert_ptr_equal(mv_ids_find(&ids, objects[i].id), &objects[i]);
			mv_ids_remove(&ids, objects[i].id);
			objects[i].former = objects[i].id;
			objects[i].id = 0;
		} else {
			objects[i].id = mv_ids_add(&ids, &objects[i]);
			assert_int_not_equal(objects[i].id, 0);
		}
	}
	assert_in_range(ids.capacity, OBJECTS / 2, 2 * OBJECTS);
	assert_null(mv_ids_find(&ids, UINT32_MAX));
	mv_ids_fini(&ids);
}

static void id_is_never_zero(void **)
{
	struct mv_ids ids = {};
	uint32_t id = mv_ids_add(&ids, &ids);

	/* Puts every slot into its last generation. */
	mv_ids_remove(&ids, id);
	for (uint32_t index = 0; index < ids.capacity; index++)
		ids.slots[index].id = index - ids.capacity;
	for (uint32_t count = ids.capacity; count; count--)
		assert_in_range(mv_ids_add(&ids, &ids), 1, ids.capacity);
	mv_ids_fini(&ids);
}

/* Each step also leaves a stale ID behind, which no later growth may revive. */
static void table_grows_to_millions(void **)
{
	const size_t count = 5000000;
	struct {
		uint32_t live, stale;
	} *objects = calloc(count, sizeof(*objects));
	struct mv_ids ids = {};

	assert_non_null(objects);
	for (size_t i = 0; i < count; i++) {
		objects[i].stale = mv_ids_add(&ids, &objects[i]);
		mv_ids_remove(&ids, objects[i].stale);
		objects[i].live = mv_ids_add(&ids, &objects[i]);
	}
	for (size_t i = 0; i < count; i++)
		assert_true(mv_ids_find(&ids, objects[i].live) == &objects[i] &&
			    !mv_ids_find(&ids, objects[i].stale));
	mv_ids_fini(&ids);
	free(objects);
}

static void pool_keeps_no_more_than_asked(void **)
{
	struct mv_pool pool;
	void *objects[5];

	mv_pool_init(&pool, 100, 2);
	for (size_t i = 0; i < MV_COUNT(objects); i++)
		objects[i] = memset(mv_pool_get(&pool), 0xff, 100);
	for (size_t i = 0; i < MV_COUNT(objects); i++)
		mv_pool_put(&pool, objects[i]);
	assert_ptr_equal(mv_pool_get(&pool), objects[1]);
	assert_ptr_equal(mv_pool_get(&pool), objects[0]);
	assert_null(pool.spare);
	mv_pool_put(&pool, objects[0]);
	mv_pool_put(&pool, objects[1]);
	assert_ptr_equal(pool.spare, objects[1]);
	mv_pool_fini(&pool);
	assert_null(pool.spare);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ids_find_their_objects_until_removed),
		cmocka_unit_test(id_is_never_zero),
		cmocka_unit_test(table_grows_to_millions),
		cmocka_unit_test(pool_keeps_no_more_than_asked),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
