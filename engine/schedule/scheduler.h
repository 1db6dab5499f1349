// Decides which tokens each step computes. It sees tokens and page numbers, and no weights.
//
// There is no prefill or decode phase: a sequence has `length` tokens, of which `computed` are in
// the cache, and a step closes that gap under one budget of tokens. Sequences that lack one token
// go first, so replies keep flowing while a long prompt is read. Otherwise the order is by
// priority and then by age. When pages run out, the last in that order gives up its own, and
// resumes later from what the prefix cache has kept.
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
    PrefixTree tree;

    // Of the last plan.
    Copying copying;     // it holds what it reads
    Snapshot *snapshots; // [token_budget]
    int snapshot_count;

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

// Fills `plan`, which has room for one assignment a slot, and returns how many there are. That is
// 0 only if there is no sequence, or if all wait for the disk tier. The caller makes the
// scheduler's `copying`, runs the step, and then calls scheduler_advance for each assignment.
int scheduler_plan(Scheduler *scheduler, Assignment *plan);
void scheduler_advance(Scheduler *scheduler, const Assignment *assignment);

// In place of scheduler_advance, after a step that has failed. The caller then removes the
// sequence, and the cache keeps no more of it.
void scheduler_abandon(Scheduler *scheduler, const Assignment *assignment);

// Finds pages for up to `drafts` tokens after a planned sequence's last, if that preempts none.
// Returns how many there is room for.
int scheduler_make_room(Scheduler *scheduler, Sequence *sequence, int drafts);

// Ends a sequence's loading. After a failure it waits again, and the caller lowers `stored`.
void scheduler_loaded(Scheduler *scheduler, Sequence *sequence, bool succeeded);
