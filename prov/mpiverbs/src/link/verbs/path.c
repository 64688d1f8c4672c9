/*
 * InfiniBand paths. The subnet administrator is asked once for each remote port: calls to that
 * port wait for the one question, and later ones reuse its answer. RoCE's routes are local matters.
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/sa.h>

#include "link/verbs/state.h"

#define PATH_FLAGS (IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL)
#define SELECTOR_EXACTLY (2 << 6)

struct mv_path {
	union ibv_gid gid;
	struct mv_qp *asker; /* NULL unless the question is out */
	struct mv_list waiting;
	struct ibv_path_data data; /* with no flags while unknown */
};

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(union ibv_gid));
}

static struct mv_path *find(const struct mv_qp *qp)
{
	struct mv_path **found =
		tfind(&qp->cm->route.addr.addr.ibaddr.dgid, &qp->port->paths, compare);

	return found ? *found : NULL;
}

static struct mv_path *create(struct mv_qp *qp)
{
	struct mv_path *path = calloc(1, sizeof(*path));

	if (!path)
		return NULL;
	path->gid = qp->cm->route.addr.addr.ibaddr.dgid;
	mv_list_init(&path->waiting);
	if (tsearch(path, &qp->port->paths, compare))
		return path;
	free(path);
	return NULL;
}

int mv_path_resolve(struct mv_qp *qp)
{
	struct mv_path *path = NULL;

	if (qp->port->rail->contact.infiniband && !(path = find(qp)))
		path = create(qp);
	if (path && path->data.flags)
		return rdma_set_option(qp->cm, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path->data,
				       sizeof(path->data))
			       ? errno
			       : 0;
	if (path && path->asker) {
		mv_list_append(&path->waiting, &qp->query);
		return 0;
	}
	if (path)
		path->asker = qp;
	return rdma_resolve_route(qp->cm, MV_RESOLVE_MILLISECONDS) ? errno : 0;
}

static void resume(struct mv_path *path)
{
	path->asker = NULL;
	while (!path->asker && !mv_list_empty(&path->waiting)) {
		struct mv_qp *qp = mv_list_take(&path->waiting, struct mv_qp, query);
		int error = mv_path_resolve(qp);

		if (error)
			mv_qp_fail(qp, (struct mv_trouble){"no route to it is found",
							   .detail = strerror(error)});
	}
}

static struct ibv_path_record pack(const struct ibv_sa_path_rec *answer)
{
	return (struct ibv_path_record){
		.dgid = answer->dgid,
		.sgid = answer->sgid,
		.dlid = answer->dlid,
		.slid = answer->slid,
		.flowlabel_hoplimit = htobe32(be32toh(answer->flow_label) << 8 | answer->hop_limit),
		.tclass = answer->traffic_class,
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
		.pkey = answer->pkey,
		.qosclass_sl = htobe16(answer->sl),
		.mtu = SELECTOR_EXACTLY | answer->mtu,
		.rate = SELECTOR_EXACTLY | answer->rate,
		.packetlifetime = SELECTOR_EXACTLY | answer->packet_life_time,
	};
}

void mv_path_on_resolved(struct mv_qp *qp)
{
	struct mv_path *path = find(qp);

	if (!path || path->asker != qp)
		return;
	if (qp->cm->route.num_paths)
		path->data = (struct ibv_path_data){.flags = PATH_FLAGS,
						    .path = pack(qp->cm->route.path_rec)};
	resume(path);
}

void mv_path_abandon(struct mv_qp *qp)
{
	struct mv_path *path = find(qp);

	mv_list_leave(&qp->query);
	if (path && path->asker == qp)
		resume(path);
}

void mv_path_doubt(struct mv_qp *qp)
{
	struct mv_path *path = find(qp);

	if (path)
		path->data.flags = 0;
}

void mv_path_forget_all(struct mv_port *port)
{
	tdestroy(port->paths, free);
	port->paths = NULL;
}
