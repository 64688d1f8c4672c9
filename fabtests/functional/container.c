/* Shared memory under the limits that containers set. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "harness/endpoint.h"

#define LONGEST (6 * MIB)

/* Ranks are forks of one process, so each has these at the same address, with its own contents. */
static char outgoing[LONGEST], incoming[LONGEST];

/* For every thread of the process, the provider's too. */
static void deny_cross_memory_attach(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = {COUNT(rules), rules};
	struct iovec byte = {incoming, 1};

	SYSTEM(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter))
		skip("no seccomp filter: %s", strerror(errno));
	CHECK(process_vm_readv(getpid(), &byte, 1, &byte, 1, 0) < 0 && errno == EPERM);
}

static void long_exchanges(struct endpoint *endpoint)
{
	static const size_t lengths[] = {RENDEZVOUS_SIZE, ZERO_COPY_SIZE, LONGEST};
	static uint64_t id;

	for (size_t i = 0; i < 3 * COUNT(lengths); i++, id += 2) {
		size_t length = lengths[i / 3];

		note("%zu bytes", length);

		struct operation *send = POST_SEND(endpoint, .peer = !self.rank, .buffer = outgoing,
						   .length = length, .id = id + self.rank);

		RECEIVE(endpoint, .peer = !self.rank, .buffer = incoming, .length = length,
			.id = id + !self.rank);
		COMPLETE(send);
	}
}

static void exchange_all(void)
{
	struct endpoint *endpoint = START();

	EXERCISE(endpoint);
	long_exchanges(endpoint);
	FINISH(endpoint);
}

/* The variant is the number of ranks that are denied. */
static void denied(void)
{
	if (self.rank < self.variant)
		deny_cross_memory_attach();
	exchange_all();
}
TEST("container/attach-denied", denied, .variant = 2, .shared_memory = true);
TEST("container/attach-denied-one-way", denied, .variant = 1, .shared_memory = true);

static void denied_later(void)
{
	struct endpoint *endpoint = START();

	for (int rank = 0; rank < 2; rank++) {
		long_exchanges(endpoint);
		if (self.rank == rank)
			deny_cross_memory_attach();
	}
	long_exchanges(endpoint);
	FINISH(endpoint);
}
TEST("container/attach-denied-later", denied_later, .shared_memory = true);

/* A rank that trusted its peer's pid would read its own memory. */
static void equal_pids(void)
{
	EQUAL(getpid(), 1);
	exchange_all();
}
TEST("container/equal-pids", equal_pids, .shared_memory = true, .pid_namespaces = true);

static void tiny_dev_shm(void)
{
	mount_private("/dev/shm", "size=4k");
	exchange_all();
}
TEST("container/tiny-dev-shm", tiny_dev_shm, .shared_memory = true);
