// Times a kernel on every thread at once, since clock speed, caches and bandwidth all depend on
// what the other cores do. Each thread goes round its own ring of weights, on its own node, so
// they come from memory as in a step.
#pragma once

#include "bench/kernels/shapes.h"
#include "bench/kernels/tune.h"
#include "engine/backend/onednn.h"
#include "engine/place/settings.h"
#include "engine/runtime/knobs.h"
#include "numa/pool.h"

enum {
    MAX_BENCH_ROWS = 512
};

typedef enum {
    PAGES_SMALL,
    PAGES_HUGE,
    PAGE_KINDS,
} PageKind;

// What each thread has to itself.
typedef struct {
    _Alignas(CACHE_LINE) char *rings[PAGE_KINDS]; // NULL until they are first used
    size_t taken;                                 // bytes of the ring, on this round
    float *input, *out;                           // [MAX_BENCH_ROWS][widest]
    char *packed, *expanded;
    OnednnProduct *onednn;
    double calls_a_second;
} ThreadState;

typedef struct {
    Region regions[MAX_TEAMS];
    const char *format;
    int columns; // 0 while it holds nothing
} WeightRing;

typedef struct {
    ModelConfig config;
    const Tier *tier; // the highest that may run
    double spell_seconds;
    PlacementSettings settings;
    Plan plan;
    Pool *pool;

    int widest;        // of any input or output
    size_t ring_bytes; // of each thread
    ThreadState *threads;
    Region scratch[MAX_TEAMS];
    WeightRing rings[PAGE_KINDS];
    int onednn_depth;       // of the threads' products
    Kernels onednn_kernels; // which they point at
} Microbench;

// Call microbench_close even if this fails.
Status microbench_open(const MeasureOptions *options, Microbench **opened, Error *error);
void microbench_close(Microbench **closed);

// The next `bytes` of a thread's ring.
const char *microbench_take(const Microbench *bench, ThreadState *thread, PageKind pages,
                            size_t bytes);

typedef struct Load Load;

// One call of a kernel, which `run` makes.
struct Load {
    void (*run)(const Microbench *bench, ThreadState *thread, const Load *load);
    const Kernels *kernels;
    int rows; // or queries, or tokens
    PageKind pages;
    const char *format; // of the ring
    Layout layout;
    MatrixPiece piece;

    const MatmulKernel *matmul;
    bool with_onednn; // then `matmul` only packs the input
    void (*attend)(const AttendArgs *args);
    void (*delta)(const DeltaArgs *args);
};

// Gives the seconds that a call takes on the average thread, over one spell.
// STATUS_UNSUPPORTED means that oneDNN cannot run the load.
Status microbench_time(Microbench *bench, const Load *load, double *seconds, Error *error);
