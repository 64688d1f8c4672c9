/*
 * Copy-on-write of pinned pages. Before anonymous pages had an exclusive flag (Linux 5.19), a store
 * to a write-protected page copied it if it was pinned. mprotect to read-only and back therefore
 * moves a buffer off its registered pages, with no userfaultfd event and no trace in the mapping.
 * Only the process's count of page faults shows that it may have happened.
 */
#ifndef MV_MEM_COW_H
#define MV_MEM_COW_H

#include "base/common.h"

/* Whether this kernel has that behaviour. True if it cannot be determined. */
bool mv_kernel_copies_pinned_pages(void);

/* The page faults of all threads of the process so far, in user and kernel mode. */
uint64_t mv_count_page_faults(void);

#endif
