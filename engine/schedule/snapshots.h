// Where a sequence's state is copied into the prefix cache:
//
//     at the start of each message, where the next turn of a conversation may rewrite the last
//     where it parts from a text that the cache knew, or from a sequence that waits for it
//     before the prompt's last token, for the same prompt again
//     every SNAPSHOT_INTERVAL tokens, for an edit
//     where it ends, is cancelled or is preempted
//
// A model without a state publishes its KV at the same places.
#pragma once

#include "engine/schedule/scheduler.h"

enum {
    SNAPSHOT_INTERVAL = 1024
};

static inline bool snapshots_are_kept(const Scheduler *scheduler) {
    const SchedulerOptions *options = &scheduler->options;
    return options->budget.idle_bytes >= options->slot_bytes + options->page_bytes;
}

// Chooses the assignment's snapshots, and holds a slot for each.
void snapshots_plan(Scheduler *scheduler, StepPlan *plan, Assignment *assignment);

// After the step, gives them to the tree.
void snapshots_publish(Scheduler *scheduler, const Assignment *assignment);

// The slot of a sequence that stops running becomes a snapshot, with no copy.
void snapshots_keep_last(Scheduler *scheduler, const Sequence *sequence);
