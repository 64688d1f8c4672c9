/* The preloaded library: libibverbs' calls, and the little that librdmacm needs of the kernel. */
#ifndef SOFTHCA_DRIVER_H
#define SOFTHCA_DRIVER_H

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../abi.h"

/* The definition that ours hides. */
#define NEXT(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))

struct device {
	struct ibv_device ibv;
	/* Vendor libraries look for their own operations here, and must find none. */
	void *private_part[32];
	unsigned rail;
};

struct context {
	uint32_t handle;
	struct verbs_context verbs;
};

struct channel {
	struct ibv_comp_channel ibv;
	uint32_t handle;
};

struct xrcd {
	struct ibv_xrcd ibv;
	uint32_t handle;
};

/* As in mlx5, a slot is free only once a completion at or after it has been polled. */
struct work_queue {
	pthread_mutex_t lock;
	struct ring *ring;
	uint32_t entries, sges;
	_Atomic uint32_t freed;
};

struct cq {
	struct ibv_cq ibv;
	pthread_mutex_t lock;
	struct ring *ring;
};

struct srq {
	struct ibv_srq ibv;
	struct work_queue queue;
	struct ibv_cq *cq; /* XRC */
	uint32_t number;
};

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex extended;
	};
	uint64_t operations; /* its send_ops_flags, or 0 */
	struct work_queue send, receive;
	struct ibv_qp_cap capacity;
	uint32_t bell;
	bool signal_all;
};

/* session.c */
extern struct arena *arena;
/* The node of this process, or -1 if its environment names one that does not exist. */
int session_node(void);
/* These return an errno value, and leave it in errno. */
int session_start(void);
int call(const struct request *request, struct reply *reply);
int call_for_descriptor(const struct request *request, struct reply *reply, int *descriptor);
/* Waits for an event, unless `descriptor` is non-blocking. */
int call_for_event(int descriptor, const struct request *request, struct reply *reply);
/* `acked` counts the object's events, and may be NULL. */
int destroy(uint32_t handle, const uint32_t *acked, const uint32_t *also_acked);
int report(int error, enum rule rule, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Allocates a record, and has the model make the object. Returns NULL with errno on failure. */
void *create(size_t size, struct request *request, struct reply *reply);
const struct port_info *session_port(unsigned rail);
void ring_doorbell(uint32_t bell);

static inline uint32_t context_handle(struct ibv_context *context)
{
	return CONTAINER(context, struct context, verbs.context)->handle;
}

static inline struct ring *ring_in_arena(uint64_t offset)
{
	return offset ? (struct ring *)((char *)arena + offset) : NULL;
}

static inline void *fail_with(int error)
{
	errno = error;
	return NULL;
}

/* Each fills in its part of a context's tables. */
void memory_operations(struct verbs_context *verbs);
void queue_operations(struct verbs_context *verbs);
void post_operations(struct verbs_context *verbs);

/* builder.c. The operations are those of send_ops_flags that the model has. */
#define BUILT_OPERATIONS \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ)
void builder_operations(struct ibv_qp_ex *extended);

/* Takes out the completions of `queue`, or only those of one QP if `qp_number` is not 0. */
void cq_purge(struct ibv_cq *cq, const struct work_queue *queue, uint32_t qp_number);

void cm_forget_channels(void);

#endif
