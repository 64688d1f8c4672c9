#include "proto/recall.h"

#include "base/settings.h"
#include "proto/backlog.h"
#include "proto/outbound.h"
#include "proto/query.h"
#include "proto/receive.h"

static bool is_closing(const struct mv_sink *sink)
{
	return sink && sink->closing;
}

/* A push cannot be cut short, because the peer may have no receive to tell that to. */
static bool let_go(struct mv_outbound *outbound)
{
	if (!mv_list_empty(&outbound->send) ||
	    (outbound->pushed < outbound->from.length && !mv_outbound_abort(outbound)))
		return false;
	outbound->report.sink = &mv_silence;
	return true;
}

/* Stops what can be stopped. The rest of receives and queries needs only the peer's progress. */
static bool recall_from(struct mv_peer *peer)
{
	bool done = mv_backlog_cancel_closing(peer);

	mv_list_each(&peer->outbounds, struct mv_outbound, member, outbound)
		if (is_closing(outbound->report.sink))
			done &= let_go(outbound);
	mv_list_each(&peer->queries, struct mv_query, member, query) {
		/* One that brings nothing back, and is no RDMA, has finished with its buffers. */
		if (is_closing(query->report.sink) && !query->buffer.length && !query->bulk.done)
			query->report.sink = &mv_silence;
		done &= !is_closing(query->report.sink);
	}
	mv_list_each(&peer->inbounds, struct mv_inbound, member, inbound)
		done &= !is_closing(mv_receive_sink(inbound)) &&
			!is_closing(mv_query_sink(inbound));
	return done;
}

/* Returns a channel that must be waited for, or NULL. */
static struct mv_channel *recall_all(struct mv_proto *proto)
{
	struct mv_channel *busy = NULL;

	mv_list_each(&proto->link.channels, struct mv_channel, member, channel)
		if (channel->peer && !recall_from(channel->peer))
			busy = channel;
	return busy;
}

void mv_recall(struct mv_proto *proto)
{
	uint64_t scan_start = mv_now(), deadline = scan_start + mv_settings.timeout;

	for (struct mv_channel *busy; proto->started && (busy = recall_all(proto));
	     scan_start = mv_now()) {
		uint64_t now = mv_now(), next_scan = now + (now - scan_start);

		if (now >= deadline) {
			mv_channel_fail(
				busy, FI_ETIMEDOUT,
				"its transfer with a context that is being closed did not end");
			continue;
		}
		/* A scan visits every transfer, so scans get at most half of the time. */
		do
			mv_engine_pass_time(proto->link.engine);
		while (mv_now() < next_scan);
	}
}
