/* A call with a bad argument gives an error, completes nothing, and leaves the endpoint usable. */
#include "harness/endpoint.h"

/* For errors whose code the man pages leave open. -FI_EAGAIN would have the caller spin. */
#define REFUSED(call) refused(__LINE__, #call, AT(call))

static void refused(int line, const char *call, ssize_t outcome)
{
	if (outcome >= 0 || outcome == -FI_EAGAIN)
		fail_at(__FILE__, line, "%s gave %zd, not an error", call, outcome);
}

static void bad_lengths(struct endpoint *endpoint, fi_addr_t peer)
{
	const struct fi_info *info = endpoint->info;
	size_t long_inject = info->tx_attr->inject_size + 1;
	size_t many = info->tx_attr->iov_limit + info->rx_attr->iov_limit;
	struct iovec *iov = allocate(many * sizeof(*iov));
	char *buffer = allocate(long_inject);
	struct fi_context2 context;

	for (size_t i = 0; i < many; i++)
		iov[i] = (struct iovec){buffer, 1};
	REFUSED(fi_inject(endpoint->ep, buffer, long_inject, peer));
	REFUSED(fi_tinject(endpoint->ep, buffer, long_inject, peer, 0));
	REFUSED(fi_tinjectdata(endpoint->ep, buffer, long_inject, 1, peer, 0));
	REFUSED(fi_sendv(endpoint->ep, iov, NULL, info->tx_attr->iov_limit + 1, peer, &context));
	REFUSED(fi_tsendv(endpoint->ep, iov, NULL, info->tx_attr->iov_limit + 1, peer, 0,
			  &context));
	REFUSED(fi_recvv(endpoint->ep, iov, NULL, info->rx_attr->iov_limit + 1, peer, &context));
	REFUSED(fi_trecvv(endpoint->ep, iov, NULL, info->rx_attr->iov_limit + 1, peer, 0, 0,
			  &context));
	REFUSED(operation_try(operation_create(endpoint,
					       REQUEST(.peer = !self.rank, .length = long_inject,
						       .flags = FI_INJECT, .silent = true),
					       true)));
	free(buffer);
	free(iov);
}

static void bad_addresses(struct endpoint *endpoint)
{
	fi_addr_t removed = endpoint->addresses[self.rank];
	const fi_addr_t addresses[] = {removed, 1000, 1ULL << 40, FI_ADDR_UNSPEC};
	struct fi_context2 context;
	struct name name;

	OK(fi_av_remove(endpoint->av, &removed, 1, 0));
	for (size_t i = 0; i < COUNT(addresses); i++) {
		fi_addr_t address = addresses[i];
		size_t size = sizeof(name);

		note("address %zu", i);
		REFUSED(fi_tsend(endpoint->ep, "x", 1, NULL, address, 0, &context));
		REFUSED(fi_inject(endpoint->ep, "x", 1, address));
		REFUSED(fi_av_lookup(endpoint->av, address, &name, &size));
		REFUSED(fi_av_remove(endpoint->av, &address, 1, 0));
		if (address != FI_ADDR_UNSPEC)
			REFUSED(fi_trecv(endpoint->ep, &name, 1, NULL, address, 0, 0, &context));
	}
}

static void transfers(void)
{
	struct endpoint *endpoint = START();

	ALL_TO_ALL(endpoint, 8);
	bad_lengths(endpoint, endpoint->addresses[!self.rank]);
	bad_addresses(endpoint);
	/* FI_DISCARD needs FI_PEEK or FI_CLAIM, and a claim needs a peek that claimed. */
	REFUSED(operation_try(
		operation_create(endpoint, REQUEST(.peer = ANY_RANK, .flags = FI_DISCARD), false)));
	REFUSED(operation_try(
		operation_create(endpoint, REQUEST(.peer = ANY_RANK, .flags = FI_CLAIM), false)));
	ALL_TO_ALL(endpoint, 16);
	EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = ANY_RANK, .flags = FI_PEEK)), -FI_ENOMSG);
	FINISH(endpoint);
}
TEST("bad-arguments/transfers", transfers);

/* The good name between two bad ones is still inserted. */
static void names(void)
{
	struct endpoint *endpoint = AT(endpoint_open(&(struct options){}));
	size_t size = endpoint->name_size;
	char packed[3 * NAME_SIZE] = {};
	fi_addr_t addresses[3] = {7, 7, 7};

	memcpy(packed + size, &endpoint->name, size);
	poison_fill(packed + 2 * size, size);
	capture_start();
	EQUAL(fi_av_insert(endpoint->av, packed, 3, addresses, 0, NULL), 1);
	capture_stop();
	EQUAL(addresses[0], FI_ADDR_NOTAVAIL);
	EQUAL(addresses[2], FI_ADDR_NOTAVAIL);
	endpoint->addresses[0] = addresses[1];
	SETTLE(endpoint, 0, 0);
	FINISH(endpoint);
}
TEST("bad-arguments/names", names, .ranks = 1);

static void unfinished_endpoint(struct endpoint *endpoint)
{
	struct fi_context2 context;
	struct fid_ep *ep;

	OK(fi_endpoint(endpoint->domain, endpoint->info, &ep, NULL));
	REFUSED(fi_enable(ep));
	REFUSED(fi_ep_bind(ep, &endpoint->fabric->fid, 0));
	OK(fi_ep_bind(ep, &endpoint->av->fid, 0));
	REFUSED(fi_ep_bind(ep, &endpoint->av->fid, 0));
	EQUAL(fi_enable(ep), -FI_ENOCQ);
	EQUAL(fi_tsend(ep, "x", 1, NULL, endpoint->addresses[0], 0, &context), -FI_EOPBADSTATE);
	EQUAL(fi_inject(ep, "x", 1, endpoint->addresses[0]), -FI_EOPBADSTATE);
	OK(fi_close(&ep->fid));
}

static void objects(void)
{
	struct endpoint *endpoint = START(.counters = true);
	struct fi_cq_tagged_entry entry;
	size_t value, size = sizeof(value);
	struct fid_cq *cq;
	struct fid_av *av;

	unfinished_endpoint(endpoint);
	REFUSED(fi_cq_open(endpoint->domain, &(struct fi_cq_attr){.format = 99}, &cq, NULL));
	REFUSED(fi_cq_open(endpoint->domain, &(struct fi_cq_attr){.wait_obj = 99}, &cq, NULL));
	REFUSED(fi_av_open(endpoint->domain, &(struct fi_av_attr){.type = 99}, &av, NULL));
	REFUSED(fi_cq_sread(endpoint->rx_cq, &entry, 1, NULL, 1));
	EQUAL(fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, 9999, &value, &size), -FI_ENOPROTOOPT);
	REFUSED(fi_ep_bind(endpoint->ep, &endpoint->rx_cq->fid, FI_TRANSMIT));
	EQUAL(fi_close(&endpoint->tx_cq->fid), -FI_EBUSY);
	EQUAL(fi_close(&endpoint->rx_counter->fid), -FI_EBUSY);
	EQUAL(fi_close(&endpoint->av->fid), -FI_EBUSY);
	EQUAL(fi_close(&endpoint->domain->fid), -FI_EBUSY);
	EQUAL(fi_close(&endpoint->fabric->fid), -FI_EBUSY);
	SETTLE(endpoint, 0, 0);
	FINISH(endpoint);
}
TEST("bad-arguments/objects", objects, .ranks = 1);
