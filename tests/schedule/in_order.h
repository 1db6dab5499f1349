// Plans steps without the pacer, for tests of pages, slots and the cache: first the replies, and
// then the prompts as they came.
#pragma once

#include "engine/schedule/scheduler.h"

static inline Sequence *admit_first(Scheduler *scheduler) {
    Sequence *sequence = TAILQ_FIRST(&scheduler->waiting);
    while (sequence && (sequence->leader || sequence->stalled))
        sequence = TAILQ_NEXT(sequence, link);
    return sequence && scheduler_admit(scheduler, sequence) ? sequence : NULL;
}

// The assignments' snapshots last until the next call.
static inline int plan_in_order(Scheduler *scheduler, Assignment *assignments) {
    static Snapshot snapshots[1 << 14];
    const int budget = scheduler->options.token_budget;
    StepPlan plan = {assignments, .snapshots = snapshots};
    scheduler_begin_plan(scheduler);
    scheduler_assign_replies(scheduler, &plan);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (sequence_is_free(sequence) && plan.tokens < budget)
            scheduler_assign(scheduler, &plan, sequence, budget - plan.tokens);
    while (plan.tokens < budget && (sequence = admit_first(scheduler)))
        if (!sequence->loading)
            scheduler_assign(scheduler, &plan, sequence, budget - plan.tokens);
    scheduler_end_plan(scheduler);
    return plan.count;
}
