#include "engine/counting/counting.h"

// Kernels take no context, and all simulated threads run on the caller's.
static _Thread_local const Kernels *real_kernels;
static _Thread_local WarmTimings *warm_timings;

static double price(KernelCall call) {
    return warm_timings ? warm_seconds(warm_timings, &call) : stated_seconds(real_kernels, &call);
}

// From warm timings on Zen 3.
void count_plain_work(Work work, double count) {
    static const double seconds[WORK_COUNT] = {
        [WORK_COPY] = 0.025e-9, [WORK_ROPE] = 0.5e-9,           [WORK_ANGLES] = 20e-9,
        [WORK_TOP_K] = 3.7e-9,  [WORK_SORT] = 2.7e-9,           [WORK_LIST] = 5e-9,
        [WORK_PRODUCT] = 36e-9, [WORK_ATOMIC] = ATOMIC_SECONDS,
    };
    core_compute(count * seconds[work]);
}

typedef void Access(Interval interval);

static void access_rows(Access *access, const float *first, size_t stride, int rows, size_t width) {
    for (int row = 0; row < rows; row++)
        access(interval_of(first + row * stride, width * sizeof *first));
}

static Interval floats(const float *x, size_t count) {
    return interval_of(x, count * sizeof *x);
}

void count_matmul(const MatmulKernel *kernel, const MatmulArgs *args) {
    const size_t width = panel_out_column(args->epilogue, args->panels);
    const size_t stride = input_bytes(kernel, args->input_stride);
    const size_t depth = input_bytes(kernel, args->depth);
    const int runs = 2 * depth > stride ? 1 : args->rows; // whole rows lie end to end
    for (int run = 0; run < runs; run++)
        core_read(interval_of((const char *)args->input + run * stride,
                              runs > 1 ? depth : args->rows * stride));
    if (args->epilogue == EPILOGUE_ADD)
        access_rows(core_read, args->out, args->out_stride, args->rows, width);
    access_rows(core_write, args->out, args->out_stride, args->rows, width);

    const KernelCall call = {CALL_MATMUL,
                             args->rows,
                             args->panels,
                             args->depth,
                             kernel,
                             .layout = args->layout,
                             .vector_rows = args->vector_rows};
    const size_t bytes = args->panels * layout_panel_bytes(args->layout, args->depth);
    core_stream(interval_of(args->weights, bytes), price(call))->multiply_adds +=
        (double)args->rows * args->panels * PANEL_ROWS * args->depth;
}

void count_pack(const MatmulKernel *kernel, void *packed, const float *row, int columns,
                double part) {
    core_read(floats(row, columns));
    core_write(interval_of(packed, input_bytes(kernel, panel_depth(columns))));
    core_compute(price((KernelCall){CALL_PACK, .width = columns, .kernel = kernel}))->packs += part;
}

static void attend(const AttendArgs *args) {
    int tokens = 0;
    for (int i = 0; i < args->count; i++)
        tokens = MAX(tokens, args->visible[i]);
    const size_t elements = (size_t)args->count * args->head_size;
    core_read(floats(args->queries, elements));
    core_write(floats(args->sums, elements));
    core_write(floats(args->maxima, args->count));
    core_write(floats(args->totals, args->count));

    const KernelCall call = {CALL_ATTEND, args->count, args->head_size,
                             ROUND_UP(tokens, VECTOR_STEP), .kv_type = args->type};
    const Interval page = interval_of(args->keys, 2 * kv_half_bytes(args->type, args->head_size));
    core_stream(page, price(call))->multiply_adds += 2.0 * (double)elements * tokens;
}

static void delta(const DeltaArgs *args, CallKind kind) {
    // Nobody writes the padding between the rows of these two.
    core_read(floats(args->q, args->tokens * args->stride));
    core_read(floats(args->k, args->tokens * args->stride));
    access_rows(core_read, args->v, args->stride, args->tokens, args->value_size);
    access_rows(core_write, args->out, args->out_stride, args->tokens, args->value_size);

    const size_t elements = (size_t)args->key_size * args->value_size;
    const double seconds =
        price((KernelCall){kind, args->tokens, args->value_size, .depth = args->key_size});
    core_update(floats(args->state, elements), seconds)->multiply_adds +=
        3.0 * (double)elements * args->tokens;
}

static void delta_recurrent(const DeltaArgs *args) {
    delta(args, CALL_DELTA_RECURRENT);
}

static void delta_chunked(const DeltaArgs *args) {
    delta(args, CALL_DELTA_CHUNKED);
}

static void conv_silu(const ConvArgs *args) {
    const size_t elements = (size_t)args->tokens * args->channels;
    core_write(floats(args->out, elements));
    const double seconds =
        price((KernelCall){CALL_CONV, args->tokens, args->channels, .depth = args->taps});
    core_compute(seconds)->multiply_adds += (double)elements * args->taps;
}

// out = f(x, other), element by element.
static void map(CallKind kind, float *out, const float *x, const float *other, int count) {
    core_read(floats(x, count));
    core_read(floats(other, count));
    core_write(floats(out, count));
    core_compute(price((KernelCall){kind, .width = count}))->multiply_adds += count;
}

static void rms_norm(float *out, const float *x, const float *weight, float epsilon, int count) {
    (void)epsilon;
    map(CALL_NORM, out, x, weight, count);
}

static void l2_norm(float *x, float scale, float epsilon, int count) {
    (void)scale, (void)epsilon;
    map(CALL_NORM, x, x, x, count);
}

static void gate(float *x, const float *by, int count) {
    map(CALL_GATE, x, x, by, count);
}

static void add_scaled(float *out, const float *x, float scale, int count) {
    (void)scale;
    map(CALL_ADD, out, out, x, count);
}

static void begin_thread(void) {
}

Kernels counting_begin(const Kernels *kernels, WarmTimings *timings) {
    real_kernels = kernels;
    warm_timings = timings;
    Kernels counting = *kernels;
    counting.begin_thread = begin_thread;
    counting.attend = attend;
    counting.delta_recurrent = delta_recurrent;
    counting.delta_chunked = delta_chunked;
    counting.conv_silu = conv_silu;
    counting.rms_norm = rms_norm;
    counting.l2_norm = l2_norm;
    counting.gate_silu = counting.gate_sigmoid = gate;
    counting.add_scaled = add_scaled;
    return counting;
}
