// Chooses the prompt to work on: the oldest, unless another has at most half as much left.
#pragma once

#include "engine/schedule/scheduler.h"

enum {
    MAX_OVERTAKEN = 8 // how many may be admitted ahead of the oldest prompt
};

// The prompts that could be worked on. Any member may be NULL.
typedef struct {
    Sequence *oldest;
    Sequence *shortest;
    Sequence *shortest_paused;
} Prompts;

// Leaves out those of a step that is being planned, and without `may_admit` those that wait.
Prompts prefill_candidates(const Scheduler *scheduler, bool may_admit);

// NULL if there is none. `may_pass` is false when it is the oldest's turn.
Sequence *prefill_choose(Prompts prompts, bool may_pass);

// Whether `a` is so much shorter than `b`, or so much more urgent, as to go first.
bool prefill_overtakes(const Sequence *a, const Sequence *b);
