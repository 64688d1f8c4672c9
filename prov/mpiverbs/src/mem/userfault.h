/*
 * The userfaultfd operations of the unmap monitor. Mappings are registered in write-protect mode
 * and no page is ever protected, so the descriptor delivers events and intercepts no page fault.
 */
#ifndef MV_MEM_USERFAULT_H
#define MV_MEM_USERFAULT_H

#include "mem/ranges.h"

enum mv_confirmation {
	MV_CONFIRMED, /* no event is unread, and the pages are in one registered mapping */
	MV_CHANGING,  /* some registered page is changing, and its event may be unread */
	MV_REPLACED,  /* the pages are not in one registered mapping, or the first was absent */
};

/* A non-blocking descriptor that forked children close, or a negative errno. */
int mv_userfault_open(void);

/* Fails if another userfaultfd has any part of `mappings`. */
bool mv_userfault_register(int descriptor, struct mv_range mappings);

/*
 * Unregisters a private anonymous mapping if `descriptor` has it, and else leaves it alone. False
 * if an unread event prevented the attempt.
 */
bool mv_userfault_try_unregister(int descriptor, struct mv_range mapping);

/* For pages that were pinned while their mapping was registered. */
enum mv_confirmation mv_userfault_confirm(int descriptor, struct mv_range pages);

#endif
