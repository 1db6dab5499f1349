#include "server/cli/findings.h"

#include <assert.h>
#include <string.h>

#include "engine/base/sizes.h"

// Of the best node's bandwidth for each core. One empty channel of four costs about this much.
static const double slow_node_share = 0.8;

static void check_kernels(const MachineReport *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%s: %s", machine->kernels, machine->why_kernels.data);
    if (machine->is_portable)
        buffer_printf(advice, "These kernels are many times slower than the others. Use an x86-64 "
                              "CPU with AVX2; in a virtual machine, pass the host's CPU through.");
}

static void check_amx(const MachineReport *machine, Buffer *state, Buffer *advice) {
    static const char *const states[] = {
        [AMX_ABSENT] = "not available",
        [AMX_REFUSED] = "the CPU has it, but Linux refuses it",
        [AMX_GRANTED] = "Linux grants it",
    };
    buffer_printf(state, "%s", states[machine->amx]);
    if (machine->amx == AMX_REFUSED)
        buffer_printf(advice, "Prompts are read several times faster with AMX. Run Linux 5.16 or "
                              "later, have the hypervisor pass AMX through, and allow arch_prctl.");
}

static double bandwidth_a_core(const NodeReport *node) {
    return node->cores > 0 ? node->bandwidth / node->cores : 0;
}

// A node with fewer cores reads less in all and more for each, so a slow one is behind in both.
static void check_bandwidth(const MachineReport *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%.1f GB/s%s", 1e-9 * machine->bandwidth,
                  machine->node_count > 1 ? ", with all nodes reading at once" : "");
    const NodeReport *end = machine->nodes + machine->node_count;
    for (const NodeReport *slow = machine->nodes; slow < end; slow++) {
        for (const NodeReport *fast = machine->nodes; slow->cores > 0 && fast < end; fast++) {
            if (slow->bandwidth >= slow_node_share * fast->bandwidth ||
                bandwidth_a_core(slow) >= slow_node_share * bandwidth_a_core(fast))
                continue;
            buffer_printf(
                advice,
                "Node %d reads at %.0f%% of node %d's speed, and the others will wait for "
                "it. Stop other work and measure again; then check that each of its "
                "memory channels has a DIMM, or leave it out with --numa-nodes.",
                slow->id, 100 * slow->bandwidth / fast->bandwidth, fast->id);
            return;
        }
    }
}

static void check_huge_pages(const MachineReport *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%s", *machine->huge_pages ? machine->huge_pages : "not available");
    if (strcmp(machine->huge_pages, "never") == 0)
        buffer_printf(advice, "Small pages cost TLB misses on every weight. As root, run: "
                              "echo madvise >/sys/kernel/mm/transparent_hugepage/enabled");
    else if (!*machine->huge_pages)
        buffer_printf(advice, "Small pages cost TLB misses on every weight. Use a Linux that is "
                              "built with CONFIG_TRANSPARENT_HUGEPAGE.");
}

static void check_balancing(const MachineReport *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%s", machine->balances ? "on" : "off");
    if (machine->balances && machine->is_numa)
        buffer_printf(advice, "Linux samples pages by making them fault, and may move those that "
                              "are not bound. As root, run: sysctl kernel.numa_balancing=0");
}

static void check_binding(const MachineReport *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%s", machine->can_bind ? "allowed" : "denied");
    if (!machine->can_bind && machine->is_numa)
        buffer_printf(advice, "Weights land on another node when theirs is full of page cache. "
                              "Allow mbind; in Docker, add --cap-add SYS_NICE.");
}

static void check_cpus(const MachineReport *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%d of %d may be used", machine->usable_cpus, machine->online_cpus);
    if (machine->usable_cpus < machine->online_cpus)
        buffer_printf(advice, "Unless the others are meant for other work, widen the affinity "
                              "mask, the cpuset, --numa-nodes or the VLLM_CPU_ variables.");
}

static void check_cpu_quota(const MachineReport *machine, Buffer *state, Buffer *advice) {
    int cores = 0;
    for (int i = 0; i < machine->node_count; i++)
        cores += machine->nodes[i].cores;
    if (machine->cpu_quota == 0)
        buffer_printf(state, "none");
    else
        buffer_printf(state, "%d of %d cores", machine->cpu_quota, cores);
    if (machine->cpu_quota > 0 && machine->cpu_quota < cores)
        buffer_printf(advice, "The quota bounds the threads, which then cannot keep a core each. "
                              "Raise it, or give a cpuset instead: --cpuset-cpus in Docker, or "
                              "AllowedCPUs= in systemd.");
}

static void check_memory(const MachineReport *machine, Buffer *state, Buffer *advice) {
    size_t on_nodes = 0;
    for (int i = 0; i < machine->node_count; i++)
        on_nodes += machine->nodes[i].free_bytes;
    buffer_printf(state, "%.1f GiB free, ", gibibytes(MIN(machine->free_bytes, on_nodes)));
    if (machine->memory_limit == 0)
        buffer_printf(state, "with no cgroup limit");
    else
        buffer_printf(state, "under a cgroup limit of %.1f GiB", gibibytes(machine->memory_limit));
    if (machine->memory_limit > 0 && machine->memory_limit < machine->host_bytes / 2)
        buffer_printf(advice,
                      "The limit leaves most of the machine's %.1f GiB unused. If `tessera plan "
                      "MODEL` shows too short a context, raise it: --memory in Docker, or "
                      "MemoryMax= in systemd.",
                      gibibytes(machine->host_bytes));
}

static const struct {
    const char *subject;
    void (*run)(const MachineReport *machine, Buffer *state, Buffer *advice);
} checks[] = {
    {"kernels", check_kernels},
    {"AMX", check_amx},
    {"bandwidth", check_bandwidth},
    {"huge pages", check_huge_pages},
    {"NUMA balancing", check_balancing},
    {"mbind", check_binding},
    {"CPUs", check_cpus},
    {"CPU quota", check_cpu_quota},
    {"memory", check_memory},
};
static_assert(COUNT_OF(checks) == FINDING_COUNT, "each check makes one finding");

void findings_make(const MachineReport *machine, Finding findings[FINDING_COUNT]) {
    for (int i = 0; i < FINDING_COUNT; i++) {
        findings[i] = (Finding){.subject = checks[i].subject};
        checks[i].run(machine, &findings[i].state, &findings[i].advice);
    }
}

void findings_free(Finding findings[FINDING_COUNT]) {
    for (int i = 0; i < FINDING_COUNT; i++) {
        buffer_free(&findings[i].state);
        buffer_free(&findings[i].advice);
    }
}
