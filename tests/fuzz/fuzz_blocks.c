// An input is a byte that picks a GGUF type, one that picks a cut, and a row of 256 columns. If
// that loads, its weights are finite, and neither the cut nor a partner of any type changes one.
#include "tests/fuzz/fuzz.h"
#include "tests/load/packed_row.h"

enum {
    COLUMNS = 256
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    const BlockType *type = &ggml_types[data[0] % ggml_type_count];
    const size_t row_bytes = (size_t)COLUMNS / type->columns * type->bytes;
    if (size < 2 + row_bytes)
        return 0;
    const uint8_t *blocks = data + size - row_bytes; // so that ASan sees a read past them
    const int row = data[1] / 16;
    const Columns all = {.range = {0, COLUMNS}},
                  cut = {.range = {data[1] % 16 * HALF_BLOCK, COLUMNS}};

    float whole[COLUMNS], part[COLUMNS];
    if (!read_packed_row(type, blocks, all, &type->layout, row, whole))
        return 0;
    REQUIRE(isfinite(largest_magnitude(whole, COLUMNS)));
    for (size_t i = 0; i <= ggml_type_count; i++) {
        const Layout other = i < ggml_type_count ? ggml_types[i].layout : float_layout(FLOAT_F16);
        const Layout both = layout_join(layout_cut(type->layout, cut), layout_cut(other, cut));
        REQUIRE(read_packed_row(type, blocks, cut, &both, row, part));
        for (int k = cut.range.begin; k < COLUMNS; k++)
            REQUIRE(part[k - cut.range.begin] == whole[k]);
    }
    return 0;
}
