#include "engine/load/format/single.h"

#include "engine/load/format/blocks.h"

static LooseRow pass_floats(const StoredMatrix *matrix, const RawRow *raw, LooseRow space) {
    (void)matrix;
    return (LooseRow){(uint8_t *)raw->lines[PLANE_CODES], space.groups};
}

Status stored_from_tensor(const StoredTensor *tensor, Shape shape, StoredMatrix *matrix,
                          Error *error) {
    const int columns = matrix->columns = (int)shape.sizes[shape.rank - 1];
    const BlockType *blocks = block_type_find(tensor->dtype);
    FloatType type;
    size_t row_bytes;
    if (dtype_is_float(tensor, &type)) {
        matrix->format = float_name(type);
        matrix->layout = float_layout(type);
        matrix->decode = pass_floats;
        row_bytes = columns * float_size(type);
    } else if (blocks) { // the reader has checked that rows are whole blocks
        matrix->format = blocks->name;
        matrix->layout = blocks->layout;
        matrix->details = blocks;
        matrix->decode = blocks_decode;
        row_bytes = (size_t)columns / blocks->columns * blocks->bytes;
    } else {
        return refuse_dtype(
            tensor, "BF16, F16 or F32, or in a GGUF type that llama-quantize writes", error);
    }
    matrix->planes[PLANE_CODES] = (Plane){tensor, row_bytes, .rows_a_line = 1};
    return expect_shape(tensor, shape, error);
}
