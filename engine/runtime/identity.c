#include "engine/runtime/identity.h"

#include <math.h>
#include <xxhash.h>

#include "engine/load/config/family.h"

// New values go after these.
_Static_assert(QUANTIZE_NONE == 0 && QUANTIZE_INT8 == 1 && QUANTIZE_INT4 == 2, "stored");
_Static_assert(KV_BF16 == 0 && KV_F32 == 1 && KV_INT8 == 2, "stored");
_Static_assert(OFFLOAD_HEAD == 1 && OFFLOAD_DENSE == 2 && OFFLOAD_VISION == 4, "stored");

// Of the multipliers and the router's softmax. It is 0 if they are the usual ones.
static uint64_t hash_variations(const ModelConfig *config) {
    const float all[] = {
        config->embedding_scale - 1,
        config->residual_epsilon - config->norm_epsilon,
        config->logits_scale - 1,
        config->attention.scale - 1 / sqrtf((float)config->attention.head_size),
        config->ffn.experts > 0 && !config->ffn.normalizes_top_k ? 1 : 0,
    };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i] != 0)
            return XXH3_64bits(all, sizeof all);
    return 0;
}

// The list cannot grow. A new fact is added to the first, and is 0 for every earlier model.
void identity_of_model(const ModelConfig *config, uint64_t weights, Precision precision,
                       const Tier *tier, GemmLibrary gemm, uint64_t identity[2]) {
    const AttentionConfig *attention = &config->attention;
    const uint64_t facts[] = {
        weights + hash_variations(config) + float_to_bits(config->ffn.dummy_decay) +
            config->is_deterministic,
        !config->family->zero_centered_norms,
        config->ffn.active_experts,
        config->delta.key_heads,
        attention->head_size,
        float_to_bits(config->norm_epsilon),
        float_to_bits(attention->rope_scale),
        XXH3_64bits(attention->rope_frequencies, attention->rope_pairs * sizeof(float)),
        precision.exact,
        precision.ffn,
        precision.dense,
        precision.kv,
        tier->cache_id,
        gemm == GEMM_ONEDNN,
    };
    const XXH128_hash_t hash = XXH3_128bits_withSeed(facts, sizeof facts, precision.offload);
    identity[0] = hash.low64;
    identity[1] = hash.high64;
}

uint64_t identity_of_tower(const VisionConfig *tower, const AttentionConfig *text,
                           uint64_t weights) {
    const int counts[] = {tower->heads, text->rope_sections[1], text->rope_sections[2]};
    uint64_t hash = XXH3_64bits_withSeed(counts, sizeof counts, weights);
    hash = XXH3_64bits_withSeed(tower->mean, sizeof tower->mean, hash);
    return XXH3_64bits_withSeed(tower->deviation, sizeof tower->deviation, hash);
}
