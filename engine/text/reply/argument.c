#include "engine/text/reply/argument.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "engine/base/sizes.h"

enum {
    LONGEST_WORD = sizeof "false" - 1
};

// The templates replay scalars as Python spells them, and so the model may write them that way.
static const char *json_word(Str text) {
    static const char *const words[][2] = {
        {"true", "true"}, {"false", "false"}, {"null", "null"}, {"none", "null"}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (text.size == strlen(words[i][0]) && strncasecmp(text.data, words[i][0], text.size) == 0)
            return words[i][1];
    return NULL;
}

// Copies the string literal that opens at `at`, in double quotes. Gives the offset after it.
static size_t respell_string(Buffer *json, Str text, size_t at) {
    const char quote = text.data[at];
    buffer_append_byte(json, '"');
    for (at++; at < text.size && text.data[at] != quote; at++) {
        const bool escaped = text.data[at] == '\\' && at + 1 < text.size;
        const char byte = text.data[at += escaped];
        if (!escaped && (uint8_t)byte < ' ') {
            buffer_printf(json, "\\u%04x", byte);
            continue;
        }
        if (byte == '"' || (escaped && byte != '\''))
            buffer_append_byte(json, '\\');
        buffer_append_byte(json, byte);
    }
    if (at < text.size)
        buffer_append_byte(json, '"');
    return at + 1;
}

// Leaves JSON as it is, and mends Python's words and quotes, and line breaks inside strings.
static void respell(Buffer *json, Str text) {
    for (size_t at = 0; at < text.size;) {
        if (text.data[at] == '"' || text.data[at] == '\'') {
            at = respell_string(json, text, at);
            continue;
        }
        size_t end = at;
        while (end < text.size && isalpha((uint8_t)text.data[end]))
            end++;
        const Str piece = str_slice(text, at, MAX(end, at + 1));
        const char *word = json_word(piece);
        buffer_append(json, word ? str_from(word) : piece);
        at += piece.size;
    }
}

// The types, other than a string, of the values that can begin with this byte.
static unsigned types_opened_by(char byte) {
    if (byte == '[' || byte == '{')
        return byte == '[' ? TYPE_ARRAY : TYPE_OBJECT;
    if (byte == '-' || isdigit((uint8_t)byte))
        return TYPE_NUMBER;
    return isalpha((uint8_t)byte) ? TYPE_BOOLEAN | TYPE_NULL : 0;
}

bool argument_is_string(Parameter parameter, Str start) {
    if (!(parameter.types & TYPE_STRING))
        return false;
    const unsigned others = parameter.types & ~TYPE_STRING;
    if (start.size == 0)
        return !others;
    const unsigned rivals = others & types_opened_by(start.data[0]);
    return !rivals || (rivals & (TYPE_BOOLEAN | TYPE_NULL) && start.size > LONGEST_WORD);
}

// Numbers keep their spelling, so none loses a digit.
static bool write_typed(Buffer *json, unsigned types, Str text) {
    if (text.size == 0 || !(types & types_opened_by(text.data[0])))
        return false;
    Buffer respelled = {0};
    respell(&respelled, text);
    Json *value;
    Error unused;
    const bool fits = json_parse(buffer_str(&respelled), &value, &unused) == STATUS_OK &&
                      types & schema_type_of(value);
    if (fits)
        buffer_append(json, buffer_str(&respelled));
    json_free(&value);
    buffer_free(&respelled);
    return fits;
}

void argument_write(Buffer *json, Parameter parameter, Str text) {
    const Str trimmed = str_trim(text);
    if (parameter.types & TYPE_STRING) {
        if (trimmed.size < text.size || !write_typed(json, parameter.types, text))
            json_write_string(json, text);
    } else if (trimmed.size > 0) {
        // A null is nearer to what was meant than "None", even where it is not allowed.
        if (!write_typed(json, parameter.types | TYPE_NULL, trimmed))
            json_write_string(json, text);
    } else if (parameter.required) {
        buffer_append(json, parameter.types & TYPE_NULL ? STR("null") : STR("\"\""));
    }
}
