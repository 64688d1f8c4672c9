/*
 * An endpoint's name. Inside the provider every name has this one form; a name that the user
 * holds as a sockaddr is converted at the door.
 */
#ifndef MV_LINK_NAME_H
#define MV_LINK_NAME_H

#include <rdma/fi_ext_mpiverbs.h>

#include "rail/rail.h"

#define MV_WIRE_MAGIC 0x766d
#define MV_WIRE_VERSION 3

enum mv_name_flags {
	/* Made from a sockaddr: the token follows from contact[0], and the host is unknown. */
	MV_NAME_SOCKADDR = 1,
};

struct mv_name {
	uint16_t magic;
	uint8_t version;
	uint8_t flags;
	uint32_t host;
	/* The endpoint's identity, never 0. When random, it is also what lets a peer in. */
	uint64_t token;
	/* The endpoint's first rail, then the node's common rail if that is another. */
	struct mv_contact contact[2];
};
static_assert(sizeof(struct mv_name) == FI_MPIVERBS_NAME_SIZE, "both MPIs stop at 64 bytes");

/* A native name with a new token and no contacts yet. */
int mv_name_create(struct mv_name *name);

/* The name of whichever endpoint listens at `contact`. */
void mv_name_from_contact(struct mv_name *name, const struct mv_contact *contact);

/* Checks a native name from outside. Returns NULL, or what is wrong with it. */
const char *mv_name_fault(const struct mv_name *name);

/* Whether the endpoint seems to be on this node. */
bool mv_name_is_local(const struct mv_name *name, const struct mv_rails *rails);

/* For messages. It does not give the token away. */
#define MV_NAME_TEXT_SIZE 96
const char *mv_name_text(const struct mv_name *name, char text[MV_NAME_TEXT_SIZE]);

#endif
