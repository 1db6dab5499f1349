// Turns a block of IQ codes into the 4-bit codes that it stands for.
#pragma once

#include "kernels_simd/words.h"

typedef struct {
    Bytes lines[NIBBLE_LINES][PANEL_VECTORS];
} NibbleBlock;

// A quad holds two entries, of `bits` a column. This interleaves their columns, so that each byte
// has one column of each of their quads.
INLINE Bytes interleave_entries(Bytes entries, int bits) {
    const Bytes moved =
        (bytes_shift(entries, bits - 16) ^ entries) & bytes_of_quad(bits == 4 ? 0xF0F0 : 0xCCCC);
    return entries ^ moved ^ bytes_shift(moved, 16 - bits);
}

// A row's indices 2 * pair and 2 * pair + 1, as two words.
INLINE Words read_indices(Codebook book, const char *block, int pair, size_t v) {
    const UnsignedWords line =
        (UnsignedWords)bytes_load(block + (1 + pair / 2) * LINE_BYTES + v * sizeof(Bytes));
    const Bytes low = (Bytes)(pair % 2 ? line >> 8 : line & 255);
    if (book.size <= 256)
        return (Words)low;
    const Bytes top = bytes_widen(block + 2 * LINE_BYTES + v * LANES);
    const Bytes both = bytes_shift(top, 8) | bytes_shift(top, 20);
    return (Words)(low | (bytes_shift(both, -2 * pair) & bytes_of_quad(0x03000300)));
}

// Returns `out`, as read_levels takes it.
INLINE const char *look_up_block(Codes codes, const char *block, NibbleBlock *out) {
    const Codebook book = codebook_of(codes);
    const int lines_a_pair = 4 / book.bits;
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const Bytes signs = bytes_load(block + v * sizeof(Bytes));
        UNROLL
        for (int pair = 0; pair < book.bits; pair++) {
            const Words indices = read_indices(book, block, pair, v);
            const Bytes both = interleave_entries(
                (Bytes)words_look_up(book.entries, book.size, indices), book.bits);
            UNROLL
            for (int i = 0; i < lines_a_pair; i++) {
                const int line = pair * lines_a_pair + i;
                const Bytes numbers =
                    bytes_shift(both, -2 * i) & bytes_of(book.bits == 4 ? 0xFF : 0x33);
                out->lines[line][v] = numbers | (bytes_shift(signs, 3 - line) & bytes_of(0x88));
            }
        }
    }
    return (const char *)out;
}
