#include "engine/load/tensor_table.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/random.h"
#include "engine/base/str.h"

// The first failure sticks, and what follows it reads nothing.
typedef struct {
    const ModelConfig *config;
    const Safetensors *tensors;
    Model *model;
    SourceList *sources;
    char scope[96]; // put in front of each name
    Random random;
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

static const StoredTensor *look_up(const Table *table, const char *name) {
    char *full_name = mem_format("%s%s", table->scope, name);
    const StoredTensor *tensor =
        table->tensors ? safetensors_find(table->tensors, full_name) : NULL;
    free(full_name);
    return tensor;
}

// All the rows of a tensor of this shape.
static StoredRows stored(Table *table, const char *name, Shape shape) {
    StoredRows rows = {.type = FLOAT_BF16, .rows = (int)shape.sizes[0]};
    if (!table->tensors || table->status != STATUS_OK)
        return rows;
    rows.tensor = look_up(table, name);
    table->status = rows.tensor
                        ? check_tensor(rows.tensor, shape, &rows.type, table->error)
                        : FAIL(table->error, STATUS_INVALID,
                               "the checkpoint lacks the tensor %s%s; download it again, and check "
                               "that config.json belongs to these weights",
                               table->scope, name);
    return rows;
}

static StoredRows stored_matrix(Table *table, const char *name, int rows, int columns) {
    return stored(table, name, (Shape){2, {rows, columns}});
}

static void read_floats(Table *table, const char *name, Shape shape, size_t count, float *out) {
    const StoredRows source = stored(table, name, shape);
    if (table->status != STATUS_OK)
        return;
    if (!source.tensor) {
        for (size_t i = 0; i < count; i++)
            out[i] = (float)random_unit(&table->random) - 0.5F;
        return;
    }
    void *raw = mem_alloc(source.tensor->bytes, 1);
    table->status = safetensors_read(source.tensor, 0, source.tensor->bytes, raw, table->error);
    for (size_t i = 0; i < count; i++)
        out[i] = float_load(source.type, raw, i);
    free(raw);
}

static float *vector(Table *table, const char *name, int count) {
    float *values = arena_alloc(&table->model->arena, count, sizeof *values);
    read_floats(table, name, (Shape){1, {count}}, count, values);
    return values;
}

// The family stores a norm's difference from 1.
static float *norm(Table *table, const char *name, int count) {
    float *weights = vector(table, name, count);
    for (int i = 0; table->config->family == FAMILY_QWEN3_5 && i < count; i++)
        weights[i] += 1;
    return weights;
}

static void add_source(Table *table, int columns, MatrixSource source) {
    const StoredRows *parts = source.parts;
    *source.matrix = (Matrix){
        .rows = parts[0].rows + parts[1].rows,
        .columns = columns,
        .type = parts[1].rows > 0 && parts[1].type != parts[0].type ? FLOAT_F32 : parts[0].type,
    };
    SourceList *list = table->sources;
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] = source;
}

static void matrix(Table *table, Matrix *out, const char *name, int rows, int columns) {
    add_source(table, columns,
               (MatrixSource){.matrix = out, .parts = {stored_matrix(table, name, rows, columns)}});
}

// [all channels][1][taps] becomes [value head][tap][the head's channels].
static float *conv_by_head(Table *table, const char *name) {
    const DeltaConfig *delta = &table->config->delta;
    const size_t width = delta_qkv_width(delta), taps = delta->conv_taps;
    const size_t channels = delta_head_channels(delta);
    float *by_channel = mem_alloc(width * taps, sizeof(float));
    float *one_tap = mem_alloc(width, sizeof(float));
    float *by_head =
        arena_alloc(&table->model->arena, delta->value_heads * taps * channels, sizeof(float));

    read_floats(table, name, (Shape){3, {width, 1, taps}}, width * taps, by_channel);
    for (size_t tap = 0; tap < taps; tap++) {
        for (size_t c = 0; c < width; c++)
            one_tap[c] = by_channel[c * taps + tap];
        for (int head = 0; head < delta->value_heads; head++)
            delta_gather_head(delta, head, by_head + (head * taps + tap) * channels, one_tap);
    }
    free(by_channel);
    free(one_tap);
    return by_head;
}

static void read_delta(Table *table, DeltaWeights *weights) {
    const DeltaConfig *delta = &table->config->delta;
    const int hidden = table->config->hidden_size, heads = delta->value_heads;
    const int values = heads * delta->value_size;
    matrix(table, &weights->qkv, "linear_attn.in_proj_qkv.weight", delta_qkv_width(delta), hidden);
    matrix(table, &weights->z, "linear_attn.in_proj_z.weight", values, hidden);
    matrix(table, &weights->a, "linear_attn.in_proj_a.weight", heads, hidden);
    matrix(table, &weights->b, "linear_attn.in_proj_b.weight", heads, hidden);
    matrix(table, &weights->out, "linear_attn.out_proj.weight", hidden, values);
    weights->conv = conv_by_head(table, "linear_attn.conv1d.weight");
    weights->norm = vector(table, "linear_attn.norm.weight", delta->value_size); // has no `1 +`
    weights->dt_bias = vector(table, "linear_attn.dt_bias", heads);
    weights->decay_rate = vector(table, "linear_attn.A_log", heads);
    for (int head = 0; head < heads; head++)
        weights->decay_rate[head] = expf(weights->decay_rate[head]);
}

static void read_attention(Table *table, AttentionWeights *weights) {
    const AttentionConfig *attention = &table->config->attention;
    const int hidden = table->config->hidden_size, size = attention->head_size;
    const int heads = attention->query_heads;
    matrix(table, &weights->q, "self_attn.q_proj.weight", heads * query_span(attention), hidden);
    matrix(table, &weights->k, "self_attn.k_proj.weight", attention->kv_heads * size, hidden);
    matrix(table, &weights->v, "self_attn.v_proj.weight", attention->kv_heads * size, hidden);
    matrix(table, &weights->out, "self_attn.o_proj.weight", hidden, heads * size);
    if (attention->qk_norm) {
        weights->q_norm = norm(table, "self_attn.q_norm.weight", size);
        weights->k_norm = norm(table, "self_attn.k_norm.weight", size);
    }
}

static void add_expert(Table *table, Expert *expert, StoredRows gate, StoredRows up,
                       StoredRows down) {
    add_source(
        table, table->config->hidden_size,
        (MatrixSource){.matrix = &expert->gate_up, .parts = {gate, up}, .interleaved = true});
    add_source(table, gate.rows, (MatrixSource){.matrix = &expert->down, .parts = {down}});
}

// An expert that is three tensors under `module`.
static void read_expert(Table *table, Expert *expert, const char *module, int width) {
    const int hidden = table->config->hidden_size;
    char *end = strchr(table->scope, '\0');
    snprintf(end, table->scope + sizeof table->scope - end, "%s.", module);
    const StoredRows gate = stored_matrix(table, "gate_proj.weight", width, hidden);
    const StoredRows up = stored_matrix(table, "up_proj.weight", width, hidden);
    add_expert(table, expert, gate, up, stored_matrix(table, "down_proj.weight", hidden, width));
    *end = '\0';
}

static StoredRows some_rows(StoredRows all, size_t first_row, int rows) {
    return (StoredRows){all.tensor, all.type, first_row, rows};
}

// Each layer has either two tensors for all its experts, or three for each.
static void read_routed_experts(Table *table, Expert *experts) {
    const int count = table->config->ffn.experts, width = table->config->ffn.expert_width;
    const size_t hidden = table->config->hidden_size, both = 2 * width;
    if (look_up(table, "mlp.experts.0.down_proj.weight")) {
        for (int e = 0; e < count; e++) {
            char module[32];
            snprintf(module, sizeof module, "mlp.experts.%d", e);
            read_expert(table, &experts[e], module, width);
        }
        return;
    }
    const StoredRows gate_up =
        stored(table, "mlp.experts.gate_up_proj", (Shape){3, {count, both, hidden}});
    const StoredRows down =
        stored(table, "mlp.experts.down_proj", (Shape){3, {count, hidden, width}});
    for (int e = 0; e < count; e++)
        add_expert(table, &experts[e], some_rows(gate_up, e * both, width),
                   some_rows(gate_up, e * both + width, width),
                   some_rows(down, e * hidden, (int)hidden));
}

static void read_ffn(Table *table, Layer *layer) {
    const FfnConfig *ffn = &table->config->ffn;
    const int hidden = table->config->hidden_size;
    if (ffn->experts == 0) {
        read_expert(table, &layer->dense, "mlp", ffn->dense_width);
        return;
    }
    // A rounded input would send tokens to other experts.
    MatrixSource router = {.matrix = &layer->router, .exact = true};
    router.parts[0] = stored_matrix(table, "mlp.gate.weight", ffn->experts, hidden);
    router.parts[1] = stored_matrix(table, "mlp.shared_expert_gate.weight", 1, hidden);
    add_source(table, hidden, router);
    read_expert(table, &layer->dense, "mlp.shared_expert", ffn->dense_width);
    layer->experts = arena_alloc(&table->model->arena, ffn->experts, sizeof *layer->experts);
    read_routed_experts(table, layer->experts);
}

Status tensor_table_read(const ModelConfig *config, const Safetensors *tensors, Model **model,
                         SourceList *sources, Error *error) {
    Model *m = *model = mem_alloc(1, sizeof *m);
    m->config = *config;
    m->layers = arena_alloc(&m->arena, config->layer_count, sizeof *m->layers);
    Table *table = &(Table){
        .config = config, .tensors = tensors, .model = m, .sources = sources, .error = error};
    const int hidden = config->hidden_size;

    // A text-only save has no language_model level.
    const char *root = look_up(table, "model.language_model.embed_tokens.weight")
                           ? "model.language_model."
                           : "model.";
    snprintf(table->scope, sizeof table->scope, "%s", root);
    matrix(table, &m->embedding, "embed_tokens.weight", config->vocab_size, hidden);
    m->final_norm = norm(table, "norm.weight", hidden);

    int seen[LAYER_KIND_COUNT] = {0};
    for (int i = 0; i < config->layer_count && table->status == STATUS_OK; i++) {
        snprintf(table->scope, sizeof table->scope, "%slayers.%d.", root, i);
        Layer *layer = &m->layers[i];
        layer->kind = config->layer_kinds[i];
        layer->cache_index = seen[layer->kind]++;
        layer->mixer_norm = norm(table, "input_layernorm.weight", hidden);
        layer->ffn_norm = norm(table, "post_attention_layernorm.weight", hidden);
        if (layer->kind == LAYER_DELTA)
            read_delta(table, &layer->delta);
        else
            read_attention(table, &layer->attention);
        read_ffn(table, layer);
    }

    table->scope[0] = '\0';
    if (!config->tied_head)
        matrix(table, &m->head, "lm_head.weight", config->vocab_size, hidden);
    return table->status;
}
