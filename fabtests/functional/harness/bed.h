/* What a test can do to the network under it, and learn from it. */
#ifndef HARNESS_BED_H
#define HARNESS_BED_H

#include "test.h"

/* From --rail-command, or NULL. Only the processes of the hub's node have it. */
extern const char *bed_rail_command;

bool bed_is_model(void);

/* Cuts or restores a rail of rank 0's node, or skips the test. Only rank 0 may call it. */
void rail_set(int rail, bool up);
void rails_set(bool up); /* all of them */

/* What this process has pinned. On softhca: what its node has registered. */
long pinned_kib(void);

/* The rest is softhca's. Elsewhere faults do nothing, and counts are 0. */

/* Puts this rank on a node, before its first libfabric call. Skips the test if there is none. */
void model_place(int node);

/* Faults as docs/softhca.md gives them. */
void model_fault(const char *format, ...) PRINTF(1, 2);

/* Ends all faults that tests cause. */
void model_calm(void);

/* A count of this rank's node, such as "qps". */
long node_count(const char *name);

#endif
