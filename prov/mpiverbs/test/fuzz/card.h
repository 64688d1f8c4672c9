/*
 * A made-up card with two ports: card.c takes the place of libibverbs and librdmacm, so nothing
 * leaves the process. It has no peers. The input plays them, through the calls below.
 */
#ifndef MV_TEST_FUZZ_CARD_H
#define MV_TEST_FUZZ_CARD_H

#include <rdma/rdma_cma.h>

#include "input.h"

#define CARD_NAME "card"

/* The first port has 192.0.2.1, and the second 198.51.100.1 on InfiniBand. */
extern const struct mv_rails card_rails;

/* The next `count` send requests may complete. With `fail`, the first does so with an error. */
void card_complete(unsigned count, bool fail);

/* The ID that the input chooses, or NULL. */
struct rdma_cm_id *card_take_id(void);

/* Whether the ID's next event may answer a request, and so carry a reply. */
bool card_is_calling(const struct rdma_cm_id *id);

/*
 * Has rdma_get_cm_event give one of the events that the kernel could give for the ID now, if there
 * is any: on a listener, a request. `data` is the private data of a request or an answer.
 */
void card_raise_event(struct rdma_cm_id *id, const void *data, uint8_t size);

/* Fails unless all that was made has been destroyed. */
void card_require_idle(void);

#endif
