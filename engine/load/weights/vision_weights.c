#include "engine/load/weights/vision_weights.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "engine/base/memory.h"
#include "engine/base/str.h"
#include "engine/load/format/act_order.h"
#include "engine/load/format/finite.h"
#include "engine/load/format/single.h"
#include "engine/load/weights/unread.h"

#define PATCH_WEIGHT "patch_embed.proj.weight"

// Who has named the tensors.
typedef enum {
    BY_TRANSFORMERS,
    BY_LLAMA_CPP, // an mmproj file
    BY_OLLAMA,    // inside a model
} Naming;

// A module's names in GGUF, after "v.blk.N." if it is a layer's.
static const char *const gguf_modules[][3] = {
    // By Naming.
    {"patch_embed.proj", "v.patch_embd", "v.patch_embed"},
    {"pos_embed", "v.position_embd", "v.pos_embed"},
    {"merger.norm", "v.post_ln", "v.merger.norm"},
    {"merger.linear_fc1", "mm.0", "v.merger.linear_fc1"},
    {"merger.linear_fc2", "mm.2", "v.merger.linear_fc2"},
    {"norm1", "ln1", "norm1"},
    {"attn.qkv", "attn_qkv", NULL},
    {"attn.proj", "attn_out", "attn_out"},
    {"norm2", "ln2", "norm2"},
    {"mlp.linear_fc1", "ffn_up", "mlp.linear_fc1"},
    {"mlp.linear_fc2", "ffn_down", "mlp.linear_fc2"},
};

// A linear layer's weights: matrices whose rows follow one another, or that are added.
typedef struct {
    StoredMatrix matrices[3];
    int count;
    bool are_added;
} Pieces;

// One thread's walk over all the tensors. It reads its turns of them.
typedef struct {
    Checkpoint checkpoint; // its root is the tower's
    const Tower *tower;
    const Worker *worker; // NULL only checks
    Naming naming;
    int turn;
    char scope[32]; // what the present names start with
    Error *error;

    UsedTensors used; // only when checking
    RowReader reader;
    uint64_t hash;
} TowerReader;

static bool takes_turn(TowerReader *walk) {
    return walk->worker && walk->turn++ % walk->worker->count == walk->worker->index;
}

// `name` is a module's. With no `suffix`, this is its weight.
static Status find_in_gguf(TowerReader *walk, const char *name, const char *suffix,
                           const StoredTensor **tensor, uint64_t *id) {
    for (size_t i = 0; i < COUNT_OF(gguf_modules); i++)
        if (strcmp(name, gguf_modules[i][BY_TRANSFORMERS]) == 0)
            name = gguf_modules[i][walk->naming];
    char text[96];
    snprintf(text, sizeof text, "%s%s%s", walk->scope, name, *suffix ? suffix : ".weight");
    *id = XXH3_64bits(text, strlen(text));
    *tensor = tensors_find(walk->checkpoint.tensors, text);
    return *tensor ? STATUS_OK : refuse_missing(text, "", walk->error);
}

static Status find(TowerReader *walk, const char *name, const char *suffix, Shape shape,
                   StoredMatrix *matrix) {
    if (walk->naming != BY_TRANSFORMERS) {
        const StoredTensor *tensor;
        *matrix = (StoredMatrix){0};
        TRY(find_in_gguf(walk, name, suffix, &tensor, &matrix->id));
        TRY(stored_from_tensor(tensor, shape, matrix, walk->error));
        used_tensors_add(&walk->used, matrix);
        return STATUS_OK;
    }
    char text[96];
    snprintf(text, sizeof text, "%s%s%s", walk->scope, name, suffix);
    Weights weights;
    TRY(checkpoint_find(&walk->checkpoint, NULL, (WeightName){NO_LAYER, text}, !*suffix, shape,
                        &weights, walk->error));
    *matrix = weights.matrix;
    used_tensors_add(&walk->used, matrix);
    return STATUS_OK;
}

static Status read_rows(TowerReader *walk, const StoredMatrix *matrix, Range rows, float *out) {
    const Columns columns = {.range = {0, matrix->columns}};
    const Layout floats = float_layout(FLOAT_F32);
    const LooseRow space = {mem_alloc(panel_depth(matrix->columns), sizeof(float)),
                            mem_alloc(CEIL_DIV(matrix->columns, HALF_BLOCK), sizeof(GroupBits))};
    Status status = reader_load(&walk->reader, matrix, rows.begin, range_size(rows), walk->error);
    ColumnMap order = {0};
    if (status == STATUS_OK && matrix->has_act_order)
        status = act_order_sort(matrix, rows.begin, &order, walk->error);
    for (int row = rows.begin; row < rows.end && status == STATUS_OK; row++) {
        const RawRow raw = reader_row(&walk->reader, row, columns.range);
        LooseRow decoded;
        if ((status = row_decode_checked(matrix, &raw, space, &decoded, walk->error)) != STATUS_OK)
            break;
        walk->hash += raw_row_hash(matrix, &raw);
        if (matrix->has_act_order) {
            act_order_expand(&order, matrix, decoded, out);
        } else {
            const LooseRow widened = row_repack(&matrix->layout, decoded, columns, &floats,
                                                (LooseRow){(uint8_t *)out, NULL});
            memmove(out, widened.codes, matrix->columns * sizeof *out);
        }
        out += matrix->columns;
    }
    column_map_free(&order);
    free(space.codes);
    free(space.groups);
    return status;
}

static Status load_array(TowerReader *walk, const char *name, const char *suffix, int rows,
                         int columns, float *out) {
    StoredMatrix matrix;
    TRY(find(walk, name, suffix, (Shape){2, {rows, columns}}, &matrix));
    return takes_turn(walk) ? read_rows(walk, &matrix, (Range){0, rows}, out) : STATUS_OK;
}

static Status load_norm(TowerReader *walk, const char *name, const LayerNorm *norm) {
    const int hidden = walk->tower->config.hidden_size;
    TRY(load_array(walk, name, ".weight", 1, hidden, norm->weight));
    return load_array(walk, name, ".bias", 1, hidden, norm->bias);
}

// From [runs][frames][area] to [runs][area], in place.
static void add_frames(float *weights, size_t runs, size_t frames, size_t area) {
    for (size_t run = 0; run < runs; run++) {
        for (size_t i = 0; i < area; i++) {
            float sum = 0;
            for (size_t frame = 0; frame < frames; frame++)
                sum += weights[(run * frames + frame) * area + i];
            weights[run * area + i] = sum;
        }
    }
}

static Status read_pieces(TowerReader *walk, const Pieces *pieces, int total, Range rows,
                          float *out) {
    const size_t columns = pieces->matrices->columns, floats = range_size(rows) * columns;
    const int each = pieces->are_added ? total : total / pieces->count;
    for (int i = 0; i < pieces->count; i++) {
        const int first = pieces->are_added ? 0 : i * each;
        const Range own = {MAX(rows.begin - first, 0), MIN(rows.end - first, each)};
        if (own.begin >= own.end)
            continue;
        float *to =
            out + (pieces->are_added ? i * floats : (first + own.begin - rows.begin) * columns);
        TRY(read_rows(walk, &pieces->matrices[i], own, to));
    }
    if (pieces->are_added)
        add_frames(out, 1, pieces->count, floats);
    return STATUS_OK;
}

static Status load_blocks(TowerReader *walk, const Pieces *pieces, const Linear *linear) {
    const Tower *tower = walk->tower;
    const int width = tower->widths[linear->input];
    for (int block = 0; block < linear_block_count(linear); block++) {
        if (!takes_turn(walk))
            continue;
        OnednnProduct *product = tower->scratch[walk->worker->index].products[linear->input];
        const Range outputs = linear_block_outputs(linear, block);
        const size_t columns =
            (size_t)pieces->matrices->columns * (pieces->are_added ? pieces->count : 1);
        AUTO_FREE float *rows = mem_alloc(ONEDNN_COLUMNS * columns, sizeof *rows);
        TRY(read_pieces(walk, pieces, linear->outputs, outputs, rows));
        if (linear == &tower->patch && !pieces->are_added)
            add_frames(rows, RGB * range_size(outputs), tower->config.frames, width / RGB);
        if (tower_is_offloaded(tower))
            TRY(device_upload(tower->device_stream.device, linear->device, outputs.begin, rows,
                              range_size(outputs), width, walk->error));
        else
            TRY(onednn_copy_rows(product, linear->blocks + block * onednn_block_bytes(product),
                                 rows, range_size(outputs), width, walk->error));
    }
    return STATUS_OK;
}

// From `count` modules, each of which has an equal share of the outputs.
static Status load_modules(TowerReader *walk, const char *const *names, int count,
                           const Linear *linear) {
    const size_t outputs = linear->outputs / count;
    const Shape shape = {2, {outputs, walk->tower->widths[linear->input]}};
    Pieces pieces = {.count = count};
    for (int i = 0; i < count; i++)
        TRY(find(walk, names[i], "", shape, &pieces.matrices[i]));
    TRY(load_blocks(walk, &pieces, linear));
    for (int i = 0; i < count; i++) {
        StoredMatrix bias;
        TRY(find(walk, names[i], ".bias", (Shape){2, {1, outputs}}, &bias));
        if (takes_turn(walk))
            TRY(read_rows(walk, &bias, (Range){0, 1}, linear->bias + i * outputs));
    }
    return STATUS_OK;
}

static Status load_linear(TowerReader *walk, const char *name, const Linear *linear) {
    return load_modules(walk, &name, 1, linear);
}

static Status load_qkv(TowerReader *walk, const Linear *qkv) {
    static const char *const apart[] = {"attn_q", "attn_k", "attn_v"};
    return walk->naming == BY_OLLAMA ? load_modules(walk, apart, COUNT_OF(apart), qkv)
                                     : load_linear(walk, "attn.qkv", qkv);
}

// Reads a convolution of the shape `sizes` as a matrix. `flat` must outlive that.
static Status flatten(TowerReader *walk, const StoredTensor *tensor, const size_t *sizes, int rank,
                      StoredTensor *flat, StoredMatrix *matrix) {
    const size_t rows = walk->tower->config.hidden_size;
    size_t weights = 1;
    for (int i = 0; i < rank; i++)
        weights *= sizes[i];
    const Shape shape = {2, {rows, weights / rows}};
    *flat = *tensor;
    if (flat->rank == rank && memcmp(flat->shape, sizes, rank * sizeof *sizes) == 0) {
        TRY(expect_float(tensor, &(FloatType){0}, walk->error));
        flat->rank = shape.rank;
        memcpy(flat->shape, shape.sizes, shape.rank * sizeof *shape.sizes);
    }
    TRY(stored_from_tensor(flat, shape, matrix, walk->error));
    used_tensors_add(&walk->used, matrix);
    return STATUS_OK;
}

// transformers stores [outputs][RGB][frames][y][x]. Since GGUF has four dimensions, Ollama joins
// the first two, and llama.cpp has a tensor for each of two frames.
static Status find_patch(TowerReader *walk, StoredTensor flat[2], Pieces *pieces) {
    const VisionConfig *config = &walk->tower->config;
    const size_t outputs = config->hidden_size, frames = config->frames, side = config->patch_side;
    StoredMatrix *matrices = pieces->matrices;
    const StoredTensor *tensor;
    if (!walk->checkpoint.tensors)
        return find(walk, PATCH_WEIGHT, "", (Shape){2, {outputs, RGB * frames * side * side}},
                    matrices);
    if (walk->naming == BY_TRANSFORMERS) {
        char name[sizeof walk->checkpoint.root + sizeof PATCH_WEIGHT];
        snprintf(name, sizeof name, "%s" PATCH_WEIGHT, walk->checkpoint.root);
        return flatten(walk, tensors_find(walk->checkpoint.tensors, name),
                       (size_t[]){outputs, RGB, frames, side, side}, 5, flat, matrices);
    }
    if (walk->naming == BY_OLLAMA) {
        TRY(find_in_gguf(walk, "patch_embed.proj", "", &tensor, &matrices->id));
        return flatten(walk, tensor, (size_t[]){outputs * RGB, frames, side, side}, 4, flat,
                       matrices);
    }
    *pieces = (Pieces){.count = 2, .are_added = true};
    for (int i = 0; i < pieces->count; i++) {
        TRY(find_in_gguf(walk, "patch_embed.proj", i == 0 ? "" : ".weight.1", &tensor,
                         &matrices[i].id));
        TRY(flatten(walk, tensor, (size_t[]){outputs, RGB, side, side}, 4, &flat[i], &matrices[i]));
    }
    return STATUS_OK;
}

static Status load_patch(TowerReader *walk) {
    const Linear *patch = &walk->tower->patch;
    StoredTensor flat[2];
    Pieces pieces = {.count = 1};
    TRY(find_patch(walk, flat, &pieces));
    TRY(load_blocks(walk, &pieces, patch));
    return load_array(walk, "patch_embed.proj", ".bias", 1, patch->outputs, patch->bias);
}

static Naming naming_of(const Tensors *tensors) {
    if (!tensors || !tensors_are_gguf(tensors))
        return BY_TRANSFORMERS;
    return tensors_find(tensors, "v.patch_embed.weight") ? BY_OLLAMA : BY_LLAMA_CPP;
}

static Status load_all(TowerReader *walk) {
    const Tower *tower = walk->tower;
    const VisionConfig *config = &tower->config;
    walk->naming = naming_of(walk->checkpoint.tensors);
    TRY(load_patch(walk));
    TRY(load_array(walk, "pos_embed", ".weight", config->table_side * config->table_side,
                   config->hidden_size, tower->positions));
    TRY(load_norm(walk, "merger.norm", &tower->merger.norm));
    TRY(load_linear(walk, "merger.linear_fc1", &tower->merger.up));
    TRY(load_linear(walk, "merger.linear_fc2", &tower->merger.down));
    for (int i = 0; i < config->layer_count; i++) {
        const TowerLayer *layer = &tower->layers[i];
        snprintf(walk->scope, sizeof walk->scope, "%s.%d.",
                 walk->naming == BY_TRANSFORMERS ? "blocks" : "v.blk", i);
        TRY(load_norm(walk, "norm1", &layer->norm));
        TRY(load_qkv(walk, &layer->qkv));
        TRY(load_linear(walk, "attn.proj", &layer->out));
        TRY(load_norm(walk, "norm2", &layer->perceptron.norm));
        TRY(load_linear(walk, "mlp.linear_fc1", &layer->perceptron.up));
        TRY(load_linear(walk, "mlp.linear_fc2", &layer->perceptron.down));
    }
    return STATUS_OK;
}

// Makers put the tower under model.visual, model.language_model.visual, or visual alone.
static Status find_root(Checkpoint *checkpoint, Error *error) {
    if (!checkpoint->tensors || tensors_are_gguf(checkpoint->tensors))
        return STATUS_OK;
    for (size_t i = 0; i < tensors_count(checkpoint->tensors); i++) {
        const Str name = str_from(tensors_at(checkpoint->tensors, i)->name);
        if (!str_ends_with(name, STR("visual." PATCH_WEIGHT)) ||
            name.size > sizeof checkpoint->root)
            continue;
        snprintf(checkpoint->root, sizeof checkpoint->root, "%.*s",
                 (int)(name.size - strlen(PATCH_WEIGHT)), name.data);
        return STATUS_OK;
    }
    return FAIL(error, STATUS_NOT_FOUND, "the checkpoint has no visual." PATCH_WEIGHT);
}

Status vision_weights_check(const Checkpoint *checkpoint, const Tower *tower, Error *error) {
    TowerReader walk = {*checkpoint, tower, .error = error};
    TRY(find_root(&walk.checkpoint, error));
    walk.used = used_tensors_create(checkpoint);
    Status status = load_all(&walk);
    if (status == STATUS_OK)
        status =
            unread_check_tower(&walk.used, walk.checkpoint.root, tower->config.layer_count, error);
    used_tensors_free(&walk.used);
    return status == STATUS_OK ? STATUS_OK : STATUS_INVALID;
}

typedef struct {
    Checkpoint checkpoint;
    const Tower *tower;
    _Atomic uint64_t hash;
} TowerLoader;

static Status load_own(const Worker *worker, void *context, Error *error) {
    TowerLoader *loader = context;
    TowerReader walk = {loader->checkpoint, loader->tower, worker, .error = error};
    const Status status = load_all(&walk);
    reader_free(&walk.reader);
    atomic_fetch_add(&loader->hash, walk.hash);
    return status;
}

Status vision_weights_load(const Checkpoint *checkpoint, const Tower *tower, uint64_t *hash,
                           Error *error) {
    TowerLoader loader = {*checkpoint, tower, 0};
    TRY(find_root(&loader.checkpoint, error));
    TRY(pool_try(tower->pool, load_own, &loader, error));
    *hash = loader.hash;
    return STATUS_OK;
}
