// A placement of a large model with no weights in it.
#pragma once

#include "engine/runtime/runtime.h"
#include "tests/options.h"
#include "tests/unit.h"

// `overrides` are laid over the 35B geometry.
static inline void sketch_prepare(Runtime *runtime, const char *overrides, const char *topology) {
    const EngineOptions options = {.model = "bench/35b-geometry",
                                   .hf_overrides = json_literal(overrides),
                                   .topology = topology,
                                   .max_num_batched_tokens = 512};
    *runtime = (Runtime){0};
    assert_ok(runtime_prepare(runtime, &options, &error));
}

static inline Placement *sketch_place(Runtime *runtime, Strategy strategy) {
    placement_free(&runtime->placement);
    assert_ok(placement_create(&runtime->input, strategy, &runtime->placement, &error));
    return runtime->placement;
}
