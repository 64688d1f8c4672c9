#include "base/prefault.h"

#include <sys/mman.h>
#include <unistd.h>

/* Linux 5.14 has it. Before that the call fails, and the copy takes the faults. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define PAUSE_MAX 127

static char *page_of(char *address)
{
	return address - (uintptr_t)address % (size_t)getpagesize();
}

void mv_prefault_batch(struct mv_prefaulter *prefaulter, char *start, size_t length)
{
	char *first = page_of(start);
	unsigned char resident = 1;

	if (prefaulter->skips) {
		prefaulter->skips--;
		return;
	}
	/* The pages at the ends may be shared with what is in use. */
	mincore(page_of(start + length / 2), 1, &resident);
	if (resident & 1 || madvise(first, (size_t)(start + length - first), MADV_POPULATE_WRITE))
		prefaulter->skips = prefaulter->pause =
			mv_min(2 * prefaulter->pause + 1, PAUSE_MAX);
	else
		prefaulter->pause = 0;
}
