// Writes JSON as it goes, and takes care of commas, nesting and escapes.
#pragma once

#include "engine/base/json.h"

// A zeroed JsonWriter is ready. Values that are put outside any container are parted by commas too,
// as json_put_items wants them.
typedef struct {
    Buffer text;
    bool is_spaced; // after commas and colons, as Python writes it
    bool needs_comma;
    int depth;
    char closers[JSON_MAX_DEPTH + 16]; // a parsed value, inside a few containers of our own
} JsonWriter;

void json_writer_free(JsonWriter *out); // and leaves it zeroed

// One that has begun an object.
JsonWriter json_object_writer(void);

// In all of these, `key` is NULL for an item of a list, and after json_put_key.
void json_begin_object(JsonWriter *out, const char *key);
void json_begin_array(JsonWriter *out, const char *key);
void json_end(JsonWriter *out); // the innermost container

// Ends all containers, and gives the text.
Str json_finish(JsonWriter *out);

// For a key that is outside text.
void json_put_key(JsonWriter *out, Str key);

void json_put_null(JsonWriter *out, const char *key);
void json_put_bool(JsonWriter *out, const char *key, bool value);
void json_put_integer(JsonWriter *out, const char *key, int64_t value);
void json_put_count(JsonWriter *out, const char *key, uint64_t value);
void json_put_double(JsonWriter *out, const char *key, double value);

// To this many significant digits; null if it is not finite.
void json_put_rounded(JsonWriter *out, const char *key, double value, int digits);

void json_put_string(JsonWriter *out, const char *key, Str text);
void json_put_text(JsonWriter *out, const char *key, const char *text); // null for NULL
void json_put_value(JsonWriter *out, const char *key, const Json *value);

// A string of less than 256 bytes, such as an id.
void json_put_format(JsonWriter *out, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);

// `json` is written as it is: one value, or without a key any number of items or members.
void json_put_raw(JsonWriter *out, const char *key, Str json);

// A list of these items, which another writer has made.
void json_put_items(JsonWriter *out, const char *key, Str items);

// The next value begins a line, with this many spaces.
void json_break_line(JsonWriter *out, int indent);
