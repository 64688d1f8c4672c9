/* fi_getinfo, and the limits that it advertises, which the rest of api/ enforces. */
#ifndef MV_API_INFO_H
#define MV_API_INFO_H

#include <rdma/fabric.h>

#include "proto/buffer.h"

/* What is offered unasked. The modifiers of FI_RMA and FI_ATOMIC follow from it. */
#define MV_CAPS                                                                           \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_DIRECTED_RECV | \
	 FI_MULTI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM)
/* What costs time or changes a program's path, and so is offered only when hinted. */
#define MV_CAPS_ON_REQUEST                                                                    \
	(FI_SOURCE | FI_SOURCE_ERR | FI_FENCE | FI_RMA_EVENT | FI_TRIGGER | FI_NAMED_RX_CTX | \
	 FI_SHARED_AV)

/* Contexts of one scalable endpoint, offered only when hinted. */
#define MV_SCALABLE_CONTEXTS_MAX 256
/* Endpoints on one shared context. */
#define MV_SHARED_TX_MAX MV_OBJECTS_MAX
#define MV_SHARED_RX_MAX MV_OBJECTS_MAX

#define MV_FABRIC_NAME "mpiverbs"
#define MV_SHM_DOMAIN_NAME "shm"

#define MV_INJECT_SIZE 4096
#define MV_INJECT_SIZE_MAX 8192
/* tx_attr->size and rx_attr->size, from which programs size arrays. Only memory limits the queues.
 */
#define MV_QUEUE_SIZE 65536
#define MV_QUEUE_SIZE_MAX ((size_t)1 << 24)
#define MV_MESSAGE_SIZE_MAX ((size_t)1 << 62)
#define MV_RMA_IOV_LIMIT 4
#define MV_MR_IOV_LIMIT 1
#define MV_MR_KEY_SIZE 8
#define MV_CQ_DATA_SIZE 8
#define MV_AUTH_KEY_SIZE_MAX 256
/* Only memory bounds queues, counters, endpoints and regions, but a number has to be given. */
#define MV_OBJECTS_MAX 65536

#define MV_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

#define MV_ATOMIC_ORDERS \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define MV_ORDERS (FI_ORDER_SAS | MV_ATOMIC_ORDERS)
#define MV_ORDER_SIZE_MAX MV_MESSAGE_SIZE_MAX

/*
 * What FI_RMA and FI_ATOMIC need without FI_RMA_EVENT. Older programs call the same FI_MR_BASIC,
 * which the headers of libfabric 2.x warn about, and are answered so.
 */
#define MV_MR_BASIC 1
#define MV_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

int mv_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
	       const struct fi_info *hints, struct fi_info **info);

/*
 * Checks the attributes that an endpoint is opened with, which the caller may have changed, and
 * completes them in `granted`, from fi_allocinfo. It gives no addresses.
 */
int mv_info_review(const struct fi_info *asked, uint32_t version, struct fi_info *granted);

#endif
