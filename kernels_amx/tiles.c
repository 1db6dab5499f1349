#include "kernels_amx/tiles.h"

#include <stdint.h>

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TileConfig;

// The shape that this thread's tiles have. A height of 0 is none.
static _Thread_local int current_height, current_depth_bytes;

void tiles_shape(int height, int depth_bytes) {
    if (height == current_height && depth_bytes == current_depth_bytes)
        return;
    TileConfig config = {.palette = 1};
    for (int tile = SUMS_00; tile <= WEIGHTS_1; tile++) {
        config.rows[tile] = tile < WEIGHTS_0 ? height : depth_bytes / 4;
        config.row_bytes[tile] = tile == INPUT_0 || tile == INPUT_1 ? depth_bytes : TILE_ROW_BYTES;
    }
    __asm__ volatile("ldtilecfg %0" ::"m"(config));
    current_height = height;
    current_depth_bytes = depth_bytes;
}

void tiles_release(void) {
    __asm__ volatile("tilerelease");
    current_height = 0;
}
