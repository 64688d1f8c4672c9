/* The matching engine against a plain list model, and its index's use of memory. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "../unit.h"
#include "match/table.h"

#define MODEL_DEPTH 600
#define FLOOD 200000
#define PROTOCOL_BIT (UINT64_C(1) << 32)
#define USER_TAG UINT64_C(0xffffffff)

/* Volatile, because the compiler takes calloc and free to leave our variables alone. */
static volatile size_t allocated, allocations, refusals;
static volatile unsigned refusal_percent;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for --wrap */
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void __real_free(void *memory);
void __wrap_free(void *memory);

__attribute__((used)) void *__wrap_calloc(size_t count, size_t size)
{
	void *memory;

	if (draw(100) < refusal_percent) {
		refusals++;
		return NULL;
	}
	memory = __real_calloc(count, size);
	allocated += malloc_usable_size(memory);
	allocations++;
	return memory;
}

__attribute__((used)) void __wrap_free(void *memory)
{
	allocated -= malloc_usable_size(memory);
	__real_free(memory);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* An entry of either queue. The model reads only the first three fields. */
struct entry {
	uint64_t tag, ignore, source;
	bool queued;
	struct mv_posted posted;
	struct mv_arrived arrived;
};

struct model {
	bool of_receives;
	struct mv_matcher matcher;
	struct entry pool[MODEL_DEPTH];
	struct entry *order[MODEL_DEPTH];
	size_t depth;
	unsigned tags, masks;
};

/* Fewer than the entries of a deep queue, so that some receives share a context. */
static char contexts[MODEL_DEPTH / 3];

static struct entry draw_entry(const struct model *model, bool receive)
{
	struct entry entry = {.tag = draw(model->tags), .source = 1 + draw(4)};

	if (receive) {
		entry.ignore = draw(model->masks);
		if (!draw(4))
			entry.source = MV_ANY_SOURCE;
	}
	return entry;
}

static void add(struct model *model)
{
	struct entry *entry = model->pool;

	if (model->depth == MODEL_DEPTH)
		return;
	while (entry->queued)
		entry++;
	*entry = draw_entry(model, model->of_receives);
	entry->queued = true;
	/* The matcher's own fields start as rubbish. */
	memset(&entry->posted, 7, sizeof(entry->posted));
	entry->posted.tag = entry->tag;
	entry->posted.ignore = entry->ignore;
	entry->posted.source = entry->source;
	entry->posted.context = &contexts[draw(MV_COUNT(contexts))];
	entry->arrived = (struct mv_arrived){entry->tag, entry->source, .position = 7};
	model->order[model->depth++] = entry;
	if (model->of_receives)
		mv_matcher_post(&model->matcher, &entry->posted);
	else
		mv_matcher_arrive(&model->matcher, &entry->arrived);
}

static void take(struct model *model, size_t place)
{
	struct entry *entry = model->order[place];

	if (model->of_receives)
		mv_matcher_unpost(&model->matcher, &entry->posted);
	else
		mv_matcher_remove(&model->matcher, &entry->arrived);
	memset(entry, 0, sizeof(*entry));
	model->depth--;
	memmove(&model->order[place], &model->order[place + 1],
		(model->depth - place) * sizeof(model->order[0]));
}

static bool accepts(const struct entry *receive, const struct entry *message)
{
	return (receive->tag | receive->ignore) == (message->tag | receive->ignore) &&
	       (!receive->source || receive->source == message->source);
}

static void search(struct model *model)
{
	struct entry key = draw_entry(model, !model->of_receives), *expected = NULL;
	size_t place = 0;

	for (; place < model->depth && !expected; place++) {
		struct entry *entry = model->order[place];

		if (model->of_receives ? accepts(entry, &key) : accepts(&key, entry))
			expected = entry;
	}
	if (model->of_receives)
		assert_ptr_equal(mv_matcher_find_posted(&model->matcher, key.tag, key.source),
				 expected ? &expected->posted : NULL);
	else
		assert_ptr_equal(
			mv_matcher_find_arrived(&model->matcher, key.tag, key.ignore, key.source),
			expected ? &expected->arrived : NULL);
	if (expected && draw(3))
		take(model, place - 1);
}

static void cancel_by_context(struct model *model)
{
	const void *context = &contexts[draw(MV_COUNT(contexts))];
	size_t index = 0;

	while (index < model->depth && model->order[index]->posted.context != context)
		index++;
	assert_ptr_equal(mv_matcher_find_context(&model->matcher, context),
			 index < model->depth ? &model->order[index]->posted : NULL);
	if (index < model->depth)
		take(model, index);
}

static void check_order(struct model *model)
{
	struct mv_posted *posted = mv_matcher_next_posted(&model->matcher, NULL);
	struct mv_arrived *arrived = mv_matcher_next_arrived(&model->matcher, NULL);

	for (size_t i = 0; i < model->depth; i++) {
		if (model->of_receives) {
			assert_true(posted && posted == &model->order[i]->posted);
			posted = mv_matcher_next_posted(&model->matcher, posted);
		} else {
			assert_true(arrived && arrived == &model->order[i]->arrived);
			arrived = mv_matcher_next_arrived(&model->matcher, arrived);
		}
	}
	assert_null(posted);
	assert_null(arrived);
}

/* Phases lean towards filling or draining, so that indexes come, fill up and go. */
static void run_phase(struct model *model)
{
	uint64_t add_percent = 10 + draw(70);

	for (unsigned step = 0; step < 1000; step++) {
		if (draw(100) < add_percent)
			add(model);
		else if (draw(4))
			search(model);
		else if (model->of_receives && draw(2))
			cancel_by_context(model);
		else if (model->depth)
			take(model, draw(model->depth));
	}
	check_order(model);
}

static void compare_with_model(unsigned masks, unsigned percent)
{
	static struct model model;

	allocations = 0;
	refusal_percent = percent;
	for (unsigned round = 0; round < 12; round++) {
		seed = round;
		model = (struct model){
			.of_receives = round & 1, .tags = 4U << (round & ~1U), .masks = masks};
		mv_matcher_init(&model.matcher);
		for (unsigned phase = 0; phase < 20; phase++)
			run_phase(&model);
		while (model.depth)
			take(&model, draw(model.depth));
		assert_null(model.matcher.index);
		mv_matcher_fini(&model.matcher);
		assert_int_equal(allocated, 0);
	}
	refusal_percent = 0;
}

static void equals_model(void **)
{
	compare_with_model(3, 0);
	assert_true(allocations > 100);
}

static void equals_model_with_too_many_classes(void **)
{
	compare_with_model(MV_MATCH_CLASSES / 2 + 1, 0);
	compare_with_model(MV_MATCH_CLASSES * 4, 0);
}

static void equals_model_without_memory(void **)
{
	compare_with_model(3, 70);
	assert_true(allocations > 100 && refusals > 100);
	compare_with_model(3, 100);
}

static struct mv_arrived messages[FLOOD];
static struct mv_posted receives[FLOOD];

/* The older half has one key, and each of the rest has its own. */
static void flood(struct mv_matcher *matcher)
{
	mv_matcher_init(matcher);
	for (uint64_t i = 0; i < FLOOD; i++) {
		uint64_t tag = i < FLOOD / 2 ? 0 : i;

		messages[i] = (struct mv_arrived){.tag = tag, .source = 5};
		receives[i] = (struct mv_posted){.tag = tag, .ignore = PROTOCOL_BIT, .source = 5};
		mv_matcher_arrive(matcher, &messages[i]);
		mv_matcher_post(matcher, &receives[i]);
	}
}

static void match_pair(struct mv_matcher *matcher, size_t i)
{
	assert_ptr_equal(mv_matcher_find_arrived(matcher, messages[i].tag, PROTOCOL_BIT, 5),
			 &messages[i]);
	assert_ptr_equal(mv_matcher_find_posted(matcher, messages[i].tag | PROTOCOL_BIT, 5),
			 &receives[i]);
	mv_matcher_remove(matcher, &messages[i]);
	mv_matcher_unpost(matcher, &receives[i]);
}

static void matching_in_order_builds_no_index(void **)
{
	struct mv_matcher matcher;

	allocations = 0;
	flood(&matcher);
	for (size_t i = 0; i < FLOOD; i++)
		match_pair(&matcher, i);
	assert_int_equal(allocations, 0);
}

static void deep_queues_drain_and_give_memory_back(void **)
{
	struct mv_matcher matcher;

	flood(&matcher);
	for (size_t i = FLOOD - 1; i >= FLOOD / 2; i--)
		match_pair(&matcher, i);
	for (size_t i = 0; i < FLOOD / 2; i++) {
		assert_null(mv_matcher_find_posted(&matcher, i + 1, 5));
		assert_null(mv_matcher_find_arrived(&matcher, i + 1, PROTOCOL_BIT, 5));
		match_pair(&matcher, i);
	}
	assert_in_range(allocated, 0, 4 * MV_KIB);
	mv_matcher_fini(&matcher);
}

/* The receives that a look-up of each receive passes in its bucket, on average. */
static double collisions(uint64_t tag_stride, uint64_t source_count)
{
	struct mv_matcher matcher;
	size_t count = 0, passed = 0;

	mv_matcher_init(&matcher);
	for (uint64_t i = 0; i < 6000; i++) {
		seed = i % source_count;
		receives[i] =
			(struct mv_posted){.tag = i / source_count * tag_stride,
					   .ignore = PROTOCOL_BIT << 30,
					   .source = i % 8 ? draw(UINT32_MAX) + 1 : MV_ANY_SOURCE};
		mv_matcher_post(&matcher, &receives[i]);
	}
	assert_null(mv_matcher_find_posted(&matcher, UINT64_MAX, 1));
	for (size_t i = 0; i < matcher.table->bucket_count; i++) {
		size_t depth = 0;

		for (struct mv_posted *at = matcher.table->buckets[i]; at;
		     at = at->next_key, count++)
			passed += depth++;
	}
	mv_matcher_fini(&matcher);
	return (double)passed / (double)count;
}

static void usual_tags_and_sources_spread(void **)
{
	for (unsigned bit = 0; bit < 48; bit++)
		assert_true(collisions(UINT64_C(1) << bit, 1) < 2);
	for (uint64_t count = 1; count <= 10000; count *= 10)
		assert_true(collisions(count, 1) < 2 && collisions(1, count) < 2);
}

/* A scan would find the entry whose tag was changed behind the index's back. */
static void deep_searches_do_not_scan(void **)
{
	struct mv_matcher matcher;

	flood(&matcher);
	match_pair(&matcher, FLOOD - 1);
	messages[100].tag = receives[100].tag = FLOOD - 2;
	match_pair(&matcher, FLOOD - 2);
	mv_matcher_fini(&matcher);
	assert_int_equal(allocated, 0);
}

static void index_of_messages_is_small(void **)
{
	struct mv_matcher matcher;

	assert_true(sizeof(struct mv_arrived) <= 40);
	flood(&matcher);
	assert_null(mv_matcher_find_arrived(&matcher, 1, PROTOCOL_BIT, 5));
	assert_in_range(allocated, 1, 28 * FLOOD);
	assert_null(mv_matcher_find_arrived(&matcher, 1, PROTOCOL_BIT | USER_TAG, 6));
	assert_in_range(allocated, 1, 43 * FLOOD);
	mv_matcher_fini(&matcher);
}

static void table_of_receives_fits_a_deep_queue_at_once(void **)
{
	struct mv_matcher matcher;

	allocations = 0;
	flood(&matcher);
	assert_null(mv_matcher_find_posted(&matcher, UINT64_MAX, 5));
	/* The table, its first buckets and its last. */
	assert_int_equal(allocations, 3);
	assert_in_range(allocated, 1, 17 * FLOOD);
	mv_matcher_fini(&matcher);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(equals_model),
		cmocka_unit_test(equals_model_with_too_many_classes),
		cmocka_unit_test(equals_model_without_memory),
		cmocka_unit_test(matching_in_order_builds_no_index),
		cmocka_unit_test(deep_queues_drain_and_give_memory_back),
		cmocka_unit_test(usual_tags_and_sources_spread),
		cmocka_unit_test(deep_searches_do_not_scan),
		cmocka_unit_test(index_of_messages_is_small),
		cmocka_unit_test(table_of_receives_fits_a_deep_queue_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
