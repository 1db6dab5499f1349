// Cuts products into tasks. A task is a block of rows, or a part of split-K, by the team's panels.
#include "engine/model/multiply.h"

enum {
    FINE_ROW_STEP = 4, // for a kernel on vectors
    PAIRED_ROWS = 8,   // above this, kernels work on pairs of panels
    SINGLE_ROWS = 32,  // up to this, a fine division matters more where threads have few panels
    AMPLE_PANELS = 16, // for a thread
    LEAST_FITTED_THREADS = 4,
};

Range own_panels(const Step *step, const Matrix *matrix) {
    const Shard *shard = matrix_shard(matrix, step->worker->team);
    return shard ? shard->panels : (Range){0};
}

Blocks largest_blocks(const Step *step, const Product *product, int rows) {
    const int row_step = product_takes_onednn(product) ? ONEDNN_ROWS : INPUT_ROW_STEP;
    if (rows <= row_step)
        return (Blocks){1, row_step};
    return (Blocks){input_blocks(step->config, product_kernel(product), product->matrix->columns,
                                 rows, row_step),
                    row_step};
}

// One scale for all kernels and formats: a panel's bytes, and its arithmetic.
static int64_t panel_cost(const Product *product, int rows) {
    const Matrix *matrix = product->matrix;
    return (int64_t)(matrix->panel_bytes + panel_bytes(FLOAT_BF16, matrix->columns) * rows /
                                               product_kernel(product)->free_rows);
}

static int64_t input_cost(const Product *product, int rows) {
    return (int64_t)FETCH_COST * rows *
           (int64_t)input_bytes(product_kernel(product), panel_depth(product->matrix->columns));
}

// For a panel under split-K: the partial sums that are fetched to be added up.
static int64_t sums_cost(int rows, int parts) {
    return parts > 1 ? (int64_t)(FETCH_COST * sizeof(float[PANEL_ROWS])) * rows * parts : 0;
}

static Task task_of(const Step *step, const Product *product, int id, Range rows,
                    int paired_above) {
    const int granule = range_size(rows) > paired_above ? 2 : 1;
    return (Task){
        .id = id,
        .rows = rows,
        .units = range_size(own_panels(step, product->matrix)),
        .granule = product_takes_onednn(product) ? ONEDNN_PANELS : granule,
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

// Consecutive products whose input has one form. They share their blocks, so that a thread fetches
// a block once.
typedef struct {
    const Product *products;
    int first_id, count;
    int panels;  // of the team's shards
    int threads; // its share of the team's
    Blocks blocks;
} Alike;

static Alike find_alike(const Step *step, const Product *products, Range left) {
    const Product *first = &products[left.begin];
    Alike alike = {first, left.begin, .blocks = {1, INPUT_ROW_STEP}};
    for (const Product *product = first; product < products + left.end; product++, alike.count++) {
        if (product_kernel(product)->pack_row != product_kernel(first)->pack_row ||
            product_takes_onednn(product) != product_takes_onednn(first))
            break;
        const Blocks largest = largest_blocks(step, product, product->rows);
        alike.blocks = largest.count >= alike.blocks.count ? largest : alike.blocks;
        alike.panels += range_size(own_panels(step, product->matrix));
    }
    return alike;
}

// Of all its panels.
static int64_t alike_cost(const Step *step, const Alike *alike, int rows) {
    int64_t cost = 0;
    for (const Product *p = alike->products; p < alike->products + alike->count; p++)
        cost += range_size(own_panels(step, p->matrix)) * panel_cost(p, rows);
    return cost;
}

// With more blocks, a thread fetches less of the input, and reads more of the weights. Takes the
// number with which the slowest is done first. The input counts double, since no arithmetic hides
// its fetch.
static void choose_blocks(const Step *step, Alike *alike) {
    const Product *first = alike->products;
    const int least = alike->blocks.count;
    if (alike->panels == 0 || alike->threads < LEAST_FITTED_THREADS || first->rows <= FEW_ROWS)
        return;
    const bool on_vectors = !product_kernel(first)->has_tiles && !product_takes_onednn(first);
    const int row_step = on_vectors ? FINE_ROW_STEP : alike->blocks.row_step;
    const int steps = CEIL_DIV(first->rows, row_step);
    if (least > alike->threads) // each takes several, and all as many
        alike->blocks = (Blocks){MIN(ROUND_UP(least, alike->threads), steps), row_step};
    int64_t best = INT64_MAX;
    for (int count = least; count <= MIN(alike->threads, steps); count++) {
        const int each = alike->threads / count, rows = CEIL_DIV(steps, count) * row_step;
        if (count > least && count < MIN(alike->threads / each, steps))
            continue; // as many threads each would go round more blocks
        const int64_t cost = 2 * input_cost(first, rows) + alike_cost(step, alike, rows) *
                                                               CEIL_DIV(alike->panels, each) /
                                                               alike->panels;
        if (cost < best)
            alike->blocks = count > least ? (Blocks){count, row_step} : alike->blocks;
        best = MIN(best, cost);
        count_work(WORK_LIST, 4);
    }
}

// Among the costs of the products' threads. It is where a thread begins, unless they take several.
static int64_t piece_begin(const Alike *alike, int piece, int pieces, int64_t stretch) {
    return pieces > alike->threads ? stretch * alike->threads * piece / pieces
                                   : stretch * (alike->threads * piece / pieces);
}

// With a `stretch`, each block or part gets whole threads, so that none fetches two inputs.
static void list_alike(const Step *step, const Alike *alike, int ids, int parts, int64_t stretch,
                       TaskList *list) {
    const int pieces = parts > 1 ? parts : alike->blocks.count;
    const bool is_ample = pieces * alike->panels >= AMPLE_PANELS * alike->threads;
    const int paired_above = parts > 1 ? SPLIT_K_ROWS : is_ample ? PAIRED_ROWS : SINGLE_ROWS;
    for (int piece = 0; piece < pieces && alike->panels > 0; piece++) {
        const Range all = {0, alike->products->rows};
        const Range rows = parts > 1 ? all : block_rows(alike->blocks, all, piece);
        const int first = list->count;
        for (int i = 0; i < alike->count; i++) {
            const int id = alike->first_id + i + (parts > 1 ? piece * ids : 0);
            Task task = task_of(step, &alike->products[i], id, rows, paired_above);
            task.unit_cost = (task.unit_cost + sums_cost(all.end, parts)) / parts;
            task.setup = list->count > first ? 0 : task.setup / parts;
            tasks_add(list, task);
        }
        if (stretch > 0)
            tasks_fit(list, first,
                      piece_begin(alike, piece + 1, pieces, stretch) -
                          piece_begin(alike, piece, pieces, stretch));
    }
    count_work(WORK_LIST, 3 * (size_t)pieces * alike->count);
}

void list_products(const Step *step, const Product *products, int count, int parts,
                   TaskList *list) {
    assert(count <= MAX_DENSE_PRODUCTS);
    count_work(WORK_PRODUCT, count);
    Alike runs[MAX_DENSE_PRODUCTS];
    int64_t before[MAX_DENSE_PRODUCTS + 1] = {0}; // the cost of the runs before each
    int run_count = 0;
    for (int first = 0; first < count; first += runs[run_count++].count) {
        const Alike *alike = &runs[run_count];
        runs[run_count] = find_alike(step, products, (Range){first, count});
        before[run_count + 1] =
            before[run_count] + alike_cost(step, alike, products->rows) +
            alike->panels * sums_cost(products->rows, parts) +
            (alike->panels > 0 ? input_cost(alike->products, products->rows) : 0);
    }

    const int64_t total = MAX(before[run_count], 1), threads = step->worker->team_size;
    bool fits = products->rows > FEW_ROWS;
    for (int i = 0; i < run_count; i++) {
        runs[i].threads = (int)((before[i + 1] * threads + total / 2) / total -
                                (before[i] * threads + total / 2) / total);
        const int least = parts > 1 ? 3 * parts / 2 : LEAST_FITTED_THREADS;
        fits &= runs[i].panels == 0 || runs[i].threads >= least;
        if (parts == 1)
            choose_blocks(step, &runs[i]);
    }
    for (int i = 0; i < run_count; i++)
        list_alike(step, &runs[i], count, parts, fits ? CEIL_DIV(total, threads) : 0, list);
}
