#include "engine/base/json_write.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"

void json_write_string(Buffer *out, Str text) {
    static const char escaped[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    buffer_append_byte(out, '"');
    size_t copied = 0;
    for (size_t at = 0; at < text.size; at++) {
        const uint8_t byte = (uint8_t)text.data[at];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        utf8_append_repaired(out, str_slice(text, copied, at));
        copied = at + 1;
        const char *known = memchr(escaped, byte, sizeof escaped - 1);
        if (known)
            buffer_printf(out, "\\%c", letters[known - escaped]);
        else
            buffer_printf(out, "\\u%04x", byte);
    }
    utf8_append_repaired(out, str_rest(text, copied));
    buffer_append_byte(out, '"');
}

void json_write_double(Buffer *out, double value) {
    if (!isfinite(value)) {
        buffer_append(out, str_from(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity"));
        return;
    }
    char scientific[32];
    int decimals = -1;
    do
        snprintf(scientific, sizeof scientific, "%.*e", ++decimals, value);
    while (strtod(scientific, NULL) != value);

    const int exponent = (int)strtol(strchr(scientific, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        buffer_append(out, str_from(scientific));
    else
        buffer_printf(out, "%.*f", decimals > exponent ? decimals - exponent : 1, value);
}

static void put_comma(JsonWriter *out) {
    if (out->needs_comma)
        buffer_append(&out->text, out->is_spaced ? STR(", ") : STR(","));
    out->needs_comma = false;
}

void json_put_key(JsonWriter *out, Str key) {
    put_comma(out);
    json_write_string(&out->text, key);
    buffer_append(&out->text, out->is_spaced ? STR(": ") : STR(":"));
}

// Gives the buffer that the value is to be appended to.
static Buffer *begin_value(JsonWriter *out, const char *key) {
    if (key)
        json_put_key(out, str_from(key));
    put_comma(out);
    out->needs_comma = true;
    return &out->text;
}

static void begin_container(JsonWriter *out, const char *key, const char *brackets) {
    assert(out->depth < (int)sizeof out->closers);
    buffer_append_byte(begin_value(out, key), brackets[0]);
    out->closers[out->depth++] = brackets[1];
    out->needs_comma = false;
}

void json_begin_object(JsonWriter *out, const char *key) {
    begin_container(out, key, "{}");
}

void json_begin_array(JsonWriter *out, const char *key) {
    begin_container(out, key, "[]");
}

JsonWriter json_object_writer(void) {
    JsonWriter out = {0};
    json_begin_object(&out, NULL);
    return out;
}

void json_writer_free(JsonWriter *out) {
    buffer_free(&out->text);
    *out = (JsonWriter){0};
}

void json_end(JsonWriter *out) {
    assert(out->depth > 0);
    buffer_append_byte(&out->text, out->closers[--out->depth]);
    out->needs_comma = true;
}

Str json_finish(JsonWriter *out) {
    while (out->depth > 0)
        json_end(out);
    return buffer_str(&out->text);
}

void json_break_line(JsonWriter *out, int indent) {
    buffer_printf(&out->text, "%s\n%*s", out->needs_comma ? "," : "", indent, "");
    out->needs_comma = false;
}

void json_put_raw(JsonWriter *out, const char *key, Str json) {
    if (json.size > 0)
        buffer_append(begin_value(out, key), json);
}

void json_put_items(JsonWriter *out, const char *key, Str items) {
    json_begin_array(out, key);
    json_put_raw(out, NULL, items);
    json_end(out);
}

void json_put_null(JsonWriter *out, const char *key) {
    json_put_raw(out, key, STR("null"));
}

void json_put_bool(JsonWriter *out, const char *key, bool value) {
    json_put_raw(out, key, value ? STR("true") : STR("false"));
}

void json_put_integer(JsonWriter *out, const char *key, int64_t value) {
    buffer_printf(begin_value(out, key), "%" PRId64, value);
}

void json_put_count(JsonWriter *out, const char *key, uint64_t value) {
    buffer_printf(begin_value(out, key), "%" PRIu64, value);
}

void json_put_double(JsonWriter *out, const char *key, double value) {
    json_write_double(begin_value(out, key), value);
}

void json_put_rounded(JsonWriter *out, const char *key, double value, int digits) {
    if (isfinite(value))
        buffer_printf(begin_value(out, key), "%.*g", digits, value);
    else
        json_put_null(out, key);
}

void json_put_string(JsonWriter *out, const char *key, Str text) {
    json_write_string(begin_value(out, key), text);
}

void json_put_text(JsonWriter *out, const char *key, const char *text) {
    if (text)
        json_put_string(out, key, str_from(text));
    else
        json_put_null(out, key);
}

void json_put_format(JsonWriter *out, const char *key, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    const int size = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    assert(size >= 0 && size < (int)sizeof text);
    json_put_string(out, key, (Str){text, (size_t)size});
}

void json_put_value(JsonWriter *out, const char *key, const Json *value) {
    const JsonType type = json_type(value);
    const Str digits = json_number_text(value);
    double number = 0;
    switch (type) {
    case JSON_NULL:
        json_put_null(out, key);
        break;
    case JSON_BOOL:
        json_put_bool(out, key, json_is_true(value));
        break;
    case JSON_INTEGER:
        json_put_raw(out, key, str_is(digits, "-0") ? STR("0") : digits);
        break;
    case JSON_FLOAT:
        json_to_double(value, &number);
        if (isfinite(number) || out->is_spaced)
            json_put_double(out, key, number);
        else // Python spells 1e999 as Infinity, which a client could not parse
            json_put_raw(out, key, digits);
        break;
    case JSON_STRING:
        json_put_string(out, key, json_string(value));
        break;
    case JSON_ARRAY:
    case JSON_OBJECT:
        begin_container(out, key, type == JSON_OBJECT ? "{}" : "[]");
        JSON_FOR_EACH (item, value) {
            if (type == JSON_OBJECT)
                json_put_key(out, json_key(item));
            json_put_value(out, NULL, item);
        }
        json_end(out);
        break;
    }
}

void json_write(Buffer *out, const Json *value) {
    JsonWriter writer = {.text = *out, .is_spaced = true};
    json_put_value(&writer, NULL, value);
    *out = writer.text;
}
