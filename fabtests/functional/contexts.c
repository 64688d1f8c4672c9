/* Scalable endpoints, shared contexts, and several endpoints in one domain. */
#include <signal.h>

#include "harness/endpoint.h"

#define CONTEXTS 3
#define CONTEXT_BITS 2

static const size_t lengths[] = {8, 12 * KIB, RENDEZVOUS_SIZE};

struct scalable {
	struct endpoint *endpoint;
	struct endpoint *tx[CONTEXTS], *rx[CONTEXTS];
};

static struct endpoint *open_context(const struct endpoint *endpoint, int index, bool transmits)
{
	struct endpoint *context = endpoint_copy(endpoint);

	OK(transmits ? fi_tx_context(endpoint->ep, index, NULL, &context->ep, NULL)
		     : fi_rx_context(endpoint->ep, index, NULL, &context->ep, NULL));
	OK(transmits ? fi_ep_bind(context->ep, &context->tx_cq->fid, FI_TRANSMIT)
		     : fi_ep_bind(context->ep, &context->rx_cq->fid, FI_RECV));
	OK(fi_enable(context->ep));
	return context;
}

static void scalable_open(struct scalable *scalable)
{
	struct options options = {.caps = FI_NAMED_RX_CTX | FI_RMA,
				  .tx_flags = FI_DELIVERY_COMPLETE};
	struct fi_av_attr attributes = {.type = FI_AV_TABLE, .rx_ctx_bits = CONTEXT_BITS};
	struct fi_info *hints = endpoint_hints(&options);

	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = CONTEXTS;

	struct endpoint *endpoint = AT(endpoint_prepare(endpoint_info(hints), &options));

	OK(fi_close(&endpoint->av->fid));
	OK(fi_av_open(endpoint->domain, &attributes, &endpoint->av, NULL));
	OK(fi_scalable_ep(endpoint->domain, endpoint->info, &endpoint->ep, NULL));
	OK(fi_scalable_ep_bind(endpoint->ep, &endpoint->av->fid, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		scalable->tx[i] = open_context(endpoint, i, true);
		scalable->rx[i] = open_context(endpoint, i, false);
	}
	OK(fi_enable(endpoint->ep));
	endpoint->name_size = NAME_SIZE;
	OK(fi_getname(&endpoint->ep->fid, &endpoint->name, &endpoint->name_size));
	scalable->endpoint = AT(endpoint_join(endpoint));
	for (int i = 0; i < CONTEXTS; i++)
		memcpy(scalable->rx[i]->addresses, endpoint->addresses,
		       sizeof(endpoint->addresses));
}

static void scalable_close(struct scalable *scalable)
{
	BARRIER(scalable->endpoint);
	EQUAL(fi_close(&scalable->endpoint->ep->fid), -FI_EBUSY);
	for (int i = 0; i < CONTEXTS; i++) {
		AT(sibling_close(scalable->tx[i]));
		AT(sibling_close(scalable->rx[i]));
	}
	FINISH(scalable->endpoint);
}

/* Transmit context `from`, with the other rank's receive context `to` as its peer. */
static struct endpoint *route(const struct scalable *scalable, int from, int to)
{
	scalable->tx[from]->addresses[!self.rank] =
		fi_rx_addr(scalable->endpoint->addresses[!self.rank], to, CONTEXT_BITS);
	return scalable->tx[from];
}

/* All messages have one tag, and are received in another order than they were sent. */
static void scalable_messages(void)
{
	struct scalable scalable;

	scalable_open(&scalable);
	for (int i = 0; i < CONTEXTS * (int)COUNT(lengths); i++) {
		struct request request = {.peer = !self.rank, .length = lengths[i / CONTEXTS]};
		struct operation *sends[CONTEXTS];

		note("%zu bytes from context %d", request.length, i % CONTEXTS);
		for (int to = 0; to < CONTEXTS; to++) {
			request.id = i * CONTEXTS + to;
			sends[to] = POST(route(&scalable, i % CONTEXTS, to), &request, true);
		}
		for (int to = CONTEXTS; to--;) {
			request.id = i * CONTEXTS + to;
			COMPLETE(POST(scalable.rx[to], &request, false));
		}
		for (int to = 0; to < CONTEXTS; to++)
			COMPLETE(sends[to]);
	}
	scalable_close(&scalable);
}
TEST("scalable-endpoint/messages", scalable_messages);

static void scalable_rma(void)
{
	struct scalable scalable;
	struct fid_ep *surplus;

	scalable_open(&scalable);
	CHECK(fi_tx_context(scalable.endpoint->ep, CONTEXTS, NULL, &surplus, NULL) < 0);
	CHECK(fi_rx_context(scalable.endpoint->ep, CONTEXTS, NULL, &surplus, NULL) < 0);

	struct region *region = REGION(scalable.endpoint, RENDEZVOUS_SIZE, READ_WRITE);

	for (int i = 0; i < CONTEXTS; i++) {
		struct request access = {.peer = !self.rank,
					 .rma = true,
					 .at = region->places[!self.rank],
					 .length = lengths[i],
					 .id = i};

		COMPLETE(POST(route(&scalable, i, 0), &access, true));
		COMPLETE(POST(route(&scalable, 0, i), &access, false));
	}
	BARRIER(scalable.endpoint);
	AT(region_close(region));
	scalable_close(&scalable);
}
TEST("scalable-endpoint/rma", scalable_rma);

enum sharing {
	SHARE_TX = 1,
	SHARE_RX = 2
};

struct family {
	struct endpoint *parent; /* has no `ep` */
	struct fid_stx *tx;
	struct endpoint *rx; /* NULL unless receives are shared */
	struct endpoint *members[CONTEXTS];
};

static void family_open(struct family *family)
{
	struct options options = {.caps = FI_SOURCE};
	struct fi_info *hints = endpoint_hints(&options);

	if (self.variant & SHARE_TX)
		hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	if (self.variant & SHARE_RX)
		hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;

	struct endpoint *parent = AT(endpoint_prepare(endpoint_info(hints), &options));

	*family = (struct family){.parent = parent};
	if (self.variant & SHARE_TX)
		OK(fi_stx_context(parent->domain, parent->info->tx_attr, &family->tx, NULL));
	if (self.variant & SHARE_RX) {
		family->rx = endpoint_copy(parent);
		OK(fi_srx_context(parent->domain, parent->info->rx_attr, &family->rx->ep, NULL));
	}
	for (int i = 0; i < CONTEXTS; i++) {
		struct endpoint *member = family->members[i] = endpoint_copy(parent);

		OK(fi_endpoint(parent->domain, parent->info, &member->ep, NULL));
		if (family->tx)
			OK(fi_ep_bind(member->ep, &family->tx->fid, 0));
		if (family->rx)
			OK(fi_ep_bind(member->ep, &family->rx->ep->fid, 0));
		AT(endpoint_enable(member, &options));
		AT(endpoint_join(member));
	}
}

static void family_close(struct family *family, int first_open)
{
	BARRIER(family->parent);
	for (int i = first_open; i < CONTEXTS; i++)
		AT(sibling_close(family->members[i]));
	if (family->tx)
		OK(fi_close(&family->tx->fid));
	if (family->rx)
		AT(sibling_close(family->rx));
	FINISH(family->parent);
}

/* Each member talks to its twin in the other rank. The receive is first in odd rounds. */
static void converse(const struct family *family, int index, uint64_t round)
{
	struct endpoint *member = family->members[index];
	struct request request = {.peer = ANY_RANK,
				  .length = lengths[round % COUNT(lengths)],
				  .id = round,
				  .untagged = round & 2};
	struct operation *receive =
		operation_create(family->rx ? family->rx : member, &request, false);

	note("member %d, round %d", index, (int)round);
	if (round % 2)
		AT(operation_post(receive));
	BARRIER(member);
	request.peer = !self.rank;

	struct operation *send = POST(member, &request, true);

	BARRIER(member);
	if (round % 2 == 0)
		AT(operation_post(receive));
	COMPLETE(receive);
	EQUAL(receive->source, member->addresses[!self.rank]);
	COMPLETE(send);
}

/* The others go on when the first member has closed. */
static void shared(void)
{
	struct family family;

	family_open(&family);
	for (uint64_t round = 0; round < 12 * CONTEXTS; round++)
		converse(&family, (int)(round / 12), round);
	BARRIER(family.parent);
	AT(sibling_close(family.members[0]));
	for (uint64_t round = 0; round < 4; round++)
		converse(&family, 1, round);
	family_close(&family, 1);
}
TEST("shared-context/none", shared);
TEST("shared-context/transmit", shared, .variant = SHARE_TX);
TEST("shared-context/receive", shared, .variant = SHARE_RX);
TEST("shared-context/both", shared, .variant = SHARE_TX | SHARE_RX);

#define SHORT_TIMEOUT "FI_MPIVERBS_TIMEOUT=2"

/* Closes the operation's context, takes its buffers back, and opens the index again. */
static void close_under(struct scalable *scalable, struct operation *operation, bool transmits)
{
	struct endpoint **context = transmits ? scalable->tx : scalable->rx;

	AT(sibling_close(*context));
	for (size_t i = 0; i < operation->request.pieces; i++)
		poison_fill(operation->iov[i].iov_base, operation->iov[i].iov_len);
	AT(progress(scalable->endpoint));
	/* A later completion now counts as a second one. */
	operation->done = true;
	*context = open_context(scalable->endpoint, 0, transmits);
}

/* Rank 1 has a long message from rank 0's first context waiting. Rank 0 gets the send. */
static struct operation *offer_long(struct scalable *scalable, size_t pieces)
{
	struct endpoint *context = self.rank ? scalable->rx[0] : route(scalable, 0, 0);
	struct operation *send = NULL;

	if (self.rank == 0)
		send = POST_SEND(context, .peer = 1, .length = ZERO_COPY_SIZE, .pieces = pieces,
				 .form = FORM_VECTOR);
	SETTLE(context, 0, 1);
	BARRIER(context);
	return send;
}

static void close_with_send(void)
{
	struct scalable scalable;

	scalable_open(&scalable);

	struct operation *send = offer_long(&scalable, self.variant);

	if (send)
		close_under(&scalable, send, true);
	BARRIER(scalable.endpoint);
	if (self.rank == 1) {
		int error = FAILURE(POST_RECEIVE(scalable.rx[0], .length = ZERO_COPY_SIZE));

		/* Only a send that is open to RDMA may cost the session. */
		if (!self.verbs || self.variant > 1)
			EQUAL(error, -FI_ECANCELED);
	}
	BARRIER(scalable.endpoint);
	if (send)
		AT(operation_release(send, 0));
	scalable_close(&scalable);
}
TEST("closed-context/send", close_with_send, .variant = 1, .settings = SHORT_TIMEOUT);
TEST("closed-context/send-vector", close_with_send, .variant = 2);

enum closing {
	CLOSE_READ = 1,
	PEER_STOPPED = 2
};

/* Two pieces make the data go through records, which a stopped peer does not write. */
static void close_with_incoming(void)
{
	bool reads = self.variant & CLOSE_READ, stopped = self.variant & PEER_STOPPED;
	struct scalable scalable;

	scalable_open(&scalable);

	struct region *region = REGION(scalable.endpoint, ZERO_COPY_SIZE, READ_WRITE);
	struct operation *operation = offer_long(&scalable, 2);

	if (self.rank == 0) {
		pattern_fill(region->base, ZERO_COPY_SIZE, 0, 0);
		if (stopped)
			AT(stop_between_barriers(SIGCONT));
		if (!reads)
			EQUAL(WAIT(operation) != 0, stopped);
	} else {
		if (stopped)
			QUIET_BARRIER();
		operation = POST_RECEIVE(reads ? route(&scalable, 0, 0) : scalable.rx[0],
					 .length = ZERO_COPY_SIZE, .pieces = 2, .form = FORM_VECTOR,
					 .rma = reads, .at = region->places[0]);
		close_under(&scalable, operation, reads);
		if (stopped)
			QUIET_BARRIER();
		progress_for(scalable.endpoint, 500000);
	}
	BARRIER(scalable.endpoint);
	if (self.rank == 1)
		AT(operation_release(operation, 0));
	AT(region_close(region));
	scalable_close(&scalable);
}
TEST("closed-context/receive", close_with_incoming);
TEST("closed-context/read", close_with_incoming, .variant = CLOSE_READ);
TEST("closed-context/receive-peer-stopped", close_with_incoming, .variant = PEER_STOPPED,
     .settings = SHORT_TIMEOUT);
TEST("closed-context/read-peer-stopped", close_with_incoming, .variant = CLOSE_READ | PEER_STOPPED,
     .settings = SHORT_TIMEOUT);

/* The write's bytes have left, so nothing is waited for, and the session keeps its other message.
 */
static void close_with_short_write(void)
{
	struct scalable scalable;

	scalable_open(&scalable);

	struct region *region = REGION(scalable.endpoint, KIB, READ_WRITE);
	struct operation *operation = offer_long(&scalable, 2);

	if (self.rank == 0) {
		AT(stop_between_barriers(SIGCONT));
		COMPLETE(operation);
	} else {
		QUIET_BARRIER();
		operation = POST_WRITE(route(&scalable, 0, 0), .length = 8, .pieces = 2,
				       .form = FORM_VECTOR, .at = region->places[0]);
		close_under(&scalable, operation, true);
		QUIET_BARRIER();
		RECEIVE(scalable.rx[0], .length = ZERO_COPY_SIZE);
	}
	BARRIER(scalable.endpoint);
	if (self.rank == 1)
		AT(operation_release(operation, 0));
	AT(region_close(region));
	scalable_close(&scalable);
}
TEST("closed-context/write-peer-stopped", close_with_short_write, .settings = SHORT_TIMEOUT);

/* Only the last member to be enabled has selective completion. */
static void shared_selective(void)
{
	struct family family;

	family_open(&family);
	CHECK(family.rx);

	struct endpoint *last = endpoint_copy(family.parent);

	OK(fi_endpoint(last->domain, last->info, &last->ep, NULL));
	OK(fi_ep_bind(last->ep, &family.rx->ep->fid, 0));
	AT(endpoint_enable(last, &(struct options){.selective = true}));
	AT(endpoint_join(last));
	if (self.rank == 0) {
		struct operation *silent = POST_RECEIVE(family.rx, .peer = ANY_RANK, .length = 8,
							.id = 1, .silent = true);

		RECEIVE(family.rx, .peer = ANY_RANK, .length = 8, .id = 2);
		COMPLETE(silent);
	} else {
		SEND(last, .length = 8, .id = 1, .flags = FI_COMPLETION | FI_MATCH_COMPLETE);
		SEND(family.members[0], .length = 8, .id = 2);
	}
	BARRIER(last);
	AT(sibling_close(last));
	family_close(&family, 0);
}
TEST("shared-context/selective", shared_selective, .variant = SHARE_RX);

/* The request's id counts the failures. */
static void await_release(struct operation *buffer, const struct fi_cq_err_entry *entry)
{
	buffer->request.id += entry->err != 0;
	buffer->done = entry->flags & FI_MULTI_RECV;
}

/* The sender is stopped, so the receive is under way when its endpoint is closed. */
static void shared_closed_under(uint64_t flags)
{
	struct request request = {.peer = 1, .length = RENDEZVOUS_SIZE, .untagged = true};
	struct operation *operation;
	struct family family;

	family_open(&family);
	if (self.rank == 0) {
		request.pieces = 2;
		request.form = FORM_VECTOR;
		POST(family.members[0], &request, true);
		SETTLE(family.members[0], 0, 1);
		BARRIER(family.parent);
		AT(stop_between_barriers(SIGCONT));
	} else {
		SETTLE(family.members[0], 0, 1);
		BARRIER(family.parent);
		QUIET_BARRIER();
		request.peer = ANY_RANK;
		request.flags = flags;
		operation = operation_create(family.rx, &request, false);
		operation->handler = flags ? await_release : NULL;
		AT(operation_post(operation));
		AT(sibling_close(family.members[0]));
		QUIET_BARRIER();
		WAIT(operation);
		CHECK(flags ? operation->request.id == 1 : operation->entry.err != 0);
		AT(operation_abandon(operation));
	}
	family_close(&family, self.rank);
}

static void shared_closed(void)
{
	shared_closed_under(0);
}
TEST("shared-context/member-closed", shared_closed, .variant = SHARE_RX, .settings = SHORT_TIMEOUT);

static void shared_closed_multi(void)
{
	shared_closed_under(FI_MULTI_RECV);
}
TEST("shared-context/member-closed-multi", shared_closed_multi, .variant = SHARE_RX,
     .settings = SHORT_TIMEOUT);
