/*
 * Starting reads, writes and atomics. A plain read or write goes as RDMA where the link can do
 * that. Everything else is a request in records, which the target's CPU checks and carries out;
 * so is the second try of an RDMA that failed, which is how a bad key gets its exact error.
 */
#include "proto/rma.h"

#include "proto/arithmetic.h"
#include "proto/backlog.h"
#include "proto/outbound.h"
#include "proto/query.h"
#include "proto/send.h"

/* With this many RMA requests outstanding to a peer, an inject must wait for progress. */
#define INJECT_QUERY_LIMIT 65536

static_assert(MV_SEGMENTS_MAX <= MV_IOV_LIMIT, "segments become a buffer at the target");

static void describe(struct mv_wire_access *request, enum mv_record_type type,
		     const struct mv_transmit *transmit, const struct fi_rma_iov *remote,
		     size_t count)
{
	for (size_t i = 0; i < count; i++)
		request->segment[i] =
			(struct mv_wire_segment){remote[i].addr, remote[i].len, remote[i].key};
	request->record = mv_record_for(type, transmit);
	request->data = transmit->data;
	request->query = 0;
	request->count = (uint8_t)count;
	request->kind = request->datatype = request->op = 0;
}

/* A request that is written into the channel on the spot, and the query for its answer. */
struct request {
	struct mv_query *query;
	struct mv_wire_access *record;
	char *payload;
	size_t size;
};

/* The caller fills in the payload, the header and the query's buffer, and then sends it. */
static int open_request(struct mv_peer *peer, const struct mv_transmit *local, size_t count,
			size_t payload, struct request *request)
{
	if (mv_unlikely(!mv_list_empty(&peer->sends)))
		return -FI_EAGAIN;
	request->query = mv_query_create(peer, local);
	if (mv_unlikely(!request->query))
		return -FI_ENOMEM;
	request->size = mv_wire_access_size(count) + payload;
	request->record =
		(void *)mv_channel_reserve(peer->channel, request->size, local->flags & FI_MORE);
	if (mv_unlikely(!request->record)) {
		mv_query_discard(request->query);
		return -FI_EAGAIN;
	}
	request->payload = (char *)request->record + mv_wire_access_size(count);
	return 0;
}

static void send_request(struct mv_peer *peer, const struct request *request)
{
	request->record->query = request->query->id;
	mv_channel_commit(peer->channel, &request->record->record, request->size);
	mv_operation_begin(peer);
}

/* False for a long write, or if it would have to wait. */
static bool request_at_once(struct mv_peer *peer, const struct mv_transmit *local,
			    const struct fi_rma_iov *remote, size_t count)
{
	bool write = local->flags & FI_WRITE;
	size_t payload = write ? local->length : 0;
	struct request request;

	if (payload > peer->short_limit || open_request(peer, local, count, payload, &request))
		return false;
	if (write) {
		mv_buffer_set(&request.query->buffer, NULL, 0, 0);
		mv_gather(peer->channel, request.payload, local->iov, local->count, 0, payload);
	} else {
		mv_buffer_set(&request.query->buffer, local->iov, local->count, local->length);
	}
	describe(request.record, write ? MV_RECORD_WRITE : MV_RECORD_READ, local, remote, count);
	send_request(peer, &request);
	return true;
}

/* `owned`, if given, is the malloc'd payload, and is freed whatever happens. */
static MV_NOINLINE int request_write(struct mv_peer *peer, const struct mv_transmit *local,
				     const struct fi_rma_iov *remote, size_t count, void *owned)
{
	size_t budget = local->flags & FI_INJECT ? local->length : peer->channel->eager_limit;
	struct mv_outbound *outbound = mv_outbound_create(peer);

	if (!outbound) {
		free(owned);
		return -FI_ENOMEM;
	}
	outbound->owned = owned;
	outbound->report = mv_report_of(local);
	mv_buffer_set(&outbound->from, local->iov, local->count, local->length);
	memset(&outbound->header.access, 0, sizeof(outbound->header.access));
	describe(&outbound->header.access, MV_RECORD_LONG_WRITE, local, remote, count);
	outbound->header_size = sizeof(outbound->header.long_write);
	if (!mv_outbound_offer(outbound, &outbound->header.long_write.offer, budget, true)) {
		mv_outbound_discard(outbound);
		return -FI_ENOMEM;
	}
	return mv_outbound_start(outbound, local->flags);
}

static MV_NOINLINE int request_read(struct mv_peer *peer, const struct mv_transmit *local,
				    const struct fi_rma_iov *remote, size_t count)
{
	struct mv_query *query = mv_query_create(peer, local);
	struct mv_outbound *outbound = query ? mv_outbound_create(peer) : NULL;

	if (!outbound) {
		if (query)
			mv_query_discard(query);
		return -FI_ENOMEM;
	}
	mv_buffer_set(&query->buffer, local->iov, local->count, local->length);
	mv_buffer_set(&outbound->from, NULL, 0, 0);
	describe(&outbound->header.access, MV_RECORD_READ, local, remote, count);
	outbound->header_size = (uint32_t)mv_wire_access_size(count);
	outbound->header.access.query = query->id;
	mv_operation_begin(peer);
	return mv_outbound_start(outbound, local->flags & FI_MORE);
}

/* Sends the request for a failed RDMA. The new operation takes the place of the old. */
static int retry(struct mv_query *query)
{
	struct iovec iov = query->buffer.iov[0];
	struct mv_transmit local = {
		.iov = &iov,
		.count = 1,
		.length = iov.iov_len,
		.inbox = query->inbox,
		.flags = query->report.flags & ~(FI_INJECT | FI_MORE),
		.context = query->report.context,
		.sink = query->report.sink,
	};
	void *owned = NULL;

	if (local.flags & FI_READ)
		return request_read(query->peer, &local, &query->remote, 1);
	if (iov.iov_base == query->copy) {
		iov.iov_base = owned = malloc(iov.iov_len);
		if (!owned)
			return -FI_ENOMEM;
		memcpy(owned, query->copy, iov.iov_len);
	}
	return request_write(query->peer, &local, &query->remote, 1, owned);
}

static void on_accessed(struct mv_bulk *bulk, bool succeeded)
{
	struct mv_query *query = mv_container_of(bulk, struct mv_query, bulk);
	struct mv_outcome outcome = MV_SUCCESS;

	if (succeeded)
		query->peer->proto->counts.direct++;
	else if (retry(query))
		outcome = (struct mv_outcome){FI_ENOMEM, "out of memory for a second try"};
	else
		query->report.sink = &mv_silence;
	mv_query_end(query, outcome);
}

/* MPICH's window flush waits for a counter, and takes a count to mean visible. */
static enum mv_bulk_kind kind_of(const struct mv_transmit *local)
{
	if (local->flags & FI_READ)
		return MV_BULK_READ;
	return (local->flags & FI_DELIVERY_COMPLETE) || local->sink->counter ? MV_BULK_VISIBLE_WRITE
									     : MV_BULK_WRITE;
}

static MV_NOINLINE bool try_directly(struct mv_peer *peer, const struct mv_transmit *local,
				     const struct fi_rma_iov *remote)
{
	bool copied = (local->flags & FI_WRITE) && (local->flags & FI_INJECT);
	struct mv_query *query;

	/* CQ data needs the target's CPU, and a fence must not overtake records. */
	if (!local->length || peer->proto->windows->scalable || !mv_window_nic_key(remote->key) ||
	    (local->flags & (FI_REMOTE_CQ_DATA | FI_FENCE)) ||
	    (copied && local->length > MV_QUERY_COPY_MAX))
		return false;
	query = mv_query_create(peer, local);
	if (!query)
		return false;
	mv_buffer_set(&query->buffer, local->iov, 1, local->length);
	if (copied)
		query->buffer.iov[0].iov_base =
			memcpy(query->copy, local->iov->iov_base, local->length);
	query->inbox = local->inbox;
	query->remote = *remote;
	query->bulk = (struct mv_bulk){
		.local = query->buffer.iov[0].iov_base,
		.length = local->length,
		.key = {.address = remote->addr, .part = {mv_window_nic_key(remote->key)}},
		.done = on_accessed,
	};
	if (!mv_channel_access(peer->channel, &query->bulk, kind_of(local))) {
		mv_query_discard(query);
		return false;
	}
	mv_operation_begin(peer);
	return true;
}

int mv_rma_start(struct mv_peer *peer, const struct mv_transmit *local,
		 const struct fi_rma_iov *remote, size_t remote_count)
{
	struct mv_proto *proto = peer->proto;
	bool write = local->flags & FI_WRITE, direct;
	int error = 0;

	direct = !mv_channel_lands_at_once(peer->channel) && local->count == 1 &&
		 remote_count == 1 && try_directly(peer, local, remote);
	if (!direct && !request_at_once(peer, local, remote, remote_count))
		error = write ? request_write(peer, local, remote, remote_count, NULL)
			      : request_read(peer, local, remote, remote_count);
	if (!error)
		++*(write ? &proto->counts.writes : &proto->counts.reads);
	return error;
}

MV_FLATTEN int mv_rma(struct mv_proto *proto, const struct mv_transmit *local,
		      const struct fi_rma_iov *remote, size_t remote_count)
{
	struct mv_peer *peer;
	int error = mv_peer_for(proto, local, &peer);

	if (error || !peer)
		return error;
	if (mv_unlikely(mv_backlog_is_fenced(peer, local->flags)))
		return mv_backlog_append(peer,
					 &(struct mv_atomic_request){.operand = *local,
								     .remote = remote,
								     .remote_count = remote_count});
	/* A loop of injects never waits for a completion, so nothing else bounds its memory. */
	if (mv_unlikely(peer->query_count >= INJECT_QUERY_LIMIT) && (local->flags & FI_INJECT))
		return -FI_EAGAIN;
	return mv_rma_start(peer, local, remote, remote_count);
}

static size_t remote_length(const struct mv_atomic_request *request)
{
	size_t length = 0;

	for (size_t i = 0; i < request->remote_count; i++)
		length += request->remote[i].len;
	return length;
}

static enum mv_atomic_kind kind_of_atomic(const struct mv_atomic_request *atomic)
{
	if (atomic->op >= FI_CSWAP)
		return MV_ATOMIC_COMPARE;
	return atomic->result_count || atomic->op == FI_ATOMIC_READ ? MV_ATOMIC_FETCH
								    : MV_ATOMIC_WRITE;
}

/* An atomic never waits in peer->sends, which keeps atomics in order among themselves. */
int mv_atomic_start(struct mv_peer *peer, const struct mv_atomic_request *atomic)
{
	const struct mv_transmit *operand = &atomic->operand;
	size_t compared = atomic->compare_count ? operand->length : 0;
	struct request request;
	int error = open_request(peer, operand, atomic->remote_count, operand->length + compared,
				 &request);

	if (error)
		return error;
	mv_buffer_set(&request.query->buffer, atomic->result, atomic->result_count,
		      atomic->result_count ? remote_length(atomic) : 0);
	if (operand->length)
		mv_gather(peer->channel, request.payload, operand->iov, operand->count, 0,
			  operand->length);
	if (compared)
		mv_gather(peer->channel, request.payload + operand->length, atomic->compare,
			  atomic->compare_count, 0, compared);
	describe(request.record, MV_RECORD_ATOMIC, operand, atomic->remote, atomic->remote_count);
	request.record->kind = kind_of_atomic(atomic);
	request.record->datatype = atomic->datatype;
	request.record->op = atomic->op;
	send_request(peer, &request);
	peer->proto->counts.atomics++;
	return 0;
}

MV_FLATTEN int mv_atomic(struct mv_proto *proto, const struct mv_atomic_request *atomic)
{
	struct mv_peer *peer;
	int error = mv_peer_for(proto, &atomic->operand, &peer);

	if (error || !peer)
		return error;
	return mv_unlikely(peer->queued_atomic_count ||
			   mv_backlog_is_fenced(peer, atomic->operand.flags))
		       ? mv_backlog_append(peer, atomic)
		       : mv_atomic_start(peer, atomic);
}
