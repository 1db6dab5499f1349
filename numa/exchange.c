#include "numa/exchange.h"

static void add_partials(const Exchange *exchange, int turn, float *restrict sums, size_t begin,
                         size_t end) {
    for (int group = 0; group < exchange->group_count; group++) {
        const float *restrict partial = exchange->buffers[group][turn];
        for (size_t i = begin; i < end; i++)
            sums[i] += partial[i];
    }
}

void exchange_add_shared(const Exchange *exchange, const Worker *worker, int turn, float *sums,
                         size_t count) {
    const size_t each = ROUND_UP(CEIL_DIV(count, worker->group_size), CACHE_LINE / sizeof *sums);
    const size_t begin = worker->group_rank * each;
    add_partials(exchange, turn, sums, begin, MIN(begin + each, count));
}

void exchange_add_private(const Exchange *exchange, int turn, float *sums, size_t count) {
    add_partials(exchange, turn, sums, 0, count);
}
