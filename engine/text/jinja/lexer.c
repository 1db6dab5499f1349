#include "engine/text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

typedef struct {
    Run *run;
    Text source;
    const char *start, *at, *end; // a NUL is at `end`, so looking ahead is safe
    const char *counted;          // run->line is the line of this byte
    Lexeme *lexemes;
    size_t count, capacity;
} Lexer;

static Str between(const char *begin, const char *end) {
    return (Str){begin, (size_t)(end - begin)};
}

static void update_line(Lexer *lexer) {
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->run->line += *lexer->counted == '\n';
}

static void emit(Lexer *lexer, LexemeKind kind, Str spelling, Value value) {
    lexer->lexemes = run_grow(lexer->run, lexer->lexemes, lexer->count, &lexer->capacity,
                              lexer->count + 1, sizeof(Lexeme));
    lexer->lexemes[lexer->count++] = (Lexeme){kind, lexer->run->line, spelling, value};
}

static void emit_symbol(Lexer *lexer, const char *symbol) {
    emit(lexer, LEXEME_SYMBOL, str_from(symbol), value_none());
}

static bool take(Lexer *lexer, const char *text) {
    const bool found = str_starts_with(between(lexer->at, lexer->end), str_from(text));
    lexer->at += found ? strlen(text) : 0;
    return found;
}

static Text source_between(const Lexer *lexer, const char *begin, const char *end) {
    return text_slice(lexer->source, (size_t)(begin - lexer->start), (size_t)(end - lexer->start));
}

static void skip_space(Lexer *lexer) {
    const Text rest = source_between(lexer, lexer->at, lexer->end);
    lexer->at = lexer->end - text_strip(lexer->run, rest, SIDE_LEFT, NULL).size;
}

// Takes the end of a tag, and the white space that it swallows: all of it after a `-`, and with
// `trim` one newline, unless there is a `+`.
static bool take_closer(Lexer *lexer, const char *closer, bool trim) {
    const char *before = lexer->at;
    const bool minus = take(lexer, "-"), plus = !minus && trim && take(lexer, "+");
    if (!take(lexer, closer)) {
        lexer->at = before;
        return false;
    }
    if (minus)
        skip_space(lexer);
    else if (trim && !plus)
        take(lexer, "\n");
    return true;
}

// Emits the data from `begin` up to `tag`, less the white space that the tag swallows: all of it
// before a `-`, and the indentation of a statement or a comment, unless there is a `+`.
static void emit_data(Lexer *lexer, const char *begin, const char *tag) {
    Text data = source_between(lexer, begin, tag);
    const Text stripped = text_strip(lexer->run, data, SIDE_RIGHT, NULL);
    if (tag < lexer->end && tag[2] == '-') {
        data = stripped;
    } else if (tag < lexer->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > begin + stripped.size && line[-1] != '\n')
            line--;
        if (line == lexer->start || line[-1] == '\n')
            data = source_between(lexer, begin, line);
    }
    if (data.size > 0)
        emit(lexer, LEXEME_DATA, STR("text"), value_string(data));
}

static void skip_opener(Lexer *lexer) {
    lexer->at += 2;
    lexer->at += *lexer->at == '-' || *lexer->at == '+';
}

// Takes a whole statement that is one word, if that is next.
static bool take_word_tag(Lexer *lexer, const char *word, bool trim) {
    const char *before = lexer->at;
    if (before[0] != '{' || before[1] != '%')
        return false;
    skip_opener(lexer);
    skip_space(lexer);
    if (take(lexer, word)) {
        skip_space(lexer);
        if (take_closer(lexer, "%}", trim))
            return true;
    }
    lexer->at = before;
    return false;
}

static void lex_raw(Lexer *lexer) {
    for (const char *begin = lexer->at; lexer->at < lexer->end; lexer->at++) {
        const char *tag = lexer->at;
        if (take_word_tag(lexer, "endraw", true)) {
            emit_data(lexer, begin, tag);
            return;
        }
    }
    run_fail(lexer->run, "'raw' has no 'endraw'");
}

static void skip_comment(Lexer *lexer) {
    for (skip_opener(lexer); !take_closer(lexer, "#}", true); lexer->at++)
        if (lexer->at == lexer->end)
            run_fail(lexer->run, "a comment has no end");
}

// Reads from `least` to `most` digits, as a character.
static int32_t take_character_code(Lexer *lexer, int base, int least, int most) {
    char digits[9] = {0};
    int count = 0;
    while (count < most &&
           (base == 16 ? isxdigit((uint8_t)*lexer->at) : *lexer->at >= '0' && *lexer->at <= '7'))
        digits[count++] = *lexer->at++;
    const long code = strtol(digits, NULL, base);
    if (count < least || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        run_fail(lexer->run, "a bad escape in a string");
    return (int32_t)code;
}

// Follows a backslash. Python keeps one that starts no escape.
static void lex_escape(Lexer *lexer, Buffer *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char letter = *lexer->at;
    const char *known = memchr(letters, letter, sizeof letters - 1);
    if (known) {
        lexer->at++;
        buffer_append_byte(out, meanings[known - letters]);
    } else if (take(lexer, "x") || take(lexer, "u") || take(lexer, "U")) {
        const int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        utf8_append(out, take_character_code(lexer, 16, digits, digits));
    } else if (letter >= '0' && letter <= '7') {
        utf8_append(out, take_character_code(lexer, 8, 1, 3));
    } else if (letter == 'N') {
        run_refuse(lexer->run, "the escape '\\N'");
    } else if (!take(lexer, "\n")) {
        buffer_append_byte(out, '\\');
    }
}

// Strings that follow one another are one string.
static void lex_string(Lexer *lexer) {
    Buffer *out = run_scratch(lexer->run);
    while (*lexer->at == '"' || *lexer->at == '\'') {
        for (const char quote[] = {*lexer->at++, '\0'}; !take(lexer, quote);) {
            if (lexer->at == lexer->end)
                run_fail(lexer->run, "a string has no closing quote");
            if (take(lexer, "\\"))
                lex_escape(lexer, out);
            else
                buffer_append_byte(out, *lexer->at++);
        }
        skip_space(lexer);
    }
    emit(lexer, LEXEME_CONSTANT, STR("string"),
         value_string(text_copy(lexer->run, buffer_str(out), (Origin){0})));
}

// If a digit follows `prefix`, copies both, and further digits without their underscores.
static bool take_digits(Lexer *lexer, const char *prefix, Buffer *out) {
    const char *before = lexer->at;
    if (!take(lexer, prefix) || !isdigit((uint8_t)*lexer->at)) {
        lexer->at = before;
        return false;
    }
    buffer_append(out, str_from(prefix));
    while (isdigit((uint8_t)*lexer->at)) {
        buffer_append_byte(out, *lexer->at++);
        lexer->at += lexer->at[0] == '_' && isdigit((uint8_t)lexer->at[1]);
    }
    return true;
}

static void lex_number(Lexer *lexer) {
    static const char *const exponents[] = {"e", "e+", "e-", "E", "E+", "E-"};
    const char *begin = lexer->at;
    Buffer *digits = run_scratch(lexer->run);
    take_digits(lexer, "", digits);
    bool is_float = false;
    if (begin[-1] != '.') { // `a.0.1` is two subscripts
        is_float = take_digits(lexer, ".", digits);
        for (size_t i = 0; i < COUNT_OF(exponents); i++) {
            if (take_digits(lexer, exponents[i], digits)) {
                is_float = true;
                break;
            }
        }
    }
    errno = 0;
    const char *text = buffer_str(digits).data;
    const Value number =
        is_float ? value_float(strtod(text, NULL)) : value_integer(strtoll(text, NULL, 10));
    if (!is_float && errno != 0)
        run_refuse(lexer->run, "an integer of more than 64 bits");
    emit(lexer, LEXEME_CONSTANT, between(begin, lexer->at), number);
}

static void lex_name(Lexer *lexer) {
    const char *begin = lexer->at;
    while (isalnum((uint8_t)*lexer->at) || *lexer->at == '_')
        lexer->at++;
    emit(lexer, LEXEME_NAME, between(begin, lexer->at),
         value_string(source_between(lexer, begin, lexer->at)));
}

static void lex_symbol(Lexer *lexer) {
    static const char *const symbols[] = {"**", "//", "==", "!=", "<=", ">=", "+", "-", "*",
                                          "/",  "%",  "~",  "<",  ">",  "=",  ".", ",", ":",
                                          "|",  "(",  ")",  "[",  "]",  "{",  "}"};
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        if (take(lexer, symbols[i])) {
            emit_symbol(lexer, symbols[i]);
            return;
        }
    }
    size_t size = 0;
    utf8_next(between(lexer->at, lexer->end), &size);
    run_fail(lexer->run, "unexpected character '%.*s'", (int)size, lexer->at);
}

static void lex_tag(Lexer *lexer) {
    const bool is_statement = lexer->at[1] == '%';
    const char *closer = is_statement ? "%}" : "}}";
    const int first_line = lexer->run->line;
    emit_symbol(lexer, is_statement ? "{%" : "{{");
    skip_opener(lexer);
    for (int open_braces = 0;;) {
        skip_space(lexer);
        update_line(lexer);
        if (open_braces <= 0 && take_closer(lexer, closer, is_statement))
            break;
        const uint8_t next = (uint8_t)*lexer->at;
        if (lexer->at == lexer->end) {
            lexer->run->line = first_line;
            run_fail(lexer->run, "a tag has no '%s'", closer);
        }
        open_braces += (next == '{') - (next == '}');
        if (next == '"' || next == '\'')
            lex_string(lexer);
        else if (isdigit(next))
            lex_number(lexer);
        else if (isalpha(next) || next == '_')
            lex_name(lexer);
        else
            lex_symbol(lexer);
    }
    emit_symbol(lexer, closer);
}

// A copy, followed by a NUL, in which every line ends in \n but for the last.
static Str normalise_newlines(Run *run, Str source) {
    char *copy = run_alloc(run, source.size + 1, 1);
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++) {
        if (source.data[i] == '\r')
            copy[size++] = '\n';
        else if (source.data[i] != '\n' || i == 0 || source.data[i - 1] != '\r')
            copy[size++] = source.data[i];
    }
    if (size > 0 && copy[size - 1] == '\n')
        copy[--size] = '\0';
    return (Str){copy, size};
}

static bool opens_tag(const char *at) {
    return at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#');
}

const Lexeme *jinja_lex(Run *run, Str source) {
    if (!utf8_is_valid(source))
        run_fail(run, "the template is not UTF-8");
    const Str text = normalise_newlines(run, utf8_skip_bom(source));
    Lexer lexer = {.run = run, .source = text_borrow(run, text, (Origin){0})};
    lexer.start = lexer.at = lexer.counted = text.data;
    lexer.end = text.data + text.size;
    run->line = 1;
    while (lexer.at < lexer.end) {
        const char *begin = lexer.at;
        while (lexer.at < lexer.end && !opens_tag(lexer.at))
            lexer.at++;
        emit_data(&lexer, begin, lexer.at);
        update_line(&lexer);
        if (lexer.at == lexer.end)
            break;
        if (lexer.at[1] == '#')
            skip_comment(&lexer);
        else if (take_word_tag(&lexer, "raw", false))
            lex_raw(&lexer);
        else
            lex_tag(&lexer);
    }
    emit(&lexer, LEXEME_END, STR("end of template"), value_none());
    return lexer.lexemes;
}
