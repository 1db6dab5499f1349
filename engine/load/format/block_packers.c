#include "engine/load/format/block_packers.h"

#include "engine/load/format/half_panel.h"

enum {
    SUPER_BLOCK = 256
};

// Some consecutive blocks of eight rows, on their way into a panel.
typedef struct {
    Strided rows;
    char *out;
    int row;
    Lanes overflows; // bit 15 is set once an F16 has had an exponent of all ones
} BlockRun;

// No product of a finite F16 with a block's integers overflows FP32.
PIECE void put_f16(BlockRun *p, const Lanes *bits) {
    p->overflows |= (*bits & 0x7C00) + 0x0400;
    p->out = put_numbers(p->out, p->row, bits, 2);
}

// Each of these packs one block.

PIECE void pack_q8_0(BlockRun *p) {
    Lanes head[4], quads[BLOCK_QUADS];
    load_words(p->rows, 0, head);
    put_f16(p, head);
    load_block(p->rows, 2, quads);
    for (int q = 0; q < BLOCK_QUADS; q++)
        quads[q] ^= in_each_byte(0x80);
    p->out = put_quads(p->out, p->row, CODES_8, quads);
}

// IQ4_NL differs only in its levels.
PIECE void pack_q4_0(BlockRun *p) {
    Lanes head[4], quads[BLOCK_QUADS];
    load_words(p->rows, 0, head);
    put_f16(p, head);
    load_words(p->rows, 2, quads);
    for (int q = 0; q < 4; q++)
        quads[4 + q] = quads[q] >> 4;
    p->out = put_quads(p->out, p->row, CODES_4, quads);
}

// Q4_K, and Q5_K, which has its top bits before its nibbles.
PIECE void pack_with_minima(BlockRun *p, Codes codes) {
    Lanes head[4], tops[BLOCK_QUADS];
    load_words(p->rows, 0, head);
    const Lanes outer_offset = head[0] >> 16 ^ 0x8000; // the minima are subtracted
    put_f16(p, head);
    put_f16(p, &outer_offset);

    const size_t step = 2 * PANEL_ROWS + block_code_bytes(codes);
    for (int i = 0; i < 2; i++) { // scales, and then minima
        const Lanes first = head[1 + i] & in_each_byte(63);
        const Lanes last =
            (head[3] >> 4 * i & in_each_byte(15)) | (head[1 + i] >> 2 & in_each_byte(48));
        put_items(p->out + i * PANEL_ROWS, step, p->row, &first, 1, 4);
        put_items(p->out + i * PANEL_ROWS + 4 * step, step, p->row, &last, 1, 4);
    }
    load_block(p->rows, 16, tops);
    for (int j = 0; j < 8; j += 2) {
        Lanes nibbles[BLOCK_QUADS], quads[BLOCK_QUADS];
        load_block(p->rows, (codes == CODES_5 ? 48 : 16) + 16 * j, nibbles);
#pragma GCC unroll 2
        for (int high = 0; high < 2; high++) {
            for (int q = 0; q < BLOCK_QUADS; q++)
                quads[q] = (nibbles[q] >> 4 * high & in_each_byte(15)) |
                           (tops[q] >> (j + high) << 4 & in_each_byte(codes == CODES_5 ? 16 : 0));
            p->out = put_quads(p->out + 2 * PANEL_ROWS, p->row, codes, quads);
        }
    }
}

PIECE void pack_q4_k(BlockRun *p) {
    pack_with_minima(p, CODES_4);
}

PIECE void pack_q5_k(BlockRun *p) {
    pack_with_minima(p, CODES_5);
}

PIECE void pack_q6_k(BlockRun *p) {
    Lanes scales[4], tail[4];
    load_words(p->rows, 192, scales);
    load_words(p->rows, 194, tail);
    tail[3] >>= 16;
    put_f16(p, &tail[3]);
    for (int j = 0; j < 8; j++) {
        Lanes quads[BLOCK_QUADS], tops[BLOCK_QUADS];
        const Lanes pair = scales[j / 2] >> j % 2 * 16;
        put_items(p->out, PANEL_ROWS, p->row, &pair, 1, 2);
        load_block(p->rows, j / 4 * 64 + j % 2 * 32, quads);
        load_block(p->rows, 128 + j / 4 * 32, tops);
        for (int q = 0; q < BLOCK_QUADS; q++)
            quads[q] = (quads[q] >> j / 2 % 2 * 4 & in_each_byte(15)) |
                       (tops[q] >> j % 4 * 2 << 4 & in_each_byte(48));
        p->out = put_quads(p->out + 2 * PANEL_ROWS, p->row, CODES_6, quads);
    }
}

// The entries of a quad and of the next are side by side in a lane, and then interleaved.
PIECE void pack_iq3_s(BlockRun *p) {
    Lanes head[4], signs[BLOCK_QUADS], tail[4];
    load_words(p->rows, 0, head);
    put_f16(p, head);
    load_block(p->rows, 74, signs);
    load_words(p->rows, 94, tail);
    for (int j = 0; j < 8; j++) {
        const Lanes scales = tail[3] >> 4 * j & 15;
        p->out = put_odd_scales(p->out, p->row, &scales);
        uint16_t entries[NIBBLE_LINES][HALF_PANEL][2];
        for (int r = 0; r < HALF_PANEL; r++) {
            const uint8_t *block = p->rows.first + r * p->rows.stride;
            const unsigned top_bits = block[66 + j];
#pragma GCC unroll 8
            for (int q = 0; q < BLOCK_QUADS; q++)
                entries[q / 2][r][q % 2] =
                    iq3_s_codebook[block[2 + 8 * j + q] | (top_bits << (8 - q) & 256)];
        }
        for (int i = 0; i < NIBBLE_LINES; i++) {
            Lanes line, own = signs[j] >> 8 * i;
            memcpy(&line, entries[i], sizeof line);
            const Lanes moved = (line >> 12 ^ line) & 0xF0F0;
            spread_signs(&own);
            line ^= moved | moved << 12;
            line |= own << 3;
            p->out = put_numbers(p->out, p->row, &line, QUAD);
        }
    }
}

// The copy stays in registers, where no store to the panel can change it.
#define MANY(pack)                                                                                 \
    VECTORIZED static void pack##_many(BlockRun *run, int count, size_t block_bytes) {             \
        BlockRun p = *run;                                                                         \
        for (int i = 0; i < count; i++, p.rows.first += block_bytes)                               \
            pack(&p);                                                                              \
        *run = p;                                                                                  \
    }
MANY(pack_q8_0)
MANY(pack_q4_0)
MANY(pack_q4_k)
MANY(pack_q5_k)
MANY(pack_q6_k)
MANY(pack_iq3_s)

struct BlockPacker {
    const char *format;
    int columns;
    void (*pack)(BlockRun *run, int count, size_t block_bytes);
};

static const BlockPacker packers[] = {
    {"Q8_0", DEPTH_STEP, pack_q8_0_many},    {"Q4_0", DEPTH_STEP, pack_q4_0_many},
    {"IQ4_NL", DEPTH_STEP, pack_q4_0_many},  {"Q4_K", SUPER_BLOCK, pack_q4_k_many},
    {"Q5_K", SUPER_BLOCK, pack_q5_k_many},   {"Q6_K", SUPER_BLOCK, pack_q6_k_many},
    {"IQ3_S", SUPER_BLOCK, pack_iq3_s_many},
};

static bool are_alike(const Layout *a, const Layout *b) {
    return a->codes == b->codes && a->levels == b->levels && a->scale == b->scale &&
           a->offset == b->offset && a->zero == b->zero && a->group == b->group &&
           a->span == b->span && a->divisor == b->divisor;
}

// A cut or a shuffle that goes through a block has changed the layout, but a cut's end has not.
const BlockPacker *block_packer_find(const StoredMatrix *matrix, Columns columns,
                                     const Layout *to) {
    for (const BlockPacker *packer = packers; packer < packers + COUNT_OF(packers); packer++)
        if (strcmp(packer->format, matrix->format) == 0 && are_alike(&matrix->layout, to) &&
            columns.range.end % packer->columns == 0)
            return packer;
    return NULL;
}

bool block_packer_run(const BlockPacker *packer, const StoredMatrix *matrix, const uint8_t *rows,
                      Columns columns, char *panel, int row) {
    const size_t row_bytes = matrix->planes[PLANE_CODES].line_bytes;
    const size_t block_bytes = row_bytes / (matrix->columns / packer->columns);
    BlockRun run = {.rows.stride = row_bytes, .row = row};
    run.out = panel;
    for (int k = columns.range.begin, count; k < columns.range.end; k += count) {
        count = shuffle_run(columns.order, k, columns.range.end - k);
        run.rows.first = rows + shuffle_index(columns.order, k) / packer->columns * block_bytes;
        packer->pack(&run, count / packer->columns, block_bytes);
    }
    uint32_t overflows = 0;
    for (int i = 0; i < HALF_PANEL; i++)
        overflows |= run.overflows[i];
    return !(overflows & 0x8000);
}
