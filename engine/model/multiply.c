// Runs products on their kernels.
#include "engine/model/multiply.h"

#include "engine/model/onednn_prefill.h"

static void run_kernel(const Step *step, const Product *product, const PackedRows *packed,
                       Range rows, Range panels, Range columns) {
    const Matrix *matrix = product->matrix;
    const Shard *shard = matrix_shard(matrix, step->worker->team);
    const MatmulKernel *kernel = product_kernel(product);
    const bool takes_onednn = product_takes_onednn(product);
    const size_t stride =
        takes_onednn ? (size_t)panel_depth(matrix->columns) : packed_stride(matrix->columns);
    MatmulArgs args = {
        .out = product->out + rows.begin * product->out_stride +
               panel_out_column(product->epilogue, shard->panels.begin + panels.begin),
        .input = product_packed(step, product, packed, rows, stride) +
                 input_bytes(kernel, columns.begin),
        .weights = shard->data + panels.begin * matrix->panel_bytes +
                   (columns.begin > 0 ? layout_panel_bytes(&matrix->layout, columns.begin) : 0),
        .out_stride = product->out_stride,
        .input_stride = stride,
        .rows = range_size(rows),
        .panels = range_size(panels),
        .depth = range_size(columns),
        .epilogue = product->epilogue,
        .vector_rows =
            product->is_lone && kernel->vector_rows > 0 ? INT32_MAX : kernel->vector_rows,
        .prefetch_bytes = kernel->prefetch_bytes,
        .layout = &matrix->layout,
        .expanded = step->own->expanded,
    };
    if (takes_onednn) {
        OnednnProduct *onednn = onednn_product_for(step->shared, step->own, matrix);
        args.weights =
            shard->onednn_blocks + panels.begin / ONEDNN_PANELS * onednn_block_bytes(onednn);
        onednn_multiply(onednn, &args);
    } else if (is_simulated()) {
        count_matmul(kernel, &args);
    } else {
        kernel->multiply(&args);
    }
}

// The rows are one block as a rule, but not if they were listed for a matrix of another format.
void multiply_panels(const Step *step, const Product *product, const PackedRows *packed, Range rows,
                     Range panels) {
    const Blocks blocks = largest_blocks(step, product, range_size(rows));
    count_work(WORK_PRODUCT, 1);
    for (int block = 0; block < blocks.count && range_size(panels) > 0; block++)
        run_kernel(step, product, packed, block_rows(blocks, rows, block), panels,
                   (Range){0, panel_depth(product->matrix->columns)});
}

// A kernel takes panels that lie end to end, which these parts do not.
void multiply_columns(const Step *step, const Product *product, const PackedRows *packed,
                      Range panels, Range columns) {
    count_work(WORK_PRODUCT, 1);
    for (int panel = panels.begin; panel < panels.end; panel++)
        run_kernel(step, product, packed, (Range){0, product->rows}, (Range){panel, panel + 1},
                   columns);
}

void apply_epilogue(const Step *step, const Product *product, int row, Range panels,
                    const float *sums) {
    const int count = range_size(panels) * PANEL_ROWS;
    float *out = product->out + row * product->out_stride +
                 panel_out_column(product->epilogue, panels.begin);
    if (product->epilogue == EPILOGUE_STORE) {
        counted_copy(out, sums, count * sizeof *out);
    } else if (product->epilogue == EPILOGUE_ADD) {
        step->kernels->add_scaled(out, sums, 1, count);
    } else {
        for (int first = 0; first < count / 2; first += VECTOR_STEP) { // of two panels, or the last
            const int width = MIN(VECTOR_STEP, count / 2 - first);
            float gate[VECTOR_STEP] = {0}, up[VECTOR_STEP] = {0};
            for (int i = 0; i < width; i += HALF_PANEL) {
                memcpy(gate + i, sums + 2 * (first + i), HALF_PANEL * sizeof *sums);
                memcpy(up + i, sums + 2 * (first + i) + HALF_PANEL, HALF_PANEL * sizeof *sums);
            }
            step->kernels->gate_silu(up, gate, VECTOR_STEP);
            counted_copy(out + first, up, width * sizeof *out);
        }
    }
}

Interval weights_of_panels(const Step *step, const Matrix *matrix, Range panels) {
    const Shard *shard = matrix_shard(matrix, step->worker->team);
    if (!shard)
        return (Interval){0};
    return interval_of(shard->data + panels.begin * matrix->panel_bytes,
                       range_size(panels) * matrix->panel_bytes);
}

void multiply(const Step *step, const Product *products, int count, const PackedRows *packed,
              Phase phase) {
    const int parts = split_k_parts(step, products, count);
    if (parts > 1) {
        split_k_multiply(step, products, count, parts, packed, phase);
        return;
    }
    const DeviceGemm gemm = offloaded_start(step, products, count);
    TaskList list = step_tasks(step, MAX_CHUNKS);
    list_products(step, products, count, 1, &list);
    for (Deal deal = deal_in_team(step->worker, &list); deal_next(&deal);)
        multiply_panels(step, &products[deal.task->id], packed, deal.task->rows, deal.units);
    offloaded_finish(step, &gemm, products, count);
}
