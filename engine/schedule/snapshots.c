#include "engine/schedule/snapshots.h"

enum {
    // Snapshots are further apart than this. So the one at the start of the assistant's message
    // also serves for its <think>, and for the end of the prompt.
    MIN_GAP = 8,

    // For approximate reuse: a long text gets one before the question that may end it.
    QUESTION_TOKENS = 128,
};

// The first place from `position` on where the sequence parts from another.
static int next_fork(const Scheduler *scheduler, const Sequence *sequence, int position) {
    int fork = sequence->fork >= position ? sequence->fork : INT32_MAX;
    for (const Sequence *other = TAILQ_FIRST(&scheduler->waiting); other && sequence->followers > 0;
         other = TAILQ_NEXT(other, link))
        if (other->leader == sequence && other->shared >= position)
            fork = MIN(fork, other->shared);
    return fork;
}

static bool is_landmark(const Scheduler *scheduler, const Sequence *sequence, int position) {
    const int left = sequence->prompt_count - position;
    return sequence->tokens->ids[position - 1] == scheduler->options.turn_start || left == 1 ||
           (sequence->may_approximate && left == QUESTION_TOKENS &&
            position - sequence->last_snapshot > QUESTION_TOKENS);
}

// Where the budget could not hold them all, snapshots thin out with their distance from the end.
static int least_gap(const Scheduler *scheduler, const Sequence *sequence, int position) {
    const SchedulerOptions *options = &scheduler->options;
    const size_t left = sequence->length - position;
    return (int)(left * options->slot_bytes / options->budget.idle_bytes);
}

static int choose(const Scheduler *scheduler, const Assignment *assignment, Snapshot *snapshots) {
    Sequence *sequence = assignment->sequence;
    const int end = sequence->computed + assignment->tokens;
    int count = 0;
    for (int position = sequence->computed, fork = -1; position <= end; position++) {
        const int gap = position - sequence->last_snapshot;
        if (gap <= MIN_GAP)
            continue;
        if (fork < position)
            fork = next_fork(scheduler, sequence, position);
        const bool landmark = position == fork || is_landmark(scheduler, sequence, position);
        if (position == fork || ((landmark || gap >= SNAPSHOT_INTERVAL) &&
                                 gap >= least_gap(scheduler, sequence, position))) {
            snapshots[count++] = (Snapshot){position, NO_SLOT, landmark};
            sequence->last_snapshot = position;
        }
    }
    return count;
}

void snapshots_plan(Scheduler *scheduler, StepPlan *plan, Assignment *assignment) {
    PrefixTree *tree = &scheduler->tree;
    Snapshot *snapshots = plan->snapshots + plan->snapshot_count;
    const int count = snapshots_are_kept(scheduler) ? choose(scheduler, assignment, snapshots) : 0;

    // If slots run out, it is the earliest that go without.
    int first = tree_needs_state(tree) ? count : 0;
    while (first > 0 && budget_allow_snapshot(&scheduler->options.budget, tree)) {
        snapshots[--first].slot = budget_take(&scheduler->options.budget, tree, ITEM_SLOT);
        block_pool_hold(&tree->slots, snapshots[first].slot);
    }
    assignment->snapshots = snapshots + first;
    assignment->snapshot_count = count - first;
    plan->snapshot_count += count;
}

// A run carries traces of the head that it was computed under. So a text gives none to strangers,
// unless its own request has chosen that mode.
static void publish(Scheduler *scheduler, const Sequence *sequence, Snapshot snapshot) {
    const bool has_salt = !digest_equal(sequence->salt, (Digest){{0}});
    const Computed computed = {{sequence->tokens->ids, sequence->computed, sequence->salt},
                               sequence->pages,
                               sequence->exact_until,
                               sequence->drift,
                               sequence->may_approximate || has_salt};
    tree_insert(&scheduler->tree, computed, snapshot);
}

void snapshots_publish(Scheduler *scheduler, const Assignment *assignment) {
    for (int i = 0; i < assignment->snapshot_count; i++) {
        const Snapshot snapshot = assignment->snapshots[i];
        publish(scheduler, assignment->sequence, snapshot);
        if (snapshot.slot != NO_SLOT)
            block_pool_drop(&scheduler->tree.slots, snapshot.slot);
    }
}

void snapshots_keep_last(Scheduler *scheduler, const Sequence *sequence) {
    const bool needs_state = tree_needs_state(&scheduler->tree);
    const int gap = sequence->computed - sequence->last_snapshot;
    if (snapshots_are_kept(scheduler) && gap > (needs_state ? MIN_GAP : 0))
        publish(scheduler, sequence,
                (Snapshot){sequence->computed, needs_state ? sequence->slot : NO_SLOT, true});
}
