// The model families that load. A record says what a checkpoint calls things, and which options
// the blocks of the forward pass take. Only the tokenizer, for its exceptions, also names families.
#pragma once

#include "engine/base/status.h"
#include "engine/base/str.h"

// The settings that only some families have, or that they name differently.
typedef enum {
    KEY_DENSE_WIDTH, // of a dense model's FFN, or of the shared expert
    KEY_EXPERTS,
    KEY_ACTIVE_EXPERTS,
    KEY_EXPERT_WIDTH,
    KEY_EMBEDDING_MULTIPLIER,
    KEY_RESIDUAL_MULTIPLIER,
    KEY_ATTENTION_MULTIPLIER, // in place of 1 / sqrt(head size)
    KEY_LOGITS_DIVISOR,
    KEY_COUNT,
} Key;

// All are NULL in a family that lacks the setting.
typedef struct {
    const char *json, *gguf;
    const char *json_alias; // that transformers saves instead, or NULL
} KeyNames;

// Tensors go by Qwen3.5's names. In one that begins with the whole words `name`, a family may have
// `stored` in their place. Lists end with a NULL name.
typedef struct {
    const char *name, *stored;
} Rename;

// What the weights of a token's experts add up to.
typedef enum {
    TOP_K_NORMALIZED,      // 1
    TOP_K_UNLESS_DISABLED, // 1, or their share of a softmax over all if norm_topk_prob is false
    TOP_K_ONLY_IF_ENABLED, // that share, or 1 if norm_topk_prob is true
} TopKNorm;

typedef struct Family {
    const char *model_type;       // a config may add "_text"
    const char *architectures[2]; // the second may be NULL
    KeyNames keys[KEY_COUNT];
    const Rename *renames; // of layers' safetensors, or NULL; the first that exists is taken

    struct {
        const char *architecture;
        const Rename *renames;  // or NULL; they come before the usual names of gguf_names.c
        bool pairs_rotary_rows; // rows of q and k that turn together are neighbours
        bool tiles_value_heads; // those of one key head are not
    } gguf;

    bool zero_centered_norms; // a norm stores its weight's difference from 1
    bool qk_norm, output_gate;
    int head_size;         // if the config gives none; 0 for hidden size / heads
    double partial_rotary; // likewise; 0 if whole heads turn, whatever the config says
    bool has_delta_layers, has_mtp, has_vision;
    bool fuses_delta_inputs; // as in_proj_qkvz and in_proj_ba, unless a converter has split them
    TopKNorm top_k_norm;

    // For checkpoints that leave these out.
    int top_k; // or 0, and then no top_p either
    float top_p;
    const char *end_of_turn; // a token, or NULL
} Family;

// By config.json's first architecture, or else by its model_type. A refusal lists the families.
Status family_find(Str architecture, Str model_type, const Family **family, Error *error);

// By general.architecture.
Status family_find_gguf(Str architecture, const Family **family, Error *error);

static inline bool family_has(const Family *family, Key key) {
    return family->keys[key].json;
}
