// The contract of every kernel, and the table that holds one tier's set of them.
//
// A kernel never allocates, logs or starts a thread. Widths are multiples of VECTOR_STEP unless a
// comment says otherwise. Strides count elements, and no pointer needs more than its type's
// alignment.
//
// Kernels are batch-invariant: the bits of a row's, a query's or a token's result do not depend on
// the others in the call. The exceptions are the chunked delta rule, and the switch at
// `vector_rows`.
#pragma once

#include <stdbool.h>

#include "engine/kernel/input_block.h"
#include "engine/kernel/kv_page.h"
#include "engine/types/limits.h"

enum {
    VECTOR_STEP = 16,
    INPUT_ROW_STEP = 16, // a matmul may read, and ignore, input rows up to a multiple of this
    PACK_COLUMNS = 256,  // pack_row and a matmul may take a row in pieces of so many
    MAX_QUERIES = 64,    // in one call of `attend`
    DELTA_CHUNK = 32,    // tokens in one call of a delta kernel
    ONE_STREAM_PREFETCH = 4096,
};

// What a matmul does with its sums.
typedef enum {
    EPILOGUE_STORE,
    EPILOGUE_ADD,
    EPILOGUE_SWIGLU, // a panel is 8 rows of gate, then 8 of up, and stores 8 of silu(gate) * up
} Epilogue;

// out = input * weights^T
typedef struct {
    float *out;          // [rows][panels * 16], or half as wide under EPILOGUE_SWIGLU
    const void *input;   // [rows][depth] of the kernel's input type, made by its pack_row
    const void *weights; // consecutive panels
    size_t out_stride, input_stride;
    int rows, panels, depth;
    Epilogue epilogue;
    int vector_rows, prefetch_bytes; // the MatmulKernel's; any values give a right result

    // Only for weights in codes.
    const Layout *layout;
    void *expanded; // expanded_bytes(depth) for the kernel to use
} MatmulArgs;

static inline size_t expanded_bytes(int depth) {
    return panel_bytes(FLOAT_F32, depth);
}

// Where the outputs of a panel start in a row.
static inline size_t panel_out_column(Epilogue epilogue, int panel) {
    return (size_t)panel * (epilogue == EPILOGUE_SWIGLU ? HALF_PANEL : PANEL_ROWS);
}

typedef struct {
    // Converts a row to `input_type`, and pads it with zeros to panel_depth(columns).
    void (*pack_row)(void *packed, const float *row, int columns);
    void (*multiply)(const MatmulArgs *args);
    FloatType input_type;
    // If not NULL, the input is no floats, and a row takes this room.
    size_t (*row_bytes)(size_t elements);
    size_t block_bytes; // how much input one call should take, so that it stays in L2
    int free_rows;      // whose arithmetic takes as long as reading the weights in BF16 would
    bool has_tiles;
    int vector_rows; // up to this many rows, a kernel on AMX's tiles uses vectors instead
    // How far ahead a few rows of integers fetch their weights; 0 leaves it to the kernel. From
    // ONE_STREAM_PREFETCH on, they read them as one stream, and below that as up to four.
    int prefetch_bytes;
} MatmulKernel;

// Of one row of input. `elements` is a multiple of DEPTH_STEP.
static inline size_t input_bytes(const MatmulKernel *kernel, size_t elements) {
    return kernel->row_bytes ? kernel->row_bytes(elements)
                             : elements * float_size(kernel->input_type);
}

// Folds one page of one KV head into the running softmax of some queries. Before the first page,
// `sums` and `totals` are 0 and `maxima` are NO_SCORE. After the last, the result is sums / totals.
typedef struct {
    const float *queries;   // [count][head_size], already scaled
    const int *visible;     // [count]: how many of the page's tokens each sees, maybe 0
    const void *keys;       // see kv_page.h; unseen tokens may hold anything
    const void *values;     // tokens that none sees may hold anything
    float *sums;            // [count][head_size]
    float *maxima, *totals; // [count]
    KvType type;
    int count, head_size;
    const void *next_keys; // of the page that the caller will pass next, to prefetch; or NULL
} AttendArgs;

#define NO_SCORE (-0x1p127F) // finite, so that NO_SCORE - NO_SCORE is no NaN

// The gated delta rule for one head. For each token in turn:
//
//     u = beta * (v - decay * S^T k);   S = decay * S + k u^T;   out = S^T q
typedef struct {
    float *state;              // S: [key_size][value_size]
    const float *q, *k, *v;    // [tokens][key_size or value_size], with one stride
    const float *decay, *beta; // [tokens]
    float *out;                // [tokens][value_size]
    size_t stride, out_stride;
    int tokens, key_size, value_size;
    const void *next; // memory that the caller will need next, to prefetch
    size_t next_bytes;
} DeltaArgs;

// out[t] = silu(sum over i of weights[i] * in[t + i])
typedef struct {
    float *out;           // [tokens][channels]
    const float *in;      // [taps - 1 + tokens][channels]
    const float *weights; // [taps][channels]
    int tokens, channels, taps;
} ConvArgs;

typedef struct {
    // Sets up the calling thread's registers. Call it before any other kernel, and again after
    // foreign code that may have changed them.
    void (*begin_thread)(void);

    MatmulKernel matmul_exact[FLOAT_TYPE_COUNT]; // by type of weights; the input stays FP32
    MatmulKernel matmul_bf16; // the fastest for BF16 weights; it may round its input to BF16
    MatmulKernel matmul_f16;  // for a batch, in a tier without matmul_int16; it rounds only input

    MatmulKernel codes_exact; // for any codes; the input stays FP32
    MatmulKernel codes_int8;  // for integer codes; the input is InputBlocks
    MatmulKernel codes_int16; // for 8-bit codes; the input is WideBlocks

    // For a batch. The first takes any codes, and rounds them, once decoded, to BF16. The second
    // takes BF16 and F16 too, and rounds both sides to at most 15 bits. A tier may lack it.
    MatmulKernel codes_bf16, matmul_int16;
    int top_int8_level; // codes with a level above this are slow in codes_int8

    // Up to so many rows, a batch's kernel is the slower.
    int most_int8_rows, most_fp8_rows; // than codes_int8, and than the exact ones for FP8 and F16
    int most_byte_rows;                // than codes_int16, or codes_int8 for such levels
    int most_float_rows;               // for floats and FP8, where that kernel is matmul_int16

    void (*attend)(const AttendArgs *args);
    void (*delta_recurrent)(const DeltaArgs *args);
    void (*delta_chunked)(const DeltaArgs *args); // the same result, faster for many tokens
    void (*conv_silu)(const ConvArgs *args);

    // Faster forms of `attend` and `delta_chunked`, or NULL. They split each FP32 factor into two
    // of BF16, which keeps 16 of its 24 bits. They take no KV_F32.
    void (*attend_split)(const AttendArgs *args);
    void (*delta_split)(const DeltaArgs *args);

    // out = weight * x / sqrt(mean(x^2) + epsilon). `out` may be `x`.
    void (*rms_norm)(float *out, const float *x, const float *weight, float epsilon, int count);
    // x *= scale / sqrt(sum(x^2) + epsilon)
    void (*l2_norm)(float *x, float scale, float epsilon, int count);
    // x *= silu(gate), and x *= sigmoid(gate)
    void (*gate_silu)(float *x, const float *gate, int count);
    void (*gate_sigmoid)(float *x, const float *gate, int count);
    // out += scale * x
    void (*add_scaled)(float *out, const float *x, float scale, int count);

    // The two halves of a softmax, for any count above 0.
    // The largest of x, or NaN if any is NaN.
    float (*maximum)(const float *x, int count);
    // out = exp((x - shift) * scale), where that exponent is at most 0. Returns the sum.
    float (*exp_sum)(float *out, const float *x, float shift, float scale, int count);
} Kernels;

// For any dtype but float32.
static inline void kernels_prefer_splits(Kernels *kernels) {
    if (kernels->attend_split)
        kernels->attend = kernels->attend_split;
    if (kernels->delta_split)
        kernels->delta_chunked = kernels->delta_split;
}

// Leaves one kernel for each job, whatever the size of the batch.
static inline void kernels_make_invariant(Kernels *kernels) {
    kernels->most_int8_rows = kernels->most_fp8_rows = INT32_MAX;
    kernels->most_byte_rows = kernels->most_float_rows = INT32_MAX;
    kernels->matmul_bf16.vector_rows = 0;
    kernels->codes_int8.vector_rows = INT32_MAX; // VNNI is as fast as tiles that cannot accumulate
    kernels->codes_int8.has_tiles = false;
    kernels->delta_chunked = kernels->delta_recurrent;
}

// Each overwrites what its tier does better, in a table that the tiers below have filled.
void kernels_init_reference(Kernels *kernels);
void kernels_init_avx2(Kernels *kernels);
void kernels_init_avx512(Kernels *kernels);
void kernels_init_amx(Kernels *kernels);
