/* Making, checking and showing names. */
#include "link/name.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

#define HOST_ID_FILE "/etc/hostid"

static uint32_t host_identity;

/* Without a whole ID in its file, gethostid asks the name service, which may take seconds. */
static bool has_host_id(void)
{
	struct stat file;

	return !access(HOST_ID_FILE, R_OK) && !stat(HOST_ID_FILE, &file) &&
	       file.st_size >= (off_t)sizeof(int32_t);
}

static void identify_host(void)
{
	char name[HOST_NAME_MAX + 1] = "";
	uint64_t digest;

	gethostname(name, sizeof(name) - 1);
	digest = mv_digest(name, strlen(name));
	if (has_host_id())
		digest ^= (uint32_t)gethostid();
	host_identity = (uint32_t)(digest ^ digest >> 32);
}

static uint32_t this_host(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, identify_host);
	return host_identity;
}

int mv_name_create(struct mv_name *name)
{
	*name = (struct mv_name){
		.magic = MV_WIRE_MAGIC, .version = MV_WIRE_VERSION, .host = this_host()};
	while (!name->token) {
		if (getrandom(&name->token, sizeof(name->token), 0) < 0 && errno != EINTR) {
			int error = errno;

			mv_warn("cannot make an endpoint's token: getrandom: %s", strerror(error));
			return -error;
		}
	}
	return 0;
}

/* Only what every socket address holds goes in, so that both ends derive the same token. */
static uint64_t token_of(const struct mv_contact *contact)
{
	struct mv_contact plain = {.family = contact->family, .port = contact->port};
	/* All of 127/8 is one host, and Debian gives the host's own name 127.0.1.1. */
	struct mv_contact host =
		mv_contact_is_loopback(contact) ? mv_contact_loopback(contact->family) : *contact;

	memcpy(plain.address, host.address, sizeof(plain.address));
	return mv_max(mv_digest(&plain, sizeof(plain)), 1);
}

void mv_name_from_contact(struct mv_name *name, const struct mv_contact *contact)
{
	*name = (struct mv_name){
		.magic = MV_WIRE_MAGIC,
		.version = MV_WIRE_VERSION,
		.flags = MV_NAME_SOCKADDR,
		.token = token_of(contact),
		.contact[0] = *contact,
	};
}

const char *mv_name_fault(const struct mv_name *name)
{
	if (name->magic != MV_WIRE_MAGIC)
		return "it is not an mpiverbs name";
	if (name->version != MV_WIRE_VERSION)
		return "it comes from an mpiverbs with another wire version";
	if (!name->token)
		return "it names no endpoint; take names from fi_getname";
	if (name->flags & ~MV_NAME_SOCKADDR)
		return "it has unknown flags";
	for (size_t i = 0; i < MV_COUNT(name->contact); i++)
		if (name->contact[i].family > MV_FAMILY_GID)
			return "it has an address of an unknown family";
	if ((name->flags & MV_NAME_SOCKADDR) && name->token != token_of(&name->contact[0]))
		return "its token does not follow from its address";
	return NULL;
}

bool mv_name_is_local(const struct mv_name *name, const struct mv_rails *rails)
{
	if (name->flags & MV_NAME_SOCKADDR)
		return mv_contact_is_local(&name->contact[0], rails);
	return name->host == this_host();
}

const char *mv_name_text(const struct mv_name *name, char text[MV_NAME_TEXT_SIZE])
{
	/* Enough of a digest to tell a node's endpoints apart, and too little to undo. */
	unsigned tag = mv_digest(&name->token, sizeof(name->token)) >> 32 & 0xffff;

	if (name->contact[0].family != MV_FAMILY_NONE)
		return mv_contact_text(&name->contact[0], text);
	if (name->host == this_host())
		snprintf(text, MV_NAME_TEXT_SIZE, "endpoint %04x of this node", tag);
	else
		snprintf(text, MV_NAME_TEXT_SIZE, "endpoint %04x of host %08x", tag, name->host);
	return text;
}
