/*
 * What a forked child must not keep. A child that held our descriptors would keep its parent's
 * connections alive after the parent's death, and one that cleaned up would close them.
 */
#ifndef MV_BASE_FORK_H
#define MV_BASE_FORK_H

#include "base/common.h"

/* Changes in a forked child: an object made under another value is the parent's. */
unsigned mv_fork_generation(void);

/* Has the descriptor closed in forked children. Returns it; a negative one is passed through. */
int mv_fork_claim(int descriptor);

/* Undoes the claim, before a library closes the descriptor. */
void mv_fork_release(int descriptor);

/* Undoes the claim and closes. A negative descriptor is ignored. */
void mv_fork_close(int descriptor);

#endif
