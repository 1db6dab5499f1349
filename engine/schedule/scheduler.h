// Decides which tokens each step computes. It sees counts and page numbers, and no weights.
//
// There is no prefill or decode phase: a sequence has `length` tokens, of which `computed` are in
// the cache, and a step closes that gap under one budget of tokens. Sequences that lack one token
// go first, so replies keep flowing while a long prompt is read. Otherwise the order is by
// priority and then by age. When pages run out, the last in that order gives up its own, and is
// computed again later.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

// The caller owns it, and sets `length`, `pages` and `priority`.
typedef struct Sequence {
    int length;
    int computed;
    int *pages; // with room for the sequence at its longest
    int page_count;
    int slot;
    int64_t priority; // lower goes first
    uint64_t arrival;
    bool running; // it holds a slot and pages
    TAILQ_ENTRY(Sequence) link;
} Sequence;

// The next `tokens` of a sequence, from `computed` on.
typedef struct {
    Sequence *sequence;
    int tokens;
} Assignment;

// The most recently freed comes first, so memory that was never needed is never touched.
typedef struct {
    int *items;
    int count;
} FreeList;

typedef struct {
    TAILQ_HEAD(SequenceQueue, Sequence) running, waiting; // each in order
    int running_count, waiting_count;
    FreeList pages, slots;
    int token_budget;
    int longest_chunk; // of one sequence in a step; it starts as the budget, and may be lowered
    uint64_t arrivals, preemptions;
} Scheduler;

// The scheduler must not move afterwards.
void scheduler_init(Scheduler *scheduler, int page_count, int slot_count, int token_budget);
void scheduler_free(Scheduler *scheduler);

// The sequence, at its longest, must fit in the pages alone.
void scheduler_add(Scheduler *scheduler, Sequence *sequence);
void scheduler_remove(Scheduler *scheduler, Sequence *sequence);

// Fills `plan`, which has room for one assignment a slot, and returns how many there are: at least
// one, if there is any sequence. The caller then advances `computed`, and `length` when it samples.
int scheduler_plan(Scheduler *scheduler, Assignment *plan);
