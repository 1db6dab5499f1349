// Matmul of a batch in 16-bit integers, which AVX2 multiplies twice as fast as floats, and with
// less ado than bytes of a full 8 bits.
//
// A chunk of a row, of input or of weights, shares one scale, and its sum is exact in 32 bits. The
// adders would idle beside the multipliers, so half the products are traded for sums (Winograd):
//
//     x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// Each of the last two terms depends on one side only, and is summed once, as its `surplus`.
#include "kernels_avx2/kernels.h"

#include "kernels_simd/epilogue.h"
#include "kernels_simd/panel_reader.h"

enum {
    CHUNK_COLUMNS = CHUNK_BLOCKS * DEPTH_STEP,
    CHUNK_QUADS = CHUNK_COLUMNS / QUAD,
    WORD_ROWS = 4, // in a tile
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
    Bytes pairs[CHUNK_QUADS][2][PANEL_VECTORS];
    Vector scale[PANEL_VECTORS];
    Bytes surplus[PANEL_VECTORS];
    int column, quads;
} WeightWords;

static size_t row_bytes(size_t elements) {
    return CEIL_DIV(elements, CHUNK_COLUMNS) * sizeof(InputWords);
}

static void pack_chunk(InputWords *out, const float *x, int columns) {
    const float scale = sqrtf(dot(x, x, columns) + tiny) / INPUT_NORM;
    const Bytes evens_first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15));
    Bytes surplus = {0};
    for (int i = 0; i < columns; i += 2 * LANES) {
        const Bytes words =
            _mm256_packs_epi32(_mm256_cvtps_epi32(vector_load(x + i) * (1 / scale)),
                               _mm256_cvtps_epi32(vector_load(x + i + LANES) * (1 / scale)));
        const Bytes pairs = _mm256_shuffle_epi8(_mm256_permute4x64_epi64(words, 0xD8), evens_first);
        bytes_store(out->pairs[i / QUAD], pairs);
        surplus = _mm256_add_epi32(surplus, _mm256_madd_epi16(pairs, _mm256_srli_epi64(pairs, 32)));
    }
    memset(out->pairs[columns / QUAD], 0, (panel_depth(columns) - columns) * sizeof(int16_t));
    out->scale = scale; // if that is not finite, no result is
    out->surplus = quads_reduce_sum(surplus);
}

static void pack_row(void *packed, const float *row, int columns) {
    InputWords *out = packed;
    for (int column = 0; column < columns; column += CHUNK_COLUMNS)
        pack_chunk(out++, row + column, MIN(CHUNK_COLUMNS, columns - column));
}

// Weights

INLINE Vector magnitude(Vector x) {
    return _mm256_andnot_ps(vector_of(-0.F), x);
}

// Magnitudes are in the order of their bits, in which NaN comes last.
INLINE Vector larger(Vector a, Vector b) {
    return (Vector)_mm256_max_epi32((Bytes)a, (Bytes)b);
}

INLINE Bytes pair_up(Vector first, Vector second) {
    return _mm256_blend_epi16(_mm256_cvtps_epi32(first),
                              bytes_shift(_mm256_cvtps_epi32(second), 16), 0xAA);
}

INLINE void put_quad(WeightWords *out, int quad, size_t v, Bytes even, Bytes odd, Bytes *surplus) {
    out->pairs[quad][0][v] = even;
    out->pairs[quad][1][v] = odd;
    *surplus = _mm256_add_epi32(*surplus, _mm256_madd_epi16(even, odd));
}

// From 8-bit codes whose offsets are for level - 128. It never leaves the integers.
INLINE void words_from_bytes(const Chunk *chunk, int halves, bool has_offsets, WeightWords *out) {
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        Vector largest = vector_of(tiny);
        for (int b = 0; b < chunk->blocks; b++)
            for (const Affines *group = chunk->groups[b]; group < chunk->groups[b] + halves;
                 group++)
                largest = larger(largest, vector_fma(magnitude(group->scale[v]), vector_of(128),
                                                     magnitude(group->offset[v])));
        const Vector unit = (float)LARGEST_WEIGHT / largest;
        Bytes surplus = {0};
        for (int b = 0; b < chunk->blocks; b++) {
            for (int half = 0; half < halves; half++) {
                const Affines *group = &chunk->groups[b][half];
                const Vector scale = group->scale[v] * unit * 128, shift = group->offset[v] * unit;
                const Bytes factor = pair_up(scale, scale), offset = pair_up(shift, shift);
                UNROLL
                for (int i = 0; i < BLOCK_QUADS / halves; i++) {
                    const int q = half * HALF_BLOCK / QUAD + i;
                    const Bytes centred =
                        read_levels(CODES_8, NULL, chunk->codes[b], q, v) ^ bytes_of(128);
                    Bytes even = _mm256_mulhrs_epi16(_mm256_slli_epi16(centred, 8), factor);
                    Bytes odd = _mm256_mulhrs_epi16(centred & _mm256_set1_epi16(~255), factor);
                    if (has_offsets) {
                        even = _mm256_add_epi16(even, offset);
                        odd = _mm256_add_epi16(odd, offset);
                    }
                    put_quad(out, b * BLOCK_QUADS + q, v, even, odd, &surplus);
                }
            }
        }
        out->scale[v] = largest * (1.F / LARGEST_WEIGHT);
        out->surplus[v] = surplus;
    }
}

// From a chunk of a panel of floats.
INLINE void words_from_floats(FloatType type, const void *floats, WeightWords *out) {
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        Vector largest = vector_of(tiny);
        for (size_t k = 0; k < (size_t)out->quads * QUAD; k += 2)
            largest = larger(largest, larger(magnitude(panel_load(type, floats, k, 0, v)),
                                             magnitude(panel_load(type, floats, k, 1, v))));
        const Vector unit = (float)LARGEST_WEIGHT / largest;
        Bytes surplus = {0};
        for (int q = 0; q < out->quads; q++) {
            Bytes pairs[2];
            for (int odd = 0; odd < 2; odd++)
                pairs[odd] = pair_up(panel_load(type, floats, q * QUAD, odd, v) * unit,
                                     panel_load(type, floats, q * QUAD + 2, odd, v) * unit);
            put_quad(out, q, v, pairs[0], pairs[1], &surplus);
        }
        out->scale[v] = largest * (1.F / LARGEST_WEIGHT);
        out->surplus[v] = surplus;
    }
}

static void words_from_codes(const MatmulArgs *args, Chunk *chunk, WeightWords *out) {
    const Layout *layout = args->layout;
    out->column = chunk->column;
    out->quads = chunk->blocks * BLOCK_QUADS;
    if (layout->codes == CODES_FP8) {
        expand_floats_avx2(layout, chunk, FLOAT_F32, args->expanded);
        words_from_floats(FLOAT_F32, args->expanded, out);
        return;
    }
    ChunkBytes bytes;
    if (layout->codes != CODES_8)
        expand_bytes_avx2(layout, chunk, &bytes);
    if (layout->offset == OFFSET_NONE && layout->zero == 128 && layout_halves(layout) == 1)
        words_from_bytes(chunk, 1, false, out);
    else
        words_from_bytes(chunk, layout_halves(layout), true, out);
}

// Products

INLINE void multiply_quad(const Bytes weights[2][PANEL_VECTORS], const InputWords *input,
                          size_t quad, size_t stride, int rows,
                          Bytes dots[WORD_ROWS][PANEL_VECTORS]) {
    Bytes even[PANEL_VECTORS], odd[PANEL_VECTORS];
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        even[v] = bytes_in_order(weights[0][v]);
        odd[v] = bytes_in_order(weights[1][v]);
    }
    UNROLL
    for (int r = 0; r < rows; r++, input += stride) {
        const Bytes x_even = bytes_of_quad(input->pairs[quad][0]),
                    x_odd = bytes_of_quad(input->pairs[quad][1]);
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            add_quads(&dots[r][v], _mm256_madd_epi16(_mm256_add_epi16(x_even, odd[v]),
                                                     _mm256_add_epi16(x_odd, even[v])));
    }
}

INLINE void multiply_tile(const WeightWords *weights, const InputWords *input, size_t stride,
                          int rows, Lookahead *ahead, RowSums *out) {
    Bytes dots[WORD_ROWS][PANEL_VECTORS] = {0};
    for (size_t block = 0; block < (size_t)weights->quads; block += BLOCK_QUADS) {
        UNROLL
        for (int i = 0; i < BLOCK_QUADS; i++) {
            look_ahead(ahead, 1, INTO_L1);
            if (i < rows) // the next tile's input, from L2
                __builtin_prefetch(input[(rows + i) * stride].pairs[block]);
            multiply_quad(weights->pairs[block + i], input, block + i, stride, rows, dots);
        }
    }

    UNROLL
    for (int r = 0; r < rows; r++, input += stride) {
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            const Quads dot = (Quads)dots[r][v] - (Quads)weights->surplus[v] -
                              (Quads)bytes_of_quad(input->surplus);
            float *sum = &out[r].panel[0][v * LANES];
            vector_store(sum, vector_fma(vector_from_quads((Bytes)dot),
                                         weights->scale[v] * input->scale, vector_load(sum)));
        }
    }
}

static void multiply_chunk(const MatmulArgs *args, const WeightWords *weights, Range batch,
                           Lookahead ahead, RowSums *sums) {
    const size_t stride = row_bytes(args->input_stride) / sizeof(InputWords);
    const InputWords *input = (const InputWords *)args->input + weights->column / CHUNK_COLUMNS;
    for (int row = batch.begin, count; row < batch.end; row += count, sums += count) {
        count = next_rows(batch.end - row, WORD_ROWS);
        WITH_CONSTANT_ROWS(rows, count,
                           if (rows <= WORD_ROWS) multiply_tile(weights, input + row * stride,
                                                                stride, rows, &ahead, sums))
    }
}

// A tile prefetches once for each quad.
static int prefetch_count(const WeightWords *weights, Range batch) {
    return CEIL_DIV(range_size(batch), WORD_ROWS) * weights->quads;
}

static void multiply_bf16(const MatmulArgs *args, const char *panel, Range batch, RowSums *sums) {
    WeightWords weights;
    for (weights.column = 0; weights.column < args->depth; weights.column += CHUNK_COLUMNS) {
        weights.quads = MIN(CHUNK_COLUMNS, args->depth - weights.column) / QUAD;
        words_from_floats(FLOAT_BF16, panel, &weights);
        const size_t bytes = panel_bytes(FLOAT_BF16, weights.quads * QUAD);
        panel += bytes;
        multiply_chunk(args, &weights, batch,
                       lookahead_over(panel, bytes, prefetch_count(&weights, batch)), sums);
    }
}

static void multiply_codes(const MatmulArgs *args, const char *panel, Range batch, RowSums *sums) {
    WeightWords weights;
    PanelReader reader;
    for (reader_start(&reader, args, panel, 128); read_chunk_avx2(&reader);) {
        words_from_codes(args, &reader.chunk, &weights);
        multiply_chunk(args, &weights, batch,
                       lookahead_after(&reader.chunk, prefetch_count(&weights, batch)), sums);
    }
}

static void multiply(const MatmulArgs *args) {
    const size_t bytes = layout_panel_bytes(args->layout, args->depth);
    RowSums sums[BATCH_ROWS];
    for (int panel = 0; panel < args->panels; panel++) {
        for (int row = 0; row < args->rows; row += BATCH_ROWS) {
            const Range batch = {row, MIN(row + BATCH_ROWS, args->rows)};
            clear_sums(sums, range_size(batch));
            (args->layout->codes == CODES_NONE ? multiply_bf16 : multiply_codes)(
                args, (const char *)args->weights + panel * bytes, batch, sums);
            finish_tile(args, sums, row, range_size(batch), panel, 1);
        }
    }
}

const MatmulKernel matmul_int16_avx2 = {
    .pack_row = pack_row,
    .multiply = multiply,
    .row_bytes = row_bytes,
    .block_bytes = 600 << 10,
    .free_rows = 4,
};
