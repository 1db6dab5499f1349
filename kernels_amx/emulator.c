#include "kernels_amx/emulator.h"

#include "kernels_amx/tiles.h"

bool tiles_ignore_signs(void) {
    static _Thread_local int32_t product[TILE_ROW_BYTES / sizeof(int32_t)];
    if (product[0] == 0) {
        static const int8_t input[TILE_ROW_BYTES] = {-1};
        static const uint8_t weights[TILE_ROW_BYTES] = {1};
        TILE_ZERO(SUMS_00);
        TILE_LOAD(INPUT_0, input, 0);
        TILE_LOAD(WEIGHTS_0, weights, 0);
        TILE_DOT_INT8(SUMS_00, INPUT_0, WEIGHTS_0);
        TILE_STORE(SUMS_00, product, 0);
    }
    return product[0] == UINT8_MAX;
}

// Each negative input was taken as 256 more than it is.
void restore_signs(Bytes *dots, const int8_t *input, const char *levels, int depth) {
    Bytes excess = bytes_of(0);
    for (int k = 0; k < depth; k += QUAD, levels += LINE_BYTES) {
        uint32_t quad;
        memcpy(&quad, input + k, sizeof quad);
        excess = _mm512_dpbusd_epi32(excess, bytes_load(levels),
                                     bytes_of_quad((int32_t)(quad >> 7 & 0x01010101)));
    }
    *dots = _mm512_sub_epi32(*dots, bytes_shift(excess, 8));
}
