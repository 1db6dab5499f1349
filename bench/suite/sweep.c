#include "bench/suite/sweep.h"

#include "numa/plan.h"

// On one socket, `layer` and `replica` are the same as `slice`; and on one node, `expert` is too.
int sweep_plan(Subject *first, Variant variants[MAX_VARIANTS]) {
    const EngineFacts *facts = &first->facts;
    const Strategy end = facts->sockets > 1 ? STRATEGY_END
                         : facts->nodes > 1 ? STRATEGY_LAYER
                                            : STRATEGY_SLICE;
    int count = 0;
    for (Strategy strategy = STRATEGY_SLICE; strategy < end; strategy++)
        if (strategy != facts->placement)
            variants[count++] = (Variant){strategy, 0};
    if (facts->sockets > 1)
        variants[count++] = (Variant){STRATEGY_SLICE, facts->first_socket_threads};
    if (end == STRATEGY_SLICE)
        subject_note(first, "On one node all placements are the same, so --sweep adds none.");
    return count;
}

Subject *sweep_add(Benchmark *benchmark, Variant variant, EngineOptions *options) {
    const bool is_narrow = variant.one_socket_threads > 0;
    const char *name = strategy_name(variant.placement);
    options->placement = variant.placement;
    options->tensor_parallel_size = is_narrow;
    options->data_parallel_size = 0;
    if (is_narrow)
        options->threads = variant.one_socket_threads;
    return benchmark_add(benchmark, mem_format("%s", is_narrow ? "1 socket" : name),
                         is_narrow
                             ? mem_format("--placement slice -tp 1 --threads %d", options->threads)
                             : mem_format("--placement %s", name));
}
