// Times each tier's kernels on one core, at the 35B model's shapes, with oneDNN as the yardstick.
// Matmul weights come from memory, as in a real step; all else stays in the cache.
#include <stdio.h>
#include <stdlib.h>

#include "engine/backend/onednn.h"
#include "engine/backend/tier.h"
#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/random.h"
#include "numa/memory.h"
#include "numa/pool.h"

enum {
    DEPTH = 2048,
    INPUT_STRIDE = DEPTH + DEPTH_STEP,
    COLUMNS = 1024, // an expert's gate and up
    MATRICES = 128, // that take turns: more than any cache holds
    MAX_ROWS = 256,
    DELTA_SIZE = 128,
};

typedef struct {
    Kernels kernels;
    OnednnProduct *onednn; // if not NULL, it does the matmul
    Region region;
    uint16_t *weights;
    float *input, *packed, *out;
    int turn;
} Bench;

// Returns the floating-point operations that it did.
typedef double Case(Bench *bench, int size);

// As the model does, so that the input stays in L2.
static void multiply_in_blocks(const MatmulKernel *kernel, MatmulArgs args) {
    const size_t row_bytes = INPUT_STRIDE * float_size(kernel->input_type);
    const int block = (int)(kernel->block_bytes / row_bytes) / INPUT_ROW_STEP * INPUT_ROW_STEP;
    for (int left = args.rows; left > 0; left -= block) {
        args.rows = MIN(left, block);
        kernel->multiply(&args);
        args.input = (const char *)args.input + args.rows * row_bytes;
        args.out += args.rows * args.out_stride;
    }
}

static double matmul(Bench *bench, int rows) {
    const MatmulArgs args = {
        .out = bench->out,
        .input = bench->packed,
        // oneDNN's FP32 weights are twice the size.
        .weights = bench->weights + (size_t)(bench->turn++ % MATRICES) * 2 * DEPTH * COLUMNS,
        .out_stride = COLUMNS,
        .input_stride = bench->onednn ? DEPTH : INPUT_STRIDE,
        .rows = rows,
        .panels = COLUMNS / PANEL_ROWS,
        .depth = DEPTH,
    };
    if (bench->onednn)
        onednn_multiply(bench->onednn, &args);
    else
        multiply_in_blocks(&bench->kernels.matmul_bf16, args);
    return 2.0 * rows * DEPTH * COLUMNS;
}

static double attend(Bench *bench, int queries) {
    float maxima[MAX_QUERIES] = {0}, totals[MAX_QUERIES] = {0};
    int visible[MAX_QUERIES];
    for (int i = 0; i < queries; i++)
        visible[i] = PAGE_TOKENS;
    bench->kernels.attend(&(AttendArgs){bench->input, visible, bench->weights,
                                        bench->weights + PAGE_TOKENS * MAX_HEAD_SIZE, bench->out,
                                        maxima, totals, KV_BF16, queries, MAX_HEAD_SIZE});
    return 4.0 * queries * PAGE_TOKENS * MAX_HEAD_SIZE;
}

// Both forms are credited with the recurrence's operations.
static double delta(Bench *bench, int tokens, void (*kernel)(const DeltaArgs *)) {
    float half[DELTA_CHUNK];
    for (int t = 0; t < tokens; t++)
        half[t] = 0.5F;
    kernel(&(DeltaArgs){bench->out, bench->input, bench->input + DELTA_SIZE,
                        bench->input + 2 * DELTA_SIZE, half, half,
                        bench->out + DELTA_SIZE * DELTA_SIZE, 3 * DELTA_SIZE, DELTA_SIZE, tokens,
                        DELTA_SIZE, DELTA_SIZE});
    return 7.0 * tokens * DELTA_SIZE * DELTA_SIZE;
}

static double delta_recurrent(Bench *bench, int tokens) {
    return delta(bench, tokens, bench->kernels.delta_recurrent);
}

static double delta_chunked(Bench *bench, int tokens) {
    return delta(bench, tokens, bench->kernels.delta_chunked);
}

// The best of five spells. `sizes` ends with 0.
static void time_case(Bench *bench, const char *name, Case *run, const int *sizes) {
    printf("  %-24s", name);
    for (; *sizes; sizes++) {
        double best = 0;
        for (int spell = 0; spell < 5; spell++) {
            const double start = clock_seconds();
            double operations = 0, seconds = 0;
            while (seconds < 0.03) {
                operations += run(bench, *sizes);
                seconds = clock_seconds() - start;
            }
            best = fmax(best, operations / seconds);
        }
        printf(" %3d:%6.1f", *sizes, best * 1e-9);
    }
    printf("\n");
}

static Status time_tier(Bench *bench, Tier tier, Error *error) {
    printf("%s, GFLOP/s by rows, queries or tokens\n", tier_name(tier));
    tier_kernels(tier, &bench->kernels);
    bench->kernels.begin_thread();
    const MatmulKernel *kernel = &bench->kernels.matmul_bf16;
    for (int row = 0; row < MAX_ROWS; row++)
        kernel->pack_row((char *)bench->packed +
                             row * INPUT_STRIDE * float_size(kernel->input_type),
                         bench->input + row * DEPTH, DEPTH);

    time_case(bench, "matmul", matmul, (int[]){1, 2, 4, 5, 8, 16, 32, 48, 64, 128, 256, 0});
    if (tier == tier_choose(TIER_COUNT - 1).tier) { // oneDNN always takes the best that there is
        TRY(onednn_create(&bench->kernels, kernel->input_type, DEPTH, &bench->onednn, error));
        time_case(bench, "matmul through oneDNN", matmul, (int[]){64, 128, 256, 0});
        onednn_destroy(&bench->onednn);
    }
    time_case(bench, "attention", attend, (int[]){4, 8, 64, 0});
    time_case(bench, "delta, recurrent", delta_recurrent, (int[]){1, 4, 8, 32, 0});
    time_case(bench, "delta, chunked", delta_chunked, (int[]){1, 4, 8, 32, 0});
    return STATUS_OK;
}

static void lay_out(Bench *bench) {
    bench->weights = region_take(&bench->region, 2 * MATRICES * DEPTH, COLUMNS * sizeof(uint16_t));
    bench->input = region_take(&bench->region, MAX_ROWS * DEPTH, sizeof(float));
    bench->packed = region_take(&bench->region, MAX_ROWS * INPUT_STRIDE, sizeof(float));
    bench->out = region_take(&bench->region, MAX_ROWS * COLUMNS, sizeof(float));
}

static Status time_all(const Worker *worker, void *context, Error *error) {
    (void)worker;
    Bench *bench = context;
    lay_out(bench);
    TRY(region_map(&bench->region, (Home){.node = ANY_NODE, .huge_pages = true}, "the benchmark",
                   error));
    lay_out(bench);

    // Real values matter: a core that multiplies zeros draws less power and runs faster.
    Random random = {0};
    for (size_t i = 0; i < (size_t)2 * MATRICES * DEPTH * COLUMNS; i++)
        bench->weights[i] = (random_bits(&random) & 0x807F) | 0x3C00;
    for (int i = 0; i < MAX_ROWS * DEPTH; i++)
        bench->input[i] = (float)(random_unit(&random) - 0.5) / 4;

    const Tier best = tier_choose(TIER_COUNT - 1).tier;
    for (Tier tier = MIN(best, TIER_AVX2); tier <= best; tier++)
        TRY(time_tier(bench, tier, error));
    return STATUS_OK;
}

int main(void) {
    Bench bench = {0};
    const Plan one_thread = {.teams = {{.threads = 1}}, .groups = {{.teams = {0, 1}}}};
    Pool *pool = pool_create(&one_thread, (Range){0, 1});
    Error error;
    const Status status = pool_try(pool, time_all, &bench, &error);
    if (status != STATUS_OK)
        log_error("%s", error.message);
    region_unmap(&bench.region);
    pool_destroy(&pool);
    return status == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
