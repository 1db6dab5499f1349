// A model's geometry, and the options of its blocks. The forward pass knows nothing else of its
// family.
#pragma once

#include <stdbool.h>

#include "engine/base/sizes.h"
#include "engine/types/limits.h"

typedef enum {
    LAYER_DELTA,
    LAYER_ATTENTION,
    LAYER_KIND_COUNT,
} LayerKind;

typedef struct {
    int query_heads, kv_heads, head_size;
    bool gated;   // q_proj gives each head its query and then a gate for its output
    bool qk_norm; // each head's q and k are normalised before they turn
    float scale;  // of the scores

    int rope_pairs;                            // element j turns with element j + rope_pairs
    float rope_frequencies[MAX_HEAD_SIZE / 2]; // radians a position
    int rope_sections[3]; // M-RoPE: how many pairs go by time, by row and by column
    float rope_scale;     // YaRN's factor on the elements that turn
} AttentionConfig;

typedef struct {
    int key_heads, value_heads, key_size, value_size, conv_taps;
    // The columns of a head's state are independent. Where threads outnumber heads, each head is
    // cut into this many strips of columns.
    int strips_per_head;
} DeltaConfig;

typedef struct {
    int dense_width;                           // of a dense FFN or the shared expert; 0 if neither
    int experts, active_experts, expert_width; // all 0 in a dense model
    bool normalizes_top_k; // the router's softmax is over a token's own experts, and not over all
    float dummy_decay;     // not 0 if dummy_routing.h chooses the experts
} FfnConfig;

typedef struct {
    const struct Family *family; // for the loader
    int vocab_size, hidden_size, max_positions;
    float norm_epsilon;
    bool tied_head;

    // Where each block's output is multiplied by r, the residual stream is held divided by r. So
    // blocks add to it as they are, and only these two know of r.
    float embedding_scale;  // the embedding's own multiplier / r
    float residual_epsilon; // for norms of the stream: norm_epsilon / r^2
    float logits_scale;     // the loader folds it into the final norm

    int layer_count;
    LayerKind layer_kinds[MAX_LAYERS];
    int layers_of_kind[LAYER_KIND_COUNT];

    AttentionConfig attention;
    DeltaConfig delta; // zeroed if no layer is of that kind
    FfnConfig ffn;
    int widest_gather; // of a part's matrices that gather their input; the loader sets it

    bool is_deterministic; // a token's numbers depend only on its own sequence

    // Set by --speculative-config.
    int draft_rows;  // the most in a step
    bool has_mtp;    // its layer counts in layers_of_kind, and not in layer_count
    bool stores_mtp; // the disk tier's files have that layer's KV; or else they are as without it
    int draft_vocabulary; // the ids below this can always be drafted; 0 drafts with the full head
} ModelConfig;

// A row for each expert, and then one for the shared expert's gate.
static inline int router_rows(const FfnConfig *ffn) {
    return ffn->experts + (ffn->dense_width > 0);
}

// The rows of q_proj for one head.
static inline int query_span(const AttentionConfig *attention) {
    return attention->head_size * (attention->gated ? 2 : 1);
}

// The rows of in_proj_qkv: all q, then all k, then all v.
static inline int delta_qkv_width(const DeltaConfig *delta) {
    return 2 * delta->key_heads * delta->key_size + delta->value_heads * delta->value_size;
}

static inline int delta_strips(const DeltaConfig *delta) {
    return delta->value_heads * delta->strips_per_head;
}

static inline int delta_strip_width(const DeltaConfig *delta) {
    return delta->value_size / MAX(delta->strips_per_head, 1);
}

static inline size_t delta_strip_floats(const DeltaConfig *delta) {
    return (size_t)delta->key_size * delta_strip_width(delta);
}

// The convolution goes head by head, through the heads of q, then of k, then of v.
static inline int delta_conv_heads(const DeltaConfig *delta) {
    return 2 * delta->key_heads + delta->value_heads;
}

// Where such a head starts among the rows of in_proj_qkv. It may be the one after the last.
static inline int delta_first_channel(const DeltaConfig *delta, int head) {
    const int keys = MIN(head, 2 * delta->key_heads);
    return keys * delta->key_size + (head - keys) * delta->value_size;
}

static inline Range delta_head_channels(const DeltaConfig *delta, int head) {
    return (Range){delta_first_channel(delta, head), delta_first_channel(delta, head + 1)};
}
