/* These definitions come before those of libibverbs and softhca, and pass each call on. */
#include "verbs_spy.h"

#include <dlfcn.h>
#include <pthread.h>

#define NEXT(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

static bool is_started;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_mr *mrs[SPY_REGISTRATIONS_MAX];
static struct registration entries[SPY_REGISTRATIONS_MAX];
static struct ibv_qp *_Atomic last_qp;
static _Atomic int connection_count;

/* With several rails, the last QP need not be the one that carries the packets. */
static void select_first_device(void)
{
	struct ibv_device **devices = NEXT(ibv_get_device_list)(NULL);
	const char *first;

	CHECK(devices && *devices);
	first = devices[0]->name;
	for (struct ibv_device **device = devices; *device; device++)
		if (strcmp((*device)->name, first) < 0)
			first = (*device)->name;
	SYSTEM(!setenv("FI_MPIVERBS_RAILS", first, 0));
	NEXT(ibv_free_device_list)(devices);
}

void spy_start(void)
{
	select_first_device();
	is_started = true;
}

/* Returns SPY_REGISTRATIONS_MAX if `mr` is not recorded. */
static size_t find_mr(const struct ibv_mr *mr)
{
	size_t index = 0;

	while (index < COUNT(mrs) && mrs[index] != mr)
		index++;
	return index;
}

static struct ibv_mr *record_mr(struct ibv_mr *mr, unsigned access)
{
	if (!is_started || !mr)
		return mr;
	pthread_mutex_lock(&mutex);
	/* libibverbs implements one of the two calls with the other. */
	if (find_mr(mr) == COUNT(mrs)) {
		size_t index = find_mr(NULL);

		CHECK(index < COUNT(mrs));
		mrs[index] = mr;
		entries[index] = (struct registration){mr->addr, mr->length, mr->rkey, access};
	}
	pthread_mutex_unlock(&mutex);
	return mr;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd * pd, void *addr, size_t length, int access)
{
	return record_mr(NEXT(ibv_reg_mr)(pd, addr, length, access), access);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned access)
{
	return record_mr(NEXT(ibv_reg_mr_iova2)(pd, addr, length, iova, access), access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	if (is_started) {
		pthread_mutex_lock(&mutex);

		size_t index = find_mr(mr);

		if (index < COUNT(mrs)) {
			mrs[index] = NULL;
			entries[index] = (struct registration){};
		}
		pthread_mutex_unlock(&mutex);
	}
	return NEXT(ibv_dereg_mr)(mr);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if (is_started && attr->qp_state == IBV_QPS_RTS) {
		last_qp = qp;
		connection_count++;
	}
	return NEXT(ibv_modify_qp)(qp, attr, attr_mask);
}

void spy_get_registrations(struct registration registrations[SPY_REGISTRATIONS_MAX])
{
	pthread_mutex_lock(&mutex);
	memcpy(registrations, entries, sizeof(entries));
	pthread_mutex_unlock(&mutex);
}

struct ibv_qp *spy_get_last_qp(void)
{
	return last_qp;
}

int spy_count_connections(void)
{
	return connection_count;
}
