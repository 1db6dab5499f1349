// The tower's forward pass, as a list of stages. A stage is a grid of independent units, each a
// block of rows by a block of outputs or by a head, so the pass can pause after any of them.
#include <assert.h>

#include "engine/model/vision_pass.h"

typedef struct Stage Stage;
typedef void UnitFunction(const Pass *pass, const Stage *stage, Range rows, int part);

struct Stage {
    UnitFunction *run;
    int rows, parts;
    double flops; // of one row of one part, roughly

    const LayerNorm *norm;
    const Linear *linear;
    const char *input;
    float *out;                                                    // [rows][outputs]
    Epilogue epilogue;                                             // for `out`
    void (*activate)(const Kernels *kernels, float *x, int count); // or else, on the way to `inner`
};

// Patches

typedef struct {
    int row, column;
} Place;

// The patches of one token are listed together.
static Place place_of(const Pass *pass, int patch) {
    const int side = pass->tower->config.merge_side, across = pass->grid.width / side;
    const int token = patch / (side * side), inside = patch % (side * side);
    return (Place){token / across * side + inside / side, token % across * side + inside % side};
}

// To [RGB][y][x].
static void read_patch(const Pass *pass, Place place, float *out) {
    const VisionConfig *config = &pass->tower->config;
    const Pixels *pixels = pass->encoding->pixels;
    const size_t side = config->patch_side, line = (size_t)pixels->extent.width * RGB;
    const uint8_t *corner = pixels->data + (place.row * line + place.column * RGB) * side;
    for (size_t c = 0; c < RGB; c++) {
        const float mean = 255 * config->mean[c], scale = 1 / (255 * config->deviation[c]);
        for (size_t y = 0; y < side; y++)
            for (size_t x = 0; x < side; x++)
                *out++ = ((float)corner[y * line + x * RGB + c] - mean) * scale;
    }
}

// The table is stretched over the grid, corner to corner, and read between its entries.
static void embed_place(const Pass *pass, Place place, float *out) {
    const Tower *tower = pass->tower;
    const int side = tower->config.table_side, hidden = tower->config.hidden_size;
    const double y = (double)(side - 1) * place.row / MAX(pass->grid.height - 1, 1);
    const double x = (double)(side - 1) * place.column / MAX(pass->grid.width - 1, 1);
    memset(out, 0, hidden * sizeof *out);
    for (int row = (int)y; row < MIN((int)y + 2, side); row++)
        for (int column = (int)x; column < MIN((int)x + 2, side); column++)
            tower->kernels->add_scaled(
                out, tower->positions + ((size_t)row * side + column) * hidden,
                (float)((1 - fabs(y - row)) * (1 - fabs(x - column))), hidden);
}

// Half of a head's pairs turn with the row, and half with the column.
static void find_rotation(Place place, int head_size, float *rotation) {
    const int each = head_size / 4;
    for (int j = 0; j < 2 * each; j++) {
        const float frequency = 1 / powf(10000, (float)(j % each) / (float)each);
        const float angle = (float)(j < each ? place.row : place.column) * frequency;
        rotation[j] = cosf(angle);
        rotation[2 * each + j] = sinf(angle);
    }
}

static void begin_patches(const Pass *pass, const Stage *stage, Range rows, int part) {
    const Tower *tower = pass->tower;
    const size_t head_size = vision_head_size(&tower->config);
    (void)stage, (void)part;
    for (int patch = rows.begin; patch < rows.end; patch++) {
        const Place place = place_of(pass, patch);
        read_patch(pass, place, pass->own->row);
        tower->matmul->pack_row(tower->input + patch * packed_bytes(tower, WIDTH_PATCH),
                                pass->own->row, tower->widths[WIDTH_PATCH]);
        embed_place(pass, place, tower->residual + (size_t)patch * tower->config.hidden_size);
        find_rotation(place, (int)head_size, tower->rotations + patch * head_size);
    }
}

// Norms and products

static void layer_norm(const Kernels *kernels, float *out, const float *x, const LayerNorm *norm,
                       int count) {
    float sums[VECTOR_STEP] = {0}, mean = 0;
    for (int i = 0; i < count; i += VECTOR_STEP)
        for (int lane = 0; lane < VECTOR_STEP; lane++)
            sums[lane] += x[i + lane];
    for (int lane = 0; lane < VECTOR_STEP; lane++)
        mean += sums[lane] / (float)count;
    for (int i = 0; i < count; i++)
        out[i] = x[i] - mean;
    kernels->rms_norm(out, out, norm->weight, 1e-6F, count);
    kernels->add_scaled(out, norm->bias, 1, count);
}

// From the residual stream to the input of the stage's matrix, whose rows may be several patches.
static void normalize(const Pass *pass, const Stage *stage, Range rows, int part) {
    const Tower *tower = pass->tower;
    const Width input = stage->linear->input;
    const int hidden = tower->config.hidden_size, width = tower->widths[input];
    (void)part;
    for (int row = rows.begin; row < rows.end; row++) {
        for (int i = 0; i < width; i += hidden)
            layer_norm(tower->kernels, pass->own->row + i,
                       tower->residual + (size_t)row * width + i, stage->norm, hidden);
        tower->matmul->pack_row(tower->input + row * packed_bytes(tower, input), pass->own->row,
                                width);
    }
}

// (1 + tanh(y)) / 2 is sigmoid(2 y).
static void gelu_tanh(const Kernels *kernels, float *x, int count) {
    float gate[ONEDNN_COLUMNS];
    for (int i = 0; i < count; i++)
        gate[i] = 1.5957691216F * x[i] * (1 + 0.044715F * x[i] * x[i]);
    kernels->gate_sigmoid(x, gate, count);
}

static void gelu_erf(const Kernels *kernels, float *x, int count) {
    (void)kernels;
    for (int i = 0; i < count; i++)
        x[i] *= (1 + erff(x[i] * (float)M_SQRT1_2)) / 2;
}

// One row's sums for up to ONEDNN_COLUMNS outputs, which it overwrites.
static void finish_sums(const Tower *tower, const Stage *stage, size_t row, Range outputs,
                        float *sums) {
    const Kernels *kernels = tower->kernels;
    const Linear *linear = stage->linear;
    const int count = range_size(outputs);
    kernels->add_scaled(sums, linear->bias + outputs.begin, 1, count);
    if (stage->activate) {
        const size_t at = row * panel_depth(linear->outputs) + outputs.begin;
        stage->activate(kernels, sums, count);
        tower->matmul->pack_row(tower->inner + at * packed_size(tower), sums, count);
        return;
    }
    float *out = stage->out + row * linear->outputs + outputs.begin;
    if (stage->epilogue == EPILOGUE_ADD)
        kernels->add_scaled(out, sums, 1, count);
    else
        memcpy(out, sums, count * sizeof *out);
}

static void project(const Pass *pass, const Stage *stage, Range rows, int block) {
    const Linear *linear = stage->linear;
    OnednnProduct *product = pass->own->products[linear->input];
    float *sums = onednn_multiply_block(
        product, stage->input + rows.begin * packed_bytes(pass->tower, linear->input),
        linear->blocks + block * onednn_block_bytes(product));
    for (int row = rows.begin; row < rows.end; row++, sums += ONEDNN_COLUMNS)
        finish_sums(pass->tower, stage, row, linear_block_outputs(linear, block), sums);
}

static void store_keys(const Pass *pass, const Stage *stage, Range rows, int head) {
    (void)stage;
    attention_store(pass, rows, head);
}

static void attend(const Pass *pass, const Stage *stage, Range rows, int head) {
    (void)stage;
    attention_gather(pass, rows, head);
}

// The stages

enum {
    PATCH_STAGES = 2,
    ATTENTION_STAGES = 5,
    PERCEPTRON_STAGES = 3,
    LAYER_STAGES = ATTENTION_STAGES + PERCEPTRON_STAGES,
    FLOPS_A_VALUE = 100, // that would take as long as a pass over memory does
};

static int input_rows(const Pass *pass, const Linear *linear) {
    const int together = vision_token_patches(&pass->tower->config);
    return pass->patches / (linear->input == WIDTH_MERGED ? together : 1);
}

static Stage norm_stage(const Pass *pass, const LayerNorm *norm, const Linear *next) {
    const double flops = (double)FLOPS_A_VALUE * pass->tower->widths[next->input];
    return (Stage){normalize, input_rows(pass, next), 1, flops, .norm = norm, .linear = next};
}

static Stage linear_stage(const Pass *pass, const Linear *linear, const char *input, float *out,
                          Epilogue epilogue) {
    return (Stage){
        .run = project,
        .rows = input_rows(pass, linear),
        .parts = linear_block_count(linear),
        .flops = 2.0 * ONEDNN_COLUMNS * pass->tower->widths[linear->input],
        .linear = linear,
        .input = input,
        .out = out,
        .epilogue = epilogue,
    };
}

static Stage attention_stage(const Pass *pass, const TowerLayer *layer, int index) {
    const Tower *tower = pass->tower;
    const double size = vision_head_size(&tower->config);
    const Stage stages[ATTENTION_STAGES] = {
        norm_stage(pass, &layer->norm, &layer->qkv),
        linear_stage(pass, &layer->qkv, tower->input, tower->qkv, EPILOGUE_STORE),
        {store_keys, pass->patches, tower->config.heads, .flops = FLOPS_A_VALUE * 2 * size},
        {attend, pass->patches, tower->config.heads, .flops = 4 * size * pass->patches},
        linear_stage(pass, &layer->out, tower->input, tower->residual, EPILOGUE_ADD),
    };
    return stages[index];
}

static Stage perceptron_stage(const Pass *pass, const Perceptron *perceptron, int index) {
    const Tower *tower = pass->tower;
    const bool merges = perceptron == &tower->merger;
    Stage stages[PERCEPTRON_STAGES] = {
        norm_stage(pass, &perceptron->norm, &perceptron->up),
        linear_stage(pass, &perceptron->up, tower->input, NULL, EPILOGUE_STORE),
        linear_stage(pass, &perceptron->down, tower->inner,
                     merges ? pass->encoding->embeddings : tower->residual,
                     merges ? EPILOGUE_STORE : EPILOGUE_ADD),
    };
    stages[1].activate = merges ? gelu_erf : gelu_tanh;
    return stages[index];
}

static int stage_count(const Tower *tower) {
    return PATCH_STAGES + tower->config.layer_count * LAYER_STAGES + PERCEPTRON_STAGES;
}

static Stage stage_at(const Pass *pass, int index) {
    const Tower *tower = pass->tower;
    if (index == 0)
        return (Stage){begin_patches, pass->patches, 1,
                       .flops = 4.0 * FLOPS_A_VALUE * tower->config.hidden_size};
    if (index == 1)
        return linear_stage(pass, &tower->patch, tower->input, tower->residual, EPILOGUE_ADD);
    const int layer = (index - PATCH_STAGES) / LAYER_STAGES;
    index = (index - PATCH_STAGES) % LAYER_STAGES;
    if (layer == tower->config.layer_count)
        return perceptron_stage(pass, &tower->merger, index);
    if (index < ATTENTION_STAGES)
        return attention_stage(pass, &tower->layers[layer], index);
    return perceptron_stage(pass, &tower->layers[layer].perceptron, index - ATTENTION_STAGES);
}

// Some units of one stage. Neighbours have the same part, and so read the same weights or keys.
typedef struct {
    Pass pass;
    Stage stage;
    Range units;
} Piece;

static void run_piece(const Worker *worker, void *context) {
    const Piece *piece = context;
    const Stage *stage = &piece->stage;
    Pass pass = piece->pass;
    pass.own = &pass.tower->scratch[worker->index];
    pass.tower->kernels->begin_thread();
    const int blocks = CEIL_DIV(stage->rows, BLOCK_PATCHES);
    const Range own = range_share(piece->units, 1, worker->index, worker->count);
    for (int unit = own.begin; unit < own.end; unit++) {
        const int first = unit % blocks * BLOCK_PATCHES;
        stage->run(&pass, stage, (Range){first, MIN(first + BLOCK_PATCHES, stage->rows)},
                   unit / blocks);
    }
}

// A product on the device. Its units are rows, and all the threads put and take those of one GEMM.
static void run_gemm(const Worker *worker, void *context) {
    const Piece *piece = context;
    const Tower *tower = piece->pass.tower;
    const Linear *linear = piece->stage.linear;
    const DeviceGemm gemm = {{linear->device},
                             1,
                             tower->device_stream.terms,
                             range_size(piece->units),
                             tower->widths[linear->input]};
    const Range own = range_share(piece->units, 1, worker->index, worker->count);
    float *input = tower->scratch[worker->index].row;
    tower->kernels->begin_thread();
    for (int row = own.begin; row < own.end; row++) {
        const char *packed = piece->stage.input + row * packed_bytes(tower, linear->input);
        for (int k = 0; k < gemm.columns; k++)
            input[k] = float_load(tower->matmul->input_type, packed, k);
        device_stream_put(&tower->device_stream, &gemm, row - piece->units.begin, input);
    }
    worker_wait(worker, SCOPE_ALL);
    if (worker->index == 0) {
        device_stream_start(&tower->device_stream, &gemm);
        device_stream_wait(&tower->device_stream);
    }
    worker_wait(worker, SCOPE_ALL);
    for (int row = own.begin; row < own.end; row++) {
        float *sums = device_stream_outputs(&tower->device_stream, &gemm, row - piece->units.begin);
        for (int block = 0; block < linear_block_count(linear); block++)
            finish_sums(tower, &piece->stage, row, linear_block_outputs(linear, block),
                        sums + block * ONEDNN_COLUMNS);
    }
}

bool tower_encode(const Tower *tower, Encoding *encoding, double flops) {
    const Extent extent = encoding->pixels->extent;
    const int side = tower->config.patch_side, threads = tower->pool->thread_count;
    Pass pass = {tower, NULL, encoding, .grid = {extent.width / side, extent.height / side}};
    pass.patches = (int)extent_area(pass.grid);
    assert(pass.patches <= tower->most_tokens * vision_token_patches(&tower->config));

    while (flops > 0 && encoding->stage < stage_count(tower)) {
        const Stage stage = stage_at(&pass, encoding->stage);
        const bool is_on_device = stage.run == project && tower_is_offloaded(tower);
        const int units =
            is_on_device ? stage.rows : CEIL_DIV(stage.rows, BLOCK_PATCHES) * stage.parts;
        const int left = units - encoding->unit;
        const double unit_flops = is_on_device ? (double)FLOPS_A_VALUE * stage.linear->outputs
                                               : BLOCK_PATCHES * stage.flops;
        const int count =
            (int)fmin(left, is_on_device ? GEMM_ROWS : ceil(flops / unit_flops) * threads);
        pool_run(tower->pool, is_on_device ? run_gemm : run_piece,
                 &(Piece){pass, stage, {encoding->unit, encoding->unit + count}});
        flops -= unit_flops * ceil((double)count / threads);
        encoding->unit = count < left ? encoding->unit + count : 0;
        encoding->stage += count == left;
    }
    return encoding->stage == stage_count(tower);
}
