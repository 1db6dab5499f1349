#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/median.h"
#include "engine/base/memory.h"
#include "engine/counting/prices.h"

enum {
    TIMED_PANELS = 8, // more take as long each
    ROUNDS = 5,
};

static const double round_seconds = 20e-6; // at the least, so that the clock's own time is lost

struct WarmTimings {
    const Kernels *kernels;
    void *tree; // of Timing
    char *memory;
    size_t size; // of each of its four operands
};

typedef struct {
    int64_t key[8];
    double seconds;
} Timing;

WarmTimings *warm_timings_create(const Kernels *kernels) {
    WarmTimings *timings = mem_alloc(1, sizeof *timings);
    timings->kernels = kernels;
    return timings;
}

void warm_timings_destroy(WarmTimings **timings) {
    if (*timings) {
        tdestroy((*timings)->tree, free);
        free((*timings)->memory);
    }
    free(*timings);
    *timings = NULL;
}

// All operands are zeros, and stay so. No kernel's time depends on its numbers.
static void make_room(WarmTimings *timings, const KernelCall *call) {
    const size_t rows = MAX(call->rows + INPUT_ROW_STEP, TIMED_PANELS * PANEL_ROWS);
    const size_t size = 2 * rows * (MAX(call->depth, call->width) + 512) * sizeof(float);
    if (size <= timings->size)
        return;
    free(timings->memory);
    timings->size = ROUND_UP(size, CACHE_LINE);
    timings->memory = mem_alloc_aligned(4, timings->size);
}

static float *operand(const WarmTimings *timings, int index) {
    return (float *)(timings->memory + index * timings->size);
}

static void attend(const WarmTimings *timings, const KernelCall *call) {
    int visible[MAX_QUERIES];
    float maxima[MAX_QUERIES] = {0}, totals[MAX_QUERIES] = {0};
    for (int i = 0; i < call->rows; i++)
        visible[i] = call->depth;
    timings->kernels->attend(&(AttendArgs){operand(timings, 1), visible, operand(timings, 2),
                                           operand(timings, 3), operand(timings, 0), maxima, totals,
                                           call->kv_type, call->rows, .head_size = call->width});
}

static void run(const WarmTimings *timings, const KernelCall *call) {
    const Kernels *kernels = timings->kernels;
    float *out = operand(timings, 0), *a = operand(timings, 1), *b = operand(timings, 2);
    const int rows = call->rows, width = call->width, depth = call->depth;
    switch (call->kind) {
    case CALL_MATMUL:
        call->kernel->multiply(&(MatmulArgs){
            out, a, b, (size_t)width * PANEL_ROWS, depth + DEPTH_STEP, rows, width, depth,
            .vector_rows = call->vector_rows, .prefetch_bytes = call->kernel->prefetch_bytes,
            .layout = call->layout, .expanded = operand(timings, 3)});
        break;
    case CALL_PACK:
        call->kernel->pack_row(operand(timings, 3), a, width);
        break;
    case CALL_ATTEND:
        attend(timings, call);
        break;
    case CALL_DELTA_RECURRENT:
    case CALL_DELTA_CHUNKED:
        (call->kind == CALL_DELTA_CHUNKED ? kernels->delta_chunked : kernels->delta_recurrent)(
            &(DeltaArgs){b, a, a + depth, a + 2 * depth, a, a, out, 2 * depth + width, width, rows,
                         depth, .value_size = width});
        break;
    case CALL_CONV:
        kernels->conv_silu(&(ConvArgs){out, a, b, rows, width, depth});
        break;
    case CALL_NORM:
        kernels->rms_norm(out, a, b, 1, width);
        break;
    case CALL_GATE:
        kernels->gate_silu(out, a, width);
        break;
    case CALL_ADD:
        kernels->add_scaled(out, a, 1, width);
        break;
    }
}

static double time_call(WarmTimings *timings, const KernelCall *call) {
    make_room(timings, call);
    timings->kernels->begin_thread();
    run(timings, call);
    double seconds[ROUNDS];
    for (int round = 0, calls = 1; round < ROUNDS;) {
        const double start = clock_seconds();
        for (int i = 0; i < calls; i++)
            run(timings, call);
        const double elapsed = clock_seconds() - start;
        if (elapsed < round_seconds)
            calls *= 2;
        else
            seconds[round++] = elapsed / calls;
    }
    if (call->kind <= CALL_PACK) // they leave bytes in the last operand that are no zeros
        memset(operand(timings, 3), 0, timings->size);
    return median(seconds, ROUNDS);
}

static int compare_keys(const void *a, const void *b) {
    return memcmp(((const Timing *)a)->key, ((const Timing *)b)->key, sizeof(Timing){0}.key);
}

double warm_seconds(WarmTimings *timings, const KernelCall *call) {
    KernelCall timed = *call;
    const Layout *layout = call->layout;
    if (layout)
        timed.width = MIN(call->width, TIMED_PANELS);
    const Timing wanted = {
        .key = {timed.kind, timed.rows, timed.width, timed.depth, timed.kv_type,
                (intptr_t)timed.kernel, layout ? layout->codes : 0,
                layout ? (int64_t)layout_panel_bytes(layout, timed.depth) : 0},
    };
    Timing **found = tfind(&wanted, &timings->tree, compare_keys);
    if (!found) {
        found = tsearch(mem_copy(&wanted, 1, sizeof wanted), &timings->tree, compare_keys);
        (*found)->seconds = time_call(timings, &timed);
    }
    return (*found)->seconds * call->width / timed.width;
}
