#include "engine/schedule/scheduler.h"

#include <assert.h>

#include "engine/schedule/reuse.h"
#include "engine/schedule/snapshots.h"

enum {
    MIN_SHARED = 16 // fewer tokens are not worth waiting a step for
};

void scheduler_init(Scheduler *scheduler, SchedulerOptions options) {
    if (options.longest_chunk == 0)
        options.longest_chunk = options.token_budget;
    *scheduler = (Scheduler){
        .options = options,
        .tree.tracks_unsaved = options.has_disk,
        .snapshots = mem_alloc(options.token_budget, sizeof *scheduler->snapshots),
    };
    stock_init(&scheduler->tree.pages, options.mapped_pages, options.page_bytes);
    stock_init(&scheduler->tree.slots, options.mapped_slots, options.slot_bytes);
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
    free(scheduler->snapshots);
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
    if (shared < leader->computed + MIN_SHARED || shared <= sequence->shared ||
        shared < tokens_cached(scheduler, sequence) + MIN_SHARED)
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

static void release_followers(Scheduler *scheduler, const Sequence *leader, int up_to) {
    for (Sequence *sequence = TAILQ_FIRST(&scheduler->waiting); sequence && leader->followers > 0;
         sequence = TAILQ_NEXT(sequence, link))
        if (sequence->leader == leader && sequence->shared <= up_to)
            stop_following(sequence);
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

static bool goes_before(const Sequence *a, const Sequence *b) {
    return a->priority != b->priority ? a->priority < b->priority : a->arrival < b->arrival;
}

static void insert_in_order(struct SequenceQueue *queue, Sequence *sequence) {
    Sequence *ahead = TAILQ_LAST(queue, SequenceQueue);
    while (ahead && goes_before(sequence, ahead))
        ahead = TAILQ_PREV(ahead, SequenceQueue, link);
    if (ahead)
        TAILQ_INSERT_AFTER(queue, ahead, sequence, link);
    else
        TAILQ_INSERT_HEAD(queue, sequence, link);
}

static void enqueue(Scheduler *scheduler, Sequence *sequence) {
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
    release_followers(scheduler, sequence, INT32_MAX);
    snapshots_keep_last(scheduler, sequence);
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

// Planning

static void preempt_last(Scheduler *scheduler) {
    Sequence *last = TAILQ_LAST(&scheduler->running, SequenceQueue);
    while (last->loading)
        last = TAILQ_PREV(last, SequenceQueue, link);
    scheduler_remove(scheduler, last);
    enqueue(scheduler, last);
    scheduler->preemptions++;
}

static void grow_running(Scheduler *scheduler) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link) {
        while (!reuse_take_pages(scheduler, sequence, sequence->length, 0)) {
            preempt_last(scheduler);
            if (!sequence->running)
                return;
        }
    }
}

// The first waiting sequence, now running; or NULL if it must wait on. Only one that follows a
// leader is overtaken.
static Sequence *admit(Scheduler *scheduler) {
    if (scheduler->running_count == scheduler->options.slot_count)
        return NULL;
    Sequence *sequence = TAILQ_FIRST(&scheduler->waiting);
    while (sequence && sequence->leader)
        sequence = TAILQ_NEXT(sequence, link);
    if (!sequence || !reuse_admit(scheduler, sequence))
        return NULL;
    scheduler_remove(scheduler, sequence);
    sequence->running = true;
    insert_in_order(&scheduler->running, sequence);
    scheduler->running_count++;
    scheduler->loading_count += sequence->loading;
    return sequence;
}

static Assignment assign(Scheduler *scheduler, Sequence *sequence, int *budget) {
    if (!sequence->has_begun) {
        reuse_begin(scheduler, sequence);
        gather_followers(scheduler, sequence);
    }
    const int end = reuse_skip_grafts(scheduler, sequence);
    Assignment assignment = {
        .sequence = sequence,
        .tokens = MIN(end - sequence->computed, MIN(*budget, scheduler->options.longest_chunk)),
    };
    assert(assignment.tokens > 0);
    const SchedulerOptions *options = &scheduler->options;
    const Range tokens = {sequence->computed, sequence->computed + assignment.tokens};
    if (options->is_ready && !options->is_ready(options->context, sequence, tokens))
        return (Assignment){.sequence = sequence};
    *budget -= assignment.tokens;
    snapshots_plan(scheduler, &assignment);
    return assignment;
}

int scheduler_plan(Scheduler *scheduler, Assignment *plan) {
    const Budget *memory = &scheduler->options.budget;
    reuse_end_copying(scheduler);
    scheduler->snapshot_count = 0;
    budget_make_room(memory, &scheduler->tree, 0, 0);
    grow_running(scheduler);

    int count = 0, budget = scheduler->options.token_budget;
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (!sequence->loading && sequence->length - sequence->computed == 1 && budget > 0)
            plan[count++] = assign(scheduler, sequence, &budget);
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (!sequence->loading && sequence->length - sequence->computed > 1 && budget > 0)
            plan[count++] = assign(scheduler, sequence, &budget);
    while (budget > 0 && (sequence = admit(scheduler))) {
        if (sequence->loading)
            gather_followers(scheduler, sequence);
        else
            plan[count++] = assign(scheduler, sequence, &budget);
    }
    budget_return_memory(memory, &scheduler->tree);
    return count;
}

int scheduler_make_room(Scheduler *scheduler, Sequence *sequence, int drafts) {
    // No snapshot can be taken among drafts, so they stop where the next is due.
    const int until_due = sequence->last_snapshot + SNAPSHOT_INTERVAL - sequence->length;
    if (until_due > 0)
        drafts = MIN(drafts, until_due);
    reuse_take_pages(scheduler, sequence, sequence->length + drafts, 0);
    return MIN(drafts, sequence->page_count * PAGE_TOKENS - sequence->length);
}

void scheduler_advance(Scheduler *scheduler, const Assignment *assignment) {
    Sequence *sequence = assignment->sequence;
    sequence->computed += assignment->tokens + assignment->accepted;
    snapshots_publish(scheduler, assignment);
    release_followers(scheduler, sequence, sequence->computed);
}

void scheduler_abandon(Scheduler *scheduler, const Assignment *assignment) {
    for (int i = 0; i < assignment->snapshot_count; i++)
        if (assignment->snapshots[i].slot != NO_SLOT)
            stock_drop(&scheduler->tree.slots, assignment->snapshots[i].slot);
    assignment->sequence->computed = 0;
}
