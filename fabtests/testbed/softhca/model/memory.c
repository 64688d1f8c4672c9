/* Contexts, domains and memory regions, and the copies into and out of processes. */
#include <fcntl.h>
#include <sys/stat.h>

#include "card.h"

#define REMOTE_CHANGES (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS                                                                             \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | REMOTE_CHANGES | IBV_ACCESS_MW_BIND | \
	 IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)
#define POLLED_MAX 256
#define LAST_WORD 8

static LIST_HEAD(, xrcd) shared_xrcds;

int handle_open_device(struct call_state *call)
{
	uint32_t rail = call->request->number;
	int error = rail < arena->rails ? channel_create(call, KIND_CONTEXT) : ENODEV;

	if (!error)
		object_place(object_at(call->reply->handle, KIND_CONTEXT),
			     &ports[call->client->node][rail]);
	return error;
}

int handle_alloc_pd(struct call_state *call)
{
	object_create(call, KIND_PD, sizeof(struct object));
	return 0;
}

static void charge(struct mr *mr, int sign)
{
	mr->object.client->pinned += sign * mr->pinned;
	count_level(&mr->object, COUNT_MRS, sign);
	count_level(&mr->object, COUNT_REGISTERED, sign * (int64_t)mr->length);
}

static void finish_mr(struct object *object)
{
	late_writes_land(object->port);
	charge((struct mr *)object, -1);
}

int handle_reg_mr(struct call_state *call)
{
	const typeof(call->request->mr) *wanted = &call->request->mr;
	struct object *pd = object_find(call, wanted->pd, KIND_PD);
	uint64_t page = getpagesize();
	uint64_t pinned = roundup(wanted->address % page + wanted->length, page);
	struct mr *mr;

	if (wanted->access & ~KNOWN_ACCESS)
		return EOPNOTSUPP;
	if (!pd || !wanted->length || wanted->length > INT64_MAX ||
	    wanted->address + pinned < wanted->address)
		return EINVAL;
	if ((wanted->access & REMOTE_CHANGES) && !(wanted->access & IBV_ACCESS_LOCAL_WRITE)) {
		rule_broken(pd, RULE_MR_ACCESS, "remote writes and atomics need LOCAL_WRITE too");
		return EINVAL;
	}
	if (call->client->pinned + pinned > wanted->memlock) {
		rule_broken(pd, RULE_MEMLOCK,
			    "%lu bytes are pinned, %lu more pass the limit of %lu",
			    call->client->pinned, pinned, wanted->memlock);
		return ENOMEM;
	}
	mr = object_create(call, KIND_MR, sizeof(*mr));
	*mr = (struct mr){mr->object,
			  pd,
			  wanted->address,
			  wanted->length,
			  wanted->iova,
			  pinned,
			  mr->object.handle << 8 | 0xa5,
			  wanted->access};
	mr->object.finish = finish_mr;
	object_use(&mr->object, pd);
	charge(mr, 1);
	count(pd->port, COUNT_REGISTRATIONS, 1);
	call->reply->number = mr->key;
	return 0;
}

int handle_create_ah(struct call_state *call)
{
	struct object *pd = object_find(call, call->request->ah.pd, KIND_PD);
	struct route route = {};
	int error = pd ? route_resolve(&route, pd->port, &call->request->ah.attributes) : EINVAL;
	struct ah *ah;

	if (error)
		return error;
	ah = object_create(call, KIND_AH, sizeof(*ah));
	ah->route = route;
	ah->attributes = call->request->ah.attributes;
	object_use(&ah->object, pd);
	return 0;
}

static void finish_shared_xrcd(struct object *object)
{
	struct xrcd *xrcd = (struct xrcd *)object;

	LIST_REMOVE(xrcd, link);
	close(xrcd->file);
}

static struct xrcd *create_xrcd(struct port *port)
{
	struct xrcd *xrcd = object_create(NULL, KIND_XRCD, sizeof(*xrcd));

	object_place(&xrcd->object, port);
	return xrcd;
}

static int share_xrcd(struct call_state *call, struct xrcd **found)
{
	int flags = call->request->xrcd.flags, file;
	struct stat status;
	struct xrcd *xrcd;
	char path[32];

	if (fstat(call->received, &status))
		return EBADF;
	LIST_FOREACH(xrcd, &shared_xrcds, link)
		if (xrcd->object.port == call->context->port && xrcd->device == status.st_dev &&
		    xrcd->inode == status.st_ino)
			break;
	*found = xrcd;
	if (xrcd)
		return flags & O_EXCL ? EINVAL : 0;
	if (!(flags & O_CREAT))
		return EAGAIN;
	/* The caller's own open file would keep its locks alive. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", call->received);
	file = open(path, O_PATH | O_CLOEXEC);
	if (file < 0)
		return errno;
	*found = xrcd = create_xrcd(call->context->port);
	xrcd->file = file;
	xrcd->device = status.st_dev;
	xrcd->inode = status.st_ino;
	xrcd->object.finish = finish_shared_xrcd;
	LIST_INSERT_HEAD(&shared_xrcds, xrcd, link);
	return 0;
}

int handle_open_xrcd(struct call_state *call)
{
	struct xrcd *xrcd = NULL;
	int error = 0;

	if (!arena->profile.xrc)
		return EOPNOTSUPP;
	if (call->request->xrcd.file == -1)
		xrcd = create_xrcd(call->context->port);
	else
		error = share_xrcd(call, &xrcd);
	if (!error)
		object_use(object_create(call, KIND_XRCD_HANDLE, sizeof(struct object)), xrcd);
	return error;
}

struct xrcd *xrcd_find(const struct call_state *call, uint32_t handle)
{
	struct object *object = object_find(call, handle, KIND_XRCD_HANDLE);

	return object ? (struct xrcd *)object->uses[0] : NULL;
}

const char *span_find(struct span *span, const struct object *pd, unsigned access,
		      const struct ibv_sge *sge, size_t sges, uint64_t offset, uint64_t length)
{
	span->pid = pd->client->pid;
	span->parts = 0;
	for (const struct ibv_sge *end = sge + MIN(sges, MAX_SGE); sge < end; sge++) {
		const struct mr *mr = object_at(sge->lkey >> 8, KIND_MR);
		uint64_t skip = MIN(offset, sge->length), size = MIN(length, sge->length - skip);

		if (!mr || mr->key != sge->lkey)
			return "its key names no region";
		if (mr->pd != pd)
			return "its key belongs to another protection domain";
		if (sge->length > mr->length || sge->addr - mr->iova > mr->length - sge->length)
			return "it is outside the region";
		if (access & ~mr->access)
			return "the region does not allow this access";
		if (size)
			span->part[span->parts++] = (struct iovec){
				(void *)(mr->address + sge->addr - mr->iova + skip), size};
		offset -= skip;
		length -= size;
	}
	return NULL;
}

static int judge_copy(const struct span *span, ssize_t copied, size_t length)
{
	static bool warned;

	if (copied >= 0 || errno == EFAULT)
		return (size_t)copied == length ? 0 : EFAULT;
	if (errno != ESRCH && !warned) {
		fprintf(stderr, "softhca: cannot reach the memory of pid %d: %m\n", span->pid);
		warned = true;
	}
	return ESRCH;
}

int span_read(const struct span *span, void *data, size_t length)
{
	struct iovec local = {data, length};

	if (!length)
		return 0;
	return judge_copy(span, process_vm_readv(span->pid, &local, 1, span->part, span->parts, 0),
			  length);
}

int span_write(const struct span *span, const void *data, size_t length)
{
	struct iovec local = {(void *)data, length};

	if (!length)
		return 0;
	return judge_copy(span, process_vm_writev(span->pid, &local, 1, span->part, span->parts, 0),
			  length);
}

int span_write_end(const struct span *span, const void *data, size_t length)
{
	bool word_last = arena->profile.in_order;
	size_t body = length - LAST_WORD;
	struct iovec local[2], remote[2];

	if (span->parts != 1 || length <= LAST_WORD)
		return span_write(span, data, length);
	/* The kernel copies the parts in order, and the bytes of one part in any order. */
	local[!word_last] = (struct iovec){(void *)data, body};
	local[word_last] = (struct iovec){(char *)data + body, LAST_WORD};
	remote[!word_last] = (struct iovec){span->part[0].iov_base, body};
	remote[word_last] = (struct iovec){(char *)span->part[0].iov_base + body, LAST_WORD};
	/* A process that polls the word gets the time to see it alone. It is not written again. */
	if (!word_last && length <= POLLED_MAX &&
	    process_vm_writev(span->pid, local, 1, remote, 1, 0) == LAST_WORD) {
		usleep(1);
		return judge_copy(
			span, process_vm_writev(span->pid, &local[1], 1, &remote[1], 1, 0), body);
	}
	return judge_copy(span, process_vm_writev(span->pid, local, 2, remote, 2, 0), length);
}
