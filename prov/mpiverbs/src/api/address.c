/* The user's addresses, converted to and from names. */
#include "api/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "base/log.h"

/* A partition's key is not part of a GID's text, so the default partition is meant. */
#define DEFAULT_PKEY 0xffff

/* One more than the widths that split() scans. */
#define HOST_TEXT_SIZE 256
#define PORT_TEXT_SIZE 32

static const uint32_t formats[] = {
	[MV_FAMILY_NONE] = FI_FORMAT_UNSPEC,
	[MV_FAMILY_IPV4] = FI_SOCKADDR_IN,
	[MV_FAMILY_IPV6] = FI_SOCKADDR_IN6,
	[MV_FAMILY_GID] = FI_SOCKADDR_IB,
};

uint32_t mv_address_format(const struct mv_contact *contact)
{
	return formats[contact->family];
}

enum mv_family mv_address_family(uint32_t format)
{
	for (size_t family = 0; family < MV_COUNT(formats); family++)
		if (formats[family] == format)
			return family;
	return MV_FAMILY_NONE;
}

static sa_family_t socket_family(const void *address)
{
	sa_family_t family;

	memcpy(&family, address, sizeof(family));
	return family;
}

/* Reads no more of the address than its family. */
static enum mv_family family_of(const void *address)
{
	struct sockaddr_storage blank = {.ss_family = socket_family(address)};
	struct mv_contact contact;

	mv_contact_from_sockaddr(&contact, (struct sockaddr *)&blank);
	return contact.family;
}

size_t mv_address_size(uint32_t format, const void *address)
{
	struct mv_contact blank = {.family = mv_address_family(format)};
	struct sockaddr_storage unused;

	if (format == FI_ADDR_MPIVERBS)
		return sizeof(struct mv_name);
	if (format == FI_SOCKADDR && address)
		blank.family = family_of(address);
	return mv_contact_to_sockaddr(&blank, &unused);
}

static int native_to_name(const void *address, struct mv_name *name)
{
	static bool said;
	const char *fault;

	memcpy(name, address, sizeof(*name));
	fault = mv_name_fault(name);
	/* An MPI library would show only that an insertion failed. */
	if (fault && name->magic == MV_WIRE_MAGIC && name->version != MV_WIRE_VERSION &&
	    !__atomic_exchange_n(&said, true, __ATOMIC_RELAXED))
		mv_say("a peer has wire version %u, and we have %u: install one mpiverbs on all "
		       "nodes",
		       name->version, MV_WIRE_VERSION);
	else if (fault)
		mv_warn("an address is refused: %s", fault);
	return fault ? -FI_EINVAL : 0;
}

int mv_address_to_name(uint32_t format, const void *address, struct mv_name *name)
{
	struct sockaddr_storage aligned;
	struct mv_contact contact;
	enum mv_family family;

	if (!address) {
		mv_warn("an address is refused: it is NULL");
		return -FI_EINVAL;
	}
	if (format == FI_ADDR_MPIVERBS)
		return native_to_name(address, name);
	family = family_of(address);
	if (!family || (format != FI_SOCKADDR && format != formats[family])) {
		mv_warn("an address is refused: its family, %u, does not fit the address format",
			socket_family(address));
		return -FI_EINVAL;
	}
	memcpy(&aligned, address, mv_address_size(format, address));
	mv_contact_from_sockaddr(&contact, (struct sockaddr *)&aligned);
	mv_name_from_contact(name, &contact);
	return 0;
}

size_t mv_address_from_name(uint32_t format, const struct mv_name *name, void *address, size_t size)
{
	struct sockaddr_storage storage;
	const void *whole = name;
	size_t full = sizeof(*name);

	if (format != FI_ADDR_MPIVERBS) {
		full = mv_contact_to_sockaddr(&name->contact[0], &storage);
		whole = &storage;
	}
	if (address)
		memcpy(address, whole, mv_min(size, full));
	return full;
}

/* getaddrinfo takes a port beyond 65535 modulo 65536. */
static bool is_beyond_ports(const char *service)
{
	char *end;

	return service && strtoull(service, &end, 10) > UINT16_MAX && !*end;
}

static const struct sockaddr *prefer_ipv4(const struct addrinfo *results)
{
	const struct addrinfo *result = results;

	while (result->ai_family != AF_INET && result->ai_next)
		result = result->ai_next;
	return result->ai_family == AF_INET ? result->ai_addr : results->ai_addr;
}

/* A GID is written as an IPv6 address, and no name service knows it. */
static struct addrinfo make_query(uint64_t flags, enum mv_family family)
{
	struct addrinfo query = {.ai_socktype = SOCK_STREAM};

	if (family)
		query.ai_family = family == MV_FAMILY_IPV4 ? AF_INET : AF_INET6;
	if (flags & FI_SOURCE)
		query.ai_flags |= AI_PASSIVE;
	if ((flags & FI_NUMERICHOST) || family == MV_FAMILY_GID)
		query.ai_flags |= AI_NUMERICHOST;
	return query;
}

static int look_up(const char *node, const char *service, uint64_t flags, uint32_t format,
		   struct mv_contact *contact)
{
	struct addrinfo query = make_query(flags, mv_address_family(format)), *results;
	int error = is_beyond_ports(service) ? EAI_SERVICE
					     : getaddrinfo(node, service, &query, &results);

	if (error) {
		mv_info("cannot resolve node \"%s\" and service \"%s\": %s", node ? node : "",
			service ? service : "", gai_strerror(error));
		return -FI_ENODATA;
	}
	mv_contact_from_sockaddr(contact, prefer_ipv4(results));
	freeaddrinfo(results);
	if (format == FI_SOCKADDR_IB) {
		contact->family = MV_FAMILY_GID;
		contact->infiniband = true;
		contact->pkey = DEFAULT_PKEY;
	}
	return 0;
}

/* Splits an FI_ADDR_STR such as fi_sockaddr_in://host:7471 or fi_sockaddr_in6://[::1]:7471. */
static bool split(const char *text, char host[HOST_TEXT_SIZE], char port[PORT_TEXT_SIZE])
{
	const char *rest = strstr(text, "://");

	if (!rest || strncmp(text, "fi_sockaddr", strlen("fi_sockaddr")) != 0)
		return false;
	*port = '\0';
	return sscanf(rest, "://[%255[^]]]:%31[^/?]", host, port) > 0 ||
	       sscanf(rest, "://%255[^:/?]:%31[^/?]", host, port) > 0;
}

int mv_address_resolve(const char *node, const char *service, uint64_t flags, uint32_t format,
		       struct mv_contact *contact)
{
	char host[HOST_TEXT_SIZE], port[PORT_TEXT_SIZE];

	if (node && !service && split(node, host, port))
		return look_up(host, *port ? port : NULL, flags, format, contact);
	return look_up(node, service, flags, format, contact);
}
