/* The address table's lookup by endpoint ID, also when one address is inserted many times. */
#include "proto/book.h"

#include "../unit.h"

static void lookup_equals_scan(void **)
{
	struct mv_book book = {};

	for (int step = 0; step < 20000; step++) {
		uint64_t token = 1 + draw(100);
		size_t index = draw(300), match_count = 0;
		fi_addr_t found;

		if (mv_book_name(&book, index))
			mv_book_remove(&book, index);
		else if (book.count - book.hole_count < 150)
			assert_true(mv_book_insert(&book, &(struct mv_name){.token = token}) >= 0);
		for (size_t i = 0; i < book.count; i++)
			match_count += book.names[i].token == token;
		found = mv_book_find(&book, token);
		if (match_count)
			assert_true(found < book.count && book.names[found].token == token);
		else
			assert_int_equal(found, FI_ADDR_NOTAVAIL);
	}
	mv_book_fini(&book);
}

/* A walk of the hash chain for each removal would outlast the watchdog. */
static void duplicates_are_removed_without_a_scan(void **)
{
	const size_t count = 1000000;
	struct mv_book book = {};

	for (size_t i = 0; i < count; i++)
		assert_int_equal(mv_book_insert(&book, &(struct mv_name){.token = 7}), i);
	for (size_t i = count; i--;) {
		assert_int_equal(mv_book_find(&book, 7), 0);
		mv_book_remove(&book, i);
	}
	assert_int_equal(mv_book_find(&book, 7), FI_ADDR_NOTAVAIL);
	mv_book_fini(&book);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lookup_equals_scan),
		cmocka_unit_test(duplicates_are_removed_without_a_scan),
	};

	alarm(WATCHDOG);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
