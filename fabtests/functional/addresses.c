/* Endpoint names in each format, and the address vector. */
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include <rdma/fi_ext_mpiverbs.h>

#include "harness/endpoint.h"

static void check_name_calls(struct endpoint *endpoint)
{
	struct name name = {};
	size_t size = 0;
	char text[256];

	EQUAL(fi_getname(&endpoint->ep->fid, NULL, &size), -FI_ETOOSMALL);
	EQUAL(size, endpoint->name_size);
	size = 4;
	poison_fill(&name, sizeof(name));
	EQUAL(fi_getname(&endpoint->ep->fid, &name, &size), -FI_ETOOSMALL);
	poison_check(name.bytes + 4, sizeof(name) - 4);
	size = sizeof(name);
	OK(fi_av_lookup(endpoint->av, endpoint->addresses[!self.rank], &name, &size));
	EQUAL(size, endpoint->name_size);
	EQUAL(memcmp(&name, &endpoint->names[!self.rank], size), 0);
	size = sizeof(text);
	CHECK(fi_av_straddr(endpoint->av, &name, text, &size) == text);
	CHECK(*text && strlen(text) < size);
}

static void native(void)
{
	struct endpoint *endpoint = START(.av_type = FI_AV_MAP);

	EQUAL(endpoint->info->addr_format, FI_ADDR_MPIVERBS);
	EQUAL(endpoint->name_size, FI_MPIVERBS_NAME_SIZE);
	check_name_calls(endpoint);
	ALL_TO_ALL(endpoint, 8);
	FINISH(endpoint);
}
TEST("names/native", native);

static void sockaddr(void)
{
	struct endpoint *endpoint = START(.addr_format = FI_SOCKADDR_IN);
	const struct sockaddr_in *address = (const void *)&endpoint->name;

	EQUAL(endpoint->name_size, sizeof(*address));
	EQUAL(address->sin_family, AF_INET);
	CHECK(address->sin_port);
	check_name_calls(endpoint);
	EXERCISE(endpoint);
	FINISH(endpoint);
}
TEST("names/sockaddr", sockaddr);

static struct endpoint *open_by_service(const struct sockaddr_in *server, uint64_t flags)
{
	struct options options = {.caps = FI_SOURCE};
	struct fi_info *hints = endpoint_hints(&options), *info;
	char service[8];

	snprintf(service, sizeof(service), "%d", ntohs(server->sin_port));
	OK(fi_getinfo(API_VERSION, inet_ntoa(server->sin_addr), service, flags, hints, &info));
	fi_freeinfo(hints);
	return AT(endpoint_from_info(info, &options));
}

/* Rank 0 listens at a node and service, and learns the client's name from its first message. */
static void node_and_service(void)
{
	struct endpoint *endpoint = START(.addr_format = FI_SOCKADDR_IN);
	struct sockaddr_in server;

	/* That endpoint served to find an address of rank 0, with a free port. */
	memcpy(&server, &endpoint->names[0], sizeof(server));
	FINISH(endpoint);
	endpoint = open_by_service(&server, self.rank == 0 ? FI_SOURCE : 0);
	QUIET_BARRIER();
	if (self.rank == 0) {
		struct operation *hello =
			POST_RECEIVE(endpoint, .peer = ANY_RANK, .length = NAME_SIZE,
				     .buffer = &endpoint->names[1]);

		EQUAL(WAIT(hello), 0);
		EQUAL(hello->source, FI_ADDR_NOTAVAIL);
		endpoint_insert(endpoint, 1);
	} else {
		EQUAL(fi_av_insert(endpoint->av, endpoint->info->dest_addr, 1, endpoint->addresses,
				   0, NULL),
		      1);
		SEND(endpoint, .length = NAME_SIZE, .buffer = &endpoint->name, .prefilled = true);
	}
	ALL_TO_ALL(endpoint, 8);
	ALL_TO_ALL(endpoint, RENDEZVOUS_SIZE);
	FINISH(endpoint);
}
TEST("names/node-and-service", node_and_service);

/* Debian gives the host's own name the address 127.0.1.1. */
static void other_loopback(void)
{
	struct endpoint *endpoint = START(.addr_format = FI_SOCKADDR_IN);
	struct sockaddr_in address;

	memcpy(&address, &endpoint->name, sizeof(address));
	if (address.sin_addr.s_addr != htonl(INADDR_LOOPBACK))
		skip("a wildcard source is a rail's address here");
	memcpy(&address, &endpoint->names[!self.rank], sizeof(address));
	address.sin_addr.s_addr = inet_addr("127.0.1.1");
	EQUAL(fi_av_insert(endpoint->av, &address, 1, &endpoint->addresses[!self.rank], 0, NULL),
	      1);
	ALL_TO_ALL(endpoint, 8);
	FINISH(endpoint);
}
TEST("names/other-loopback-sockaddr", other_loopback, .settings = "FI_MPIVERBS_TIMEOUT=5");

/* A table numbers its entries in order, and reuses the lowest free number. */
static void table(void)
{
	struct endpoint *endpoint = AT(endpoint_open(&(struct options){}));
	char packed[3 * NAME_SIZE];

	endpoint_swap_names(endpoint);
	for (int rank = 0; rank < 3; rank++) {
		memcpy(packed + rank * endpoint->name_size, &endpoint->names[rank],
		       endpoint->name_size);
		endpoint->addresses[rank] = rank;
	}
	EQUAL(fi_av_insert(endpoint->av, packed, 3, NULL, 0, NULL), 3);
	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	OK(fi_av_remove(endpoint->av, (fi_addr_t[]){0, 2}, 2, 0));
	endpoint_insert(endpoint, 2);
	endpoint_insert(endpoint, 0);
	EQUAL(endpoint->addresses[2], 0);
	EQUAL(endpoint->addresses[0], 2);
	BARRIER(endpoint);
	ALL_TO_ALL(endpoint, 16);
	FINISH(endpoint);
}
TEST("address-vector/table", table, .ranks = 3);

/* Rank 1 drops a peer that goes on talking to it, and takes it in again. */
static void reinsert(void)
{
	struct endpoint *endpoint = START(.caps = FI_SOURCE);

	for (int round = 0; round < 4; round++) {
		note("round %d", round);
		ALL_TO_ALL(endpoint, round % 2 ? RENDEZVOUS_SIZE : 8);
		BARRIER(endpoint);
		if (self.rank == 1)
			OK(fi_av_remove(endpoint->av, &endpoint->addresses[0], 1, 0));
		BARRIER(endpoint);
		if (self.rank == 0)
			SEND(endpoint, .peer = 1, .length = 8, .id = round, .form = FORM_INJECT);
		SETTLE(endpoint, 0, 1);
		if (self.rank == 1) {
			endpoint_insert(endpoint, 0);
			RECEIVE(endpoint, .peer = 0, .length = 8, .id = round);
		}
	}
	FINISH(endpoint);
}
TEST("address-vector/reinsert", reinsert);

/* The number of a peer that has left goes to a new one, which must not be taken for it. */
static void replaced_peer(void)
{
	struct endpoint *endpoint = START();

	for (int round = 0; round < 4; round++) {
		note("round %d", round);
		ALL_TO_ALL(endpoint, 8 + round);
		BARRIER(endpoint);
		if (self.rank == 1) {
			AT(endpoint_close(endpoint));
			endpoint = AT(endpoint_open(&(struct options){}));
		} else {
			OK(fi_av_remove(endpoint->av, &endpoint->addresses[1], 1, 0));
		}
		endpoint_swap_names(endpoint);
		endpoint_insert(endpoint, !self.rank);
	}
	FINISH(endpoint);
}
TEST("address-vector/replaced-peer", replaced_peer);

static int open_named(struct endpoint *endpoint, int number, uint64_t flags)
{
	char name[64];
	struct fi_av_attr attributes = {
		.type = FI_AV_TABLE, .count = 8, .name = name, .flags = flags};

	snprintf(name, sizeof(name), "mpiverbs-test-%d", number);
	return fi_av_open(endpoint->domain, &attributes, &endpoint->av, NULL);
}

/* Rank 0 fills a vector that rank 2 has opened to read. They are on one node. */
static void named(void)
{
	struct options options = {.caps = FI_SHARED_AV};
	struct endpoint *endpoint =
		AT(endpoint_prepare(endpoint_info(endpoint_hints(&options)), &options));
	int processes[3], process = getpid();

	gather(&process, processes, sizeof(process), NULL, NULL);
	process = processes[self.rank % 2];
	OK(fi_close(&endpoint->av->fid));
	CHECK(open_named(endpoint, process, FI_READ) < 0);
	QUIET_BARRIER();
	if (self.rank != 2)
		OK(open_named(endpoint, process, 0));
	QUIET_BARRIER();
	if (self.rank == 2)
		OK(open_named(endpoint, process, FI_READ));
	OK(fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL));
	AT(endpoint_enable(endpoint, &options));
	endpoint_swap_names(endpoint);
	for (int rank = 0; rank < 3; rank++) {
		endpoint->addresses[rank] = rank;
		if (self.rank != 2)
			EQUAL(endpoint_insert_name(endpoint, &endpoint->names[rank]), rank);
	}
	QUIET_BARRIER();
	if (self.rank == 2)
		CHECK(fi_av_insert(endpoint->av, &endpoint->name, 1, NULL, 0, NULL) <= 0);
	ALL_TO_ALL(endpoint, 8);
	ALL_TO_ALL(endpoint, RENDEZVOUS_SIZE);
	FINISH(endpoint);
}
TEST("address-vector/named", named, .ranks = 3);
