/* A one-shot timerfd, through which one thread defers work to another that polls it. */
#ifndef MV_MEM_TIMER_H
#define MV_MEM_TIMER_H

#include "base/common.h"

/* A descriptor that forked children close, or -1 with errno. Close it with mv_fork_close. */
int mv_timer_open(void);

/* Makes the descriptor readable `delay` nanoseconds from now, and until the timer is disarmed. */
void mv_timer_arm(int descriptor, uint64_t delay);
void mv_timer_disarm(int descriptor);

#endif
