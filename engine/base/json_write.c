#include "engine/base/json.h"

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
    utf8_append_repaired(out, str_slice(text, copied, text.size));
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

static void write_items(Buffer *out, const Json *container, bool keyed) {
    buffer_append_byte(out, keyed ? '{' : '[');
    JSON_FOR_EACH (item, container) {
        if (item != json_first(container))
            buffer_append(out, STR(", "));
        if (keyed) {
            json_write_string(out, json_key(item));
            buffer_append(out, STR(": "));
        }
        json_write(out, item);
    }
    buffer_append_byte(out, keyed ? '}' : ']');
}

void json_write(Buffer *out, const Json *value) {
    const Str digits = json_number_text(value);
    double number = 0;
    switch (json_type(value)) {
    case JSON_NULL:
        buffer_append(out, STR("null"));
        break;
    case JSON_BOOL:
        buffer_append(out, json_is_true(value) ? STR("true") : STR("false"));
        break;
    case JSON_INTEGER:
        buffer_append(out, str_is(digits, "-0") ? STR("0") : digits);
        break;
    case JSON_FLOAT:
        json_to_double(value, &number);
        json_write_double(out, number);
        break;
    case JSON_STRING:
        json_write_string(out, json_string(value));
        break;
    case JSON_ARRAY:
    case JSON_OBJECT:
        write_items(out, value, json_type(value) == JSON_OBJECT);
        break;
    }
}
