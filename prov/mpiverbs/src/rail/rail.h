/* Rails: the RDMA ports that this process uses, each with the one address that it answers on. */
#ifndef MV_RAIL_RAIL_H
#define MV_RAIL_RAIL_H

#include <net/if.h>
#include <sys/socket.h>

#include "base/common.h"

#define MV_RAILS_MAX 4

enum mv_family {
	MV_FAMILY_NONE,
	MV_FAMILY_IPV4,
	MV_FAMILY_IPV6,
	MV_FAMILY_GID, /* InfiniBand with no IP address */
};

/* Where a rail listens. It travels in names and handshakes; unused bytes are zero. */
struct mv_contact {
	uint8_t family; /* enum mv_family */
	uint8_t infiniband : 1;
	uint8_t mtu : 7; /* enum ibv_mtu */
	uint16_t port;	 /* rdmacm's, in network order */
	uint16_t lid;	 /* in host order, as pkey is */
	uint16_t pkey;
	uint8_t address[16]; /* IPv4 takes the first four bytes */
};

static inline unsigned mv_contact_mtu_bytes(const struct mv_contact *contact)
{
	return 128U << contact->mtu % 8;
}

struct mv_pci {
	bool known;
	uint8_t bus, device, function;
	uint16_t domain;
};

/* Such as "0000:3b:00.1", or NULL if it is not known. */
#define MV_PCI_TEXT_SIZE 16
const char *mv_pci_text(const struct mv_pci *pci, char text[MV_PCI_TEXT_SIZE]);

struct mv_vlan {
	uint16_t id;	  /* 0 for an interface that is no VLAN */
	uint8_t priority; /* what the kernel tags a packet with if no socket gave it one */
	int parent;	  /* the index of the interface below */
};

struct mv_rail {
	char device[64]; /* as libibverbs names it */
	char label[96];	 /* for messages, such as "mlx5_0:1 (eth2, 10.0.0.1)" */
	uint8_t port;
	uint32_t megabits;	     /* a second */
	struct mv_contact contact;   /* with port 0 */
	uint8_t prefix;		     /* bits of the address that name its subnet */
	bool routable;		     /* false for RoCE v1 */
	char interface[IF_NAMESIZE]; /* "" for a GID */
	struct mv_vlan vlan;
	bool xrc;
	struct mv_pci pci;
	uint32_t vendor, part, revision;
	char firmware[64];
};

struct mv_rails {
	/* The process's first choice comes first. */
	struct mv_rail rail[MV_RAILS_MAX];
	unsigned count;
	/* Index of the rail that every process of this node ranks first, locality aside. */
	unsigned common;
	/* With no rail: why not, as a clause for a message. */
	char absence[256];
};

/*
 * Finds the rails once for the process. With no usable port it succeeds with a count of 0. A
 * setting that no port satisfies is said once and gives -FI_EINVAL. Thread-safe.
 */
int mv_rails_find(const struct mv_rails **rails);

/* How likely a rail is to reach a contact, in rising order. */
enum mv_reach {
	MV_REACH_NEVER,
	MV_REACH_ROUTED, /* perhaps, through a router */
	MV_REACH_SUBNET,
	MV_REACH_SELF, /* it is the rail's own address */
};
enum mv_reach mv_rail_reach(const struct mv_rail *rail, const struct mv_contact *contact);

/* The address as rdmacm takes it. Returns its length. */
socklen_t mv_contact_to_sockaddr(const struct mv_contact *contact, struct sockaddr_storage *to);

/* -FI_EINVAL for a family that we do not speak. */
int mv_contact_from_sockaddr(struct mv_contact *contact, const struct sockaddr *from);

#define MV_CONTACT_TEXT_SIZE 64
const char *mv_contact_text(const struct mv_contact *contact, char text[MV_CONTACT_TEXT_SIZE]);

/* The address without its port. */
const char *mv_contact_host_text(const struct mv_contact *contact, char text[MV_CONTACT_TEXT_SIZE]);

/* Whether the families are the same, and the first `bits` of the addresses. */
#define MV_WHOLE_ADDRESS 128
bool mv_contact_shares_prefix(const struct mv_contact *a, const struct mv_contact *b,
			      unsigned bits);

/* 127.0.0.1 or ::1, with port 0. */
struct mv_contact mv_contact_loopback(enum mv_family family);

bool mv_contact_is_wildcard(const struct mv_contact *contact);
bool mv_contact_is_loopback(const struct mv_contact *contact);
bool mv_contact_is_link_local(const struct mv_contact *contact);

/* Whether the address is loopback or this node's. Unless it is a rail's, the kernel is asked. */
bool mv_contact_is_local(const struct mv_contact *contact, const struct mv_rails *rails);

/* The first of the rails most likely to reach `contact`; NULL if none can. */
const struct mv_rail *mv_rails_best(const struct mv_rails *rails, const struct mv_contact *contact);

#endif
