// What a thread remembers from one phase of a forward pass to the next.
#pragma once

#include "engine/model/model.h"
#include "numa/deal.h"

// The two blocks of a layer.
typedef enum {
    BLOCK_MIXER,
    BLOCK_FFN,
} Block;

// What is in the thread's own block of packed input. Zeroed, it is nothing.
typedef struct {
    const float *input, *norm;
    const int *gather;
    const Matrix *ordered; // for which its columns are, if that has an order of its own
    const MatmulKernel *kernel;
    size_t stride;
    Range rows;
} OwnBlock;

typedef struct {
    Interval intervals[20];
    int count, done;
    size_t bytes; // that were offered, whether or not they had room
} IntervalQueue;

// See prefetch.c.
typedef struct {
    IntervalQueue next, ahead;
    int reached;           // the stage that the thread has read last
    int stage, last_stage; // that `ahead` is of, and that it may go to
    size_t stage_bytes[6]; // of the latest stages, by their remainder
} Prefetcher;

typedef struct {
    Block last_block;
    bool owes_exchange; // of that block's partial sums
    OwnBlock block;
    TaskList items; // of deal_items
    Prefetcher prefetch;
} PassProgress;
