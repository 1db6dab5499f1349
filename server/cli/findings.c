#include "server/cli/findings.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "numa/memory.h"
#include "numa/quota.h"

// Of the best node's bandwidth for each core. One empty channel of four costs about this much.
static const double slow_node_share = 0.8;

static void check_kernels(const Machine *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%s: ", machine->kernels.tier->name);
    if (machine->kernels.amx_refused)
        buffer_printf(state, "amx needs a permission that Linux refuses");
    else
        tier_explain(state);
    if (!machine->kernels.tier->base)
        buffer_printf(advice, "These kernels are many times slower than the others. Use an x86-64 "
                              "CPU with AVX2; in a virtual machine, pass the host's CPU through.");
}

static void check_amx(const Machine *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, machine->kernels.amx_refused ? "the CPU has it, but Linux refuses it"
                         : machine->kernels.tier->ask_permission ? "Linux grants it"
                                                                 : "not available");
    if (machine->kernels.amx_refused)
        buffer_printf(advice, "Prompts are read several times faster with AMX. Run Linux 5.16 or "
                              "later, have the hypervisor pass AMX through, and allow arch_prctl.");
}

// A node with fewer cores reads less in all and more for each, so a slow one is behind in both.
static void check_bandwidth(const Machine *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%.1f GB/s%s", 1e-9 * machine->bandwidth,
                  machine->topology->node_count > 1 ? ", with all nodes reading at once" : "");
    const Node *nodes = machine->topology->nodes;
    const double *speeds = machine->node_bandwidths;
    for (int slow = 0; slow < machine->topology->node_count; slow++) {
        for (int fast = 0; nodes[slow].core_count > 0 && fast < machine->topology->node_count;
             fast++) {
            const double bound = slow_node_share * speeds[fast];
            if (speeds[slow] >= bound ||
                speeds[slow] / nodes[slow].core_count >= bound / nodes[fast].core_count)
                continue;
            buffer_printf(
                advice,
                "Node %d reads at %.0f%% of node %d's speed, and the others will wait for "
                "it. Stop other work and measure again; then check that each of its "
                "memory channels has a DIMM, or leave it out with --numa-nodes.",
                nodes[slow].id, 100 * speeds[slow] / speeds[fast], nodes[fast].id);
            return;
        }
    }
}

static void check_huge_pages(const Machine *machine, Buffer *state, Buffer *advice) {
    buffer_printf(state, "%s",
                  *machine->host.huge_pages ? machine->host.huge_pages : "not available");
    if (strcmp(machine->host.huge_pages, "never") == 0)
        buffer_printf(advice, "Small pages cost TLB misses on every weight. As root, run: "
                              "echo madvise >/sys/kernel/mm/transparent_hugepage/enabled");
    else if (!*machine->host.huge_pages)
        buffer_printf(advice, "Small pages cost TLB misses on every weight. Use a Linux that is "
                              "built with CONFIG_TRANSPARENT_HUGEPAGE.");
}

static void check_balancing(const Machine *machine, Buffer *state, Buffer *advice) {
    const bool balances = strtol(machine->host.numa_balancing, NULL, 10) & 1;
    buffer_printf(state, "%s", balances ? "on" : "off");
    if (balances && machine->topology->is_numa)
        buffer_printf(advice, "Linux samples pages by making them fault, and may move those that "
                              "are not bound. As root, run: sysctl kernel.numa_balancing=0");
}

static void check_binding(const Machine *machine, Buffer *state, Buffer *advice) {
    const bool can_bind = memory_can_bind(machine->topology->nodes->id);
    buffer_printf(state, "%s", can_bind ? "allowed" : "denied");
    if (!can_bind && machine->topology->is_numa)
        buffer_printf(advice, "Weights land on another node when theirs is full of page cache. "
                              "Allow mbind; in Docker, add --cap-add SYS_NICE.");
}

static void check_cpus(const Machine *machine, Buffer *state, Buffer *advice) {
    const int online = (int)sysconf(_SC_NPROCESSORS_ONLN);
    int usable = 0;
    for (int i = 0; i < machine->topology->node_count; i++)
        usable += machine->topology->nodes[i].cpu_count;
    buffer_printf(state, "%d of %d may be used", usable, online);
    if (usable < online)
        buffer_printf(advice, "Unless the others are meant for other work, widen the affinity "
                              "mask, the cpuset, --numa-nodes or the VLLM_CPU_ variables.");
}

static void check_cpu_quota(const Machine *machine, Buffer *state, Buffer *advice) {
    const int quota = machine->topology->cpu_quota;
    int cores = 0;
    for (int i = 0; i < machine->topology->node_count; i++)
        cores += machine->topology->nodes[i].core_count;
    if (quota == INT_MAX)
        buffer_printf(state, "none");
    else
        buffer_printf(state, "%d of %d cores", quota, cores);
    if (quota < cores)
        buffer_printf(advice, "The quota bounds the threads, which then cannot keep a core each. "
                              "Raise it, or give a cpuset instead: --cpuset-cpus in Docker, or "
                              "AllowedCPUs= in systemd.");
}

static void check_memory(const Machine *machine, Buffer *state, Buffer *advice) {
    const size_t limit = quota_memory_limit("");
    const size_t all = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t on_nodes = 0;
    for (int i = 0; i < machine->topology->node_count; i++)
        on_nodes += machine->topology->nodes[i].memory;
    buffer_printf(state, "%.1f GiB free, ",
                  gibibytes(MIN(machine->topology->host_memory, on_nodes)));
    if (limit == SIZE_MAX)
        buffer_printf(state, "with no cgroup limit");
    else
        buffer_printf(state, "under a cgroup limit of %.1f GiB", gibibytes(limit));
    if (limit < all / 2)
        buffer_printf(advice,
                      "The limit leaves most of the machine's %.1f GiB unused. If `tessera plan "
                      "MODEL` shows too short a context, raise it: --memory in Docker, or "
                      "MemoryMax= in systemd.",
                      gibibytes(all));
}

static const struct {
    const char *subject;
    void (*run)(const Machine *machine, Buffer *state, Buffer *advice);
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

void findings_make(const Machine *machine, Finding findings[FINDING_COUNT]) {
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
