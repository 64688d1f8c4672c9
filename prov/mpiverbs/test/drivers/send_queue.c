#include "send_queue.h"

#include <infiniband/mlx5dv.h>

#include "../unit.h"

#define BNXT_SLOT_SIZE 16
#define BNXT_STATIC_WQE_SIZE 128
#define BNXT_WQE_SIZE_MAX 256
#define BNXT_OPCODE_SEND 0
#define BNXT_FLAG_SIGNALED 1

/* The first slot of a WQE. */
struct bnxt_wqe {
	uint8_t opcode, flags, slot_count, reserved;
	uint32_t immediate, length;
};

struct bnxt_cqe {
	uint64_t qp_handle;
	uint32_t consumer_index, reserved[3], phase, extra;
};

static void complete_mlx5(struct send_queue *queue)
{
	struct mlx5_cqe64 *entries = (void *)queue->qp.completion_queue;
	uint32_t index = queue->cqe_count++;

	entries[index % queue->qp.cqe_count] = (struct mlx5_cqe64){
		.srqn_uidx = htobe32(queue->qp.user_handle),
		.sop_drop_qpn = htobe32(MLX5_OPCODE_SEND << 24 | queue->qp.number),
		.wqe_counter = htobe16(queue->position),
		.op_own = MLX5_CQE_REQ << 4 | index / queue->qp.cqe_count % 2};
}

static void consume_mlx5(struct send_queue *queue, uint32_t length)
{
	uint32_t index = queue->position % queue->qp.block_count;
	const struct mlx5_wqe_ctrl_seg *control =
		(void *)(queue->qp.send_queue + (size_t)index * MLX5_SEND_WQE_BB);
	const struct mlx5_wqe_data_seg *data = (const void *)(control + 1 + queue->is_xrc);
	uint32_t size = (be32toh(control->qpn_ds) & 0x3f) * sizeof(*data);
	uint32_t block_count = mv_round_up(size, MLX5_SEND_WQE_BB) / MLX5_SEND_WQE_BB;
	uint16_t doorbell = be32toh(queue->qp.doorbell_record[MLX5_SND_DBR]);

	assert_int_equal(be32toh(control->opmod_idx_opcode),
			 (uint16_t)queue->position << 8 | MLX5_OPCODE_SEND);
	assert_int_equal(be32toh(data->byte_count) & ~MLX5_INLINE_SEG, length);
	assert_in_range((uint16_t)(doorbell - queue->position), block_count, queue->qp.block_count);
	if (control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE)
		complete_mlx5(queue);
	queue->position += block_count;
	queue->wrap_count = queue->position / queue->qp.block_count;
}

static const struct bnxt_wqe *get_bnxt_wqe(const struct send_queue *queue)
{
	return (const void *)(queue->qp.send_queue + queue->position);
}

/* The driver does not pass the queue's size, so a wrap shows as a WQE near the queue's start. */
static const struct bnxt_wqe *find_bnxt_wqe(struct send_queue *queue, uint32_t length)
{
	if (get_bnxt_wqe(queue)->length == length)
		return get_bnxt_wqe(queue);
	queue->wrap_count++;
	for (queue->position = 0; queue->position < BNXT_WQE_SIZE_MAX;
	     queue->position += BNXT_SLOT_SIZE)
		if (get_bnxt_wqe(queue)->length == length)
			return get_bnxt_wqe(queue);
	fail_msg("request %u, of %u bytes, is not in the send queue", queue->wqe_count, length);
	abort();
}

static void consume_bnxt(struct send_queue *queue, uint32_t length)
{
	const struct bnxt_wqe *wqe = find_bnxt_wqe(queue, length);
	struct bnxt_cqe *entries = (void *)queue->qp.completion_queue;

	assert_int_equal(wqe->opcode, BNXT_OPCODE_SEND);
	queue->position += fake_uverbs.driver == FAKE_BNXT_STATIC
				   ? BNXT_STATIC_WQE_SIZE
				   : wqe->slot_count * BNXT_SLOT_SIZE;
	if (!(wqe->flags & BNXT_FLAG_SIGNALED))
		return;
	assert_true(queue->cqe_count < queue->qp.cqe_count);
	entries[queue->cqe_count++] =
		(struct bnxt_cqe){queue->qp.user_handle, queue->wqe_count, .phase = 1};
}

void send_queue_consume(struct send_queue *queue, uint32_t length)
{
	queue->wqe_count++;
	if (fake_uverbs.driver == FAKE_MLX5)
		consume_mlx5(queue, length);
	else
		consume_bnxt(queue, length);
}
