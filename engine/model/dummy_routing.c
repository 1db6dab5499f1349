#include "engine/model/dummy_routing.h"

#include <math.h>

#include "engine/base/random.h"

// Of the chances of all ranks, the share of those below x * experts is expm1(-decay * x) over
// expm1(-decay).
float dummy_routing_decay(const FfnConfig *ffn, double imbalance) {
    double low = 1e-6, high = 64.0 * ffn->experts;
    for (int i = 0; i < 64; i++) {
        const double decay = (low + high) / 2;
        const double busiest = ffn->experts * expm1(-decay / ffn->experts) / expm1(-decay);
        *(busiest < imbalance ? &low : &high) = decay;
    }
    return (float)low;
}

// A permutation of the numbers below `count`. Each round permutes those below the next power of
// two, and a result that is too large goes through again (cycle walking).
static int permute(int index, int count, uint64_t key) {
    const int bits = __builtin_ctzl(next_power_of_two(count));
    uint64_t x = index;
    do {
        Random random = {key};
        for (int round = 0; round < 3; round++) {
            const uint64_t r = random_bits(&random);
            x = (x * (r | 1) + (r >> 32)) & ((UINT64_C(1) << bits) - 1);
            x ^= x >> (bits / 2 + 1);
        }
    } while (x >= (uint64_t)count);
    return (int)x;
}

// Systematic sampling: evenly spaced quantiles, from a random start, give each rank exactly its
// chance and none twice. The clamp is for rounding.
static void draw(const FfnConfig *ffn, int layer, double start, Route *routes) {
    const int wanted = ffn->active_experts;
    const double decay = ffn->dummy_decay, total = expm1(-decay);
    for (int i = 0, rank = -1; i < wanted; i++) {
        const double x = -log1p((start + i) / wanted * total) / decay;
        rank = (int)fmin(fmax(x * ffn->experts, rank + 1), ffn->experts - wanted + i);
        routes[i].expert = permute(rank, ffn->experts, layer);
    }
}

void dummy_routing_apply(const FfnConfig *ffn, int layer, const Batch *batch, Range rows,
                         Route *routes) {
    for (int row = rows.begin; row < rows.end; row++) {
        const Segment *segment = batch_segment_of(batch, row);
        const uint64_t position = segment->position + row - segment->rows.begin;
        Random random = {position << 32 | (uint32_t)batch->tokens[row]};
        random.state = random_bits(&random) + layer;
        draw(ffn, layer, random_unit(&random), routes + row * ffn->active_experts);
    }
}
