/* Checks what the rails need from the kernel. Shared memory needs none of it. */
#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#include "common/tool.h"
#include "info/node.h"
#include "mem/cow.h"
#include "mem/memlock.h"
#include "mem/monitor.h"

#define CM_DEVICE "/dev/infiniband/rdma_cm"
/* Below this, the buffers of a usual job do not fit. */
#define AMPLE_MEMLOCK (256 * MV_MIB)

/* Buffers are pinned at the first connection, so an endpoint opens under any limit. */
static void check_memlock(struct mv_node *node)
{
	static const char remedy[] =
		"Make ulimit -l unlimited: \"* - memlock unlimited\" in /etc/security/limits.conf, "
		"or LimitMEMLOCK=infinity for the service that starts jobs.";
	const size_t need = (size_t)node->survey.rails.count * MV_MEMLOCK_NEED_KIB;
	const size_t own = mv_memlock_limit() / MV_KIB;
	struct rlimit limit;

	if (own < need)
		mv_node_find(
			node, MV_ERROR, "memlock",
			mv_tool_format("the memlock limit is %zu KiB, and the rails need %zu KiB",
				       own, need),
			remedy);
	/* Also for root, whom it does not bind, but who checks for others. */
	else if (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur < AMPLE_MEMLOCK)
		mv_node_find(node, MV_WARNING, "memlock",
			     mv_tool_format("the memlock limit is %ju KiB; an ordinary user's "
					    "messages beyond it are copied",
					    (uintmax_t)limit.rlim_cur / MV_KIB),
			     remedy);
}

static void check_connection_manager(struct mv_node *node)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	const int error = errno;

	if (channel)
		rdma_destroy_event_channel(channel);
	else if (error == EACCES || error == EPERM ||
		 (access(CM_DEVICE, R_OK | W_OK) && errno == EACCES))
		mv_node_find(
			node, MV_ERROR, "rdma-cm-access",
			mv_tool_format("this user may not open " CM_DEVICE),
			"Make it readable and writable by this user (rdma-core's udev rules do).");
	else
		mv_node_find(node, MV_ERROR, "no-rdma-cm",
			     mv_tool_format("there is no rdma_cm device: %s", strerror(error)),
			     "Run modprobe rdma_ucm. A container needs " CM_DEVICE " passed in.");
}

static void ignore_change([[maybe_unused]] struct mv_watcher *watcher,
			  [[maybe_unused]] struct mv_range range)
{
}

static const struct mv_range *find_no_region([[maybe_unused]] struct mv_watcher *watcher,
					     [[maybe_unused]] struct mv_range range)
{
	return NULL;
}

static void check_copy_on_write(struct mv_node *node)
{
	if (mv_kernel_copies_pinned_pages())
		mv_node_find(
			node, MV_WARNING, "pinned-page-copy",
			mv_tool_format("this kernel may copy a pinned page when it is written, so "
				       "every page fault invalidates the cached registrations, "
				       "and large messages may be slower"),
			"Use Linux 6.1 or later.");
}

static void check_monitor(struct mv_node *node)
{
	struct mv_watcher watcher = {.invalidate = ignore_change, .find_cached = find_no_region};

	if (mv_monitor_join(&watcher)) {
		mv_monitor_leave(&watcher);
		check_copy_on_write(node);
		return;
	}
	mv_node_find(
		node, MV_WARNING, "no-userfaultfd",
		mv_tool_format("userfaultfd cannot watch memory, so registrations are not cached "
			       "and large messages are slower"),
		"Use a kernel with userfaultfd's write protection (Linux 6.1 or later on x86-64, "
		"6.12 "
		"or later on arm64), and allow the call in the container's seccomp profile.");
}

void mv_check_kernel(struct mv_node *node)
{
	if (!node->survey.rails.count)
		return;
	check_memlock(node);
	check_connection_manager(node);
	if (node->survey.settings.mr_cache)
		check_monitor(node);
}
