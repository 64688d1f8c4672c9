/* Lengths around 2 GiB and 4 GiB, where 32-bit lengths and a port's message limit give out. */
#include <sys/mman.h>

#include "harness/endpoint.h"

#define GIB (KIB * MIB)
#define ROOM (4 * GIB + 64)

/* Rank 0 sends, writes and reads. Each has one buffer, which on rank 1 is also the region. */
static void move(struct endpoint *endpoint, char *buffer, struct place at, size_t length)
{
	struct request message = {
		.peer = !self.rank, .buffer = buffer, .length = length, .id = length};
	struct request access = {.peer = 1,
				 .buffer = buffer,
				 .length = length,
				 .id = ~length,
				 .rma = true,
				 .at = at};

	note("%zu bytes", length);
	poison_fill(buffer + length, ROOM - 4 * GIB - 1);
	COMPLETE(POST(endpoint, &message, self.rank == 0));
	QUIET_BARRIER();
	if (self.rank == 0) {
		COMPLETE(POST(endpoint, &access, true));
		COMPLETE(POST(endpoint, &access, false));
	}
	BARRIER(endpoint);
	pattern_check(buffer, length, access.id, 0);
	poison_check(buffer + length, ROOM - 4 * GIB - 1);
}

static void huge(void)
{
	static const size_t lengths[] = {2 * GIB - 1, 2 * GIB, 2 * GIB + 1,
					 4 * GIB - 1, 4 * GIB, 4 * GIB + 1};

	if ((size_t)memory_available_kib() * KIB < 10 * GIB)
		skip("it needs 10 GiB of free memory");

	struct endpoint *endpoint = START(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE);
	char *buffer = map_pages(ROOM);
	struct place places[2];
	struct fid_mr *mr;

	/* Only a saving of time: the test is the same on small pages. */
	madvise(buffer, ROOM, MADV_HUGEPAGE);

	struct place mine =
		AT(memory_register(endpoint, buffer, self.rank ? ROOM : 0, READ_WRITE, &mr));

	gather(&mine, places, sizeof(mine), NULL, NULL);
	for (size_t i = 0; i < COUNT(lengths); i++)
		move(endpoint, buffer, places[1], lengths[i]);
	BARRIER(endpoint);
	OK(fi_close(&mr->fid));
	FINISH(endpoint);
}
TEST("huge", huge, .extra_deadlines = 30, .full = true);
