// How a block's output reaches the residual stream.
#include "engine/model/step.h"

static bool is_slice(const Step *step) {
    return step->shared->part->group->slices > 1;
}

static bool has_own_copy(const Step *step) {
    return is_slice(step) && step->batch->row_count <= PRIVATE_ROWS;
}

void begin_residual(Step *step) {
    const size_t count = (size_t)step->batch->row_count * step->config->hidden_size;
    step->residual = step->shared->residual;
    if (has_own_copy(step)) {
        counted_copy(step->own->residual, step->residual, count * sizeof(float));
        step->residual = step->own->residual;
    }
}

float *final_residual(const Step *step) {
    const Model *model = step->replica->model;
    if (model_is_pipeline(model))
        return step->replica->workspaces[model_part_count(model) - 1].residual;
    return has_own_copy(step) ? step->own->residual : step->shared->residual;
}

Output block_output(const Step *step, Block block) {
    if (!is_slice(step))
        return (Output){step->residual, EPILOGUE_ADD};
    return (Output){exchange_buffer(&step->replica->exchange, step->worker, block), EPILOGUE_STORE};
}

static void add_partials(const Step *step, Block block, size_t first, size_t count) {
    const Exchange *exchange = &step->replica->exchange;
    for (int group = 0; group < exchange->group_count; group++)
        step->kernels->add_scaled(step->residual + first, exchange->buffers[group][block] + first,
                                  1, (int)count);
}

void block_commit(const Step *step, Block block) {
    const size_t count = (size_t)step->batch->row_count * step->config->hidden_size;
    const Phase phase = block == BLOCK_MIXER ? PHASE_MIXER_OUTPUT : PHASE_DOWN;
    if (!is_slice(step)) {
        step_barrier(step, phase);
        return;
    }
    replica_barrier(step, phase);
    if (step->residual == step->own->residual) {
        add_partials(step, block, 0, count);
        stopwatch_worked(step->watch, PHASE_EXCHANGE);
    } else {
        const Range own = range_share((Range){0, (int)count}, VECTOR_STEP, step->worker->group_rank,
                                      step->worker->group_size);
        add_partials(step, block, own.begin, range_size(own));
        step_barrier(step, PHASE_EXCHANGE);
    }
}

void block_finish(const Step *step, Block block, const Matrix *matrix, const float *input) {
    const Output output = block_output(step, block);
    const Product product = product_of(step, matrix, input, NULL, output.rows,
                                       step->config->hidden_size, output.epilogue);
    multiply(step, &product, 1);
    block_commit(step, block);
}
