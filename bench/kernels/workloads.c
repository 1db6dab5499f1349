#include "bench/kernels/workloads.h"

#include "engine/model/workspace.h"

// As in multiply.c, the input is packed and multiplied a block of rows at a time.
static void run_matmul(const Microbench *bench, ThreadState *thread, const Load *load) {
    const MatmulKernel *kernel = load->matmul;
    const int columns = load->piece.columns, panels = load->piece.outputs / PANEL_ROWS;
    OnednnProduct *onednn = load->with_onednn ? thread->onednn : NULL;
    const size_t weight_bytes = onednn
                                    ? CEIL_DIV(panels, ONEDNN_PANELS) * onednn_block_bytes(onednn)
                                    : panels * layout_panel_bytes(&load->layout, columns);
    MatmulArgs args = {
        .input = thread->packed,
        .weights = microbench_take(bench, thread, load->pages, weight_bytes),
        .out_stride = load->piece.outputs,
        .input_stride = onednn ? (size_t)panel_depth(columns) : packed_stride(columns),
        .panels = panels,
        .depth = panel_depth(columns),
        .epilogue = load->piece.epilogue,
        .vector_rows = kernel->vector_rows,
        .prefetch_bytes = kernel->prefetch_bytes,
        .layout = &load->layout,
        .expanded = thread->expanded,
    };
    const int step = onednn ? ONEDNN_ROWS : INPUT_ROW_STEP;
    const int blocks = input_blocks(&bench->config, kernel, columns, load->rows, step);
    const size_t row_bytes = input_bytes(kernel, args.input_stride);
    for (int block = 0; block < blocks; block++) {
        const Range rows = range_share((Range){0, load->rows}, step, block, blocks);
        for (size_t row = rows.begin; row < (size_t)rows.end; row++)
            kernel->pack_row(thread->packed + (row - rows.begin) * row_bytes,
                             thread->input + row * columns, columns);
        args.out = thread->out + rows.begin * args.out_stride;
        args.rows = range_size(rows);
        if (onednn)
            onednn_multiply(onednn, &args);
        else
            kernel->multiply(&args);
    }
}

Load matmul_load(const Setup *setup, const char *format, MatrixPiece piece, int rows) {
    Matrix matrix = {0};
    format_layout(format, &matrix.layout, &(Error){0});
    matrix_choose_kernels(&matrix, &setup->kernels, false);
    return (Load){
        .run = run_matmul,
        .kernels = &setup->kernels,
        .rows = rows,
        .pages = setup->huge_pages ? PAGES_HUGE : PAGES_SMALL,
        .format = format,
        .layout = matrix.layout,
        .piece = piece,
        .matmul =
            rows <= matrix.most_rows || setup->with_onednn ? matrix.kernel : matrix.batch_kernel,
        .with_onednn = setup->with_onednn,
    };
}

static void run_attention(const Microbench *bench, ThreadState *thread, const Load *load) {
    const int head_size = bench->config.attention.head_size;
    const size_t half = kv_half_bytes(KV_BF16, head_size);
    const char *page = microbench_take(bench, thread, load->pages, 2 * half);
    float maxima[MAX_QUERIES] = {0}, totals[MAX_QUERIES] = {0};
    int visible[MAX_QUERIES];
    for (int i = 0; i < load->rows; i++)
        visible[i] = PAGE_TOKENS;
    load->attend(&(AttendArgs){
        .queries = thread->input,
        .visible = visible,
        .keys = page,
        .values = page + half,
        .sums = thread->out,
        .maxima = maxima,
        .totals = totals,
        .type = KV_BF16,
        .count = load->rows,
        .head_size = head_size,
        .next_keys = thread->taken + 2 * half <= bench->ring_bytes ? page + 2 * half : NULL});
}

// The state stays in the cache, as it does through a prompt.
static void run_delta(const Microbench *bench, ThreadState *thread, const Load *load) {
    const size_t keys = bench->config.delta.key_size, values = bench->config.delta.value_size;
    float halves[DELTA_CHUNK];
    for (int t = 0; t < load->rows; t++)
        halves[t] = 0.5F;
    load->delta(&(DeltaArgs){.state = thread->out,
                             .q = thread->input,
                             .k = thread->input + keys,
                             .v = thread->input + 2 * keys,
                             .decay = halves,
                             .beta = halves,
                             .out = thread->out + keys * values,
                             .stride = 2 * keys + values,
                             .out_stride = values,
                             .tokens = load->rows,
                             .key_size = (int)keys,
                             .value_size = (int)values});
}

static Load mixer_load(const Kernels *kernels, int rows) {
    return (Load){.kernels = kernels,
                  .rows = rows,
                  .pages = PAGES_HUGE,
                  .format = "BF16",
                  .layout = float_layout(FLOAT_BF16),
                  .piece = {.columns = MAX_HEAD_SIZE}};
}

Load attention_load(const Kernels *kernels, void (*attend)(const AttendArgs *), int queries) {
    Load load = mixer_load(kernels, queries);
    load.run = run_attention;
    load.attend = attend;
    return load;
}

Load delta_load(const Kernels *kernels, void (*delta)(const DeltaArgs *), int tokens) {
    Load load = mixer_load(kernels, tokens);
    load.run = run_delta;
    load.delta = delta;
    return load;
}
