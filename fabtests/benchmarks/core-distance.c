/*
 * Prints the nanoseconds that a cache line takes from the first CPU to the second and back.
 *
 * A hypervisor may move two virtual CPUs between cores that share a cache and cores that do not.
 * That changes shared-memory timings severalfold, so the benchmark asks before and after each job.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"

#define BATCHES 16
#define TRIPS 200

static atomic_uint turn;

static void take_turn(unsigned number)
{
	while (atomic_load_explicit(&turn, memory_order_acquire) != number)
		;
	atomic_store_explicit(&turn, number + 1, memory_order_release);
}

static void *echo(void *)
{
	for (unsigned trip = 0; trip < BATCHES * TRIPS; trip++)
		take_turn(2 * trip + 1);
	return NULL;
}

/* Binds this thread, and those that it starts, to the allowed CPU of that rank. */
static bool bind_to(const cpu_set_t *allowed, int rank)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, allowed) && rank-- == 0)
			CPU_SET(cpu, &one);
	return !sched_setaffinity(0, sizeof(one), &one);
}

int main(void)
{
	uint64_t best = MV_NEVER;
	cpu_set_t allowed;
	pthread_t other;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) || !bind_to(&allowed, 1) ||
	    pthread_create(&other, NULL, echo, NULL) || !bind_to(&allowed, 0)) {
		fputs("core-distance: cannot run a thread on each of two CPUs\n", stderr);
		return EXIT_FAILURE;
	}
	for (unsigned batch = 0; batch < BATCHES; batch++) {
		uint64_t start = mv_now();

		for (unsigned trip = batch * TRIPS; trip < (batch + 1) * TRIPS; trip++)
			take_turn(2 * trip);
		best = mv_min(best, mv_now() - start);
	}
	printf("%.0f\n", (double)best / TRIPS);
	return pthread_join(other, NULL) ? EXIT_FAILURE : EXIT_SUCCESS;
}
