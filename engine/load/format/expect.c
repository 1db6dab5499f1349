#include "engine/load/format/expect.h"

#include "engine/base/str.h"
#include "engine/files/tensor_file.h"

void error_name_file(Error *error, const StoredTensor *tensor) {
    error_prefix(error, "%s", tensor->file->path);
}

bool dtype_is(const StoredTensor *tensor, const char *dtype) {
    return strcmp(tensor->dtype, dtype) == 0;
}

bool dtype_is_float(const StoredTensor *tensor, FloatType *type) {
    for (FloatType each = 0; each < FLOAT_TYPE_COUNT; each++) {
        if (dtype_is(tensor, float_name(each))) {
            *type = each;
            return true;
        }
    }
    return false;
}

bool shape_is(const StoredTensor *tensor, Shape shape) {
    for (int stored = 0, wanted = 0;; stored++, wanted++) {
        while (stored < tensor->rank && tensor->shape[stored] == 1)
            stored++;
        while (wanted < shape.rank && shape.sizes[wanted] == 1)
            wanted++;
        if (stored == tensor->rank || wanted == shape.rank)
            return stored == tensor->rank && wanted == shape.rank;
        if (tensor->shape[stored] != shape.sizes[wanted])
            return false;
    }
}

static void write_shape(Buffer *out, int rank, const size_t *sizes) {
    buffer_append_byte(out, '[');
    for (int i = 0; i < rank; i++)
        buffer_printf(out, i > 0 ? ", %zu" : "%zu", sizes[i]);
    buffer_append_byte(out, ']');
}

Status expect_shape(const StoredTensor *tensor, Shape shape, Error *error) {
    if (shape_is(tensor, shape))
        return STATUS_OK;
    AUTO(buffer_free) Buffer stored = {0}, wanted = {0};
    write_shape(&stored, tensor->rank, tensor->shape);
    write_shape(&wanted, shape.rank, shape.sizes);
    error_set(error,
              "the tensor %s has the shape %s, but the config asks for %s; use the config that "
              "came with these weights",
              tensor->name, stored.data, wanted.data);
    error_name_file(error, tensor);
    return STATUS_INVALID;
}

Status expect_float(const StoredTensor *tensor, FloatType *type, Error *error) {
    return dtype_is_float(tensor, type) ? STATUS_OK
                                        : refuse_dtype(tensor, "BF16, F16 or F32", error);
}

Status refuse_missing(const char *module, const char *suffix, Error *error) {
    return FAIL(error, STATUS_INVALID,
                "the checkpoint lacks the tensor %s%s%s; download it again, and check that the "
                "config belongs to these weights",
                module, *suffix ? "." : "", suffix);
}

Status refuse_dtype(const StoredTensor *tensor, const char *wanted, Error *error) {
    return REFUSE(tensor, error, STATUS_UNSUPPORTED,
                  "the tensor %s is stored as %s; use a checkpoint that has it in %s", tensor->name,
                  tensor->dtype, wanted);
}
