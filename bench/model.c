// Times prefill and decode of one sequence, and compares decode with the read bandwidth that the
// same threads reach on the same memory. The two alternate, so that noise falls on both.
#include <stdio.h>
#include <sys/resource.h>

#include "bench/flags.h"
#include "engine/base/clock.h"
#include "engine/base/median.h"
#include "engine/base/random.h"
#include "engine/generate/runtime.h"
#include "numa/bandwidth.h"

enum {
    ROUNDS = 7,
    TOKENS_A_ROUND = 12,
};

typedef struct {
    const Replica *replica;
    Token *tokens;
    int *pages;
    int position;
    Random random;
} Driver;

static void ignore_logits(void *context, int index, const float *logits) {
    (void)context, (void)index, (void)logits;
}

// Random tokens, so that each goes to its own experts. Returns the seconds taken.
static double feed(Driver *driver, int count) {
    const double start = clock_seconds();
    for (int left = count, rows; left > 0; left -= rows, driver->position += rows) {
        rows = MIN(left, driver->replica->workspaces->max_rows);
        for (int i = 0; i < rows; i++)
            driver->tokens[i] =
                random_below(&driver->random, driver->replica->model->config.vocab_size);
        const Segment segment = {{0, rows}, driver->position, driver->pages, .slot = 0};
        const int last = rows - 1;
        replica_forward(driver->replica, &(Batch){driver->tokens, rows, &segment, 1, &last,
                                                  rows == left, .read_logits = ignore_logits});
    }
    return clock_seconds() - start;
}

static void report_prefill(Driver *driver, int input_len) {
    double rates[3];
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        driver->position = 0;
        rates[i] = input_len / feed(driver, input_len);
    }
    const double middle = median(rates, COUNT_OF(rates));
    printf("prefill    %8.1f tok/s (%.1f to %.1f), %d tokens\n", middle, rates[0], rates[2],
           input_len);
}

// The bytes of weights that one token is multiplied by.
static size_t weight_bytes_a_token(const Placement *placement) {
    const Range teams = placement->replicas->model->teams;
    double bytes = 0;
    for (int team = teams.begin; team < teams.end; team++)
        bytes += placement->loads[team].read - 2 * placement->loads[team].slot;
    return (size_t)bytes;
}

static void report_decode(Driver *driver, size_t bytes) {
    const Model *model = driver->replica->model;
    double rates[ROUNDS], reads[MAX_READ_STREAMS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < MAX_READ_STREAMS; i++)
            reads[i][round] = bandwidth_measure(driver->replica->pool, model->regions, bytes, i + 1,
                                                round * MAX_READ_STREAMS + i);
        double seconds = 0;
        for (int i = 0; i < TOKENS_A_ROUND; i++)
            seconds += feed(driver, 1);
        rates[round] = TOKENS_A_ROUND / seconds;
    }

    double bandwidth = 0;
    printf("bandwidth ");
    for (int i = 0; i < MAX_READ_STREAMS; i++) {
        const double read = median(reads[i], ROUNDS);
        printf(" %.1f", read * 1e-9);
        bandwidth = fmax(bandwidth, read);
    }
    printf(" GB/s with 1 to %d streams a thread\n", MAX_READ_STREAMS);
    const double rate = median(rates, ROUNDS), speed = rate * (double)bytes;
    printf("decode     %8.2f tok/s (%.2f to %.2f), %.3f GB of weights a token: %.1f GB/s, %.1f%% "
           "of the best\n",
           rate, rates[0], rates[ROUNDS - 1], (double)bytes * 1e-9, speed * 1e-9,
           100 * speed / bandwidth);
}

static void report_memory(const Runtime *runtime) {
    struct rusage own;
    getrusage(RUSAGE_SELF, &own);
    const double peak = gibibytes((size_t)own.ru_maxrss * 1024);
    const double weights = gibibytes(capacity_needs(runtime->placement, 0).weights);
    printf("memory     %8.2f GiB at the peak, caches included: %.3f times the weights' %.2f GiB\n",
           peak, peak / weights, weights);
}

int main(int argc, char **argv) {
    EngineOptions options = {.max_num_seqs = 1};
    int input_len = 512;
    if (!bench_parse_flags(argc, argv, "input-len", &input_len, &options))
        return EXIT_FAILURE;
    options.max_model_len = input_len + ROUNDS * TOKENS_A_ROUND;

    Runtime runtime = {0};
    if (!bench_load(&runtime, &options)) {
        runtime_close(&runtime);
        return EXIT_FAILURE;
    }
    Driver driver = {
        .replica = runtime.placement->replicas,
        .tokens = mem_alloc(runtime.input.max_rows, sizeof *driver.tokens),
        .pages = mem_alloc(runtime.capacity.page_count, sizeof *driver.pages),
    };
    for (int page = 0; page < runtime.capacity.page_count; page++)
        driver.pages[page] = page;

    report_prefill(&driver, input_len);
    report_decode(&driver, weight_bytes_a_token(runtime.placement));
    report_memory(&runtime);
    free(driver.tokens);
    free(driver.pages);
    runtime_close(&runtime);
    return EXIT_SUCCESS;
}
