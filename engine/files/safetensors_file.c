#include "engine/files/safetensors_file.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100000000, // the format's own limit
};

typedef struct {
    const char *name;
    size_t bits;
} Dtype;

static const Dtype dtypes[] = {
    {"BF16", 16},   {"F16", 16},    {"F32", 32},        {"F64", 64},        {"C64", 64},
    {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E8M0", 8},
    {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4},          {"BOOL", 8},        {"U8", 8},
    {"I8", 8},      {"U16", 16},    {"I16", 16},        {"U32", 32},        {"I32", 32},
    {"U64", 64},    {"I64", 64},
};

// These checks give only the cause. safetensors_file_open adds the path and the remedy.

static bool to_size(const Json *value, size_t *size) {
    int64_t number;
    if (!json_to_int64(value, &number) || number < 0)
        return false;
    *size = (size_t)number;
    return true;
}

static const Dtype *find_dtype(Str name) {
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (str_is(name, dtypes[i].name))
            return &dtypes[i];
    return NULL;
}

static Status parse_shape(const Json *shape, StoredTensor *tensor, Error *error) {
    if (json_type(shape) != JSON_ARRAY)
        return FAIL(error, STATUS_INVALID, "it has no shape");
    JSON_FOR_EACH (extent, shape) {
        if (tensor->rank == TENSOR_MAX_RANK)
            return FAIL(error, STATUS_UNSUPPORTED, "it has more than %d dimensions",
                        TENSOR_MAX_RANK);
        if (!to_size(extent, &tensor->shape[tensor->rank++]))
            return FAIL(error, STATUS_INVALID, "its shape is not a list of sizes");
    }
    return STATUS_OK;
}

static Status count_bytes(const Dtype *dtype, StoredTensor *tensor, Error *error) {
    size_t bits = dtype->bits;
    for (int i = 0; i < tensor->rank; i++)
        if (!checked_multiply(bits, tensor->shape[i], &bits))
            return FAIL(error, STATUS_INVALID, "its size overflows");
    if (bits % 8 != 0)
        return FAIL(error, STATUS_INVALID, "its size is not a whole number of bytes");
    tensor->bytes = bits / 8;
    return STATUS_OK;
}

static Status parse_tensor(const Json *entry, uint64_t data_start, StoredTensor *tensor,
                           Error *error) {
    if (strlen(tensor->name) != json_key(entry).size)
        return FAIL(error, STATUS_INVALID, "its name holds a NUL");
    const Str dtype_name = json_get_string(entry, "dtype");
    if (dtype_name.size == 0)
        return FAIL(error, STATUS_INVALID, "it has no dtype");
    const Dtype *dtype = find_dtype(dtype_name);
    if (!dtype)
        return FAIL(error, STATUS_UNSUPPORTED, "its dtype %.32s is unknown", dtype_name.data);
    tensor->dtype = dtype->name;
    TRY(parse_shape(json_get(entry, "shape"), tensor, error));
    TRY(count_bytes(dtype, tensor, error));

    const Json *offsets = json_get(entry, "data_offsets");
    size_t begin, end;
    if (json_type(offsets) != JSON_ARRAY || json_count(offsets) != 2 ||
        !to_size(json_first(offsets), &begin) || !to_size(json_next(json_first(offsets)), &end) ||
        end < begin)
        return FAIL(error, STATUS_INVALID, "its data_offsets are not [begin, end]");
    if (end - begin != tensor->bytes)
        return FAIL(error, STATUS_INVALID, "its dtype and shape need %zu bytes, but it has %zu",
                    tensor->bytes, end - begin);
    tensor->file_offset = data_start + begin; // both are below 2^63
    return STATUS_OK;
}

static Status parse_tensors(TensorFile *file, const Json *header, uint64_t data_start,
                            Error *error) {
    if (json_type(header) != JSON_OBJECT)
        return FAIL(error, STATUS_INVALID, "the header is not a JSON object");
    file->tensors = mem_alloc(json_count(header), sizeof *file->tensors);
    JSON_FOR_EACH (entry, header) {
        const Str key = json_key(entry);
        if (str_is(key, "__metadata__"))
            continue;
        const char *name = arena_copy(&file->names, key).data;
        StoredTensor *tensor = &file->tensors[file->count++];
        *tensor = (StoredTensor){.name = name, .file = file};
        const Status status = parse_tensor(entry, data_start, tensor, error);
        if (status != STATUS_OK)
            return FAIL(error, status, "tensor %.160s: %s", name, error->message);
    }
    return STATUS_OK;
}

// An empty tensor comes before the one that shares its offset.
static int compare_places(const void *left, const void *right) {
    const StoredTensor *a = left, *b = right;
    if (a->file_offset != b->file_offset)
        return a->file_offset < b->file_offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

// The tensors must cover the data exactly, so that no byte has two meanings or none.
static Status check_tiling(TensorFile *file, uint64_t data_start, Error *error) {
    qsort(file->tensors, file->count, sizeof *file->tensors, compare_places);
    uint64_t end = data_start;
    for (size_t i = 0; i < file->count; i++) {
        const StoredTensor *tensor = &file->tensors[i];
        if (tensor->file_offset < end)
            return FAIL(error, STATUS_INVALID, "tensors %.160s and %.160s overlap", tensor[-1].name,
                        tensor->name);
        if (tensor->file_offset > end)
            return FAIL(error, STATUS_INVALID, "there is a gap before tensor %.160s", tensor->name);
        end += tensor->bytes;
    }
    TRY(tensor_file_check_end(file, end, error));
    if (end < file->size)
        return FAIL(error, STATUS_INVALID, "%" PRIu64 " stray bytes follow the last tensor",
                    file->size - end);
    return STATUS_OK;
}

static Status parse_header(TensorFile *file, Str text, Error *error) {
    const uint64_t data_start = LENGTH_BYTES + text.size;
    AUTO(json_free) Json *header = NULL;
    TRY(json_parse(text, &header, error));
    TRY(parse_tensors(file, header, data_start, error));
    return check_tiling(file, data_start, error);
}

// `head` has the length, or else the whole file.
static Status parse_length(const TensorFile *file, Str head, size_t *size, Error *error) {
    uint64_t length = 0;
    memcpy(&length, head.data, MIN(head.size, LENGTH_BYTES));
    *size = le64toh(length);
    if (*size > MAX_HEADER_BYTES)
        return FAIL(error, STATUS_INVALID, "it is not a safetensors file");
    if (LENGTH_BYTES + *size > file->size)
        return FAIL(error, STATUS_INVALID, "it is truncated inside its header");
    return STATUS_OK;
}

Status safetensors_head_parse(TensorFile *file, Str head, size_t *needed, Error *error) {
    *needed = MIN(file->size, LENGTH_BYTES);
    if (head.size < *needed)
        return STATUS_OK;
    size_t size;
    TRY(parse_length(file, head, &size, error));
    *needed += size;
    return head.size < *needed ? STATUS_OK
                               : parse_header(file, str_slice(head, LENGTH_BYTES, *needed), error);
}

Status safetensors_file_open(TensorFile *file, const char *path, Error *error) {
    TRY(tensor_file_open(file, path, error));
    AUTO_FREE char *head = mem_alloc(1, 1);
    size_t size = 0, needed;
    Status status;
    while ((status = safetensors_head_parse(file, (Str){head, size}, &needed, error)) ==
               STATUS_OK &&
           needed > size) {
        head = mem_resize(head, size = needed, 1);
        if ((status = tensor_file_read(file, 0, size, head, error)) != STATUS_OK)
            break;
    }
    return tensor_file_explain(file, status, error);
}
