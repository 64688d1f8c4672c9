/* The device's side of a send queue: decodes the drivers' WQEs, and writes CQEs for them. */
#ifndef MV_TEST_DRIVERS_SEND_QUEUE_H
#define MV_TEST_DRIVERS_SEND_QUEUE_H

#include "fake_uverbs.h"

struct send_queue {
	struct fake_qp qp;
	bool is_xrc;
	uint32_t position; /* of the next WQE: in blocks for mlx5, in bytes for bnxt_re */
	uint32_t wqe_count, cqe_count, wrap_count;
};

/* Asserts that the next WQE is a send of `length` bytes, and completes it if it is signalled. */
void send_queue_consume(struct send_queue *queue, uint32_t length);

#endif
