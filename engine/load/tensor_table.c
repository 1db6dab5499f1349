#include "engine/load/tensor_table.h"

#include <stdio.h>
#include <xxhash.h>

#include "engine/base/str.h"

// The first failure sticks, and what follows it checks nothing.
typedef struct {
    Model *model;
    const ModelConfig *config; // the whole model's
    const Tensors *tensors;
    Sources *sources;

    const Part *part; // that is being read, or NULL
    int round;
    char scope[96]; // put in front of each name

    Status status;
    Error *error;
} Table;

typedef struct {
    int rank;
    size_t sizes[3];
} Shape;

static void write_shape(Buffer *out, int rank, const size_t *sizes) {
    buffer_append_byte(out, '[');
    for (int i = 0; i < rank; i++)
        buffer_printf(out, i > 0 ? ", %zu" : "%zu", sizes[i]);
    buffer_append_byte(out, ']');
}

static Status check_tensor(const StoredTensor *tensor, Shape shape, FloatType *type, Error *error) {
    static const char *const dtypes[FLOAT_TYPE_COUNT] = {"BF16", "F16", "F32"};
    FloatType found = 0;
    while (found < FLOAT_TYPE_COUNT && strcmp(tensor->dtype, dtypes[found]) != 0)
        found++;
    if (found == FLOAT_TYPE_COUNT)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the tensor %s is stored as %s; use a checkpoint in BF16, F16 or F32",
                    tensor->name, tensor->dtype);
    *type = found;
    if (tensor->rank == shape.rank &&
        memcmp(tensor->shape, shape.sizes, shape.rank * sizeof *shape.sizes) == 0)
        return STATUS_OK;

    Buffer stored = {0}, wanted = {0};
    write_shape(&stored, tensor->rank, tensor->shape);
    write_shape(&wanted, shape.rank, shape.sizes);
    error_set(error,
              "the tensor %s has the shape %s, but the config asks for %s; use the config.json "
              "that came with these weights",
              tensor->name, stored.data, wanted.data);
    buffer_free(&stored);
    buffer_free(&wanted);
    return STATUS_INVALID;
}

typedef struct {
    char text[160];
} Name;

static Name full_name(const Table *table, const char *name) {
    Name full;
    snprintf(full.text, sizeof full.text, "%s%s", table->scope, name);
    return full;
}

static const StoredTensor *look_up(const Table *table, const char *name) {
    const Name full = full_name(table, name);
    return table->tensors ? tensors_find(table->tensors, full.text) : NULL;
}

// All the rows of a tensor of this shape.
static StoredRows stored(Table *table, const char *name, Shape shape) {
    const Name full = full_name(table, name);
    StoredRows rows = {
        .tensor = look_up(table, name),
        .id = XXH3_64bits(full.text, strlen(full.text)),
        .type = FLOAT_BF16,
        .rows = (int)shape.sizes[0],
    };
    if (!table->tensors || table->status != STATUS_OK)
        return rows;
    table->status = rows.tensor ? check_tensor(rows.tensor, shape, &rows.type, table->error)
                                : FAIL(table->error, STATUS_INVALID,
                                       "the checkpoint lacks the tensor %s; download it again, and "
                                       "check that config.json belongs to these weights",
                                       full.text);
    return rows;
}

static StoredRows stored_matrix(Table *table, const char *name, int rows, int columns) {
    return stored(table, name, (Shape){2, {rows, columns}});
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

// Vectors

static void add_vector(Table *table, Copies *copies, const char *name, Shape shape, Range own,
                       VectorKind kind) {
    VectorSource source = {
        .stored = stored(table, name, shape),
        .stored_count = shape.sizes[0] * MAX(shape.sizes[2], 1),
        .first = own.begin,
        .count = range_size(own),
        .kind = kind,
        .model = table->model,
        .part = table->part,
        .round = table->round,
    };
    const Range teams = table->part->group->teams;
    copies->on_team = arena_alloc(&table->model->arena, teams.end, sizeof *copies->on_team);
    Sources *all = table->sources;
    all->vectors = mem_grow(all->vectors, &all->vector_capacity,
                            all->vector_count + range_size(teams), sizeof source);
    for (source.team = teams.begin; source.team < teams.end; source.team++) {
        source.values = &copies->on_team[source.team];
        all->vectors[all->vector_count++] = source;
    }
}

// The family stores a norm's difference from 1.
static void norm(Table *table, Copies *copies, const char *name, int count) {
    add_vector(table, copies, name, (Shape){1, {count}}, (Range){0, count},
               table->config->family == FAMILY_QWEN3_5 ? VECTOR_PLUS_ONE : VECTOR_PLAIN);
}

// Matrices

// Takes `columns` of the `stored_columns` of the source's rows.
static void add_matrix(Table *table, MatrixSource source, Range columns, int stored_columns) {
    Matrix *matrix = source.matrix;
    *matrix = (Matrix){.columns = range_size(columns), .type = source.pieces[0].type};
    for (const StoredRows *piece = source.pieces; piece < source.pieces + MAX_PIECES; piece++) {
        matrix->rows += piece->rows;
        if (piece->rows > 0 && piece->type != matrix->type)
            matrix->type = FLOAT_F32;
    }
    source.first_column = columns.begin;
    source.stored_columns = stored_columns;
    source.model = table->model;
    source.round = table->round;
    if (range_size(source.teams) == 0)
        source.teams = table->part ? table->part->group->teams : table->model->teams;

    Sources *all = table->sources;
    all->matrices =
        mem_grow(all->matrices, &all->matrix_capacity, all->matrix_count + 1, sizeof source);
    all->matrices[all->matrix_count++] = source;
}

// One that reads the residual stream.
static void add_reader(Table *table, MatrixSource source) {
    add_matrix(table, source, (Range){0, table->config->hidden_size}, table->config->hidden_size);
}

// From the residual stream to the part's heads.
static void projection_in(Table *table, Matrix *matrix, const char *name, int rows) {
    const StoredRows all = stored_matrix(table, name, rows, table->config->hidden_size);
    add_reader(table, (MatrixSource){.matrix = matrix,
                                     .pieces = {some_rows(all, 0, own_heads(table, rows))}});
}

// From the part's heads to the residual stream.
static void projection_out(Table *table, Matrix *matrix, const char *name, int columns) {
    const StoredRows all = stored_matrix(table, name, table->config->hidden_size, columns);
    add_matrix(table, (MatrixSource){.matrix = matrix, .pieces = {all}}, own_heads(table, columns),
               columns);
}

// The model

static void read_delta(Table *table, DeltaWeights *weights) {
    const DeltaConfig *delta = &table->config->delta;
    const int heads = delta->value_heads, size = delta->value_size, width = delta_qkv_width(delta);

    const StoredRows qkv =
        stored_matrix(table, "linear_attn.in_proj_qkv.weight", width, table->config->hidden_size);
    Range runs[3];
    slice_qkv_rows(delta, table->part->group, runs);
    MatrixSource own_qkv = {.matrix = &weights->qkv};
    for (int i = 0; i < 3; i++)
        own_qkv.pieces[i] = some_rows(qkv, 0, runs[i]);
    add_reader(table, own_qkv);
    projection_in(table, &weights->z, "linear_attn.in_proj_z.weight", heads * size);
    projection_in(table, &weights->a, "linear_attn.in_proj_a.weight", heads);
    projection_in(table, &weights->b, "linear_attn.in_proj_b.weight", heads);
    projection_out(table, &weights->out, "linear_attn.out_proj.weight", heads * size);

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
    projection_in(table, &weights->q, "self_attn.q_proj.weight", heads * query_span(attention));
    projection_in(table, &weights->k, "self_attn.k_proj.weight", attention->kv_heads * size);
    projection_in(table, &weights->v, "self_attn.v_proj.weight", attention->kv_heads * size);
    projection_out(table, &weights->out, "self_attn.o_proj.weight", heads * size);
    if (attention->qk_norm) {
        norm(table, &weights->q_norm, "self_attn.q_norm.weight", size);
        norm(table, &weights->k_norm, "self_attn.k_norm.weight", size);
    }
}

typedef struct {
    StoredRows gate, up, down;
} StoredExpert;

// An expert that is three tensors under `module`.
static StoredExpert stored_expert(Table *table, const char *module, int width) {
    const int hidden = table->config->hidden_size;
    char *end = strchr(table->scope, '\0');
    snprintf(end, table->scope + sizeof table->scope - end, "%s.", module);
    StoredExpert expert;
    expert.gate = stored_matrix(table, "gate_proj.weight", width, hidden);
    expert.up = stored_matrix(table, "up_proj.weight", width, hidden);
    expert.down = stored_matrix(table, "down_proj.weight", hidden, width);
    *end = '\0';
    return expert;
}

// Each layer has either two tensors for all its routed experts, or three for each.
static StoredExpert stored_routed_expert(Table *table, int index) {
    const int count = table->config->ffn.experts, width = table->config->ffn.expert_width;
    const int hidden = table->config->hidden_size;
    if (look_up(table, "mlp.experts.0.down_proj.weight")) {
        char module[32];
        snprintf(module, sizeof module, "mlp.experts.%d", index);
        return stored_expert(table, module, width);
    }
    const StoredRows gate_up =
        stored(table, "mlp.experts.gate_up_proj", (Shape){3, {count, 2 * width, hidden}});
    const StoredRows down =
        stored(table, "mlp.experts.down_proj", (Shape){3, {count, hidden, width}});
    return (StoredExpert){
        .gate = some_rows(gate_up, (size_t)index * 2 * width, (Range){0, width}),
        .up = some_rows(gate_up, (size_t)index * 2 * width, (Range){width, 2 * width}),
        .down = some_rows(down, (size_t)index * hidden, (Range){0, hidden}),
    };
}

// Puts `inner` of the expert's inner width on `teams`.
static void add_expert(Table *table, Expert *expert, StoredExpert from, Range inner, Range teams) {
    add_reader(table, (MatrixSource){
                          .matrix = &expert->gate_up,
                          .pieces = {some_rows(from.gate, 0, inner), some_rows(from.up, 0, inner)},
                          .interleaved = true,
                          .teams = teams,
                      });
    add_matrix(table,
               (MatrixSource){.matrix = &expert->down, .pieces = {from.down}, .teams = teams},
               inner, from.gate.rows);
}

static void read_routed_experts(Table *table, Expert *experts) {
    const Group *group = table->part->group;
    const FfnConfig *ffn = &table->config->ffn;
    if (table->model->plan->strategy != STRATEGY_EXPERT) {
        for (int e = 0; e < ffn->experts; e++)
            add_expert(table, &experts[e], stored_routed_expert(table, e),
                       group_inner(group, ffn->expert_width), group->teams);
        return;
    }
    Range shares[MAX_TEAMS];
    plan_deal(table->model->plan, table->model->teams, ffn->experts, shares);
    for (int team = group->teams.begin; team < group->teams.end; team++)
        for (int e = shares[team].begin; e < shares[team].end; e++)
            add_expert(table, &experts[e], stored_routed_expert(table, e),
                       (Range){0, ffn->expert_width}, (Range){team, team + 1});
}

static void read_ffn(Table *table, Layer *layer) {
    const Group *group = table->part->group;
    const FfnConfig *ffn = &table->config->ffn;
    if (ffn->experts > 0) {
        // A rounded input would send tokens to other experts.
        MatrixSource router = {
            .matrix = &layer->router, .exact = true, .copied = group->slices > 1};
        const int hidden = table->config->hidden_size;
        router.pieces[0] = stored_matrix(table, "mlp.gate.weight", ffn->experts, hidden);
        router.pieces[1] = stored_matrix(table, "mlp.shared_expert_gate.weight", 1, hidden);
        add_reader(table, router);
    }
    add_expert(
        table, &layer->dense,
        stored_expert(table, ffn->experts > 0 ? "mlp.shared_expert" : "mlp", ffn->dense_width),
        group_inner(group, ffn->dense_width), group->teams);
    if (ffn->experts > 0) {
        layer->experts = arena_alloc(&table->model->arena, ffn->experts, sizeof *layer->experts);
        read_routed_experts(table, layer->experts);
    }
}

static void read_part(Table *table, Part *part, const char *root) {
    const int hidden = table->config->hidden_size;
    table->part = part;
    table->round = 0;
    snprintf(table->scope, sizeof table->scope, "%s", root);
    norm(table, &part->final_norm, "norm.weight", hidden);

    for (int i = 0; i < part->config.layer_count && table->status == STATUS_OK; i++) {
        table->round = 1 + i;
        snprintf(table->scope, sizeof table->scope, "%slayers.%d.", root,
                 part->group->layers.begin + i);
        Layer *layer = &part->layers[i];
        norm(table, &layer->mixer_norm, "input_layernorm.weight", hidden);
        norm(table, &layer->ffn_norm, "post_attention_layernorm.weight", hidden);
        if (layer->kind == LAYER_DELTA)
            read_delta(table, &layer->delta);
        else
            read_attention(table, &layer->attention);
        read_ffn(table, layer);
    }
}

Status tensor_table_read(Model *model, const Tensors *tensors, Sources *sources, Error *error) {
    Table table = {.model = model,
                   .config = &model->config,
                   .tensors = tensors,
                   .sources = sources,
                   .error = error};
    // A text-only save has no language_model level.
    const char *root = look_up(&table, "model.language_model.embed_tokens.weight")
                           ? "model.language_model."
                           : "model.";
    if (!model->config.tied_head)
        projection_in(&table, &model->head, "lm_head.weight", model->config.vocab_size);
    snprintf(table.scope, sizeof table.scope, "%s", root);
    projection_in(&table, &model->embedding, "embed_tokens.weight", model->config.vocab_size);

    for (int p = 0; p < model_part_count(model); p++)
        read_part(&table, &model->parts[p], root);
    return table.status;
}
