#include "engine/model/workspace.h"

#include <stdlib.h>

#include "engine/types/options.h"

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

static int widest_input(const ModelConfig *config) {
    const int ffn_width = MAX(config->ffn.dense_width, config->ffn.expert_width);
    const int widest = MAX((1 + config->has_mtp) * config->hidden_size, mixed_width(config));
    return MAX(widest, MAX(ffn_width, config->widest_gather));
}

size_t packed_capacity(const ModelConfig *config) {
    return 2 * ONEDNN_ROWS * packed_stride(widest_input(config)) * sizeof(float);
}

static size_t projected_stride(const ModelConfig *config) {
    return MAX(delta_columns(&config->delta).stride, attention_columns(&config->attention).stride);
}

void model_fit_device_streams(Model *model, unsigned offload, bool exact, int max_rows) {
    for (Part *part = model->parts; part < model->parts + model_part_count(model); part++) {
        const ModelConfig *config = &part->config;
        const size_t outputs = MAX(config->hidden_size, 2 * config->ffn.dense_width);
        part->device_stream = device_stream_describe(exact);
        if (offload & OFFLOAD_DENSE)
            device_stream_fit(&part->device_stream, max_rows, widest_input(config),
                              MAX(projected_stride(config), outputs));
        if (offload & OFFLOAD_HEAD && part == model->parts)
            device_stream_fit(&part->device_stream, HEAD_ROWS, config->hidden_size,
                              logits_stride(config));
    }
}

#define TAKE(pointer, count) ((pointer) = region_take(region, count, sizeof *(pointer)))

static void lay_out_routes(Routes *routes, const FfnConfig *ffn, size_t rows, Region *region) {
    TAKE(routes->chosen, rows * ffn->active_experts);
    TAKE(routes->places, rows * ffn->active_experts);
    TAKE(routes->counts, ffn->experts);
    TAKE(routes->rows, rows * ffn->experts);
}

// Dense products have a task for each block, and no more blocks than threads unless they are full.
static size_t most_dense_tasks(size_t rows, int threads) {
    return 4 * (CEIL_DIV(rows, INPUT_ROW_STEP) + threads + MAX_SPLIT_K_PARTS);
}

static size_t most_tasks(const ModelConfig *config, size_t rows, int threads) {
    const FfnConfig *ffn = &config->ffn;
    const size_t of_experts =
        ffn->experts + CEIL_DIV(rows, INPUT_ROW_STEP) * (ffn->active_experts + 1);
    const size_t of_mixers = MAX(rows * config->attention.kv_heads, (size_t)config->layer_count);
    return MAX(MAX(of_experts, of_mixers), most_dense_tasks(rows, threads));
}

static void lay_out_team(Workspace *workspace, int team, Scratch *scratch) {
    const ModelConfig *config = &workspace->part->config;
    const size_t rows = workspace->max_rows, channels = delta_row_floats(&config->delta);
    const size_t query_floats = softmax_floats(&config->attention);
    const int threads = workspace->plan->teams[team].threads;
    Region *region = &workspace->team_regions[team];

    for (Scratch *own = scratch; own < scratch + threads; own++) {
        TAKE(own->progress, 1);
        TAKE(own->tasks, most_tasks(config, rows, threads));
        TAKE(own->tasks_ahead, most_dense_tasks(rows, threads));
        TAKE(own->residual, FEW_ROWS * config->hidden_size);
        TAKE(own->normed, config->hidden_size);
        TAKE(own->packed, packed_capacity(config));
        TAKE(own->expanded, expanded_bytes(widest_input(config)));
        TAKE(own->segments, rows);
        lay_out_routes(&own->routes, &config->ffn, MIN(rows, SORTED_ALONE_ROWS), region);
        TAKE(own->first_routes, config->ffn.experts);
        TAKE(own->conv_in, (MAX_CONV_TAPS + DELTA_CHUNK) * channels);
        TAKE(own->conv_out, DELTA_CHUNK * channels);
        TAKE(own->trial_state, config->draft_rows > 0 ? delta_strip_floats(&config->delta) : 0);
        TAKE(own->best, HEAD_ROWS);
        TAKE(own->queries, MAX_QUERIES * config->attention.head_size);
        TAKE(own->softmax, MAX_QUERIES * query_floats);
    }
    for (Scratch *own = scratch; own < scratch + threads; own++)
        TAKE(own->softmax_parts,
             query_floats * kept_queries(config, plan_threads(workspace->plan,
                                                              workspace->part->group->teams)));
    region_take(region, rows * config->attention.query_heads, query_floats * sizeof(float));
}

static void lay_out(Workspace *w) {
    const ModelConfig *config = &w->part->config;
    const Group *group = w->part->group;
    const FfnConfig *ffn = &config->ffn;
    const size_t rows = w->max_rows, routes = rows * ffn->active_experts;
    Region *region = &w->shared;
    for (int i = 0; i < RESIDUAL_STREAMS; i++) {
        TAKE(w->residuals[i], rows * config->hidden_size);
        TAKE(w->rotations[i], rows * 2 * config->attention.rope_pairs);
    }
    w->residual = w->residuals[0];
    w->rotation = w->rotations[0];
    for (int turn = 0; turn < 2 && group->slices > 1; turn++)
        TAKE(w->partials[turn], rows * config->hidden_size);
    TAKE(w->projected, rows * projected_stride(config));
    TAKE(w->mixed, rows * mixed_width(config));
    TAKE(w->convolved, rows * delta_conv_heads(&config->delta) * delta_row_floats(&config->delta));
    // Any one form of any input, or the router's and two of half its size.
    w->packed_bytes = (rows + 2 * INPUT_ROW_STEP) * MAX(packed_row_room(widest_input(config)),
                                                        2 * packed_row_room(config->hidden_size));
    TAKE(w->packed, w->packed_bytes);
    // Parts are worth having only while a thread adds up less than it would fetch of the input.
    w->split_sums_floats =
        MIN(rows, SPLIT_K_ROWS) * w->part->split_k_threads * config->hidden_size / 4;
    TAKE(w->split_sums, w->split_sums_floats);
    TAKE(w->part_masks,
         rows * config->attention.kv_heads * part_mask_words(plan_threads(w->plan, group->teams)));
    TAKE(w->dense_inner, rows * ffn->dense_width);
    if (ffn->experts > 0) {
        TAKE(w->router_logits, rows * router_stride(ffn));
        lay_out_routes(&w->routes, ffn, rows, region);
        TAKE(w->dense_out, ffn->dense_width > 0 ? rows * config->hidden_size : 0);
        TAKE(w->expert_inner, routes * ffn->expert_width);
        TAKE(w->expert_out, routes * config->hidden_size);
    }
    if (w->part->mtp)
        TAKE(w->joined, rows * 2 * config->hidden_size);
    TAKE(w->draft_log, draft_log_floats(&config->delta) * delta_conv_heads(&config->delta) *
                           config->layers_of_kind[LAYER_DELTA] * config->draft_rows);
    if (w->has_logits)
        TAKE(w->logits, HEAD_ROWS * logits_stride(config));

    for (int team = group->teams.begin; team < group->teams.end; team++)
        lay_out_team(w, team,
                     w->scratch + plan_threads(w->plan, (Range){group->teams.begin, team}));
}

void workspace_describe(Workspace *workspace, const Model *model, int part, int max_rows) {
    *workspace = (Workspace){
        .plan = model->plan,
        .part = &model->parts[part],
        .max_rows = max_rows,
        .has_logits = part == 0,
        .scratch =
            mem_alloc(plan_threads(model->plan, model->parts[part].group->teams), sizeof(Scratch)),
    };
    lay_out(workspace);
}

Status workspace_map(Workspace *workspace, Error *error) {
    const Plan *plan = workspace->plan;
    const Range teams = workspace->part->group->teams;
    const Home anywhere = {.node = ANY_NODE, .huge_pages = plan->huge_pages};
    TRY(region_map(&workspace->shared, anywhere, "activations", error));
    for (int team = teams.begin; team < teams.end; team++)
        TRY(region_map(&workspace->team_regions[team], plan_home(plan, team, false),
                       "scratch space", error));
    lay_out(workspace);
    return STATUS_OK;
}

void workspace_free(Workspace *workspace) {
    const Range teams = workspace->part->group->teams;
    for (int thread = 0; thread < plan_threads(workspace->plan, teams); thread++)
        for (int i = 0; i < MAX_DEPTHS; i++)
            onednn_destroy(&workspace->scratch[thread].onednn[i]);
    free(workspace->scratch);
    region_unmap(&workspace->shared);
    for (int team = teams.begin; team < teams.end; team++) {
        region_unmap(&workspace->team_regions[team]);
        region_unmap(&workspace->onednn_regions[team]);
    }
}
