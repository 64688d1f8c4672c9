/* What a connected rank pins for itself. Its long buffers, which may be cached, are left out. */
#include "harness/endpoint.h"

static void pinned(void)
{
	struct endpoint *endpoint = START();

	for (int round = 0; round < 20; round++)
		ALL_TO_ALL(endpoint, round % 2 ? 8 : 8 * KIB);

	long kib = process_status("VmPin");

	if (kib > 4096)
		FAIL("VmPin is %ld KiB, over 4096", kib);
	BARRIER(endpoint);
	if (kib == 0)
		skip("nothing is pinned without a kernel RDMA device");
	FINISH(endpoint);
}
TEST("pinned-memory", pinned);
