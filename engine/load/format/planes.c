#include "engine/load/format/planes.h"

#include <stdatomic.h>

#include "engine/base/log.h"
#include "engine/load/format/e2m1.h"
#include "engine/load/format/expect.h"
#include "engine/load/format/finite.h"

const uint8_t e2m1_levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

static int code_bits(const StoredMatrix *matrix) {
    return matrix->layout.codes == CODES_4 ? 4 : 8;
}

// A word with 1 in the place of each code.
static uint32_t each_code(const StoredMatrix *matrix) {
    return code_bits(matrix) == 4 ? 0x11111111 : 0x01010101;
}

// A word holds the codes of consecutive rows.
static uint32_t code_of_row(const StoredMatrix *matrix, uint32_t word, size_t row) {
    const size_t bits = code_bits(matrix), index = row % (32 / bits);
    const size_t place = matrix->packing == PACKING_AWQ ? index / 2 + index % 2 * 4 : index;
    return word >> place * bits & ((1U << bits) - 1);
}

static uint8_t *decode_codes(const StoredMatrix *matrix, const RawRow *raw, uint8_t *restrict out) {
    const uint8_t *restrict line = raw->lines[PLANE_CODES];
    const int begin = raw->columns.begin, end = raw->columns.end;
    if (matrix->packing == PACKING_AWQ) {
        for (int k = begin; k < end; k++)
            out[k] = (uint8_t)code_of_row(matrix, load_bits(line, 4, k), raw->index);
    } else if (matrix->packing == PACKING_SIGNED) {
        for (int k = begin; k < end; k++)
            out[k] = line[k] ^ 0x80;
    } else if (matrix->layout.codes == CODES_4) {
        for (size_t i = begin / 2; i < (size_t)end / 2; i++) {
            out[2 * i] = line[i] & 15;
            out[2 * i + 1] = line[i] >> 4;
        }
    } else {
        return (uint8_t *)raw->lines[PLANE_CODES];
    }
    return out;
}

static uint32_t zero_point(const StoredMatrix *matrix, const RawRow *raw, int group) {
    if (matrix->packing == PACKING_SIGNED)
        return raw->lines[PLANE_ZEROS][group] ^ 0x80;
    // The writer subtracted from the whole word, so a zero point of 0 borrowed from the next.
    const uint32_t added = matrix->packing == PACKING_LESS_ONE ? each_code(matrix) : 0;
    return code_of_row(matrix, load_bits(raw->lines[PLANE_ZEROS], 4, group) + added, raw->index);
}

static float global_scale(const StoredMatrix *matrix, const RawRow *raw) {
    const uint8_t *line = raw->lines[PLANE_GLOBAL_SCALE];
    const float stored = line ? float_load(matrix->global_type, line, 0) : 1;
    return matrix->divides_by_global ? 1 / stored : stored;
}

// An expert that calibration never reached may have an amax of 0. Its global scale is then 0, or
// infinite where it divides, and its blocks' scales may be 0 / 0. None of its weights is left.
static bool is_uncalibrated(const StoredMatrix *matrix, const RawRow *raw) {
    const uint8_t *line = raw->lines[PLANE_GLOBAL_SCALE];
    return line && matrix->is_routed &&
           (float_load(matrix->global_type, line, 0) == 0 || global_scale(matrix, raw) == 0);
}

LooseRow planes_decode(const StoredMatrix *matrix, const RawRow *raw, LooseRow space) {
    const Layout *layout = &matrix->layout;
    const uint8_t *scales = raw->lines[PLANE_SCALES];
    const size_t size = scale_size(layout->scale);
    const uint32_t outer = e2m1_outer_scale(global_scale(matrix, raw)); // only FP4 has one
    const int end = CEIL_DIV(raw->columns.end, layout->group);
    for (int g = raw->columns.begin / layout->group; g < end; g++)
        space.groups[g] = (GroupBits){
            .scale = size == 1   ? scales[g]
                     : size == 2 ? load_bits(scales, 2, g)
                                 : load_bits(scales, 4, g),
            .offset = layout->offset == OFFSET_ZERO_POINT ? zero_point(matrix, raw, g) : 0,
            .outer_scale = outer,
        };
    if (is_uncalibrated(matrix, raw))
        memset(space.groups, 0, end * sizeof *space.groups);
    return (LooseRow){decode_codes(matrix, raw, space.codes), space.groups};
}

static Status check_group_index(const StoredMatrix *matrix, const RawRow *raw, Error *error) {
    const uint8_t *line = raw->lines[PLANE_GROUP_INDEX];
    const StoredTensor *tensor = matrix->planes[PLANE_GROUP_INDEX].tensor;
    const bool is_unset = load_bits(line, 4, 0) == UINT32_MAX;
    for (int k = 0; k < matrix->columns; k++)
        if (load_bits(line, 4, k) != (is_unset ? UINT32_MAX : (uint32_t)(k / matrix->layout.group)))
            return REFUSE(tensor, error, STATUS_INVALID,
                          "the tensor %s reorders the columns' groups, but the config says neither "
                          "\"desc_act\": true nor \"actorder\": \"group\"; use the config that "
                          "came with these weights",
                          tensor->name);
    return STATUS_OK;
}

// Symmetric GPTQ files hold the middle code, or one less, whatever version they claim.
static Status check_unused_zeros(const StoredMatrix *matrix, const RawRow *raw, Error *error) {
    const Plane *zeros = &matrix->planes[PLANE_ZEROS];
    const uint32_t middle = matrix->layout.zero * each_code(matrix);
    for (size_t g = 0; g < zeros->line_bytes / 4; g++) {
        const uint32_t word = load_bits(raw->lines[PLANE_ZEROS], 4, g);
        if (word != middle && word != middle - each_code(matrix))
            return REFUSE(zeros->tensor, error, STATUS_INVALID,
                          "the tensor %s holds zero points, but the config does not say \"sym\": "
                          "false; use the config that came with these weights",
                          zeros->tensor->name);
    }
    return STATUS_OK;
}

static Status check_global_scale(const StoredMatrix *matrix, const RawRow *raw, Error *error) {
    static atomic_bool has_warned; // a checkpoint may have hundreds of them
    const StoredTensor *tensor = matrix->planes[PLANE_GLOBAL_SCALE].tensor;
    const float stored = float_load(matrix->global_type, raw->lines[PLANE_GLOBAL_SCALE], 0);
    if (!is_uncalibrated(matrix, raw))
        return isfinite(stored) && isfinite(global_scale(matrix, raw))
                   ? STATUS_OK
                   : refuse_not_finite(tensor, error);
    if (!atomic_exchange(&has_warned, true))
        log_warning("%s holds a global scale of %g, as for an expert that calibration never "
                    "reached; all such experts output zeros",
                    tensor->name, stored);
    return STATUS_OK;
}

Status planes_check(const StoredMatrix *matrix, const RawRow *raw, Error *error) {
    if (raw->lines[PLANE_GLOBAL_SCALE])
        TRY(check_global_scale(matrix, raw, error));
    if (raw->lines[PLANE_GROUP_INDEX] && !matrix->has_act_order &&
        raw->index % matrix->planes[PLANE_GROUP_INDEX].rows_a_line == 0)
        TRY(check_group_index(matrix, raw, error));
    if (raw->lines[PLANE_ZEROS] && matrix->layout.offset == OFFSET_NONE)
        TRY(check_unused_zeros(matrix, raw, error));
    return STATUS_OK;
}
