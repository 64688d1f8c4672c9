/* Makes one of the provider's allocations fail, and finds those that it never frees. */
#ifndef HARNESS_ALLOCATOR_H
#define HARNESS_ALLOCATOR_H

#include "test.h"

/* From now on, the `nth` fails, counting from 1. The provider must have been loaded. */
void allocator_arm(long nth);

/* Whether that allocation came. `leaks` is how many blocks given out since are not yet freed. */
bool allocator_disarm(long *leaks);

#endif
