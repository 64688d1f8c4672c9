/* The kernel's half of rdmacm. An ID's `context` is its event channel. */
#ifndef SOFTHCA_CM_H
#define SOFTHCA_CM_H

#include <infiniband/ib.h>

#include "model.h"

union address {
	sa_family_t family;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct sockaddr_ib ib;
	struct sockaddr_storage storage;
};

enum cm_state {
	CM_IDLE,
	CM_BOUND,
	CM_LISTENING,
	CM_ADDRESS_QUERY,
	CM_ADDRESS_RESOLVED,
	CM_ROUTE_QUERY,
	CM_ROUTE_RESOLVED,
	CM_REQ_SENT,
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED,
	CM_TIMEWAIT,
	CM_CLOSED,
};

/* The IDs that hold one port number of one node. */
struct binding {
	uint64_t key;
	LIST_HEAD(, cm_id) ids;
};

struct cm_id {
	struct object object;
	uint64_t uid; /* 0 until a request is accepted, and events are dropped meanwhile */
	uint16_t port_space;
	bool datagram;
	enum cm_state state;
	struct timer timer;

	union address source, destination;
	union ibv_gid source_gid, destination_gid;
	uint8_t pkey_index;
	struct binding *binding;
	LIST_ENTRY(cm_id) binding_link;
	bool reuse_address, has_timeout, has_path;
	uint8_t tos, timeout;
	struct ibv_path_record path;
	struct route route;

	unsigned backlog;  /* a listener's room for unread requests */
	uint32_t listener; /* while this request is unread */
	uint32_t peer;
	bool passive, delivered;
	unsigned tries;
	uint64_t remote_key; /* the peer's port and QP, while in the table of live connections */
	/* What this side said last, and what the peer did. */
	struct ucma_abi_conn_param said, heard;
	uint8_t responder_resources, initiator_depth, retry_count;
	uint32_t psn, remote_psn;
};

/* cm_id.c */
struct cm_id *cm_create(struct client *client, struct object *channel, uint16_t port_space);
/* `details` may be NULL. */
void cm_post(struct cm_id *id, enum rdma_cm_event_type type, int status,
	     const struct ucma_abi_event_resp *details);

/* cm_address.c */
uint16_t address_port(const union address *address);
int cm_bind(struct cm_id *id, const struct call_state *call);
int cm_listen(struct cm_id *id, const struct call_state *call);
int cm_resolve_address(struct cm_id *id, const struct call_state *call);
int cm_resolve_route(struct cm_id *id, const struct call_state *call);
int cm_set_option(struct cm_id *id, const struct call_state *call);
int cm_query(struct cm_id *id, const struct call_state *call);
void cm_unbind(struct cm_id *id);
struct cm_id *cm_find_listener(const struct cm_id *active);
struct ibv_ah_attr cm_path_address(const struct cm_id *id);
/* Gives a passive ID its addresses and the reverse of the active one's path. */
void cm_mirror(struct cm_id *passive, const struct cm_id *active);

/* cm_connect.c */
int cm_connect(struct cm_id *id, const struct call_state *call);
int cm_accept(struct cm_id *id, const struct call_state *call);
int cm_reject(struct cm_id *id, const struct call_state *call);
int cm_disconnect(struct cm_id *id, const struct call_state *call);
int cm_notify(struct cm_id *id, const struct call_state *call);
int cm_init_qp_attributes(struct cm_id *id, const struct call_state *call);
/* Says whatever a destroyed ID says to its peer. */
void cm_hang_up(struct cm_id *id);

#endif
