#include "numa/probe.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/median.h"
#include "numa/bandwidth.h"

// Far more than the last-level cache: a Xeon 6 has 4 MiB of it for each core, and a small virtual
// machine may have the use of a whole socket's.
static const size_t bytes_a_thread = 64 << 20, least_bytes = 1 << 30;
static const double seconds_of_reading = 0.5;

// Copies what follows the first `before` in a file, up to any byte of `ends`.
static void read_setting(const char *path, const char *before, const char *ends,
                         char setting[SETTING_SIZE]) {
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (char line[256]; !*setting && fgets(line, sizeof line, file);) {
        const char *at = strstr(line, before);
        if (at) {
            at += strlen(before);
            snprintf(setting, SETTING_SIZE, "%.*s", (int)strcspn(at, ends), at);
        }
    }
    fclose(file);
}

HostSettings probe_settings(void) {
    HostSettings settings = {0};
    read_setting("/proc/cpuinfo", "model name\t: ", "\n", settings.cpu_name);
    read_setting("/proc/cpuinfo", "cpu family\t: ", "\n", settings.cpu_family);
    read_setting("/proc/cpuinfo", "model\t\t: ", "\n", settings.cpu_model);
    read_setting("/sys/kernel/mm/transparent_hugepage/enabled", "[", "]", settings.huge_pages);
    read_setting("/proc/sys/kernel/numa_balancing", "", "\n", settings.numa_balancing);
    return settings;
}

static size_t share_of(const Region *region, const Worker *worker) {
    return region->used / worker->team_size;
}

// Untouched pages would all be Linux's one page of zeros.
static void fill_share(const Worker *worker, void *context) {
    const Region *region = (const Region *)context + worker->team;
    memset(region->base + worker->rank * share_of(region, worker), 1, share_of(region, worker));
}

static Status map_regions(const Topology *topology, const Plan *plan, Region *regions,
                          Error *error) {
    for (int i = 0; i < plan->team_count; i++) {
        const Team *team = &plan->teams[i];
        const size_t free_bytes = MIN(team->memory, topology->host_memory / plan->team_count);
        const size_t size = MIN(MAX(least_bytes, team->threads * bytes_a_thread), free_bytes / 4);
        region_take(&regions[i], size, 1);
        TRY(region_map(&regions[i], plan_home(plan, i, true), "measuring bandwidth", error));
        region_take(&regions[i], size, 1);
    }
    return STATUS_OK;
}

static Bandwidth read_passes(const Plan *plan, Region *regions) {
    Pool *pool = pool_create(plan, (Range){0, plan->group_count});
    pool_run(pool, fill_share, regions);
    double rates[8 * MAX_READ_STREAMS];
    int count = 0;
    const double end = clock_seconds() + seconds_of_reading;
    for (; count == 0 || (clock_seconds() < end && count < (int)COUNT_OF(rates)); count++)
        rates[count] = bandwidth_measure(pool, regions, SIZE_MAX, 1 + count % MAX_READ_STREAMS, 0);
    pool_leave();
    pool_destroy(&pool);
    const double middle = median(rates, count);
    return (Bandwidth){rates[count - 1], middle};
}

Status probe_bandwidth(const Topology *topology, int node, Bandwidth *bandwidth, Error *error) {
    Topology part = *topology; // it borrows the lists of CPUs
    if (node != ANY_NODE) {
        part.nodes[0] = topology->nodes[node];
        part.node_count = 1;
    }
    Plan plan;
    const Workload uncut = {.layers = 1, .heads = 1, .most_slices = 1};
    TRY(plan_create(&part, &(PlanRequest){0}, uncut, STRATEGY_SLICE, &plan, error));
    TRY(pool_check_threads(plan_threads(&plan, (Range){0, plan.team_count}), error));

    Region regions[MAX_TEAMS] = {0};
    const Status status = map_regions(&part, &plan, regions, error);
    if (status == STATUS_OK)
        *bandwidth = read_passes(&plan, regions);
    for (int i = 0; i < plan.team_count; i++)
        region_unmap(&regions[i]);
    return status;
}
