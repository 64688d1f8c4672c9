#include "mem/timer.h"

#include <sys/timerfd.h>

#include "base/fork.h"

int mv_timer_open(void)
{
	return mv_fork_claim(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
}

void mv_timer_arm(int descriptor, uint64_t delay)
{
	timerfd_settime(descriptor, 0, &(struct itimerspec){.it_value = mv_timespec(delay)}, NULL);
}

void mv_timer_disarm(int descriptor)
{
	timerfd_settime(descriptor, 0, &(struct itimerspec){}, NULL);
}
