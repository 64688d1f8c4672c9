/* Contacts: their conversion to socket addresses and text, and what an address says of itself. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include <infiniband/ib.h>
#include <rdma/fi_errno.h>
#include <rdma/rdma_cma.h>

#include "rail/rail.h"

/* With port 0, the mask leaves the port of the service ID for rdmacm to choose. */
static struct sockaddr_ib to_sockaddr_ib(const struct mv_contact *contact)
{
	struct sockaddr_ib ib = {
		.sib_family = AF_IB,
		.sib_pkey = htons(contact->pkey),
		.sib_sid = htobe64(RDMA_IB_IP_PS_TCP | ntohs(contact->port)),
		.sib_sid_mask = htobe64(contact->port ? UINT64_MAX : RDMA_IB_IP_PS_MASK),
	};

	memcpy(&ib.sib_addr, contact->address, sizeof(ib.sib_addr));
	return ib;
}

union any_sockaddr {
	struct sockaddr_storage storage;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct sockaddr_ib ib;
};

socklen_t mv_contact_to_sockaddr(const struct mv_contact *contact, struct sockaddr_storage *to)
{
	union any_sockaddr any;
	socklen_t length = 0;

	memset(&any, 0, sizeof(any));
	if (contact->family == MV_FAMILY_IPV4) {
		any.in.sin_family = AF_INET;
		any.in.sin_port = contact->port;
		memcpy(&any.in.sin_addr, contact->address, sizeof(any.in.sin_addr));
		length = sizeof(any.in);
	} else if (contact->family == MV_FAMILY_IPV6) {
		any.in6.sin6_family = AF_INET6;
		any.in6.sin6_port = contact->port;
		memcpy(&any.in6.sin6_addr, contact->address, sizeof(any.in6.sin6_addr));
		length = sizeof(any.in6);
	} else if (contact->family == MV_FAMILY_GID) {
		any.ib = to_sockaddr_ib(contact);
		length = sizeof(any.ib);
	}
	memcpy(to, &any, sizeof(*to));
	return length;
}

int mv_contact_from_sockaddr(struct mv_contact *contact, const struct sockaddr *from)
{
	union any_sockaddr any;

	memset(contact, 0, sizeof(*contact));
	memcpy(&any, from, sizeof(sa_family_t));
	switch (any.storage.ss_family) {
	case AF_INET:
		memcpy(&any, from, sizeof(any.in));
		contact->family = MV_FAMILY_IPV4;
		contact->port = any.in.sin_port;
		memcpy(contact->address, &any.in.sin_addr, sizeof(any.in.sin_addr));
		return 0;
	case AF_INET6:
		memcpy(&any, from, sizeof(any.in6));
		contact->family = MV_FAMILY_IPV6;
		contact->port = any.in6.sin6_port;
		memcpy(contact->address, &any.in6.sin6_addr, sizeof(any.in6.sin6_addr));
		return 0;
	case AF_IB:
		memcpy(&any, from, sizeof(any.ib));
		contact->family = MV_FAMILY_GID;
		contact->infiniband = true;
		contact->port = htons((uint16_t)be64toh(any.ib.sib_sid));
		contact->pkey = ntohs(any.ib.sib_pkey);
		memcpy(contact->address, &any.ib.sib_addr, sizeof(any.ib.sib_addr));
		return 0;
	default:
		return -FI_EINVAL;
	}
}

const char *mv_contact_host_text(const struct mv_contact *contact, char text[MV_CONTACT_TEXT_SIZE])
{
	if (contact->family == MV_FAMILY_NONE)
		snprintf(text, MV_CONTACT_TEXT_SIZE, "no address");
	else
		inet_ntop(contact->family == MV_FAMILY_IPV4 ? AF_INET : AF_INET6, contact->address,
			  text, MV_CONTACT_TEXT_SIZE);
	return text;
}

const char *mv_contact_text(const struct mv_contact *contact, char text[MV_CONTACT_TEXT_SIZE])
{
	bool brackets = contact->family != MV_FAMILY_IPV4;
	char host[MV_CONTACT_TEXT_SIZE];

	if (!contact->port || contact->family == MV_FAMILY_NONE)
		return mv_contact_host_text(contact, text);
	snprintf(text, MV_CONTACT_TEXT_SIZE, "%s%.*s%s:%u", brackets ? "[" : "", INET6_ADDRSTRLEN,
		 mv_contact_host_text(contact, host), brackets ? "]" : "", ntohs(contact->port));
	return text;
}

bool mv_contact_shares_prefix(const struct mv_contact *a, const struct mv_contact *b, unsigned bits)
{
	unsigned bytes = bits / 8, rest = bits % 8;

	assert(bits <= MV_WHOLE_ADDRESS);
	return a->family == b->family && !memcmp(a->address, b->address, bytes) &&
	       (!rest || !((a->address[bytes] ^ b->address[bytes]) >> (8 - rest)));
}

struct mv_contact mv_contact_loopback(enum mv_family family)
{
	if (family == MV_FAMILY_IPV6)
		return (struct mv_contact){.family = MV_FAMILY_IPV6, .address[15] = 1};
	return (struct mv_contact){.family = MV_FAMILY_IPV4, .address = {127, 0, 0, 1}};
}

bool mv_contact_is_wildcard(const struct mv_contact *contact)
{
	struct mv_contact wildcard = {.family = contact->family};

	return mv_contact_shares_prefix(contact, &wildcard, MV_WHOLE_ADDRESS);
}

bool mv_contact_is_loopback(const struct mv_contact *contact)
{
	struct mv_contact loopback = mv_contact_loopback(contact->family);

	return mv_contact_shares_prefix(contact, &loopback,
					contact->family == MV_FAMILY_IPV4 ? 8 : MV_WHOLE_ADDRESS);
}

bool mv_contact_is_link_local(const struct mv_contact *contact)
{
	static const struct mv_contact ipv4 = {.family = MV_FAMILY_IPV4, .address = {169, 254}};
	static const struct mv_contact ipv6 = {.family = MV_FAMILY_IPV6, .address = {0xfe, 0x80}};

	return mv_contact_shares_prefix(contact, &ipv4, 16) ||
	       mv_contact_shares_prefix(contact, &ipv6, 10);
}
