#include "engine/inspect.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/backend/tier.h"
#include "engine/base/memory.h"
#include "engine/place/settings.h"
#include "numa/probe.h"
#include "numa/quota.h"

static void inspect_kernels(MachineReport *report) {
    const TierChoice choice = tier_choose(NULL);
    report->kernels = choice.tier->name;
    report->is_portable = !choice.tier->base;
    report->amx = choice.amx_refused     ? AMX_REFUSED
                  : choice.tier->has_amx ? AMX_GRANTED
                                         : AMX_ABSENT;
    if (choice.amx_refused)
        buffer_append(&report->why_kernels, STR("amx needs a permission that Linux refuses"));
    else
        tier_explain(&report->why_kernels);
}

static void inspect_host(const Topology *topology, MachineReport *report) {
    const HostSettings settings = probe_settings();
    const size_t limit = quota_memory_limit("");
    report->cpu_name = mem_format("%s", settings.cpu_name);
    report->huge_pages = mem_format("%s", settings.huge_pages);
    report->balances = strtol(settings.numa_balancing, NULL, 10) & 1;
    report->is_numa = topology->is_numa;
    report->can_bind = memory_can_bind(topology->nodes[0].id);
    report->online_cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
    report->cpu_quota = topology->cpu_quota < INT_MAX ? topology->cpu_quota : 0;
    report->memory_limit = limit < SIZE_MAX ? limit : 0;
    report->free_bytes = topology->host_memory;
    report->host_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

static Status inspect_nodes(const Topology *topology, MachineReport *report, Error *error) {
    report->nodes = mem_alloc(topology->node_count, sizeof *report->nodes);
    report->node_count = topology->node_count;
    Bandwidth bandwidth = {0};
    for (int i = 0; i < topology->node_count; i++) {
        const Node *node = &topology->nodes[i];
        report->nodes[i] = (NodeReport){node->id, node->socket, node->core_count, node->memory, 0};
        report->usable_cpus += node->cpu_count;
        if (node->core_count > 0) {
            TRY(probe_bandwidth(topology, i, &bandwidth, error));
            report->nodes[i].bandwidth = bandwidth.best;
        }
    }
    if (topology->node_count > 1)
        TRY(probe_bandwidth(topology, ANY_NODE, &bandwidth, error));
    report->bandwidth = bandwidth.best;
    return STATUS_OK;
}

Status engine_inspect(const char *numa_nodes, MachineReport *report, Error *error) {
    *report = (MachineReport){0};
    inspect_kernels(report);
    PlacementSettings settings;
    Status status =
        placement_settings_read(&(EngineOptions){.numa_nodes = numa_nodes}, &settings, error);
    if (status == STATUS_OK) {
        inspect_host(&settings.topology, report);
        status = inspect_nodes(&settings.topology, report, error);
    }
    topology_free(&settings.topology);
    return status;
}

void machine_report_free(MachineReport *report) {
    free(report->cpu_name);
    free(report->huge_pages);
    free(report->nodes);
    buffer_free(&report->why_kernels);
    *report = (MachineReport){0};
}
