#include "proto/target.h"

#include "proto/arithmetic.h"
#include "proto/outbound.h"
#include "proto/receive.h"

#define MALFORMED "it sent a malformed RMA or atomic request"

static void report_write(const struct mv_peer *peer, const struct mv_window_use *use,
			 const struct mv_label *label, uint64_t kind, bool fetches)
{
	const struct mv_proto *proto = peer->proto;

	mv_window_count_write(proto, use, fetches);
	if ((label->flags & MV_RECORD_HAS_DATA) && use->inbox < proto->inbox_count) {
		const struct mv_inbox *inbox = &proto->inboxes[use->inbox];

		if (inbox->receive.queue)
			*mv_queue_push(inbox->receive.queue, mv_inbox_source(inbox, peer)) =
				(struct fi_cq_tagged_entry){
					.flags = kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
					.len = label->length,
					.data = label->data,
				};
	}
}

static struct mv_label label_of(const struct mv_wire_access *request, size_t length)
{
	return (struct mv_label){
		.data = request->data, .length = length, .flags = request->record.flags};
}

static void on_written(struct mv_inbound *inbound, struct mv_outcome outcome)
{
	if (!outcome.error)
		report_write(inbound->peer, &inbound->use, &inbound->label, FI_RMA, false);
}

static enum mv_refusal resolve_write(const struct mv_peer *peer,
				     const struct mv_wire_access *request, size_t length,
				     struct mv_buffer *to, struct mv_window_use *use)
{
	enum mv_refusal refusal =
		mv_window_resolve(peer->proto->windows, request, FI_REMOTE_WRITE, to, use);

	return refusal || to->length == length ? refusal : MV_REFUSAL_RANGE;
}

const char *mv_target_on_long_write(struct mv_peer *peer, const struct mv_wire_long_write *record,
				    size_t head)
{
	struct mv_wire_long_write request = *record;
	struct mv_inbound *inbound;
	enum mv_refusal refusal;
	struct mv_buffer to;
	const char *fault;

	mv_detach(request);
	if (request.access.count > MV_SEGMENTS_MAX)
		return MALFORMED;
	fault = mv_inbound_create(peer, &request.offer, head, &inbound);
	if (fault)
		return fault;
	refusal = resolve_write(peer, &request.access, request.offer.length, &to, &inbound->use);
	if (refusal) {
		mv_inbound_drop(inbound, refusal, head);
		return NULL;
	}
	inbound->label = label_of(&request.access, to.length);
	if (to.length)
		mv_window_attach(peer->proto->windows, &inbound->use, true);
	mv_inbound_bind(inbound, &to, on_written, record + 1, head);
	return NULL;
}

/* An answer of one record. It is written into the channel, or waits in an outbound for room. */
struct answer {
	struct mv_wire_answer *record;
	struct mv_outbound *outbound;
	void *payload;
	size_t length;
};

/* False if the answer cannot leave now. */
static bool open_in_channel(struct mv_peer *peer, struct answer *answer, size_t length)
{
	*answer = (struct answer){.length = length};
	if (mv_list_empty(&peer->sends))
		answer->record = (void *)mv_channel_reserve(
			peer->channel, sizeof(*answer->record) + length, false);
	if (answer->record)
		answer->payload = answer->record + 1;
	return answer->record;
}

static MV_NOINLINE struct mv_outbound *create_waiting(struct mv_peer *peer, size_t length)
{
	struct mv_outbound *outbound = mv_outbound_create(peer);
	struct iovec iov = {NULL, length};

	if (!outbound)
		return NULL;
	iov.iov_base = &outbound->header.answer + 1;
	if (length > sizeof(outbound->header) - sizeof(outbound->header.answer) &&
	    !(iov.iov_base = outbound->owned = malloc(length))) {
		mv_outbound_discard(outbound);
		return NULL;
	}
	mv_buffer_set(&outbound->from, &iov, 1, length);
	outbound->header_size = sizeof(outbound->header.answer);
	return outbound;
}

/* False without memory. */
static bool open_answer(struct mv_peer *peer, struct answer *answer, size_t length)
{
	if (mv_likely(open_in_channel(peer, answer, length)))
		return true;
	answer->outbound = create_waiting(peer, length);
	if (!answer->outbound)
		return false;
	answer->record = &answer->outbound->header.answer;
	answer->payload = answer->outbound->from.iov[0].iov_base;
	return true;
}

static void send_answer(struct mv_peer *peer, const struct answer *answer, uint32_t query,
			enum mv_refusal refusal)
{
	*answer->record = (struct mv_wire_answer){{.type = MV_RECORD_ANSWER}, query, refusal};
	if (mv_unlikely(answer->outbound))
		mv_outbound_start(answer->outbound, 0);
	else
		mv_channel_commit(peer->channel, &answer->record->record,
				  sizeof(*answer->record) + answer->length);
}

static MV_NOINLINE const char *refuse(struct mv_peer *peer, uint32_t query, enum mv_refusal refusal)
{
	struct answer answer;

	if (!open_answer(peer, &answer, 0))
		return MV_NO_MEMORY;
	send_answer(peer, &answer, query, refusal);
	return NULL;
}

static const char *on_write(struct mv_peer *peer, const struct mv_wire_access *request,
			    const void *payload, size_t length)
{
	struct mv_label label = label_of(request, length);
	struct mv_window_use use;
	struct answer answer;
	struct mv_buffer to;
	enum mv_refusal refusal = resolve_write(peer, request, length, &to, &use);

	if (mv_unlikely(refusal))
		return refuse(peer, request->query, refusal);
	mv_scatter(&to, 0, payload, length);
	if (!open_answer(peer, &answer, 0))
		return MV_NO_MEMORY;
	send_answer(peer, &answer, request->query, MV_REFUSAL_NONE);
	report_write(peer, &use, &label, FI_RMA, false);
	return NULL;
}

/* The window stays in use until the peer has it all. */
static MV_NOINLINE const char *offer_read(struct mv_peer *peer, uint32_t query,
					  const struct mv_buffer *from,
					  const struct mv_window_use *use)
{
	struct mv_outbound *outbound = mv_outbound_create(peer);
	struct mv_wire_long_answer *header;

	if (!outbound)
		return MV_NO_MEMORY;
	outbound->from = *from;
	outbound->use = *use;
	mv_window_attach(peer->proto->windows, &outbound->use, false);
	header = &outbound->header.long_answer;
	header->answer = (struct mv_wire_answer){{.type = MV_RECORD_LONG_ANSWER}, query, 0};
	outbound->header_size = sizeof(*header);
	if (!mv_outbound_offer(outbound, &header->offer, peer->channel->eager_limit, false)) {
		mv_outbound_discard(outbound);
		return MV_NO_MEMORY;
	}
	mv_outbound_start(outbound, 0);
	return NULL;
}

static const char *on_read(struct mv_peer *peer, const struct mv_wire_access *request)
{
	struct mv_window_use use;
	struct mv_buffer from;
	struct answer answer;
	enum mv_refusal refusal =
		mv_window_resolve(peer->proto->windows, request, FI_REMOTE_READ, &from, &use);

	if (mv_unlikely(refusal))
		return refuse(peer, request->query, refusal);
	if (!from.length) {
		if (!open_answer(peer, &answer, 0))
			return MV_NO_MEMORY;
	} else if (from.length <= peer->short_limit &&
		   open_in_channel(peer, &answer, from.length)) {
		mv_gather(peer->channel, answer.payload, from.iov, from.count, 0, from.length);
	} else {
		return offer_read(peer, request->query, &from, &use);
	}
	send_answer(peer, &answer, request->query, MV_REFUSAL_NONE);
	mv_window_count_read(peer->proto, &use);
	return NULL;
}

/* The size of an element, or 0 unless the operands are exactly those that the elements need. */
static size_t check_atomic(const struct mv_wire_access *request, size_t operands)
{
	size_t size = mv_arithmetic_size(request->kind, request->datatype, request->op), length = 0;

	for (unsigned i = 0; size && i < request->count; i++) {
		if (request->segment[i].length & (size - 1) ||
		    request->segment[i].length > MV_ATOMIC_MAX - length)
			return 0;
		length += request->segment[i].length;
	}
	if (request->op == FI_ATOMIC_READ)
		return operands ? 0 : size;
	return operands == (request->kind == MV_ATOMIC_COMPARE ? 2 * length : length) ? size : 0;
}

static void apply(const struct mv_wire_access *request, size_t size, const struct mv_buffer *target,
		  const char *operands, char *results)
{
	const char *compare = request->kind == MV_ATOMIC_COMPARE ? operands + target->length : NULL;

	for (size_t i = 0, offset = 0; i < target->count; offset += target->iov[i++].iov_len)
		mv_arithmetic_apply(request->datatype, request->op, target->iov[i].iov_base,
				    request->op == FI_ATOMIC_READ ? NULL : operands + offset,
				    compare ? compare + offset : NULL,
				    results ? results + offset : NULL,
				    target->iov[i].iov_len / size);
}

static const char *on_atomic(struct mv_peer *peer, const struct mv_wire_access *request,
			     const char *operands, size_t operands_length)
{
	bool fetches = request->kind != MV_ATOMIC_WRITE, writes = request->op != FI_ATOMIC_READ;
	size_t size = check_atomic(request, operands_length);
	struct mv_window_use use;
	enum mv_refusal refusal;
	struct mv_buffer target;
	struct mv_label label;
	struct answer answer;

	if (mv_unlikely(!size))
		return MALFORMED;
	refusal = mv_window_resolve(peer->proto->windows, request,
				    (fetches ? FI_REMOTE_READ : 0) | (writes ? FI_REMOTE_WRITE : 0),
				    &target, &use);
	if (mv_unlikely(refusal))
		return refuse(peer, request->query, refusal);
	if (!open_answer(peer, &answer, fetches ? target.length : 0))
		return MV_NO_MEMORY;
	apply(request, size, &target, operands, fetches ? answer.payload : NULL);
	send_answer(peer, &answer, request->query, MV_REFUSAL_NONE);
	label = label_of(request, target.length);
	if (writes)
		report_write(peer, &use, &label, FI_ATOMIC, fetches);
	else
		mv_window_count_read(peer->proto, &use);
	return NULL;
}

MV_FLATTEN const char *mv_target_on_access(struct mv_peer *peer,
					   const struct mv_wire_access *record, size_t length)
{
	struct mv_wire_access request;
	const char *rest;
	size_t size;

	if (mv_unlikely(length < mv_wire_access_size(0)))
		return MALFORMED;
	memcpy(&request, record, mv_wire_access_size(0));
	mv_detach(request);
	size = mv_wire_access_size(request.count);
	if (mv_unlikely(request.count > MV_SEGMENTS_MAX || length < size))
		return MALFORMED;
	for (unsigned i = 0; i < request.count; i++)
		request.segment[i] = record->segment[i];
	mv_detach(request);
	rest = (const char *)record + size;
	if (request.record.type == MV_RECORD_WRITE)
		return on_write(peer, &request, rest, length - size);
	if (request.record.type == MV_RECORD_READ)
		return on_read(peer, &request);
	return on_atomic(peer, &request, rest, length - size);
}
