#include "engine/kernel/panel.h"

// [PANEL_ROWS][count] to [count][PANEL_ROWS]. Inlined, so that `size` is a constant.
static inline void transpose(char *restrict out, const char *restrict in, size_t count,
                             size_t size) {
    for (size_t item = 0; item < count; item++)
        for (size_t row = 0; row < PANEL_ROWS; row++)
            memcpy(out + (item * PANEL_ROWS + row) * size, in + (row * count + item) * size, size);
}

void panel_pack(FloatType type, void *panel, const void *rows, int columns) {
    const size_t depth = (size_t)panel_depth(columns);
    if (type == FLOAT_F16)
        transpose(panel, rows, depth, 2);
    else // a pair of BF16 moves as one F32 does
        transpose(panel, rows, type == FLOAT_BF16 ? depth / 2 : depth, 4);
}

void panel_read_row(FloatType type, const void *panel, int row, int columns, float *out) {
    for (int column = 0; column < columns; column++)
        out[column] = float_load(type, panel, panel_index(type, row, column));
}
