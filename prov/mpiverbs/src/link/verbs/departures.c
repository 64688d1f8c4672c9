/* Send completions, and send queues that have stopped giving them. */
#include <string.h>

#include "base/settings.h"
#include "link/verbs/state.h"

/* The maximum leaves the device time to report a dead rail itself, with a more exact cause. */
#define STALL_TIMEOUT_MIN MV_SECOND
#define STALL_TIMEOUT_MAX (3 * MV_SECOND)
#define STALL_CHECK_INTERVAL (MV_SECOND / 4)

void mv_qp_refuse_post(struct mv_qp *qp, int error)
{
	mv_qp_fail(qp,
		   (struct mv_trouble){"a request could not be posted", .detail = strerror(error)});
}

static void note_error(struct mv_qp *qp, enum ibv_wc_status status)
{
	mv_qp_fail(qp, (struct mv_trouble){"a request failed", ibv_wc_status_str(status),
					   .silence = status == IBV_WC_RETRY_EXC_ERR});
}

/* Each time another lane goes first, so that none can keep a shared queue to itself. */
static void wake(struct mv_list *lanes, uint32_t most)
{
	if (mv_likely(mv_list_empty(lanes)))
		return;
	mv_list_append(lanes, mv_list_pop(lanes));
	while (most-- && !mv_list_empty(lanes))
		mv_verbs_schedule(mv_list_take(lanes, struct mv_lane, cramped)->channel, 0);
}

static void retire(struct mv_port *port, const struct ibv_wc *completion)
{
	struct mv_qp *qp = mv_ids_find(&port->verbs->qps, (uint32_t)(completion->wr_id >> 32));
	bool succeeded = completion->status == IBV_WC_SUCCESS;
	uint32_t number = (uint32_t)completion->wr_id;

	if (!qp || !mv_precedes(qp->retired, number))
		return;
	if (mv_unlikely(!succeeded))
		note_error(qp, completion->status);
	port->credits += number - qp->retired;
	qp->retired = number;
	wake(&qp->cramped, UINT32_MAX);
	if (!mv_precedes(number, qp->signalled))
		mv_list_leave(&qp->busy);
	while (!mv_list_empty(&qp->works) &&
	       !mv_precedes(number, mv_list_first(&qp->works, struct mv_work, member)->number))
		mv_work_end(mv_list_take(&qp->works, struct mv_work, member), succeeded);
}

bool mv_port_poll_departures(struct mv_port *port)
{
	struct ibv_wc completions[MV_POLL_BATCH];
	int count = ibv_poll_cq(port->departures, MV_POLL_BATCH, completions);

	if (count <= 0)
		return false;
	for (int i = 0; i < count; i++)
		retire(port, &completions[i]);
	wake(&port->cramped, port->credits);
	return true;
}

/*
 * A device need not report a dead rail: rxe arms its retransmit timer only when it transmits, and
 * it stops transmitting while its packets are stuck in the network interface's queue. So a QP
 * fails if a signalled request stays incomplete, whatever the peer's other lanes are doing.
 *
 * A stopped receiver looks the same, because RNR retries are endless. Its kernel then answers the
 * probes beside the new connection request, and peers that shared an XRC QP with it get a new one.
 */
static void check_stall(struct mv_qp *qp, uint64_t now)
{
	uint64_t timeout =
		mv_min(mv_max(mv_settings.timeout / 10, STALL_TIMEOUT_MIN), STALL_TIMEOUT_MAX);

	if (!qp->progress_time || qp->retired != qp->retired_then) {
		qp->retired_then = qp->retired;
		qp->progress_time = now;
	} else if (now >= qp->progress_time + timeout) {
		mv_qp_fail(qp, (struct mv_trouble){"the send queue made no progress",
						   "the rail drops packets, or the peer is stopped",
						   .silence = true});
	}
}

uint64_t mv_port_watch_departures(struct mv_port *port, uint64_t now)
{
	/* A request that fails completes even if it was not signalled. */
	while (mv_port_poll_departures(port))
		;
	wake(&port->cramped, port->credits);
	mv_list_each(&port->busy, struct mv_qp, busy, qp)
		check_stall(qp, now);
	return mv_list_empty(&port->busy) ? MV_NEVER : now + STALL_CHECK_INTERVAL;
}
