// Counts the bytes and the operations that tokens take, from the matrices of the first replica.
#include "bench/machine/limits.h"
#include "engine/runtime/runtime.h"

typedef struct {
    double bytes;
    double operations[ARITHMETIC_COUNT]; // for each row of the step
} Work;

static Arithmetic arithmetic_of(const MatmulKernel *kernel) {
    if (kernel->row_bytes)
        return ARITHMETIC_INT8;
    return kernel->input_type == FLOAT_BF16 ? ARITHMETIC_BF16 : ARITHMETIC_FP32;
}

// Each of a step's `rows` goes through the matrix with this `chance`, and the mean step `reads` it
// once or less. One on a GPU has no shards.
static void add_matrix(Work *work, const Matrix *matrix, double rows, double chance, double reads) {
    if (matrix->shard_count == 0)
        return;
    for (int i = 0; i < matrix->shard_count; i++)
        work->bytes += reads * (double)shard_bytes(matrix, &matrix->shards[i]);
    const bool are_few = rows * chance <= matrix->most_rows;
    work->operations[arithmetic_of(are_few ? matrix->kernel : matrix->batch_kernel)] +=
        2 * chance * matrix->rows * matrix->columns;
}

// The counted steps have other `rows` only if the replicas' shares of the streams differ, or some
// streams wait.
static double measured_reads(const Routing *routing, int layer, int expert, double rows) {
    const ExpertLoad *load = &routing->loads[layer * routing->experts + expert];
    return rows * (double)load->steps / (double)routing->tokens;
}

static void add_layer(Work *work, const Layer *layer, const FfnConfig *ffn, double rows,
                      const Routing *routing) {
    const Matrix *dense[MAX_DENSE_MATRICES];
    for (int i = 0, count = layer_dense_matrices(layer, dense); i < count; i++)
        add_matrix(work, dense[i], rows, 1, 1);
    add_matrix(work, &layer->router, rows, 1, 1);
    for (int e = 0; e < ffn->experts; e++) {
        const double chance = (double)ffn->active_experts / ffn->experts;
        const double reads = routing->steps > 0 ? measured_reads(routing, layer->index, e, rows)
                                                : 1 - pow(1 - chance, rows);
        add_matrix(work, &layer->experts[e].gate_up, rows, chance, reads);
        add_matrix(work, &layer->experts[e].down, rows, chance, reads);
    }
}

static Work weigh_layers(const Model *model, double rows, const Routing *routing) {
    Work work = {0};
    for (const Part *part = model->parts; part < model->parts + model_part_count(model); part++)
        for (int i = 0; i < part->config.layer_count; i++)
            add_layer(&work, &part->layers[i], &part->config.ffn, rows, routing);
    return work;
}

// Of a replica that has any.
static double streams_a_replica(const Runtime *runtime, int streams) {
    return fmax(1, (double)streams / runtime->placement->plan.replica_count);
}

// Of one sequence: its state, which is read and written, and its KV.
static double memory_bytes(const Runtime *runtime, double context) {
    return 2.0 * (double)runtime->capacity.slot_bytes +
           context * (double)runtime->capacity.page_bytes / PAGE_TOKENS;
}

double engine_decode_bytes(const Engine *engine, int streams, double context,
                           const Routing *routing) {
    const Runtime *runtime = engine_runtime(engine);
    const Model *model = runtime->placement->replicas->model;
    const double rows = streams_a_replica(runtime, streams);
    Work step = weigh_layers(model, rows, routing);
    add_matrix(&step, &model->head, rows, 1, 1);
    return step.bytes / rows + memory_bytes(runtime, context);
}

// Of one token's attention and delta rule, when it sees `context` tokens.
static double mixer_operations(const ModelConfig *config, double context) {
    const AttentionConfig *attention = &config->attention;
    const DeltaConfig *delta = &config->delta;
    double operations = 0;
    for (int i = 0; i < config->layer_count; i++)
        operations += config->layer_kinds[i] == LAYER_ATTENTION
                          ? 4 * context * attention->query_heads * attention->head_size
                          : 6.0 * delta->value_heads * delta->key_size * delta->value_size;
    return operations;
}

// A check reads the state and the KV once. The mixers' arithmetic is in FP32.
double engine_check_work(const Engine *engine, int rows, double context, const Routing *routing,
                         double operations[ARITHMETIC_COUNT]) {
    const Runtime *runtime = engine_runtime(engine);
    const Model *model = runtime->placement->replicas->model;
    Work step = weigh_layers(model, rows, routing);
    add_matrix(&step, &model->head, rows, 1, 1);
    step.operations[ARITHMETIC_FP32] += mixer_operations(&model->config, context);
    for (int kind = 0; kind < ARITHMETIC_COUNT; kind++)
        operations[kind] = rows * step.operations[kind];
    return step.bytes + memory_bytes(runtime, context);
}

void engine_prefill_operations(const Engine *engine, int streams, int length,
                               double operations[ARITHMETIC_COUNT]) {
    const Runtime *runtime = engine_runtime(engine);
    const Model *model = runtime->placement->replicas->model;
    Work token = weigh_layers(
        model, fmin(length * streams_a_replica(runtime, streams), runtime->input.max_rows),
        &(Routing){0});
    // The mixers count as the fastest arithmetic that they may use, so no share is overstated.
    const Arithmetic floats = runtime->input.precision.exact
                                  ? ARITHMETIC_FP32
                                  : arithmetic_of(&runtime->kernels.matmul_bf16);
    token.operations[floats] += mixer_operations(&model->config, (length + 1.0) / 2);
    Work last = {0};
    add_matrix(&last, &model->head, 1, 1, 1);
    for (int kind = 0; kind < ARITHMETIC_COUNT; kind++)
        operations[kind] = length * token.operations[kind] + last.operations[kind];
}
