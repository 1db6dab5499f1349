#include "numa/affinity.h"

#include <sched.h>

void avoid_compute_cpus(const Plan *plan) {
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    if (!plan->pinned || sched_getaffinity(0, sizeof mask, mask) != 0)
        return;
    for (const Team *team = plan->teams; team < plan->teams + plan->team_count; team++)
        for (int i = 0; team->threads == team->cpu_count && i < team->cpu_count; i++)
            CPU_CLR_S(team->cpus[i], sizeof mask, mask);
    if (CPU_COUNT_S(sizeof mask, mask) > 0)
        sched_setaffinity(0, sizeof mask, mask);
}

void run_on_node(const Node *node, void (*job)(void *context), void *context) {
    cpu_set_t before[MAX_CPUS / CPU_SETSIZE], mask[MAX_CPUS / CPU_SETSIZE] = {0};
    for (int i = 0; i < node->cpu_count; i++)
        CPU_SET_S(node->cpus[i], sizeof mask, mask);
    const bool has_moved = sched_getaffinity(0, sizeof before, before) == 0 &&
                           sched_setaffinity(0, sizeof mask, mask) == 0;
    job(context);
    if (has_moved)
        sched_setaffinity(0, sizeof before, before);
}
