/*
 * When a thread that polls in vain should yield. Where ranks outnumber cores, the one that must
 * answer may be waiting for this core, and MPICH would spin to the end of its time slice.
 */
#ifndef MV_BASE_IDLE_H
#define MV_BASE_IDLE_H

#include "base/common.h"

#define MV_IDLE_LOOKS_PER_CHECK 16

/* Starts as zeros. */
struct mv_idler {
	unsigned seen_work, looks;
	long switches; /* the thread's involuntary ones, at the last check */
	bool alone;    /* there were none between the last two checks */
};

/* Odd once it has been looked at. Work in any engine then moves it on, so it is seldom written. */
extern unsigned mv_process_work __attribute__((visibility("hidden")));

MV_INLINE void mv_idle_note_work(void)
{
	if (mv_unlikely(__atomic_load_n(&mv_process_work, __ATOMIC_RELAXED) & 1))
		__atomic_fetch_add(&mv_process_work, 1, __ATOMIC_RELAXED);
}

/* No if the process has had work since the last look, and mostly no if nobody wants the core. */
bool mv_idler_should_yield(struct mv_idler *idler);

#endif
