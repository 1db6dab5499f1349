// How long a call of a kernel takes when all that it reads is in the core's cache.
#pragma once

#include "engine/kernel/kernel.h"

typedef enum {
    CALL_MATMUL,          // of `rows` by `width` panels of `depth` columns
    CALL_PACK,            // of `width` columns
    CALL_ATTEND,          // `rows` queries of `width` elements, to `depth` tokens
    CALL_DELTA_RECURRENT, // `rows` tokens, and a state [depth][width]
    CALL_DELTA_CHUNKED,
    CALL_CONV, // `rows` tokens of `width` channels, with `depth` taps
    CALL_NORM, // these three take `width` elements
    CALL_GATE,
    CALL_ADD,
} CallKind;

typedef struct {
    CallKind kind;
    int rows, width, depth;
    const MatmulKernel *kernel; // of a matmul or a pack
    const Layout *layout;       // of a matmul
    int vector_rows;            // likewise
    KvType kv_type;
} KernelCall;

// What a Xeon 6 core is taken to need with the `amx` tier, whose table `kernels` is.
double stated_seconds(const Kernels *kernels, const KernelCall *call);

// Times each kind of call on this CPU when it first comes.
typedef struct WarmTimings WarmTimings;

WarmTimings *warm_timings_create(const Kernels *kernels);
void warm_timings_destroy(WarmTimings **timings);
double warm_seconds(WarmTimings *timings, const KernelCall *call);
