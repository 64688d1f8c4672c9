#include "proto/backlog.h"

#include "proto/rma.h"
#include "proto/send.h"

struct backlog_entry {
	struct mv_list member;
	struct mv_atomic_request request;
	/* The arrays that `request` points to, then an injected payload. */
	alignas(struct iovec) char storage[];
};

/* Copies an array to `*cursor`, and advances that. */
static void *store_array(char **cursor, const void *array, size_t size)
{
	void *copy = *cursor;

	mv_copy(copy, array, size);
	*cursor += size;
	return copy;
}

/* Copies the data of `iov` to `*cursor` if `copies_data`. Returns a copy of the array. */
static const struct iovec *store_iov(char **cursor, const struct iovec *iov, size_t count,
				     bool copies_data)
{
	struct iovec *copy = store_array(cursor, iov, count * sizeof(*iov));
	char *data = *cursor;

	if (!copies_data)
		return copy;
	for (size_t i = 0; i < count; i++)
		copy[i].iov_base = store_array(cursor, iov[i].iov_base, iov[i].iov_len);
	*cursor = data + mv_round_up((size_t)(*cursor - data), alignof(struct iovec));
	return copy;
}

static struct backlog_entry *create_entry(const struct mv_atomic_request *request)
{
	const struct mv_transmit *local = &request->operand;
	bool injected = (local->flags & FI_INJECT) &&
			(local->flags & (FI_RMA | FI_READ)) != (FI_RMA | FI_READ);
	size_t iov_count = local->count + request->compare_count + request->result_count;
	size_t remote_size = request->remote_count * sizeof(*request->remote);
	size_t data_size = injected ? mv_round_up(local->length, alignof(struct iovec)) : 0;
	struct backlog_entry *entry =
		malloc(sizeof(*entry) + iov_count * sizeof(struct iovec) + remote_size +
		       (request->compare_count ? 2 : 1) * data_size);
	char *cursor;

	if (!entry)
		return NULL;
	cursor = entry->storage;
	entry->request = *request;
	entry->request.operand.flags &= ~FI_MORE;
	entry->request.remote = store_array(&cursor, request->remote, remote_size);
	entry->request.result = store_iov(&cursor, request->result, request->result_count, false);
	entry->request.compare =
		store_iov(&cursor, request->compare, request->compare_count, injected);
	entry->request.operand.iov = store_iov(&cursor, local->iov, local->count, injected);
	return entry;
}

int mv_backlog_append(struct mv_peer *peer, const struct mv_atomic_request *request)
{
	struct backlog_entry *entry = create_entry(request);

	if (!entry)
		return -FI_ENOMEM;
	mv_list_append(&peer->backlog, &entry->member);
	peer->queued_atomic_count += !!(request->operand.flags & FI_ATOMIC);
	peer->queued_fence_count += !!(request->operand.flags & FI_FENCE);
	/* Keeps later sends off the fast path, which tests these flags anyway. */
	peer->slow_flags |= FI_SEND;
	return 0;
}

static void remove_entry(struct mv_peer *peer, struct backlog_entry *entry)
{
	peer->queued_atomic_count -= !!(entry->request.operand.flags & FI_ATOMIC);
	peer->queued_fence_count -= !!(entry->request.operand.flags & FI_FENCE);
	mv_list_unlink(&entry->member);
	free(entry);
	if (mv_list_empty(&peer->backlog)) {
		peer->slow_flags &= ~FI_SEND;
		mv_list_leave(&peer->ready_entry);
	}
}

/* After -FI_EAGAIN, a grant, a completion or space in the channel schedules the backlog again. */
static int start_operation(struct mv_peer *peer, const struct mv_atomic_request *request)
{
	const struct mv_transmit *local = &request->operand;

	if (!mv_list_empty(&peer->sends) || ((local->flags & FI_FENCE) && peer->operations))
		return -FI_EAGAIN;
	if (local->flags & FI_SEND)
		return mv_send_start(peer, local);
	if (local->flags & FI_RMA)
		return mv_rma_start(peer, local, request->remote, request->remote_count);
	return mv_atomic_start(peer, request);
}

bool mv_backlog_start(struct mv_peer *peer)
{
	bool started = false;

	mv_list_each(&peer->backlog, struct backlog_entry, member, entry) {
		int error = start_operation(peer, &entry->request);

		/* To fail this entry alone would let later messages overtake it. */
		if (error == -FI_ENOMEM)
			mv_peer_set_out_of_memory(peer);
		if (error)
			break;
		remove_entry(peer, entry);
		started = true;
	}
	return started;
}

bool mv_backlog_cancel_closing(struct mv_peer *peer)
{
	for (struct mv_list *node = peer->backlog.previous; node != &peer->backlog;) {
		struct backlog_entry *entry = mv_container_of(node, struct backlog_entry, member);
		const struct mv_transmit *local = &entry->request.operand;

		node = node->previous;
		if (!peer->proto->closing && !local->sink->closing)
			continue;
		if (!(local->flags & FI_COMPLETION))
			return false;
		remove_entry(peer, entry);
		mv_backlog_schedule(peer);
	}
	return true;
}

void mv_backlog_fail_all(struct mv_peer *peer, struct mv_outcome outcome)
{
	mv_list_each(&peer->backlog, struct backlog_entry, member, entry) {
		mv_operation_begin(peer);
		mv_operation_end(peer, mv_report_of(&entry->request.operand), outcome);
		remove_entry(peer, entry);
	}
}
