// Adds up the partial sums of a pool's groups, in a fixed order, so that each gets the same bits.
#pragma once

#include "numa/pool.h"

// Each group has two buffers in its own memory, and successive exchanges take them by turns. A
// group can then fill the next while a slower one still reads the last.
typedef struct {
    float *buffers[MAX_TEAMS][2];
    int group_count;
} Exchange;

// Where the worker's group puts its partial sums.
static inline float *exchange_buffer(const Exchange *exchange, const Worker *worker, int turn) {
    return exchange->buffers[worker->group][turn];
}

// After a barrier of all the groups, both add the first `count` of their partial sums to `sums`.

// The group shares `sums`. It divides the work, and must then wait again.
void exchange_add_shared(const Exchange *exchange, const Worker *worker, int turn, float *sums,
                         size_t count);

// Each thread has its own `sums`, so one barrier is enough.
void exchange_add_private(const Exchange *exchange, int turn, float *sums, size_t count);
