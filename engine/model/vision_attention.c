// Attention among all the patches of an image, with a running softmax over tiles of keys, so that
// memory is linear in the patches. Keys and values are laid out as a matrix's panels, so both
// products run on the tier's matmul. For each head:
//
//     keys     one matrix [patches][head size]
//     values   for each tile, a matrix [head size][keys of the tile]
#include "engine/model/blocks.h"
#include "engine/model/vision_pass.h"

static size_t tile_bytes(const Tower *tower) {
    return (size_t)TILE_KEYS * panel_depth(vision_head_size(&tower->config)) * packed_size(tower);
}

size_t attention_head_bytes(const Tower *tower, size_t patches) {
    return CEIL_DIV(patches, TILE_KEYS) * tile_bytes(tower);
}

typedef struct {
    char *keys, *values;
    int count; // of keys
} KeyTile;

static KeyTile tile_at(const Pass *pass, int head, int patch) {
    const Tower *tower = pass->tower;
    const int index = patch / TILE_KEYS;
    const size_t offset =
        head * attention_head_bytes(tower, pass->patches) + index * tile_bytes(tower);
    return (KeyTile){tower->keys + offset, tower->values + offset,
                     MIN(TILE_KEYS, pass->patches - index * TILE_KEYS)};
}

enum {
    QUERIES,
    KEYS,
    VALUES,
};

// Queries and keys are turned in place, so this is called once for each.
static const float *finish_head(const Pass *pass, int patch, int which, int head) {
    const Tower *tower = pass->tower;
    const size_t size = vision_head_size(&tower->config);
    float *x = tower->qkv + (((size_t)patch * 3 + which) * tower->config.heads + head) * size;
    if (which != VALUES)
        rope_rotate(x, tower->rotations + patch * size, size / 2);
    return x;
}

static inline void put(FloatType type, void *panels, int depth, int row, int column, float value) {
    const size_t panel = (size_t)(row / PANEL_ROWS) * PANEL_ROWS * depth;
    float_store(type, panels, panel + panel_index(type, row % PANEL_ROWS, column), value);
}

// The padding is written too: what an earlier image left there might not be finite.
static inline void store_as(FloatType type, const Pass *pass, Range patches, int head) {
    static const float zeros[MAX_HEAD_SIZE];
    const int size = vision_head_size(&pass->tower->config), depth = panel_depth(size);
    const KeyTile tile = tile_at(pass, head, patches.begin);
    for (int patch = patches.begin; patch < panel_depth(patches.end); patch++) {
        const float *key = patch < patches.end ? finish_head(pass, patch, KEYS, head) : zeros;
        const float *value = patch < patches.end ? finish_head(pass, patch, VALUES, head) : zeros;
        for (int i = 0; i < depth; i++) {
            put(type, tile.keys, depth, patch % TILE_KEYS, i, i < size ? key[i] : 0);
            put(type, tile.values, panel_depth(tile.count), i, patch % TILE_KEYS,
                i < size ? value[i] : 0);
        }
    }
}

void attention_store(const Pass *pass, Range patches, int head) {
    if (pass->tower->matmul->input_type == FLOAT_BF16)
        store_as(FLOAT_BF16, pass, patches, head);
    else
        store_as(FLOAT_F32, pass, patches, head);
}

// Turns one query's scores into weights, and brings its running softmax to the same scale.
static void weigh(const Tower *tower, AttentionTile *own, int query, int count) {
    const int size = vision_head_size(&tower->config);
    const float scale = 1 / sqrtf((float)size), before = own->maxima[query];
    float *scores = own->scores[query];
    const float best = tower->kernels->maximum(scores, count);
    if (!(best <= before)) {
        const float fade = expf((before - best) * scale);
        for (int i = 0; i < size; i++)
            own->sums[query][i] *= fade;
        own->totals[query] *= fade;
        own->maxima[query] = best;
    }
    own->totals[query] += tower->kernels->exp_sum(scores, scores, own->maxima[query], scale, count);
    tower->matmul->pack_row((char *)own->weights + query * TILE_STRIDE * packed_size(tower), scores,
                            count);
}

static void fold_tile(const Tower *tower, AttentionTile *own, int queries, KeyTile tile) {
    const int size = vision_head_size(&tower->config);
    tower->matmul->multiply(&(MatmulArgs){
        .out = own->scores[0],
        .out_stride = TILE_STRIDE,
        .input = own->queries,
        .input_stride = panel_depth(size),
        .weights = tile.keys,
        .rows = queries,
        .panels = CEIL_DIV(tile.count, PANEL_ROWS),
        .depth = panel_depth(size),
    });
    for (int query = 0; query < queries; query++)
        weigh(tower, own, query, tile.count);
    tower->matmul->multiply(&(MatmulArgs){
        .out = own->sums[0],
        .out_stride = MAX_HEAD_SIZE,
        .input = own->weights,
        .input_stride = TILE_STRIDE,
        .weights = tile.values,
        .rows = queries,
        .panels = CEIL_DIV(size, PANEL_ROWS),
        .depth = panel_depth(tile.count),
        .epilogue = EPILOGUE_ADD,
    });
}

void attention_gather(const Pass *pass, Range patches, int head) {
    const Tower *tower = pass->tower;
    AttentionTile *own = pass->own->tile;
    const int size = vision_head_size(&tower->config), queries = range_size(patches);
    for (int query = 0; query < queries; query++) {
        tower->matmul->pack_row((char *)own->queries +
                                    query * panel_depth(size) * packed_size(tower),
                                finish_head(pass, patches.begin + query, QUERIES, head), size);
        memset(own->sums[query], 0, panel_depth(size) * sizeof(float));
        own->maxima[query] = NO_SCORE;
        own->totals[query] = 0;
    }
    for (int first = 0; first < pass->patches; first += TILE_KEYS)
        fold_tile(tower, own, queries, tile_at(pass, head, first));

    for (int query = 0; query < queries; query++) {
        char *out = tower->input + (patches.begin + query) * packed_bytes(tower, WIDTH_HIDDEN);
        const float share = 1 / own->totals[query];
        for (int i = 0; i < size; i++)
            float_store(tower->matmul->input_type, out, head * size + i,
                        own->sums[query][i] * share);
    }
}
