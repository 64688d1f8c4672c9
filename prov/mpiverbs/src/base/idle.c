#include "base/idle.h"

#include <sys/resource.h>

unsigned mv_process_work;

bool mv_idler_should_yield(struct mv_idler *idler)
{
	unsigned before = idler->seen_work;
	struct rusage usage = {};

	idler->seen_work = __atomic_or_fetch(&mv_process_work, 1, __ATOMIC_RELAXED);
	if (idler->seen_work != before)
		return false;
	if (idler->looks++ % MV_IDLE_LOOKS_PER_CHECK)
		return !idler->alone;
	/* A yield that another thread takes up counts here, so each check yields for the next. */
	idler->alone = !getrusage(RUSAGE_THREAD, &usage) && usage.ru_nivcsw == idler->switches;
	idler->switches = usage.ru_nivcsw;
	return true;
}
