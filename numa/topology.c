#include "numa/topology.h"

#include <hwloc.h>
#include <omp.h>
#include <sched.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "numa/quota.h"

#define FOR_EACH_OBJECT(object, machine, type)                                                     \
    for (hwloc_obj_t object = NULL; ((object) = hwloc_get_next_obj_by_type(machine, type, object));)

typedef struct {
    hwloc_topology_t machine; // with what we may not use, too
    hwloc_cpuset_t cpus;      // that we may use
    hwloc_nodeset_t nodes;    // whose memory we may use
    hwloc_bitmap_t scratch;
} Discovery;

static bool is_synthetic(const char *description) {
    return description && !file_exists(description) && !ends_with(description, ".xml");
}

static Status describe(hwloc_topology_t machine, const char *description, Error *error) {
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (!description)
        return hwloc_topology_load(machine) == 0
                   ? STATUS_OK
                   : FAIL(error, STATUS_IO,
                          "hwloc cannot read this machine; check that /sys is mounted, and unset "
                          "any HWLOC_ variables");

    if (is_synthetic(description)) {
        // hwloc would build any number of objects that it is asked for.
        double objects = 1;
        for (const char *at = description; *at; at++)
            if (at == description || at[-1] == ':' || at[-1] == ' ')
                objects *= MAX(1, strtol(at, NULL, 0));
        if (objects <= MAX_CPUS && hwloc_topology_set_synthetic(machine, description) == 0 &&
            hwloc_topology_load(machine) == 0)
            return STATUS_OK;
        return FAIL(error, STATUS_INVALID,
                    "--topology '%.200s' is neither a file nor a description of up to %d CPUs; "
                    "write it like 'pack:2 numa:3(memory=256GB) core:43 pu:2'",
                    description, MAX_CPUS);
    }

    AUTO(buffer_free) Buffer xml = {0};
    TRY(file_read_named(description, 64 << 20, &xml, error));
    // Without its libxml2 plug-in, hwloc does not take a carriage return for white space.
    buffer_drop_all(&xml, '\r');
    const Str text = utf8_skip_bom(buffer_str(&xml));
    if (hwloc_topology_set_xmlbuffer(machine, text.data, (int)text.size + 1) == 0 &&
        hwloc_topology_load(machine) == 0)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s is not a topology that hwloc reads; write one with `lstopo FILE.xml`",
                description);
}

// With OMP_PROC_BIND set, OpenMP binds the main thread to one place before main() begins. Its
// places then hold the mask that the process started with.
static void read_affinity(hwloc_cpuset_t mask) {
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE] = {0};
    sched_getaffinity(0, sizeof sets, sets);
    hwloc_bitmap_zero(mask);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, sizeof sets, sets))
            hwloc_bitmap_set(mask, cpu);

    for (int place = 0; place < omp_get_num_places(); place++) {
        const int count = omp_get_place_num_procs(place);
        AUTO_FREE int *cpus = mem_alloc(count, sizeof *cpus);
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++)
            hwloc_bitmap_set(mask, cpus[i]);
    }
}

// Reads "0-3,8" into `listed`, all of which must be in `allowed`.
static Status read_list(NumberList list, const char *what, hwloc_const_bitmap_t allowed,
                        hwloc_bitmap_t listed, Error *error) {
    hwloc_bitmap_zero(listed);
    bool is_valid = true;
    for (char *end = NULL; is_valid && (!end || *end);) {
        const char *at = end ? end + 1 : list.text;
        const long first = strtol(at, &end, 10);
        long last = first;
        if (end != at && *end == '-')
            last = strtol(at = end + 1, &end, 10);
        is_valid = end != at && first >= 0 && first <= last && last < MAX_CPUS &&
                   (*end == '\0' || *end == ',');
        if (is_valid)
            hwloc_bitmap_set_range(listed, first, (int)last);
    }
    if (is_valid && hwloc_bitmap_isincluded(listed, allowed))
        return STATUS_OK;
    char choices[256];
    hwloc_bitmap_list_snprintf(choices, sizeof choices, allowed);
    return FAIL(error, STATUS_INVALID,
                "%s is '%.200s', which is no list of usable %s; choose from %s", list.name,
                list.text, what, choices);
}

// A node that spans packages, as in many virtual machines, counts with its first.
static int socket_of(const Discovery *found, hwloc_obj_t node) {
    hwloc_obj_t package = hwloc_get_next_obj_covering_cpuset_by_type(found->machine, node->cpuset,
                                                                     HWLOC_OBJ_PACKAGE, NULL);
    return package ? (int)package->logical_index : 0;
}

// Reads a list of nodes, or "socket:" and a list of sockets, into `found->scratch`.
static Status read_nodes(Discovery *found, NumberList list, Error *error) {
    const Str prefix = STR("socket:");
    if (!str_starts_with(str_from(list.text), prefix))
        return read_list(list, "NUMA nodes", found->nodes, found->scratch, error);

    hwloc_bitmap_t usable = hwloc_bitmap_alloc(), listed = hwloc_bitmap_alloc();
    FOR_EACH_OBJECT (node, found->machine, HWLOC_OBJ_NUMANODE)
        if (hwloc_bitmap_isset(found->nodes, node->os_index))
            hwloc_bitmap_set(usable, socket_of(found, node));
    list.text += prefix.size;
    const Status status = read_list(list, "sockets", usable, listed, error);
    hwloc_bitmap_copy(found->scratch, found->nodes);
    FOR_EACH_OBJECT (node, found->machine, HWLOC_OBJ_NUMANODE)
        if (!hwloc_bitmap_isset(listed, socket_of(found, node)))
            hwloc_bitmap_clr(found->scratch, node->os_index);
    hwloc_bitmap_free(usable);
    hwloc_bitmap_free(listed);
    return status;
}

static bool is_dram(hwloc_obj_t node) {
    return !node->subtype || strcmp(node->subtype, "DRAM") == 0;
}

// hwloc also counts nearby HBM and CXL nodes as local. The CPU's own is the DRAM closest to it.
static hwloc_obj_t own_node(const Discovery *found, hwloc_obj_t cpu) {
    hwloc_obj_t best = NULL;
    int best_rank = 0;
    FOR_EACH_OBJECT (node, found->machine, HWLOC_OBJ_NUMANODE) {
        const int rank = hwloc_bitmap_weight(node->cpuset) + (is_dram(node) ? 0 : MAX_CPUS);
        if (hwloc_bitmap_isset(node->cpuset, cpu->os_index) &&
            (!best || rank < best_rank || (rank == best_rank && node->os_index < best->os_index))) {
            best = node;
            best_rank = rank;
        }
    }
    return best;
}

// By the firmware's table if there is one, and otherwise by how far up the tree they meet.
static uint64_t distance(const Discovery *found, struct hwloc_distances_s *table, hwloc_obj_t cpu,
                         hwloc_obj_t own, hwloc_obj_t node) {
    hwloc_uint64_t there, back;
    if (table && own && hwloc_distances_obj_pair_values(table, own, node, &there, &back) == 0)
        return there;
    hwloc_obj_t above = cpu;
    while (above->parent && !hwloc_bitmap_intersects(above->cpuset, node->cpuset))
        above = above->parent;
    return hwloc_topology_get_depth(found->machine) - above->depth;
}

// The node whose memory a CPU will work on.
static hwloc_obj_t home_node(const Discovery *found, hwloc_obj_t cpu) {
    hwloc_obj_t own = own_node(found, cpu), best = NULL;
    if (own && hwloc_bitmap_isset(found->nodes, own->os_index))
        return own;

    struct hwloc_distances_s *table = NULL;
    unsigned tables = 1;
    hwloc_distances_get_by_type(found->machine, HWLOC_OBJ_NUMANODE, &tables, &table,
                                HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
    FOR_EACH_OBJECT (node, found->machine, HWLOC_OBJ_NUMANODE)
        if (hwloc_bitmap_isset(found->nodes, node->os_index) &&
            (!best ||
             distance(found, table, cpu, own, node) < distance(found, table, cpu, own, best)))
            best = node;
    if (table)
        hwloc_distances_release(found->machine, table);
    return best;
}

static void reserve_cores(Discovery *found, int count) {
    FOR_EACH_OBJECT (package, found->machine, HWLOC_OBJ_PACKAGE) {
        for (int i = 0; i < count; i++) {
            hwloc_bitmap_and(found->scratch, found->cpus, package->cpuset);
            hwloc_obj_t cpu =
                hwloc_get_pu_obj_by_os_index(found->machine, hwloc_bitmap_last(found->scratch));
            if (!cpu)
                break;
            hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(found->machine, HWLOC_OBJ_CORE, cpu);
            hwloc_bitmap_andnot(found->cpus, found->cpus, (core ? core : cpu)->cpuset);
        }
    }
}

static Status restrict_discovery(Discovery *found, const TopologyRequest *request, Error *error) {
    // A description need not give any sizes.
    hwloc_bitmap_copy(found->nodes, hwloc_topology_get_allowed_nodeset(found->machine));
    const bool has_sizes = hwloc_get_root_obj(found->machine)->total_memory > 0;
    FOR_EACH_OBJECT (node, found->machine, HWLOC_OBJ_NUMANODE)
        if (has_sizes && node->attr->numanode.local_memory == 0)
            hwloc_bitmap_clr(found->nodes, node->os_index);

    if (request->cpus.text) {
        TRY(read_list(request->cpus, "CPUs", found->cpus, found->scratch, error));
        hwloc_bitmap_copy(found->cpus, found->scratch);
    }
    if (request->nodes.text) {
        TRY(read_nodes(found, request->nodes, error));
        FOR_EACH_OBJECT (cpu, found->machine, HWLOC_OBJ_PU) {
            hwloc_obj_t home = home_node(found, cpu);
            if (!home || !hwloc_bitmap_isset(found->scratch, home->os_index))
                hwloc_bitmap_clr(found->cpus, cpu->os_index);
        }
        hwloc_bitmap_copy(found->nodes, found->scratch);
    }
    reserve_cores(found, request->reserved_cores);

    if (hwloc_bitmap_iszero(found->cpus) || hwloc_bitmap_iszero(found->nodes))
        return FAIL(error, STATUS_INVALID,
                    "no CPU is left to run on; name nodes that have CPUs, or reserve fewer");
    if (hwloc_bitmap_weight(found->nodes) > MAX_NODES)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "there are more than %d NUMA nodes; choose some with --numa-nodes", MAX_NODES);
    return STATUS_OK;
}

static Node describe_node(const Discovery *found, hwloc_obj_t object) {
    Node node = {
        .id = (int)object->os_index,
        .socket = socket_of(found, object),
        .cpus = mem_alloc(hwloc_bitmap_weight(found->cpus), sizeof *node.cpus),
        .memory =
            object->attr->numanode.local_memory ? object->attr->numanode.local_memory : SIZE_MAX,
    };

    struct hwloc_location own_cpus = {HWLOC_LOCATION_TYPE_CPUSET, {.cpuset = object->cpuset}};
    hwloc_uint64_t mebibytes = 0;
    hwloc_memattr_get_value(found->machine, HWLOC_MEMATTR_ID_BANDWIDTH, object, &own_cpus, 0,
                            &mebibytes);
    hwloc_bitmap_copy(found->scratch, object->cpuset);
    hwloc_bitmap_singlify_per_core(found->machine, found->scratch, 0);
    node.bandwidth_is_assumed = mebibytes == 0;
    node.bandwidth = mebibytes > 0
                         ? (double)mebibytes * (1 << 20)
                         : MAX(1, hwloc_bitmap_weight(found->scratch)) * NODE_BANDWIDTH_PER_CORE;
    return node;
}

static void list_nodes(const Discovery *found, bool siblings_are_cores, Topology *topology) {
    FOR_EACH_OBJECT (object, found->machine, HWLOC_OBJ_NUMANODE) {
        if (!hwloc_bitmap_isset(found->nodes, object->os_index))
            continue;
        const Node node = describe_node(found, object);
        int at = topology->node_count++;
        for (; at > 0 && topology->nodes[at - 1].socket > node.socket; at--)
            topology->nodes[at] = topology->nodes[at - 1];
        topology->nodes[at] = node;
    }

    hwloc_cpuset_t cores = found->scratch;
    hwloc_bitmap_copy(cores, found->cpus);
    if (!siblings_are_cores)
        hwloc_bitmap_singlify_per_core(found->machine, cores, 0);
    for (int is_core = 1; is_core >= 0; is_core--) {
        FOR_EACH_OBJECT (cpu, found->machine, HWLOC_OBJ_PU) {
            if (!hwloc_bitmap_isset(found->cpus, cpu->os_index) ||
                hwloc_bitmap_isset(cores, cpu->os_index) != is_core)
                continue;
            Node *node = topology->nodes;
            for (const int id = (int)home_node(found, cpu)->os_index; node->id != id;)
                node++;
            node->cpus[node->cpu_count++] = (int)cpu->os_index;
            node->core_count += is_core;
        }
    }
}

// Weights are bound strictly, so Linux must keep room for its watermarks, page tables and the files
// being read. It would kill the process otherwise.
static size_t less_reserve(size_t bytes) {
    const size_t reserve = MAX((size_t)128 << 20, bytes / 50);
    return bytes == SIZE_MAX ? bytes : bytes - MIN(bytes, reserve);
}

static Status discover_machine(Discovery *found, const TopologyRequest *request, Topology *topology,
                               Error *error) {
    TRY(describe(found->machine, request->description, error));
    const char *root = topology->root = request->root ? request->root : "";
    topology->is_real = hwloc_topology_is_thissystem(found->machine) && !request->description;
    topology->host_memory = quota_memory_bytes(root);
    read_affinity(found->scratch);
    const int quota = quota_cpus(root);
    topology->host_cpus = MIN(hwloc_bitmap_weight(found->scratch), quota);
    topology->cpu_quota = topology->is_real || request->root ? quota : INT_MAX;

    hwloc_bitmap_copy(found->cpus, hwloc_topology_get_allowed_cpuset(found->machine));
    if (topology->is_real)
        hwloc_bitmap_and(found->cpus, found->cpus, found->scratch);
    TRY(restrict_discovery(found, request, error));
    list_nodes(found, request->cpus.text != NULL, topology);

    topology->is_numa = hwloc_get_nbobjs_by_type(found->machine, HWLOC_OBJ_NUMANODE) > 1;
    for (Node *node = topology->nodes; node < topology->nodes + topology->node_count; node++) {
        if (topology->is_real)
            node->memory = topology->is_numa ? less_reserve(quota_node_bytes(root, node->id))
                                             : topology->host_memory;
        else if (is_synthetic(request->description) && !strstr(request->description, "memory="))
            node->memory = SIZE_MAX; // and not the gigabyte that hwloc makes up
    }
    return STATUS_OK;
}

Status topology_load(const TopologyRequest *request, Topology *topology, Error *error) {
    *topology = (Topology){0};
    Discovery found = {NULL, hwloc_bitmap_alloc(), hwloc_bitmap_alloc(), hwloc_bitmap_alloc()};
    Status status = STATUS_NO_MEMORY;
    if (hwloc_topology_init(&found.machine) == 0) {
        status = discover_machine(&found, request, topology, error);
        hwloc_topology_destroy(found.machine);
    } else {
        error_set(error, "hwloc cannot start; free some memory");
    }
    hwloc_bitmap_free(found.cpus);
    hwloc_bitmap_free(found.nodes);
    hwloc_bitmap_free(found.scratch);
    return status;
}

void topology_free(Topology *topology) {
    for (int i = 0; i < topology->node_count; i++)
        free(topology->nodes[i].cpus);
    topology->node_count = 0;
}
