#include "engine/model/model.h"

#include <stdlib.h>

// A slice takes whole KV heads and whole key heads, with all the heads that share them.
Workload model_workload(const ModelConfig *config) {
    int heads = config->attention.kv_heads;
    while (config->attention.kv_heads % heads != 0 || config->delta.key_heads % heads != 0)
        heads--;
    const FfnConfig *ffn = &config->ffn;
    int narrowest = ffn->experts > 0 ? ffn->expert_width : ffn->dense_width;
    if (ffn->dense_width > 0)
        narrowest = MIN(narrowest, ffn->dense_width);
    return (Workload){config->layer_count, heads, narrowest / VECTOR_STEP};
}

// The most strips that leave no thread with two. Each fetches q and k and repeats their products,
// so beyond four they save little time, and leave no thread free to stand in for a slow one.
static int count_strips(const DeltaConfig *delta, const Plan *plan, Range teams) {
    const int vectors = delta->value_size / VECTOR_STEP;
    for (int strips = 4; strips > 1; strips--) {
        Range shares[MAX_TEAMS];
        plan_deal(plan, teams, strips * delta->value_heads, shares);
        bool fits = vectors % strips == 0;
        for (int team = teams.begin; team < teams.end; team++)
            fits &= range_size(shares[team]) <= plan->teams[team].threads;
        if (fits)
            return strips;
    }
    return 1;
}

// Whether, with whole panels of every expert's down, no thread has a quarter more than another
// way would give it.
static bool divides_columns(const ModelConfig *config, const Plan *plan, Range teams) {
    Range panels[MAX_TEAMS];
    plan_deal(plan, teams, CEIL_DIV(config->hidden_size, PANEL_ROWS), panels);
    bool is_even = plan->strategy != STRATEGY_EXPERT;
    for (int team = teams.begin; team < teams.end; team++) {
        const int count = range_size(panels[team]), threads = plan->teams[team].threads;
        is_even &= count <= threads || 4 * CEIL_DIV(count, threads) * threads <= 5 * count;
    }
    return is_even;
}

// Slices must choose the same experts, so their routers must add up in the same order. That rules
// out split-K if the shared expert, which goes with the router, is cut unevenly.
static int split_k_threads(const Model *model, const Part *part) {
    const FfnConfig *whole = &model->config.ffn;
    const int slices = part->group->slices;
    if (model->config.is_deterministic)
        return 0;
    if (whole->experts > 0 && part->config.ffn.dense_width * slices != whole->dense_width)
        return 0;
    return plan_threads(model->plan, slices > 1 ? model->teams : part->group->teams) / slices;
}

static ModelConfig part_config(const ModelConfig *whole, const Plan *plan, const Group *group) {
    ModelConfig config = *whole;
    config.layer_count = range_size(group->layers);
    memset(config.layers_of_kind, 0, sizeof config.layers_of_kind);
    for (int i = 0; i < config.layer_count; i++) {
        config.layer_kinds[i] = whole->layer_kinds[group->layers.begin + i];
        config.layers_of_kind[config.layer_kinds[i]]++;
    }
    config.attention.query_heads /= group->slices;
    config.attention.kv_heads /= group->slices;
    config.delta.key_heads /= group->slices;
    config.delta.value_heads /= group->slices;
    config.delta.strips_per_head = count_strips(&config.delta, plan, group->teams);
    config.ffn.dense_width = range_size(group_inner(group, whole->ffn.dense_width));
    if (plan->strategy != STRATEGY_EXPERT)
        config.ffn.expert_width = range_size(group_inner(group, whole->ffn.expert_width));
    return config;
}

Model *model_create(const ModelConfig *config, const Plan *plan, int replica) {
    Model *model = mem_alloc(1, sizeof *model);
    model->config = *config;
    model->plan = plan;
    model->groups = plan->replicas[replica];
    model->teams = plan_teams(plan, model->groups);
    for (int team = model->teams.begin; team < model->teams.end; team++)
        model->experts[team] = (Range){0, config->ffn.experts};
    if (plan->strategy == STRATEGY_EXPERT)
        plan_deal(plan, model->teams, config->ffn.experts, model->experts);
    model->parts = arena_alloc(&model->arena, model_part_count(model), sizeof *model->parts);
    for (int p = 0; p < model_part_count(model); p++) {
        Part *part = &model->parts[p];
        part->group = &plan->groups[model->groups.begin + p];
        part->config = part_config(config, plan, part->group);
        part->divides_columns = divides_columns(config, plan, part->group->teams);
        part->split_k_threads = split_k_threads(model, part);
        part->layers = arena_alloc(&model->arena, part->config.layer_count, sizeof *part->layers);
        int seen[LAYER_KIND_COUNT] = {0};
        for (int i = 0; i < part->config.layer_count; i++) {
            part->layers[i].kind = part->config.layer_kinds[i];
            part->layers[i].index = part->group->layers.begin + i;
            part->layers[i].cache_index = seen[part->layers[i].kind]++;
        }
        if (config->has_mtp && part->group->layers.end == config->layer_count) {
            part->mtp = arena_alloc(&model->arena, 1, sizeof *part->mtp);
            part->mtp->layer.kind = LAYER_ATTENTION;
            part->mtp->layer.index = config->layer_count;
            part->mtp->layer.cache_index = part->config.layers_of_kind[LAYER_ATTENTION]++;
        }
    }
    return model;
}

static void choose(Matrix *matrix, const MatmulKernel *few, int most_rows,
                   const MatmulKernel *batch) {
    matrix->kernel = few;
    matrix->most_rows = most_rows;
    matrix->batch_kernel = batch;
}

void matrix_choose_kernels(Matrix *matrix, const Kernels *kernels, bool exact) {
    const Layout *layout = &matrix->layout;
    const bool has_int16 = kernels->matmul_int16.multiply;
    const MatmulKernel *wide = has_int16 ? &kernels->matmul_int16 : &kernels->codes_bf16;
    const int most_float_rows = has_int16 ? kernels->most_float_rows : INT32_MAX;
    if (layout_is_float(layout, FLOAT_BF16) && !exact) {
        choose(matrix, &kernels->matmul_bf16, most_float_rows, wide);
    } else if (layout_is_float(layout, FLOAT_F16) && !exact) {
        choose(matrix, &kernels->matmul_exact[FLOAT_F16],
               MIN(most_float_rows, kernels->most_fp8_rows),
               has_int16 ? wide : &kernels->matmul_f16);
    } else if (layout->codes == CODES_NONE) {
        choose(matrix, &kernels->matmul_exact[layout->type], INT32_MAX, NULL);
    } else if (exact) {
        choose(matrix, &kernels->codes_exact, INT32_MAX, NULL);
    } else if (layout->codes == CODES_FP8) {
        choose(matrix, &kernels->codes_exact, MIN(most_float_rows, kernels->most_fp8_rows), wide);
    } else if (layout->codes == CODES_8) {
        choose(matrix, &kernels->codes_int16, kernels->most_byte_rows, wide);
    } else if (has_int16 && layout->top > kernels->top_int8_level) {
        choose(matrix, &kernels->codes_int8, kernels->most_byte_rows, wide);
    } else {
        choose(matrix, &kernels->codes_int8, kernels->most_int8_rows, &kernels->codes_bf16);
        // Twice the scaling, against the same expansion.
        if (layout->group == HALF_BLOCK && matrix->most_rows < INT32_MAX)
            matrix->most_rows /= 3;
    }
}

Shard *matrix_shard(const Matrix *matrix, int team) {
    for (int i = 0; i < matrix->shard_count; i++)
        if (matrix->shards[i].team == team)
            return &matrix->shards[i];
    return NULL;
}

void shard_read_row(const Matrix *matrix, const Shard *shard, int row, float *out) {
    const char *panel = shard->data + row / PANEL_ROWS * matrix->panel_bytes;
    panel_read_row(&matrix->layout, panel, row % PANEL_ROWS, matrix->columns, out);
}

const float *shard_gather(const Matrix *matrix, const Shard *shard, const float *input,
                          float *out) {
    const uint16_t *order = shard_order(matrix, shard);
    // A copy that ends in a zero spares the loop a branch, and fetches the row in order.
    float *row = memcpy(out + matrix->columns, input, matrix->gathered_from * sizeof *row);
    row[matrix->gathered_from] = 0;
    for (int i = 0; i < matrix->columns; i++)
        out[i] = row[order[i]];
    return out;
}

int layer_dense_matrices(const Layer *layer, const Matrix *matrices[MAX_DENSE_MATRICES]) {
    int count = 0;
    if (layer->kind == LAYER_DELTA) {
        matrices[count++] = &layer->delta.qkv;
        matrices[count++] = &layer->delta.z;
        matrices[count++] = &layer->delta.a;
        matrices[count++] = &layer->delta.b;
        matrices[count++] = &layer->delta.out;
    } else {
        matrices[count++] = &layer->attention.q;
        matrices[count++] = &layer->attention.k;
        matrices[count++] = &layer->attention.v;
        matrices[count++] = &layer->attention.out;
    }
    if (layer->dense.down.rows > 0) {
        matrices[count++] = &layer->dense.gate_up;
        matrices[count++] = &layer->dense.down;
    }
    return count;
}

void model_free(Model **model) {
    if (!*model)
        return;
    for (int team = 0; team < MAX_TEAMS; team++)
        region_unmap(&(*model)->regions[team]);
    arena_free(&(*model)->arena);
    free(*model);
    *model = NULL;
}
