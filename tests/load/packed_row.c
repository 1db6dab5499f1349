#include "tests/load/packed_row.h"

#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/files/tensor_file.h"
#include "engine/load/format/finite.h"

// Of the exact sizes that are needed, so that ASan sees a decoder that writes more.
static LooseRow allocate_row(int columns, size_t item_size) {
    return (LooseRow){mem_alloc(columns, item_size),
                      mem_alloc(columns / HALF_BLOCK, sizeof(GroupBits))};
}

bool read_packed_row(const BlockType *type, const uint8_t *blocks, Columns columns,
                     const Layout *layout, int row, float *out) {
    const StoredTensor tensor = {.name = "row", .file = &(TensorFile){0}};
    const StoredMatrix matrix = {.layout = type->layout,
                                 .planes[PLANE_CODES].tensor = &tensor,
                                 .details = type,
                                 .decode = blocks_decode};
    const int count = range_size(columns.range);
    const LooseRow decoded = allocate_row(ROUND_UP(columns.range.end, type->columns), 1);
    const LooseRow repacked = allocate_row(count, sizeof(float));
    const RawRow raw = {.lines[PLANE_CODES] = blocks, .columns = columns.range};
    LooseRow loose;
    Error error;
    const bool is_valid = row_decode_checked(&matrix, &raw, decoded, &loose, &error) == STATUS_OK;
    if (is_valid) {
        void *panel = mem_alloc(layout_panel_bytes(layout, count), 1);
        panel_put_row(layout, panel, row, count,
                      row_repack(&type->layout, loose, columns, layout, repacked));
        panel_read_row(layout, panel, row, count, out);
        free(panel);
    }
    free(decoded.codes);
    free(decoded.groups);
    free(repacked.codes);
    free(repacked.groups);
    return is_valid;
}
