#include "mem/cow.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

/* From this release on there is no need for the probe, whose vmsplice some containers deny. */
#define FIRST_UNAFFECTED_RELEASE "6.1"

/* The pipe holds a reference to the page, as a registration would, and reads the same page. */
static bool is_page_reused(char *page, size_t page_size, const int pipe_ends[2])
{
	struct iovec first_byte = {page, 1};
	char value = 0;

	*(volatile char *)page = 1;
	if (vmsplice(pipe_ends[1], &first_byte, 1, 0) != 1 ||
	    mprotect(page, page_size, PROT_READ) ||
	    mprotect(page, page_size, PROT_READ | PROT_WRITE))
		return false;
	*(volatile char *)page = 2;
	return read(pipe_ends[0], &value, 1) == 1 && value == 2;
}

/* Vendors backport the exclusive flag, so an older release number decides nothing. */
static bool probe_page_reuse(void)
{
	size_t page_size = sysconf(_SC_PAGESIZE);
	char *page =
		mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int pipe_ends[2];
	bool reused = false;

	if (page == MAP_FAILED)
		return false;
	if (!pipe2(pipe_ends, O_CLOEXEC | O_NONBLOCK)) {
		reused = is_page_reused(page, page_size, pipe_ends);
		close(pipe_ends[0]);
		close(pipe_ends[1]);
	}
	munmap(page, page_size);
	return reused;
}

bool mv_kernel_copies_pinned_pages(void)
{
	struct utsname system = {};

	uname(&system);
	return strverscmp(system.release, FIRST_UNAFFECTED_RELEASE) < 0 && !probe_page_reuse();
}

uint64_t mv_count_page_faults(void)
{
	struct rusage usage = {};

	getrusage(RUSAGE_SELF, &usage);
	return (uint64_t)usage.ru_minflt + usage.ru_majflt;
}
