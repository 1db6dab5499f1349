// Pieces for packing eight rows at once, with a row in each lane of a vector. They write what
// panel_put_row does. `out` is always the start of a panel's array, and `row` is 0 or 8.
#pragma once

#include "engine/kernel/layout.h"

// ThreadSanitizer would instrument the resolver of the clones, which runs before it has started.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

// Compiled with each clone, and with its constants.
#define PIECE static inline __attribute__((always_inline))

typedef uint32_t Lanes __attribute__((vector_size(4 * HALF_PANEL)));
typedef uint32_t HalfLanes __attribute__((vector_size(2 * HALF_PANEL)));
typedef uint16_t LaneShorts __attribute__((vector_size(sizeof(Lanes))));
typedef uint8_t LaneBytes __attribute__((vector_size(sizeof(Lanes))));
typedef uint64_t LaneLongs __attribute__((vector_size(sizeof(Lanes))));

// Eight rows.
typedef struct {
    const uint8_t *first;
    size_t stride;
} Strided;

PIECE uint32_t in_each_byte(uint8_t byte) {
    return byte * 0x01010101U;
}

// The four words that each row has from its byte `at` on.
PIECE void load_words(Strided rows, size_t at, Lanes words[4]) {
    Lanes pairs[4] = {{0}};
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        HalfLanes low, high;
        memcpy(&low, rows.first + i * rows.stride + at, sizeof low);
        memcpy(&high, rows.first + (i + 4) * rows.stride + at, sizeof high);
        pairs[i] = __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
    }
    const Lanes a = __builtin_shufflevector(pairs[0], pairs[1], 0, 8, 1, 9, 4, 12, 5, 13);
    const Lanes b = __builtin_shufflevector(pairs[2], pairs[3], 0, 8, 1, 9, 4, 12, 5, 13);
    const Lanes c = __builtin_shufflevector(pairs[0], pairs[1], 2, 10, 3, 11, 6, 14, 7, 15);
    const Lanes d = __builtin_shufflevector(pairs[2], pairs[3], 2, 10, 3, 11, 6, 14, 7, 15);
    words[0] = (Lanes)__builtin_shufflevector((LaneLongs)a, (LaneLongs)b, 0, 4, 2, 6);
    words[1] = (Lanes)__builtin_shufflevector((LaneLongs)a, (LaneLongs)b, 1, 5, 3, 7);
    words[2] = (Lanes)__builtin_shufflevector((LaneLongs)c, (LaneLongs)d, 0, 4, 2, 6);
    words[3] = (Lanes)__builtin_shufflevector((LaneLongs)c, (LaneLongs)d, 1, 5, 3, 7);
}

PIECE void load_block(Strided rows, size_t at, Lanes quads[BLOCK_QUADS]) {
    load_words(rows, at, quads);
    load_words(rows, at + HALF_BLOCK, quads + 4);
}

// Each lane is items of `size` bytes. The first `count` of them go to arrays of [16 rows], which
// are `step` bytes apart.
PIECE void put_items(char *out, size_t step, int row, const Lanes *lanes, size_t size, int count) {
    Lanes sorted = *lanes; // as [item][row]
    if (size == 2) {
        const LaneShorts x = (LaneShorts)sorted;
        sorted = (Lanes)__builtin_shufflevector(x, x, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11,
                                                13, 15);
        sorted = __builtin_shufflevector(sorted, sorted, 0, 1, 4, 5, 2, 3, 6, 7);
    } else if (size == 1) {
        const LaneBytes x = (LaneBytes)sorted;
        sorted = (Lanes)__builtin_shufflevector(x, x, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7,
                                                11, 15, 16, 20, 24, 28, 17, 21, 25, 29, 18, 22, 26,
                                                30, 19, 23, 27, 31);
        sorted = __builtin_shufflevector(sorted, sorted, 0, 4, 1, 5, 2, 6, 3, 7);
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        memcpy(out + i * step + row * size, (char *)&sorted + i * HALF_PANEL * size,
               HALF_PANEL * size);
}

// One array, of each lane's first `size` bytes. Returns its end.
PIECE char *put_numbers(char *out, int row, const Lanes *lanes, size_t size) {
    if (size == 1)
        put_items(out, 0, row, lanes, 1, 1);
    else if (size == 2)
        put_items(out, 0, row, lanes, 2, 1);
    else if (size == 4)
        put_items(out, 0, row, lanes, 4, 1);
    return out + PANEL_ROWS * size;
}

// A block of codes, from a byte for each. Returns its end.
PIECE char *put_quads(char *out, int row, Codes codes, const Lanes quads[BLOCK_QUADS]) {
    Lanes lines[BLOCK_QUADS] = {{0}};
#pragma GCC unroll 8
    for (int q = 0; q < BLOCK_QUADS; q++) {
        if (codes == CODES_8)
            lines[q] = quads[q];
        else if (codes == CODES_2)
            lines[q / 4] |= quads[q] << q % 4 * 2;
        else
            lines[q / 2] |= quads[q] << q % 2 * 4 & in_each_byte(15) << q % 2 * 4;
        if (codes == CODES_5)
            lines[NIBBLE_LINES] |= (quads[q] >> 4 & in_each_byte(1)) << q;
        if (codes == CODES_6)
            lines[NIBBLE_LINES + q / 4] |= (quads[q] >> 4 & in_each_byte(3)) << q % 4 * 2;
    }
#pragma GCC unroll 8
    for (size_t line = 0; line < block_code_bytes(codes) / LINE_BYTES; line++) {
        if (codes == CODES_3)
            lines[line] |= (lines[3] >> line & in_each_byte(0x11)) << 3;
        out = put_numbers(out, row, &lines[line], QUAD);
    }
    return out;
}

// One array of SCALE_ODD, from numbers below 16. Returns its end.
PIECE char *put_odd_scales(char *out, int row, const Lanes *lanes) {
    const Lanes shifted = *lanes << (Lanes){0, 0, 4, 4, 8, 8, 12, 12};
    const LaneLongs pairs = (LaneLongs)shifted; // of an even row and an odd one
    const uint64_t all = pairs[0] | pairs[1] | pairs[2] | pairs[3];
    const uint16_t even = (uint16_t)all, odd = (uint16_t)(all >> 32);
    memcpy(out + odd_scale_shift(row) / 8, &even, sizeof even);
    memcpy(out + odd_scale_shift(row) / 8 + 4, &odd, sizeof odd);
    return out + panel_scale_bytes(SCALE_ODD);
}

// Moves eight signs to the lowest bits of the nibbles of their columns in a line.
PIECE void spread_signs(Lanes *signs) {
    *signs = ((*signs & 15) * 0x00204081 & in_each_byte(1)) |
             ((*signs & 0xF0) * 0x00204081 & in_each_byte(16));
}

// A block of IQ codes, from its Octets. Returns its end.
PIECE char *put_octets(char *out, int row, Codes codes, const Lanes words[BLOCK_QUADS]) {
    const Codebook book = codebook_of(codes);
    Lanes signs = {0}, pairs[4]; // of indices
#pragma GCC unroll 4
    for (int o = 0; o < 4; o++) {
        Lanes own = words[2 * o + 1];
        spread_signs(&own);
        signs |= own << o;
        pairs[o] = book.bits == 4 ? words[2 * o]
                                  : (words[o % 2 * 4] & 0xFFFF) | words[o % 2 * 4 + 2] << 16;
    }
    out = put_numbers(out, row, &signs, QUAD);
    for (int p = 0; p < book.bits; p += 2) {
        const Lanes line = (pairs[p] & 0x00FF00FF) | (pairs[p + 1] & 0x00FF00FF) << 8;
        out = put_numbers(out, row, &line, QUAD);
    }
    const Lanes both = (pairs[0] >> 8 & 0x30003) | (pairs[1] >> 6 & 0xC000C),
                top_bits = both | both >> 12;
    return put_numbers(out, row, &top_bits, book.size > 256);
}
