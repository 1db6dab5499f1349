// Products whose matrices are on the device. Those in one call of `multiply` share their input, so
// they make one round trip, during which the CPU does the others.
#include <assert.h>

#include "engine/model/multiply.h"

// Only the first part has the head's stream.
static bool is_ours(const Step *step, const Product *product) {
    return product->matrix->device_stream == &step->shared->part->device_stream;
}

DeviceGemm offloaded_start(const Step *step, const Product *products, int count) {
    const DeviceStream *stream = &step->shared->part->device_stream;
    const Product *first = NULL;
    DeviceGemm gemm = {.terms = stream->terms};
    for (const Product *product = products; product < products + count; product++) {
        if (!is_ours(step, product))
            continue;
        first = first ? first : product;
        assert(gemm.count < MAX_GEMM_MATRICES && product->input == first->input &&
               product->gather == first->gather && product->norm == first->norm);
        gemm.matrices[gemm.count++] = product->matrix->device;
    }
    if (!first)
        return gemm;

    gemm.rows = first->rows;
    gemm.columns = first->matrix->columns;
    const Range rows = step_share(step, gemm.rows);
    for (int row = rows.begin; row < rows.end; row++)
        device_stream_put(stream, &gemm, row, product_input(step, first, row));
    step_barrier(step, PHASE_OFFLOAD);
    if (step->worker->group_rank == 0)
        device_stream_start(stream, &gemm);
    return gemm;
}

void offloaded_finish(const Step *step, const DeviceGemm *gemm, const Product *products,
                      int count) {
    const Worker *worker = step->worker;
    const DeviceStream *stream = &step->shared->part->device_stream;
    if (gemm->count == 0)
        return;
    if (worker->group_rank == 0)
        device_stream_wait(stream);
    step_barrier(step, PHASE_OFFLOAD);

    const bool by_rows = gemm->rows >= worker->group_size;
    const Range rows = by_rows ? step_share(step, gemm->rows) : (Range){0, gemm->rows};
    size_t offset = 0;
    for (const Product *product = products; product < products + count; product++) {
        if (!is_ours(step, product))
            continue;
        const Range all = {0, matrix_panels(product->matrix)};
        const Range panels =
            by_rows ? all : range_share(all, 2, worker->group_rank, worker->group_size);
        for (int row = rows.begin; row < rows.end && range_size(panels) > 0; row++)
            apply_epilogue(step, product, row, panels,
                           device_stream_outputs(stream, gemm, row) + offset +
                               panels.begin * PANEL_ROWS);
        offset += product->matrix->device.outputs;
    }
}
