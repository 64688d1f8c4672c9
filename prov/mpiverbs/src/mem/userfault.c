#include "mem/userfault.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fork.h"

static struct uffdio_range to_uffdio_range(struct mv_range range)
{
	return (struct uffdio_range){range.start, mv_range_size(range)};
}

int mv_userfault_open(void)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
			    UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP,
	};
	/* A child that kept it would keep the parent's mappings registered, with no reader. */
	int descriptor = mv_fork_claim(
		syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
	int error;

	if (descriptor >= 0 && !ioctl(descriptor, UFFDIO_API, &api))
		return descriptor;
	error = errno;
	mv_fork_close(descriptor);
	return -error;
}

bool mv_userfault_register(int descriptor, struct mv_range mappings)
{
	struct uffdio_register request = {.range = to_uffdio_range(mappings),
					  .mode = UFFDIO_REGISTER_MODE_WP};

	return !ioctl(descriptor, UFFDIO_REGISTER, &request);
}

/*
 * UFFDIO_CONTINUE changes no page of anonymous memory: it gives ENOENT if no userfaultfd has the
 * mapping, and else EINVAL. Linux before 5.13 always gives EINVAL, which only costs the next calls.
 *
 * UFFDIO_UNREGISTER on Linux 6.12 and older would also remove the application's own registration,
 * so UFFDIO_REGISTER, which refuses such a mapping, first proves that this one is ours.
 */
bool mv_userfault_try_unregister(int descriptor, struct mv_range mapping)
{
	struct uffdio_continue query = {.range = to_uffdio_range(mapping),
					.mode = UFFDIO_CONTINUE_MODE_DONTWAKE};
	int error = ioctl(descriptor, UFFDIO_CONTINUE, &query) ? errno : 0;

	if (error == EINVAL && mv_userfault_register(descriptor, mapping))
		ioctl(descriptor, UFFDIO_UNREGISTER, &query.range);
	return error != EAGAIN;
}

/*
 * UFFDIO_ZEROPAGE checks for unread events and that one registered mapping contains the range, and
 * then stops with EEXIST at the first page, which is present because it is pinned. So it changes no
 * page table entry. UFFDIO_WRITEPROTECT would: it splits a huge page, and clears the write bit.
 */
enum mv_confirmation mv_userfault_confirm(int descriptor, struct mv_range pages)
{
	struct uffdio_zeropage request = {.range = to_uffdio_range(pages),
					  .mode = UFFDIO_ZEROPAGE_MODE_DONTWAKE};

	/* A call that fills only some absent pages gives EAGAIN too, with their size. */
	if (!ioctl(descriptor, UFFDIO_ZEROPAGE, &request) || request.zeropage > 0)
		return MV_REPLACED;
	if (errno == EEXIST)
		return MV_CONFIRMED;
	return errno == EAGAIN ? MV_CHANGING : MV_REPLACED;
}
