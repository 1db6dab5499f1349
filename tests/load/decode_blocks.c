// decode_blocks TYPE: reads rows of 512 columns of a GGUF type, and writes the F32 weights that
// their packed layout holds. It first writes a float with the bytes that a packed row takes.
#include <stdio.h>

#include "tests/load/packed_row.h"

enum {
    COLUMNS = 512
};

int main(int argc, char **argv) {
    const BlockType *type = argc == 2 ? block_type_find(argv[1]) : NULL;
    if (!type)
        return 2;
    const float row_bytes = (float)layout_panel_bytes(&type->layout, COLUMNS) / PANEL_ROWS;
    fwrite(&row_bytes, sizeof row_bytes, 1, stdout);
    uint8_t blocks[2 * COLUMNS];
    const Columns all = {.range = {0, COLUMNS}};
    for (int row = 0; fread(blocks, COLUMNS / type->columns * type->bytes, 1, stdin) == 1; row++) {
        float weights[COLUMNS];
        if (!read_packed_row(type, blocks, all, &type->layout, row % PANEL_ROWS, weights))
            return 1;
        fwrite(weights, sizeof weights, 1, stdout);
    }
    return 0;
}
