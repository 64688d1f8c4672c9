/*
 * Memory regions. One that peers may reach is a window.
 * Local buffers need no registration, so any other region holds nothing.
 */
#ifndef MV_API_MR_H
#define MV_API_MR_H

#include <rdma/fi_domain.h>

extern struct fi_ops_mr mv_mr_ops;

int mv_mr_map_raw(struct fi_mr_map_raw *map);

#endif
