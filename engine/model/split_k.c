// Split-K. With a few dozen rows on many threads, each would spend longer fetching all the rows
// than multiplying them by its one or two panels. So it takes only some of the columns, for more
// panels, and after a barrier the team adds up the partial sums.
#include "engine/model/multiply.h"

enum {
    BARRIER_COST = 64 << 10 // with the shorter calls
};

static size_t output_width(const Product *product) {
    return (size_t)matrix_panels(product->matrix) * PANEL_ROWS;
}

// A thread may have to pack the rows itself, as one block.
static bool may_split(const Step *step, const Product *product) {
    const Matrix *matrix = product->matrix;
    const size_t row_bytes = input_bytes(product_kernel(product), packed_stride(matrix->columns));
    return !product->is_lone && !matrix->device_stream && !matrix->gathered_from &&
           !product_takes_onednn(product) && layout_cuts_at(&matrix->layout, PACK_COLUMNS) &&
           ROUND_UP(product->rows, INPUT_ROW_STEP) * row_bytes <= packed_capacity(step->config);
}

// With k parts on n threads, each fetches 1/k of the input, and k/n of the output to add up.
int split_k_parts(const Step *step, const Product *products, int count) {
    const int rows = products->rows, columns = products->matrix->columns;
    const int threads = step->shared->part->split_k_threads;
    if (rows <= FEW_ROWS || rows > SPLIT_K_ROWS || threads == 0)
        return 1;
    size_t width = 0;
    for (const Product *product = products; product < products + count; product++) {
        if (!may_split(step, product))
            return 1;
        width += output_width(product);
    }
    const double input =
        (double)rows * (double)input_bytes(product_kernel(products), panel_depth(columns));
    const double output = (double)(rows * width * sizeof(float)) / threads;
    int parts = 1;
    while (parts < MAX_SPLIT_K_PARTS && 2.0 * parts * parts * output <= input &&
           2 * parts * PACK_COLUMNS <= columns &&
           width * rows * 2 * parts <= step->shared->split_sums_floats)
        parts *= 2;
    return FETCH_COST * (input - input / parts - output * parts) > BARRIER_COST ? parts : 1;
}

// [parts][rows][output_width], for each product in turn.
static float *sums_of(const Step *step, const Product *products, int index, int part, int parts) {
    float *sums = step->shared->split_sums;
    for (int i = 0; i < index; i++)
        sums += output_width(&products[i]) * products->rows * parts;
    return sums + output_width(&products[index]) * products->rows * part;
}

Range split_k_columns(const Matrix *matrix, int part, int parts) {
    return range_share((Range){0, panel_depth(matrix->columns)}, PACK_COLUMNS, part, parts);
}

// `panels` count from the matrix's first.
static void add_parts(const Step *step, const Product *products, int index, int parts, int row,
                      Range panels) {
    const size_t first = row * output_width(&products[index]) + panels.begin * PANEL_ROWS;
    const int count = range_size(panels) * PANEL_ROWS;
    float *sums = step->own->normed;
    counted_copy(sums, sums_of(step, products, index, 0, parts) + first, count * sizeof *sums);
    for (int part = 1; part < parts; part++)
        step->kernels->add_scaled(sums, sums_of(step, products, index, part, parts) + first, 1,
                                  count);
    apply_epilogue(step, &products[index], row, panels, sums);
}

void split_k_multiply(const Step *step, const Product *products, int count, int parts,
                      const PackedRows *packed, Phase phase) {
    TaskList list = step_tasks(step, 0);
    list_products(step, products, count, parts, &list);
    for (Deal deal = deal_in_team(step->worker, &list); deal_next(&deal);) {
        const int index = deal.task->id % count, part = deal.task->id / count;
        Product product = products[index];
        product.out = sums_of(step, products, index, part, parts);
        product.out_stride = output_width(&product);
        product.epilogue = EPILOGUE_STORE;
        multiply_columns(step, &product, packed, deal.units,
                         split_k_columns(product.matrix, part, parts));
    }
    step_barrier(step, phase);

    // Whoever had a part of some panels adds up that share of their rows.
    const int most_panels = step->config->hidden_size / PANEL_ROWS; // that `normed` holds
    for (Deal deal = deal_own_stretch(step->worker, &list); deal_next(&deal);) {
        const int index = deal.task->id % count,
                  first = own_panels(step, products[index].matrix).begin;
        const Range rows = range_share(deal.task->rows, 1, deal.task->id / count, parts);
        for (int row = rows.begin; row < rows.end; row++)
            for (int panel = deal.units.begin; panel < deal.units.end; panel += most_panels)
                add_parts(step, products, index, parts, row,
                          (Range){first + panel, first + MIN(panel + most_panels, deal.units.end)});
    }
}
