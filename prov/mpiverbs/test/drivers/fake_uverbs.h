/*
 * Emulates the kernel's uverbs write() ABI, so that unmodified rdma-core drivers create their
 * queues in this process. No real device is visible, and nothing executes work requests.
 */
#ifndef MV_TEST_DRIVERS_FAKE_UVERBS_H
#define MV_TEST_DRIVERS_FAKE_UVERBS_H

#include <stdint.h>

enum fake_driver {
	FAKE_MLX5,
	FAKE_BNXT_STATIC,   /* bnxt_re before chip generation P7: WQEs of a fixed size */
	FAKE_BNXT_VARIABLE, /* bnxt_re from P7 on */
	FAKE_DRIVER_COUNT,
};

/* What a driver passed to the kernel when it created a QP that has a send queue. */
struct fake_qp {
	uint32_t number;
	uint8_t *send_queue;
	uint8_t *completion_queue;
	uint32_t cqe_count;
	uint64_t user_handle; /* identifies the QP in a CQE */
	/* mlx5 only. */
	uint32_t block_count;
	const uint32_t *doorbell_record;
};

extern struct fake_uverbs {
	enum fake_driver driver; /* of the device that was opened last */
	struct fake_qp last_qp;
	int qp_handle_count; /* created or opened, and not yet destroyed */
} fake_uverbs;

/* Creates a sysfs tree with one device for each driver, and points libibverbs at it. */
void fake_uverbs_create_sysfs(void);
void fake_uverbs_remove_sysfs(void);
const char *fake_uverbs_get_device_name(enum fake_driver driver);

/* fake_rdmacm.c: the reply code in the last rdma_accept or rdma_reject. */
extern int fake_rdmacm_reply_code;

#endif
