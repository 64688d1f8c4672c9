/* Introduces endpoints to each other, and polls them. */
#include "endpoint.h"

#define POLLS_BEFORE_NAP 32
#define POLLS_BEFORE_DROWSY_NAP 4
/* Well within the provider's tick, so that the rank still counts as polling. */
#define DROWSY_NAP_MAX_US 400

void endpoint_swap_names(struct endpoint *endpoint)
{
	gather(&endpoint->name, endpoint->names, sizeof(struct name), NULL, NULL);
}

fi_addr_t endpoint_insert_name(struct endpoint *endpoint, const struct name *name)
{
	fi_addr_t address = FI_ADDR_NOTAVAIL;

	EQUAL(fi_av_insert(endpoint->av, name, 1, &address, 0, NULL), 1);
	CHECK(address != FI_ADDR_NOTAVAIL);
	return address;
}

void endpoint_insert(struct endpoint *endpoint, int rank)
{
	endpoint->addresses[rank] = endpoint_insert_name(endpoint, &endpoint->names[rank]);
}

void endpoint_reinsert(struct endpoint *endpoint, int rank)
{
	OK(fi_av_remove(endpoint->av, &endpoint->addresses[rank], 1, 0));
	endpoint_insert(endpoint, rank);
}

struct endpoint *endpoint_join(struct endpoint *endpoint)
{
	endpoint_swap_names(endpoint);
	for (int rank = 0; rank < self.ranks; rank++)
		endpoint_insert(endpoint, rank);
	QUIET_BARRIER();
	return endpoint;
}

void endpoint_finish(struct endpoint *endpoint)
{
	barrier(endpoint);
	progress(endpoint);
	endpoint_close(endpoint);
}

static void read_error(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = {};
	ssize_t count = fi_cq_readerr(cq, &entry, 0);
	char text[1024];

	/* Another thread may have taken it. */
	if (count == -FI_EAGAIN)
		return;
	EQUAL(count, 1);
	CHECK(entry.err > 0);
	operation_complete(
		&entry, FI_ADDR_NOTAVAIL,
		fi_cq_strerror(cq, entry.prov_errno, entry.err_data, text, sizeof(text)));
}

static bool read_cq(const struct endpoint *endpoint, struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entries[16];
	fi_addr_t sources[COUNT(entries)];
	bool sourced = cq == endpoint->rx_cq && (endpoint->info->caps & FI_SOURCE);

	if (endpoint->only_cq && cq != endpoint->only_cq)
		return false;

	ssize_t count = sourced ? fi_cq_readfrom(cq, entries, COUNT(entries), sources)
				: fi_cq_read(cq, entries, COUNT(entries));

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL)
		read_error(cq);
	else if (count <= 0)
		FAIL("reading a completion queue gave %zd: %s", count, fi_strerror(-count));
	for (ssize_t i = 0; i < count; i++) {
		fi_addr_t source = sourced ? sources[i] : FI_ADDR_NOTAVAIL;
		struct fi_cq_err_entry entry = {};

		/* An error entry starts with the fields of a tagged one. */
		memcpy(&entry, &entries[i], sizeof(entries[i]));
		if ((entry.flags & FI_REMOTE_WRITE) && endpoint->on_remote_write)
			endpoint->on_remote_write(&entry, source);
		else
			operation_complete(&entry, source, NULL);
	}
	return true;
}

void progress(struct endpoint *endpoint)
{
	static thread_local unsigned empty_polls;
	bool sent = read_cq(endpoint, endpoint->tx_cq);
	bool received = read_cq(endpoint, endpoint->rx_cq);

	empty_polls = sent || received ? 0 : empty_polls + 1;
	/* A yield would cost a whole time slice on a busy machine. */
	if (endpoint->drowsy &&
	    empty_polls % POLLS_BEFORE_DROWSY_NAP == POLLS_BEFORE_DROWSY_NAP - 1)
		sleep_us(empty_polls < DROWSY_NAP_MAX_US / 8 ? 8 * empty_polls : DROWSY_NAP_MAX_US);
	else if (empty_polls % POLLS_BEFORE_NAP == POLLS_BEFORE_NAP - 1)
		sleep_us(1);
}

void progress_for(struct endpoint *endpoint, uint64_t microseconds)
{
	for (uint64_t end = now_us() + microseconds; now_us() < end;)
		progress(endpoint);
}

void counter_await(struct endpoint *endpoint, struct fid_cntr *counter, uint64_t value)
{
	while (fi_cntr_read(counter) < value)
		progress(endpoint);
	EQUAL(fi_cntr_read(counter), value);
}

void progress_idly(void *endpoint)
{
	progress(endpoint);
}

void barrier(struct endpoint *endpoint)
{
	gather(NULL, NULL, 0, progress_idly, endpoint);
}

size_t protocol_size(const struct endpoint *endpoint, size_t index)
{
	size_t inject = endpoint->info->tx_attr->inject_size;
	const size_t sizes[PROTOCOL_SIZES] = {
		0,
		8,
		inject,
		inject + 1,
		8 * KIB,
		8 * KIB + 1,
		16 * KIB,
		16 * KIB + 1,
		64 * KIB,
		64 * KIB + 1,
		RENDEZVOUS_SIZE,
		ZERO_COPY_SIZE,
	};

	return sizes[index];
}
