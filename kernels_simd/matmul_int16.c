// Matmul of a batch in 16-bit integers. They multiply at least as fast as floats of any type, and
// lose less than BF16 does.
//
// A chunk of a row, of input or of weights, shares one scale, and its sum is exact in 32 bits. The
// adders would idle beside the multipliers, so up to half the products are traded for sums
// (Winograd):
//
//     x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// Each of the last two terms depends on one side only, and is summed once, as its `surplus`.
#include "kernels_simd/epilogue.h"
#include "kernels_simd/words.h"

enum {
    CHUNK_COLUMNS = CHUNK_BLOCKS * DEPTH_STEP,
    CHUNK_QUADS = CHUNK_COLUMNS / QUAD,
    TILE_VECTORS = 2, // across a tile
    TILE_PANELS = TILE_VECTORS / PANEL_VECTORS,
    BATCH_ROWS = 256,

    // So x + w fits in 16 bits, and by Cauchy and Schwarz a chunk's sum in 32.
    INPUT_NORM = 16000,
    LARGEST_WEIGHT = 8000,
};

static const float tiny = 0x1p-100F; // keeps a row of zeros from dividing by zero

// Both sides hold a quad as two pairs: its even columns, and its odd ones.
typedef struct {
    int32_t pairs[CHUNK_QUADS][2];
    float scale;
    int32_t surplus;
} InputWords;

typedef struct {
    Words pairs[CHUNK_QUADS][2][TILE_VECTORS];
    Vector scale[TILE_VECTORS];
    Bytes surplus[TILE_VECTORS];
    int column, quads;
} WeightWords;

static size_t row_bytes(size_t elements) {
    return CEIL_DIV(elements, CHUNK_COLUMNS) * sizeof(InputWords);
}

static void pack_chunk(InputWords *out, const float *x, int columns) {
    const float scale = sqrtf(dot(x, x, columns) + tiny) / INPUT_NORM;
    __m256i surplus = {0};
    for (int i = 0; i < columns; i += VECTOR_STEP) {
        const __m256i pairs = words_evens_first(words_of_columns(x + i, 1 / scale));
        _mm256_storeu_si256((__m256i *)out->pairs[i / QUAD], pairs);
        surplus = _mm256_add_epi32(surplus, _mm256_madd_epi16(pairs, _mm256_srli_epi64(pairs, 32)));
    }
    memset(out->pairs[columns / QUAD], 0, (panel_depth(columns) - columns) * sizeof(int16_t));
    out->scale = scale; // if that is not finite, no result is
    out->surplus = sum_of_eight(surplus);
}

static void pack_row(void *packed, const float *row, int columns) {
    InputWords *out = packed;
    for (int column = 0; column < columns; column += CHUNK_COLUMNS)
        pack_chunk(out++, row + column, MIN(CHUNK_COLUMNS, columns - column));
}

// Weights. Each function fills a panel's vectors of the tile, from vector `first` on.

INLINE Vector magnitude(Vector x) {
    return (Vector)((Quads)x & INT32_MAX);
}

INLINE void put_quad(WeightWords *out, int quad, size_t v, Words even, Words odd, Bytes *surplus) {
    out->pairs[quad][0][v] = even;
    out->pairs[quad][1][v] = odd;
    words_dot_add(surplus, even, odd);
}

// From 8-bit codes whose offsets are for level - 128. It never leaves the integers.
INLINE void words_from_bytes(const Chunk *chunk, int halves, bool has_offsets, WeightWords *out,
                             size_t first) {
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        Vector largest = vector_of(tiny);
        for (int b = 0; b < chunk->blocks; b++)
            for (const Affines *group = chunk->groups[b]; group < chunk->groups[b] + halves;
                 group++)
                largest =
                    vector_larger(largest, vector_fma(magnitude(group->scale[v]), vector_of(128),
                                                      magnitude(group->offset[v])));
        const Vector unit = (float)LARGEST_WEIGHT / largest;
        Bytes surplus[2] = {0}; // apart, so that the sums do not wait for one another
        for (int b = 0; b < chunk->blocks; b++) {
            for (int half = 0; half < halves; half++) {
                const Affines *group = &chunk->groups[b][half];
                const Vector scale = group->scale[v] * unit * 128, shift = group->offset[v] * unit;
                const Words factor = words_pair_up(scale, scale),
                            offset = words_pair_up(shift, shift);
                UNROLL
                for (int i = 0; i < BLOCK_QUADS / halves; i++) {
                    const int q = half * HALF_BLOCK / QUAD + i;
                    const Bytes centred =
                        read_levels(CODES_8, NULL, chunk->codes[b], q, v) ^ bytes_of(128);
                    Words even = words_scale((Words)((UnsignedWords)centred << 8), factor);
                    Words odd = words_scale((Words)centred & ~255, factor);
                    if (has_offsets) {
                        even = words_add(even, offset);
                        odd = words_add(odd, offset);
                    }
                    put_quad(out, b * BLOCK_QUADS + q, first + v, even, odd, &surplus[i % 2]);
                }
            }
        }
        out->scale[first + v] = largest * (1.F / LARGEST_WEIGHT);
        out->surplus[first + v] = (Bytes)((Quads)surplus[0] + (Quads)surplus[1]);
    }
}

// From a chunk of a panel of floats.
INLINE void words_from_floats(FloatType type, const void *floats, WeightWords *out, size_t first) {
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        Vector largest = vector_of(tiny);
        for (size_t k = 0; k < (size_t)out->quads * QUAD; k += 2)
            largest =
                vector_larger(largest, vector_larger(magnitude(panel_load(type, floats, k, 0, v)),
                                                     magnitude(panel_load(type, floats, k, 1, v))));
        const Vector unit = (float)LARGEST_WEIGHT / largest;
        Bytes surplus = {0};
        for (int q = 0; q < out->quads; q++) {
            Words pairs[2];
            for (int odd = 0; odd < 2; odd++)
                pairs[odd] = words_pair_up(panel_load(type, floats, q * QUAD, odd, v) * unit,
                                           panel_load(type, floats, q * QUAD + 2, odd, v) * unit);
            put_quad(out, q, first + v, pairs[0], pairs[1], &surplus);
        }
        out->scale[first + v] = largest * (1.F / LARGEST_WEIGHT);
        out->surplus[first + v] = surplus;
    }
}

static void words_from_codes(const MatmulArgs *args, Chunk *chunk, WeightWords *out, size_t first) {
    const Layout *layout = args->layout;
    if (layout->codes == CODES_FP8) {
        TIERED(expand_floats)(layout, chunk, FLOAT_F32, args->expanded);
        words_from_floats(FLOAT_F32, args->expanded, out, first);
        return;
    }
    ChunkBytes bytes;
    if (layout->codes != CODES_8)
        TIERED(expand_bytes)(layout, chunk, &bytes);
    if (layout->offset == OFFSET_NONE && layout->zero == 128 && layout_halves(layout) == 1)
        words_from_bytes(chunk, 1, false, out, first);
    else
        words_from_bytes(chunk, layout_halves(layout), true, out, first);
}

// Products

// Of Zen's four units two multiply. Where a product takes no adder, this mix keeps all four busy.
static bool is_plain_row(int row) {
    return HAS_FUSED_DOT && row % 3 == 1;
}

INLINE void multiply_quad(const Words weights[2][TILE_VECTORS], const InputWords *input,
                          size_t quad, size_t stride, int rows,
                          Bytes dots[WORD_ROWS][TILE_VECTORS]) {
    Words even[TILE_VECTORS], odd[TILE_VECTORS];
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        even[v] = (Words)bytes_in_order((Bytes)weights[0][v]);
        odd[v] = (Words)bytes_in_order((Bytes)weights[1][v]);
    }
    UNROLL
    for (int r = 0; r < rows; r++, input += stride) {
        const Words x_even = (Words)bytes_of_quad(input->pairs[quad][0]),
                    x_odd = (Words)bytes_of_quad(input->pairs[quad][1]);
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            if (is_plain_row(r)) {
                words_dot_add(&dots[r][v], x_even, even[v]);
                words_dot_add(&dots[r][v], x_odd, odd[v]);
            } else {
                words_dot_add(&dots[r][v], words_add(x_even, odd[v]), words_add(x_odd, even[v]));
            }
        }
    }
}

INLINE void multiply_tile(const WeightWords *weights, const InputWords *input, size_t stride,
                          int rows, Lookahead ahead[TILE_PANELS], RowSums *out) {
    Bytes dots[WORD_ROWS][TILE_VECTORS] = {0};
    for (size_t quad = 0; quad < (size_t)weights->quads; quad += WORD_QUADS) {
        UNROLL
        for (int i = 0; i < WORD_QUADS; i++) {
            look_ahead(&ahead[i % TILE_PANELS], 1, INTO_L1);
            if (WORD_QUADS * QUAD == DEPTH_STEP && i < rows) // a line of the next tile's input
                __builtin_prefetch(input[(rows + i) * stride].pairs[quad]);
            multiply_quad(weights->pairs[quad + i], input, quad + i, stride, rows, dots);
        }
    }

    UNROLL
    for (int r = 0; r < rows; r++, input += stride) {
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            Quads dot = (Quads)dots[r][v];
            if (!is_plain_row(r))
                dot -= (Quads)weights->surplus[v] + (Quads)bytes_of_quad(input->surplus);
            float *sum = &out[r].panel[v / PANEL_VECTORS][v % PANEL_VECTORS * LANES];
            vector_store(sum,
                         vector_fma(vector_from_quads((Bytes)dot), weights->scale[v] * input->scale,
                                    weights->column > 0 ? vector_load(sum) : vector_of(0)));
        }
    }
}

static void multiply_chunk(const MatmulArgs *args, const WeightWords *weights, Range batch,
                           const Lookahead next[TILE_PANELS], RowSums *sums) {
    const size_t stride = row_bytes(args->input_stride) / sizeof(InputWords);
    const InputWords *input = (const InputWords *)args->input + weights->column / CHUNK_COLUMNS;
    Lookahead ahead[TILE_PANELS]; // a copy, which stays in registers
    memcpy(ahead, next, sizeof ahead);
    for (int row = batch.begin, count; row < batch.end; row += count, sums += count) {
        count = next_rows(batch.end - row, WORD_ROWS);
        WITH_CONSTANT_ROWS(rows, count,
                           if (rows <= WORD_ROWS) multiply_tile(weights, input + row * stride,
                                                                stride, rows, ahead, sums))
    }
}

// Takes some rows through `count` neighbouring panels. A tile that has room for one more repeats
// the last. Meanwhile it fetches the next chunks, which at the end are those of the next panels.
static void multiply_panels(const MatmulArgs *args, int panel, int count, Range batch,
                            RowSums *sums) {
    const bool are_floats = args->layout->codes == CODES_NONE;
    const size_t bytes = layout_panel_bytes(args->layout, args->depth);
    const char *panels[TILE_PANELS];
    PanelReader readers[TILE_PANELS];
    for (int p = 0; p < TILE_PANELS; p++) {
        panels[p] = (const char *)args->weights + (panel + MIN(p, count - 1)) * bytes;
        reader_start(&readers[p], args, panels[p], 128);
    }

    WeightWords weights;
    for (weights.column = 0; weights.column < args->depth; weights.column += CHUNK_COLUMNS) {
        weights.quads = MIN(CHUNK_COLUMNS, args->depth - weights.column) / QUAD;
        const bool is_last = weights.column + CHUNK_COLUMNS >= args->depth;
        const int prefetches = CEIL_DIV(range_size(batch), WORD_ROWS) * weights.quads / TILE_PANELS;
        Lookahead ahead[TILE_PANELS];
        for (size_t p = 0; p < TILE_PANELS; p++) {
            Chunk *chunk = &readers[p].chunk;
            if (are_floats) { // of 16 bits
                chunk->begin = panels[p] + panel_bytes(FLOAT_BF16, weights.column);
                chunk->end = chunk->begin + panel_bytes(FLOAT_BF16, weights.quads * QUAD);
                if (args->layout->type == FLOAT_F16)
                    words_from_floats(FLOAT_F16, chunk->begin, &weights, p * PANEL_VECTORS);
                else
                    words_from_floats(FLOAT_BF16, chunk->begin, &weights, p * PANEL_VECTORS);
            } else {
                TIERED(read_chunk)(&readers[p]);
                words_from_codes(args, chunk, &weights, p * PANEL_VECTORS);
            }
            ahead[p] = lookahead_over(is_last ? panels[p] + TILE_PANELS * bytes : chunk->end,
                                      chunk->end - chunk->begin + CACHE_LINE, prefetches);
        }
        multiply_chunk(args, &weights, batch, ahead, sums);
    }
}

static void multiply(const MatmulArgs *args) {
    RowSums sums[BATCH_ROWS];
    for (int panel = 0; panel < args->panels; panel += TILE_PANELS) {
        const int count = MIN(TILE_PANELS, args->panels - panel);
        for (int row = 0; row < args->rows; row += BATCH_ROWS) {
            const Range batch = {row, MIN(row + BATCH_ROWS, args->rows)};
            multiply_panels(args, panel, count, batch, sums);
            finish_tile(args, sums, row, range_size(batch), panel, count);
        }
    }
}

ANY_CPU void TIERED(matmul_int16_init)(Kernels *kernels) {
    kernels->matmul_int16 = (MatmulKernel){
        .pack_row = pack_row,
        .multiply = multiply,
        .row_bytes = row_bytes,
        .block_bytes = 600 << 10,
        .free_rows = WORD_ROWS,
    };
}
