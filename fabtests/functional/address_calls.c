/* The rarer calls on address vectors and names. No address that is made up here is contacted. */
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include "harness/endpoint.h"

/* libfabric 2 deprecates calls that older programs still make. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define MODEL_SLOTS 200
#define MODEL_STEPS 4000

static struct endpoint *open_sockaddr(uint64_t caps)
{
	return AT(endpoint_open(&(struct options){.addr_format = FI_SOCKADDR_IN, .caps = caps}));
}

static struct sockaddr_in at_port(uint16_t port)
{
	return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void check_entry(struct fid_av *av, fi_addr_t address, const char *host, uint16_t port)
{
	struct sockaddr_in found;
	size_t size = sizeof(found);

	OK(fi_av_lookup(av, address, &found, &size));
	EQUAL(found.sin_addr.s_addr, inet_addr(host));
	EQUAL(ntohs(found.sin_port), port);
}

static void by_name(void)
{
	struct endpoint *endpoint = open_sockaddr(0);
	struct fid_av *av = endpoint->av;
	fi_addr_t results[4];

	EQUAL(fi_av_insertsvc(av, "127.0.0.9", "5000", results, 0, NULL), 1);
	check_entry(av, results[0], "127.0.0.9", 5000);
	EQUAL(fi_av_insertsvc(av, "fi_sockaddr_in://127.0.0.8:7471?qos=3", NULL, results, 0, NULL),
	      1);
	check_entry(av, results[0], "127.0.0.8", 7471);
	EQUAL(fi_av_insertsym(av, "127.0.1.255", 2, "6000", 2, results, 0, NULL), 4);
	check_entry(av, results[0], "127.0.1.255", 6000);
	check_entry(av, results[1], "127.0.1.255", 6001);
	check_entry(av, results[2], "127.0.2.0", 6000);
	check_entry(av, results[3], "127.0.2.0", 6001);
	EQUAL(fi_av_insertsym(av, "127.0.0.1", 1, "65535", 2, results, 0, NULL), 1);
	EQUAL(results[1], FI_ADDR_NOTAVAIL);
	AT(endpoint_close(endpoint));
}
TEST("address-vector/by-name", by_name, .ranks = 1);

static void outcomes(void)
{
	struct endpoint *endpoint = open_sockaddr(0);
	struct sockaddr_in three[] = {at_port(1), {0}, at_port(2)};
	struct fi_eq_err_entry failure = {};
	int errors[] = {-1, -1, -1};
	struct fi_eq_entry entry;
	struct fid_av *av;
	struct fid_eq *eq;
	uint32_t event;

	EQUAL(fi_av_insert(endpoint->av, three, 3, NULL, FI_SYNC_ERR, errors), 2);
	CHECK(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
	OK(fi_eq_open(endpoint->fabric, &(struct fi_eq_attr){}, &eq, NULL));
	OK(fi_av_open(endpoint->domain, &(struct fi_av_attr){.flags = FI_EVENT}, &av, NULL));
	EQUAL(fi_av_insert(av, three, 3, NULL, 0, three), -FI_ENOEQ);
	OK(fi_av_bind(av, &eq->fid, 0));
	OK(fi_av_insert(av, three, 3, NULL, 0, three));
	EQUAL(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(eq, &failure, 0), sizeof(failure));
	CHECK(failure.context == three && failure.data == 1 && failure.err == FI_EINVAL);
	EQUAL(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), sizeof(entry));
	CHECK(event == FI_AV_COMPLETE && entry.context == three && entry.data == 2);
	EQUAL(fi_close(&eq->fid), -FI_EBUSY);
	OK(fi_close(&av->fid));
	OK(fi_close(&eq->fid));
	AT(endpoint_close(endpoint));
}
TEST("address-vector/outcomes", outcomes, .ranks = 1);

/* Inserts or removes through one vector, and looks the result up in the other. */
static void model_step(struct fid_av *avs[2], uint16_t ports[MODEL_SLOTS + 1], uint16_t port,
		       uint64_t *random)
{
	fi_addr_t slot = random_below(random, MODEL_SLOTS), result;
	size_t changer = random_below(random, 2), size = 0;
	struct sockaddr_in address = at_port(port);

	if (ports[slot] && random_below(random, 2)) {
		OK(fi_av_remove(avs[changer], &slot, 1, 0));
		ports[slot] = 0;
		EQUAL(fi_av_lookup(avs[!changer], slot, NULL, &size), -FI_EINVAL);
		return;
	}
	for (slot = 0; ports[slot];)
		slot++;
	if (slot == MODEL_SLOTS)
		return;
	EQUAL(fi_av_insert(avs[changer], &address, 1, &result, 0, NULL), 1);
	EQUAL(result, slot);
	ports[slot] = port;
	check_entry(avs[!changer], slot, "127.0.0.1", port);
}

/* Two users of one name see one table, in which each insertion takes the lowest free index. */
static void named_model(void)
{
	struct endpoint *endpoint = open_sockaddr(FI_SHARED_AV);
	uint16_t ports[MODEL_SLOTS + 1] = {};
	uint64_t random = self.seed;
	struct fid_av *avs[2];
	char name[32];

	snprintf(name, sizeof(name), "model-%d", (int)getpid());
	for (size_t i = 0; i < COUNT(avs); i++)
		OK(fi_av_open(endpoint->domain, &(struct fi_av_attr){.name = name}, &avs[i], NULL));
	for (uint16_t step = 1; step <= MODEL_STEPS; step++)
		model_step(avs, ports, step, &random);
	for (size_t i = 0; i < COUNT(avs); i++)
		OK(fi_close(&avs[i]->fid));
	EQUAL(fi_av_open(endpoint->domain, &(struct fi_av_attr){.name = name, .flags = FI_READ},
			 avs, NULL),
	      -FI_ENOENT);
	AT(endpoint_close(endpoint));
}
TEST("address-vector/named-model", named_model, .ranks = 1);

/* A new endpoint takes the address that an earlier one had. */
static void set_name(void)
{
	struct options options = {.addr_format = FI_SOCKADDR_IN};
	struct endpoint *endpoint = AT(endpoint_open(&options));
	struct name earlier = endpoint->name;

	EQUAL(fi_setname(&endpoint->ep->fid, &earlier, endpoint->name_size), -FI_EOPBADSTATE);
	OK(fi_close(&endpoint->ep->fid));
	QUIET_BARRIER();
	OK(fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL));
	OK(fi_setname(&endpoint->ep->fid, &earlier, endpoint->name_size));
	AT(endpoint_enable(endpoint, &options));
	EQUAL(memcmp(&endpoint->name, &earlier, endpoint->name_size), 0);
	ALL_TO_ALL(AT(endpoint_join(endpoint)), 8);
	FINISH(endpoint);
}
TEST("names/set", set_name);
