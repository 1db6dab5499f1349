// Brings a matmul's input into the form that its kernel takes. A batch is packed once, by the
// threads that finish its rows, so that the others fetch it in its smallest form.
#include "engine/model/blocks.h"

static size_t row_bytes(const MatmulKernel *kernel, int columns) {
    return input_bytes(kernel, packed_stride(columns));
}

// Such a product shares its packed input with no other.
static bool has_own_order(const Product *product) {
    return product->matrix->gathered_from > 0;
}

// NULL if there is none.
static char *find_form(const PackedRows *packed, const MatmulKernel *kernel) {
    for (int i = 0; i < packed->form_count; i++)
        if (packed->forms[i].kernel->pack_row == kernel->pack_row)
            return packed->forms[i].rows;
    return NULL;
}

PackedRows packed_rows_for(const Step *step, const Product *products, int count) {
    PackedRows packed = {products->input, products->norm,
                         .columns = matrix_inputs(products->matrix)};
    const size_t rows = ROUND_UP(step->batch->row_count, INPUT_ROW_STEP) + INPUT_ROW_STEP;
    size_t used = 0;
    for (const Product *product = products; product < products + count; product++) {
        const MatmulKernel *kernel = product_kernel(product);
        if (product->matrix->shard_count == 0 || has_own_order(product) ||
            find_form(&packed, kernel))
            continue;
        // A form that has no room is packed by those who need it.
        const size_t bytes = ROUND_UP(rows * row_bytes(kernel, packed.columns), CACHE_LINE);
        if (packed.form_count == MAX_FORMS || used + bytes > step->shared->packed_bytes)
            continue;
        packed.forms[packed.form_count].kernel = kernel;
        packed.forms[packed.form_count++].rows = step->shared->packed + used;
        used += bytes;
    }
    return packed;
}

static void pack_row(const MatmulKernel *kernel, void *to, const float *x, int columns, int whole) {
    if (is_simulated())
        count_pack(kernel, to, x, columns, (double)columns / whole);
    else
        kernel->pack_row(to, x, columns);
}

static const float *normalise(const Step *step, const float *x, const float *norm, int columns) {
    if (!norm)
        return x;
    step->kernels->rms_norm(step->own->normed, x, norm, step->config->residual_epsilon, columns);
    return step->own->normed;
}

void pack_columns(const Step *step, const PackedRows *packed, size_t row, Range columns) {
    const int whole = packed->columns;
    assert(columns.begin % PACK_COLUMNS == 0 && (!packed->norm || range_size(columns) == whole));
    const float *x = normalise(step, packed->input + row * whole, packed->norm, whole);
    for (int i = 0; i < packed->form_count; i++) {
        const MatmulKernel *kernel = packed->forms[i].kernel;
        char *to = packed->forms[i].rows + row * row_bytes(kernel, whole);
        pack_row(kernel, to + input_bytes(kernel, columns.begin), x + columns.begin,
                 range_size(columns), whole);
    }
}

PackedRows pack_input(const Step *step, const Product *products, int count) {
    if (products->rows <= FEW_ROWS)
        return (PackedRows){0};
    const PackedRows packed = packed_rows_for(step, products, count);
    const bool exchanges = step->own->progress->owes_exchange;
    const int64_t row_cost = FETCH_COST * (exchanges ? 3 : 1) * packed.columns * sizeof(float);
    // Products that gather their own rows, as the experts do, follow one that takes them all.
    for (Deal deal = deal_items(step, products->rows, 1, row_cost); deal_next(&deal);) {
        for (int row = deal.units.begin; row < deal.units.end; row++) {
            if (exchanges)
                exchange_row(step, row);
            pack_columns(step, &packed, product_source_row(products, row),
                         (Range){0, packed.columns});
        }
    }
    step->own->progress->owes_exchange = false;
    step_barrier(step, exchanges ? PHASE_EXCHANGE : PHASE_PACK);
    return packed;
}

const float *product_input(const Step *step, const Product *product, int row) {
    const int columns = matrix_inputs(product->matrix);
    return normalise(step, product->input + product_source_row(product, row) * columns,
                     product->norm, columns);
}

// The same in the order of the matrix's columns, which a rehearsal has not loaded. No kernel is
// using `expanded` while rows are packed.
static const float *ordered_input(const Step *step, const Product *product, int row) {
    const float *input = product_input(step, product, row);
    if (!has_own_order(product) || is_simulated())
        return input;
    return shard_gather(product->matrix, matrix_shard(product->matrix, step->worker->team), input,
                        (float *)step->own->expanded);
}

static bool is_same_block(const OwnBlock *a, const OwnBlock *b) {
    return a->input == b->input && a->gather == b->gather && a->norm == b->norm &&
           a->ordered == b->ordered && a->kernel->pack_row == b->kernel->pack_row &&
           a->stride == b->stride && a->rows.begin == b->rows.begin && a->rows.end == b->rows.end;
}

const char *product_packed(const Step *step, const Product *product, const PackedRows *packed,
                           Range rows, size_t stride) {
    const MatmulKernel *kernel = product_kernel(product);
    const int columns = product->matrix->columns;
    const size_t bytes = input_bytes(kernel, stride), shared_bytes = row_bytes(kernel, columns);
    const char *shared = packed && packed->input == product->input && !has_own_order(product)
                             ? find_form(packed, kernel)
                             : NULL;
    if (shared && !product->gather && stride == packed_stride(columns))
        return shared + rows.begin * bytes;

    const OwnBlock block = {product->input,
                            product->norm,
                            product->gather,
                            has_own_order(product) ? product->matrix : NULL,
                            kernel,
                            stride,
                            rows};
    if (is_same_block(&block, &step->own->progress->block))
        return step->own->packed;
    step->own->progress->block = block;
    char *to = step->own->packed;
    for (int row = rows.begin; row < rows.end; row++, to += bytes) {
        if (shared)
            counted_copy(to, shared + product_source_row(product, row) * shared_bytes, bytes);
        else
            pack_row(kernel, to, ordered_input(step, product, row), columns, columns);
    }
    return step->own->packed;
}
