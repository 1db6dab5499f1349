// The metadata of a GGUF file: typed values under dotted names, such as general.architecture.
#pragma once

#include <endian.h>
#include <string.h>

#include "engine/base/json.h"

// As the format numbers them.
typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING, // a 64-bit length, then that many bytes
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT,
} GgufType;

// One item or an array of them, as the file stores it. Its bounds have been checked.
typedef struct {
    const char *data; // NULL if the key is missing
    GgufType type;    // of the items, so never GGUF_ARRAY
    bool is_array;
    size_t count; // of an array
} GgufValue;

typedef struct {
    size_t name_offset, name_size, value_offset; // in the header, which moves as it is read
    GgufValue value;                             // but for its `data`
} GgufKey;

// A zeroed GgufKeys is empty.
typedef struct {
    char *header;
    GgufKey *items;
    size_t count;
} GgufKeys;

void gguf_keys_free(GgufKeys *keys);

// The value lives as long as `keys`. Linear in their number.
GgufValue gguf_get(const GgufKeys *keys, const char *name);
GgufValue gguf_get_under(const GgufKeys *keys, const char *prefix, const char *key); // PREFIX.KEY

// Takes the first item off an array. If there is none, or it is no array, the item is missing.
GgufValue gguf_take(GgufValue *array);

// Each gives `fallback`, or "", for a value that is missing or of another type.
int64_t gguf_integer(GgufValue value, int64_t fallback);
double gguf_number(GgufValue value, double fallback);
bool gguf_flag(GgufValue value, bool fallback);
Str gguf_string(GgufValue value);

// general.architecture, or "".
Str gguf_architecture(const GgufKeys *keys);

// As json_add. What JSON cannot hold becomes a string, such as "nan". A missing value adds nothing.
void gguf_add_to_json(Json *container, const char *key, GgufValue value);

// The bytes of one item, or of a string's length.
size_t gguf_type_size(GgufType type);

// Reads a little-endian number of up to 8 bytes. A vocabulary has a million of the larger sizes,
// and a copy whose size is not a constant takes ten times as long.
static inline uint64_t gguf_load(const char *data, size_t size) {
    uint64_t bits = 0;
    if (size == 8)
        memcpy(&bits, data, 8);
    else if (size == 4)
        memcpy(&bits, data, 4);
    else
        memcpy(&bits, data, size);
    return le64toh(bits);
}
