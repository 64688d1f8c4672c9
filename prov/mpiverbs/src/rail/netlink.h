/* What the kernel knows of an Ethernet interface's VLAN and priorities. It needs no privilege. */
#ifndef MV_RAIL_NETLINK_H
#define MV_RAIL_NETLINK_H

#include "rail/rail.h"

#define MV_DSCP_COUNT 64

/* All zero if the interface is no VLAN. */
struct mv_vlan mv_netlink_vlan(const char *interface);

/*
 * Fills in the priority of each DSCP from the interface's DCB table. False if that has no DSCP
 * entry: a port has them exactly when it takes priorities from the DSCP.
 */
bool mv_netlink_dscp_priorities(int interface, uint8_t priority[MV_DSCP_COUNT]);

#endif
