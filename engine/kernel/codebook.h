// The codebooks of ggml's IQ types. An entry is 16 bits: four numbers of 4 bits, or eight of 2, one
// for each of as many columns. Its low byte has the even columns and its high byte the odd ones,
// the first in the lowest bits. A number picks one of the type's levels.
#pragma once

#include <stdint.h>

// Each ends in a spare entry, so that a gather may read any other as 32 bits.
extern const uint16_t iq1_codebook[2048 + 1], iq2_xxs_codebook[256 + 1], iq2_xs_codebook[512 + 1],
    iq2_s_codebook[1024 + 1], iq3_xxs_codebook[256 + 1], iq3_s_codebook[512 + 1];

// An entry's first four numbers, each in a byte. With 2 bits, `entry >> 4` has the other four.
static inline uint32_t entry_quad(uint32_t entry, int bits) {
    const uint32_t mask = ((1U << bits) - 1) * 0x0101;
    return (entry & mask) | (entry >> bits & mask) << 16;
}

// Bit i of the lowest four becomes the lowest of byte i.
static inline uint32_t spread_four_bits(uint32_t bits) {
    return (bits & 15) * 0x00204081 & 0x01010101;
}
