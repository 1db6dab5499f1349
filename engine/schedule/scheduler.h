// Keeps the sequences, and gives them slots, pages and tokens. It sees tokens and page numbers, and
// no weights. pacer.h decides whose turn it is.
//
// There is no prefill or decode phase: a sequence has `length` tokens, of which `computed` are in
// the cache, and steps close that gap. The queues are in order of priority and then of age. When
// pages run out, the last in that order gives up its own, and resumes later from what the prefix
// cache has kept.
#pragma once

#include "engine/cache/budget.h"
#include "engine/schedule/sequence.h"

typedef struct {
    int page_count, slot_count;     // for running sequences
    int mapped_pages, mapped_slots; // for them and the prefix cache
    size_t page_bytes, slot_bytes;
    Budget budget; // with no idle_bytes, nothing is cached

    int token_budget;
    int longest_chunk; // of one sequence in a step; 0 leaves that to the budget
    Token turn_start;  // the token that opens a message, or -1
    int seam;          // see runs_find
    bool has_disk;

    // Whether a step could compute these tokens now. If not, the sequence is assigned none. May be
    // NULL.
    bool (*is_ready)(void *context, Sequence *sequence, Range tokens);
    void *context;
} SchedulerOptions;

typedef struct {
    SchedulerOptions options;
    TAILQ_HEAD(SequenceQueue, Sequence) running, waiting; // each in order
    int running_count, waiting_count, loading_count;
    int stalled_count; // of those that run
    PrefixTree tree;

    Copying copying; // of the last plan; it holds what it reads

    uint64_t arrivals, preemptions;
    uint64_t prompt_tokens, exact_tokens, approximate_tokens, disk_tokens;
} Scheduler;

// The scheduler must not move afterwards.
void scheduler_init(Scheduler *scheduler, SchedulerOptions options);
void scheduler_free(Scheduler *scheduler);

// How many of the sequence's tokens are cached, or will be by the time that it runs.
int scheduler_foresee(Scheduler *scheduler, const Sequence *sequence);

// The sequence, at its longest, must fit in the pages alone.
void scheduler_add(Scheduler *scheduler, Sequence *sequence);

// The cache keeps what it has computed. Not for a sequence that is in a step, or is loading.
void scheduler_remove(Scheduler *scheduler, Sequence *sequence);

// A stalled sequence sits steps out, and is preempted as soon as another needs its slot or pages.
// Not for one that is in a step.
void scheduler_stall(Scheduler *scheduler, Sequence *sequence, bool stalled);

void step_plan_init(StepPlan *plan, const Scheduler *scheduler);
void step_plan_free(StepPlan *plan);

// Finds pages for the running sequences, and returns how many of them decode. A paused one is not
// preempted, so one that needs its pages waits for the end of that pass.
int scheduler_begin_plan(Scheduler *scheduler);

// Whether there is a slot, or a stalled sequence has one.
bool scheduler_may_admit(const Scheduler *scheduler);

// False if there is no room. Unless it is then loading, it must be assigned in the same plan.
bool scheduler_admit(Scheduler *scheduler, Sequence *sequence);

// Adds up to `most` tokens of a free sequence, and returns how many: 0 if it is not ready.
int scheduler_assign(Scheduler *scheduler, StepPlan *plan, Sequence *sequence, int most);

// Adds the sequences that decode, as far as the budget goes.
void scheduler_assign_replies(Scheduler *scheduler, StepPlan *plan);

// The caller then makes the `copying`, runs the step, and advances each assignment.
void scheduler_end_plan(Scheduler *scheduler);
void scheduler_advance(Scheduler *scheduler, const Assignment *assignment);

// In place of scheduler_advance, after a step that failed or was cut short. The caller then removes
// the sequence. The cache keeps no more of it, but with `keeps_earlier` the KV of its earlier
// steps, where that needs no state.
void scheduler_abandon(Scheduler *scheduler, const Assignment *assignment, bool keeps_earlier);

// Finds pages for up to `drafts` tokens after a planned sequence's last, if that preempts none.
// Returns how many there is room for.
int scheduler_make_room(Scheduler *scheduler, Sequence *sequence, int drafts);

// Ends a sequence's loading. After a failure it waits again, and the caller lowers `stored`.
void scheduler_loaded(Scheduler *scheduler, Sequence *sequence, bool succeeded);
