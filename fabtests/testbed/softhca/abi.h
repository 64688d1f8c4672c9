/*
 * What the preloaded driver and the model process share. The model plays the kernel and every
 * card. Control calls reach it over a socket; work requests and completions pass through rings in
 * one shared arena. No lock is shared, so a process may be stopped or killed at any instruction.
 */
#ifndef SOFTHCA_ABI_H
#define SOFTHCA_ABI_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/un.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

#define MAX_NODES 250
#define MAX_RAILS 8
#define MAX_VLANS 4
#define MAX_SGE 30
#define MAX_HANDLES (1u << 20)
#define ARENA_SIZE (16ul << 30) /* address space: only the pages in use cost memory */

/* A full member of the default partition and of partition 1, and a limited one of partition 2. */
static const uint16_t pkeys[] = {0xffff, 0x8001, 0x0002};

struct profile {
	uint32_t qp, qp_wr, sge, inline_size, cqe, srq_wr, read_depth, message, xrc, in_order,
		wr_calls;
};

struct interface {
	in_addr_t ip;
	uint16_t vlan;
};

/* Each device has one port. */
struct port_info {
	char name[16], pci[16];
	uint64_t guid;
	uint32_t megabits; /* 0: as fast as memory is copied */
	uint16_t lid;
	uint8_t mtu; /* enum ibv_mtu */
	bool infiniband;
	atomic_bool up;
	bool unmanaged; /* while it is not up, it waits for a subnet manager */
	uint8_t interfaces;
	struct interface interface[1 + MAX_VLANS];
};

struct arena {
	/* Not 0 while the model sleeps, and different for each sleep. */
	_Atomic uint64_t asleep;
	struct profile profile;
	uint32_t nodes, rails;
	struct port_info port[MAX_NODES][MAX_RAILS];
	/* A bit for each QP that has news, and a summary bit for each word of those. */
	_Atomic uint64_t summary[MAX_HANDLES / 64 / 64];
	_Atomic uint64_t doorbell[MAX_HANDLES / 64];
};

enum arming {
	UNARMED,
	ARMED_SOLICITED,
	ARMED
};

/* One producer and one consumer. Positions count up without end. */
struct ring {
	uint32_t mask, stride;
	_Atomic uint32_t head;
	_Atomic uint32_t doorbells; /* send queues */
	alignas(64) _Atomic uint32_t tail;
	_Atomic uint32_t flag; /* a CQ's enum arming; for a receive queue, that it is flushing */
	alignas(64) char entries[];
};

static inline void *ring_at(struct ring *ring, uint32_t position)
{
	return ring->entries + (size_t)(position & ring->mask) * ring->stride;
}

struct send_entry {
	uint64_t wr_id, remote_address, compare_add, swap;
	uint64_t length;
	uint32_t rkey, immediate, srq_number;
	uint32_t ah, qp_number, qkey; /* datagrams */
	uint8_t opcode, flags, sges;
	/* The model's own notes. */
	uint8_t status;
	bool beyond_depth;
	uint64_t due, fetched;
	struct ibv_sge sge[]; /* or the inline data */
};

struct receive_entry {
	uint64_t wr_id, sges;
	struct ibv_sge sge[];
};

struct cq_entry {
	struct ibv_wc wc;
	void *queue;	   /* the driver's record of the queue that gets slots back */
	uint32_t position; /* of a send */
	bool send;
};

enum kind {
	/* In an order in which they can be destroyed. */
	KIND_CM_ID,
	KIND_CM_CHANNEL,
	KIND_QP_HANDLE,
	KIND_SRQ,
	KIND_CQ,
	KIND_CHANNEL,
	KIND_AH,
	KIND_MR,
	KIND_PD,
	KIND_XRCD_HANDLE,
	KIND_CONTEXT,
	/* These belong to no process, and last while a handle refers to them. */
	KIND_QP,
	KIND_XRCD,
	KINDS
};

enum call {
	CALL_ATTACH,
	CALL_CONTROL,
	CALL_REPORT,
	CALL_DESTROY,
	CALL_GET_EVENT,
	CALL_CM,
	CALL_QUERY_QP,
	CALL_OPEN_DEVICE,
	CALL_ALLOC_PD,
	CALL_REG_MR,
	CALL_CREATE_AH,
	CALL_OPEN_XRCD,
	CALL_CREATE_CHANNEL,
	CALL_CREATE_CQ,
	CALL_CREATE_SRQ,
	CALL_MODIFY_SRQ,
	CALL_CREATE_QP,
	CALL_OPEN_QP,
	CALL_MODIFY_QP,
	CALL_CREATE_CM_CHANNEL,
	CALLS
};

/* Misuse is always the program's fault. The others also follow from faults and dying peers. */
#define EACH_RULE(MISUSE, OTHER)                      \
	MISUSE(QP_TRANSITION, "qp-transition")        \
	MISUSE(QP_MASK, "qp-mask")                    \
	MISUSE(QP_ATTRIBUTE, "qp-attribute")          \
	MISUSE(POST_STATE, "post-state")              \
	MISUSE(OPCODE, "opcode")                      \
	MISUSE(SEND_QUEUE_FULL, "send-queue-full")    \
	MISUSE(RECEIVE_QUEUE_FULL, "recv-queue-full") \
	MISUSE(SGE_LIMIT, "sge-limit")                \
	MISUSE(INLINE_LIMIT, "inline-limit")          \
	MISUSE(MESSAGE_LIMIT, "message-limit")        \
	MISUSE(CQ_OVERRUN, "cq-overrun")              \
	MISUSE(LOCAL_KEY, "local-key")                \
	MISUSE(MR_ACCESS, "mr-access")                \
	MISUSE(RECEIVE_LENGTH, "receive-length")      \
	MISUSE(READ_DEPTH, "read-depth")              \
	MISUSE(QP_ACCESS, "qp-access")                \
	MISUSE(ATOMIC_ALIGNMENT, "atomic-alignment")  \
	MISUSE(PATH_MTU, "path-mtu")                  \
	MISUSE(IN_USE, "in-use")                      \
	MISUSE(UNACKED_EVENTS, "unacked-events")      \
	MISUSE(PRIVATE_DATA, "private-data")          \
	OTHER(REMOTE_KEY, "remote-key")               \
	OTHER(UNMAPPED, "unmapped")                   \
	OTHER(XRC_SRQ, "xrc-srq")                     \
	OTHER(RNR_EXHAUSTED, "rnr-exhausted")         \
	OTHER(RETRY_EXHAUSTED, "retry-exhausted")     \
	OTHER(STALE_CONNECTION, "stale-connection")   \
	OTHER(BACKLOG, "backlog")                     \
	OTHER(MEMLOCK, "memlock")

#define RULE_ENUMERATOR(rule, name) RULE_##rule,
enum rule {
	EACH_RULE(RULE_ENUMERATOR, RULE_ENUMERATOR) RULES
};

/* The kernel's commands, as the real librdmacm writes them. */
union cm_command {
	struct ucma_abi_cmd_hdr header;
	struct ucma_abi_create_id create_id;
	struct ucma_abi_destroy_id destroy_id;
	struct ucma_abi_bind bind;
	struct ucma_abi_resolve_addr resolve_addr;
	struct ucma_abi_resolve_route resolve_route;
	struct ucma_abi_query query;
	struct ucma_abi_connect connect;
	struct ucma_abi_listen listen;
	struct ucma_abi_accept accept;
	struct ucma_abi_reject reject;
	struct ucma_abi_disconnect disconnect;
	struct ucma_abi_init_qp_attr init_qp_attr;
	struct ucma_abi_notify notify;
	struct ucma_abi_get_event get_event;
	struct ucma_abi_migrate_id migrate_id;
	struct {
		struct ucma_abi_set_option set_option;
		union {
			uint8_t byte;
			int number;
			struct ibv_path_data paths[4];
		} value;
	};
};

union event {
	struct {
		void *cookie;
		enum ibv_event_type type;
	};
	struct ucma_abi_event_resp cm;
};

struct request {
	enum call call;
	uint32_t handle; /* the object, or the context of a new one */
	void *cookie;	 /* the driver's record of a new object */
	union {
		uint32_t number; /* a node, a rail or an SRQ limit */
		struct {
			enum rule rule;
			char text[256];
		};
		struct {
			uint32_t pd, access;
			uint64_t address, length, iova, memlock;
		} mr;
		struct {
			uint32_t pd;
			struct ibv_ah_attr attributes;
		} ah;
		struct {
			int file, flags;
		} xrcd;
		struct {
			uint32_t entries, channel;
		} cq;
		struct {
			uint32_t pd, xrcd, cq, entries, sges;
			void *queue;
		} srq;
		struct {
			enum ibv_qp_type type;
			uint32_t pd, xrcd, send_cq, receive_cq, srq, number;
			struct ibv_qp_cap capacity;
			void *send_queue, *receive_queue;
		} qp;
		struct {
			int mask;
			struct ibv_qp_attr attributes;
		} modify;
		union cm_command cm;
	};
};

struct reply {
	int error;
	uint32_t handle;
	uint32_t number;  /* a key, a queue's number, or the events that a destroyed object gave */
	uint32_t bell;	  /* a QP's doorbell */
	uint64_t ring[2]; /* offsets in the arena */
	union {
		char text[256];
		struct ibv_qp_attr attributes;
		union event event;
		uint32_t word;
		struct ucma_abi_query_addr_resp address;
		struct {
			uint32_t count, reserved;
			struct ibv_path_data data;
		} path;
		struct ib_uverbs_qp_attr qp;
	};
};

/* wire.c. Errors are -1 with errno. A descriptor of -1 means none. */
int wire_address(struct sockaddr_un *address, const char *folder);
int wire_connect(void);
ssize_t wire_send(int socket, const void *data, size_t size, int descriptor);
ssize_t wire_receive(int socket, void *data, size_t size, int *descriptor);
/* Sends `*descriptor`, and replaces it with the reply's. Returns an errno value. */
int wire_call(int socket, const struct request *request, struct reply *reply, int *descriptor);

/* Returns false past the table's end. Link-local GIDs come first, and RoCE v1 before v2. */
bool port_gid(const struct port_info *port, unsigned index, struct ibv_gid_entry *entry);
#define LINK_LOCAL_GIDS 2
#define FIRST_IFINDEX 1000
unsigned port_ifindex(const struct port_info *port, unsigned interface);

/*
 * Runs "counts" or a list of faults. `*output` gets the counts or the complaint, to be freed.
 * Returns an errno value. Tests find it with dlsym.
 */
int softhca_control(const char *command, char **output);

#endif
