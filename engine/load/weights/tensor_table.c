#include "engine/load/weights/tensor_table.h"

#include <stdio.h>

#include "engine/load/config/family.h"
#include "engine/load/format/quantize.h"

// The first failure sticks, and what follows it checks nothing.
typedef struct {
    Model *model;
    const ModelConfig *config; // the whole model's
    const Checkpoint *checkpoint;
    const Precision *precision;
    Sources *sources;

    const Part *part; // that is being read, or NULL
    int layer;

    Status status;
    Error *error;
} Table;

static bool has(const Table *table, const char *name) {
    return checkpoint_has(table->checkpoint, table->config, (WeightName){table->layer, name});
}

// These lose several times as much for each weight as the others do, so they never get 4 bits: the
// head, keys and values, a shared expert, and the last layer's feed-forward block.
static bool is_sensitive(const Table *table, Role role, const char *name) {
    if (role == ROLE_FFN || role == ROLE_EXPERT)
        return table->layer == table->config->layer_count - 1 ||
               (role == ROLE_FFN && table->config->ffn.experts > 0);
    return role == ROLE_HEAD || role == ROLE_TIED_HEAD || strcmp(name, "self_attn.k_proj") == 0 ||
           strcmp(name, "self_attn.v_proj") == 0;
}

static Quantization flag_for(Role role, const Precision *precision) {
    if (role == ROLE_FFN || role == ROLE_EXPERT)
        return precision->ffn;
    return role == ROLE_DENSE || role == ROLE_HEAD || role == ROLE_TIED_HEAD ? precision->dense
                                                                             : QUANTIZE_NONE;
}

static Weights *find(Table *table, const char *name, bool is_module, Shape shape) {
    static const Checkpoint random;
    Weights *weights = arena_alloc(&table->sources->arena, 1, sizeof *weights);
    const WeightName full = {table->layer, name};
    if (table->status == STATUS_OK)
        table->status = checkpoint_find(table->checkpoint, table->config, full, is_module, shape,
                                        weights, table->error);
    if (table->status != STATUS_OK) // something whole, for the walk to go on with
        checkpoint_find(&random, table->config, full, is_module, shape, weights, table->error);
    return weights;
}

// For a plan that has only the config: a layout of the size that it names. Makers quantize the
// experts of a model that has them, but often nothing else; and of a dense model, every layer.
static void assume_scheme(const Table *table, Role role, StoredMatrix *matrix) {
    const Scheme *scheme = &table->checkpoint->scheme;
    const bool is_quantized = table->config->ffn.experts > 0
                                  ? role == ROLE_EXPERT
                                  : role == ROLE_FFN || role == ROLE_DENSE;
    if (table->checkpoint->tensors || scheme->bits == 0 || !is_quantized)
        return;
    stored_quantize(matrix, scheme->bits == 4 ? QUANTIZE_INT4 : QUANTIZE_INT8);
    if (scheme->size_count > 0 && scheme->sizes[0] % DEPTH_STEP == 0)
        matrix->layout.group = scheme->sizes[0];
}

// All the rows of a linear module, or with a shape of three sizes, of one tensor for many experts.
static StoredRows stored(Table *table, Role role, const char *name, Shape shape) {
    Weights *weights = find(table, name, true, shape);
    weights->coarsest = is_sensitive(table, role, name) ? QUANTIZE_INT8 : QUANTIZE_INT4;
    assume_scheme(table, role, &weights->matrix);
    const Quantization asked = flag_for(role, table->precision);
    weights->matrix.is_spared_int4 = asked > weights->coarsest && table->checkpoint->tensors &&
                                     weights->matrix.layout.codes == CODES_NONE;
    stored_quantize(&weights->matrix, MIN(asked, weights->coarsest));
    return (StoredRows){.weights = weights, .rows = (int)shape.sizes[0]};
}

static StoredRows stored_matrix(Table *table, Role role, const char *name, int rows, int columns) {
    return stored(table, role, name, (Shape){2, {rows, columns}});
}

static StoredRows some_rows(StoredRows all, size_t offset, Range rows) {
    all.first_row += offset + rows.begin;
    all.rows = range_size(rows);
    return all;
}

// The part's share of something that is divided by heads.
static Range own_heads(const Table *table, int count) {
    const Group *group = table->part ? table->part->group : &(Group){.slices = 1};
    return range_share((Range){0, count}, 1, group->slice, group->slices);
}

// Whether the part is the first to read weights that each slice of each replica reads.
static bool is_first_reader(const Table *table) {
    return table->model->groups.begin == 0 && (!table->part || table->part->group->slice == 0);
}

// Vectors

static void add_vector(Table *table, Copies *copies, const char *name, Shape shape, Range own,
                       VectorKind kind) {
    const Weights *weights = find(table, name, false, shape);
    const StoredTensor *tensor = weights->matrix.planes[PLANE_CODES].tensor;
    if (tensor)
        table->status = expect_float(tensor, &(FloatType){0}, table->error);
    // Each stage of a pipeline has the norms that come before the head.
    const bool feeds_head = table->layer < 0 && strcmp(name, "norm.weight") == 0;
    const bool is_repeated = feeds_head && table->part != table->model->parts;
    VectorSource source = {
        .weights = weights,
        .hashed = is_first_reader(table) && !is_repeated,
        .stored_count = shape.sizes[0] * MAX(shape.sizes[2], 1),
        .first = own.begin,
        .count = range_size(own),
        .kind = kind,
        .factor = feeds_head ? table->config->logits_scale : 1,
        .model = table->model,
        .part = table->part,
    };
    const Range teams = table->part->group->teams;
    copies->on_team = arena_alloc(&table->model->arena, teams.end, sizeof *copies->on_team);
    Sources *all = table->sources;
    all->vectors = mem_grow(all->vectors, &all->vector_capacity,
                            all->vector_count + range_size(teams), sizeof source);
    for (source.team = teams.begin; source.team < teams.end; source.team++) {
        source.values = &copies->on_team[source.team];
        all->vectors[all->vector_count++] = source;
        source.hashed = false;
    }
}

static void norm(Table *table, Copies *copies, const char *name, int count) {
    add_vector(table, copies, name, (Shape){1, {count}}, (Range){0, count},
               table->config->family->zero_centered_norms ? VECTOR_PLUS_ONE : VECTOR_PLAIN);
}

// Matrices

// NULL for a matrix that stays on the host, as the MTP head's do.
static const Lane *lane_for(const Table *table, const MatrixSource *source) {
    const Role role = source->role;
    if (role == ROLE_HEAD && table->precision->offload & OFFLOAD_HEAD)
        return &table->model->parts->lane;
    const bool is_dense = role == ROLE_DENSE || role == ROLE_GATE || role == ROLE_FFN;
    return is_dense && !source->only_drafts && table->precision->offload & OFFLOAD_DENSE
               ? &table->part->lane
               : NULL;
}

// Unless the caller has folded it. A gather needs all of the matrix to be in activation order, and
// to be multiplied as it is packed.
static OrderUse order_use(const MatrixSource *source) {
    bool any = false, all = true;
    for (int i = 0; i < MAX_PIECES && source->pieces[i].rows > 0; i++) {
        any |= source->pieces[i].weights->matrix.has_act_order;
        all &= source->pieces[i].weights->matrix.has_act_order;
    }
    const bool is_decoded = source->matrix->lane || source->role == ROLE_EMBEDDING ||
                            source->role == ROLE_TIED_HEAD || source->role == ROLE_DRAFT_HEAD;
    return !any ? ORDER_NONE : all && !is_decoded ? ORDER_GATHERED : ORDER_EXPANDED;
}

static Layout piece_layout(const MatrixSource *source, int piece) {
    const Layout stored = source->pieces[piece].weights->matrix.layout;
    if (source->order == ORDER_EXPANDED)
        return float_layout(FLOAT_F32);
    return layout_cut(stored, source->order == ORDER_GATHERED ? (Columns){0}
                                                              : source_columns(source, piece));
}

// Gives the matrix the columns that its gathered input needs. Modules that share an input have the
// same order, but for ties that rounding has broken differently.
static void widen_for_gather(Table *table, MatrixSource *source, Range columns) {
    Matrix *matrix = source->matrix;
    const StoredRows *a = &source->pieces[0], *b = &source->pieces[1]; // a third is of a's module
    bool are_same = true;
    if (b->rows > 0 && table->status == STATUS_OK)
        table->status = act_order_compare(&a->weights->matrix, a->first_row, &b->weights->matrix,
                                          b->first_row, &are_same, table->error);
    source->orders_differ = !are_same;
    matrix->gathered_from = range_size(columns);
    matrix->columns = are_same
                          ? act_order_room(a->weights->matrix.columns, columns, &matrix->layout)
                          : 2 * ROUND_UP(range_size(columns), matrix->layout.group);
    if (table->part) {
        ModelConfig *config = &table->model->parts[table->part - table->model->parts].config;
        config->widest_gather = MAX(config->widest_gather, matrix->columns);
    }
}

// Takes `columns` of the source's rows.
static void add_matrix(Table *table, MatrixSource source, Range columns) {
    Matrix *matrix = source.matrix;
    source.only_drafts = table->layer == MTP_HEAD || table->layer == table->config->layer_count;
    *matrix = (Matrix){.columns = range_size(columns), .lane = lane_for(table, &source)};
    source.first_column = columns.begin;
    if (source.order != ORDER_FOLDED)
        source.order = order_use(&source);
    for (int i = 0; i < MAX_PIECES && source.pieces[i].rows > 0; i++) {
        const Layout own = piece_layout(&source, i);
        matrix->layout = i == 0 ? own : layout_join(matrix->layout, own);
        matrix->rows += source.pieces[i].rows;
    }
    if (source.order == ORDER_GATHERED)
        widen_for_gather(table, &source, columns);
    if (source.role == ROLE_DRAFT_HEAD)
        matrix->layout = quantized_layout(QUANTIZE_INT4);
    matrix->panel_bytes = layout_panel_bytes(&matrix->layout, matrix->columns);
    source.hashed = source.copied ? is_first_reader(table)
                                  : table->model->groups.begin == 0 && columns.begin == 0;
    source.hashed &= source.role != ROLE_DRAFT_HEAD;
    matrix->device.outputs = matrix->lane ? matrix_panels(matrix) * PANEL_ROWS : 0;
    source.model = table->model;
    if (range_size(source.teams) == 0)
        source.teams = table->part ? table->part->group->teams : table->model->teams;

    Sources *all = table->sources;
    all->matrices =
        mem_grow(all->matrices, &all->matrix_capacity, all->matrix_count + 1, sizeof source);
    all->matrices[all->matrix_count++] = source;
}

// One that reads the residual stream.
static void add_reader(Table *table, MatrixSource source) {
    add_matrix(table, source, (Range){0, table->config->hidden_size});
}

static StoredRows own_rows(const Table *table, StoredRows all) {
    return some_rows(all, 0, own_heads(table, all.rows));
}

static StoredRows stored_reader(Table *table, Role role, const char *name, int rows) {
    return stored_matrix(table, role, name, rows, table->config->hidden_size);
}

// From the residual stream to the part's heads.
static void add_projection(Table *table, Matrix *matrix, Role role, StoredRows all) {
    add_reader(table, (MatrixSource){matrix, role, .pieces = {own_rows(table, all)}});
}

static void projection_in(Table *table, Matrix *matrix, Role role, const char *name, int rows) {
    add_projection(table, matrix, role, stored_reader(table, role, name, rows));
}

// From the part's heads to the residual stream.
static void projection_out(Table *table, Matrix *matrix, const char *name, int columns) {
    const StoredRows all =
        stored_matrix(table, ROLE_DENSE, name, table->config->hidden_size, columns);
    add_matrix(table, (MatrixSource){matrix, ROLE_DENSE, .pieces = {all}},
               own_heads(table, columns));
}

// The model

// Splits a module that has, for each key head in turn, that head's rows of several projections.
static void split_by_key_head(Table *table, Role role, const char *name, const int *rows, int count,
                              StoredRows *projections) {
    const int heads = table->config->delta.key_heads;
    int total = 0;
    for (int i = 0; i < count; i++)
        total += rows[i];
    const Weights *fused = stored_reader(table, role, name, total).weights;
    for (int i = 0, first = 0; i < count; first += rows[i++] / heads)
        projections[i] =
            (StoredRows){fused, 0, rows[i], .stripes = {first, rows[i] / heads, total / heads}};
}

static void read_delta_inputs(Table *table, DeltaWeights *weights) {
    const DeltaConfig *delta = &table->config->delta;
    const int heads = delta->value_heads, values = heads * delta->value_size;
    const int keys = delta->key_heads * delta->key_size;
    const bool may_fuse = table->config->family->fuses_delta_inputs;
    StoredRows qkvz[4], ba[2];
    if (may_fuse && !has(table, "linear_attn.in_proj_qkv")) {
        split_by_key_head(table, ROLE_DENSE, "linear_attn.in_proj_qkvz",
                          (int[]){keys, keys, values, values}, 4, qkvz);
    } else {
        const bool with_z = has(table, "linear_attn.in_proj_qkv_z"); // as llama.cpp may join them
        const StoredRows qkv =
            with_z
                ? stored_reader(table, ROLE_DENSE, "linear_attn.in_proj_qkv_z", 2 * (keys + values))
                : stored_reader(table, ROLE_DENSE, "linear_attn.in_proj_qkv", 2 * keys + values);
        for (size_t i = 0; i < 3; i++)
            qkvz[i] = some_rows(qkv, i * keys, (Range){0, i < 2 ? keys : values});
        qkvz[3] = with_z ? some_rows(qkv, 2 * keys + values, (Range){0, values})
                         : stored_reader(table, ROLE_DENSE, "linear_attn.in_proj_z", values);
    }
    if (may_fuse && !has(table, "linear_attn.in_proj_b")) {
        split_by_key_head(table, ROLE_GATE, "linear_attn.in_proj_ba", (int[]){heads, heads}, 2, ba);
    } else if (has(table, "linear_attn.in_proj_b_a")) {
        const StoredRows both =
            stored_reader(table, ROLE_GATE, "linear_attn.in_proj_b_a", 2 * heads);
        for (size_t i = 0; i < 2; i++)
            ba[i] = some_rows(both, i * heads, (Range){0, heads});
    } else {
        ba[0] = stored_reader(table, ROLE_GATE, "linear_attn.in_proj_b", heads);
        ba[1] = stored_reader(table, ROLE_GATE, "linear_attn.in_proj_a", heads);
    }

    MatrixSource qkv = {.matrix = &weights->qkv, .role = ROLE_DENSE};
    for (int i = 0; i < 3; i++)
        qkv.pieces[i] = own_rows(table, qkvz[i]);
    add_reader(table, qkv);
    add_projection(table, &weights->z, ROLE_DENSE, qkvz[3]);
    add_projection(table, &weights->a, ROLE_GATE, ba[1]);
    add_projection(table, &weights->b, ROLE_GATE, ba[0]);
}

static void read_delta(Table *table, DeltaWeights *weights) {
    const DeltaConfig *delta = &table->config->delta;
    const int heads = delta->value_heads, size = delta->value_size, width = delta_qkv_width(delta);
    read_delta_inputs(table, weights);
    projection_out(table, &weights->out, "linear_attn.out_proj", heads * size);

    add_vector(table, &weights->conv, "linear_attn.conv1d.weight",
               (Shape){3, {width, 1, delta->conv_taps}}, (Range){0}, VECTOR_CONV);
    add_vector(table, &weights->norm, "linear_attn.norm.weight", (Shape){1, {size}},
               (Range){0, size}, VECTOR_PLAIN); // this norm has no `1 +`
    add_vector(table, &weights->dt_bias, "linear_attn.dt_bias", (Shape){1, {heads}},
               own_heads(table, heads), VECTOR_PLAIN);
    add_vector(table, &weights->decay_rate, "linear_attn.A_log", (Shape){1, {heads}},
               own_heads(table, heads), VECTOR_EXP);
}

static void read_attention(Table *table, AttentionWeights *weights) {
    const AttentionConfig *attention = &table->config->attention;
    const int heads = attention->query_heads, size = attention->head_size;
    projection_in(table, &weights->q, ROLE_DENSE, "self_attn.q_proj",
                  heads * query_span(attention));
    projection_in(table, &weights->k, ROLE_DENSE, "self_attn.k_proj", attention->kv_heads * size);
    projection_in(table, &weights->v, ROLE_DENSE, "self_attn.v_proj", attention->kv_heads * size);
    projection_out(table, &weights->out, "self_attn.o_proj", heads * size);
    if (attention->qk_norm) {
        norm(table, &weights->q_norm, "self_attn.q_norm.weight", size);
        norm(table, &weights->k_norm, "self_attn.k_norm.weight", size);
    }
}

typedef struct {
    Role role;
    StoredRows gate, up, down;
} StoredExpert;

// An expert that is three modules under `parent`.
static StoredExpert stored_expert(Table *table, Role role, const char *parent, int width) {
    const int hidden = table->config->hidden_size;
    StoredExpert expert = {.role = role};
    char name[64];
    snprintf(name, sizeof name, "%s.gate_proj", parent);
    expert.gate = stored_matrix(table, role, name, width, hidden);
    snprintf(name, sizeof name, "%s.up_proj", parent);
    expert.up = stored_matrix(table, role, name, width, hidden);
    snprintf(name, sizeof name, "%s.down_proj", parent);
    expert.down = stored_matrix(table, role, name, hidden, width);
    return expert;
}

// A layer's routed experts may be stacked in two or three tensors. If they are not, this is zeroed.
static StoredExpert stored_stack(Table *table) {
    const size_t count = table->config->ffn.experts, width = table->config->ffn.expert_width;
    const size_t hidden = table->config->hidden_size;
    StoredExpert stack = {0};
    if (has(table, "mlp.experts.0.gate_proj") || has(table, "mlp.experts.0.down_proj"))
        return stack;
    if (has(table, "mlp.experts.gate_proj") || has(table, "mlp.experts.up_proj")) {
        const Shape shape = {3, {count, width, hidden}};
        stack.gate = stored(table, ROLE_EXPERT, "mlp.experts.gate_proj", shape);
        stack.up = stored(table, ROLE_EXPERT, "mlp.experts.up_proj", shape);
    } else {
        stack.gate = stack.up = stored(table, ROLE_EXPERT, "mlp.experts.gate_up_proj",
                                       (Shape){3, {count, 2 * width, hidden}});
        stack.up.first_row = width;
    }
    stack.down =
        stored(table, ROLE_EXPERT, "mlp.experts.down_proj", (Shape){3, {count, hidden, width}});
    return stack;
}

static StoredExpert stored_routed_expert(Table *table, const StoredExpert *stack, size_t index) {
    const int width = table->config->ffn.expert_width, hidden = table->config->hidden_size;
    if (!stack->down.weights) {
        char parent[32];
        snprintf(parent, sizeof parent, "mlp.experts.%d", (int)index);
        return stored_expert(table, ROLE_EXPERT, parent, width);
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
static void add_expert(Table *table, Expert *expert, StoredExpert from, Range inner, Range teams) {
    const StoredMatrix *down = &from.down.weights->matrix;
    const bool folds = from.role == ROLE_EXPERT && down->has_act_order;
    if (folds)
        from.gate.fold = from.up.fold = (Fold){down, from.down.first_row, inner.begin};
    add_reader(table, (MatrixSource){
                          .matrix = &expert->gate_up,
                          .role = from.role,
                          .pieces = {some_rows(from.gate, 0, inner), some_rows(from.up, 0, inner)},
                          .interleaved = true,
                          .teams = teams,
                      });
    add_matrix(table,
               (MatrixSource){&expert->down, from.role, .pieces = {from.down},
                              .order = folds ? ORDER_FOLDED : ORDER_NONE, .teams = teams},
               inner);
}

static void read_routed_experts(Table *table, Expert *experts) {
    const Group *group = table->part->group;
    const FfnConfig *ffn = &table->config->ffn;
    const StoredExpert stack = stored_stack(table);
    if (table->model->plan->strategy != STRATEGY_EXPERT) {
        for (int e = 0; e < ffn->experts; e++)
            add_expert(table, &experts[e], stored_routed_expert(table, &stack, e),
                       group_inner(group, ffn->expert_width), group->teams);
        return;
    }
    const Range *shares = table->model->experts;
    for (int team = group->teams.begin; team < group->teams.end; team++)
        for (int e = shares[team].begin; e < shares[team].end; e++)
            add_expert(table, &experts[e], stored_routed_expert(table, &stack, e),
                       (Range){0, ffn->expert_width}, (Range){team, team + 1});
}

static void read_ffn(Table *table, Layer *layer) {
    const Group *group = table->part->group;
    const FfnConfig *ffn = &table->config->ffn;
    if (ffn->experts > 0) {
        MatrixSource router = {&layer->router, ROLE_ROUTER, .copied = group->slices > 1};
        router.pieces[0] = stored_reader(table, ROLE_ROUTER, "mlp.gate", ffn->experts);
        if (ffn->dense_width > 0)
            router.pieces[1] = stored_reader(table, ROLE_ROUTER, "mlp.shared_expert_gate", 1);
        add_reader(table, router);
    }
    if (ffn->dense_width > 0)
        add_expert(table, &layer->dense,
                   stored_expert(table, ROLE_FFN, ffn->experts > 0 ? "mlp.shared_expert" : "mlp",
                                 ffn->dense_width),
                   group_inner(group, ffn->dense_width), group->teams);
    if (ffn->experts > 0) {
        layer->experts = arena_alloc(&table->model->arena, ffn->experts, sizeof *layer->experts);
        read_routed_experts(table, layer->experts);
    }
}

static void read_layer(Table *table, Layer *layer, int index) {
    const int hidden = table->config->hidden_size;
    table->layer = index;
    norm(table, &layer->mixer_norm, "input_layernorm.weight", hidden);
    norm(table, &layer->ffn_norm, "post_attention_layernorm.weight", hidden);
    if (layer->kind == LAYER_DELTA)
        read_delta(table, &layer->delta);
    else
        read_attention(table, &layer->attention);
    read_ffn(table, layer);
}

static void read_mtp(Table *table, Part *part) {
    const int hidden = table->config->hidden_size;
    table->layer = MTP_HEAD;
    norm(table, &part->draft_norm, "norm.weight", hidden);
    if (!part->mtp)
        return;
    norm(table, &part->mtp->embedding_norm, "pre_fc_norm_embedding.weight", hidden);
    norm(table, &part->mtp->hidden_norm, "pre_fc_norm_hidden.weight", hidden);
    MatrixSource fc = {&part->mtp->fc, ROLE_DENSE, .copied = part->group->slices > 1};
    fc.pieces[0] = stored_matrix(table, ROLE_DENSE, "fc", hidden, 2 * hidden);
    add_matrix(table, fc, (Range){0, 2 * hidden});
    read_layer(table, &part->mtp->layer, table->config->layer_count);
}

static void read_part(Table *table, Part *part) {
    table->part = part;
    table->layer = NO_LAYER;
    norm(table, &part->final_norm, "norm.weight", table->config->hidden_size);
    if (table->config->has_mtp)
        read_mtp(table, part);
    for (int i = 0; i < part->config.layer_count && table->status == STATUS_OK; i++)
        read_layer(table, &part->layers[i], part->group->layers.begin + i);
}

// Two matrices, so that every team has a share of the common tokens.
static void read_draft_heads(Table *table, const char *head) {
    const ModelConfig *config = table->config;
    const StoredRows all = stored_reader(table, ROLE_DRAFT_HEAD, head, config->vocab_size);
    const int common = MIN(config->draft_vocabulary, config->vocab_size);
    table->layer = MTP_HEAD;
    add_reader(table, (MatrixSource){&table->model->common_head, ROLE_DRAFT_HEAD,
                                     .pieces = {some_rows(all, 0, (Range){0, common})}});
    if (common < config->vocab_size)
        add_reader(table, (MatrixSource){&table->model->rare_head, ROLE_DRAFT_HEAD,
                                         .pieces = {some_rows(all, 0, (Range){common, all.rows})}});
}

Status tensor_table_read(Model *model, const Checkpoint *checkpoint, const Precision *precision,
                         Sources *sources, Error *error) {
    const ModelConfig *config = &model->config;
    Table table = {model,         config, checkpoint, precision, sources, .layer = NO_LAYER,
                   .error = error};
    // A head on the device is a copy, even if it is tied.
    const char *head = config->tied_head ? "embed_tokens" : "lm_head";
    const bool shares = config->tied_head && !(precision->offload & OFFLOAD_HEAD);
    if (!shares)
        projection_in(&table, &model->head, ROLE_HEAD, head, config->vocab_size);
    projection_in(&table, &model->embedding, shares ? ROLE_TIED_HEAD : ROLE_EMBEDDING,
                  "embed_tokens", config->vocab_size);
    if (config->has_mtp && config->draft_vocabulary > 0)
        read_draft_heads(&table, head);

    for (int p = 0; p < model_part_count(model); p++)
        read_part(&table, &model->parts[p]);
    return table.status;
}
