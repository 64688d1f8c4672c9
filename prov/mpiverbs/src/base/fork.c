#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

/* The kernel's default ceiling on descriptors. The map is untouched memory until it is used. */
#define DESCRIPTORS_MAX (1 << 20)
#define WORD_BITS 64

/* A bitmap, because the child can read it whatever the parent's other threads were doing. */
static uint64_t claimed[DESCRIPTORS_MAX / WORD_BITS];
static unsigned generation;

static void in_child(void)
{
	generation++;
	for (size_t word = 0; word < MV_COUNT(claimed); word++)
		for (; claimed[word]; claimed[word] &= claimed[word] - 1)
			close((int)(word * WORD_BITS) + __builtin_ctzll(claimed[word]));
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

unsigned mv_fork_generation(void)
{
	return generation;
}

static uint64_t bit_of(int descriptor)
{
	return UINT64_C(1) << (descriptor % WORD_BITS);
}

int mv_fork_claim(int descriptor)
{
	if (descriptor >= 0 && descriptor < DESCRIPTORS_MAX)
		__atomic_fetch_or(&claimed[descriptor / WORD_BITS], bit_of(descriptor),
				  __ATOMIC_RELAXED);
	return descriptor;
}

void mv_fork_release(int descriptor)
{
	if (descriptor >= 0 && descriptor < DESCRIPTORS_MAX)
		__atomic_fetch_and(&claimed[descriptor / WORD_BITS], ~bit_of(descriptor),
				   __ATOMIC_RELAXED);
}

void mv_fork_close(int descriptor)
{
	if (descriptor < 0)
		return;
	mv_fork_release(descriptor);
	close(descriptor);
}
