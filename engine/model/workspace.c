#include "engine/model/workspace.h"

#include <stdlib.h>

DeltaColumns delta_columns(const DeltaConfig *delta) {
    const size_t gates = ROUND_UP(delta->value_heads, PANEL_ROWS);
    DeltaColumns at = {.z = delta_qkv_width(delta)};
    at.a = at.z + (size_t)delta->value_heads * delta->value_size;
    at.b = at.a + gates;
    at.stride = at.b + gates;
    return at;
}

AttentionColumns attention_columns(const AttentionConfig *attention) {
    const size_t kv_width = (size_t)attention->kv_heads * attention->head_size;
    AttentionColumns at = {.k = (size_t)attention->query_heads * query_span(attention)};
    at.v = at.k + kv_width;
    at.stride = at.v + kv_width;
    return at;
}

static int mixed_width(const ModelConfig *config) {
    return MAX(config->attention.query_heads * config->attention.head_size,
               config->delta.value_heads * config->delta.value_size);
}

size_t packed_capacity(const ModelConfig *config) {
    const int ffn_width = MAX(config->ffn.dense_width, config->ffn.expert_width);
    const int widest = MAX(MAX(config->hidden_size, mixed_width(config)), ffn_width);
    return 2 * ONEDNN_ROWS * packed_stride(widest) * sizeof(float);
}

#define TAKE(pointer, count) ((pointer) = region_take(region, count, sizeof *(pointer)))

static void lay_out_scratch(const ModelConfig *config, size_t rows, Region *region, Scratch *own) {
    const size_t active = config->ffn.active_experts;
    const size_t channels = delta_head_channels(&config->delta);
    TAKE(own->normed, config->hidden_size);
    TAKE(own->packed, packed_capacity(config));
    TAKE(own->products, config->ffn.experts + 1);
    TAKE(own->routes, FEW_ROWS * active);
    TAKE(own->expert_ends, config->ffn.experts);
    TAKE(own->sorted_rows, rows * active);
    TAKE(own->sorted_index, rows * active);
    TAKE(own->conv_in, (MAX_CONV_TAPS + DELTA_CHUNK) * channels);
    TAKE(own->conv_out, DELTA_CHUNK * channels);
    TAKE(own->queries, MAX_QUERIES * config->attention.head_size);
    TAKE(own->carried, 1);
    TAKE(own->begun, 1);
    TAKE(own->parts_done, 1);
}

static void lay_out(const ModelConfig *config, Workspace *w) {
    const FfnConfig *ffn = &config->ffn;
    const size_t rows = w->max_rows, routes = rows * ffn->active_experts;
    Region *region = &w->region;
    TAKE(w->residual, rows * config->hidden_size);
    TAKE(w->rotation, rows * 2 * config->attention.rope_pairs);
    TAKE(w->projected, rows * MAX(delta_columns(&config->delta).stride,
                                  attention_columns(&config->attention).stride));
    TAKE(w->mixed, rows * mixed_width(config));
    TAKE(w->dense_inner, rows * ffn->dense_width);
    if (ffn->experts > 0) {
        TAKE(w->router_logits, rows * ROUND_UP(ffn->experts + 1, PANEL_ROWS));
        TAKE(w->routes, routes);
        TAKE(w->dense_out, rows * config->hidden_size);
        TAKE(w->expert_inner, routes * ffn->expert_width);
        TAKE(w->expert_out, routes * config->hidden_size);
    }
    TAKE(w->logits, (size_t)HEAD_ROWS * ROUND_UP(config->vocab_size, PANEL_ROWS));
    for (int thread = 0; thread < w->thread_count; thread++)
        lay_out_scratch(config, rows, region, w->scratch ? &w->scratch[thread] : &(Scratch){0});
}

size_t workspace_bytes(const ModelConfig *config, int max_rows, int threads) {
    Workspace sketch = {.max_rows = max_rows, .thread_count = threads};
    lay_out(config, &sketch);
    return sketch.region.used;
}

Status workspace_create(const ModelConfig *config, int max_rows, int threads, Workspace *workspace,
                        Error *error) {
    *workspace = (Workspace){.max_rows = max_rows, .thread_count = threads};
    workspace->scratch = mem_alloc(threads, sizeof *workspace->scratch);
    lay_out(config, workspace);
    TRY(region_map(&workspace->region, "activations", error));
    lay_out(config, workspace);
    return STATUS_OK;
}

void workspace_free(Workspace *workspace) {
    for (int thread = 0; thread < workspace->thread_count; thread++)
        for (int i = 0; i < MAX_DEPTHS; i++)
            onednn_destroy(&workspace->scratch[thread].onednn[i]);
    free(workspace->scratch);
    region_unmap(&workspace->region);
    region_unmap(&workspace->onednn_weights);
    *workspace = (Workspace){0};
}
