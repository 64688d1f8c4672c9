/* The statistics of rdma/fi_ext_mpiverbs.h. */
#include "api/endpoint.h"

static struct fi_mpiverbs_statistics gather(struct mv_proto *proto)
{
	struct fi_mpiverbs_statistics statistics = {
		.sent = proto->counts.sent,
		.rendezvous = proto->counts.rendezvous,
		.received = proto->counts.received,
		.unexpected = proto->counts.unexpected,
		.fetched = proto->counts.fetched,
		.copied = proto->counts.copied,
		.reads = proto->counts.reads,
		.writes = proto->counts.writes,
		.rdma = proto->counts.direct,
		.atomics = proto->counts.atomics,
	};

	if (proto->started)
		mv_list_each(&proto->link.channels, struct mv_channel, member, channel)
			++*(channel->local ? &statistics.shm_peers : &statistics.verbs_peers);
	return statistics;
}

static int read_statistics(struct fid_ep *ep, struct fi_mpiverbs_statistics *to, size_t size)
{
	struct mv_handle *handle = ep ? mv_handle_of(&ep->fid) : NULL;
	struct fi_mpiverbs_statistics statistics;

	if (!to || !ep || ep->cm != &mv_endpoint_cm_ops || !handle->endpoint)
		return mv_refuse(FI_EINVAL, "statistics need an endpoint of ours, and a buffer");
	mv_engine_lock(handle->engine);
	statistics = gather(&handle->endpoint->proto);
	mv_engine_unlock(handle->engine);
	memset(to, 0, size);
	memcpy(to, &statistics, mv_min(size, sizeof(statistics)));
	return 0;
}

int mv_statistics_open([[maybe_unused]] struct fid *fid, const char *name, uint64_t flags,
		       void **ops, [[maybe_unused]] void *context)
{
	static struct fi_mpiverbs_ops_statistics table = {sizeof(table), read_statistics};

	if (!name || strcmp(name, FI_MPIVERBS_OPS_STATISTICS) != 0)
		return -FI_ENOSYS;
	if (flags || !ops)
		return mv_refuse(FI_EINVAL, "fi_open_ops takes no flags, and needs a result");
	*ops = &table;
	return 0;
}
