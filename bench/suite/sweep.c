#include "bench/suite/sweep.h"

#include <string.h>

#include "engine/base/sizes.h"

// On one socket, `layer` and `replica` are the same as `slice`; and on one node, `expert` is too.
int sweep_plan(Subject *first, Variant variants[MAX_VARIANTS]) {
    static const char *const placements[] = {"slice", "expert", "layer", "replica"};
    const EngineFacts *facts = &first->facts;
    const size_t distinct = facts->sockets > 1 ? COUNT_OF(placements) : facts->nodes > 1 ? 2 : 0;
    int count = 0;
    for (size_t i = 0; i < distinct; i++)
        if (strcmp(placements[i], facts->placement) != 0)
            variants[count++] = (Variant){placements[i], 0};
    if (facts->sockets > 1)
        variants[count++] = (Variant){"slice", facts->first_socket_threads};
    if (distinct == 0)
        subject_note(first, "On one node all placements are the same, so --sweep adds none.");
    return count;
}

Subject *sweep_add(Benchmark *benchmark, Variant variant, EngineOptions *options) {
    const bool is_narrow = variant.one_socket_threads > 0;
    options->placement = variant.placement;
    options->tensor_parallel_size = is_narrow;
    options->data_parallel_size = 0;
    if (is_narrow)
        options->threads = variant.one_socket_threads;
    return benchmark_add(benchmark, mem_format("%s", is_narrow ? "1 socket" : variant.placement),
                         is_narrow
                             ? mem_format("--placement slice -tp 1 --threads %d", options->threads)
                             : mem_format("--placement %s", variant.placement));
}
