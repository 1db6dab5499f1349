// Made-up machines that run the 35B geometry. Their times are written here from measured rates and
// shares, and not with the scheduler's own model.
#pragma once

#include <math.h>

#include "engine/schedule/costs.h"

typedef struct {
    int layers, threads;
    double decode, decode_each; // seconds for a step of one reply, and for each further one
    double token;               // seconds for a prompt's token in one layer
    double experts;             // to read all of one layer's
    double pair;                // for a query and a key in one layer
} Machine;

// Two Zen 3 cores with 8 layers of BF16: 230 tokens a second of prefill, and 14 of decode.
static const Machine two_cores = {8, 2, 0.07, 0.02, 4.8e-4, 0.055, 1.3e-7};

// The estimates for two Xeon 6980P in BF16: 109 tokens a second for one stream, 556 for 32, and
// 3,600 for a prefill of 2,048.
static const Machine xeon = {40,     256,    1 / 109.0, (32 / 556.0 - 1 / 109.0) / 31,
                             5.9e-6, 1.5e-3, 1.2e-9};

static inline Geometry machine_geometry(const Machine *machine) {
    Geometry geometry = {
        .layer_count = machine->layers,
        .delta_weights = 2048 * (8192 + 2 * 4096),
        .attention_weights = 2048 * (3 * 4096 + 2 * 512),
        .dense_weights = 2048 * (3 * 512 + 256),
        .head_weights = 2048 * 248320,
        .pair_products = 2 * 4096,
        .expert_weights = 2048 * 3 * 512,
        .experts = 256,
        .active_experts = 8,
        .piece_rows = 64,
        .threads = machine->threads,
    };
    for (int i = 0; i < machine->layers; i++)
        geometry.attends[i] = i % 4 == 3;
    return geometry;
}

// Blocks beyond the layers' are the head.
static inline double machine_block(const Machine *machine, Load load, int block) {
    const double dense = 0.2 * machine->decode / machine->layers;
    if (block >= 2 * machine->layers)
        return 0.4 * machine->decode;
    if (block % 2 == 1)
        return 0.42 * machine->token * load.rows + machine->experts * (1 - exp(-load.rows / 32));
    if (block % 8 == 6)
        return dense + 0.45 * machine->token * load.rows + machine->pair * load.pairs;
    return dense + 0.62 * machine->token * load.rows;
}
