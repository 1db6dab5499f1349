// The tower's memory.
#include "engine/model/vision.h"

#include <stdlib.h>

#include "engine/model/vision_pass.h"

static float *take_floats(Tower *tower, size_t count) {
    return region_take(&tower->region, count, sizeof(float));
}

// Until oneDNN is asked, its blocks are taken to have no padding.
static Linear lay_out_linear(Tower *tower, Width input, int outputs) {
    Linear linear = {input, outputs, .bias = take_floats(tower, outputs)};
    if (tower_is_offloaded(tower)) {
        linear.device.outputs = outputs;
        device_stream_fit(&tower->device_stream, GEMM_ROWS, tower->widths[input], outputs);
        tower->device_bytes += (size_t)outputs * tower->widths[input] * sizeof(uint16_t);
        return linear;
    }
    const size_t block_bytes = tower->scratch ? onednn_block_bytes(tower->scratch->products[input])
                                              : ONEDNN_COLUMNS * packed_bytes(tower, input);
    linear.blocks = region_take(&tower->region, linear_block_count(&linear), block_bytes);
    return linear;
}

static LayerNorm lay_out_norm(Tower *tower) {
    float *weight = take_floats(tower, tower->config.hidden_size);
    return (LayerNorm){weight, take_floats(tower, tower->config.hidden_size)};
}

static void lay_out_perceptron(Tower *tower, Perceptron *perceptron, Width input, Width inner,
                               int outputs) {
    perceptron->norm = lay_out_norm(tower);
    perceptron->up = lay_out_linear(tower, input, tower->widths[inner]);
    perceptron->down = lay_out_linear(tower, inner, outputs);
}

static void lay_out_weights(Tower *tower) {
    const VisionConfig *config = &tower->config;
    const int hidden = config->hidden_size;
    tower->patch = lay_out_linear(tower, WIDTH_PATCH, hidden);
    tower->positions = take_floats(tower, (size_t)config->table_side * config->table_side * hidden);
    for (TowerLayer *layer = tower->layers; layer < tower->layers + config->layer_count; layer++) {
        layer->norm = lay_out_norm(tower);
        layer->qkv = lay_out_linear(tower, WIDTH_HIDDEN, 3 * hidden);
        layer->out = lay_out_linear(tower, WIDTH_HIDDEN, hidden);
        lay_out_perceptron(tower, &layer->perceptron, WIDTH_HIDDEN, WIDTH_INNER, hidden);
    }
    lay_out_perceptron(tower, &tower->merger, WIDTH_MERGED, WIDTH_MERGED, config->out_size);
}

// Room for rows of `width`, or for the merger's. oneDNN reads whole blocks of them.
static char *take_packed(Tower *tower, size_t width_bytes) {
    const size_t tokens = ROUND_UP(tower->most_tokens, ONEDNN_ROWS);
    return region_take(
        &tower->region, tokens,
        MAX(vision_token_patches(&tower->config) * width_bytes, packed_bytes(tower, WIDTH_MERGED)));
}

static void lay_out(Tower *tower) {
    const VisionConfig *config = &tower->config;
    const size_t patches = (size_t)tower->most_tokens * vision_token_patches(config);
    tower->device_bytes = 0;
    lay_out_weights(tower);
    tower->device_bytes += device_stream_bytes(&tower->device_stream);
    tower->residual = take_floats(tower, patches * config->hidden_size);
    tower->qkv = take_floats(tower, patches * 3 * config->hidden_size);
    tower->rotations = take_floats(tower, patches * vision_head_size(config));
    tower->input = take_packed(
        tower, MAX(packed_bytes(tower, WIDTH_PATCH), packed_bytes(tower, WIDTH_HIDDEN)));
    tower->inner = take_packed(tower, packed_bytes(tower, WIDTH_INNER));
    tower->keys = region_take(&tower->region, config->heads, attention_head_bytes(tower, patches));
    tower->values =
        region_take(&tower->region, config->heads, attention_head_bytes(tower, patches));

    int widest = 0;
    for (Width width = 0; width < WIDTH_COUNT; width++)
        widest = MAX(widest, tower->widths[width]);
    for (int thread = 0; tower->scratch && thread < tower->pool->thread_count; thread++) {
        tower->scratch[thread].tile = region_take(&tower->region, 1, sizeof(AttentionTile));
        tower->scratch[thread].row = take_floats(tower, widest);
    }
}

Tower *tower_create(const VisionConfig *config, const Kernels *kernels, FloatType type,
                    int most_tokens, DeviceStream stream) {
    Tower *tower = mem_alloc(1, sizeof *tower);
    *tower = (Tower){
        .config = *config,
        .kernels = kernels,
        .matmul = type == FLOAT_BF16 ? &kernels->matmul_bf16 : &kernels->matmul_exact[FLOAT_F32],
        .widths = {[WIDTH_PATCH] = RGB * config->patch_side * config->patch_side,
                   [WIDTH_HIDDEN] = config->hidden_size,
                   [WIDTH_INNER] = config->inner_width,
                   [WIDTH_MERGED] = config->hidden_size * vision_token_patches(config)},
        .most_tokens = most_tokens,
        .device_stream = stream,
    };
    tower->layers = arena_alloc(&tower->arena, config->layer_count, sizeof *tower->layers);
    lay_out(tower);
    return tower;
}

static Status create_products(const Worker *worker, void *context, Error *error) {
    const Tower *tower = context;
    for (Width width = 0; width < WIDTH_COUNT; width++)
        TRY(onednn_create(tower->kernels, tower->matmul->input_type,
                          panel_depth(tower->widths[width]),
                          &tower->scratch[worker->index].products[width], error));
    return STATUS_OK;
}

static Status allocate(const Tower *tower, Linear *linear, Error *error) {
    return device_allocate(tower->device_stream.device, &linear->device,
                           tower->widths[linear->input], error);
}

static Status map_device(Tower *tower, Device *device, Error *error) {
    TRY(device_stream_open(&tower->device_stream, device, error));
    for (int i = 0; i < tower->config.layer_count; i++) {
        TowerLayer *layer = &tower->layers[i];
        TRY(allocate(tower, &layer->qkv, error));
        TRY(allocate(tower, &layer->out, error));
        TRY(allocate(tower, &layer->perceptron.up, error));
        TRY(allocate(tower, &layer->perceptron.down, error));
    }
    TRY(allocate(tower, &tower->merger.up, error));
    TRY(allocate(tower, &tower->merger.down, error));
    return allocate(tower, &tower->patch, error);
}

// Every thread reads all of the weights, and arithmetic sets the pace, so no node is their home.
Status tower_map(Tower *tower, Pool *pool, Device *device, Error *error) {
    tower->pool = pool;
    tower->scratch = arena_alloc(&tower->arena, pool->thread_count, sizeof *tower->scratch);
    TRY(pool_try(pool, create_products, tower, error));
    tower->region = (Region){0};
    lay_out(tower);
    const Home home = {.node = ANY_NODE, .huge_pages = pool->plan->huge_pages};
    TRY(region_map(&tower->region, home, "the vision tower", error));
    lay_out(tower);
    return tower_is_offloaded(tower) ? map_device(tower, device, error) : STATUS_OK;
}

void tower_free(Tower **tower) {
    Tower *t = *tower;
    if (!t)
        return;
    for (int thread = 0; t->scratch && thread < t->pool->thread_count; thread++)
        for (Width width = 0; width < WIDTH_COUNT; width++)
            onednn_destroy(&t->scratch[thread].products[width]);
    region_unmap(&t->region);
    arena_free(&t->arena);
    free(t);
    *tower = NULL;
}
