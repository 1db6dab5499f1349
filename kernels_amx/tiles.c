#include "kernels_amx/tiles.h"

#include <stdint.h>

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TileConfig;

#define EIGHT(value) value, value, value, value, value, value, value, value

static const TileConfig config = {
    .palette = 1,
    .row_bytes = {EIGHT(TILE_ROW_BYTES)},
    .rows = {EIGHT(TILE_HEIGHT)},
};

// Stands in for STTILECFG, which the emulator that tests this tier cannot decode.
static _Thread_local bool configured;

void tiles_configure(void) {
    __asm__ volatile("ldtilecfg %0" ::"m"(config));
    configured = true;
}

bool tiles_are_configured(void) {
    return configured;
}
