#include "api/agenda.h"

#include <stdlib.h>

#include "api/cntr.h"
#include "api/work.h"
#include "base/settings.h"
#include "proto/peer.h"

#define FIRST_CAPACITY 16

static struct mv_trigger *trigger_of(const struct mv_deferred_work *work)
{
	return &mv_container_of(work->trigger, struct mv_cntr, counter)->trigger;
}

static bool precedes(const struct mv_deferred_work *a, const struct mv_deferred_work *b)
{
	return a->threshold != b->threshold ? a->threshold < b->threshold
					    : a->sequence < b->sequence;
}

static void put(struct mv_trigger *trigger, size_t at, struct mv_deferred_work *work)
{
	trigger->heap[at] = work;
	work->position = at;
}

/* Fills the hole at `at` with `work`, moving it up or down to where it belongs. */
static void sift(struct mv_trigger *trigger, size_t at, struct mv_deferred_work *work)
{
	struct mv_deferred_work **heap = trigger->heap;

	for (; at && precedes(work, heap[(at - 1) / 2]); at = (at - 1) / 2)
		put(trigger, at, heap[(at - 1) / 2]);
	for (size_t child = 2 * at + 1; child < trigger->count; at = child, child = 2 * at + 1) {
		if (child + 1 < trigger->count && precedes(heap[child + 1], heap[child]))
			child++;
		if (precedes(work, heap[child]))
			break;
		put(trigger, at, heap[child]);
	}
	put(trigger, at, work);
}

static bool enter_heap(struct mv_agenda *agenda, struct mv_deferred_work *work)
{
	struct mv_trigger *trigger = trigger_of(work);

	if (trigger->count == trigger->capacity) {
		size_t capacity = mv_max(FIRST_CAPACITY, 2 * trigger->capacity);
		struct mv_deferred_work **heap =
			reallocarray(trigger->heap, capacity, sizeof(struct mv_deferred_work *));

		if (!heap)
			return false;
		if (!trigger->heap) {
			mv_list_init(&trigger->pending);
			mv_list_init(&work->trigger->changed_entry);
		}
		trigger->heap = heap;
		trigger->capacity = capacity;
	}
	work->trigger->changed_list = &agenda->changed_triggers;
	mv_list_append(&trigger->pending, &work->member);
	sift(trigger, trigger->count++, work);
	return true;
}

static void leave_heap(const struct mv_deferred_work *work)
{
	struct mv_trigger *trigger = trigger_of(work);
	struct mv_deferred_work *last = trigger->heap[--trigger->count];

	if (last != work)
		sift(trigger, work->position, last);
	if (!trigger->count) {
		work->trigger->changed_list = NULL;
		mv_list_leave(&work->trigger->changed_entry);
	}
}

static void destroy(struct mv_agenda *agenda, struct mv_deferred_work *work)
{
	if (work->trigger)
		mv_matcher_unpost(&agenda->pending, &work->key);
	mv_list_unlink(&work->ending.changed_entry);
	mv_list_unlink(&work->member);
	mv_list_unlink(&work->due);
	mv_cntr_detach(&work->trigger);
	mv_cntr_detach(&work->target);
	free(work);
}

/* For work that has not begun. */
static void drop_work(struct mv_agenda *agenda, struct mv_deferred_work *work)
{
	if (mv_list_empty(&work->due))
		leave_heap(work);
	destroy(agenda, work);
}

static void fail(const struct mv_deferred_work *work, int error, const char *text)
{
	const struct mv_transmit *local = &work->copy.call.local;
	struct fi_cq_tagged_entry entry = {.op_context = local->context,
					   .flags = local->flags & MV_REPORTED_FLAGS};

	mv_sink_fail(local->sink, &entry, error, 0, text, NULL);
}

/* Failures count too, so that work behind a failed operation does not wait for ever. */
static bool is_reached(const struct mv_deferred_work *work)
{
	return work->trigger->successes >= work->threshold ||
	       work->trigger->failures >= work->threshold - work->trigger->successes;
}

static void collect_due(struct mv_agenda *agenda)
{
	while (!mv_list_empty(&agenda->changed_triggers)) {
		struct mv_trigger *trigger = &mv_list_take(&agenda->changed_triggers,
							   struct mv_cntr, counter.changed_entry)
						      ->trigger;

		while (trigger->count && is_reached(trigger->heap[0])) {
			struct mv_deferred_work *first = trigger->heap[0];

			leave_heap(first);
			mv_list_append(&agenda->due, &first->due);
		}
	}
}

static void change_counter(struct mv_agenda *agenda, struct mv_deferred_work *work)
{
	work->target->successes = work->amount + (work->adds ? work->target->successes : 0);
	mv_counter_notify(work->target);
	destroy(agenda, work);
}

/* False on -FI_EAGAIN. The work then stays on the list that its `due` is on. */
static bool try_begin_transfer(struct mv_agenda *agenda, struct mv_deferred_work *work)
{
	int error = mv_call_start(work->handle, &work->copy.call);

	if (error == -FI_EAGAIN)
		return false;
	if (error)
		fail(work, -error, "the operation was triggered, but could not start");
	if (work->request) {
		mv_matcher_unpost(&agenda->pending, &work->key);
		mv_cntr_detach(&work->trigger);
		mv_list_leave(&work->due);
		mv_list_unlink(&work->member);
		mv_list_append(&agenda->begun, &work->member);
	} else {
		destroy(agenda, work);
	}
	return true;
}

/* Tries only the first work of each handle, however much is blocked behind it. */
static bool retry_blocked(struct mv_agenda *agenda)
{
	bool busy = false;

	mv_list_each(&agenda->blocked_handles, struct mv_handle, blocked_entry, handle) {
		mv_list_each(&handle->blocked_work, struct mv_deferred_work, due, work) {
			if (!try_begin_transfer(agenda, work))
				break;
			busy = true;
		}
		if (mv_list_empty(&handle->blocked_work))
			mv_list_leave(&handle->blocked_entry);
	}
	return busy;
}

static bool must_follow_blocked(const struct mv_deferred_work *work)
{
	return !(work->copy.call.local.flags & FI_RECV) &&
	       !mv_list_empty(&work->handle->blocked_work);
}

static bool begin_due(struct mv_agenda *agenda)
{
	bool busy = false;

	while (!mv_list_empty(&agenda->due)) {
		struct mv_deferred_work *work =
			mv_list_take(&agenda->due, struct mv_deferred_work, due);

		if (!work->endpoint) {
			change_counter(agenda, work);
		} else if (must_follow_blocked(work) || !try_begin_transfer(agenda, work)) {
			mv_list_append(&work->handle->blocked_work, &work->due);
			mv_list_join(&agenda->blocked_handles, &work->handle->blocked_entry);
			continue;
		}
		busy = true;
	}
	return busy;
}

static void pass_on(const struct mv_counter *ending, struct mv_counter *counter)
{
	if (!counter)
		return;
	counter->successes += ending->successes;
	counter->failures += ending->failures;
	mv_counter_notify(counter);
}

static bool count_ended(struct mv_agenda *agenda)
{
	bool busy = false;

	mv_list_each(&agenda->changed_endings, struct mv_deferred_work, ending.changed_entry,
		     work) {
		pass_on(&work->ending, work->target);
		if (work->handle && (work->copy.call.local.flags & FI_COMPLETION) &&
		    work->usual_sink->counter != work->target)
			pass_on(&work->ending, work->usual_sink->counter);
		destroy(agenda, work);
		busy = true;
	}
	return busy;
}

/* An unlinked node keeps its pointers, so the engine's walk can go on from it. */
static void leave_if_idle(struct mv_agenda *agenda)
{
	if (agenda->listed && !agenda->pending.posted_count && mv_list_empty(&agenda->begun)) {
		mv_list_unlink(&agenda->client.member);
		agenda->listed = false;
	}
}

bool mv_agenda_run(struct mv_agenda *agenda)
{
	bool busy = false;

	for (bool more = agenda->listed; more; busy |= more) {
		more = count_ended(agenda);
		collect_due(agenda);
		more |= retry_blocked(agenda);
		more |= begin_due(agenda);
	}
	leave_if_idle(agenda);
	return busy;
}

static bool progress(struct mv_client *client)
{
	return mv_agenda_run(mv_container_of(client, struct mv_agenda, client));
}

/* No event need follow the end of whatever made a call wait. */
static uint64_t tick(struct mv_client *client, uint64_t now)
{
	const struct mv_agenda *agenda = mv_container_of(client, struct mv_agenda, client);

	return mv_list_empty(&agenda->blocked_handles) ? MV_NEVER : now + mv_settings.tick;
}

void mv_agenda_init(struct mv_agenda *agenda, struct mv_engine *engine)
{
	*agenda = (struct mv_agenda){.client = {.progress = progress, .tick = tick},
				     .engine = engine};
	mv_matcher_init(&agenda->pending);
	mv_list_init(&agenda->due);
	mv_list_init(&agenda->begun);
	mv_list_init(&agenda->changed_triggers);
	mv_list_init(&agenda->changed_endings);
	mv_list_init(&agenda->blocked_handles);
}

void mv_agenda_fini(struct mv_agenda *agenda)
{
	mv_matcher_fini(&agenda->pending);
}

int mv_agenda_add(struct mv_agenda *agenda, struct mv_deferred_work *work)
{
	mv_list_init(&work->due);
	mv_list_init(&work->member);
	mv_list_init(&work->ending.changed_entry);
	work->ending.changed_list = &agenda->changed_endings;
	if (work->request)
		mv_matcher_post_keyed(&agenda->pending, &work->key, work->request, agenda);
	else
		mv_matcher_post_keyed(&agenda->pending, &work->key, work->copy.call.local.context,
				      work->handle);
	work->sequence = agenda->sequence++;
	if (!enter_heap(agenda, work)) {
		destroy(agenda, work);
		return -FI_ENOMEM;
	}
	if (!agenda->listed)
		mv_list_append(&agenda->engine->clients, &agenda->client.member);
	agenda->listed = true;
	if (is_reached(work)) {
		mv_list_join(&agenda->changed_triggers, &work->trigger->changed_entry);
		mv_agenda_run(agenda);
	}
	return 0;
}

static struct mv_deferred_work *find_pending(struct mv_agenda *agenda, const void *key,
					     const void *owner)
{
	struct mv_posted *entry = mv_matcher_find_keyed(&agenda->pending, key, owner);

	return entry ? mv_container_of(entry, struct mv_deferred_work, key) : NULL;
}

bool mv_agenda_cancel_call(struct mv_agenda *agenda, const struct mv_handle *handle, void *context)
{
	struct mv_deferred_work *work = find_pending(agenda, context, handle);

	if (!work)
		return false;
	fail(work, FI_ECANCELED, "the triggered operation was cancelled");
	drop_work(agenda, work);
	return true;
}

bool mv_agenda_cancel_request(struct mv_agenda *agenda, const struct fi_deferred_work *request)
{
	struct mv_deferred_work *work = find_pending(agenda, request, agenda);

	if (!work)
		return false;
	drop_work(agenda, work);
	return true;
}

void mv_agenda_flush(struct mv_agenda *agenda, struct mv_cntr *cntr)
{
	if (!cntr) {
		mv_list_each(&agenda->pending.posted, struct mv_deferred_work, key.order, work)
			if (work->request)
				drop_work(agenda, work);
	} else if (cntr->trigger.heap) {
		mv_list_each(&cntr->trigger.pending, struct mv_deferred_work, member, work)
			if (work->request)
				drop_work(agenda, work);
	}
}

void mv_agenda_disown(struct mv_agenda *agenda, struct mv_handle *handle)
{
	mv_list_each(&agenda->pending.posted, struct mv_deferred_work, key.order, work)
		if (work->handle == handle)
			drop_work(agenda, work);
	mv_list_leave(&handle->blocked_entry);
	mv_list_each(&agenda->begun, struct mv_deferred_work, member, work) {
		if (work->handle == handle) {
			work->handle = NULL;
			work->sink.queue = NULL;
			work->sink.closing = true;
			mv_cntr_detach(&work->target);
		}
	}
}

void mv_agenda_drop_begun(struct mv_agenda *agenda, const struct mv_endpoint *endpoint)
{
	mv_list_each(&agenda->begun, struct mv_deferred_work, member, work)
		if (work->endpoint == endpoint && !work->handle)
			destroy(agenda, work);
}
