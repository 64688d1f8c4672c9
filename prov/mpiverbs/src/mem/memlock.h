/* How much memory the kernel lets this process pin. */
#ifndef MV_MEM_MEMLOCK_H
#define MV_MEM_MEMLOCK_H

#include "base/common.h"

/* What the buffers of one rail need at the least. */
#define MV_MEMLOCK_NEED_KIB 1024

/* In bytes; SIZE_MAX for no limit. */
size_t mv_memlock_limit(void);

#endif
