#include "engine/load/format/module.h"

#include "engine/base/str.h"
#include "engine/load/format/act_order.h"
#include "engine/load/format/e2m1.h"
#include "engine/load/format/planes.h"
#include "engine/load/format/single.h"
#include "engine/load/format/suffix.h"

// A module that is being read.
typedef struct {
    const char *name;
    size_t rows, columns;
    size_t stack; // how many matrices of that size each tensor holds, or 0 if it is no stack
    const Scheme *scheme;
    const StoredTensor *unused[SUFFIX_COUNT]; // those that it has, until a format takes them
    const StoredTensor *codes;                // or its floats; NULL if it has neither
    StoredMatrix *matrix;
    Error *error;
} Module;

// NULL if it has none.
static const StoredTensor *find_codes(const StoredTensor *const found[SUFFIX_COUNT]) {
    return found[QWEIGHT]         ? found[QWEIGHT]
           : found[WEIGHT_PACKED] ? found[WEIGHT_PACKED]
                                  : found[WEIGHT];
}

// As the writer of the module's codes would have named it.
static TensorName missing_name(const Module *module, Suffix suffix) {
    const StoredTensor *codes = module->codes;
    const bool is_parameter = module->stack > 0 && ends_with(module->name, "_proj");
    const char after = codes ? codes->name[strlen(module->name)] : is_parameter ? '_' : '.';
    const Spelling spelling = after == '.'                                  ? SPELLING_MODULE
                              : after == '\0' && suffix != WEIGHT_SCALE_INV ? SPELLING_JOINED
                                                                            : SPELLING_SHORT;
    return suffix_spell(module->name, suffix, spelling);
}

static Status refuse_lack(const Module *module, Suffix suffix) {
    const TensorName name = missing_name(module, suffix);
    refuse_missing(name.text, "", module->error);
    if (module->codes)
        error_name_file(module->error, module->codes);
    return STATUS_INVALID;
}

static Status take(Module *module, Suffix suffix, const StoredTensor **tensor) {
    *tensor = module->unused[suffix];
    module->unused[suffix] = NULL;
    return *tensor ? STATUS_OK : refuse_lack(module, suffix);
}

typedef struct {
    const char *dtype; // NULL if the caller has checked it
    size_t item_size, across;
    int rows_a_line; // WHOLE_ROW for one line a matrix, which those of a stack may share
    bool transposed;
} PlaneLayout;

static Shape lines_shape(const Module *module, size_t down, size_t across) {
    return module->stack > 0 ? (Shape){3, {module->stack, down, across}}
                             : (Shape){2, {down, across}};
}

static Status take_plane(Module *module, Suffix suffix, PlaneKind kind, PlaneLayout lines) {
    const StoredTensor *tensor;
    TRY(take(module, suffix, &tensor));
    if (lines.dtype && !dtype_is(tensor, lines.dtype))
        return refuse_dtype(tensor, lines.dtype, module->error);
    Plane *plane = &module->matrix->planes[kind];
    *plane = (Plane){tensor, lines.across * lines.item_size, lines.rows_a_line,
                     lines.transposed * lines.item_size};
    if (module->stack > 0 && lines.rows_a_line == WHOLE_ROW) {
        if (shape_is(tensor, (Shape){1, {lines.across}}))
            return STATUS_OK;
        plane->rows_a_line = (int)module->rows;
    }
    // A stack is read as one tall matrix.
    if (module->stack > 0 && (lines.transposed || module->rows % plane->rows_a_line != 0))
        return REFUSE(tensor, module->error, STATUS_UNSUPPORTED,
                      "the tensor %s holds stacked experts %s; use a checkpoint that stores them "
                      "one by one",
                      tensor->name,
                      lines.transposed ? "in GPTQ's or AWQ's packing" : "that end inside a block");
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

// For a tensor with a number for each matrix. In a stack, gate and up may have one each.
static int rows_of_scalar(const Module *module, const StoredTensor *tensor) {
    const bool is_fused = ends_with(module->name, "gate_up_proj");
    return is_fused && tensor->rank > 1 && shape_is(tensor, lines_shape(module, 2, 1))
               ? (int)module->rows / 2
               : WHOLE_ROW;
}

// Float scales: for the whole tensor, or for each row, group or block. Their shape gives which.
static Status take_float_scales(Module *module, Suffix suffix, bool transposed) {
    const StoredTensor *tensor = module->unused[suffix];
    Layout *layout = &module->matrix->layout;
    FloatType type;
    layout->group = WHOLE_ROW;
    if (!tensor)
        return refuse_lack(module, suffix);
    TRY(expect_float(tensor, &type, module->error));
    layout->scale = (ScaleType)type;

    int rows_a_line = 1;
    const bool is_grid = tensor->rank > 1 + (module->stack > 0);
    if (!is_grid &&
        (module->rows == 1 || !shape_is(tensor, lines_shape(module, module->rows, 1)))) {
        rows_a_line = rows_of_scalar(module, tensor);
    } else {
        const size_t *sizes = tensor->shape + (module->stack > 0);
        const size_t down = is_grid ? sizes[transposed] : module->rows;
        const size_t across = is_grid ? sizes[!transposed] : 1;
        layout->group = part_size(module->scheme, module->columns, across);
        if (layout->codes == CODES_FP8 && down != module->rows)
            rows_a_line = part_size(module->scheme, module->rows, down);
    }
    TRY(take_plane(
        module, suffix, PLANE_SCALES,
        (PlaneLayout){NULL, float_size(type), group_count(module), rows_a_line, transposed}));
    if (layout->group % HALF_BLOCK == 0)
        return STATUS_OK;
    return REFUSE(tensor, module->error, STATUS_UNSUPPORTED,
                  "the tensor %s is for groups of %d columns; use a checkpoint whose groups are a "
                  "multiple of %d",
                  tensor->name, layout->group, HALF_BLOCK);
}

static Status take_group_index(Module *module, Suffix suffix) {
    const ActOrder order = group_count(module) > 1 ? module->scheme->act_order : ACT_ORDER_NONE;
    const StoredTensor *tensor = module->unused[suffix];
    if (!tensor)
        return order == ACT_ORDER_ALL ? refuse_lack(module, suffix) : STATUS_OK;
    TRY(take_plane(module, suffix, PLANE_GROUP_INDEX,
                   (PlaneLayout){"I32", 4, module->columns, WHOLE_ROW, false}));
    module->matrix->has_act_order = order != ACT_ORDER_NONE;
    if (order == ACT_ORDER_NONE || module->columns <= MAX_ORDERED_COLUMNS)
        return STATUS_OK;
    return REFUSE(tensor, module->error, STATUS_UNSUPPORTED,
                  "the tensor %s reorders more than %d columns; use a checkpoint that was made "
                  "without activation order",
                  tensor->name, MAX_ORDERED_COLUMNS);
}

// Refuses words of codes whose shape fits another width that the config names. A wrong shape
// would be the wrong thing to blame.
static Status check_width(const Module *module) {
    const size_t rows = module->rows, columns = module->columns;
    const StoredTensor *codes = module->codes;
    for (size_t bits = 1; bits < 8; bits++) {
        const size_t words = CEIL_DIV(columns * bits, 32);
        if (bits != 4 && module->scheme->widths >> bits & 1 &&
            (module->unused[QWEIGHT] ? shape_is(codes, (Shape){2, {words, rows}}) ||
                                           shape_is(codes, (Shape){2, {columns, rows * bits / 32}})
                                     : shape_is(codes, lines_shape(module, rows, words))))
            return REFUSE(codes, module->error, STATUS_UNSUPPORTED,
                          "the tensor %s holds %zu-bit weights, which are not supported in "
                          "safetensors; use a checkpoint of 4 or 8 bits, or a GGUF file",
                          codes->name, bits);
    }
    return STATUS_OK;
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
    TRY(take_plane(module, WEIGHT, PLANE_CODES, (PlaneLayout){NULL, 1, module->columns, 1, false}));
    // Despite its name, weight_scale_inv multiplies.
    if (!module->unused[WEIGHT_SCALE] && !module->unused[WEIGHT_SCALE_INV]) {
        const TensorName names[] = {missing_name(module, WEIGHT_SCALE_INV),
                                    missing_name(module, WEIGHT_SCALE)};
        return REFUSE(module->codes, module->error, STATUS_INVALID,
                      "the checkpoint lacks the tensor %s or %s; download it again", names[0].text,
                      names[1].text);
    }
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
                   (PlaneLayout){dtype, size, module->columns / per_item, 1, false}));
    if (!module->unused[WEIGHT_SCALE]) {
        const TensorName scales = missing_name(module, WEIGHT_SCALE);
        return REFUSE(module->codes, module->error, STATUS_INVALID,
                      "the tensor %s is stored as %s; it needs the tensor %s, which "
                      "the checkpoint lacks",
                      module->codes->name, dtype, scales.text);
    }
    TRY(take_float_scales(module, WEIGHT_SCALE, false));
    if (module->unused[WEIGHT_ZERO_POINT] || module->scheme->is_asymmetric) {
        const int scale_rows = module->matrix->planes[PLANE_SCALES].rows_a_line;
        module->matrix->layout.offset = OFFSET_ZERO_POINT;
        TRY(take_plane(
            module, WEIGHT_ZERO_POINT, PLANE_ZEROS,
            (PlaneLayout){dtype, size, group_count(module), MAX(per_item, scale_rows), false}));
    }
    return take_group_index(module, WEIGHT_G_IDX);
}

// The scales' type tells NVFP4 from MXFP4, and the codes' name compressed-tensors from the others.
static Status read_fp4(Module *module, Suffix codes) {
    const StoredTensor *scales = module->unused[WEIGHT_SCALE];
    if (!scales)
        return refuse_lack(module, WEIGHT_SCALE);
    const bool is_nvfp4 = dtype_is(scales, "F8_E4M3");
    if (!is_nvfp4 && !dtype_is(scales, "U8") && !dtype_is(scales, "F8_E8M0"))
        return refuse_dtype(scales, "F8_E4M3, F8_E8M0 or U8", module->error);
    module->matrix->format = is_nvfp4 ? "NVFP4" : "MXFP4";
    module->matrix->layout =
        (Layout)E2M1_LAYOUT(is_nvfp4 ? SCALE_E4M3 : SCALE_E8M0, is_nvfp4 ? 16 : 32);
    TRY(take_plane(module, codes, PLANE_CODES,
                   (PlaneLayout){NULL, 1, module->columns / 2, 1, false}));
    TRY(take_plane(module, WEIGHT_SCALE, PLANE_SCALES,
                   (PlaneLayout){NULL, 1, group_count(module), 1, false}));
    if (!is_nvfp4)
        return STATUS_OK;
    module->matrix->divides_by_global = codes == WEIGHT_PACKED;
    const Suffix global = codes == WEIGHT_PACKED ? WEIGHT_GLOBAL_SCALE : WEIGHT_SCALE_2;
    FloatType *type = &module->matrix->global_type;
    const StoredTensor *tensor = module->unused[global];
    if (!tensor)
        return refuse_lack(module, global);
    TRY(expect_float(tensor, type, module->error));
    return take_plane(
        module, global, PLANE_GLOBAL_SCALE,
        (PlaneLayout){NULL, float_size(*type), 1, rows_of_scalar(module, tensor), false});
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
                   is_awq ? (PlaneLayout){"I32", 4, module->columns, per_word, true}
                          : (PlaneLayout){"I32", 4, module->columns / per_word, 1, true}));
    TRY(take_float_scales(module, SCALES, true));
    TRY(take_plane(module, QZEROS, PLANE_ZEROS,
                   (PlaneLayout){"I32", 4, group_count(module), per_word, true}));
    return take_group_index(module, G_IDX);
}

static Status read_any(Module *module) {
    module->matrix->decode = planes_decode;
    module->matrix->check = planes_check;
    if (module->codes && dtype_is(module->codes, "I32"))
        TRY(check_width(module));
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
    const size_t stack = shape.rank > 2 ? shape.sizes[0] : 0;
    Module module = {name, rows, columns, stack, scheme, .matrix = matrix, .error = error};
    TRY(suffix_find_all(tensors, name, stack > 0, module.unused, error));
    module.codes = find_codes(module.unused);
    matrix->is_routed = stack > 0 || strstr(name, ".experts.");
    matrix->columns = (int)columns;
    TRY(read_any(&module));
    for (Suffix suffix = 0; suffix < SUFFIX_COUNT; suffix++)
        if (module.unused[suffix])
            return REFUSE(module.unused[suffix], error, STATUS_UNSUPPORTED,
                          "the tensor %s does not go with weights in %s; use a checkpoint that was "
                          "saved compressed, in one format for each module",
                          module.unused[suffix]->name, matrix->format);
    return STATUS_OK;
}
