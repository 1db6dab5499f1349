#include "engine/load/vision_weights.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/str.h"
#include "engine/load/format/act_order.h"
#include "engine/load/format/finite.h"
#include "engine/load/format/single.h"
#include "engine/load/unread.h"

#define PATCH_WEIGHT "patch_embed.proj.weight"

// One thread's walk over all the tensors. It reads its turns of them.
typedef struct {
    Checkpoint checkpoint; // its root is the tower's
    const Tower *tower;
    const Worker *worker; // NULL only checks
    int turn;
    char scope[32]; // what the present names start with
    Error *error;

    Tally tally; // only when checking
    RowReader reader;
    uint64_t hash;
} Walk;

static bool takes_turn(Walk *walk) {
    return walk->worker && walk->turn++ % walk->worker->count == walk->worker->index;
}

static Status find(Walk *walk, const char *name, const char *suffix, Shape shape,
                   StoredMatrix *matrix) {
    char text[96];
    snprintf(text, sizeof text, "%s%s%s", walk->scope, name, suffix);
    Weights weights;
    TRY(checkpoint_find(&walk->checkpoint, NULL, (WeightName){NO_LAYER, text}, !*suffix, shape,
                        &weights, walk->error));
    *matrix = weights.matrix;
    tally_add(&walk->tally, matrix);
    return STATUS_OK;
}

static Status read_rows(Walk *walk, const StoredMatrix *matrix, Range rows, float *out) {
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

static Status load_array(Walk *walk, const char *name, const char *suffix, int rows, int columns,
                         float *out) {
    StoredMatrix matrix;
    TRY(find(walk, name, suffix, (Shape){2, {rows, columns}}, &matrix));
    return takes_turn(walk) ? read_rows(walk, &matrix, (Range){0, rows}, out) : STATUS_OK;
}

static Status load_norm(Walk *walk, const char *name, const LayerNorm *norm) {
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

static Status load_blocks(Walk *walk, const StoredMatrix *matrix, const Linear *linear) {
    const Tower *tower = walk->tower;
    const int width = tower->widths[linear->input];
    Status status = STATUS_OK;
    for (int block = 0; block < linear_block_count(linear) && status == STATUS_OK; block++) {
        if (!takes_turn(walk))
            continue;
        OnednnProduct *product = tower->scratch[walk->worker->index].products[linear->input];
        const Range outputs = linear_block_outputs(linear, block);
        float *rows = mem_alloc((size_t)ONEDNN_COLUMNS * matrix->columns, sizeof *rows);
        status = read_rows(walk, matrix, outputs, rows);
        if (linear == &tower->patch)
            add_frames(rows, RGB * range_size(outputs), tower->config.frames, width / RGB);
        if (status == STATUS_OK && tower_is_offloaded(tower))
            status = device_upload(tower->lane.device, linear->device, outputs.begin, rows,
                                   range_size(outputs), width, walk->error);
        else if (status == STATUS_OK)
            status = onednn_copy_rows(product, linear->blocks + block * onednn_block_bytes(product),
                                      rows, range_size(outputs), width, walk->error);
        free(rows);
    }
    return status;
}

static Status load_linear(Walk *walk, const char *name, const Linear *linear) {
    const Shape shape = {2, {linear->outputs, walk->tower->widths[linear->input]}};
    StoredMatrix matrix;
    TRY(find(walk, name, "", shape, &matrix));
    TRY(load_blocks(walk, &matrix, linear));
    return load_array(walk, name, ".bias", 1, linear->outputs, linear->bias);
}

// It is stored as a convolution, [outputs][RGB][frames][y][x], and read as a matrix.
static Status load_patch(Walk *walk) {
    const VisionConfig *config = &walk->tower->config;
    const size_t wanted[] = {config->hidden_size, RGB, config->frames, config->patch_side,
                             config->patch_side};
    const Shape shape = {2, {wanted[0], wanted[1] * wanted[2] * wanted[3] * wanted[4]}};
    StoredMatrix matrix = {0};
    StoredTensor flat;
    if (walk->checkpoint.tensors) {
        char name[sizeof walk->checkpoint.root + sizeof PATCH_WEIGHT];
        snprintf(name, sizeof name, "%s" PATCH_WEIGHT, walk->checkpoint.root);
        flat = *tensors_find(walk->checkpoint.tensors, name);
        if (flat.rank == COUNT_OF(wanted) && memcmp(flat.shape, wanted, sizeof wanted) == 0) {
            flat.rank = shape.rank;
            flat.shape[1] = shape.sizes[1];
        }
        TRY(stored_from_tensor(&flat, shape, &matrix, walk->error));
        tally_add(&walk->tally, &matrix);
    } else {
        TRY(find(walk, PATCH_WEIGHT, "", shape, &matrix));
    }
    TRY(load_blocks(walk, &matrix, &walk->tower->patch));
    return load_array(walk, "patch_embed.proj", ".bias", 1, config->hidden_size,
                      walk->tower->patch.bias);
}

static Status load_all(Walk *walk) {
    const Tower *tower = walk->tower;
    const VisionConfig *config = &tower->config;
    TRY(load_patch(walk));
    TRY(load_array(walk, "pos_embed", ".weight", config->table_side * config->table_side,
                   config->hidden_size, tower->positions));
    TRY(load_norm(walk, "merger.norm", &tower->merger.norm));
    TRY(load_linear(walk, "merger.linear_fc1", &tower->merger.up));
    TRY(load_linear(walk, "merger.linear_fc2", &tower->merger.down));
    for (int i = 0; i < config->layer_count; i++) {
        const TowerLayer *layer = &tower->layers[i];
        snprintf(walk->scope, sizeof walk->scope, "blocks.%d.", i);
        TRY(load_norm(walk, "norm1", &layer->norm));
        TRY(load_linear(walk, "attn.qkv", &layer->qkv));
        TRY(load_linear(walk, "attn.proj", &layer->out));
        TRY(load_norm(walk, "norm2", &layer->perceptron.norm));
        TRY(load_linear(walk, "mlp.linear_fc1", &layer->perceptron.up));
        TRY(load_linear(walk, "mlp.linear_fc2", &layer->perceptron.down));
    }
    return STATUS_OK;
}

// Makers put the tower under model.visual, model.language_model.visual, or visual alone.
static Status find_root(Checkpoint *checkpoint, Error *error) {
    if (!checkpoint->tensors)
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
    Walk walk = {*checkpoint, tower, .error = error};
    TRY(find_root(&walk.checkpoint, error));
    walk.tally = tally_create(checkpoint);
    Status status = load_all(&walk);
    if (status == STATUS_OK)
        status =
            unread_check_tower(&walk.tally, walk.checkpoint.root, tower->config.layer_count, error);
    tally_free(&walk.tally);
    return status == STATUS_OK ? STATUS_OK : STATUS_INVALID;
}

typedef struct {
    Checkpoint checkpoint;
    const Tower *tower;
    _Atomic uint64_t hash;
} TowerLoading;

static Status load_own(const Worker *worker, void *context, Error *error) {
    TowerLoading *loading = context;
    Walk walk = {loading->checkpoint, loading->tower, worker, .error = error};
    const Status status = load_all(&walk);
    reader_free(&walk.reader);
    atomic_fetch_add(&loading->hash, walk.hash);
    return status;
}

Status vision_weights_load(const Checkpoint *checkpoint, const Tower *tower, uint64_t *hash,
                           Error *error) {
    TowerLoading loading = {*checkpoint, tower, 0};
    TRY(find_root(&loading.checkpoint, error));
    TRY(pool_try(tower->pool, load_own, &loading, error));
    *hash = loading.hash;
    return STATUS_OK;
}
