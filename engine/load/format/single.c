#include "engine/load/format/single.h"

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

// The IQ4 types' values, plus 128.
static const uint8_t iq4_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                       129, 141, 153, 166, 181, 197, 217, 241};

typedef struct {
    const char *name;
    int columns, bytes;
    void (*decode)(const uint8_t *block, uint8_t *codes, GroupBits *groups);
    Layout layout;
} BlockType;

#define SMALL(...)                                                                                 \
    { __VA_ARGS__, .scale = SCALE_F16, .group = SMALL_BLOCK }
#define SUPER(...)                                                                                 \
    { __VA_ARGS__, .scale = SCALE_INT8, .span = SUPER_BLOCK }
#define WITH_MIN .group = 32, .offset = OFFSET_ADDED
#define IQ4 CODES_4, .zero = 128, .top = 255, .levels = iq4_levels

// clang-format off
static const BlockType block_types[] = {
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
};
// clang-format on

static const BlockType *find_block_type(const char *name) {
    for (const BlockType *type = block_types; type < block_types + COUNT_OF(block_types); type++)
        if (strcmp(type->name, name) == 0)
            return type;
    return NULL;
}

bool block_type_layout(const char *name, Layout *layout) {
    const BlockType *type = find_block_type(name);
    if (type)
        *layout = type->layout;
    return type;
}

static LooseRow decode_blocks(const StoredMatrix *matrix, const RawRow *raw, LooseRow space) {
    const BlockType *type = matrix->details;
    const int groups = type->columns / type->layout.group;
    const int end = CEIL_DIV(raw->columns.end, type->columns);
    for (int i = raw->columns.begin / type->columns; i < end; i++)
        type->decode(raw->lines[PLANE_CODES] + i * type->bytes, space.codes + i * type->columns,
                     space.groups + i * groups);
    return space;
}

static LooseRow pass_floats(const StoredMatrix *matrix, const RawRow *raw, LooseRow space) {
    (void)matrix;
    return (LooseRow){(uint8_t *)raw->lines[PLANE_CODES], space.groups};
}

Status stored_from_tensor(const StoredTensor *tensor, Shape shape, StoredMatrix *matrix,
                          Error *error) {
    const int columns = matrix->columns = (int)shape.sizes[shape.rank - 1];
    const BlockType *blocks = find_block_type(tensor->dtype);
    FloatType type;
    size_t row_bytes;
    if (dtype_is_float(tensor, &type)) {
        matrix->format = float_name(type);
        matrix->layout = float_layout(type);
        matrix->decode = pass_floats;
        row_bytes = columns * float_size(type);
    } else if (blocks) { // the reader has checked that rows are whole blocks
        matrix->format = blocks->name;
        matrix->layout = blocks->layout;
        matrix->details = blocks;
        matrix->decode = decode_blocks;
        row_bytes = (size_t)columns / blocks->columns * blocks->bytes;
    } else {
        return refuse_dtype(tensor,
                            "BF16, F16 or F32, or in GGUF's Q8_0, Q6_K, Q5_K, Q5_0, Q5_1, Q4_K, "
                            "Q4_0, Q4_1, IQ4_NL, IQ4_XS or MXFP4",
                            error);
    }
    matrix->planes[PLANE_CODES] = (Plane){tensor, row_bytes, .rows_a_line = 1};
    return expect_shape(tensor, shape, error);
}
