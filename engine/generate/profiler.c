#include "engine/generate/profiler.h"

#include <stdlib.h>

#include "engine/base/memory.h"

_Static_assert((int)MAX_NODES <= (int)MAX_PROFILED_NODES, "a profile has room for every node");

Profiler *profiler_create(const Pool *pool) {
    Profiler *profiler = mem_alloc(1, sizeof *profiler);
    profiler->pool = pool;
    profiler->watches = mem_alloc_aligned(pool->thread_count, sizeof(Stopwatch));
    return profiler;
}

void profiler_destroy(Profiler **profiler) {
    if (*profiler)
        free((*profiler)->watches);
    free(*profiler);
    *profiler = NULL;
}

Stopwatch *profiler_begin_pass(Profiler *profiler, double start) {
    for (int i = 0; i < profiler->pool->thread_count; i++)
        profiler->watches[i] = (Stopwatch){.last = start};
    return profiler->watches;
}

// Lists the node if it is new.
static NodeProfile *find_node(StepProfile *profile, const Node *node) {
    for (int i = 0; i < profile->node_count; i++)
        if (profile->nodes[i].id == node->id)
            return &profile->nodes[i];
    profile->nodes[profile->node_count] = (NodeProfile){.id = node->id, .socket = node->socket};
    return &profile->nodes[profile->node_count++];
}

static void add_phases(PhaseTime *sums, const PhaseTime *phases) {
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        sums[phase].work += phases[phase].work;
        sums[phase].wait += phases[phase].wait;
    }
}

static const Node *node_of(const Pool *pool, int thread) {
    return pool->plan->teams[pool->workers[thread].team].node;
}

void profiler_add_step(Profiler *profiler, const Batch *batch, const StepTimes *times) {
    StepProfile *sum = batch_is_prefill(batch) ? &profiler->sums.prefill : &profiler->sums.decode;
    const double forward = times->forward_end - times->forward_start;
    if (batch->blocks.begin == 0) {
        sum->steps++;
        sum->tokens += batch->row_count;
    }
    sum->forward_seconds += forward;
    sum->other_seconds += times->end - times->start - forward;
    for (int i = 0; i < profiler->pool->thread_count; i++) {
        Stopwatch *watch = &profiler->watches[i];
        watch->phases[PHASE_SAMPLING].wait += times->forward_end - watch->last; // for the slowest
        add_phases(find_node(sum, node_of(profiler->pool, i))->phases, watch->phases);
    }
}

static void move_steps(const Pool *pool, StepProfile *own, StepProfile *sum) {
    sum->steps += own->steps;
    sum->tokens += own->tokens;
    sum->forward_seconds += own->forward_seconds;
    sum->other_seconds += own->other_seconds;
    for (int i = 0; i < pool->thread_count; i++)
        find_node(sum, node_of(pool, i))->threads++;
    for (const NodeProfile *node = own->nodes; node < own->nodes + own->node_count; node++)
        add_phases(find_node(sum, &(Node){.id = node->id})->phases, node->phases);
    *own = (StepProfile){0};
}

void profiler_take(Profiler *profiler, EngineProfile *sum) {
    move_steps(profiler->pool, &profiler->sums.prefill, &sum->prefill);
    move_steps(profiler->pool, &profiler->sums.decode, &sum->decode);
}
