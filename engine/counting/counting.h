// What the forward pass calls in a rehearsal, in place of its arithmetic. Each function tells the
// simulated core what the real thing would read and write, and how long it would take.
#pragma once

#include <string.h>

#include "engine/counting/prices.h"
#include "numa/simulator.h"

// Prices what follows on this thread: by `timings`, or if that is NULL, by the stated costs.
// Returns `kernels`, with all but the matmuls replaced.
Kernels counting_begin(const Kernels *kernels, WarmTimings *timings);

void count_matmul(const MatmulKernel *kernel, const MatmulArgs *args);
// `part` is the share of a whole row that the columns are.
void count_pack(const MatmulKernel *kernel, void *packed, const float *row, int columns,
                double part);

// The rest may be called in a real run, where they count nothing.

// Work in plain C, with what it is counted in.
typedef enum {
    WORK_COPY,    // bytes
    WORK_ROPE,    // elements that are turned, or stored in a page
    WORK_ANGLES,  // a sine and a cosine, or a head's decay and beta
    WORK_TOP_K,   // experts or tokens to choose among
    WORK_SORT,    // routes
    WORK_LIST,    // tasks that are listed or stepped over
    WORK_PRODUCT, // matrices that are looked up
    WORK_ATOMIC,  // operations on a line that other threads want
    WORK_COUNT,
} Work;

void count_plain_work(Work work, double count);

static inline void count_work(Work work, size_t count) {
    if (is_simulated())
        count_plain_work(work, (double)count);
}

static inline void count_read(const void *start, size_t bytes) {
    if (is_simulated())
        core_read(interval_of(start, bytes));
}

static inline void count_write(const void *start, size_t bytes) {
    if (is_simulated())
        core_write(interval_of(start, bytes));
}

// For activations. A rehearsal moves none.
static inline void counted_copy(void *to, const void *from, size_t bytes) {
    if (!is_simulated())
        memcpy(to, from, bytes);
    count_read(from, bytes);
    count_write(to, bytes);
    count_work(WORK_COPY, bytes);
}

static inline void counted_zero(void *to, size_t bytes) {
    if (!is_simulated())
        memset(to, 0, bytes);
    count_write(to, bytes);
    count_work(WORK_COPY, bytes);
}
