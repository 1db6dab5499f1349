#include "numa/topology.h"

#include <hwloc.h>
#include <omp.h>

#include "engine/base/memory.h"

// With OMP_PROC_BIND set, OpenMP binds the main thread to one place before main() begins. Its
// places then hold the mask that the process started with.
static void add_openmp_places(hwloc_cpuset_t allowed) {
    for (int place = 0; place < omp_get_num_places(); place++) {
        const int count = omp_get_place_num_procs(place);
        int *cpus = mem_alloc(count, sizeof *cpus);
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++)
            hwloc_bitmap_set(allowed, cpus[i]);
        free(cpus);
    }
}

static void list_cores(hwloc_topology_t machine, Topology *topology) {
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (hwloc_get_cpubind(machine, allowed, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_fill(allowed);
    add_openmp_places(allowed);
    hwloc_bitmap_and(allowed, allowed, hwloc_topology_get_allowed_cpuset(machine));
    topology->cpu_count = hwloc_bitmap_weight(allowed);

    for (hwloc_obj_t node = NULL;
         (node = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_NUMANODE, node));)
        topology->node_count += hwloc_bitmap_intersects(node->cpuset, allowed);

    hwloc_bitmap_singlify_per_core(machine, allowed, 0);
    topology->cpus = mem_alloc(topology->cpu_count, sizeof *topology->cpus);
    for (hwloc_obj_t cpu = NULL; (cpu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, cpu));)
        if (hwloc_bitmap_isset(allowed, cpu->os_index))
            topology->cpus[topology->core_count++] = (int)cpu->os_index;
    hwloc_bitmap_free(allowed);
}

Status topology_discover(Topology *topology, Error *error) {
    *topology = (Topology){0};
    hwloc_topology_t machine;
    if (hwloc_topology_init(&machine) == 0) {
        if (hwloc_topology_load(machine) == 0)
            list_cores(machine, topology);
        hwloc_topology_destroy(machine);
    }
    if (topology->core_count > 0)
        return STATUS_OK;
    topology_free(topology);
    return FAIL(error, STATUS_IO,
                "hwloc found no CPU to run on; check that /sys is mounted, and unset any HWLOC_ "
                "variables");
}

void topology_free(Topology *topology) {
    free(topology->cpus);
    *topology = (Topology){0};
}
