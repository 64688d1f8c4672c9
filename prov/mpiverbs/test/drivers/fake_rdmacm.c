/* Replaces the calls of librdmacm that the tests reach. It delivers no event. */
#include <sys/eventfd.h>

#include "../unit.h"
#include "fake_uverbs.h"
#include "link/verbs/port.h"

int fake_rdmacm_reply_code;

struct rdma_event_channel *rdma_create_event_channel(void)
{
	static struct rdma_event_channel channel;

	channel.fd = eventfd(0, EFD_CLOEXEC);
	return &channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	close(channel->fd);
}

int rdma_create_id(struct rdma_event_channel *, struct rdma_cm_id **id, void *,
		   enum rdma_port_space)
{
	*id = calloc(1, sizeof(**id));
	return *id ? 0 : -1;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	free(id);
	return 0;
}

int rdma_bind_addr(struct rdma_cm_id *, struct sockaddr *)
{
	return 0;
}

int rdma_listen(struct rdma_cm_id *, int)
{
	return 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *, struct ibv_qp_attr *attributes, int *mask)
{
	attributes->path_mtu = IBV_MTU_4096;
	*mask = IBV_QP_STATE | (attributes->qp_state == IBV_QPS_RTR ? IBV_QP_PATH_MTU : 0);
	return 0;
}

int rdma_connect(struct rdma_cm_id *, struct rdma_conn_param *)
{
	return 0;
}

int rdma_establish(struct rdma_cm_id *)
{
	return 0;
}

int rdma_reject(struct rdma_cm_id *, const void *data, uint8_t)
{
	fake_rdmacm_reply_code = ((const struct mv_preamble *)data)->code;
	return 0;
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	return rdma_reject(id, parameters->private_data, parameters->private_data_len);
}
