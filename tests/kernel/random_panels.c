#include "tests/kernel/random_panels.h"

#include <stdlib.h>

#include "engine/base/memory.h"

static const uint8_t to_24[16] = {24, 1, 3, 5, 6, 8, 9, 11, 12, 13, 15, 17, 18, 20, 22, 0};
static const uint8_t to_63[16] = {0, 5, 9, 13, 17, 21, 25, 29, 33, 37, 41, 45, 50, 54, 59, 63};
static const uint8_t to_255[16] = {0,   20,  41,  60,  77,  95,  110, 127,
                                   128, 140, 160, 180, 200, 220, 240, 255};
static const uint8_t to_127[16] = {127, 0,  9,  20, 64, 33,  41,  50,
                                   58,  70, 77, 86, 95, 104, 111, 120};
static const uint8_t four_to_24[16] = {7, 24, 0, 13};
static const uint8_t three_bits_to_24[16] = {7, 24, 0, 13, 2, 19, 10, 5};

#define ODD(columns, span_columns, by)                                                             \
    .scale = SCALE_ODD, .group = (columns), .span = (span_columns), .divisor = (by)

// clang-format off
const Layout sample_layouts[] = {
    {CODES_FP8, .scale = SCALE_BF16, .group = 128},
    {CODES_FP8, .scale = SCALE_F32,  .group = WHOLE_ROW},
    {CODES_FP8, .scale = SCALE_F16,  .group = 16},
    {CODES_8, .top = 255, .scale = SCALE_F16,  .group = 32, .zero = 128},
    {CODES_8, .top = 255, .scale = SCALE_BF16, .group = WHOLE_ROW, .offset = OFFSET_ZERO_POINT},
    {CODES_8, .top = 255, .scale = SCALE_F32,  .group = 16, .offset = OFFSET_ADDED},
    {CODES_6, .top = 63,  .scale = SCALE_INT8, .group = 16, .span = 256, .zero = 32},
    {CODES_6, .top = 63,  .scale = SCALE_F32,  .group = 96, .offset = OFFSET_ADDED},
    {CODES_5, .top = 31,  .scale = SCALE_INT8, .group = 32, .span = 128, .offset = OFFSET_ADDED},
    {CODES_5, .top = 31,  .scale = SCALE_F16,  .group = 16, .zero = 16},
    {CODES_4, .top = 15,  .scale = SCALE_F16,  .group = 32, .zero = 8},
    {CODES_4, .top = 15,  .scale = SCALE_BF16, .group = 128, .offset = OFFSET_ZERO_POINT},
    {CODES_4, .top = 15,  .scale = SCALE_INT8, .group = 16, .span = 32, .offset = OFFSET_ADDED},
    {CODES_4, .top = 24,  .scale = SCALE_E4M3, .group = 16, .span = WHOLE_ROW, .zero = 12,
     .levels = to_24},
    {CODES_4, .top = 24,  .scale = SCALE_E8M0, .group = 32, .span = WHOLE_ROW, .zero = 12,
     .levels = to_24},
    {CODES_4, .top = 63,  .scale = SCALE_BF16, .group = 32, .zero = 33,
     .levels = to_63},
    {CODES_4, .top = 255, .scale = SCALE_INT8, .group = 32, .span = 256, .zero = 128,
     .levels = to_255},

    // Those that have kernels in matmul_spans.c, and are not above
    {CODES_4, .top = 15,  .scale = SCALE_INT8, .group = 32, .span = 256, .offset = OFFSET_ADDED},
    {CODES_3, .top = 7,   .scale = SCALE_INT8, .group = 16, .span = 256, .zero = 4},
    {CODES_2, .top = 3,   .scale = SCALE_INT8, .group = 16, .span = 128, .offset = OFFSET_ADDED},
    {CODES_2, .top = 3,   ODD(32, 64, 1), .zero = 1},
    {CODES_2, .top = 24,  ODD(32, 256, 8), .offset = OFFSET_ZERO_POINT, .levels = four_to_24},
    {CODES_3, .top = 24,  ODD(16, 256, 8), .zero = 9, .levels = three_bits_to_24},
    {CODES_4, .top = 24,  ODD(32, 256, 1), .zero = 15, .levels = to_24},
    {CODES_IQ3_XXS, .top = 63,  ODD(32, 256, 2), .zero = 31, .levels = to_63},
    {CODES_IQ2_S,   .top = 127, ODD(16, 256, 8), .zero = 43, .levels = to_127},
    {CODES_IQ2_XS,  .top = 127, ODD(16, 32, 8),  .zero = 43, .levels = to_127},
    {CODES_IQ2_XXS, .top = 127, ODD(32, 128, 8), .zero = 43, .levels = to_127},

    // What cuts and joins make of them
    {CODES_3,       .top = 7,   .scale = SCALE_F32, .group = 16, .offset = OFFSET_ADDED},
    {CODES_IQ2_XS,  .top = 127, .scale = SCALE_F32, .group = 16, .offset = OFFSET_ADDED,
     .levels = to_127},
    {CODES_4,       .top = 127, ODD(16, 256, 8), .zero = 43, .levels = to_127},
};
// clang-format on

// A number, and its bits.
typedef struct {
    double value;
    uint32_t bits;
} Number;

// Of either sign, from 2^exponent up to twice that, with a fraction that every type holds.
static Number random_float(FloatType type, int exponent, Random *random) {
    const uint32_t sign = random_below(random, 2), fraction = random_below(random, 128);
    const uint32_t bf16 = sign << 15 | (exponent + 127) << 7 | fraction;
    return (Number){ldexp((sign ? -1 : 1) * (1 + fraction / 128.0), exponent),
                    type == FLOAT_F16    ? sign << 15 | (exponent + 15) << 10 | fraction << 3
                    : type == FLOAT_BF16 ? bf16
                                         : bf16 << 16};
}

static double e4m3_value(uint32_t bits) {
    const int exponent = bits >> 3 & 15, fraction = bits & 7;
    return (bits & 128 ? -1 : 1) *
           (exponent == 0 ? ldexp(fraction, -9) : ldexp(8 + fraction, exponent - 10));
}

// A scale of two levels is below 2^7 here, and its outer scale makes up for that.
static Number random_scale(const Layout *layout, int exponent, Random *random) {
    const ScaleType type = layout->scale;
    if (type <= SCALE_F32)
        return random_float((FloatType)type, exponent, random);
    const int byte = random_below(random, 256);
    if (type == SCALE_INT8)
        return (Number){byte < 128 ? byte : byte - 256, byte};
    if (type == SCALE_ODD)
        return (Number){(2 * (byte % 16) + 1.0) / layout->divisor, byte % 16};
    if (type == SCALE_E8M0)
        return (Number){1 << byte % 8, 127 + byte % 8};
    return (Number){e4m3_value(byte % 0x70), byte % 0x70};
}

// Of column `k`. For IQ codes, the first of each eight columns draws them all.
static int random_code(const Layout *layout, Random *random, uint8_t *codes, int k) {
    if (!codes_are_indices(layout->codes)) {
        const int count = layout->codes == CODES_FP8 ? 256
                          : layout->codes == CODES_2 ? 4
                          : layout->codes == CODES_3 ? 8
                          : layout->codes == CODES_4 ? 16
                                                     : layout->top + 1;
        const int code = random_below(random, count);
        return codes[k] =
                   (uint8_t)(code - (layout->codes == CODES_FP8 && code % 128 == 127)); // no NaN
    }
    const Codebook book = codebook_of(layout->codes);
    Octet octet = {{random_below(random, book.size), random_below(random, book.size)},
                   random_below(random, 256)};
    if (k % 8 == 0)
        memcpy(codes + k, &octet, sizeof octet);
    memcpy(&octet, codes + k / 8 * 8, sizeof octet);
    const int columns = 16 / book.bits, i = k % columns;
    const int number =
        book.entries[octet.indices[k % 8 / columns]] >> (i % 2 * 8 + i / 2 * book.bits);
    return number % (1 << book.bits) + 8 * (int)(octet.signs >> k % 8 & 1);
}

static void random_row(const Layout *layout, int columns, Random *random, LooseRow row,
                       double *values) {
    const bool is_fp8 = layout->codes == CODES_FP8;
    const int exponent = is_fp8 ? -9 : -1 - ilogb(layout->top);
    Number scale = {0}, offset = {0}, outer = {1, 0}, outer_offset = {1, 0};
    for (int k = 0; k < columns; k++) {
        if (layout->span > 0 && k % layout->span == 0) {
            outer = random_float(outer_scale_type(layout->scale), MAX(exponent - 7, -14), random);
            outer_offset = random_float(outer_scale_type(layout->scale), -9, random);
        }
        if (k % layout->group == 0) {
            scale = random_scale(layout, exponent, random);
            const int zero = random_below(random, layout->top + 1);
            offset = layout->offset == OFFSET_ADDED ? random_scale(layout, -2, random)
                                                    : (Number){zero, zero};
            *row.groups++ = (GroupBits){scale.bits, offset.bits, outer.bits, outer_offset.bits};
        }
        const int code = random_code(layout, random, row.codes, k);
        const double level = is_fp8           ? e4m3_value(code)
                             : layout->levels ? layout->levels[code]
                                              : code;
        const double zero = layout->offset == OFFSET_ZERO_POINT ? offset.value : layout->zero;
        const double added = layout->offset == OFFSET_ADDED ? offset.value * outer_offset.value : 0;
        if (values)
            values[k] = scale.value * outer.value * (level - zero) + added;
    }
}

void *random_panels(const Layout *layout, int panels, int columns, Random *random, double *values) {
    const size_t bytes = layout_panel_bytes(layout, columns);
    char *packed = mem_alloc(panels, bytes);
    const LooseRow row = {mem_alloc(columns, 1),
                          mem_alloc(CEIL_DIV(columns, layout->group), sizeof(GroupBits))};
    for (int n = 0; n < panels * PANEL_ROWS; n++) {
        random_row(layout, columns, random, row, values ? values + (size_t)n * columns : NULL);
        panel_put_row(layout, packed + n / PANEL_ROWS * bytes, n % PANEL_ROWS, columns, row);
    }
    free(row.codes);
    free(row.groups);
    return packed;
}
