#include "link/verbs/pool.h"

#include <stdlib.h>

#define BUDGET (3 * MV_MIB / 2)
#define SLAB_PACKETS_MIN 16
#define SLAB_SIZE_MIN (16 * MV_KIB)

void mv_packet_pool_init(struct mv_packet_pool *pool, const struct mv_nics *nics)
{
	*pool = (struct mv_packet_pool){
		.classes = {{.size = MV_PACKET_SMALL},
			    {.size = MV_PACKET_MEDIUM},
			    {.size = MV_PACKET_MAX}},
		.budget = mv_min(BUDGET, nics->memlock / 4),
		.ceiling = nics->memlock / 2,
	};
}

static void destroy(struct mv_slab *slab)
{
	for (size_t i = 0; i < MV_COUNT(slab->mr); i++)
		if (slab->mr[i])
			ibv_dereg_mr(slab->mr[i]);
	mv_pages_unmap(slab->pages, slab->size);
	free(slab);
}

void mv_packet_pool_fini(struct mv_packet_pool *pool)
{
	while (pool->slabs) {
		struct mv_slab *slab = pool->slabs;

		pool->slabs = slab->next;
		destroy(slab);
	}
}

bool mv_packet_pool_grow(struct mv_packet_pool *pool, struct mv_packet_class *class,
			 struct mv_pd *pd)
{
	size_t count = mv_max(SLAB_PACKETS_MIN, SLAB_SIZE_MIN / class->size);
	struct mv_slab *slab = calloc(1, sizeof(*slab) + count * sizeof(*slab->packets));

	if (!slab)
		return false;
	slab->size = count * class->size;
	slab->pages = mv_pages_map(slab->size);
	slab->packets->slab = slab;
	if (!slab->pages || !mv_packet_mr(slab->packets, pd)) {
		destroy(slab);
		return false;
	}
	for (size_t i = 0; i < count; i++) {
		slab->packets[i] = (struct mv_packet){
			.header = (void *)((char *)slab->pages + i * class->size),
			.class = class,
			.slab = slab,
			.holders = 1,
		};
		mv_packet_release(&slab->packets[i]);
	}
	slab->next = pool->slabs;
	pool->slabs = slab;
	pool->size += slab->size;
	class->slabs++;
	return true;
}
