// cJSON accepts text that is not JSON, rejects lone surrogates, cuts strings at a NUL and forgets
// how numbers were spelled. So one pass checks the text and writes a copy that cJSON reads
// faithfully, and a second pass puts into the tree what cJSON cannot carry.
#include "engine/base/json.h"

#include <cjson/cJSON.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/account.h"
#include "engine/base/file.h"
#include "engine/base/utf8.h"

// In the copy a NUL is this byte, and a number is a string that starts with the next one. Valid
// UTF-8 holds neither.
#define NUL_MARK '\xFF'
#define NUMBER_MARK '\xFE'

typedef struct {
    Str text;
    size_t at;
    Buffer copy;
    size_t values, texts; // so far; a text is a key, a string or a number
    const char *problem;  // what was wrong at `at`
} Scanner;

static int peek(const Scanner *scanner) {
    return scanner->at < scanner->text.size ? (uint8_t)scanner->text.data[scanner->at] : -1;
}

static bool take(Scanner *scanner, char byte) {
    if (peek(scanner) != byte)
        return false;
    scanner->at++;
    return true;
}

static bool reject(Scanner *scanner, const char *problem) {
    scanner->problem = peek(scanner) < 0 ? "the text ends too early" : problem;
    return false;
}

static void skip_space(Scanner *scanner) {
    while (take(scanner, ' ') || take(scanner, '\n') || take(scanner, '\r') || take(scanner, '\t'))
        continue;
}

static bool copy_literal(Scanner *scanner, Str literal) {
    skip_space(scanner);
    if (!str_starts_with(str_slice(scanner->text, scanner->at, scanner->text.size), literal))
        return false;
    scanner->at += literal.size;
    buffer_append(&scanner->copy, literal);
    return true;
}

static bool take_digits(Scanner *scanner) {
    const size_t start = scanner->at;
    while (isdigit(peek(scanner)))
        scanner->at++;
    return scanner->at > start || reject(scanner, "expected a digit");
}

static bool scan_number(Scanner *scanner) {
    const size_t start = scanner->at;
    take(scanner, '-');
    if (!take(scanner, '0') && !take_digits(scanner))
        return false;
    if (take(scanner, '.') && !take_digits(scanner))
        return false;
    if (take(scanner, 'e') || take(scanner, 'E')) {
        if (!take(scanner, '+'))
            take(scanner, '-');
        if (!take_digits(scanner))
            return false;
    }
    scanner->texts++;
    buffer_append_byte(&scanner->copy, '"');
    buffer_append_byte(&scanner->copy, NUMBER_MARK);
    buffer_append(&scanner->copy, str_slice(scanner->text, start, scanner->at));
    buffer_append_byte(&scanner->copy, '"');
    return true;
}

// Reads "uXXXX", or gives -1.
static int32_t take_code_unit(Scanner *scanner) {
    if (!take(scanner, 'u'))
        return -1;
    int32_t unit = 0;
    for (int i = 0; i < 4; i++, scanner->at++) {
        const int digit = tolower(peek(scanner));
        if (!isxdigit(digit))
            return -1;
        unit = unit << 4 | (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    return unit;
}

// Joins a surrogate with the escape that follows it, if that is its other half.
static int32_t pair_surrogate(Scanner *scanner, int32_t high) {
    const size_t before = scanner->at;
    const int32_t low = high < 0xDC00 && take(scanner, '\\') ? take_code_unit(scanner) : -1;
    if (low >= 0xDC00 && low < 0xE000)
        return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
    scanner->at = before;
    return UTF8_REPLACEMENT;
}

static bool scan_escape(Scanner *scanner) {
    const int letter = peek(scanner);
    if (letter > 0 && strchr("\"\\/bfnrt", letter)) {
        scanner->at++;
        buffer_append(&scanner->copy, str_slice(scanner->text, scanner->at - 2, scanner->at));
        return true;
    }
    const int32_t unit = take_code_unit(scanner);
    if (unit < 0)
        return reject(scanner, "a bad escape in a string");
    if (unit == '"' || unit == '\\')
        buffer_append_byte(&scanner->copy, '\\');
    if (unit == 0)
        buffer_append_byte(&scanner->copy, NUL_MARK);
    else if (unit >= 0xD800 && unit < 0xE000)
        utf8_append(&scanner->copy, pair_surrogate(scanner, unit));
    else
        utf8_append(&scanner->copy, unit);
    return true;
}

// The opening quote has been copied.
static bool scan_string(Scanner *scanner) {
    scanner->texts++;
    for (;;) {
        const size_t start = scanner->at;
        while (peek(scanner) >= ' ' && peek(scanner) != '"' && peek(scanner) != '\\')
            scanner->at++;
        utf8_append_repaired(&scanner->copy, str_slice(scanner->text, start, scanner->at));
        if (peek(scanner) == '"')
            return copy_literal(scanner, STR("\""));
        if (!take(scanner, '\\'))
            return reject(scanner, "a control character in a string");
        if (!scan_escape(scanner))
            return false;
    }
}

static bool scan_key(Scanner *scanner) {
    if (!copy_literal(scanner, STR("\"")))
        return reject(scanner, "expected a key in double quotes");
    return scan_string(scanner) &&
           (copy_literal(scanner, STR(":")) || reject(scanner, "expected ':'"));
}

static bool scan_value(Scanner *scanner, int depth);

// The opening bracket has been copied.
static bool scan_items(Scanner *scanner, bool keyed, int depth) {
    const Str closer = keyed ? STR("}") : STR("]");
    if (depth > JSON_MAX_DEPTH)
        return reject(scanner, "more than 64 levels of nesting");
    if (copy_literal(scanner, closer))
        return true;
    do {
        if ((keyed && !scan_key(scanner)) || !scan_value(scanner, depth))
            return false;
    } while (copy_literal(scanner, STR(",")));
    return copy_literal(scanner, closer) ||
           reject(scanner, keyed ? "expected ',' or '}'" : "expected ',' or ']'");
}

static bool scan_value(Scanner *scanner, int depth) {
    scanner->values++;
    if (copy_literal(scanner, STR("\"")))
        return scan_string(scanner);
    if (peek(scanner) == '-' || isdigit(peek(scanner)))
        return scan_number(scanner);
    if (copy_literal(scanner, STR("{")))
        return scan_items(scanner, true, depth + 1);
    if (copy_literal(scanner, STR("[")))
        return scan_items(scanner, false, depth + 1);
    return copy_literal(scanner, STR("true")) || copy_literal(scanner, STR("false")) ||
           copy_literal(scanner, STR("null")) || reject(scanner, "expected a value");
}

// Puts the NULs back, and returns the size.
static int restore_nuls(char *text) {
    const size_t size = strlen(text);
    for (char *mark = text; (mark = strchr(mark, NUL_MARK)); mark++)
        *mark = '\0';
    return (int)size;
}

// Afterwards a number keeps its spelling in `valuestring`, a string its size in `valuedouble`, and
// a member the size of its key in `valueint`.
static void restore(Json *node) {
    if (node->string)
        node->valueint = restore_nuls(node->string);
    if (cJSON_IsString(node) && node->valuestring[0] == NUMBER_MARK) {
        memmove(node->valuestring, node->valuestring + 1, strlen(node->valuestring));
        node->type = cJSON_Number;
        node->valuedouble = strtod(node->valuestring, NULL);
    } else if (cJSON_IsString(node)) {
        node->valuedouble = restore_nuls(node->valuestring);
    }
    for (Json *child = node->child; child; child = child->next)
        restore(child);
}

static Status report(const Scanner *scanner, Error *error) {
    size_t line = 1, line_start = 0;
    for (size_t at = 0; at < scanner->at; at++) {
        if (scanner->text.data[at] == '\n') {
            line++;
            line_start = at + 1;
        }
    }
    return FAIL(error, STATUS_INVALID, "malformed JSON at line %zu, column %zu: %s", line,
                scanner->at - line_start + 1, scanner->problem);
}

static Status scan(Scanner *scanner, Error *error) {
    if (scan_value(scanner, 0)) {
        skip_space(scanner);
        if (peek(scanner) >= 0)
            reject(scanner, "text follows the value");
    }
    return scanner->problem ? report(scanner, error) : STATUS_OK;
}

static Status build(const Scanner *scanner, Json **root, Error *error) {
    const size_t most =
        scanner->values * JSON_VALUE_BYTES + scanner->texts * JSON_TEXT_BYTES + scanner->copy.size;
    TRY(mem_claim(most, error));
    *root = cJSON_ParseWithLength(scanner->copy.data, scanner->copy.size);
    if (*root)
        restore(*root);
    mem_release(most - json_bytes(*root));
    return *root ? STATUS_OK : FAIL(error, STATUS_NO_MEMORY, "out of memory while reading JSON");
}

Status json_parse(Str text, Json **root, Error *error) {
    *root = NULL;
    if (text.size > JSON_MAX_BYTES)
        return FAIL(error, STATUS_INVALID, "JSON of more than %d bytes", JSON_MAX_BYTES);
    if (str_starts_with(text, STR("\xFF\xFE")) || str_starts_with(text, STR("\xFE\xFF")))
        return FAIL(error, STATUS_INVALID, "JSON must be UTF-8, and this is UTF-16");

    const size_t copy_bytes = 3 * text.size; // if every byte becomes U+FFFD
    TRY(mem_claim(copy_bytes, error));
    Scanner scanner = {.text = utf8_skip_bom(text)};
    Status status = scan(&scanner, error);
    if (status == STATUS_OK)
        status = build(&scanner, root, error);
    buffer_free(&scanner.copy);
    mem_release(copy_bytes);
    return status;
}

Status json_parse_contents(const char *path, Str text, Json **root, Error *error) {
    const Status status = json_parse(text, root, error);
    if (status != STATUS_OK)
        error_set(error, "%s: %s; repair the file, or download it again", path, error->message);
    return status;
}

Status json_parse_file(const char *path, Json **root, Error *error) {
    *root = NULL;
    Buffer text = {0};
    Status status = file_read(path, JSON_MAX_BYTES, &text, error);
    if (status == STATUS_OK)
        status = json_parse_contents(path, buffer_str(&text), root, error);
    buffer_free(&text);
    return status;
}

void json_free(Json **root) {
    const size_t bytes = json_bytes(*root);
    cJSON_Delete(*root);
    mem_release(bytes);
    *root = NULL;
}
