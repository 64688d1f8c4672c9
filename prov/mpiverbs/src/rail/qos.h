/* The service level and traffic class of a rail's packets. */
#ifndef MV_RAIL_QOS_H
#define MV_RAIL_QOS_H

#include "base/settings.h"
#include "rail/rail.h"

/* Each is -1 for the system's choice. */
struct mv_qos {
	int16_t sl;  /* for ah_attr.sl and path records; on RoCE, the VLAN priority */
	int16_t tos; /* for RDMA_OPTION_ID_TOS and grh.traffic_class */
};

/*
 * From FI_MPIVERBS_SL and _DSCP, else from `tclass`, which is as in fi_tx_attr. What the rail
 * cannot honour is said once and gives -FI_EINVAL. Thread-safe.
 */
int mv_rail_qos(const struct mv_rail *rail, uint32_t tclass, struct mv_qos *qos);

/*
 * The same, silently. Returns NULL, or the name of the setting that cannot hold; then it appends
 * the reason to `fault`.
 */
const char *mv_qos_choose(const struct mv_rail *rail, const struct mv_settings *settings,
			  uint32_t tclass, struct mv_qos *qos, char *fault, size_t size);

#endif
