#include "numa/aside.h"

#include <sched.h>

void step_aside(const Plan *plan) {
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    if (!plan->pinned || sched_getaffinity(0, sizeof mask, mask) != 0)
        return;
    for (const Team *team = plan->teams; team < plan->teams + plan->team_count; team++)
        for (int i = 0; team->threads == team->cpu_count && i < team->cpu_count; i++)
            CPU_CLR_S(team->cpus[i], sizeof mask, mask);
    if (CPU_COUNT_S(sizeof mask, mask) > 0)
        sched_setaffinity(0, sizeof mask, mask);
}
