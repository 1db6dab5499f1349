#include "engine/load/format/module.h"

#include <stdio.h>

#include "engine/load/format/e2m1.h"
#include "engine/load/format/planes.h"
#include "engine/load/format/single.h"

typedef enum {
    WEIGHT,
    WEIGHT_PACKED,
    QWEIGHT,
    FIRST_COMPANION,
    WEIGHT_SCALE = FIRST_COMPANION,
    WEIGHT_SCALE_INV,
    WEIGHT_SCALE_2,
    WEIGHT_GLOBAL_SCALE,
    WEIGHT_ZERO_POINT,
    WEIGHT_G_IDX,
    SCALES,
    QZEROS,
    G_IDX,
    SUFFIX_COUNT,
} Suffix;

static const char *const suffixes[SUFFIX_COUNT] = {
    "weight",
    "weight_packed",
    "qweight",
    "weight_scale",
    "weight_scale_inv",
    "weight_scale_2",
    "weight_global_scale",
    "weight_zero_point",
    "weight_g_idx",
    "scales",
    "qzeros",
    "g_idx",
};

// A module that is being read.
typedef struct {
    const char *name;
    size_t rows, columns;
    size_t stack; // 1, or how many matrices of that size each tensor holds
    const Scheme *scheme;
    const StoredTensor *unused[SUFFIX_COUNT]; // those that it has, until a format takes them
    StoredMatrix *matrix;
    Error *error;
} Module;

static void find_tensors(const Tensors *tensors, const char *name, Suffix end,
                         const StoredTensor *found[SUFFIX_COUNT]) {
    char full[320];
    const int length = snprintf(full, sizeof full - 32, "%s.", name);
    for (Suffix suffix = 0; suffix < end && length < (int)sizeof full - 32; suffix++) {
        memcpy(full + length, suffixes[suffix], strlen(suffixes[suffix]) + 1);
        found[suffix] = tensors_find(tensors, full);
    }
}

bool module_exists(const Tensors *tensors, const char *name) {
    const StoredTensor *found[SUFFIX_COUNT] = {0};
    find_tensors(tensors, name, FIRST_COMPANION, found);
    return found[WEIGHT] || found[WEIGHT_PACKED] || found[QWEIGHT];
}

bool module_has_suffix(const char *suffix) {
    for (Suffix each = 0; each < SUFFIX_COUNT; each++)
        if (strcmp(suffix, suffixes[each]) == 0)
            return true;
    return false;
}

static Status take(Module *module, Suffix suffix, const StoredTensor **tensor) {
    *tensor = module->unused[suffix];
    module->unused[suffix] = NULL;
    if (*tensor)
        return STATUS_OK;
    refuse_missing(module->name, suffixes[suffix], module->error);
    return STATUS_INVALID;
}

typedef struct {
    const char *dtype; // NULL if the caller has checked it
    size_t item_size, across;
    int rows_a_line;
    bool transposed;
} Lines;

static Shape lines_shape(const Module *module, size_t down, size_t across) {
    return module->stack > 1 ? (Shape){3, {module->stack, down, across}}
                             : (Shape){2, {down, across}};
}

static Status take_plane(Module *module, Suffix suffix, PlaneKind kind, Lines lines) {
    const StoredTensor *tensor;
    TRY(take(module, suffix, &tensor));
    if (lines.dtype && !dtype_is(tensor, lines.dtype))
        return refuse_dtype(tensor, lines.dtype, module->error);
    module->matrix->planes[kind] = (Plane){tensor, lines.across * lines.item_size,
                                           lines.rows_a_line, lines.transposed * lines.item_size};
    if (module->stack > 1 && (lines.transposed || lines.rows_a_line > 1))
        return FAIL(module->error, STATUS_UNSUPPORTED,
                    "the tensor %s holds stacked experts, but not row by row; use a checkpoint "
                    "with scales for each row or group",
                    tensor->name);
    const size_t down = CEIL_DIV(module->rows, lines.rows_a_line);
    return expect_shape(tensor,
                        lines.transposed ? (Shape){2, {lines.across, down}}
                                         : lines_shape(module, down, lines.across),
                        module->error);
}

static size_t group_count(const Module *module) {
    return CEIL_DIV(module->columns, module->matrix->layout.group);
}

// The size of the parts, if `count` of them cover `extent`. Where that cannot be, it gives a size
// that the config allows, for the shape to be refused against.
static int part_size(const Scheme *scheme, size_t extent, size_t count) {
    for (int i = 0; i < scheme->size_count; i++)
        if (CEIL_DIV(extent, scheme->sizes[i]) == count)
            return count == 1 ? WHOLE_ROW : scheme->sizes[i];
    if (scheme->size_count > 0)
        return scheme->sizes[0];
    return count > 1 && extent % count == 0 ? (int)(extent / count) : WHOLE_ROW;
}

// Float scales: for the whole tensor, or for each row, group or block. Their shape gives which.
static Status take_float_scales(Module *module, Suffix suffix, bool transposed) {
    const StoredTensor *tensor = module->unused[suffix];
    Layout *layout = &module->matrix->layout;
    FloatType type;
    layout->group = WHOLE_ROW;
    if (!tensor)
        return refuse_missing(module->name, suffixes[suffix], module->error);
    TRY(expect_float(tensor, &type, module->error));
    layout->scale = (ScaleType)type;

    int rows_a_line = 1;
    if (tensor->rank < 2 && shape_is(tensor, (Shape){0})) {
        rows_a_line = WHOLE_ROW;
    } else {
        const size_t *sizes = tensor->shape + (module->stack > 1);
        const bool is_grid = tensor->rank > 1 + (module->stack > 1);
        const size_t down = is_grid ? sizes[transposed] : module->rows;
        const size_t across = is_grid ? sizes[!transposed] : 1;
        layout->group = part_size(module->scheme, module->columns, across);
        if (layout->codes == CODES_FP8 && down != module->rows)
            rows_a_line = part_size(module->scheme, module->rows, down);
    }
    TRY(take_plane(module, suffix, PLANE_SCALES,
                   (Lines){NULL, float_size(type), group_count(module), rows_a_line, transposed}));
    if (layout->group % HALF_BLOCK == 0)
        return STATUS_OK;
    return FAIL(module->error, STATUS_UNSUPPORTED,
                "the tensor %s is for groups of %d columns; use a checkpoint whose groups are a "
                "multiple of %d",
                tensor->name, layout->group, HALF_BLOCK);
}

static Status take_group_index(Module *module, Suffix suffix) {
    return module->unused[suffix] ? take_plane(module, suffix, PLANE_GROUP_INDEX,
                                               (Lines){"I32", 4, module->columns, WHOLE_ROW, false})
                                  : STATUS_OK;
}

static void set_integers(Module *module, const char *format, int bits, Packing packing) {
    module->matrix->format = format;
    module->matrix->packing = packing;
    module->matrix->layout =
        (Layout){bits == 4 ? CODES_4 : CODES_8, .zero = 1 << (bits - 1), .top = (1 << bits) - 1};
}

static Status read_fp8(Module *module) {
    module->matrix->format = "FP8";
    module->matrix->layout = (Layout){.codes = CODES_FP8};
    TRY(take_plane(module, WEIGHT, PLANE_CODES, (Lines){NULL, 1, module->columns, 1, false}));
    // Despite its name, weight_scale_inv multiplies.
    if (!module->unused[WEIGHT_SCALE] && !module->unused[WEIGHT_SCALE_INV])
        return FAIL(module->error, STATUS_INVALID,
                    "the checkpoint lacks the tensor %s.weight_scale_inv or %s.weight_scale; "
                    "download it again",
                    module->name, module->name);
    return take_float_scales(module, module->unused[WEIGHT_SCALE] ? WEIGHT_SCALE : WEIGHT_SCALE_INV,
                             false);
}

// compressed-tensors' integers: bytes, or words of `bits`-bit codes.
static Status read_integers(Module *module, Suffix codes, int bits) {
    const bool is_packed = codes == WEIGHT_PACKED;
    const int size = is_packed ? 4 : 1, per_item = size * 8 / bits;
    const char *dtype = is_packed ? "I32" : "I8";
    set_integers(module, bits == 4 ? "INT4" : "INT8", bits,
                 is_packed ? PACKING_PLAIN : PACKING_SIGNED);
    TRY(take_plane(module, codes, PLANE_CODES,
                   (Lines){dtype, size, module->columns / per_item, 1, false}));
    if (!module->unused[WEIGHT_SCALE])
        return FAIL(module->error, STATUS_INVALID,
                    "the tensor %s.%s is stored as %s; it needs the tensor %s.weight_scale, which "
                    "the checkpoint lacks",
                    module->name, suffixes[codes], dtype, module->name);
    TRY(take_float_scales(module, WEIGHT_SCALE, false));
    if (module->unused[WEIGHT_ZERO_POINT] || module->scheme->is_asymmetric) {
        const int scale_rows = module->matrix->planes[PLANE_SCALES].rows_a_line;
        module->matrix->layout.offset = OFFSET_ZERO_POINT;
        TRY(take_plane(
            module, WEIGHT_ZERO_POINT, PLANE_ZEROS,
            (Lines){dtype, size, group_count(module), MAX(per_item, scale_rows), false}));
    }
    return take_group_index(module, WEIGHT_G_IDX);
}

// The scales' type tells NVFP4 from MXFP4, and the codes' name compressed-tensors from the others.
static Status read_fp4(Module *module, Suffix codes) {
    const StoredTensor *scales = module->unused[WEIGHT_SCALE];
    if (!scales)
        return refuse_missing(module->name, suffixes[WEIGHT_SCALE], module->error);
    const bool is_nvfp4 = dtype_is(scales, "F8_E4M3");
    if (!is_nvfp4 && !dtype_is(scales, "U8") && !dtype_is(scales, "F8_E8M0"))
        return refuse_dtype(scales, "F8_E4M3, F8_E8M0 or U8", module->error);
    module->matrix->format = is_nvfp4 ? "NVFP4" : "MXFP4";
    module->matrix->layout =
        (Layout)E2M1_LAYOUT(is_nvfp4 ? SCALE_E4M3 : SCALE_E8M0, is_nvfp4 ? 16 : 32);
    TRY(take_plane(module, codes, PLANE_CODES, (Lines){NULL, 1, module->columns / 2, 1, false}));
    TRY(take_plane(module, WEIGHT_SCALE, PLANE_SCALES,
                   (Lines){NULL, 1, group_count(module), 1, false}));
    if (!is_nvfp4)
        return STATUS_OK;
    module->matrix->divides_by_global = codes == WEIGHT_PACKED;
    const Suffix global = codes == WEIGHT_PACKED ? WEIGHT_GLOBAL_SCALE : WEIGHT_SCALE_2;
    FloatType *type = &module->matrix->global_type;
    if (module->unused[global])
        TRY(expect_float(module->unused[global], type, module->error));
    return take_plane(module, global, PLANE_GLOBAL_SCALE,
                      (Lines){NULL, float_size(*type), 1, WHOLE_ROW, false});
}

// Both store every tensor transposed. GPTQ packs a word along a row, and AWQ along a column.
static Status read_gptq_or_awq(Module *module) {
    const Scheme *scheme = module->scheme;
    const StoredTensor *codes = module->unused[QWEIGHT];
    const bool is_gptq_8 = shape_is(codes, (Shape){2, {module->columns / 4, module->rows}});
    const bool is_gptq_4 = shape_is(codes, (Shape){2, {module->columns / 8, module->rows}});
    const bool is_awq = shape_is(codes, (Shape){2, {module->columns, module->rows / 8}}) ||
                        (scheme->is_awq && !is_gptq_4 && !is_gptq_8);
    const int bits = is_gptq_8 ? 8 : 4, per_word = 32 / bits;
    set_integers(module, is_awq ? "AWQ" : "GPTQ", bits,
                 is_awq                   ? PACKING_AWQ
                 : scheme->zeros_as_given ? PACKING_PLAIN
                                          : PACKING_LESS_ONE);
    if (is_awq || scheme->is_asymmetric)
        module->matrix->layout.offset = OFFSET_ZERO_POINT;
    TRY(take_plane(module, QWEIGHT, PLANE_CODES,
                   is_awq ? (Lines){"I32", 4, module->columns, per_word, true}
                          : (Lines){"I32", 4, module->columns / per_word, 1, true}));
    TRY(take_float_scales(module, SCALES, true));
    TRY(take_plane(module, QZEROS, PLANE_ZEROS,
                   (Lines){"I32", 4, group_count(module), per_word, true}));
    return take_group_index(module, G_IDX);
}

static Status read_any(Module *module) {
    module->matrix->decode = planes_decode;
    module->matrix->check = planes_check;
    if (module->unused[QWEIGHT])
        return read_gptq_or_awq(module);

    const StoredTensor *packed = module->unused[WEIGHT_PACKED], *weight = module->unused[WEIGHT];
    if (packed && dtype_is(packed, "U8"))
        return read_fp4(module, WEIGHT_PACKED);
    const Shape bytes = lines_shape(module, module->rows, module->columns / 4); // four to a word
    if (packed)
        return read_integers(module, WEIGHT_PACKED, shape_is(packed, bytes) ? 8 : 4);
    if (weight && dtype_is(weight, "F8_E4M3"))
        return read_fp8(module);
    if (weight && dtype_is(weight, "I8"))
        return read_integers(module, WEIGHT, 8);
    if (weight && dtype_is(weight, "U8"))
        return read_fp4(module, WEIGHT);

    FloatType type;
    module->matrix->check = NULL;
    TRY(take(module, WEIGHT, &weight));
    if (!dtype_is_float(weight, &type))
        return refuse_dtype(weight, "BF16, F16, F32, F8_E4M3, I8 or U8", module->error);
    return stored_from_tensor(weight, lines_shape(module, module->rows, module->columns),
                              module->matrix, module->error);
}

Status stored_from_module(const Tensors *tensors, const Scheme *scheme, const char *name,
                          Shape shape, StoredMatrix *matrix, Error *error) {
    const size_t rows = shape.sizes[shape.rank - 2], columns = shape.sizes[shape.rank - 1];
    const size_t stack = shape.rank > 2 ? shape.sizes[0] : 1;
    Module module = {name, rows, columns, stack, scheme, .matrix = matrix, .error = error};
    find_tensors(tensors, name, SUFFIX_COUNT, module.unused);
    matrix->columns = (int)columns;
    TRY(read_any(&module));
    for (Suffix suffix = 0; suffix < SUFFIX_COUNT; suffix++)
        if (module.unused[suffix])
            return FAIL(error, STATUS_UNSUPPORTED,
                        "the tensor %s does not go with weights in %s; use a checkpoint that was "
                        "saved compressed, in one format for each module",
                        module.unused[suffix]->name, matrix->format);
    return STATUS_OK;
}
