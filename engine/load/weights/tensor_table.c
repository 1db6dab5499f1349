#include "engine/load/weights/tensor_table.h"

#include <stdio.h>

#include "engine/load/config/family.h"
#include "engine/load/weights/source_builder.h"

static StoredRows stored_matrix(SourceBuilder *builder, Role role, const char *name, int rows,
                                int columns) {
    return builder_find_rows(builder, role, name, (Shape){2, {rows, columns}});
}

static StoredRows some_rows(StoredRows all, size_t offset, Range rows) {
    all.first_row += offset + rows.begin;
    all.rows = range_size(rows);
    return all;
}

static void norm(SourceBuilder *builder, Copies *copies, const char *name, int count) {
    builder_add_vector(builder, copies, name, (Shape){1, {count}}, (Range){0, count},
                       builder->config->family->zero_centered_norms ? VECTOR_PLUS_ONE
                                                                    : VECTOR_PLAIN);
}

// One that reads the residual stream.
static void add_reader(SourceBuilder *builder, MatrixSource source) {
    builder_add_matrix(builder, source, (Range){0, builder->config->hidden_size});
}

static StoredRows own_rows(const SourceBuilder *builder, StoredRows all) {
    return some_rows(all, 0, builder_own_heads(builder, all.rows));
}

static StoredRows stored_reader(SourceBuilder *builder, Role role, const char *name, int rows) {
    return stored_matrix(builder, role, name, rows, builder->config->hidden_size);
}

// From the residual stream to the part's heads.
static void add_projection(SourceBuilder *builder, Matrix *matrix, Role role, StoredRows all) {
    add_reader(builder, (MatrixSource){matrix, role, .pieces = {own_rows(builder, all)}});
}

static void projection_in(SourceBuilder *builder, Matrix *matrix, Role role, const char *name,
                          int rows) {
    add_projection(builder, matrix, role, stored_reader(builder, role, name, rows));
}

// From the part's heads to the residual stream.
static void projection_out(SourceBuilder *builder, Matrix *matrix, const char *name, int columns) {
    const StoredRows all =
        stored_matrix(builder, ROLE_DENSE, name, builder->config->hidden_size, columns);
    builder_add_matrix(builder, (MatrixSource){matrix, ROLE_DENSE, .pieces = {all}},
                       builder_own_heads(builder, columns));
}

// The model

// Splits a module that has, for each key head in turn, that head's rows of several projections.
static void split_by_key_head(SourceBuilder *builder, Role role, const char *name, const int *rows,
                              int count, StoredRows *projections) {
    const int heads = builder->config->delta.key_heads;
    int total = 0;
    for (int i = 0; i < count; i++)
        total += rows[i];
    const Weights *fused = stored_reader(builder, role, name, total).weights;
    for (int i = 0, first = 0; i < count; first += rows[i++] / heads)
        projections[i] =
            (StoredRows){fused, 0, rows[i], .stripes = {first, rows[i] / heads, total / heads}};
}

static void read_delta_inputs(SourceBuilder *builder, DeltaWeights *weights) {
    const DeltaConfig *delta = &builder->config->delta;
    const int heads = delta->value_heads, values = heads * delta->value_size;
    const int keys = delta->key_heads * delta->key_size;
    const bool may_fuse = builder->config->family->fuses_delta_inputs;
    StoredRows qkvz[4], ba[2];
    if (may_fuse && !builder_has(builder, "linear_attn.in_proj_qkv")) {
        split_by_key_head(builder, ROLE_DENSE, "linear_attn.in_proj_qkvz",
                          (int[]){keys, keys, values, values}, 4, qkvz);
    } else {
        const bool with_z =
            builder_has(builder, "linear_attn.in_proj_qkv_z"); // as llama.cpp may join them
        const StoredRows qkv =
            with_z
                ? stored_reader(builder, ROLE_DENSE, "linear_attn.in_proj_qkv_z",
                                2 * (keys + values))
                : stored_reader(builder, ROLE_DENSE, "linear_attn.in_proj_qkv", 2 * keys + values);
        for (size_t i = 0; i < 3; i++)
            qkvz[i] = some_rows(qkv, i * keys, (Range){0, i < 2 ? keys : values});
        qkvz[3] = with_z ? some_rows(qkv, 2 * keys + values, (Range){0, values})
                         : stored_reader(builder, ROLE_DENSE, "linear_attn.in_proj_z", values);
    }
    if (may_fuse && !builder_has(builder, "linear_attn.in_proj_b")) {
        split_by_key_head(builder, ROLE_GATE, "linear_attn.in_proj_ba", (int[]){heads, heads}, 2,
                          ba);
    } else if (builder_has(builder, "linear_attn.in_proj_b_a")) {
        const StoredRows both =
            stored_reader(builder, ROLE_GATE, "linear_attn.in_proj_b_a", 2 * heads);
        for (size_t i = 0; i < 2; i++)
            ba[i] = some_rows(both, i * heads, (Range){0, heads});
    } else {
        ba[0] = stored_reader(builder, ROLE_GATE, "linear_attn.in_proj_b", heads);
        ba[1] = stored_reader(builder, ROLE_GATE, "linear_attn.in_proj_a", heads);
    }

    MatrixSource qkv = {.matrix = &weights->qkv, .role = ROLE_DENSE};
    for (int i = 0; i < 3; i++)
        qkv.pieces[i] = own_rows(builder, qkvz[i]);
    add_reader(builder, qkv);
    add_projection(builder, &weights->z, ROLE_DENSE, qkvz[3]);
    add_projection(builder, &weights->a, ROLE_GATE, ba[1]);
    add_projection(builder, &weights->b, ROLE_GATE, ba[0]);
}

static void read_delta(SourceBuilder *builder, DeltaWeights *weights) {
    const DeltaConfig *delta = &builder->config->delta;
    const int heads = delta->value_heads, size = delta->value_size, width = delta_qkv_width(delta);
    read_delta_inputs(builder, weights);
    projection_out(builder, &weights->out, "linear_attn.out_proj", heads * size);

    builder_add_vector(builder, &weights->conv, "linear_attn.conv1d.weight",
                       (Shape){3, {width, 1, delta->conv_taps}}, (Range){0}, VECTOR_CONV);
    builder_add_vector(builder, &weights->norm, "linear_attn.norm.weight", (Shape){1, {size}},
                       (Range){0, size}, VECTOR_PLAIN); // this norm has no `1 +`
    builder_add_vector(builder, &weights->dt_bias, "linear_attn.dt_bias", (Shape){1, {heads}},
                       builder_own_heads(builder, heads), VECTOR_PLAIN);
    builder_add_vector(builder, &weights->decay_rate, "linear_attn.A_log", (Shape){1, {heads}},
                       builder_own_heads(builder, heads), VECTOR_EXP);
}

static void read_attention(SourceBuilder *builder, AttentionWeights *weights) {
    const AttentionConfig *attention = &builder->config->attention;
    const int heads = attention->query_heads, size = attention->head_size;
    projection_in(builder, &weights->q, ROLE_DENSE, "self_attn.q_proj",
                  heads * query_span(attention));
    projection_in(builder, &weights->k, ROLE_DENSE, "self_attn.k_proj", attention->kv_heads * size);
    projection_in(builder, &weights->v, ROLE_DENSE, "self_attn.v_proj", attention->kv_heads * size);
    projection_out(builder, &weights->out, "self_attn.o_proj", heads * size);
    if (attention->qk_norm) {
        norm(builder, &weights->q_norm, "self_attn.q_norm.weight", size);
        norm(builder, &weights->k_norm, "self_attn.k_norm.weight", size);
    }
}

typedef struct {
    Role role;
    StoredRows gate, up, down;
} StoredExpert;

// An expert that is three modules under `parent`.
static StoredExpert stored_expert(SourceBuilder *builder, Role role, const char *parent,
                                  int width) {
    const int hidden = builder->config->hidden_size;
    StoredExpert expert = {.role = role};
    char name[64];
    snprintf(name, sizeof name, "%s.gate_proj", parent);
    expert.gate = stored_matrix(builder, role, name, width, hidden);
    snprintf(name, sizeof name, "%s.up_proj", parent);
    expert.up = stored_matrix(builder, role, name, width, hidden);
    snprintf(name, sizeof name, "%s.down_proj", parent);
    expert.down = stored_matrix(builder, role, name, hidden, width);
    return expert;
}

// A layer's routed experts may be stacked in two or three tensors. If they are not, this is zeroed.
static StoredExpert stored_stack(SourceBuilder *builder) {
    const size_t count = builder->config->ffn.experts, width = builder->config->ffn.expert_width;
    const size_t hidden = builder->config->hidden_size;
    StoredExpert stack = {0};
    if (builder_has(builder, "mlp.experts.0.gate_proj") ||
        builder_has(builder, "mlp.experts.0.down_proj"))
        return stack;
    if (builder_has(builder, "mlp.experts.gate_proj") ||
        builder_has(builder, "mlp.experts.up_proj")) {
        const Shape shape = {3, {count, width, hidden}};
        stack.gate = builder_find_rows(builder, ROLE_EXPERT, "mlp.experts.gate_proj", shape);
        stack.up = builder_find_rows(builder, ROLE_EXPERT, "mlp.experts.up_proj", shape);
    } else {
        stack.gate = stack.up = builder_find_rows(builder, ROLE_EXPERT, "mlp.experts.gate_up_proj",
                                                  (Shape){3, {count, 2 * width, hidden}});
        stack.up.first_row = width;
    }
    stack.down = builder_find_rows(builder, ROLE_EXPERT, "mlp.experts.down_proj",
                                   (Shape){3, {count, hidden, width}});
    return stack;
}

static StoredExpert stored_routed_expert(SourceBuilder *builder, const StoredExpert *stack,
                                         size_t index) {
    const int width = builder->config->ffn.expert_width, hidden = builder->config->hidden_size;
    if (!stack->down.weights) {
        char parent[32];
        snprintf(parent, sizeof parent, "mlp.experts.%d", (int)index);
        return stored_expert(builder, ROLE_EXPERT, parent, width);
    }
    const size_t stride = stack->up.first_row + width;
    return (StoredExpert){
        .role = ROLE_EXPERT,
        .gate = some_rows(stack->gate, index * stride, (Range){0, width}),
        .up = some_rows(stack->up, index * stride, (Range){0, width}),
        .down = some_rows(stack->down, index * hidden, (Range){0, hidden}),
    };
}

// Puts `inner` of the expert's inner width on `teams`. The activation order of a routed one's down
// goes into the rows of its gate and up. That reads all of those for any part, so only such small
// ones can afford it.
static void add_expert(SourceBuilder *builder, Expert *expert, StoredExpert from, Range inner,
                       Range teams) {
    const StoredMatrix *down = &from.down.weights->matrix;
    const bool folds = from.role == ROLE_EXPERT && down->has_act_order;
    if (folds)
        from.gate.fold = from.up.fold = (Fold){down, from.down.first_row, inner.begin};
    add_reader(builder,
               (MatrixSource){
                   .matrix = &expert->gate_up,
                   .role = from.role,
                   .pieces = {some_rows(from.gate, 0, inner), some_rows(from.up, 0, inner)},
                   .interleaved = true,
                   .teams = teams,
               });
    builder_add_matrix(builder,
                       (MatrixSource){&expert->down, from.role, .pieces = {from.down},
                                      .order = folds ? ORDER_FOLDED : ORDER_NONE, .teams = teams},
                       inner);
}

static void read_routed_experts(SourceBuilder *builder, Expert *experts) {
    const Group *group = builder->part->group;
    const FfnConfig *ffn = &builder->config->ffn;
    const StoredExpert stack = stored_stack(builder);
    if (builder->model->plan->strategy != STRATEGY_EXPERT) {
        for (int e = 0; e < ffn->experts; e++)
            add_expert(builder, &experts[e], stored_routed_expert(builder, &stack, e),
                       group_inner(group, ffn->expert_width), group->teams);
        return;
    }
    const Range *shares = builder->model->experts;
    for (int team = group->teams.begin; team < group->teams.end; team++)
        for (int e = shares[team].begin; e < shares[team].end; e++)
            add_expert(builder, &experts[e], stored_routed_expert(builder, &stack, e),
                       (Range){0, ffn->expert_width}, (Range){team, team + 1});
}

static void read_ffn(SourceBuilder *builder, Layer *layer) {
    const Group *group = builder->part->group;
    const FfnConfig *ffn = &builder->config->ffn;
    if (ffn->experts > 0) {
        MatrixSource router = {&layer->router, ROLE_ROUTER, .copied = group->slices > 1};
        router.pieces[0] = stored_reader(builder, ROLE_ROUTER, "mlp.gate", ffn->experts);
        if (ffn->dense_width > 0)
            router.pieces[1] = stored_reader(builder, ROLE_ROUTER, "mlp.shared_expert_gate", 1);
        add_reader(builder, router);
    }
    if (ffn->dense_width > 0)
        add_expert(builder, &layer->dense,
                   stored_expert(builder, ROLE_FFN, ffn->experts > 0 ? "mlp.shared_expert" : "mlp",
                                 ffn->dense_width),
                   group_inner(group, ffn->dense_width), group->teams);
    if (ffn->experts > 0) {
        layer->experts = arena_alloc(&builder->model->arena, ffn->experts, sizeof *layer->experts);
        read_routed_experts(builder, layer->experts);
    }
}

static void read_layer(SourceBuilder *builder, Layer *layer, int index) {
    const int hidden = builder->config->hidden_size;
    builder->layer = index;
    norm(builder, &layer->mixer_norm, "input_layernorm.weight", hidden);
    norm(builder, &layer->ffn_norm, "post_attention_layernorm.weight", hidden);
    if (layer->kind == LAYER_DELTA)
        read_delta(builder, &layer->delta);
    else
        read_attention(builder, &layer->attention);
    read_ffn(builder, layer);
}

static void read_mtp(SourceBuilder *builder, Part *part) {
    const int hidden = builder->config->hidden_size;
    builder->layer = MTP_HEAD;
    norm(builder, &part->draft_norm, "norm.weight", hidden);
    if (!part->mtp)
        return;
    norm(builder, &part->mtp->embedding_norm, "pre_fc_norm_embedding.weight", hidden);
    norm(builder, &part->mtp->hidden_norm, "pre_fc_norm_hidden.weight", hidden);
    MatrixSource fc = {&part->mtp->fc, ROLE_DENSE, .copied = part->group->slices > 1};
    fc.pieces[0] = stored_matrix(builder, ROLE_DENSE, "fc", hidden, 2 * hidden);
    builder_add_matrix(builder, fc, (Range){0, 2 * hidden});
    read_layer(builder, &part->mtp->layer, builder->config->layer_count);
}

static void read_part(SourceBuilder *builder, Part *part) {
    builder->part = part;
    builder->layer = NO_LAYER;
    norm(builder, &part->final_norm, "norm.weight", builder->config->hidden_size);
    if (builder->config->has_mtp)
        read_mtp(builder, part);
    for (int i = 0; i < part->config.layer_count && builder->status == STATUS_OK; i++)
        read_layer(builder, &part->layers[i], part->group->layers.begin + i);
}

// Two matrices, so that every team has a share of the common tokens.
static void read_draft_heads(SourceBuilder *builder, const char *head) {
    const ModelConfig *config = builder->config;
    const StoredRows all = stored_reader(builder, ROLE_DRAFT_HEAD, head, config->vocab_size);
    const int common = MIN(config->draft_vocabulary, config->vocab_size);
    builder->layer = MTP_HEAD;
    add_reader(builder, (MatrixSource){&builder->model->common_head, ROLE_DRAFT_HEAD,
                                       .pieces = {some_rows(all, 0, (Range){0, common})}});
    if (common < config->vocab_size)
        add_reader(builder,
                   (MatrixSource){&builder->model->rare_head, ROLE_DRAFT_HEAD,
                                  .pieces = {some_rows(all, 0, (Range){common, all.rows})}});
}

Status tensor_table_read(Model *model, const Checkpoint *checkpoint, const Precision *precision,
                         Sources *sources, Error *error) {
    const ModelConfig *config = &model->config;
    SourceBuilder builder = {
        model, config, checkpoint, precision, sources, .layer = NO_LAYER, .error = error};
    // A head on the device is a copy, even if it is tied.
    const char *head = config->tied_head ? "embed_tokens" : "lm_head";
    const bool shares = config->tied_head && !(precision->offload & OFFLOAD_HEAD);
    if (!shares)
        projection_in(&builder, &model->head, ROLE_HEAD, head, config->vocab_size);
    projection_in(&builder, &model->embedding, shares ? ROLE_TIED_HEAD : ROLE_EMBEDDING,
                  "embed_tokens", config->vocab_size);
    if (config->has_mtp && config->draft_vocabulary > 0)
        read_draft_heads(&builder, head);

    for (int p = 0; p < model_part_count(model); p++)
        read_part(&builder, &model->parts[p]);
    return builder.status;
}
