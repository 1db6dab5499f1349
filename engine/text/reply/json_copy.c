#include "engine/text/reply/json_copy.h"

#include <ctype.h>
#include <strings.h>

#include "engine/base/json.h"
#include "engine/base/sizes.h"

// Each step has at least one byte to read. It is false if the text is malformed, and changes
// nothing if the scanner starves.

static char next_byte(const Scanner *scanner) {
    return scanner->rest.data[0];
}

static void skip(Scanner *scanner, size_t size) {
    scanner->rest = str_rest(scanner->rest, size);
}

static char closer(const JsonCopy *copy) {
    return copy->closers.data[copy->closers.size - 1];
}

static bool is_word_byte(char byte) {
    return isalnum((uint8_t)byte) || byte == '-' || byte == '+' || byte == '.';
}

static bool is_quote(char byte) {
    return byte == '"' || byte == '\'';
}

static bool begin_value(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    const char byte = next_byte(scanner);
    if (is_word_byte(byte)) {
        copy->phase = COPY_IN_WORD;
        return true;
    }
    if (is_quote(byte)) {
        copy->phase = COPY_IN_STRING;
        copy->quote = byte;
    } else if (byte == '[' || byte == '{') {
        copy->phase = COPY_AT_ITEM;
        buffer_append_byte(&copy->closers, byte == '[' ? ']' : '}');
    } else {
        return false;
    }
    buffer_append_byte(out, (char)(is_quote(byte) ? '"' : byte));
    skip(scanner, 1);
    return true;
}

static bool close_container(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    if (next_byte(scanner) != closer(copy))
        return false;
    buffer_append_byte(out, closer(copy));
    buffer_truncate(&copy->closers, copy->closers.size - 1);
    copy->phase = COPY_AFTER_VALUE;
    copy->owes_comma = false;
    skip(scanner, 1);
    return true;
}

static bool begin_item(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    if (close_container(copy, scanner, out))
        return true;
    copy->is_key = closer(copy) == '}';
    if (copy->is_key && !is_quote(next_byte(scanner)))
        return false;
    buffer_append(out, copy->owes_comma ? STR(", ") : STR(""));
    copy->owes_comma = false;
    return begin_value(copy, scanner, out);
}

static bool copy_colon(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    if (!scan_literal(scanner, STR(":")))
        return false;
    buffer_append(out, STR(": "));
    copy->phase = COPY_AT_VALUE;
    copy->is_key = false;
    return true;
}

static bool end_item(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    if (!scan_literal(scanner, STR(",")))
        return close_container(copy, scanner, out);
    copy->phase = COPY_AT_ITEM;
    copy->owes_comma = true;
    return true;
}

// As in Python, a backslash that begins no escape stands for itself.
static void copy_escape(Scanner *scanner, Buffer *out) {
    const Str start = scanner->rest;
    skip(scanner, 1);
    const bool is_apostrophe = scan_literal(scanner, STR("'"));
    bool is_json = !is_apostrophe && scan_one_of(scanner, "\"\\/bfnrtu");
    for (int i = 0; i < 4 && is_json && start.data[1] == 'u'; i++)
        is_json = scan_one_of(scanner, "0123456789abcdefABCDEF");
    if (scanner->starved) {
        scanner->rest = start;
    } else if (is_json || is_apostrophe) {
        buffer_append(out, str_slice(start, is_apostrophe, start.size - scanner->rest.size));
    } else {
        buffer_append(out, STR("\\\\"));
        scanner->rest = str_rest(start, 1);
    }
}

static void copy_string(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    if (next_byte(scanner) == '\\') {
        copy_escape(scanner, out);
    } else if (next_byte(scanner) == copy->quote) {
        buffer_append_byte(out, '"');
        copy->phase = copy->is_key ? COPY_AT_COLON : COPY_AFTER_VALUE;
        skip(scanner, 1);
    } else {
        Buffer quoted = {0};
        json_write_string(&quoted, scan_text(scanner, (char[]){copy->quote, '\\', '\0'}));
        buffer_append(out, str_slice(buffer_str(&quoted), 1, quoted.size - 1));
        buffer_free(&quoted);
    }
}

// Templates replay scalars as Python spells them, and so a model may write them that way. Numbers
// keep their spelling, so none loses a digit.
static bool end_word(JsonCopy *copy, Buffer *out) {
    static const char *const words[][2] = {
        {"true", "true"}, {"false", "false"}, {"null", "null"}, {"none", "null"}};
    Str word = buffer_str(&copy->word);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        word = strcasecmp(word.data, words[i][0]) == 0 ? str_from(words[i][1]) : word;
    AUTO(json_free) Json *value = NULL;
    const bool is_valid = json_parse(word, &value, &(Error){{0}}) == STATUS_OK;
    buffer_append(out, is_valid ? word : STR(""));
    buffer_truncate(&copy->word, 0);
    copy->phase = COPY_AFTER_VALUE;
    return is_valid;
}

static bool copy_word(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    if (!is_word_byte(next_byte(scanner)))
        return end_word(copy, out);
    buffer_append_byte(&copy->word, next_byte(scanner));
    skip(scanner, 1);
    return true;
}

static bool step(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    const bool in_token = copy->phase == COPY_IN_STRING || copy->phase == COPY_IN_WORD;
    if (!in_token && scan_one_of(scanner, " \t\r\n"))
        return true;
    switch (copy->phase) {
    case COPY_AT_VALUE:
        return begin_value(copy, scanner, out);
    case COPY_AT_ITEM:
        return begin_item(copy, scanner, out);
    case COPY_AT_COLON:
        return copy_colon(copy, scanner, out);
    case COPY_AFTER_VALUE:
        return end_item(copy, scanner, out);
    case COPY_IN_STRING:
        copy_string(copy, scanner, out);
        return true;
    case COPY_IN_WORD:
        return copy_word(copy, scanner, out);
    }
    return false;
}

CopyStep json_copy(JsonCopy *copy, Scanner *scanner, Buffer *out) {
    while (copy->phase != COPY_AFTER_VALUE || copy->closers.size > 0) {
        const bool has_ended = scan_end(scanner);
        if (scanner->starved)
            return COPY_GOES_ON;
        if (has_ended ? copy->phase != COPY_IN_WORD || !end_word(copy, out)
                      : !step(copy, scanner, out))
            return COPY_MALFORMED;
    }
    copy->phase = COPY_AT_VALUE;
    return COPY_WHOLE;
}

void json_copy_free(JsonCopy *copy) {
    buffer_free(&copy->closers);
    buffer_free(&copy->word);
}

bool json_copy_whole(Str text, Buffer *out) {
    AUTO(json_copy_free) JsonCopy copy = {0};
    Scanner scanner = {.rest = str_trim(text), .is_last = true};
    return json_copy(&copy, &scanner, out) == COPY_WHOLE && scan_end(&scanner);
}
