// Times a kernel on every thread at once, since clock speed, caches and bandwidth all depend on
// what the other cores do. Each thread goes round its own stock of weights, on its own node, so
// they come from memory as in a step.
#pragma once

#include "engine/backend/onednn.h"
#include "engine/place/settings.h"
#include "engine/tune.h"
#include "engine/tune/knobs.h"
#include "engine/tune/shapes.h"
#include "numa/pool.h"

enum {
    MAX_RIG_ROWS = 512
};

typedef enum {
    PAGES_SMALL,
    PAGES_HUGE,
    PAGE_KINDS,
} PageKind;

// What each thread has to itself.
typedef struct {
    _Alignas(CACHE_LINE) char *stocks[PAGE_KINDS]; // NULL until they are first used
    size_t taken;                                  // bytes of the stock, on this round
    float *input, *out;                            // [MAX_RIG_ROWS][widest]
    char *packed, *expanded;
    OnednnProduct *onednn;
    double calls_a_second;
} Station;

typedef struct {
    Region regions[MAX_TEAMS];
    const char *format;
    int columns; // 0 while it holds nothing
} Stock;

typedef struct {
    ModelConfig config;
    Tier tier; // the highest that may run
    double spell_seconds;
    PlacementSettings settings;
    Plan plan;
    Pool *pool;

    int widest;         // of any input or output
    size_t stock_bytes; // of each thread
    Station *stations;
    Region scratch[MAX_TEAMS];
    Stock stocks[PAGE_KINDS];
    int onednn_depth;       // of the stations' products
    Kernels onednn_kernels; // which they point at
} Rig;

// Call rig_close even if this fails.
Status rig_open(const MeasureOptions *options, Rig **opened, Error *error);
void rig_close(Rig **closed);

// The next `bytes` of a thread's stock.
const char *rig_take(const Rig *rig, Station *station, PageKind pages, size_t bytes);

typedef struct Load Load;

// One call of a kernel, which `run` makes.
struct Load {
    void (*run)(const Rig *rig, Station *station, const Load *load);
    const Kernels *kernels;
    int rows; // or queries, or tokens
    PageKind pages;
    const char *format; // of the stock
    Layout layout;
    MatrixPiece piece;

    const MatmulKernel *matmul;
    bool with_onednn; // then `matmul` only packs the input
    void (*attend)(const AttendArgs *args);
    void (*delta)(const DeltaArgs *args);
};

// Gives the seconds that a call takes on the average thread, over one spell.
// STATUS_UNSUPPORTED means that oneDNN cannot run the load.
Status rig_time(Rig *rig, const Load *load, double *seconds, Error *error);
