/* fi_getinfo: whether the provider appears, and its one answer, which stands for all rails. */
#include "api/info.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "api/hints.h"
#include "base/log.h"
#include "base/settings.h"

/* libfabric's private flag on the calls of ofi_rxm and ofi_rxd, which seek a provider to run on. */
#define LAYERING_PROBE (UINT64_C(1) << 59)

static void take_attributes(struct mv_hints *hints, const struct fi_info *info)
{
	static const struct fi_info no_info;
	static const struct fi_tx_attr no_tx;
	static const struct fi_rx_attr no_rx;
	static const struct fi_ep_attr no_ep;
	static const struct fi_domain_attr no_domain;
	static const struct fi_fabric_attr no_fabric;

	hints->given = info;
	hints->info = info = info ? info : &no_info;
	hints->has_domain = info->domain_attr;
	hints->tx = info->tx_attr ? info->tx_attr : &no_tx;
	hints->rx = info->rx_attr ? info->rx_attr : &no_rx;
	hints->ep = info->ep_attr ? info->ep_attr : &no_ep;
	hints->domain = info->domain_attr ? info->domain_attr : &no_domain;
	hints->fabric = info->fabric_attr ? info->fabric_attr : &no_fabric;
}

static bool names_us(const char *providers)
{
	if (!providers || *providers == '^')
		return false;
	while (*providers) {
		size_t length = strcspn(providers, ",;");

		if (length == strlen(mv_provider.name) &&
		    !strncasecmp(providers, mv_provider.name, length))
			return true;
		/* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): strcspn stops at the end */
		providers += length + !!providers[length];
	}
	return false;
}

/* Unasked, a provider for one node would capture jobs that span nodes over TCP. */
static int check_presence(const struct mv_hints *hints, const struct mv_rails *rails)
{
	if (rails->count)
		return 0;
	if (!mv_settings.shm)
		return mv_hints_refuse("FI_MPIVERBS_SHM is off, and no RDMA port was found: %s",
				       rails->absence);
	if (!names_us(hints->fabric->prov_name) && !names_us(getenv("FI_PROVIDER")))
		return mv_hints_refuse("no RDMA port was found: %s. To run on one node, set "
				       "FI_PROVIDER=mpiverbs",
				       rails->absence);
	return 0;
}

static const char *domain_name(const struct mv_rails *rails)
{
	return rails->count ? rails->rail[0].device : MV_SHM_DOMAIN_NAME;
}

static int check_domain_name(const char *name, const struct mv_rails *rails)
{
	if (!name || !strcmp(name, domain_name(rails)))
		return 0;
	for (unsigned i = 1; i < rails->count; i++)
		if (!strcmp(name, rails->rail[i].device))
			return 0;
	return mv_hints_refuse("the domain \"%s\" is no rail's device; the domain here is \"%s\"",
			       name, domain_name(rails));
}

static int answer(const struct mv_hints *hints, const struct mv_rails *rails, struct fi_info *info)
{
	int status = mv_hints_route(hints, rails, info);

	if (status)
		return status;
	info->fabric_attr->name = strdup(MV_FABRIC_NAME);
	info->domain_attr->name =
		strdup(hints->domain->name ? hints->domain->name : domain_name(rails));
	if (rails->count)
		info->nic = mv_nic_create(&rails->rail[0]);
	if (!info->fabric_attr->name || !info->domain_attr->name || (rails->count && !info->nic))
		return -FI_ENOMEM;
	return mv_hints_grant(hints, info);
}

/* Devices are opened only for hints that could match. */
static int check(const struct mv_hints *hints, const struct mv_rails **rails)
{
	int status = mv_settings_read();

	if (!status)
		status = mv_hints_check(hints);
	if (!status)
		status = mv_rails_find(rails);
	if (!status)
		status = check_presence(hints, *rails);
	return status ? status : check_domain_name(hints->domain->name, *rails);
}

int mv_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
	       const struct fi_info *hints, struct fi_info **info)
{
	struct mv_hints all = {
		.version = version, .node = node, .service = service, .flags = flags};
	const struct mv_rails *rails;
	int status;

	*info = NULL;
	if (flags & LAYERING_PROBE)
		return -FI_ENODATA;
	take_attributes(&all, hints);
	status = check(&all, &rails);
	if (status)
		return status;
	*info = fi_allocinfo();
	if (!*info)
		return -FI_ENOMEM;
	status = answer(&all, rails, *info);
	if (status) {
		fi_freeinfo(*info);
		*info = NULL;
	}
	return status;
}

int mv_info_review(const struct fi_info *asked, uint32_t version, struct fi_info *granted)
{
	struct mv_hints hints = {.version = version};
	int status;

	take_attributes(&hints, asked);
	if (mv_hints_check(&hints)) {
		mv_warn("the endpoint's attributes are not supported; FI_LOG_LEVEL=info says "
			"which");
		return -FI_EINVAL;
	}
	status = mv_hints_grant(&hints, granted);
	/* fi_getinfo offers the most, and here the caller has chosen. */
	if (hints.tx->size)
		granted->tx_attr->size = hints.tx->size;
	if (hints.rx->size)
		granted->rx_attr->size = hints.rx->size;
	if (asked->caps)
		granted->caps &= asked->caps | ~(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR);
	return status;
}
