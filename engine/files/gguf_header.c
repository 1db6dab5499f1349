#include "engine/files/gguf_header.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/sizes.h"

#define MAGIC "GGUF"

enum {
    MAGIC_BYTES = 4,
    DEFAULT_ALIGNMENT = 32,
    MAX_RANK = 4,
    FIRST_READ_BYTES = 64 << 10,

    // Far above any real model. Qwen3.5's header has 11 MB, some 50 keys and some 750 tensors.
    MAX_HEADER_BYTES = 100 << 20,
    MAX_KEYS = 1 << 12,
    MAX_TENSORS = 1 << 20,
};

// Rows are stored as blocks of `elements` values.
typedef struct {
    const char *name;
    size_t elements, bytes;
} BlockType;

// By ggml's numbers. The gaps are types that it has withdrawn.
static const BlockType block_types[] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},      [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},      [9] = {"Q8_1", 32, 36},      [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},   [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},
    [14] = {"Q6_K", 256, 210},   [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98}, [19] = {"IQ1_S", 256, 50},
    [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110},  [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},         [25] = {"I16", 1, 2},
    [26] = {"I32", 1, 4},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [29] = {"IQ1_M", 256, 56},   [30] = {"BF16", 1, 2},       [34] = {"TQ1_0", 256, 54},
    [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17},    [40] = {"NVFP4", 64, 36},
    [41] = {"Q1_0", 128, 18},    [42] = {"Q2_0", 64, 18},
};

// Nothing says how long the header is, so it is read as the parser advances.
typedef struct {
    TensorFile *file;
    GgufKeys *keys; // its `header` holds the first `loaded` bytes of the file
    size_t at, loaded;
    bool is_elsewhere; // so no more can be loaded, and STATUS_BUSY means that more is needed
} Parser;

// Steps over `count` items, which are then in memory.
static Status advance(Parser *parser, uint64_t count, size_t item_bytes, Error *error) {
    size_t bytes;
    if (!checked_multiply(count, item_bytes, &bytes) || bytes > parser->file->size - parser->at)
        return FAIL(error, STATUS_INVALID, "the file ends inside its header");
    parser->at += bytes;
    if (parser->at > MAX_HEADER_BYTES)
        return FAIL(error, STATUS_INVALID, "the header has more than %d bytes", MAX_HEADER_BYTES);
    if (parser->at <= parser->loaded)
        return STATUS_OK;
    if (parser->is_elsewhere)
        return FAIL(error, STATUS_BUSY, "more is needed");
    const size_t had = parser->loaded;
    parser->loaded =
        MAX(parser->at, MIN(parser->at + had / 2 + FIRST_READ_BYTES, parser->file->held));
    char *header = parser->keys->header = mem_resize(parser->keys->header, parser->loaded, 1);
    return tensor_file_read(parser->file, had, parser->loaded - had, header + had, error);
}

static Status read_number(Parser *parser, size_t bytes, uint64_t *number, Error *error) {
    TRY(advance(parser, 1, bytes, error));
    *number = gguf_load(parser->keys->header + parser->at - bytes, bytes);
    return STATUS_OK;
}

// `text` is valid until the parser next advances.
static Status read_string(Parser *parser, Str *text, Error *error) {
    uint64_t size;
    TRY(read_number(parser, 8, &size, error));
    TRY(advance(parser, size, 1, error));
    *text = (Str){parser->keys->header + parser->at - size, size};
    return STATUS_OK;
}

static Status read_value(Parser *parser, GgufKey *key, Error *error) {
    uint64_t type, count = 1;
    TRY(read_number(parser, 4, &type, error));
    const bool is_array = type == GGUF_ARRAY;
    if (is_array) {
        TRY(read_number(parser, 4, &type, error));
        TRY(read_number(parser, 8, &count, error));
    }
    if (type == GGUF_ARRAY)
        return FAIL(error, STATUS_UNSUPPORTED, "it is an array of arrays");
    if (type >= GGUF_TYPE_COUNT)
        return FAIL(error, STATUS_INVALID, "its type %" PRIu64 " is unknown", type);
    key->value = (GgufValue){.type = type, .is_array = is_array, .count = is_array ? count : 0};
    key->value_offset = parser->at;
    if (type != GGUF_STRING)
        return advance(parser, count, gguf_type_size(type), error);
    for (Str text; count > 0; count--)
        TRY(read_string(parser, &text, error));
    return STATUS_OK;
}

static Status read_key(Parser *parser, Error *error) {
    GgufKeys *keys = parser->keys;
    Str text;
    TRY(read_string(parser, &text, error));
    GgufKey key = {.name_offset = parser->at - text.size, .name_size = text.size};
    const char *name = arena_copy(&parser->file->names, text).data;
    const Status status = gguf_get(keys, name).data
                              ? FAIL(error, STATUS_INVALID, "it appears twice")
                              : read_value(parser, &key, error);
    if (status != STATUS_OK)
        return FAIL(error, status, "key %.160s: %s", name, error->message);
    keys->items[keys->count++] = key;
    return STATUS_OK;
}

// The file has the fastest dimension first.
static Status read_shape(Parser *parser, StoredTensor *tensor, Error *error) {
    uint64_t rank;
    TRY(read_number(parser, 4, &rank, error));
    if (rank > MAX_RANK)
        return FAIL(error, STATUS_INVALID, "it has more than %d dimensions", MAX_RANK);
    tensor->rank = (int)rank;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        uint64_t extent;
        TRY(read_number(parser, 8, &extent, error));
        if (extent > INT64_MAX)
            return FAIL(error, STATUS_INVALID, "its shape is not a list of sizes");
        tensor->shape[i] = extent;
    }
    return STATUS_OK;
}

static Status count_bytes(const BlockType *type, StoredTensor *tensor, Error *error) {
    const size_t row = tensor->rank > 0 ? tensor->shape[tensor->rank - 1] : 1;
    if (row % type->elements != 0)
        return FAIL(error, STATUS_INVALID, "its rows of %zu are not whole %s blocks of %zu", row,
                    type->name, type->elements);
    size_t elements = 1;
    bool fits = true;
    for (int i = 0; i < tensor->rank; i++)
        fits = fits && checked_multiply(elements, tensor->shape[i], &elements);
    if (!fits || !checked_multiply(elements / type->elements, type->bytes, &tensor->bytes) ||
        tensor->bytes > INT64_MAX)
        return FAIL(error, STATUS_INVALID, "its size overflows");
    return STATUS_OK;
}

// Leaves `file_offset` counting from the start of the data.
static Status read_record(Parser *parser, StoredTensor *tensor, Error *error) {
    TRY(read_shape(parser, tensor, error));
    uint64_t type;
    TRY(read_number(parser, 4, &type, error));
    if (type >= COUNT_OF(block_types) || !block_types[type].name)
        return FAIL(error, STATUS_UNSUPPORTED, "its ggml type %" PRIu64 " is unknown", type);
    tensor->dtype = block_types[type].name;
    TRY(count_bytes(&block_types[type], tensor, error));
    return read_number(parser, 8, &tensor->file_offset, error);
}

static Status read_tensors(Parser *parser, size_t count, Error *error) {
    TensorFile *file = parser->file;
    for (size_t capacity = 0; file->count < count; file->count++) {
        Str name;
        TRY(read_string(parser, &name, error));
        file->tensors = mem_grow(file->tensors, &capacity, file->count + 1, sizeof *file->tensors);
        StoredTensor *tensor = &file->tensors[file->count];
        *tensor = (StoredTensor){.name = arena_copy(&file->names, name).data, .file = file};
        const Status status = strlen(tensor->name) == name.size
                                  ? read_record(parser, tensor, error)
                                  : FAIL(error, STATUS_INVALID, "its name holds a NUL");
        if (status != STATUS_OK)
            return FAIL(error, status, "tensor %.160s: %s", tensor->name, error->message);
    }
    return STATUS_OK;
}

// As in ggml, each tensor must follow the last, so that no byte has two meanings.
static Status place_tensors(const Parser *parser, Error *error) {
    const GgufValue stated = gguf_get(parser->keys, "general.alignment");
    const uint64_t alignment = stated.data ? (uint64_t)gguf_integer(stated, 0) : DEFAULT_ALIGNMENT;
    if (alignment == 0 || alignment > UINT32_MAX || (alignment & (alignment - 1)) != 0)
        return FAIL(error, STATUS_INVALID, "general.alignment is not a power of two");

    TensorFile *file = parser->file;
    const uint64_t data_start = ROUND_UP(parser->at, alignment);
    uint64_t end = parser->at;
    for (size_t i = 0; i < file->count; i++) {
        StoredTensor *tensor = &file->tensors[i];
        const uint64_t begin = ROUND_UP(end, alignment);
        if (tensor->file_offset != begin - data_start)
            return FAIL(error, STATUS_INVALID,
                        "tensor %.160s is at offset %" PRIu64 ", and belongs at %" PRIu64,
                        tensor->name, tensor->file_offset, begin - data_start);
        tensor->file_offset = begin;
        if (!checked_add(begin, tensor->bytes, &end) || end > INT64_MAX)
            return FAIL(error, STATUS_INVALID, "tensor %.160s: its size overflows", tensor->name);
    }
    return tensor_file_check_end(file, end, error);
}

static Status parse_header(Parser *parser, Error *error) {
    TRY(advance(parser, 1, MIN(MAGIC_BYTES, parser->file->size), error));
    if (parser->at < MAGIC_BYTES || !str_is((Str){parser->keys->header, MAGIC_BYTES}, MAGIC))
        return FAIL(error, STATUS_INVALID, "it is not a GGUF file");
    uint64_t version, tensor_count, key_count;
    TRY(read_number(parser, 4, &version, error));
    if (version != 0 && version % (1 << 24) == 0)
        return FAIL(error, STATUS_UNSUPPORTED, "it is for big-endian machines");
    if (version != 2 && version != 3) // 3 only adds big-endian files
        return FAIL(error, STATUS_UNSUPPORTED, "GGUF version %" PRIu64 " is not supported",
                    version);
    TRY(read_number(parser, 8, &tensor_count, error));
    TRY(read_number(parser, 8, &key_count, error));
    if (tensor_count > MAX_TENSORS || key_count > MAX_KEYS)
        return FAIL(error, STATUS_INVALID, "it claims %" PRIu64 " tensors and %" PRIu64 " keys",
                    tensor_count, key_count);

    parser->keys->items = mem_alloc(key_count, sizeof(GgufKey));
    while (parser->keys->count < key_count)
        TRY(read_key(parser, error));
    TRY(read_tensors(parser, tensor_count, error));
    return place_tensors(parser, error);
}

Status gguf_file_open(TensorFile *file, const char *path, GgufKeys *keys, Error *error) {
    *keys = (GgufKeys){0};
    TRY(tensor_file_open(file, path, error));
    Parser parser = {.file = file, .keys = keys};
    return tensor_file_explain(file, parse_header(&parser, error), error);
}

Status gguf_head_parse(TensorFile *file, Str head, size_t *needed, Error *error) {
    GgufKeys keys = {.header = (char *)head.data}; // borrowed, and only read
    Parser parser = {.file = file, .keys = &keys, .loaded = head.size, .is_elsewhere = true};
    const Status status = parse_header(&parser, error);
    free(keys.items);
    *needed = parser.at;
    return status == STATUS_BUSY ? STATUS_OK : status;
}

// The last key's end is not known, so it is never borrowed.
size_t gguf_header_borrow(Buffer *head, const GgufKeys *known) {
    for (size_t i = 0; i + 1 < known->count; i++) {
        const GgufKey *key = &known->items[i];
        const Str whole = {known->header + key->name_offset,
                           key[1].name_offset - sizeof(uint64_t) - key->name_offset};
        if (!key->value.is_array || !str_starts_with(whole, STR("tokenizer.")))
            continue;
        const Str here = buffer_str(head); // the opening has the name, the type and the count
        const size_t at = str_find(here, str_slice(whole, 0, key->value_offset - key->name_offset));
        if (at == STR_NOT_FOUND || !str_starts_with(whole, str_rest(here, at)))
            continue;
        buffer_append(head, str_rest(whole, here.size - at));
        return head->size - here.size;
    }
    return 0;
}

bool gguf_has_magic(const char *path) {
    AUTO(tensor_file_close) TensorFile file = {.descriptor = -1};
    char head[MAGIC_BYTES];
    Error ignored;
    return tensor_file_open(&file, path, &ignored) == STATUS_OK &&
           tensor_file_read(&file, 0, sizeof head, head, &ignored) == STATUS_OK &&
           str_is((Str){head, sizeof head}, MAGIC);
}
