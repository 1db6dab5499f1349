// A recursive descent over RFC 8259. It is ours because the packaged libraries change or refuse
// text that Python takes: integers past 64 bits, NULs in keys, and the lone surrogate that a client
// sends when it has cut an emoji in two.
#include "engine/base/json.h"

#include <ctype.h>
#include <string.h>

#include "engine/base/account.h"
#include "engine/base/file.h"
#include "engine/base/utf8.h"

typedef struct {
    Str text;
    size_t at;
    Buffer key, string; // the last of each, decoded
    Json *root;
    Error *error;
} Parser;

static int peek(const Parser *parser) {
    return parser->at < parser->text.size ? (uint8_t)parser->text.data[parser->at] : -1;
}

static bool take(Parser *parser, char byte) {
    if (peek(parser) != byte)
        return false;
    parser->at++;
    return true;
}

static Str taken_since(const Parser *parser, size_t start) {
    return str_slice(parser->text, start, parser->at);
}

static Status reject(const Parser *parser, const char *problem) {
    size_t line = 1, line_start = 0;
    for (size_t at = 0; at < parser->at; at++) {
        if (parser->text.data[at] == '\n') {
            line++;
            line_start = at + 1;
        }
    }
    return FAIL(parser->error, STATUS_INVALID, "malformed JSON at line %zu, column %zu: %s", line,
                parser->at - line_start + 1,
                peek(parser) < 0 ? "the text ends too early" : problem);
}

static void skip_space(Parser *parser) {
    while (is_space((char)peek(parser)))
        parser->at++;
}

static bool take_mark(Parser *parser, char mark) {
    skip_space(parser);
    return take(parser, mark);
}

static bool take_word(Parser *parser, Str word) {
    if (!str_starts_with(str_rest(parser->text, parser->at), word))
        return false;
    parser->at += word.size;
    return true;
}

static Status read_digits(Parser *parser) {
    const size_t start = parser->at;
    while (isdigit(peek(parser)))
        parser->at++;
    return parser->at > start ? STATUS_OK : reject(parser, "expected a digit");
}

static Status read_number(Parser *parser, JsonType *type) {
    take(parser, '-');
    if (!take(parser, '0'))
        TRY(read_digits(parser));
    const size_t integer_end = parser->at;
    if (take(parser, '.'))
        TRY(read_digits(parser));
    if (take(parser, 'e') || take(parser, 'E')) {
        if (!take(parser, '+'))
            take(parser, '-');
        TRY(read_digits(parser));
    }
    *type = parser->at == integer_end ? JSON_INTEGER : JSON_FLOAT;
    return STATUS_OK;
}

// Reads "uXXXX", or gives -1.
static int32_t take_code_unit(Parser *parser) {
    if (!take(parser, 'u'))
        return -1;
    int32_t unit = 0;
    for (int i = 0; i < 4; i++, parser->at++) {
        const int digit = tolower(peek(parser));
        if (!isxdigit(digit))
            return -1;
        unit = unit << 4 | (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    return unit;
}

// Joins a surrogate with the escape that follows it, if that is its other half.
static int32_t pair_surrogate(Parser *parser, int32_t high) {
    const size_t before = parser->at;
    const int32_t low = high < 0xDC00 && take(parser, '\\') ? take_code_unit(parser) : -1;
    if (low >= 0xDC00 && low < 0xE000)
        return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
    parser->at = before;
    return UTF8_REPLACEMENT;
}

// After the backslash.
static Status read_escape(Parser *parser, Buffer *out) {
    static const char letters[] = "\"\\/bfnrt", bytes[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, peek(parser), sizeof letters - 1);
    parser->at += letter != NULL;
    const int32_t unit = letter ? bytes[letter - letters] : take_code_unit(parser);
    if (unit < 0)
        return reject(parser, "a bad escape in a string");
    utf8_append(out, unit >= 0xD800 && unit < 0xE000 ? pair_surrogate(parser, unit) : unit);
    return STATUS_OK;
}

// After the opening quote.
static Status read_string(Parser *parser, Buffer *out) {
    buffer_truncate(out, 0);
    for (;;) {
        const size_t start = parser->at;
        while (peek(parser) >= ' ' && peek(parser) != '"' && peek(parser) != '\\')
            parser->at++;
        utf8_append_repaired(out, taken_since(parser, start));
        if (take(parser, '"'))
            return STATUS_OK;
        if (!take(parser, '\\'))
            return reject(parser, "a control character in a string");
        TRY(read_escape(parser, out));
    }
}

static Status read_key(Parser *parser) {
    if (!take_mark(parser, '"'))
        return reject(parser, "expected a key in double quotes");
    TRY(read_string(parser, &parser->key));
    return take_mark(parser, ':') ? STATUS_OK : reject(parser, "expected ':'");
}

// A whole scalar, or a container's opening bracket. Sets `type`, and any `text` for json_new.
static Status read_token(Parser *parser, JsonType *type, Str *text) {
    skip_space(parser);
    const size_t start = parser->at;
    if (take(parser, '"')) {
        *type = JSON_STRING;
        TRY(read_string(parser, &parser->string));
        *text = buffer_str(&parser->string);
    } else if (peek(parser) == '-' || isdigit(peek(parser))) {
        TRY(read_number(parser, type));
        *text = taken_since(parser, start);
    } else if (take(parser, '{')) {
        *type = JSON_OBJECT;
    } else if (take(parser, '[')) {
        *type = JSON_ARRAY;
    } else if (take_word(parser, STR("true")) || take_word(parser, STR("false"))) {
        *type = JSON_BOOL;
        *text = taken_since(parser, start);
    } else if (take_word(parser, STR("null"))) {
        *type = JSON_NULL;
    } else {
        return reject(parser, "expected a value");
    }
    return STATUS_OK;
}

// Adds the value to `container`, which is NULL for the root. `depth` containers are open.
static Status read_value(Parser *parser, Json *container, Str key, int depth) {
    JsonType type = JSON_NULL;
    Str text = STR("");
    TRY(read_token(parser, &type, &text));
    TRY(mem_claim(JSON_VALUE_BYTES + text.size + (key.data ? JSON_KEY_BYTES + key.size : 0),
                  parser->error));
    Json *value = json_new(type, text);
    if (container)
        json_append(container, key, value);
    else
        parser->root = value;
    if (type != JSON_ARRAY && type != JSON_OBJECT)
        return STATUS_OK;

    const bool keyed = type == JSON_OBJECT;
    if (depth == JSON_MAX_DEPTH)
        return reject(parser, "more than 64 levels of nesting");
    if (take_mark(parser, keyed ? '}' : ']'))
        return STATUS_OK;
    do {
        if (keyed)
            TRY(read_key(parser));
        TRY(read_value(parser, value, keyed ? buffer_str(&parser->key) : (Str){0}, depth + 1));
    } while (take_mark(parser, ','));
    return take_mark(parser, keyed ? '}' : ']')
               ? STATUS_OK
               : reject(parser, keyed ? "expected ',' or '}'" : "expected ',' or ']'");
}

static Status read_document(Parser *parser) {
    TRY(read_value(parser, NULL, (Str){0}, 0));
    skip_space(parser);
    return peek(parser) < 0 ? STATUS_OK : reject(parser, "text follows the value");
}

Status json_parse(Str text, Json **root, Error *error) {
    *root = NULL;
    if (text.size > JSON_MAX_BYTES)
        return FAIL(error, STATUS_INVALID, "JSON of more than %d bytes", JSON_MAX_BYTES);
    if (str_starts_with(text, STR("\xFF\xFE")) || str_starts_with(text, STR("\xFE\xFF")))
        return FAIL(error, STATUS_INVALID, "JSON must be UTF-8, and this is UTF-16");

    const size_t decoded_bytes = 3 * text.size; // if every byte becomes U+FFFD
    TRY(mem_claim(decoded_bytes, error));
    Parser parser = {.text = utf8_skip_bom(text), .error = error};
    const Status status = read_document(&parser);
    if (status != STATUS_OK)
        json_free(&parser.root);
    *root = parser.root;
    buffer_free(&parser.key);
    buffer_free(&parser.string);
    mem_release(decoded_bytes);
    return status;
}

Status json_parse_file(const char *path, Json **root, Error *error) {
    *root = NULL;
    AUTO(buffer_free) Buffer text = {0};
    Status status = file_read(path, JSON_MAX_BYTES, &text, error);
    if (status == STATUS_OK && (status = json_parse(buffer_str(&text), root, error)) != STATUS_OK)
        error_set(error, "%s: %s; repair the file, or download it again", path, error->message);
    return status;
}
