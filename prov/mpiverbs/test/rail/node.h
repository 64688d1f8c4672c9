/*
 * A made-up node. The test programs define the libibverbs calls, getifaddrs and the netlink
 * requests themselves, and answer them from what is set up here.
 */
#ifndef MV_TEST_RAIL_NODE_H
#define MV_TEST_RAIL_NODE_H

#include <setjmp.h>
#include <stdarg.h>

#include "rail/survey.h"

#include <cmocka.h>

enum node_speed {
	SPEED_40G = 4,
	SPEED_100G = 32,
	SPEED_200G = 64,
};

struct node_device {
	struct ibv_device device;
	struct ibv_device_attr attributes;
	struct ibv_port_attr port[2];
	struct ibv_gid_entry gid[16];
	unsigned gids;
	uint16_t pkey[8]; /* of each port; 0xffff alone at first */
	unsigned pkey_queries;
	int open_error;
};

/* Forgets all devices and interfaces, and checks that nothing was left open. For cmocka. */
int node_clear(void **state);

/* A device with one active port of 100 Gb/s. An InfiniBand port has the GID fe80::N:1. */
struct node_device *node_add_device(const char *name, uint8_t link_layer);
/* The calls below are about the port that was added last. */
void node_add_port(struct node_device *device, uint8_t link_layer);
void node_place(struct node_device *device, const char *pci_address);

/* An address such as "10.0.0.1/24" on an interface, and nothing more. */
void node_add_address(const char *interface, const char *address);
void node_add_gid(struct node_device *device, const char *interface, const char *address,
		  enum ibv_gid_type type);
/* The address with its RoCE v1 and v2 GIDs, in the kernel's order. */
void node_add_roce(struct node_device *device, const char *interface, const char *address);
void node_add_ipoib(struct node_device *device, const char *interface, uint16_t pkey);
/* An interface such as eth0.7 is that VLAN of eth0. This is its egress map for priority 0. */
void node_set_vlan_priority(const char *interface, uint8_t priority);
/* Adds a DCB rule, and so makes the interface trust the DSCP. */
void node_map_dscp(const char *interface, uint8_t dscp, uint8_t priority);

/* A RoCE device with one address. */
struct node_device *node_add_card(const char *name, const char *interface, const char *address);

struct mv_contact node_contact(const char *address, uint16_t port);

/* The last survey, and the settings of the next. node_clear resets both. */
extern struct mv_survey survey;
extern struct mv_settings settings;

/* `selection` is the value of FI_MPIVERBS_RAILS, or NULL. */
int take_survey(const char *selection);
/* `labels` has those of the rails, by blanks. */
void expect_rails(const char *selection, const char *labels);
void expect_fault(const char *selection, const char *part);

void assert_contains(const char *text, const char *part);

#endif
