// Matmul of a few rows of int8 input by ggml's types of 256 columns. With so few bits, a block's
// scales cost as much as its codes, and arithmetic can set the pace. So each type has a kernel that
// knows all of its layout, and keeps its sums in registers.
#include "kernels_simd/look_up.h"
#include "kernels_simd/scales.h"
#include "kernels_simd/streams.h"

// What a kernel is compiled for.
typedef struct {
    Codes codes;
    bool has_table;
    int top, group;
    ScaleType scale;
    OffsetKind offset;
} SpanType;

// Turns of a span are too long for the CPU to follow by itself.
static int prefetch_bytes(const MatmulArgs *args) {
    return args->prefetch_bytes > 0 ? args->prefetch_bytes : ONE_STREAM_PREFETCH;
}

INLINE size_t group_bytes(SpanType type) {
    return panel_scale_bytes(type.scale) + (type.offset == OFFSET_NONE ? 0 : PANEL_ROWS);
}

// `scales` are the group's, and `block` has the codes as read_levels takes them.
INLINE void add_group(SpanType type, const Bytes *table, const ScaleCursor *cursor,
                      const char *scales, const char *block, int half, const InputBlock *input,
                      size_t stride, int rows, Vector sums[FEW_DOT_ROWS][PANEL_VECTORS]) {
    const Codes codes = codes_are_indices(type.codes) ? CODES_4 : type.codes;
    const int quads = type.group / QUAD;
    Affines group;
    read_group(cursor, scales, type.scale, type.offset, &group);
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        Dot dots[FEW_DOT_ROWS] = {0};
        UNROLL
        for (int i = 0; i < quads; i++) {
            const int q = half * quads + i;
            const Bytes levels = read_levels(codes, type.has_table ? table : NULL, block, q, v);
            UNROLL
            for (int r = 0; r < rows; r++) {
                int32_t quad;
                memcpy(&quad, input[r * stride].codes + q * QUAD, sizeof quad);
                dot_add(&dots[r], levels, bytes_of_quad(quad), unbiased_run(type.top), i, quads);
            }
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            const InputBlock *x = &input[r * stride];
            const float total = x->sums[type.group == HALF_BLOCK ? half : 2];
            sums[r][v] =
                in_order(type.offset == OFFSET_NONE
                             ? add_shifted_dot(sums[r][v], dots[r].sum, &group, v, x->scale,
                                               cursor->shift * total)
                             : add_offset_dot(sums[r][v], dots[r].sum, &group, v, x->scale, total));
        }
    }
}

// Adds the stream's next span to its sums.
INLINE void multiply_span(const MatmulArgs *args, SpanType type, int rows, Stream *stream) {
    const Layout *layout = args->layout;
    const Bytes table = type.has_table ? bytes_table(layout->levels) : bytes_of(0);
    const int halves = DEPTH_STEP / type.group, ahead = prefetch_bytes(args);
    const size_t stride = args->input_stride / DEPTH_STEP;
    ScaleCursor *cursor = &stream->cursor;
    const InputBlock *input = (const InputBlock *)args->input + cursor->column / DEPTH_STEP;
    const InputBlock *end = input + MIN(layout->span, args->depth - cursor->column) / DEPTH_STEP;
    const size_t step = halves * group_bytes(type) + block_code_bytes(type.codes);

    const char *at = read_outer(cursor, cursor->at, type.scale, type.offset);
    const ScaleCursor span = *cursor; // a copy, which stays in registers
    Vector sums[FEW_DOT_ROWS][PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            sums[r][v] = vector_load(&stream->sums[r].panel[0][v * LANES]);
    for (; input < end; input++) {
        const char *block = at + halves * group_bytes(type);
        UNROLL
        for (size_t line = 0; line < step; line += CACHE_LINE)
            __builtin_prefetch(at + ahead + line);
        NibbleBlock nibbles;
        const char *codes =
            codes_are_indices(type.codes) ? look_up_block(type.codes, block, &nibbles) : block;
        UNROLL
        for (int half = 0; half < halves; half++)
            add_group(type, &table, &span, at + half * group_bytes(type), codes, half, input,
                      stride, rows, sums);
        at += step;
    }
    cursor->at = at;
    cursor->column += layout->span;

    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            vector_store(&stream->sums[r].panel[0][v * LANES], sums[r][v]);
}

INLINE void multiply_panels(const MatmulArgs *args, SpanType type, int rows, Stream *streams,
                            int count) {
    while (streams->cursor.column < args->depth)
        for (int s = 0; s < count; s++)
            multiply_span(args, type, rows, &streams[s]);
}

// Each is named after a type that has its layout.
// clang-format off
#define SPAN_TYPES(X)                                                                              \
    X(q6_k,    CODES_6,       false, 63,  16, SCALE_INT8, OFFSET_NONE)                             \
    X(q5_k,    CODES_5,       false, 31,  32, SCALE_INT8, OFFSET_ADDED)                            \
    X(q4_k,    CODES_4,       false, 15,  32, SCALE_INT8, OFFSET_ADDED)                            \
    X(q3_k,    CODES_3,       false, 7,   16, SCALE_INT8, OFFSET_NONE)                             \
    X(q2_k,    CODES_2,       false, 3,   16, SCALE_INT8, OFFSET_ADDED)                            \
    X(iq4_xs,  CODES_4,       true,  255, 32, SCALE_INT8, OFFSET_NONE)                             \
    X(iq3_s,   CODES_4,       true,  31,  32, SCALE_ODD,  OFFSET_NONE)                             \
    X(iq3_xxs, CODES_IQ3_XXS, true,  63,  32, SCALE_ODD,  OFFSET_NONE)                             \
    X(iq2_s,   CODES_IQ2_S,   true,  127, 16, SCALE_ODD,  OFFSET_NONE)                             \
    X(iq2_xs,  CODES_IQ2_XS,  true,  127, 16, SCALE_ODD,  OFFSET_NONE)                             \
    X(iq2_xxs, CODES_IQ2_XXS, true,  127, 32, SCALE_ODD,  OFFSET_NONE)                             \
    X(iq1_m,   CODES_3,       true,  31,  16, SCALE_ODD,  OFFSET_NONE)                             \
    X(iq1_s,   CODES_2,       true,  31,  32, SCALE_ODD,  OFFSET_ZERO_POINT)                       \
    X(tq2_0,   CODES_2,       false, 3,   32, SCALE_ODD,  OFFSET_NONE)
// clang-format on

#define DEFINE_KERNEL(name, ...)                                                                   \
    static void multiply_##name(const MatmulArgs *args, Range tile, Stream *streams, int count) {  \
        const SpanType type = {__VA_ARGS__};                                                       \
        WITH_CONSTANT_ROWS(rows, range_size(tile),                                                 \
                           if (rows <= FEW_DOT_ROWS)                                               \
                               multiply_panels(args, type, rows, streams, count))                  \
    }
SPAN_TYPES(DEFINE_KERNEL)

typedef struct {
    SpanType type;
    StreamsKernel *multiply; // its tile is all the rows
} SpanKernel;

#define LIST_KERNEL(name, ...) {{__VA_ARGS__}, multiply_##name},
static const SpanKernel span_kernels[] = {SPAN_TYPES(LIST_KERNEL)};

static const SpanKernel *find_kernel(const Layout *layout) {
    for (const SpanKernel *k = span_kernels; k < span_kernels + COUNT_OF(span_kernels); k++)
        if (k->type.codes == layout->codes && k->type.scale == layout->scale &&
            k->type.group == layout->group && k->type.offset == layout->offset &&
            k->type.has_table == (layout->levels != NULL) && k->type.top >= layout->top &&
            (layout->offset != OFFSET_ADDED || layout->zero == 0))
            return k;
    return NULL;
}

bool TIERED(matmul_int8_spans)(const MatmulArgs *args) {
    const SpanKernel *kernel = args->layout->span > 0 ? find_kernel(args->layout) : NULL;
    const int streams = stream_count(prefetch_bytes(args));
    // Where a core needs several streams, longer codes wait for memory, and need shorter turns.
    if (!kernel ||
        (streams > 1 && kernel->type.codes >= CODES_4 && kernel->type.scale != SCALE_ODD))
        return false;
    multiply_streams(args, kernel->multiply, FEW_DOT_ROWS, streams,
                     dot_bias(unbiased_run(kernel->type.top)));
    return true;
}
