#include "card.h"

#include <errno.h>
#include <infiniband/sa.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/list.h"
#include "rail/rail.h"

#undef ibv_reg_mr

const struct mv_rails card_rails = {
	.rail = {{CARD_NAME, "card:1", 1, .contact = {MV_FAMILY_IPV4, .address = {192, 0, 2, 1}},
		  .prefix = 24, .xrc = true},
		 {CARD_NAME, "card:2", 2,
		  .contact = {MV_FAMILY_IPV4, .infiniband = true, .address = {198, 51, 100, 1}},
		  .prefix = 24}},
	.count = 2,
};

struct request {
	struct mv_list member;
	struct ibv_qp *qp;
	struct ibv_send_wr work;
	struct ibv_sge buffer;
};

enum id_state {
	IDLE,
	LISTENING,
	FINDING_ADDRESS,
	FINDING_ROUTE,
	CALLING,
	ACCEPTING,
	CONNECTED
};

struct id {
	struct rdma_cm_id base;
	struct mv_list member;
	enum id_state state;
	struct ibv_sa_path_rec path;
};

static struct mv_list requests = {&requests, &requests}, ids = {&ids, &ids};
static struct rdma_cm_event pending;
static struct ibv_device device = {.name = CARD_NAME};
static struct verbs_context context;
static unsigned objects, allowance;
static bool fail_next;

static void *create(size_t size)
{
	objects++;
	return allocate(size);
}

static int destroy(void *object)
{
	objects--;
	free(object);
	return 0;
}

void card_require_idle(void)
{
	REQUIRE(!objects);
	allowance = 0;
	fail_next = false;
}

/* So that the sanitizer sees the card's access. */
static void touch(const struct request *request)
{
	void *bytes = (void *)(uintptr_t)request->buffer.addr;
	size_t length = request->buffer.length;

	if (length && request->work.opcode == IBV_WR_RDMA_READ)
		memset(bytes, 0xa5, length);
	else if (length)
		free(memcpy(allocate(length), bytes, length));
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work,
		     [[maybe_unused]] struct ibv_send_wr **bad)
{
	REQUIRE(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR);
	for (; work; work = work->next) {
		struct request *request = create(sizeof(*request));

		*request = (struct request){.qp = qp, .work = *work};
		if (work->num_sge)
			request->buffer = *work->sg_list;
		if (work->send_flags & IBV_SEND_INLINE) {
			touch(request);
			request->buffer.length = 0;
		}
		mv_list_append(&requests, &request->member);
	}
	return 0;
}

static void drop(struct request *request)
{
	mv_list_unlink(&request->member);
	destroy(request);
}

static enum ibv_wc_status carry_out(const struct request *request)
{
	if (request->qp->state == IBV_QPS_ERR)
		return IBV_WC_WR_FLUSH_ERR;
	allowance--;
	touch(request);
	if (!fail_next)
		return IBV_WC_SUCCESS;
	fail_next = false;
	request->qp->state = IBV_QPS_ERR;
	return IBV_WC_RETRY_EXC_ERR;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
	int count = 0;

	mv_list_each(&requests, struct request, member, request) {
		if (count == room || request->qp->send_cq != cq ||
		    (!allowance && request->qp->state != IBV_QPS_ERR))
			continue;
		completions[count] =
			(struct ibv_wc){.wr_id = request->work.wr_id, .status = carry_out(request)};
		count +=
			completions[count].status || (request->work.send_flags & IBV_SEND_SIGNALED);
		drop(request);
	}
	return count;
}

void card_complete(unsigned count, bool fail)
{
	allowance = count;
	fail_next = fail;
}

static struct ibv_qp *create_qp(struct ibv_context *owner, struct ibv_qp_init_attr_ex *wish)
{
	struct ibv_qp *qp = create(sizeof(*qp));

	*qp = (struct ibv_qp){.context = owner,
			      .qp_context = wish->qp_context,
			      .send_cq = wish->send_cq,
			      .qp_num = objects};
	return qp;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return create_qp(pd->context,
			 &(struct ibv_qp_init_attr_ex){.qp_context = attributes->qp_context,
						       .send_cq = attributes->send_cq});
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, [[maybe_unused]] int mask)
{
	REQUIRE(attributes->ah_attr.sl < 16);
	qp->state = attributes->qp_state;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	mv_list_each(&requests, struct request, member, request)
		if (request->qp == qp)
			drop(request);
	return destroy(qp);
}

/* Each of these objects has its context first, and needs nothing else. */
static void *create_in(struct ibv_context *owner, size_t size)
{
	return memcpy(create(size), &owner, sizeof(owner));
}

static struct ibv_srq *create_srq(struct ibv_context *owner,
				  [[maybe_unused]] struct ibv_srq_init_attr_ex *wish)
{
	return create_in(owner, sizeof(struct ibv_srq));
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, [[maybe_unused]] struct ibv_srq_init_attr *wish)
{
	return create_srq(pd->context, NULL);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	return destroy(srq);
}

static int get_srq_number([[maybe_unused]] struct ibv_srq *srq, uint32_t *number)
{
	*number = 1;
	return 0;
}

static int post_receive([[maybe_unused]] struct ibv_srq *srq,
			[[maybe_unused]] struct ibv_recv_wr *work,
			[[maybe_unused]] struct ibv_recv_wr **bad)
{
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *owner,
				  [[maybe_unused]] struct ibv_xrcd_init_attr *wish)
{
	return create_in(owner, sizeof(struct ibv_xrcd));
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return destroy(xrcd);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *owner, int size, [[maybe_unused]] void *cq_context,
			     [[maybe_unused]] struct ibv_comp_channel *channel,
			     [[maybe_unused]] int vector)
{
	struct ibv_cq *cq = create_in(owner, sizeof(*cq));

	cq->cqe = size;
	return cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	return destroy(cq);
}

static int arm_cq([[maybe_unused]] struct ibv_cq *cq, [[maybe_unused]] int solicited_only)
{
	return 0;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *owner)
{
	struct ibv_comp_channel *channel = create_in(owner, sizeof(*channel));

	channel->fd = eventfd(0, EFD_CLOEXEC);
	return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	return destroy(channel);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *owner)
{
	return create_in(owner, sizeof(struct ibv_pd));
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return destroy(pd);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length,
			  [[maybe_unused]] int access)
{
	struct ibv_mr *mr = create(sizeof(*mr));

	*mr = (struct ibv_mr){pd->context, pd, address, length, .lkey = 1, .rkey = 1};
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
				[[maybe_unused]] uint64_t iova, unsigned access)
{
	return ibv_reg_mr(pd, address, length, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	return destroy(mr);
}

static int query_port([[maybe_unused]] struct ibv_context *owner, [[maybe_unused]] uint8_t port,
		      struct ibv_port_attr *attributes, [[maybe_unused]] size_t size)
{
	*attributes = (struct ibv_port_attr){.max_msg_sz = MV_MIB};
	return 0;
}

/* Queues are short, so that they fill. */
int ibv_query_device([[maybe_unused]] struct ibv_context *owner, struct ibv_device_attr *limits)
{
	*limits = (struct ibv_device_attr){.max_qp = 1 << 20,
					   .max_qp_wr = 8,
					   .max_cqe = 64,
					   .max_srq_wr = 4,
					   .max_qp_rd_atom = 4,
					   .max_qp_init_rd_atom = 4};
	return 0;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex([[maybe_unused]] struct ibv_qp *qp)
{
	return NULL;
}

struct ibv_device **(ibv_get_device_list)([[maybe_unused]] int *count)
{
	struct ibv_device **list = create(2 * sizeof(*list));

	list[0] = &device;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	destroy(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *chosen)
{
	context = (struct verbs_context){
		.sz = sizeof(context),
		.query_port = query_port,
		.create_qp_ex = create_qp,
		.create_srq_ex = create_srq,
		.get_srq_num = get_srq_number,
		.open_xrcd = open_xrcd,
		.close_xrcd = close_xrcd,
		.context = {.device = chosen,
			    .ops = {.poll_cq = poll_cq,
				    .req_notify_cq = arm_cq,
				    .post_send = post_send,
				    .post_srq_recv = post_receive},
			    .cmd_fd = -1,
			    .async_fd = eventfd(0, EFD_CLOEXEC),
			    .abi_compat = __VERBS_ABI_IS_EXTENDED},
	};
	return &context.context;
}

int ibv_close_device(struct ibv_context *opened)
{
	return close(opened->async_fd);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct rdma_event_channel *channel = create(sizeof(*channel));

	channel->fd = eventfd(0, EFD_CLOEXEC);
	return channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	close(channel->fd);
	destroy(channel);
}

static struct id *id_of(const struct rdma_cm_id *base)
{
	return mv_container_of(base, struct id, base);
}

static int enter(struct rdma_cm_id *base, enum id_state state)
{
	id_of(base)->state = state;
	return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **base, void *id_context,
		   [[maybe_unused]] enum rdma_port_space space)
{
	struct id *id = create(sizeof(*id));

	id->base = (struct rdma_cm_id){.verbs = &context.context,
				       .channel = channel,
				       .context = id_context,
				       .route = {.path_rec = &id->path, .num_paths = 1}};
	mv_list_append(&ids, &id->member);
	*base = &id->base;
	return 0;
}

int rdma_destroy_id(struct rdma_cm_id *base)
{
	if (pending.id == base)
		pending.id = NULL;
	mv_list_unlink(&id_of(base)->member);
	return destroy(id_of(base));
}

int rdma_bind_addr(struct rdma_cm_id *base, struct sockaddr *address)
{
	struct mv_contact contact;

	mv_contact_from_sockaddr(&contact, address);
	contact.port = 1;
	mv_contact_to_sockaddr(&contact, &base->route.addr.src_storage);
	base->port_num = contact.address[0] == card_rails.rail[0].contact.address[0] ? 1 : 2;
	return 0;
}

int rdma_listen(struct rdma_cm_id *base, [[maybe_unused]] int backlog)
{
	return enter(base, LISTENING);
}

int rdma_resolve_addr(struct rdma_cm_id *base, struct sockaddr *from,
		      [[maybe_unused]] struct sockaddr *to, [[maybe_unused]] int timeout)
{
	rdma_bind_addr(base, from);
	return enter(base, FINDING_ADDRESS);
}

int rdma_resolve_route(struct rdma_cm_id *base, [[maybe_unused]] int timeout)
{
	return enter(base, FINDING_ROUTE);
}

int rdma_set_option(struct rdma_cm_id *base, int level, [[maybe_unused]] int name,
		    [[maybe_unused]] void *value, [[maybe_unused]] size_t size)
{
	return level == RDMA_OPTION_IB ? enter(base, FINDING_ROUTE) : 0;
}

int rdma_init_qp_attr([[maybe_unused]] struct rdma_cm_id *base,
		      [[maybe_unused]] struct ibv_qp_attr *attributes, int *mask)
{
	*mask = IBV_QP_STATE;
	return 0;
}

int rdma_connect(struct rdma_cm_id *base, [[maybe_unused]] struct rdma_conn_param *parameters)
{
	return enter(base, CALLING);
}

int rdma_accept(struct rdma_cm_id *base, [[maybe_unused]] struct rdma_conn_param *parameters)
{
	return enter(base, ACCEPTING);
}

int rdma_reject(struct rdma_cm_id *base, [[maybe_unused]] const void *data,
		[[maybe_unused]] uint8_t size)
{
	return enter(base, IDLE);
}

int rdma_establish(struct rdma_cm_id *base)
{
	return enter(base, CONNECTED);
}

int rdma_get_cm_event([[maybe_unused]] struct rdma_event_channel *channel,
		      struct rdma_cm_event **event)
{
	errno = EAGAIN;
	if (!pending.id)
		return -1;
	*event = memcpy(create(sizeof(pending)), &pending, sizeof(pending));
	pending.id = NULL;
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	return destroy(event);
}

/* The newest are the likeliest to be waiting for an event. */
struct rdma_cm_id *card_take_id(void)
{
	struct mv_list *node = ids.previous;

	for (unsigned older = take_choice(2) ? take_choice(8) : 0; older && node != &ids; older--)
		node = node->previous;
	return node == &ids ? NULL : &mv_container_of(node, struct id, member)->base;
}

bool card_is_calling(const struct rdma_cm_id *base)
{
	return id_of(base)->state == CALLING;
}

void card_raise_event(struct rdma_cm_id *base, const void *data, uint8_t size)
{
#define EVENT(name) RDMA_CM_EVENT_##name
	static const enum rdma_cm_event_type outcomes[][3] = {
		[LISTENING] = {EVENT(CONNECT_REQUEST), EVENT(CONNECT_REQUEST),
			       EVENT(CONNECT_REQUEST)},
		[FINDING_ADDRESS] = {EVENT(ADDR_RESOLVED), EVENT(ADDR_RESOLVED), EVENT(ADDR_ERROR)},
		[FINDING_ROUTE] = {EVENT(ROUTE_RESOLVED), EVENT(ROUTE_RESOLVED),
				   EVENT(ROUTE_ERROR)},
		[CALLING] = {EVENT(CONNECT_RESPONSE), EVENT(REJECTED), EVENT(UNREACHABLE)},
		[ACCEPTING] = {EVENT(ESTABLISHED), EVENT(REJECTED), EVENT(CONNECT_ERROR)},
		[CONNECTED] = {EVENT(DISCONNECTED), EVENT(DISCONNECTED), EVENT(DISCONNECTED)},
	};
	enum id_state state = id_of(base)->state;
	unsigned outcome = take_choice(2) ? take_choice(MV_COUNT(outcomes[0])) : 0;

	if (state == IDLE)
		return;
	pending = (struct rdma_cm_event){.id = base, .event = outcomes[state][outcome]};
	if (state == LISTENING || state == CALLING) {
		pending.param.conn = (struct rdma_conn_param){.private_data = size ? data : NULL,
							      .private_data_len = size};
		pending.param.conn.qp_num = take_choice(4);
		pending.status = (int)take_choice(32);
	}
	if (state != LISTENING) {
		enter(base, pending.event == EVENT(ESTABLISHED) ? CONNECTED : IDLE);
		return;
	}
	pending.listen_id = base;
	rdma_create_id(base->channel, &pending.id, base->context, RDMA_PS_TCP);
}
