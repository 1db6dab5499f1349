// A replica's shape, as the scheduler's costs see it.
#pragma once

#include "engine/model/replica.h"
#include "engine/schedule/costs.h"

_Static_assert((int)MAX_LAYERS <= (int)MAX_COSTED_LAYERS, "a geometry has room for every layer");

static inline Geometry geometry_of(const Model *model) {
    const ModelConfig *config = &model->config;
    const AttentionConfig *attention = &config->attention;
    const DeltaConfig *delta = &config->delta;
    const FfnConfig *ffn = &config->ffn;
    const double hidden = config->hidden_size;
    const int queries = attention->query_heads * attention->head_size;
    const int keys = attention->kv_heads * attention->head_size;
    Geometry geometry = {
        .layer_count = config->layer_count,
        .delta_weights =
            hidden * (delta_qkv_width(delta) + 2 * delta->value_heads * delta->value_size),
        .attention_weights = hidden * ((2 + attention->gated) * queries + 2 * keys),
        .dense_weights = hidden * (3 * ffn->dense_width + ffn->experts),
        .head_weights = hidden * config->vocab_size,
        .pair_products = 2 * queries,
        .expert_weights = hidden * 3 * ffn->expert_width,
        .experts = ffn->experts,
        .active_experts = ffn->active_experts,
        .head_rows = HEAD_ROWS,
        .piece_rows = model_is_pipeline(model) ? INT32_MAX : PIECE_ROWS,
        .threads = plan_threads(model->plan, model->teams),
    };
    for (int i = 0; i < config->layer_count; i++)
        geometry.attends[i] = config->layer_kinds[i] == LAYER_ATTENTION;
    return geometry;
}
