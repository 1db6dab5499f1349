// How a block's output reaches the residual stream.
#include "engine/model/blocks.h"

static bool is_slice(const Step *step) {
    return step->shared->part->group->slices > 1;
}

static bool has_own_copy(const Step *step) {
    return is_slice(step) && step->batch->row_count <= FEW_ROWS;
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

// The blocks' buffers differ, so a slice can fill the next while a slower one still reads the last.
Output block_output(const Step *step, Block block) {
    if (!is_slice(step))
        return (Output){step->residual, EPILOGUE_ADD};
    return (Output){step->shared->partials[block], EPILOGUE_STORE};
}

Product output_product(const Step *step, Block block, const Matrix *matrix, const float *input) {
    const Output output = block_output(step, block);
    return product_of(step, matrix, input, NULL, output.rows, step->config->hidden_size,
                      output.epilogue);
}

// In a fixed order, so that each slice gets the same bits.
void exchange_row(const Step *step, size_t row) {
    const int hidden = step->config->hidden_size;
    const Block block = step->own->progress->last_block;
    for (int slice = 0; slice < step->shared->part->group->slices; slice++)
        step->kernels->add_scaled(step->residual + row * hidden,
                                  step->replica->workspaces[slice].partials[block] + row * hidden,
                                  1, hidden);
}

void block_commit(const Step *step, Block block) {
    const Phase phase = block == BLOCK_MIXER ? PHASE_MIXER_OUTPUT : PHASE_DOWN;
    end_phase(step, phase, is_slice(step) ? SCOPE_ALL : SCOPE_GROUP);
    step->own->progress->last_block = block;
    step->own->progress->owes_exchange = is_slice(step) && !has_own_copy(step);
    if (!has_own_copy(step))
        return;
    for (int row = 0; row < step->batch->row_count; row++)
        exchange_row(step, row);
    stopwatch_worked(step->watch, PHASE_EXCHANGE);
}

void settle_residual(const Step *step) {
    if (!step->own->progress->owes_exchange)
        return;
    const Range rows = step_share(step, step->batch->row_count);
    for (int row = rows.begin; row < rows.end; row++)
        exchange_row(step, row);
    step->own->progress->owes_exchange = false;
    step_barrier(step, PHASE_EXCHANGE);
}
