/*
 * No driver refuses a service level that it cannot put on the wire, so the refusals are made here.
 * In Linux 6.1, the priority in a RoCE packet's VLAN tag comes from:
 *   mlx4, mlx5, bnxt_re, hns  the queue pair's service level, or the DSCP on a port that trusts it
 *   irdma                     the type of service
 *   rxe                       the VLAN interface's egress map, for packet priority 0
 */
#include "rail/qos.h"

#include <stdatomic.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "base/log.h"
#include "rail/netlink.h"
#include "rail/survey.h"

#define VENDOR_INTEL 0x8086
#define VENDOR_RXE 0xffffff
#define PRIORITY_MAX 7
#define ECN_BITS 2

struct fault {
	char *text;
	size_t size;
};

#define REFUSE(fault, ...) (mv_text_append((fault).text, (fault).size, __VA_ARGS__), false)

static bool has_ip_header(const struct mv_rail *rail)
{
	return !rail->contact.infiniband && rail->routable;
}

/* The labels become the service classes of RFC 4594. Best effort is the system's choice. */
static bool dscp_of_tclass(const struct mv_rail *rail, uint32_t tclass, int *dscp,
			   struct fault fault)
{
	static const int8_t labels[] = {
		[FI_TC_BEST_EFFORT - FI_TC_LABEL] = MV_UNSET,
		[FI_TC_LOW_LATENCY - FI_TC_LABEL] = 18,
		[FI_TC_DEDICATED_ACCESS - FI_TC_LABEL] = 32,
		[FI_TC_BULK_DATA - FI_TC_LABEL] = 10,
		[FI_TC_SCAVENGER - FI_TC_LABEL] = 8,
		[FI_TC_NETWORK_CTRL - FI_TC_LABEL] = 48,
	};

	if (tclass - FI_TC_DSCP < MV_DSCP_COUNT)
		*dscp = fi_tc_dscp_get(tclass);
	else if (tclass - FI_TC_LABEL < MV_COUNT(labels))
		*dscp = has_ip_header(rail) ? labels[tclass - FI_TC_LABEL] : MV_UNSET;
	else if (tclass != FI_TC_UNSPEC)
		return REFUSE(fault, "give an FI_TC_ label, or fi_tc_dscp_set of 0 to 63");
	return true;
}

static bool dscp_holds(const struct mv_rail *rail, struct fault fault)
{
	return has_ip_header(rail) ||
	       REFUSE(fault,
		      "%s is %s, whose packets have no DSCP; use FI_MPIVERBS_SL, or leave it out "
		      "with FI_MPIVERBS_RAILS",
		      rail->label, rail->contact.infiniband ? "InfiniBand" : "RoCE v1");
}

static bool priority_suits_dscp(const struct mv_rail *rail, int priority, int dscp,
				struct fault fault)
{
	uint8_t table[MV_DSCP_COUNT];
	const uint8_t *entry;

	if (!has_ip_header(rail) || !mv_netlink_dscp_priorities(rail->vlan.parent, table) ||
	    (dscp != MV_UNSET && table[dscp] == priority))
		return true;
	entry = memchr(table, priority, sizeof(table));
	if (!entry)
		return REFUSE(fault, "%s takes its priority from the DSCP, and maps none to %d",
			      rail->label, priority);
	return REFUSE(fault,
		      "%s takes its priority from the DSCP; FI_MPIVERBS_DSCP=%td gives priority %d",
		      rail->label, entry - table, priority);
}

static bool priority_holds(const struct mv_rail *rail, int priority, int dscp, struct fault fault)
{
	if (priority > PRIORITY_MAX)
		return REFUSE(fault, "on %s it means the VLAN priority, which is 0 to 7",
			      rail->label);
	if (!rail->vlan.id)
		return !priority ||
		       REFUSE(fault,
			      "on %s it means the VLAN priority, and that interface is no VLAN; "
			      "choose one with FI_MPIVERBS_VLAN, or use FI_MPIVERBS_DSCP",
			      rail->label);
	if (rail->vendor == VENDOR_INTEL)
		return REFUSE(fault, "%s takes its priority from the DSCP; use FI_MPIVERBS_DSCP",
			      rail->label);
	if (rail->vendor != VENDOR_RXE)
		return priority_suits_dscp(rail, priority, dscp, fault);
	return rail->vlan.priority == priority ||
	       REFUSE(fault,
		      "%s is soft-RoCE, which sends with its interface's priority, now %u; as "
		      "root: "
		      "ip link set %s type vlan egress-qos-map 0:%d",
		      rail->label, rail->vlan.priority, rail->interface, priority);
}

const char *mv_qos_choose(const struct mv_rail *rail, const struct mv_settings *settings,
			  uint32_t tclass, struct mv_qos *qos, char *text, size_t size)
{
	struct fault fault = {text, size};
	int dscp = settings->dscp;

	if ((dscp == MV_UNSET && !dscp_of_tclass(rail, tclass, &dscp, fault)) ||
	    (dscp != MV_UNSET && !dscp_holds(rail, fault)))
		return "DSCP";
	if (settings->sl != MV_UNSET && !rail->contact.infiniband &&
	    !priority_holds(rail, settings->sl, dscp, fault))
		return "SL";
	qos->sl = (int16_t)settings->sl;
	qos->tos = (int16_t)(dscp == MV_UNSET ? MV_UNSET : dscp << ECN_BITS);
	return NULL;
}

/* The settings passed when the rails were found, so a fault here is the traffic class's. */
int mv_rail_qos(const struct mv_rail *rail, uint32_t tclass, struct mv_qos *qos)
{
	static _Atomic int64_t last_refused = MV_UNSET;
	char fault[512] = "";

	if (!mv_qos_choose(rail, &mv_settings, tclass, qos, fault, sizeof(fault)))
		return 0;
	if (atomic_exchange(&last_refused, tclass) != tclass)
		mv_say("the endpoint's tclass 0x%x is not valid: %s", tclass, fault);
	return -FI_EINVAL;
}
