/*
 * A survey of the node: every RDMA port, the addresses that it could answer on, and why it is or
 * is not a rail. It only queries: it does not call rdmacm, print, or leave anything open.
 */
#ifndef MV_RAIL_SURVEY_H
#define MV_RAIL_SURVEY_H

#include <ifaddrs.h>
#include <net/if.h>

#include <infiniband/verbs.h>

#include "base/log.h"
#include "base/settings.h"
#include "rail/rail.h"

enum mv_port_verdict {
	MV_PORT_USED,
	MV_PORT_UNREADABLE,
	MV_PORT_IWARP,
	MV_PORT_NO_RC,
	MV_PORT_NO_SRQ,
	MV_PORT_DOWN,
	MV_PORT_NO_MANAGER,
	MV_PORT_NO_ADDRESS,
	/* The ports below would work. */
	MV_PORT_NOT_SELECTED,
	MV_PORT_OTHER_VLAN,
	MV_PORT_OTHER_PARTITION,
	MV_PORT_SURPLUS,
};

struct mv_port_address {
	struct mv_contact contact;
	char interface[IF_NAMESIZE]; /* "" for a GID */
	uint8_t prefix;
	bool routable;
	struct mv_vlan vlan;
};

struct mv_survey_port {
	/* Its port is 0 where the verdict is on the whole device. */
	struct mv_rail rail;
	enum mv_port_verdict verdict;
	int error; /* errno, for MV_PORT_UNREADABLE */
	enum ibv_port_state state;
	/* The most preferred comes first. */
	struct mv_port_address *address;
	unsigned addresses;
	/* Its pkeys, as far as the table had to be read to find the rail's. */
	uint16_t pkey[16];
	unsigned pkeys;
	/* Which item of the selection named it. */
	unsigned item;
	/* From the process, in no unit: only the order counts. MV_FAR_AWAY if unknown. */
	unsigned distance;
};
#define MV_FAR_AWAY UINT32_MAX

struct mv_survey {
	struct mv_settings settings;
	struct mv_survey_port *port; /* in libibverbs' order */
	unsigned ports;
	int error; /* errno, if the devices could not be listed */
	struct mv_rails rails;
	const char *culprit; /* the setting that cannot hold, as in "VLAN" */
	char fault[768];     /* why not */
};

/*
 * -FI_EINVAL means that a setting is at fault; the ports are listed all the same. Free the survey
 * whatever the result.
 */
int mv_survey_take(struct mv_survey *survey, const struct mv_settings *settings);
void mv_survey_free(struct mv_survey *survey);

/* The verdict as a clause that follows the port's name, such as "is down". */
const char *mv_port_verdict_text(const struct mv_survey_port *port);

/* Such as "mlx5_0:1". */
#define MV_PORT_NAME_SIZE 72
const char *mv_port_name(const struct mv_survey_port *port, char name[MV_PORT_NAME_SIZE]);

/* The steps of a survey, in their order. */
int mv_survey_list_ports(struct mv_survey *survey, const struct ifaddrs *interfaces);
int mv_survey_select(struct mv_survey *survey, const struct ifaddrs *interfaces);
int mv_survey_choose(struct mv_survey *survey);

/* Blames a setting, ends the fault with the node's ports and addresses, and gives -FI_EINVAL. */
int mv_survey_refuse(struct mv_survey *survey, const char *culprit);

/* Adds the addresses that one entry of the port's GID table stands for. */
int mv_port_add_gid(struct mv_survey_port *port, const struct ibv_gid_entry *gid,
		    const struct ifaddrs *interfaces);

/* Makes `address` the one that the port answers on. */
void mv_port_use_address(struct mv_survey_port *port, const struct mv_port_address *address);

#endif
