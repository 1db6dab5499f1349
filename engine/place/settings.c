#include "engine/place/settings.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

// Leaves `*number` as it is if the variable is unset.
static Status read_number(const char *name, double most, double *number, Error *error) {
    const char *text = getenv_or(name, NULL);
    if (!text)
        return STATUS_OK;
    char *end;
    *number = strtod(text, &end);
    // OMP_NUM_THREADS may go on with counts for nested regions.
    if (end != text && (*end == '\0' || *end == ',') && *number >= 0 && *number <= most)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "%s is '%.40s'; set it to a number from 0 to %.0f", name,
                text, most);
}

static bool is_list_of_cpus(const char *binding) {
    return binding && !IS_AMONG(binding, "auto", "all", "nobind");
}

// vLLM gives each rank its own list, between bars. Here the planner forms ranks from all of them.
static Status load_topology(const EngineOptions *options, const char *binding, int reserved_cores,
                            Topology *topology, Error *error) {
    AUTO_FREE char *cpus = is_list_of_cpus(binding) ? mem_format("%s", binding) : NULL;
    for (char *bar = cpus; bar && (bar = strchr(bar, '|'));)
        *bar = ',';
    const TopologyRequest request = {
        .description = options->topology,
        .nodes = {options->numa_nodes ? options->numa_nodes
                                      : getenv_or("CPU_VISIBLE_MEMORY_NODES", NULL),
                  options->numa_nodes ? "--numa-nodes" : "CPU_VISIBLE_MEMORY_NODES"},
        .cpus = {cpus, "VLLM_CPU_OMP_THREADS_BIND"},
        .reserved_cores = cpus ? 0 : reserved_cores,
    };
    return topology_load(&request, topology, error);
}

Status placement_settings_read(const EngineOptions *options, PlacementSettings *settings,
                               Error *error) {
    *settings = (PlacementSettings){.strategy = options->placement};
    const char *binding = getenv_or("VLLM_CPU_OMP_THREADS_BIND", NULL);
    double threads = 0, reserved_cores = 0, kv_gibibytes = 0;
    TRY(read_number("VLLM_CPU_NUM_OF_RESERVED_CPU", MAX_CPUS, &reserved_cores, error));
    TRY(read_number("VLLM_CPU_KVCACHE_SPACE", 1 << 20, &kv_gibibytes, error));
    if (options->threads == 0 && !is_list_of_cpus(binding) && !options->topology)
        TRY(read_number("OMP_NUM_THREADS", MAX_THREADS, &threads, error));

    settings->kv_bytes_a_group = (size_t)(kv_gibibytes * (1 << 30));
    settings->request = (PlanRequest){
        .threads = options->threads > 0 ? options->threads : (int)threads,
        .sockets = options->tensor_parallel_size,
        .replicas = options->data_parallel_size,
        .unpinned = binding && strcmp(binding, "nobind") == 0,
        .small_pages = options->no_huge_pages,
    };
    return load_topology(options, binding, (int)reserved_cores, &settings->topology, error);
}
