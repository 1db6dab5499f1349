// Cuts products into tasks, and runs those. A task is a block of rows by the team's panels.
#include "engine/model/multiply.h"

#include "engine/model/onednn_prefill.h"

enum {
    FINE_ROW_STEP = 4, // for a kernel on vectors
    PAIRED_ROWS = 8,   // above this, kernels work on pairs of panels
    SINGLE_ROWS = 32,  // up to this, a fine division matters more where threads have few panels
    AMPLE_PANELS = 16, // for a thread
};

Range own_panels(const Step *step, const Matrix *matrix) {
    const Shard *shard = matrix_shard(matrix, step->worker->team);
    return shard ? shard->panels : (Range){0};
}

static int own_panel_count(const Step *step, const Matrix *matrix) {
    return range_size(own_panels(step, matrix));
}

// How a product's rows are cut.
typedef struct {
    int count, row_step;
} Blocks;

static Range block_rows(Blocks blocks, Range rows, int block) {
    return range_share(rows, blocks.row_step, block, blocks.count);
}

// The fewest that each stay in a core's cache.
static Blocks largest_blocks(const Step *step, const Product *product, int rows) {
    const int row_step = product_takes_onednn(product) ? ONEDNN_ROWS : INPUT_ROW_STEP;
    if (rows <= row_step)
        return (Blocks){1, row_step};
    return (Blocks){input_blocks(step->config, product_kernel(product), product->matrix->columns,
                                 rows, row_step),
                    row_step};
}

// One scale for all kernels: a panel takes as long as its bytes or its arithmetic, whichever is
// more.
static int64_t panel_cost(const Product *product, int rows) {
    const Matrix *matrix = product->matrix;
    const int64_t arithmetic = (int64_t)panel_bytes(FLOAT_BF16, matrix->columns) * rows /
                               product_kernel(product)->free_rows;
    return MAX((int64_t)matrix->panel_bytes, arithmetic);
}

static int64_t input_cost(const Product *product, int rows) {
    return (int64_t)FETCH_COST * rows *
           (int64_t)input_bytes(product_kernel(product), panel_depth(product->matrix->columns));
}

static Task task_of(const Step *step, const Product *product, int id, Range rows,
                    int paired_above) {
    return (Task){
        .id = id,
        .rows = rows,
        .units = own_panel_count(step, product->matrix),
        .granule = product_takes_onednn(product)     ? ONEDNN_PANELS
                   : range_size(rows) > paired_above ? 2
                                                     : 1,
        .unit_cost = panel_cost(product, range_size(rows)),
        .setup = input_cost(product, range_size(rows)),
    };
}

void list_product(const Step *step, const Product *product, int id, TaskList *list) {
    const Range rows = {0, product->rows};
    const Blocks blocks = largest_blocks(step, product, product->rows);
    for (int block = 0; block < blocks.count; block++)
        tasks_add(list, task_of(step, product, id, block_rows(blocks, rows, block), PAIRED_ROWS));
    count_work(WORK_LIST, 3 * (size_t)blocks.count);
}

// Products whose input has one form share their blocks, so that a thread fetches a block once.
static int count_alike(const Product *products, int count) {
    int alike = 1;
    while (alike < count &&
           product_kernel(&products[alike])->pack_row == product_kernel(products)->pack_row &&
           product_takes_onednn(&products[alike]) == product_takes_onednn(products))
        alike++;
    return alike;
}

// With b blocks on n threads, each fetches 1/b of the input and reads b/n of the weights. Their sum
// is least where the two are equal. The input counts double, since no arithmetic hides its fetch.
static Blocks balanced_blocks(const Step *step, const Product *products, int count) {
    Blocks blocks = {1, INPUT_ROW_STEP};
    double weights = 1;
    for (const Product *product = products; product < products + count; product++) {
        const Blocks largest = largest_blocks(step, product, product->rows);
        blocks = largest.count >= blocks.count ? largest : blocks;
        weights += own_panel_count(step, product->matrix) * (double)product->matrix->panel_bytes;
    }
    const int rows = products->rows;
    const double input = (double)input_cost(products, rows);
    const int best = (int)lround(sqrt(2 * step->worker->team_size * input / weights));
    if (best * blocks.row_step > rows && product_kernel(products)->vector_rows == 0 &&
        !product_takes_onednn(products) && best > blocks.count)
        blocks.row_step = FINE_ROW_STEP;
    blocks.count =
        MAX(blocks.count, MIN(MIN(best, step->worker->team_size), rows / blocks.row_step));
    return blocks;
}

static void list_blocks(const Step *step, const Product *products, Range alike, TaskList *list) {
    const Blocks blocks = balanced_blocks(step, products + alike.begin, range_size(alike));
    int panels = 0;
    for (int i = alike.begin; i < alike.end; i++)
        panels += blocks.count * own_panel_count(step, products[i].matrix);
    const int paired_above =
        panels >= AMPLE_PANELS * step->worker->team_size ? PAIRED_ROWS : SINGLE_ROWS;

    for (int block = 0; block < blocks.count; block++) {
        const Range rows = block_rows(blocks, (Range){0, products->rows}, block);
        const int before = list->count;
        for (int i = alike.begin; i < alike.end; i++) {
            Task task = task_of(step, &products[i], i, rows, paired_above);
            task.setup = list->count > before ? 0 : task.setup;
            tasks_add(list, task);
        }
    }
    count_work(WORK_LIST, 3 * (size_t)blocks.count * range_size(alike));
}

static void list_parts(const Step *step, const Product *products, int count, Range alike, int parts,
                       TaskList *list) {
    for (int part = 0; part < parts; part++) {
        const int before = list->count;
        for (int i = alike.begin; i < alike.end; i++) {
            Task task = task_of(step, &products[i], part * count + i, (Range){0, products->rows},
                                SPLIT_K_ROWS);
            task.unit_cost /= parts;
            task.setup = list->count > before ? 0 : task.setup / parts;
            tasks_add(list, task);
        }
    }
    count_work(WORK_LIST, 3 * (size_t)parts * range_size(alike));
}

void list_products(const Step *step, const Product *products, int count, int parts,
                   TaskList *list) {
    assert(count <= MAX_DENSE_PRODUCTS);
    count_work(WORK_PRODUCT, count);
    for (int first = 0, alike; first < count; first += alike) {
        alike = count_alike(products + first, count - first);
        if (parts > 1)
            list_parts(step, products, count, (Range){first, first + alike}, parts, list);
        else
            list_blocks(step, products, (Range){first, first + alike}, list);
    }
}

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
        .vector_rows = kernel->vector_rows,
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

void apply_epilogue(const Step *step, const Product *product, int row, Range panels, float *sums) {
    const int count = range_size(panels) * PANEL_ROWS;
    float *out = product->out + row * product->out_stride +
                 panel_out_column(product->epilogue, panels.begin);
    if (product->epilogue == EPILOGUE_STORE) {
        counted_copy(out, sums, count * sizeof *out);
    } else if (product->epilogue == EPILOGUE_ADD) {
        step->kernels->add_scaled(out, sums, 1, count);
    } else {
        for (int i = 0; i < count / 2; i += HALF_PANEL) {
            memcpy(out + i, sums + 2 * i + HALF_PANEL, HALF_PANEL * sizeof *out);
            memmove(sums + i, sums + 2 * i, HALF_PANEL * sizeof *out);
        }
        step->kernels->gate_silu(out, sums, count / 2);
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
    const Trip trip = offloaded_start(step, products, count);
    TaskList list = step_tasks(step, MAX_CHUNKS);
    list_products(step, products, count, 1, &list);
    for (Deal deal = deal_in_team(step->worker, &list); deal_next(&deal);)
        multiply_panels(step, &products[deal.task->id], packed, deal.task->rows, deal.units);
    offloaded_finish(step, &trip, products, count);
}
