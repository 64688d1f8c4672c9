/* Counts of the provider's instructions, by single steps. Unlike times, they ignore load. */
#ifndef HARNESS_INSTRUCTIONS_H
#define HARNESS_INSTRUCTIONS_H

#include "test.h"

/* The addresses of the provider's library, which must have been loaded. */
struct span {
	uintptr_t start, end;
};

struct span provider_span(void);

/* Timers only add to a count. Runs `work` this many times, and gives the least of the calling
 * thread's counts. */
#define INSTRUCTION_SAMPLES 7
long provider_instructions(void (*work)(void *), void *argument);

#endif
