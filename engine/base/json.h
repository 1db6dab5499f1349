// JSON in and out, with Python's view of it: strict grammar, exact integers, 1 apart from 1.0,
// NULs in strings, keys in source order and the last of repeated keys.
#pragma once

#include "engine/base/str.h"

typedef struct Json Json;

typedef enum {
    JSON_NULL,
    JSON_BOOL,
    JSON_INTEGER, // written with no fraction and no exponent; of any size
    JSON_FLOAT,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT,
} JsonType;

enum {
    JSON_MAX_DEPTH = 64,
    JSON_MAX_BYTES = 256 << 20,

    // The most that the heap gives for a value beyond its text, and for a key beyond its bytes.
    JSON_VALUE_BYTES = 80,
    JSON_KEY_BYTES = 32,
};

// Skips a BOM, and turns bad UTF-8 and lone surrogates into U+FFFD. Errors give line and column.
// The tree is claimed from the thread's account until it is freed.
Status json_parse(Str text, Json **root, Error *error);

// As json_parse. Errors name the path, and a missing file is STATUS_NOT_FOUND.
Status json_parse_file(const char *path, Json **root, Error *error);

void json_free(Json **root);

// The memory that a value takes, with all that is in it.
size_t json_bytes(const Json *value);

// Every reader takes NULL, and treats it as a JSON null.
JsonType json_type(const Json *value);

// NULL if `object` is no object, lacks the key or holds null there. Linear in the members.
const Json *json_get(const Json *object, const char *key);

// As json_get, but a member that holds null is returned.
const Json *json_member(const Json *object, const char *key);

// The items of an array or the members of an object.
const Json *json_first(const Json *container);
const Json *json_next(const Json *item);
size_t json_count(const Json *container);
#define JSON_FOR_EACH(item, container)                                                             \
    for (const Json *(item) = json_first(container); (item); (item) = json_next(item))

// Where a field may be a list, or one value in its place. Nothing for NULL.
#define JSON_FOR_EACH_OR_ONE(item, value)                                                          \
    for (const Json *(item) = json_type(value) == JSON_ARRAY ? json_first(value) : (value);        \
         (item); (item) = (item) == (value) ? NULL : json_next(item))

// Both are followed by a NUL. A value that is no string gives "".
Str json_key(const Json *member);
Str json_string(const Json *value);

// The string that an object holds under `key`, or "".
static inline Str json_get_string(const Json *object, const char *key) {
    return json_string(json_get(object, key));
}

static inline bool has_type(const Json *object, const char *type) {
    return str_is(json_get_string(object, "type"), type);
}

bool json_is_true(const Json *value);
bool json_is_false(const Json *value);

// False, with `*out` untouched, if the value is of another type or does not fit.
bool json_to_int64(const Json *value, int64_t *out);
bool json_to_double(const Json *value, double *out);

// A number as its source spelled it.
Str json_number_text(const Json *value);

// These claim no memory. `text` is a string's bytes, in valid UTF-8, or the spelling of a number or
// a boolean, or else empty.
Json *json_new(JsonType type, Str text);
Json *json_new_object(void);
Json *json_new_array(void);
Json *json_new_bool(bool value);
Json *json_new_integer(int64_t value);
Json *json_new_double(double value); // finite
Json *json_clone(const Json *value); // NULL for NULL

// Gives the container `value`, and returns that. `key` is NULL for an item of an array; in an
// object, the value takes the place of any with that key.
Json *json_add(Json *container, const char *key, Json *value);
void json_add_string(Json *container, const char *key, Str text); // repairs bad UTF-8

// As json_add, in constant time: a repeated key stays. `key` has no data for an item of an array.
Json *json_append(Json *container, Str key, Json *value);

// One of the container's items or members becomes the caller's, or is freed. It may be NULL.
Json *json_take(Json *container, const Json *item);
void json_remove(Json *container, const Json *item);

// Copies the members of the object `patch` into the object `target`. Where both hold an object
// under one key, those two are merged in turn.
Status json_merge(Json *target, const Json *patch, Error *error);

// Writes what json.dumps(value, ensure_ascii=False) does.
void json_write(Buffer *out, const Json *value);

// Quoted and escaped, with U+FFFD for bad UTF-8.
void json_write_string(Buffer *out, Str text);

// The shortest text that reads back the same, as Python spells it: 1.0, 1e-07, Infinity, NaN.
void json_write_double(Buffer *out, double value);
