/*
 * The addresses in an fi_info. Each answer has a source. A native one only shows the first rail,
 * since an endpoint makes its own name; a socket address is where the endpoint will listen.
 */
#include <stdlib.h>
#include <string.h>

#include "api/address.h"
#include "api/hints.h"
#include "base/settings.h"

struct route {
	const struct mv_rails *rails;
	uint32_t format;
	/* Each has a magic of 0 until it is known. */
	struct mv_name source, destination;
};

static bool has_node_or_service(const struct mv_hints *hints)
{
	return hints->node || hints->service;
}

static bool is_native(const void *address, size_t size)
{
	const uint16_t magic = MV_WIRE_MAGIC;

	return address && size == sizeof(struct mv_name) && !memcmp(address, &magic, sizeof(magic));
}

static int choose_format(const struct mv_hints *hints, uint32_t *format)
{
	const struct fi_info *info = hints->info;

	*format = info->addr_format;
	if (*format == FI_FORMAT_UNSPEC) {
		bool sockaddr =
			has_node_or_service(hints) ||
			(info->src_addr && !is_native(info->src_addr, info->src_addrlen)) ||
			(info->dest_addr && !is_native(info->dest_addr, info->dest_addrlen));

		*format = sockaddr ? FI_SOCKADDR : FI_ADDR_MPIVERBS;
	}
	if (*format == FI_ADDR_MPIVERBS && has_node_or_service(hints))
		return mv_hints_refuse("a node or service needs a sockaddr format");
	if (*format != FI_SOCKADDR && !mv_address_size(*format, NULL))
		return mv_hints_refuse("address format %u is not supported", *format);
	return 0;
}

static int read_hinted(uint32_t format, const char *field, const void *address, size_t size,
		       struct mv_name *name)
{
	if (!address)
		return 0;
	if (size < sizeof(sa_family_t) || size < mv_address_size(format, address))
		return mv_hints_refuse("%s has %zu bytes, too few for its format", field, size);
	if (mv_address_to_name(format, address, name))
		return mv_hints_refuse("%s is not an address of its format", field);
	return 0;
}

static int resolve(const struct mv_hints *hints, uint32_t format, struct mv_name *name)
{
	struct mv_contact contact;
	int status =
		mv_address_resolve(hints->node, hints->service, hints->flags, format, &contact);

	if (!status)
		mv_name_from_contact(name, &contact);
	return status;
}

static int read_source(const struct mv_hints *hints, struct route *route)
{
	const struct fi_info *info = hints->info;

	if (has_node_or_service(hints) && (hints->flags & FI_SOURCE))
		return resolve(hints, route->format, &route->source);
	if (route->format == FI_ADDR_MPIVERBS && is_native(info->src_addr, info->src_addrlen))
		return 0;
	return read_hinted(route->format, "src_addr", info->src_addr, info->src_addrlen,
			   &route->source);
}

static int read_destination(const struct mv_hints *hints, struct route *route)
{
	const struct mv_contact *source = &route->source.contact[0];
	uint32_t format = route->format;

	if (format == FI_SOCKADDR && !mv_contact_is_wildcard(source))
		format = mv_address_format(source);
	if (has_node_or_service(hints) && !(hints->flags & FI_SOURCE))
		return resolve(hints, format, &route->destination);
	return read_hinted(format, "dest_addr", hints->info->dest_addr, hints->info->dest_addrlen,
			   &route->destination);
}

static bool is_shared_memory_peer(const struct route *route, const struct mv_name *name)
{
	return mv_settings.shm && mv_name_is_local(name, route->rails);
}

static int check_destination(const struct route *route)
{
	const struct mv_name *name = &route->destination;
	char text[MV_NAME_TEXT_SIZE];

	if (!name->magic || is_shared_memory_peer(route, name) ||
	    mv_rails_best(route->rails, &name->contact[0]) ||
	    mv_rails_best(route->rails, &name->contact[1]))
		return 0;
	if (!route->rails->count)
		return mv_hints_refuse("%s is on another node, and no RDMA port was found: %s",
				       mv_name_text(name, text), route->rails->absence);
	return mv_hints_refuse("no rail can reach %s; the first is %s", mv_name_text(name, text),
			       route->rails->rail[0].label);
}

static int check_source(const struct route *route)
{
	const struct mv_contact *source = &route->source.contact[0];
	const struct mv_rail *rail = mv_rails_best(route->rails, source);
	char text[MV_CONTACT_TEXT_SIZE];

	if (rail && mv_rail_reach(rail, source) == MV_REACH_SELF)
		return 0;
	if (!is_shared_memory_peer(route, &route->source))
		return mv_hints_refuse("the source %s is no rail's address",
				       mv_contact_host_text(source, text));
	if (route->destination.magic && !is_shared_memory_peer(route, &route->destination))
		return mv_hints_refuse("the source %s is no rail's address, and so reaches only "
				       "this node",
				       mv_contact_host_text(source, text));
	return 0;
}

static const struct mv_rail *first_of_family(const struct mv_rails *rails, enum mv_family family)
{
	for (unsigned i = 0; i < rails->count; i++)
		if (!family || rails->rail[i].contact.family == family)
			return &rails->rail[i];
	return NULL;
}

/* Replaces a missing or wildcard source, and keeps its port. */
static int choose_source(struct route *route)
{
	const struct mv_contact *destination = &route->destination.contact[0];
	enum mv_family family =
		destination->family ? destination->family : mv_address_family(route->format);
	const struct mv_rail *rail = mv_rails_best(route->rails, destination);
	/* A destination that passed its check, and that no rail reaches, is on this node. */
	bool one_node = !route->rails->count || destination->family;
	struct mv_contact contact;

	if (!rail)
		rail = first_of_family(route->rails, family);
	if (!rail && (!one_node || family == MV_FAMILY_GID))
		return mv_hints_refuse("no rail has an address of the hinted format");
	contact = rail ? rail->contact : mv_contact_loopback(family);
	contact.port = route->source.contact[0].port;
	mv_name_from_contact(&route->source, &contact);
	return 0;
}

static int settle_source(struct route *route)
{
	int status;

	if (route->format == FI_ADDR_MPIVERBS) {
		route->source = (struct mv_name){.magic = MV_WIRE_MAGIC,
						 .version = MV_WIRE_VERSION,
						 .contact[0] = route->rails->rail[0].contact};
		return 0;
	}
	status = mv_contact_is_wildcard(&route->source.contact[0]) ? choose_source(route)
								   : check_source(route);
	route->format = mv_address_format(&route->source.contact[0]);
	return status;
}

static int store(uint32_t format, const struct mv_name *name, void **address, size_t *size)
{
	if (!name->magic)
		return 0;
	*size = mv_address_size(format, NULL);
	*address = malloc(*size);
	if (!*address)
		return -FI_ENOMEM;
	mv_address_from_name(format, name, *address, *size);
	return 0;
}

int mv_hints_route(const struct mv_hints *hints, const struct mv_rails *rails, struct fi_info *info)
{
	struct route route = {.rails = rails};

	if (choose_format(hints, &route.format) || read_source(hints, &route) ||
	    read_destination(hints, &route) || check_destination(&route) || settle_source(&route))
		return -FI_ENODATA;
	info->addr_format = route.format;
	if (store(route.format, &route.source, &info->src_addr, &info->src_addrlen))
		return -FI_ENOMEM;
	return store(route.format, &route.destination, &info->dest_addr, &info->dest_addrlen);
}
