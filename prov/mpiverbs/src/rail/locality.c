/*
 * The distance to a port is the number of CPUs in the smallest part of the machine that holds
 * both the process and the port. That needs no order among packages, groups and NUMA nodes. CPUs
 * are compared as sets, and counted off in logical order.
 */
#include "rail/locality.h"

#include <stdlib.h>

#include <hwloc.h>

#include "base/log.h"

/* Caches, cores and most devices cost the most to discover, and say nothing about ports. */
static void trim_discovery(hwloc_topology_t topology)
{
	hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
	hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_NONE);
	hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE,
				       HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
	/* The first moves the thread to each CPU in turn, and the second only adds names. */
	hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
	hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "pci");
	/* A port keeps its place when the job's cpuset leaves out the CPUs beside it. */
	hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
}

/* The rank among the job's processes on this node, as the launcher gives it. */
static unsigned local_rank(void)
{
	/* Slurm comes last: under mpirun its variable numbers the daemons. */
	static const char *const variables[] = {
		"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID",
		"FLUX_TASK_LOCAL_ID",	      "SLURM_LOCALID",
	};

	for (size_t i = 0; i < MV_COUNT(variables); i++) {
		const char *value = getenv(variables[i]);

		if (value)
			return strtoul(value, NULL, 10);
	}
	return 0;
}

static hwloc_obj_t common_part(hwloc_topology_t topology, hwloc_obj_t home,
			       const struct mv_pci *pci)
{
	hwloc_obj_t part = NULL;

	if (pci->known)
		part = hwloc_get_pcidev_by_busid(topology, pci->domain, pci->bus, pci->device,
						 pci->function);
	if (!part)
		return NULL;
	part = hwloc_get_non_io_ancestor_obj(topology, part);
	while (part->parent && !hwloc_bitmap_isincluded(home->cpuset, part->cpuset))
		part = part->parent;
	return part;
}

/*
 * A process that has a slice of `home` to itself counts the slices before it. One that fills
 * `home`, or is unbound, shares its CPUs with others, and only the launcher can tell them apart.
 */
static unsigned find_turn(hwloc_topology_t topology, hwloc_obj_t home, hwloc_const_cpuset_t binding)
{
	hwloc_obj_t first =
		hwloc_get_next_obj_covering_cpuset_by_type(topology, binding, HWLOC_OBJ_PU, NULL);
	hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(topology);
	bool fills = home->type != HWLOC_OBJ_PU && hwloc_bitmap_isincluded(home->cpuset, binding);

	if (!first || fills || hwloc_bitmap_isincluded(allowed, binding))
		return local_rank();
	return first->logical_index / hwloc_bitmap_weight(binding);
}

static unsigned measure(hwloc_topology_t topology, hwloc_cpuset_t binding,
			struct mv_survey_port *const *ports, unsigned count)
{
	hwloc_obj_t root = hwloc_get_root_obj(topology), home;

	if (hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_PROCESS) ||
	    hwloc_bitmap_and(binding, binding, root->cpuset))
		return 0;
	home = hwloc_get_obj_covering_cpuset(topology, binding);
	if (!home)
		return 0;
	for (unsigned i = 0; i < count; i++) {
		hwloc_obj_t part = common_part(topology, home, &ports[i]->rail.pci);

		if (part)
			ports[i]->distance = hwloc_bitmap_weight(part->cpuset);
	}
	return find_turn(topology, home, binding);
}

unsigned mv_locality_measure(struct mv_survey_port *const *ports, unsigned count)
{
	hwloc_cpuset_t binding = hwloc_bitmap_alloc();
	hwloc_topology_t topology;
	unsigned turn = 0;

	if (binding && !hwloc_topology_init(&topology)) {
		trim_discovery(topology);
		if (hwloc_topology_load(topology))
			mv_info("hwloc cannot load the topology, so ports keep their listed order");
		else
			turn = measure(topology, binding, ports, count);
		hwloc_topology_destroy(topology);
	}
	hwloc_bitmap_free(binding);
	return turn;
}
