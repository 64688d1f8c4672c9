#include "proto/query.h"

#include "proto/inbound.h"

struct mv_query *mv_query_create(struct mv_peer *peer, const struct mv_transmit *transmit)
{
	struct mv_query *query = mv_pool_get(&peer->proto->query_pool);

	if (!query)
		return NULL;
	query->id = mv_ids_add(&peer->proto->queries, query);
	if (!query->id) {
		mv_pool_put(&peer->proto->query_pool, query);
		return NULL;
	}
	query->peer = peer;
	query->report = mv_report_of(transmit);
	query->bulk.done = NULL;
	mv_list_append(&peer->queries, &query->member);
	peer->query_count++;
	peer->channel->awaited++;
	return query;
}

void mv_query_discard(struct mv_query *query)
{
	struct mv_peer *peer = query->peer;

	peer->query_count--;
	peer->channel->awaited--;
	mv_ids_remove(&peer->proto->queries, query->id);
	mv_list_unlink(&query->member);
	mv_pool_put(&peer->proto->query_pool, query);
}

void mv_query_end(struct mv_query *query, struct mv_outcome outcome)
{
	mv_operation_end(query->peer, query->report, outcome);
	mv_query_discard(query);
}

static void on_answered(struct mv_inbound *inbound, struct mv_outcome outcome)
{
	mv_query_end(inbound->owner, outcome);
}

const struct mv_sink *mv_query_sink(const struct mv_inbound *inbound)
{
	return inbound->finish == on_answered ? ((struct mv_query *)inbound->owner)->report.sink
					      : NULL;
}

/* `length` is that of the answer's whole payload. Returns NULL, or a reason to fail the channel. */
static const char *find(const struct mv_peer *peer, struct mv_wire_answer answer, size_t length,
			struct mv_query **result)
{
	struct mv_query *query = *result = mv_ids_find(&peer->proto->queries, answer.query);

	if (!query || query->peer != peer || mv_list_empty(&query->member) || query->bulk.done)
		return "it answered what we had not asked";
	if (length != (answer.error ? 0 : query->buffer.length))
		return "it gave an answer of the wrong length";
	return NULL;
}

static MV_NOINLINE void end_refused(struct mv_query *query, uint32_t refusal)
{
	char text[MV_REFUSAL_TEXT_SIZE];

	mv_query_end(query, mv_peer_refusal(query->peer, refusal, text));
}

MV_FLATTEN const char *mv_query_on_answer(struct mv_peer *peer, const struct mv_wire_answer *record,
					  size_t length)
{
	struct mv_wire_answer answer = *record;
	struct mv_query *query;
	const char *fault;

	mv_detach(answer);
	fault = find(peer, answer, length, &query);
	if (mv_unlikely(fault))
		return fault;
	mv_scatter(&query->buffer, 0, record + 1, length);
	if (mv_unlikely(answer.error))
		end_refused(query, answer.error);
	else
		mv_query_end(query, MV_SUCCESS);
	return NULL;
}

const char *mv_query_on_long_answer(struct mv_peer *peer, const struct mv_wire_long_answer *record,
				    size_t head)
{
	struct mv_wire_long_answer header = *record;
	struct mv_inbound *inbound;
	struct mv_query *query;
	const char *fault;

	mv_detach(header);
	if (header.answer.error)
		return "it offered data with a refusal";
	fault = find(peer, header.answer, header.offer.length, &query);
	if (fault || (fault = mv_inbound_create(peer, &header.offer, head, &inbound)))
		return fault;
	mv_list_leave(&query->member);
	inbound->owner = query;
	mv_inbound_bind(inbound, &query->buffer, on_answered, record + 1, head);
	return NULL;
}

void mv_query_fail_all(struct mv_peer *peer, struct mv_outcome outcome)
{
	mv_list_each(&peer->queries, struct mv_query, member, query)
		mv_query_end(query, outcome);
}
