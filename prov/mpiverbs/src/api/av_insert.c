/* Insertion into an address vector. No peer is contacted, so even with FI_EVENT it ends at once. */
#include <ctype.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/address.h"
#include "api/av.h"
#include "api/eq.h"

struct insertion {
	struct mv_av *av;
	size_t count;
	fi_addr_t *results;
	uint64_t flags;
	void *context;
	/* Gives each name in turn. */
	int (*next)(struct insertion *insertion, size_t at, struct mv_name *name);
	const char *cursor;	     /* in an array of addresses; NULL once the step is unknown */
	const struct mv_name *nodes; /* or, for a range, each node with the first port */
	size_t services;
};

static int check(const struct insertion *insertion)
{
	bool has_events = insertion->av->flags & FI_EVENT;

	if (insertion->flags & ~(FI_MORE | FI_SYNC_ERR))
		return mv_refuse(FI_EBADFLAGS, "an insertion takes FI_MORE and FI_SYNC_ERR only");
	if ((insertion->flags & FI_SYNC_ERR) && (has_events || !insertion->context))
		return mv_refuse(FI_EINVAL, "FI_SYNC_ERR needs an array, and no FI_EVENT");
	if (has_events && !insertion->av->eq)
		return mv_refuse(FI_ENOEQ, "an address vector with FI_EVENT needs an event queue");
	if (insertion->count > INT_MAX)
		return mv_refuse(FI_EINVAL, "one call inserts at most %d addresses", INT_MAX);
	return 0;
}

static int announce(const struct insertion *insertion, size_t data, int error)
{
	struct fi_eq_entry entry = {&insertion->av->fid.fid, insertion->context, data};

	return mv_eq_report(insertion->av->eq, FI_AV_COMPLETE, &entry, error);
}

static bool insert_one(struct insertion *insertion, size_t at)
{
	struct mv_name name;
	ssize_t index = insertion->next(insertion, at, &name);

	if (!index)
		index = mv_av_add(insertion->av, &name);
	if (insertion->results)
		insertion->results[at] = index < 0 ? FI_ADDR_NOTAVAIL : (fi_addr_t)index;
	if (insertion->flags & FI_SYNC_ERR)
		((int *)insertion->context)[at] = index < 0 ? (int)-index : 0;
	if (index < 0 && (insertion->av->flags & FI_EVENT))
		announce(insertion, at, (int)-index);
	return index >= 0;
}

static int insert_locked(struct insertion *insertion)
{
	int inserted = 0, error = check(insertion);

	if (!error)
		error = mv_av_begin(insertion->av);
	if (error)
		return error;
	for (size_t at = 0; at < insertion->count; at++)
		inserted += insert_one(insertion, at);
	mv_av_end(insertion->av);
	return insertion->av->flags & FI_EVENT ? announce(insertion, (size_t)inserted, 0)
					       : inserted;
}

static int insert(struct insertion *insertion)
{
	struct mv_engine *engine = &insertion->av->domain->engine;
	int result;

	mv_engine_lock(engine);
	result = insert_locked(insertion);
	mv_engine_unlock(engine);
	return result;
}

static int next_in_array(struct insertion *insertion, [[maybe_unused]] size_t at,
			 struct mv_name *name)
{
	uint32_t format = insertion->av->domain->info->addr_format;
	const char *address = insertion->cursor;
	size_t size;

	if (!address)
		return -FI_ECANCELED;
	size = mv_address_size(format, address);
	insertion->cursor = size ? address + size : NULL;
	return mv_address_to_name(format, address, name);
}

int mv_av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *results,
		 uint64_t flags, void *context)
{
	if (count && !addresses)
		return mv_refuse(FI_EINVAL, "fi_av_insert was given no addresses");
	return insert(&(struct insertion){mv_av_of(&fid->fid), count, results, flags, context,
					  next_in_array, .cursor = addresses});
}

static int next_in_range(struct insertion *insertion, size_t at, struct mv_name *name)
{
	const struct mv_name *node = &insertion->nodes[at / insertion->services];
	struct mv_contact contact = node->contact[0];
	size_t port = ntohs(contact.port) + at % insertion->services;

	if (!node->token)
		return -FI_EADDRNOTAVAIL;
	if (port > UINT16_MAX)
		return mv_refuse(FI_EINVAL, "the range of services runs past port %d", UINT16_MAX);
	contact.port = htons((uint16_t)port);
	mv_name_from_contact(name, &contact);
	return 0;
}

/* Adds to the address as to one big-endian number. False if that overflows. */
static bool step_address(struct mv_contact *contact, size_t step)
{
	size_t at = contact->family == MV_FAMILY_IPV4 ? sizeof(struct in_addr)
						      : sizeof(contact->address);

	for (; step && at--; step >>= CHAR_BIT) {
		step += contact->address[at];
		contact->address[at] = (uint8_t)step;
	}
	return !step;
}

/* Adds to the number that ends a host name, keeping its width. False if there is none. */
static bool step_host(const char *node, size_t step, char host[NI_MAXHOST])
{
	size_t length = strlen(node), stem = length;

	while (stem && isdigit((unsigned char)node[stem - 1]))
		stem--;
	return stem < length &&
	       snprintf(host, NI_MAXHOST, "%.*s%0*llu", (int)stem, node, (int)(length - stem),
			strtoull(node + stem, NULL, 10) + step) < NI_MAXHOST;
}

/* Leaves the token 0 where the node cannot be found. */
static void resolve(uint32_t format, const char *node, const char *service, size_t step,
		    struct mv_name *name)
{
	struct mv_contact contact;
	char host[NI_MAXHOST];
	bool found;

	if (!step)
		found = !mv_address_resolve(node, service, 0, format, &contact);
	else if (!mv_address_resolve(node, service, FI_NUMERICHOST, format, &contact))
		found = step_address(&contact, step);
	else
		found = step_host(node, step, host) &&
			!mv_address_resolve(host, service, 0, format, &contact);
	if (found)
		mv_name_from_contact(name, &contact);
	else
		mv_warn("cannot find node %zu of the range from \"%s\", service \"%s\"", step, node,
			service ? service : "");
}

int mv_av_insert_range(struct fid_av *fid, const char *node, size_t nodes, const char *service,
		       size_t services, fi_addr_t *results, uint64_t flags, void *context)
{
	struct mv_av *av = mv_av_of(&fid->fid);
	struct mv_name *names;
	int result;

	if (!node)
		return mv_refuse(FI_EINVAL, "an insertion by name needs a node");
	if (!services)
		nodes = 0;
	else if (nodes > INT_MAX / services)
		return mv_refuse(FI_EINVAL, "one call inserts at most %d addresses", INT_MAX);
	names = calloc(nodes + 1, sizeof(*names));
	if (!names)
		return -FI_ENOMEM;
	/* A name service may be slow, so it is asked before the lock is taken. */
	for (size_t step = 0; step < nodes; step++)
		resolve(av->domain->info->addr_format, node, service, step, &names[step]);
	result = insert(&(struct insertion){av, nodes * services, results, flags, context,
					    next_in_range, .nodes = names, .services = services});
	free(names);
	return result;
}

int mv_av_insert_service(struct fid_av *fid, const char *node, const char *service,
			 fi_addr_t *result, uint64_t flags, void *context)
{
	return mv_av_insert_range(fid, node, 1, service, 1, result, flags, context);
}
