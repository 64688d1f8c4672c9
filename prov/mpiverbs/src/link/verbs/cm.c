/* The endpoint's rdmacm channel: its listeners, its events, and what both sides of a call share. */
#include <errno.h>
#include <string.h>

#include "base/fork.h"
#include "base/log.h"
#include "link/verbs/state.h"

#define BACKLOG 1024
#define READS_MAX 16
/* rxe retries for ever at 7. */
#define RETRIES 6
#define RNR_RETRIES_ENDLESS 7
#define EVENTS_AT_ONCE 16
/* Enough to empty a full completion queue. */
#define POLLS_BEFORE_EVENT 256

struct mv_preamble mv_cm_preamble(const struct mv_port *port, unsigned code)
{
	return (struct mv_preamble){.magic = MV_WIRE_MAGIC,
				    .version = MV_WIRE_VERSION,
				    .code = (uint8_t)code,
				    .rail = (uint8_t)port->index,
				    .sl = (uint8_t)(port->qos.sl + 1)};
}

enum mv_origin mv_cm_read(const struct rdma_conn_param *from, void *to, size_t size)
{
	struct mv_preamble preamble;

	if (!from->private_data || from->private_data_len < sizeof(preamble))
		return MV_ORIGIN_FOREIGN;
	memcpy(&preamble, from->private_data, sizeof(preamble));
	if (preamble.magic != MV_WIRE_MAGIC)
		return MV_ORIGIN_FOREIGN;
	if (preamble.version != MV_WIRE_VERSION)
		return MV_ORIGIN_OTHER_VERSION;
	if (from->private_data_len < size || preamble.rail >= MV_RAILS_MAX || preamble.sl > 16)
		return MV_ORIGIN_FOREIGN;
	memcpy(to, from->private_data, size);
	return MV_ORIGIN_OURS;
}

struct rdma_conn_param mv_cm_parameters(const struct mv_qp *qp, const struct rdma_conn_param *offer,
					const void *data, size_t size)
{
	const struct ibv_device_attr *limits = &qp->port->device->limits;

	return (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = (uint8_t)size,
		.responder_resources = mv_min(mv_min(READS_MAX, limits->max_qp_rd_atom),
					      offer ? offer->responder_resources : READS_MAX),
		.initiator_depth = mv_min(mv_min(READS_MAX, limits->max_qp_init_rd_atom),
					  offer ? offer->initiator_depth : READS_MAX),
		.retry_count = RETRIES,
		.rnr_retry_count = RNR_RETRIES_ENDLESS,
		.srq = 1,
		.qp_num = qp->qp->qp_num,
	};
}

static void on_qp_event(struct mv_qp *qp, const struct rdma_cm_event *event)
{
	if (qp->trouble.what || event->event == RDMA_CM_EVENT_ADDR_CHANGE)
		return;
	if (qp->state < MV_QP_ACCEPTING) {
		mv_call_on_event(qp, event);
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
		qp->state = MV_QP_UP;
		if (qp->owner->qp == qp && !qp->owner->up)
			mv_lane_on_up(qp->owner);
	} else if (event->event == RDMA_CM_EVENT_DISCONNECTED) {
		mv_qp_fail(qp, (struct mv_trouble){.what = "it dropped the connection"});
	} else {
		mv_qp_fail(qp, (struct mv_trouble){"the connection failed",
						   .detail = rdma_event_str(event->event)});
	}
}

static void stop_listening(struct mv_port *port)
{
	if (port->listener)
		rdma_destroy_id(port->listener);
	port->listener = NULL;
}

static void dispatch(struct mv_verbs *verbs, const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		mv_accept(event->listen_id->context, event->id, &event->param.conn);
		return;
	}
	for (unsigned i = 0; i < verbs->nics->rails->count; i++) {
		if (event->id == verbs->ports[i].listener) {
			if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
				stop_listening(&verbs->ports[i]);
			return;
		}
	}
	on_qp_event(event->id->context, event);
}

/* Works on a copy, because an ID with an unacked event cannot be destroyed. */
static bool take_event(struct mv_verbs *verbs)
{
	struct rdma_cm_event *original, event;
	char data[UINT8_MAX];

	if (rdma_get_cm_event(verbs->cm, &original))
		return false;
	event = *original;
	if (event.param.conn.private_data)
		event.param.conn.private_data = memcpy(data, event.param.conn.private_data,
						       event.param.conn.private_data_len);
	rdma_ack_cm_event(original);
	dispatch(verbs, &event);
	return true;
}

static void on_events(struct mv_watch *watch)
{
	struct mv_verbs *verbs = mv_container_of(watch, struct mv_verbs, watch);

	/* A peer's last messages and its goodbye come before its disconnect or its new session. */
	for (int i = 0; i < POLLS_BEFORE_EVENT && mv_verbs_progress(verbs); i++)
		;
	for (int i = 0; i < EVENTS_AT_ONCE && take_event(verbs); i++)
		mv_verbs_progress(verbs);
	mv_dial_resume(verbs, mv_now());
}

static int listen_on(struct mv_port *port, uint16_t number)
{
	struct mv_contact contact = port->rail->contact, bound;
	struct sockaddr_storage address;
	char text[MV_CONTACT_TEXT_SIZE];
	int error;

	contact.port = number;
	mv_contact_to_sockaddr(&contact, &address);
	if (!rdma_create_id(port->verbs->cm, &port->listener, port, RDMA_PS_TCP) &&
	    !rdma_bind_addr(port->listener, (struct sockaddr *)&address) &&
	    !rdma_listen(port->listener, BACKLOG)) {
		mv_contact_from_sockaddr(&bound, rdma_get_local_addr(port->listener));
		port->contact = contact;
		port->contact.port = bound.port;
		return 0;
	}
	error = errno;
	mv_say("cannot listen at %s on %s: %s; mpiverbs-info names the usual causes",
	       mv_contact_text(&contact, text), port->rail->label, strerror(error));
	return -error;
}

int mv_cm_open(struct mv_verbs *verbs, unsigned first, uint16_t number)
{
	const struct mv_rails *rails = verbs->nics->rails;
	struct mv_name *name = &verbs->link->name;
	int error = 0;

	verbs->cm = rdma_create_event_channel();
	if (!verbs->cm) {
		error = errno;
		mv_say("cannot open /dev/infiniband/rdma_cm: %s; load rdma_ucm, and see "
		       "mpiverbs-info",
		       strerror(error));
		return -error;
	}
	verbs->watch = (struct mv_watch){mv_fork_claim(verbs->cm->fd), on_events};
	/* The first rail goes first, so that no other is given the port number that it asks for. */
	for (unsigned i = 0; !error && i < rails->count; i++)
		error = listen_on(&verbs->ports[(first + i) % rails->count], i ? 0 : number);
	name->contact[0] = verbs->ports[first].contact;
	if (rails->count > 1)
		name->contact[1] = verbs->ports[rails->common != first ? rails->common
								       : (first + 1) % rails->count]
					   .contact;
	return error;
}

void mv_cm_close(struct mv_verbs *verbs)
{
	if (!verbs->cm)
		return;
	mv_engine_unwatch(verbs->engine, &verbs->watch);
	for (unsigned i = 0; i < verbs->nics->rails->count; i++)
		stop_listening(&verbs->ports[i]);
	mv_fork_release(verbs->cm->fd);
	rdma_destroy_event_channel(verbs->cm);
}
