// Divides a replica's time between replies and prompts. It reads no clock and runs no model.
//
// Small chunks would keep replies flowing, but each chunk reads all the weights again, which for a
// mixture of experts is many times a decode step's. So chunks stay large, and their forward passes
// are paused between blocks: for the replies when their gap is nearly over, for a shorter prompt,
// or for good. A chunk shrinks only until one block fits in the gap. Prompts that fit in it whole
// share the replies' step.
#pragma once

#include "engine/schedule/costs.h"
#include "engine/schedule/scheduler.h"

enum {
    MAX_PASSES = 4, // under way at once; all but one may be paused
    TIMED_STEPS = 5,
};

typedef struct {
    double last[TIMED_STEPS], median;
    unsigned count;
} StepSeconds;

// One step's forward pass.
typedef struct {
    StepPlan plan;
    Load load;        // of its prompts
    bool has_replies; // only then may it have drafts
    bool is_whole;    // it runs in one turn
    int blocks_done;  // more than 0 while it is paused

    // The caller sets these before its first turn; see replica_layer_blocks.
    int layer_blocks, mixer_pieces, head_blocks;
} Pass;

typedef struct {
    Scheduler *scheduler;
    double chosen_gap; // in seconds, or 0
    Costs costs;
    Pass passes[MAX_PASSES];

    StepSeconds decode;      // of the steps that have only replies
    StepSeconds lone_decode; // of those with the fewest so far
    int fewest_replies;

    int replies;      // that wait for a token
    double gap_start; // since when
    bool has_read;    // a prompt has had a turn since then
    double debt;      // seconds that the oldest prompt has lost to those that passed it
    bool is_passing;  // the current turn adds to that
    bool was_blocked; // the last turn's prompts all waited for an image or a mask
} Pacer;

// Borrows the scheduler. A `gap` of 0 lets it follow the time of a decode step.
void pacer_init(Pacer *pacer, Scheduler *scheduler, const Geometry *geometry, double gap);
void pacer_free(Pacer *pacer);

// The longest that a reply should now wait for a token, in seconds.
double pacer_gap(const Pacer *pacer);

// How long other work may take before the replies are due; it may be negative or infinite.
double pacer_slack(const Pacer *pacer, double now);

// A turn is these three calls, in order.

// The pass to work on, or NULL if there is nothing to do. For a new one, the caller first makes the
// scheduler's `copying`.
Pass *pacer_choose(Pacer *pacer, double now);

// The blocks to run.
Range pacer_blocks(const Pacer *pacer, const Pass *pass, double now);

// They took `seconds`. True if the pass is over: then the caller advances its assignments. If not,
// the caller advances those that have no tokens, and takes them out of the plan.
bool pacer_record(Pacer *pacer, Pass *pass, Range blocks, double seconds, double now);

// The time that a paused pass still needs.
double pacer_seconds_left(const Pacer *pacer, const Pass *pass);

// Frees a pass that is over, or whose assignments the caller has abandoned.
void pacer_end(Pass *pass);
