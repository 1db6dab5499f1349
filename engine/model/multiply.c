// Divides products among threads. As a rule, a thread normalises and packs for itself the input
// rows that it needs: that repeats a little work, and saves a barrier before every matmul.
#include "engine/model/onednn_prefill.h"
#include "engine/model/share.h"
#include "engine/model/step.h"

// How a team's part of a product is cut: into blocks of rows, and each into units of panels.
typedef struct {
    const Shard *shard;
    const MatmulKernel *kernel;
    OnednnProduct *onednn; // takes the place of the kernel's multiply, if not NULL
    int blocks, row_step;
    int units, unit_panels;
} Cut;

static const MatmulKernel *kernel_for(const Product *product) {
    const Matrix *matrix = product->matrix;
    return product->rows <= matrix->most_rows ? matrix->kernel : matrix->batch_kernel;
}

static Cut cut_product(const Step *step, const Product *product) {
    const Matrix *matrix = product->matrix;
    Cut cut = {
        .shard = matrix_shard(matrix, step->worker->team),
        .kernel = kernel_for(product),
        .row_step = INPUT_ROW_STEP,
        // Kernels work on pairs of panels. With few rows, a fine division matters more.
        .unit_panels = product->rows > FEW_ROWS ? 2 : 1,
    };
    if (!cut.shard)
        return cut;
    if (cut.shard->onednn_blocks && product->rows >= ONEDNN_ROWS / 2) {
        cut.onednn = onednn_product_for(step->shared, step->own, matrix);
        cut.kernel = matrix->kernel; // which packs its input
        cut.row_step = ONEDNN_ROWS;
        cut.unit_panels = ONEDNN_PANELS;
    }
    cut.blocks =
        input_blocks(step->config, cut.kernel, matrix->columns, product->rows, cut.row_step);
    cut.units = CEIL_DIV(range_size(cut.shard->panels), cut.unit_panels);
    return cut;
}

static Range block_rows(const Product *product, const Cut *cut, int block) {
    return range_share((Range){0, product->rows}, cut->row_step, block, cut->blocks);
}

static int64_t unit_cost(const Product *product, const Cut *cut, Range rows) {
    return (int64_t)cut->unit_panels * product->matrix->columns *
           MAX(range_size(rows), cut->kernel->free_rows);
}

static size_t input_stride(const Matrix *matrix, const Cut *cut) {
    return cut->onednn ? (size_t)panel_depth(matrix->columns) : packed_stride(matrix->columns);
}

static size_t source_row(const Product *product, int row) {
    return product->gather ? product->gather[row] : row;
}

const float *product_input(const Step *step, const Product *product, int row) {
    const int width = matrix_inputs(product->matrix);
    const float *input = product->input + source_row(product, row) * width;
    if (!product->norm)
        return input;
    step->kernels->rms_norm(step->own->normed, input, product->norm, step->config->residual_epsilon,
                            width);
    return step->own->normed;
}

// The same in the order of the matrix's columns, which a rehearsal has not loaded. No kernel is
// using `expanded` while rows are packed.
static const float *ordered_input(const Step *step, const Product *product, int row) {
    const Matrix *matrix = product->matrix;
    const float *input = product_input(step, product, row);
    if (!matrix->gathered_from || is_simulated())
        return input;
    return shard_gather(matrix, matrix_shard(matrix, step->worker->team), input,
                        (float *)step->own->expanded);
}

static void pack_row(const MatmulKernel *kernel, void *packed, const float *row, int columns) {
    if (is_simulated())
        count_pack(kernel, packed, row, columns, 1);
    else
        kernel->pack_row(packed, row, columns);
}

PackedRows pack_shared_rows(const Step *step, const Product *product, void *room) {
    if (product->matrix->gathered_from > 0)
        return (PackedRows){0}; // each matrix has its own order
    const MatmulKernel *kernel = kernel_for(product);
    const int columns = product->matrix->columns;
    const size_t bytes = input_bytes(kernel, packed_stride(columns));
    assert(bytes <= packed_row_room(columns));
    const Range rows = step_share(step, step->batch->row_count);
    for (int row = rows.begin; row < rows.end; row++)
        pack_row(kernel, (char *)room + row * bytes, product_input(step, product, row), columns);
    return (PackedRows){kernel, room};
}

static void pack_block(const Step *step, const Product *product, const Cut *cut, Range rows) {
    const Matrix *matrix = product->matrix;
    const size_t bytes = input_bytes(cut->kernel, input_stride(matrix, cut));
    char *packed = step->own->packed;
    for (int row = rows.begin; row < rows.end; row++, packed += bytes) {
        if (product->packed.kernel == cut->kernel && !cut->onednn && !matrix->gathered_from)
            counted_copy(packed, product->packed.rows + source_row(product, row) * bytes, bytes);
        else
            pack_row(cut->kernel, packed, ordered_input(step, product, row), matrix->columns);
    }
}

// `panels` count from the shard's first.
static void run_kernel(const Step *step, const Product *product, const Cut *cut, Range rows,
                       Range panels) {
    const Matrix *matrix = product->matrix;
    MatmulArgs args = {
        .out = product->out + rows.begin * product->out_stride +
               panel_out_column(product->epilogue, cut->shard->panels.begin + panels.begin),
        .input = step->own->packed,
        .weights = cut->shard->data + panels.begin * matrix->panel_bytes,
        .out_stride = product->out_stride,
        .input_stride = input_stride(matrix, cut),
        .rows = range_size(rows),
        .panels = range_size(panels),
        .depth = panel_depth(matrix->columns),
        .epilogue = product->epilogue,
        .vector_rows = cut->kernel->vector_rows,
        .prefetch_bytes = cut->kernel->prefetch_bytes,
        .layout = &matrix->layout,
        .expanded = step->own->expanded,
    };
    if (cut->onednn) {
        args.weights = cut->shard->onednn_blocks +
                       panels.begin / ONEDNN_PANELS * onednn_block_bytes(cut->onednn);
        onednn_multiply(cut->onednn, &args);
    } else if (is_simulated()) {
        count_matmul(cut->kernel, &args);
    } else {
        cut->kernel->multiply(&args);
    }
}

static void multiply_block(const Step *step, const Product *product, const Cut *cut, Range rows,
                           Range panels) {
    if (range_size(panels) <= 0)
        return;
    pack_block(step, product, cut, rows);
    run_kernel(step, product, cut, rows, panels);
}

void multiply(const Step *step, const Product *products, int count) {
    const Trip trip = offloaded_start(step, products, count);
    count_work(WORK_PRODUCT, 2 * (size_t)count);
    int64_t total = 0;
    for (const Product *product = products; product < products + count; product++) {
        const Cut cut = cut_product(step, product);
        for (int block = 0; block < cut.blocks; block++)
            total += cut.units * unit_cost(product, &cut, block_rows(product, &cut, block));
    }

    Share share = share_of(total, step->worker->rank, step->worker->team_size);
    for (const Product *product = products; product < products + count; product++) {
        const Cut cut = cut_product(step, product);
        for (int block = 0; block < cut.blocks; block++) {
            const Range rows = block_rows(product, &cut, block);
            const Range units = share_next(&share, cut.units, unit_cost(product, &cut, rows));
            const Range panels = {units.begin * cut.unit_panels,
                                  MIN(units.end * cut.unit_panels, range_size(cut.shard->panels))};
            multiply_block(step, product, &cut, rows, panels);
        }
    }
    offloaded_finish(step, &trip, products, count);
}

static Range own_panels(const Step *step, const Shard *shard) {
    return range_share(shard->panels, 1, step->worker->rank, step->worker->team_size);
}

Range own_columns(const Step *step, const Matrix *matrix) {
    const Shard *shard = matrix_shard(matrix, step->worker->team);
    const Range panels = shard ? own_panels(step, shard) : (Range){0};
    return (Range){panels.begin * PANEL_ROWS, panels.end * PANEL_ROWS};
}

void multiply_own_columns(const Step *step, const Product *products, int count) {
    count_work(WORK_PRODUCT, count);
    for (const Product *product = products; product < products + count; product++) {
        const Cut cut = cut_product(step, product);
        if (!cut.shard)
            continue;
        const Range panels = own_panels(step, cut.shard);
        const int first = cut.shard->panels.begin;
        multiply_block(step, product, &cut, (Range){0, product->rows},
                       (Range){panels.begin - first, panels.end - first});
    }
}

void multiply_pack(const Step *step, const Product *product) {
    const Cut cut = cut_product(step, product);
    pack_block(step, product, &cut, (Range){0, product->rows});
}

void multiply_packed(const Step *step, const Product *product, Range panels) {
    const Cut cut = cut_product(step, product);
    assert(cut.shard && !cut.onednn);
    const int first = cut.shard->panels.begin;
    run_kernel(step, product, &cut, (Range){0, product->rows},
               (Range){panels.begin - first, panels.end - first});
}
