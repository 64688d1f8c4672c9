/* Ranks without privileges, under the limits on locked memory that distributions set. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/traffic.h"

/* Without capabilities, root pins and watches memory as an ordinary user does. */
static void limit_to(rlim_t bytes)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};

	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}))
		skip("the limit on locked memory is below %lu bytes already", bytes);
	SYSTEM(!syscall(SYS_capset, &header, none));
}

/* The region is larger than the limit, too. */
static void eight_mib(void)
{
	limit_to(8 * MIB);

	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct traffic traffic = {endpoint, AT(traffic_region(endpoint)), .peer = !self.rank};
	struct region *large = REGION(endpoint, 16 * MIB, READ_WRITE);
	struct request access = {.peer = !self.rank,
				 .rma = true,
				 .at = large->places[!self.rank],
				 .length = 16 * MIB};

	TRANSFER(endpoint, EXPECTED, .length = 256 * MIB);
	AT(traffic_run(&traffic, 6));
	COMPLETE(POST(endpoint, &access, true));
	COMPLETE(POST(endpoint, &access, false));
	BARRIER(endpoint);
	AT(region_close(large));
	FINISH_WITH(endpoint, traffic.region);
}
TEST("memlock/8-MiB", eight_mib, .extra_deadlines = 5);

/* Buffers that are used again are worth caching, but together they are far past the limit. */
static void eviction(void)
{
	char *buffers[12];

	limit_to(8 * MIB);

	struct endpoint *endpoint = START();

	for (size_t i = 0; i < COUNT(buffers); i++)
		buffers[i] = map_pages(2 * MIB);
	for (size_t i = 0; i < 4 * COUNT(buffers); i++)
		TRANSFER(endpoint, i % 2, .buffer = buffers[i / 2 % COUNT(buffers)],
			 .length = 2 * MIB, .id = i);
	/* The cache must make room for a new endpoint's buffers. */
	AT(sibling_close(sibling_open(endpoint, &(struct options){})));
	FINISH(endpoint);
}
TEST("memlock/eviction", eviction, .verbs = true, .extra_deadlines = 1);

/* The endpoint opens, as a job on one node pins nothing. Two tries to send give one line. */
static void too_low(void)
{
	if (self.rank == 0)
		limit_to(64 * KIB);
	SYSTEM(!unsetenv("FI_LOG_LEVEL"));
	capture_start();

	struct endpoint *endpoint = START();

	if (self.rank == 0) {
		struct operation *send =
			operation_create(endpoint, REQUEST(.peer = 1, .length = 8), true);

		for (int tries = 0; tries < 2; tries++)
			EQUAL(AT(operation_offer(send)), -FI_ENOMEM);
	}
	FINISH(endpoint);

	const char *text = capture_stop();

	if (self.rank != 0)
		return;
	CONTAINS(text, "64 KiB");
	CONTAINS(text, "need");
	CONTAINS(text, "ulimit -l");
	EQUAL(count_lines(text, "mpiverbs"), 1);
}
TEST("memlock/64-KiB", too_low, .verbs = true);
