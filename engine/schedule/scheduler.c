#include "engine/schedule/scheduler.h"

#include <assert.h>

#include "engine/schedule/prefill_policy.h"
#include "engine/schedule/reuse.h"
#include "engine/schedule/snapshots.h"

enum {
    MIN_SHARED = 16, // fewer tokens are not worth waiting a step for
    WAIT_FACTOR = 4, // nor, to a short prompt, is less than a quarter of a chunk
};

void scheduler_init(Scheduler *scheduler, SchedulerOptions options) {
    if (options.longest_chunk == 0)
        options.longest_chunk = options.token_budget;
    *scheduler = (Scheduler){
        .options = options,
        .tree.tracks_unsaved = options.has_disk,
    };
    block_pool_init(&scheduler->tree.pages, options.mapped_pages, options.page_bytes);
    block_pool_init(&scheduler->tree.slots, options.mapped_slots, options.slot_bytes);
    tree_init(&scheduler->tree);
    TAILQ_INIT(&scheduler->running);
    TAILQ_INIT(&scheduler->waiting);
}

void scheduler_free(Scheduler *scheduler) {
    assert(scheduler->running_count == 0 && scheduler->waiting_count == 0);
    reuse_end_copying(scheduler);
    tree_free(&scheduler->tree);
    free(scheduler->copying.kv);
    free(scheduler->copying.states);
}

// Sequences with one prefix: the first computes it, and the others wait to find it in the cache.

static int tokens_shared(const Sequence *sequence, const Sequence *other) {
    const Prefix prefix = sequence_prefix(sequence);
    const bool is_exact = !other->running || sequence->may_approximate;
    const int most = MIN(other->length, is_exact ? INT32_MAX : other->exact_until);
    if (!digest_equal(prefix.salt, other->salt) || other->priority > sequence->priority)
        return 0;
    return tokens_in_common(prefix.ids, other->tokens->ids, MIN(prefix.count, most));
}

static int tokens_cached(Scheduler *scheduler, const Sequence *sequence) {
    return tree_match(&scheduler->tree, sequence_prefix(sequence), sequence->may_approximate)
        .resume.position;
}

static void stop_following(Sequence *sequence) {
    if (sequence->leader)
        sequence->leader->followers--;
    sequence->leader = NULL;
    sequence->shared = 0;
}

static void consider_following(Scheduler *scheduler, Sequence *sequence, Sequence *leader) {
    const int shared = snapshots_are_kept(scheduler) ? tokens_shared(sequence, leader) : 0;
    if (shared < leader->computed + MIN_SHARED || shared <= sequence->shared || leader->stalled)
        return;
    const int gain = shared - tokens_cached(scheduler, sequence);
    const int chunk = MIN(sequence_left(leader), scheduler->options.longest_chunk);
    if (gain < MIN_SHARED || (gain < chunk / WAIT_FACTOR && prefill_overtakes(sequence, leader)))
        return;
    stop_following(sequence);
    sequence->leader = leader;
    sequence->shared = shared;
    leader->followers++;
}

static void gather_followers(Scheduler *scheduler, Sequence *leader) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->waiting, link)
        consider_following(scheduler, sequence, leader);
}

static void expect(Scheduler *scheduler, Sequence *sequence) {
    const int cached = snapshots_are_kept(scheduler) ? tokens_cached(scheduler, sequence) : 0;
    sequence->expected = MAX(cached, sequence->stored);
}

static void release_followers(Scheduler *scheduler, const Sequence *leader, int up_to) {
    for (Sequence *sequence = TAILQ_FIRST(&scheduler->waiting); sequence && leader->followers > 0;
         sequence = TAILQ_NEXT(sequence, link)) {
        if (sequence->leader == leader && sequence->shared <= up_to) {
            stop_following(sequence);
            expect(scheduler, sequence);
        }
    }
}

int scheduler_foresee(Scheduler *scheduler, const Sequence *sequence) {
    if (!snapshots_are_kept(scheduler))
        return 0;
    int most = tokens_cached(scheduler, sequence);
    const Sequence *other;
    TAILQ_FOREACH (other, &scheduler->running, link)
        most = MAX(most, tokens_shared(sequence, other));
    TAILQ_FOREACH (other, &scheduler->waiting, link)
        most = MAX(most, tokens_shared(sequence, other));
    return most;
}

// The queues

static void insert_in_order(struct SequenceQueue *queue, Sequence *sequence) {
    Sequence *ahead = TAILQ_LAST(queue, SequenceQueue);
    while (ahead && sequence_goes_before(sequence, ahead))
        ahead = TAILQ_PREV(ahead, SequenceQueue, link);
    if (ahead)
        TAILQ_INSERT_AFTER(queue, ahead, sequence, link);
    else
        TAILQ_INSERT_HEAD(queue, sequence, link);
}

static void enqueue(Scheduler *scheduler, Sequence *sequence) {
    expect(scheduler, sequence);
    sequence->overtaken = 0;
    insert_in_order(&scheduler->waiting, sequence);
    scheduler->waiting_count++;
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
    sequence->arrival = scheduler->arrivals++;
    enqueue(scheduler, sequence);
    Sequence *leader;
    TAILQ_FOREACH (leader, &scheduler->running, link)
        consider_following(scheduler, sequence, leader);
}

void scheduler_remove(Scheduler *scheduler, Sequence *sequence) {
    if (!sequence->running) {
        stop_following(sequence);
        TAILQ_REMOVE(&scheduler->waiting, sequence, link);
        scheduler->waiting_count--;
        return;
    }
    assert(!sequence->loading);
    TAILQ_REMOVE(&scheduler->running, sequence, link);
    scheduler->running_count--;
    scheduler->stalled_count -= sequence->stalled;
    snapshots_keep_last(scheduler, sequence);
    release_followers(scheduler, sequence, INT32_MAX);
    reuse_release(scheduler, sequence);
    sequence->running = false;
    sequence->computed = 0;
}

void scheduler_loaded(Scheduler *scheduler, Sequence *sequence, bool succeeded) {
    sequence->loading = false;
    scheduler->loading_count--;
    if (succeeded) {
        scheduler->disk_tokens += sequence->stored - sequence->computed;
        sequence->computed = sequence->fork = sequence->stored;
        return;
    }
    sequence->computed = 0; // its slot holds nothing worth keeping
    scheduler_remove(scheduler, sequence);
    enqueue(scheduler, sequence);
}

void scheduler_stall(Scheduler *scheduler, Sequence *sequence, bool stalled) {
    if (sequence->running)
        scheduler->stalled_count += stalled - sequence->stalled;
    sequence->stalled = stalled;
    release_followers(scheduler, sequence, INT32_MAX);
}

// Planning

void step_plan_init(StepPlan *plan, const Scheduler *scheduler) {
    *plan = (StepPlan){
        .assignments = mem_alloc(scheduler->options.slot_count, sizeof *plan->assignments),
        .snapshots = mem_alloc(scheduler->options.token_budget, sizeof *plan->snapshots),
    };
}

void step_plan_free(StepPlan *plan) {
    free(plan->assignments);
    free(plan->snapshots);
}

// The last that is stalled, or else the last of all.
static Sequence *find_victim(Scheduler *scheduler) {
    Sequence *last = TAILQ_LAST(&scheduler->running, SequenceQueue);
    while (scheduler->stalled_count > 0 ? !last->stalled : last->loading)
        last = TAILQ_PREV(last, SequenceQueue, link);
    return last;
}

static void preempt(Scheduler *scheduler, Sequence *sequence) {
    scheduler_remove(scheduler, sequence);
    enqueue(scheduler, sequence);
    scheduler->preemptions++;
}

static void grow_running(Scheduler *scheduler) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link) {
        while (!sequence->stalled && !reuse_take_pages(scheduler, sequence, sequence->length, 0)) {
            Sequence *victim = find_victim(scheduler);
            if (victim->paused)
                break;
            preempt(scheduler, victim);
            if (victim == sequence)
                return;
        }
    }
}

int scheduler_begin_plan(Scheduler *scheduler) {
    reuse_end_copying(scheduler);
    budget_make_room(&scheduler->options.budget, &scheduler->tree, 0, 0);
    grow_running(scheduler);
    int replies = 0;
    const Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        replies += sequence_decodes(sequence);
    return replies;
}

bool scheduler_may_admit(const Scheduler *scheduler) {
    return scheduler->running_count - scheduler->stalled_count < scheduler->options.slot_count;
}

bool scheduler_admit(Scheduler *scheduler, Sequence *sequence) {
    while (scheduler->running_count == scheduler->options.slot_count ||
           !reuse_admit(scheduler, sequence)) {
        if (scheduler->stalled_count == 0)
            return false;
        preempt(scheduler, find_victim(scheduler));
    }
    scheduler_remove(scheduler, sequence);
    sequence->running = true;
    insert_in_order(&scheduler->running, sequence);
    scheduler->running_count++;
    scheduler->loading_count += sequence->loading;
    if (sequence->loading)
        gather_followers(scheduler, sequence);
    return true;
}

int scheduler_assign(Scheduler *scheduler, StepPlan *plan, Sequence *sequence, int most) {
    const SchedulerOptions *options = &scheduler->options;
    if (!sequence->has_begun) {
        reuse_begin(scheduler, sequence);
        gather_followers(scheduler, sequence);
    }
    const int end = reuse_skip_grafts(scheduler, sequence);
    const int count = MIN(end - sequence->computed, MIN(most, options->longest_chunk));
    assert(count > 0 && plan->tokens + count <= options->token_budget);
    Assignment *assignment = &plan->assignments[plan->count++];
    *assignment = (Assignment){.sequence = sequence};
    sequence->planned = true;

    const Range tokens = {sequence->computed, sequence->computed + count};
    if (options->is_ready && !options->is_ready(options->context, sequence, tokens))
        return 0;
    assignment->tokens = count;
    plan->tokens += count;
    snapshots_plan(scheduler, plan, assignment);
    return count;
}

void scheduler_assign_replies(Scheduler *scheduler, StepPlan *plan) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (sequence_decodes(sequence) && plan->tokens < scheduler->options.token_budget)
            scheduler_assign(scheduler, plan, sequence, 1);
}

void scheduler_end_plan(Scheduler *scheduler) {
    budget_return_memory(&scheduler->options.budget, &scheduler->tree);
}

int scheduler_make_room(Scheduler *scheduler, Sequence *sequence, int drafts) {
    // No snapshot can be taken among drafts, so they stop where the next is due.
    const int until_due = sequence->last_snapshot + SNAPSHOT_INTERVAL - sequence->length;
    if (until_due > 0)
        drafts = MIN(drafts, until_due);
    reuse_take_pages(scheduler, sequence, sequence->length + drafts, 0);
    return MIN(drafts, sequence->page_count * PAGE_TOKENS - sequence->length);
}

static void leave_step(Sequence *sequence) {
    sequence->planned = sequence->paused = false;
    sequence->ahead = 0;
}

void scheduler_advance(Scheduler *scheduler, const Assignment *assignment) {
    Sequence *sequence = assignment->sequence;
    leave_step(sequence);
    sequence->computed += assignment->tokens + assignment->accepted;
    snapshots_publish(scheduler, assignment);
    release_followers(scheduler, sequence, sequence->computed);
}

void scheduler_abandon(Scheduler *scheduler, const Assignment *assignment, bool keeps_earlier) {
    for (int i = 0; i < assignment->snapshot_count; i++)
        if (assignment->snapshots[i].slot != NO_SLOT)
            block_pool_drop(&scheduler->tree.slots, assignment->snapshots[i].slot);
    Sequence *sequence = assignment->sequence;
    leave_step(sequence);
    sequence->last_snapshot = 0; // those of this step were never taken
    if (!keeps_earlier || tree_needs_state(&scheduler->tree))
        sequence->computed = 0;
}
