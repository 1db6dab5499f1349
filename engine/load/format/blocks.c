#include "engine/load/format/blocks.h"

#include "engine/load/format/e2m1.h"

enum {
    SMALL_BLOCK = 32,
    SUPER_BLOCK = 256,
    F16_SIGN = 0x8000,
};

static uint32_t f16_at(const uint8_t *bytes) {
    return load_bits(bytes, 2, 0);
}

// Code i is in the low nibble of byte i, and code i + count in its high one.
static void split_nibbles(uint8_t *restrict codes, const uint8_t *restrict bytes, int count) {
    for (int i = 0; i < count; i++) {
        codes[i] = bytes[i] & 15;
        codes[i + count] = bytes[i] >> 4;
    }
}

static void add_fifth_bits(uint8_t *codes, uint32_t bits) {
    for (int i = 0; i < SMALL_BLOCK; i++)
        codes[i] |= (bits >> i & 1) << 4;
}

// Each of these decodes one block.

static void decode_q8_0(const uint8_t *restrict block, uint8_t *restrict codes, GroupBits *groups) {
    *groups = (GroupBits){.scale = f16_at(block)};
    for (int i = 0; i < SMALL_BLOCK; i++)
        codes[i] = block[2 + i] ^ 0x80;
}

// IQ4_NL differs only in its levels.
static void decode_q4_0(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    *groups = (GroupBits){.scale = f16_at(block)};
    split_nibbles(codes, block + 2, 16);
}

static void decode_q4_1(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    *groups = (GroupBits){.scale = f16_at(block), .offset = f16_at(block + 2)};
    split_nibbles(codes, block + 4, 16);
}

static void decode_q5_0(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    *groups = (GroupBits){.scale = f16_at(block)};
    split_nibbles(codes, block + 6, 16);
    add_fifth_bits(codes, load_bits(block + 2, 4, 0));
}

static void decode_q5_1(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    *groups = (GroupBits){.scale = f16_at(block), .offset = f16_at(block + 2)};
    split_nibbles(codes, block + 8, 16);
    add_fifth_bits(codes, load_bits(block + 4, 4, 0));
}

static void decode_mxfp4(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    *groups = (GroupBits){.scale = block[0], .outer_scale = e2m1_outer_scale(1)};
    split_nibbles(codes, block + 1, 16);
}

// Twelve bytes hold eight scales and eight minima of 6 bits. The minima are subtracted.
static void decode_k_scales(const uint8_t *block, GroupBits *groups) {
    const uint8_t *s = block + 4;
    for (int j = 0; j < 8; j++)
        groups[j] = (GroupBits){
            .scale = j < 4 ? s[j] & 63 : (s[j + 4] & 15) | s[j - 4] >> 6 << 4,
            .offset = j < 4 ? s[j + 4] & 63 : s[j + 4] >> 4 | s[j] >> 6 << 4,
            .outer_scale = f16_at(block),
            .outer_offset = f16_at(block + 2) ^ F16_SIGN,
        };
}

static void decode_q4_k(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    decode_k_scales(block, groups);
    for (int i = 0; i < SUPER_BLOCK; i += 64)
        split_nibbles(codes + i, block + 16 + i / 2, 32);
}

static void decode_q5_k(const uint8_t *restrict block, uint8_t *restrict codes, GroupBits *groups) {
    decode_k_scales(block, groups);
    for (int i = 0; i < SUPER_BLOCK; i += 64)
        split_nibbles(codes + i, block + 48 + i / 2, 32);
    for (int j = 0; j < 8; j++)
        for (int i = 0; i < 32; i++)
            codes[32 * j + i] |= block[16 + i] & (uint8_t)(1 << j) ? 16 : 0;
}

static void decode_q6_k(const uint8_t *restrict block, uint8_t *restrict codes, GroupBits *groups) {
    for (int j = 0; j < 16; j++)
        groups[j] = (GroupBits){.scale = block[192 + j], .outer_scale = f16_at(block + 208)};
    for (int i = 0; i < SUPER_BLOCK; i += 128)
        split_nibbles(codes + i, block + i / 2, 64);
    for (int j = 0; j < 8; j++)
        for (int i = 0; i < 32; i++)
            codes[32 * j + i] |= (block[128 + j / 4 * 32 + i] >> j % 4 * 2 & 3) << 4;
}

static void decode_iq4_xs(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    const uint32_t high_bits = load_bits(block + 2, 2, 0);
    for (int j = 0; j < 8; j++) {
        const uint32_t scale = (block[4 + j / 2] >> j % 2 * 4 & 15) | (high_bits >> 2 * j & 3) << 4;
        groups[j] = (GroupBits){.scale = (uint8_t)(scale - 32), .outer_scale = f16_at(block)};
        split_nibbles(codes + 32 * j, block + 8 + 16 * j, 16);
    }
}

// 64 bytes hold 256 codes: each 32 of them have four runs of 32 codes, from the lowest bits up.
static void split_pairs(uint8_t *restrict codes, const uint8_t *restrict bytes) {
#pragma GCC unroll 8
    for (int j = 0; j < 8; j++)
        for (int i = 0; i < 32; i++)
            codes[32 * j + i] = bytes[j / 4 * 32 + i] >> j % 4 * 2 & 3;
}

static void decode_q2_k(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    const uint32_t outer = f16_at(block + 80), outer_offset = f16_at(block + 82) ^ F16_SIGN;
    for (int j = 0; j < 16; j++)
        groups[j] = (GroupBits){block[j] & 15, block[j] >> 4, outer, outer_offset};
    split_pairs(codes, block + 16);
}

static void decode_q3_k(const uint8_t *restrict block, uint8_t *restrict codes, GroupBits *groups) {
    const uint32_t outer = f16_at(block + 108);
#pragma GCC unroll 16
    for (int j = 0; j < 16; j++) {
        const int low = block[96 + j % 8] >> j / 8 * 4 & 15,
                  high = block[104 + j % 4] >> j / 4 * 2 & 3;
        groups[j] = (GroupBits){.scale = (uint8_t)((low | high << 4) - 32), .outer_scale = outer};
    }
    split_pairs(codes, block + 32);
    for (int j = 0; j < 8; j++)
        for (int i = 0; i < 32; i++)
            codes[32 * j + i] |= block[i] & (uint8_t)(1 << j) ? 4 : 0;
}

// The types with a codebook. All start with their outer scale, but for IQ1_M.

static GroupBits odd_scale(const uint8_t *block, uint32_t scale) {
    return (GroupBits){.scale = scale, .outer_scale = f16_at(block)};
}

static void decode_nibble_scales(const uint8_t *block, int at, int count, GroupBits *groups) {
    for (int j = 0; j < count; j++)
        groups[j] = odd_scale(block, block[at + j / 2] >> j % 2 * 4 & 15);
}

// Seven signs are stored, and the eighth makes their number even.
static uint32_t with_parity(uint32_t bits) {
    return (bits & 127) | __builtin_parity(bits & 127) << 7;
}

static void put_octet(uint8_t *codes, int o, uint32_t first, uint32_t second, uint32_t signs) {
    const Octet octet = {{(uint16_t)first, (uint16_t)second}, signs};
    memcpy(codes + o * sizeof octet, &octet, sizeof octet);
}

static void decode_iq2_xxs(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    for (int j = 0; j < 8; j++) {
        const uint8_t *indices = block + 2 + 8 * j;
        const uint32_t word = load_bits(indices, 4, 1);
        groups[j] = odd_scale(block, word >> 28);
#pragma GCC unroll 4
        for (int o = 0; o < 4; o++)
            put_octet(codes, 4 * j + o, indices[o], 0, with_parity(word >> 7 * o));
    }
}

static void decode_iq2_xs(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    decode_nibble_scales(block, 66, 16, groups);
    for (int o = 0; o < 32; o++) {
        const uint32_t word = load_bits(block + 2, 2, o);
        put_octet(codes, o, word & 511, 0, with_parity(word >> 9));
    }
}

static void decode_iq2_s(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    decode_nibble_scales(block, 74, 16, groups);
#pragma GCC unroll 4
    for (int o = 0; o < 32; o++)
        put_octet(codes, o, block[2 + o] | (block[66 + o / 4] >> o % 4 * 2 & 3) << 8, 0,
                  block[34 + o]);
}

static void decode_iq3_xxs(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    for (int j = 0; j < 8; j++) {
        const uint8_t *indices = block + 2 + 8 * j;
        const uint32_t word = load_bits(block + 66, 4, j);
        groups[j] = odd_scale(block, word >> 28);
#pragma GCC unroll 4
        for (int o = 0; o < 4; o++)
            put_octet(codes, 4 * j + o, indices[2 * o], indices[2 * o + 1],
                      with_parity(word >> 7 * o));
    }
}

// As 4-bit codes it grows by only 22%, and no kernel needs its codebook.
static void decode_iq3_s(const uint8_t *restrict block, uint8_t *restrict codes,
                         GroupBits *groups) {
    decode_nibble_scales(block, 106, 8, groups);
    const Codebook book = {iq3_s_codebook, 512, 4};
#pragma GCC unroll 4
    for (int o = 0; o < 32; o++) {
        const int top_bits = block[66 + o / 4] >> o % 4 * 2;
        const Octet octet = {
            {block[2 + 2 * o] | (top_bits & 1) << 8, block[3 + 2 * o] | (top_bits & 2) << 7},
            block[74 + o]};
        const uint64_t both = octet_codes(book, octet);
        memcpy(codes + o * sizeof both, &both, sizeof both);
    }
}

// Eight codes from 0 to 2, each with `added` added.
static void put_iq1_entry(uint8_t *codes, uint32_t index, uint32_t added) {
    const uint32_t entry = iq1_codebook[index], each = added * 0x01010101;
    const uint32_t quads[] = {entry_quad(entry, 2) + each, entry_quad(entry >> 4, 2) + each};
    memcpy(codes, quads, sizeof quads);
}

// Its values are -1, 0 and 1, all moved by 1/8 to one side: in eighths, that is a zero point.
static void decode_iq1_s(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    for (int j = 0; j < 8; j++) {
        const uint32_t word = load_bits(block + 34, 2, j);
        groups[j] = odd_scale(block, word >> 12 & 7);
        groups[j].offset = word >> 15 ? 9 : 7;
#pragma GCC unroll 4
        for (int o = 0; o < 4; o++)
            put_iq1_entry(codes + 32 * j + 8 * o, block[2 + 4 * j + o] | (word >> 3 * o & 7) << 8,
                          0);
    }
}

// Each eight columns have their own side, which becomes the third bit of their codes.
static void decode_iq1_m(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    uint32_t outer = 0;
    for (int i = 0; i < 4; i++)
        outer |= load_bits(block + 48, 2, i) >> 12 << 4 * i;
    for (int j = 0; j < 16; j++)
        groups[j] = (GroupBits){.scale = load_bits(block + 48, 2, j / 4) >> j % 4 * 3 & 7,
                                .outer_scale = outer};
    for (int o = 0; o < 32; o++) {
        const uint32_t nibble = block[32 + o / 2] >> o % 2 * 4;
        put_iq1_entry(codes + 8 * o, block[o] | (nibble & 7) << 8, nibble >> 1 & 4);
    }
}

// The types with one scale for a long block. It becomes an outer scale, and so they share a kernel.

static void repeat_scale(const uint8_t *scale, int columns, GroupBits *groups) {
    for (int j = 0; j < columns / SMALL_BLOCK; j++)
        groups[j] = odd_scale(scale, 0);
}

static void decode_tq2_0(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    repeat_scale(block + 64, SUPER_BLOCK, groups);
    split_pairs(codes, block);
}

// A byte is a fraction of 256, whose digits in base 3 are codes that lie `count` apart.
static void split_digits(uint8_t *restrict codes, const uint8_t *restrict bytes, int count,
                         int digits) {
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < count; i++)
            codes[digit * count + i] = (uint8_t)(bytes[i] * power) * 3 >> 8;
}

static void decode_tq1_0(const uint8_t *block, uint8_t *codes, GroupBits *groups) {
    repeat_scale(block + 52, SUPER_BLOCK, groups);
    split_digits(codes, block, 32, 5);
    split_digits(codes + 160, block + 32, 16, 5);
    split_digits(codes + 240, block + 48, 4, 4);
}

static void decode_q2_0(const uint8_t *restrict block, uint8_t *restrict codes, GroupBits *groups) {
    repeat_scale(block, 64, groups);
    for (int i = 0; i < 16; i++)
        for (int j = 0; j < 4; j++)
            codes[4 * i + j] = block[2 + i] >> 2 * j & 3;
}

static void decode_q1_0(const uint8_t *restrict block, uint8_t *restrict codes, GroupBits *groups) {
    repeat_scale(block, 128, groups);
    for (int q = 0; q < 32; q++) {
        const uint32_t quad = 2 * spread_four_bits(block[2 + q / 2] >> q % 2 * 4);
        memcpy(codes + q * QUAD, &quad, sizeof quad);
    }
}

// Magnitudes and then their negatives, plus the largest. IQ3_XXS's are halved.
static const uint8_t iq2_levels[16] = {51, 68, 86, [8] = 35, 18, 0};
static const uint8_t iq3_xxs_levels[16] = {33, 37, 41, 45, 49, 53, 57, 62,
                                           29, 25, 21, 17, 13, 9,  5,  0};
static const uint8_t iq3_s_levels[16] = {16, 18, 20, 22, 24, 26, 28, 30, 14, 12, 10, 8, 6, 4, 2, 0};

// In eighths.
static const uint8_t iq1_s_levels[16] = {0, 8, 16};
static const uint8_t iq1_m_levels[16] = {2, 10, 18, [4] = 0, 8, 16};

// The IQ4 types' values, plus 128.
static const uint8_t iq4_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                       129, 141, 153, 166, 181, 197, 217, 241};

#define SMALL(...)                                                                                 \
    { __VA_ARGS__, .scale = SCALE_F16, .group = SMALL_BLOCK }
#define SUPER(...)                                                                                 \
    { __VA_ARGS__, .scale = SCALE_INT8, .span = SUPER_BLOCK }
#define WITH_MIN .group = 32, .offset = OFFSET_ADDED
#define IQ4 CODES_4, .zero = 128, .top = 255, .levels = iq4_levels
#define ODD(...)                                                                                   \
    { __VA_ARGS__, .scale = SCALE_ODD, .span = SUPER_BLOCK }
#define IQ3(table, middle) .levels = (table), .zero = (middle), .top = 2 * (middle), .group = 32
#define IQ2 .levels = iq2_levels, .zero = 43, .top = 86, .divisor = 8
#define IQ1(table) .levels = (table), .top = 18, .divisor = 8
#define ONE_SCALE(columns)                                                                         \
    {                                                                                              \
        CODES_2, .scale = SCALE_ODD, .group = 32, .span = (columns), .zero = 1, .top = 3,          \
                 .divisor = 1                                                                      \
    }

// clang-format off
const BlockType ggml_types[] = {
    {"Q8_0",   32,  34,  decode_q8_0,   SMALL(CODES_8, .top = 255, .zero = 128)},
    {"Q4_0",   32,  18,  decode_q4_0,   SMALL(CODES_4, .top = 15, .zero = 8)},
    {"Q4_1",   32,  20,  decode_q4_1,   SMALL(CODES_4, .top = 15, .offset = OFFSET_ADDED)},
    {"Q5_0",   32,  22,  decode_q5_0,   SMALL(CODES_5, .top = 31, .zero = 16)},
    {"Q5_1",   32,  24,  decode_q5_1,   SMALL(CODES_5, .top = 31, .offset = OFFSET_ADDED)},
    {"Q4_K",   256, 144, decode_q4_k,   SUPER(CODES_4, .top = 15, WITH_MIN)},
    {"Q5_K",   256, 176, decode_q5_k,   SUPER(CODES_5, .top = 31, WITH_MIN)},
    {"Q6_K",   256, 210, decode_q6_k,   SUPER(CODES_6, .top = 63, .group = 16, .zero = 32)},
    {"IQ4_NL", 32,  18,  decode_q4_0,   SMALL(IQ4)},
    {"IQ4_XS", 256, 136, decode_iq4_xs, SUPER(IQ4, .group = 32)},
    {"MXFP4",  32,  17,  decode_mxfp4,  E2M1_LAYOUT(SCALE_E8M0, 32)},

    {"Q3_K",    256, 110, decode_q3_k,    SUPER(CODES_3, .top = 7, .group = 16, .zero = 4)},
    {"Q2_K",    256, 84,  decode_q2_k,    SUPER(CODES_2, .top = 3, .group = 16,
                                                .offset = OFFSET_ADDED)},
    {"IQ3_S",   256, 110, decode_iq3_s,   ODD(CODES_4, IQ3(iq3_s_levels, 15), .divisor = 1)},
    {"IQ3_XXS", 256, 98,  decode_iq3_xxs, ODD(CODES_IQ3_XXS, IQ3(iq3_xxs_levels, 31),
                                              .divisor = 2)},
    {"IQ2_S",   256, 82,  decode_iq2_s,   ODD(CODES_IQ2_S, IQ2, .group = 16)},
    {"IQ2_XS",  256, 74,  decode_iq2_xs,  ODD(CODES_IQ2_XS, IQ2, .group = 16)},
    {"IQ2_XXS", 256, 66,  decode_iq2_xxs, ODD(CODES_IQ2_XXS, IQ2, .group = 32)},
    {"IQ1_M",   256, 56,  decode_iq1_m,   ODD(CODES_3, IQ1(iq1_m_levels), .group = 16, .zero = 9)},
    {"IQ1_S",   256, 50,  decode_iq1_s,   ODD(CODES_2, IQ1(iq1_s_levels), .group = 32,
                                              .offset = OFFSET_ZERO_POINT)},
    {"TQ2_0",   256, 66,  decode_tq2_0,   ONE_SCALE(256)},
    {"TQ1_0",   256, 54,  decode_tq1_0,   ONE_SCALE(256)},
    {"Q2_0",    64,  18,  decode_q2_0,    ONE_SCALE(64)},
    {"Q1_0",    128, 18,  decode_q1_0,    ONE_SCALE(128)},
};
// clang-format on
const size_t ggml_type_count = COUNT_OF(ggml_types);

const BlockType *block_type_find(const char *name) {
    for (const BlockType *type = ggml_types; type < ggml_types + ggml_type_count; type++)
        if (strcmp(type->name, name) == 0)
            return type;
    return NULL;
}

LooseRow blocks_decode(const StoredMatrix *matrix, const RawRow *raw, LooseRow space) {
    const BlockType *type = matrix->details;
    const int groups = type->columns / type->layout.group;
    const int end = CEIL_DIV(raw->columns.end, type->columns);
    for (int i = raw->columns.begin / type->columns; i < end; i++)
        type->decode(raw->lines[PLANE_CODES] + i * type->bytes, space.codes + i * type->columns,
                     space.groups + i * groups);
    return space;
}
