/* Records the verbs objects that the provider creates in this rank, for tests that use them
 * directly. */
#ifndef HARNESS_VERBS_SPY_H
#define HARNESS_VERBS_SPY_H

#include <infiniband/verbs.h>

#include "test.h"

#define SPY_REGISTRATIONS_MAX 64

struct registration {
	char *address; /* NULL: the entry is unused */
	size_t length;
	uint32_t rkey;
	unsigned access;
};

/* Call it before the first endpoint is opened. It leaves the provider one device. */
void spy_start(void);

void spy_get_registrations(struct registration registrations[SPY_REGISTRATIONS_MAX]);

/* The QP that last reached RTS, and how many have. */
struct ibv_qp *spy_get_last_qp(void);
int spy_count_connections(void);

#endif
