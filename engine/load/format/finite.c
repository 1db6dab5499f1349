#include "engine/load/format/finite.h"

#include "engine/load/tensor_file.h"

enum {
    E4M3_NAN = 0x7F, // with either sign. The kernels would read it as a number
    E4M3_LARGEST = 448,
};

Status refuse_not_finite(const StoredTensor *tensor, Error *error) {
    return FAIL(
        error, STATUS_INVALID,
        "%s: the tensor %.200s makes the weights infinite or NaN; download it again, or use "
        "another checkpoint",
        tensor->file->path, tensor->name);
}

// Whether any item has all the bits of `mask`. Adding the mask's lowest bit carries out of it only
// then, which tests a word of items at once. Rows are whole words.
static bool any_has_all(const uint8_t *items, size_t item_size, Range range, uint32_t mask) {
    const uint64_t each = UINT64_MAX / (UINT64_MAX >> (64 - 8 * item_size));
    const uint64_t masks = each * mask, ones = each * (mask & -mask);
    uint64_t sums = 0;
    for (size_t at = range.begin * item_size; at < range.end * item_size; at += sizeof sums) {
        uint64_t word;
        memcpy(&word, items + at, sizeof word);
        sums |= (word & masks) + ones;
    }
    return sums & each << (8 * item_size - 1);
}

static bool codes_are_finite(const Layout *layout, const uint8_t *codes, Range columns) {
    static const uint32_t exponents[] = {
        [FLOAT_BF16] = 0x7F80, [FLOAT_F16] = 0x7C00, [FLOAT_F32] = 0x7F800000};
    if (layout->codes == CODES_NONE)
        return !any_has_all(codes, float_size(layout->type), columns, exponents[layout->type]);
    return layout->codes != CODES_FP8 || !any_has_all(codes, 1, columns, E4M3_NAN);
}

// All of a number's bits but its sign.
static int32_t magnitude_mask(ScaleType type) {
    return type == SCALE_E8M0 ? 0xFF : (int32_t)(UINT32_MAX >> (33 - 8 * scale_size(type)));
}

// Magnitudes are in the order of their bits, with NaN last. So one group that has the largest of
// each number stands for them all.
static bool scales_are_finite(const Layout *layout, const GroupBits *groups, Range columns) {
    const int32_t inner = magnitude_mask(layout->scale);
    const int32_t outer = magnitude_mask((ScaleType)outer_scale_type(layout->scale));
    const int end = CEIL_DIV(columns.end, layout->group);
    int32_t scale = 0, offset = 0, outer_scale = 0, outer_offset = 0;
    for (int g = columns.begin / layout->group; g < end; g++) {
        scale = MAX(scale, (int32_t)groups[g].scale & inner);
        offset = MAX(offset, (int32_t)groups[g].offset & inner);
        outer_scale = MAX(outer_scale, (int32_t)groups[g].outer_scale & outer);
        outer_offset = MAX(outer_offset, (int32_t)groups[g].outer_offset & outer);
    }
    const Affine most =
        layout_affine(layout, (GroupBits){scale, offset, outer_scale, outer_offset});
    const float top = layout->codes == CODES_FP8 ? E4M3_LARGEST : (float)layout->top;
    return isfinite(most.scale * top) && isfinite(most.offset) &&
           !(layout->scale == SCALE_E4M3 && scale == E4M3_NAN);
}

// A weight that is quantized here shows in its group's scale.
Status row_decode_checked(const StoredMatrix *matrix, const RawRow *raw, LooseRow space,
                          LooseRow *row, Error *error) {
    if (matrix->check)
        TRY(matrix->check(matrix, raw, error));
    *row = matrix->decode(matrix, raw, space);
    const Layout *layout = &matrix->layout;
    const StoredTensor *codes = matrix->planes[PLANE_CODES].tensor;
    const StoredTensor *scales = matrix->planes[PLANE_SCALES].tensor;
    const StoredTensor *global = matrix->planes[PLANE_GLOBAL_SCALE].tensor;
    if (!codes) // they are random
        return STATUS_OK;
    if (!codes_are_finite(layout, row->codes, raw->columns))
        return refuse_not_finite(codes, error);
    if (layout->codes == CODES_NONE || scales_are_finite(layout, row->groups, raw->columns))
        return STATUS_OK;
    refuse_not_finite(scales ? scales : codes, error);
    if (global)
        error_prefix(error, "with %.200s", global->name);
    return STATUS_INVALID;
}
