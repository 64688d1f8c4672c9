/*
 * Tests of the model. A case does something and says what it saw; that text must equal the case's
 * expected one, and exactly the case's rule must have been broken. Cases with no options of their
 * own use nothing but verbs and rdmacm, and run on soft-RoCE too.
 */
#ifndef SOFTHCA_FIXTURE_H
#define SOFTHCA_FIXTURE_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

struct test {
	const char *name;
	void (*run)(void);
	const char *expected;
	const char *rule;
	const char *on_rxe;  /* what soft-RoCE gives, if that differs */
	const char *options; /* of softhca/run */
};
#define TEST(function, ...) {.name = #function, .run = function, .expected = __VA_ARGS__}
/* Each ends with an empty entry. */
extern const struct test verbs_tests[], cm_tests[], model_tests[];

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
[[noreturn]] void give_up(const char *condition, const char *file, int line);
/* Adds a word to what the case saw. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void say_error(int error);
/* For calls that return -1 or NULL, with errno. */
void say_failure(bool failed);
void control(const char *command);
long count_of(const char *key);
double seconds(void);

#define BUFFER_SIZE (1 << 20)
#define ALL_ACCESS                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

/* How the next ends are made and connected. A case changes it first. */
extern struct shape {
	int rail, cqe;
	bool srq;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr qp;
} shape;

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
	struct ibv_ah_attr address;
	uint32_t number, srq_number;
};
/* The requester and the responder of most cases. */
extern struct end a, b;

/* Everything but the QP. The buffer is full of `fill`. */
void open_end(struct end *end, char fill);
void create_qp(struct end *end);
int enter_state(struct ibv_qp *qp, enum ibv_qp_state state);
void connect_qp(struct ibv_qp *qp, const struct end *peer);
void open_pair(void);
void connect_pair(void);

struct work {
	struct ibv_send_wr wr;
	struct ibv_sge sge[3];
};
/* A signalled request from the start of a's buffer to the start of b's. IDs count from 1. */
struct ibv_send_wr *prepare(struct work *work, enum ibv_wr_opcode opcode, uint32_t length);
int post(struct ibv_send_wr *wr);
void issue(enum ibv_wr_opcode opcode, uint32_t length);
int post_receive(struct end *end, uint32_t length);
struct ibv_wc await(struct end *end);
/* Says ID:OPCODE, or ID:STATUS, for each. */
void say_completions(struct end *end, int count);
void say_state(const struct end *end);
bool is_readable(int descriptor, int milliseconds);
void say_event(struct end *end);

/* Forks onto node 1. Each side may then swap messages with the other, which also makes it wait. */
pid_t fork_peer(void);
void swap(const void *mine, void *theirs, size_t size);

#endif
