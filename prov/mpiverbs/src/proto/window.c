#include "proto/window.h"

#include <inttypes.h>
#include <search.h>
#include <stdckdint.h>

#include "base/log.h"
#include "base/settings.h"
#include "proto/inbound.h"
#include "proto/outbound.h"

static const struct mv_window *find(const struct mv_windows *windows, uint64_t key)
{
	const struct mv_window *window;

	if (windows->scalable) {
		uint64_t **found = tfind(&key, &windows->by_key, mv_compare_words);

		return found ? mv_container_of(*found, struct mv_window, key) : NULL;
	}
	window = mv_ids_find(&windows->ids, (uint32_t)(key >> 32));
	return window && window->key == key ? window : NULL;
}

static int claim_key(struct mv_window *window)
{
	uint64_t **found = tsearch(&window->key, &window->windows->by_key, mv_compare_words);

	if (found && *found == &window->key)
		return 0;
	mv_ids_remove(&window->windows->ids, window->id);
	if (found)
		mv_warn("an open region has the key %#" PRIx64 " already", window->key);
	return found ? -FI_ENOKEY : -FI_ENOMEM;
}

int mv_window_open(struct mv_window *window, struct mv_windows *windows, const void *base,
		   size_t length, uint64_t access, bool counted)
{
	uint32_t id = mv_ids_add(&windows->ids, window), nic_key = 0;

	if (!id) {
		mv_warn("cannot open a region: the limit is %u, and memory must last", MV_IDS_MAX);
		return -FI_ENOMEM;
	}
	mv_list_init(&window->readers);
	mv_list_init(&window->writers);
	window->windows = windows;
	window->base = (char *)base;
	window->length = length;
	window->access = access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	window->id = id;
	if (windows->scalable)
		return claim_key(window);
	/* A window that cannot be pinned still works, through records. */
	if (windows->nics && window->access && length && !counted)
		window->registration = mv_nics_register(windows->nics, window->base, length,
							window->access, &nic_key);
	window->key = (uint64_t)id << 32 | mv_window_nic_key((uint64_t)id << 32 | nic_key);
	return 0;
}

static bool is_first_use(const struct mv_window_use *use, unsigned index)
{
	for (unsigned i = 0; i < index; i++)
		if (use->id[i] == use->id[index])
			return false;
	return true;
}

void mv_window_attach(struct mv_windows *windows, struct mv_window_use *use, bool writes)
{
	for (unsigned i = 0; i < use->count; i++) {
		struct mv_window *window = mv_ids_find(&windows->ids, use->id[i]);

		use->link[i].use = use;
		mv_list_append(writes ? &window->writers : &window->readers, &use->link[i].member);
	}
	use->link_count = use->count;
}

/* Stops the transfers that can be stopped. Returns the channel of one whose fetch is under way. */
static struct mv_channel *abort_transfers(struct mv_window *window)
{
	struct mv_channel *busy = NULL;

	mv_list_each(&window->readers, struct mv_window_link, member, link) {
		struct mv_outbound *outbound = mv_container_of(link->use, struct mv_outbound, use);

		if (!mv_outbound_abort(outbound))
			busy = outbound->peer->channel;
	}
	mv_list_each(&window->writers, struct mv_window_link, member, link) {
		struct mv_inbound *inbound = mv_container_of(link->use, struct mv_inbound, use);

		if (inbound->fetching)
			busy = inbound->peer->channel;
		else
			mv_inbound_abort(inbound);
	}
	return busy;
}

void mv_window_close(struct mv_window *window)
{
	struct mv_windows *windows = window->windows;
	uint64_t deadline = mv_now() + mv_settings.timeout;

	mv_ids_remove(&windows->ids, window->id);
	if (windows->scalable)
		tdelete(&window->key, &windows->by_key, mv_compare_words);
	if (window->registration)
		mv_nics_deregister(window->registration);
	for (struct mv_channel *busy; (busy = abort_transfers(window));) {
		if (mv_now() < deadline)
			mv_engine_pass_time(busy->link->engine);
		else
			mv_channel_fail(busy, FI_ETIMEDOUT,
					"its access to a region that is being closed did not end");
	}
	/* The aborted transfers outlive the window, and unlink from what is left of its lists. */
	mv_list_unlink(&window->readers);
	mv_list_unlink(&window->writers);
}

enum mv_refusal mv_window_resolve(const struct mv_windows *windows,
				  const struct mv_wire_access *request, uint64_t access,
				  struct mv_buffer *buffer, struct mv_window_use *use)
{
	*buffer = (struct mv_buffer){};
	use->inbox = request->record.context;
	use->count = 0;
	for (unsigned i = 0; i < request->count; i++) {
		const struct mv_wire_segment *segment = &request->segment[i];
		const struct mv_window *window = find(windows, segment->key);
		uint64_t offset;

		if (window)
			use->id[use->count++] = window->id;
		/* As with verbs, no bytes need no key. */
		if (!segment->length)
			continue;
		if (!window)
			return MV_REFUSAL_KEY;
		offset = segment->address - (windows->scalable ? 0 : (uintptr_t)window->base);
		if ((window->access & access) != access)
			return MV_REFUSAL_ACCESS;
		if (offset > window->length || segment->length > window->length - offset ||
		    ckd_add(&buffer->length, buffer->length, segment->length))
			return MV_REFUSAL_RANGE;
		/* A window may start at NULL, to span the address space. */
		offset += (uintptr_t)window->base;
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		buffer->iov[buffer->count++] = (struct iovec){(void *)offset, segment->length};
	}
	return MV_REFUSAL_NONE;
}

void mv_window_count_read(const struct mv_proto *proto, const struct mv_window_use *use)
{
	if (use->inbox < proto->inbox_count)
		mv_counter_count(proto->inboxes[use->inbox].remote_read);
}

void mv_window_count_write(const struct mv_proto *proto, const struct mv_window_use *use,
			   bool fetches)
{
	if (fetches)
		mv_window_count_read(proto, use);
	else if (use->inbox < proto->inbox_count)
		mv_counter_count(proto->inboxes[use->inbox].remote_write);
	for (unsigned i = 0; i < use->count; i++) {
		const struct mv_window *window = mv_ids_find(&proto->windows->ids, use->id[i]);

		if (window && is_first_use(use, i))
			mv_counter_count(window->counter);
	}
}
