/* Reading either completion queue drives the protocol in both directions. */
#include "harness/endpoint.h"

static void exchange(struct endpoint *endpoint, size_t length, bool poll_sends)
{
	note("%zu bytes, polling the %s queue", length, poll_sends ? "send" : "receive");
	endpoint->only_cq = poll_sends ? endpoint->tx_cq : endpoint->rx_cq;

	struct operation *receive =
		POST_RECEIVE(endpoint, .peer = !self.rank, .length = length, .id = !self.rank);
	struct operation *send =
		POST_SEND(endpoint, .peer = !self.rank, .length = length, .id = self.rank);

	/* Each side's operation needs the other side's opposite one to advance. */
	EQUAL(WAIT(poll_sends ? send : receive), 0);
	BARRIER(endpoint);
	endpoint->only_cq = NULL;
	COMPLETE(send);
	COMPLETE(receive);
}

static void one_queue_polled(void)
{
	struct endpoint *endpoint = START();

	for (int poll_sends = 1; poll_sends >= 0; poll_sends--) {
		exchange(endpoint, RENDEZVOUS_SIZE, poll_sends);
		exchange(endpoint, 3 * MIB, poll_sends);
	}
	FINISH(endpoint);
}
/* The long tick keeps the service thread from standing in for a queue that makes no progress. */
TEST("one-queue-polled", one_queue_polled, .settings = "FI_MPIVERBS_TICK_US=60000000");
