// Values as text: Python's str() and repr(), and json.dumps.
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <utf8proc.h>

#include "engine/text/jinja/value.h"

enum {
    STEPS_PER_NUMBER = 8,
    STEPS_PER_FLOAT = 100, // the shortest spelling is found by trial
};

typedef struct {
    Run *run;
    Text out;
    const JsonStyle *json; // NULL for repr()
    int level;
} Printer;

static void put(Printer *printer, const char *text, Origin origin) {
    text_append_str(printer->run, &printer->out, str_from(text), origin);
}

static void escape_for_json(int32_t character, Buffer *replacement, void *ensure_ascii) {
    static const char escaped[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    if (character >= ' ' && character != '"' && character != '\\' &&
        (character < 0x7F || !*(bool *)ensure_ascii))
        return;
    const char *known = character < 0x7F ? memchr(escaped, character, sizeof escaped - 1) : NULL;
    if (known)
        buffer_append(replacement, (Str){(char[]){'\\', letters[known - escaped]}, 2});
    else if (character < 0x10000)
        buffer_printf(replacement, "\\u%04x", character);
    else
        buffer_printf(replacement, "\\u%04x\\u%04x", 0xD800 + ((character - 0x10000) >> 10),
                      0xDC00 + (character & 0x3FF));
}

static bool is_printable(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    return character == ' ' ||
           (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void escape_for_repr(int32_t character, Buffer *replacement, void *quote) {
    if (character == '\\' || character == *(char *)quote)
        buffer_printf(replacement, "\\%c", character);
    else if (character == '\n' || character == '\r' || character == '\t')
        buffer_printf(replacement, "\\%c", character == '\n' ? 'n' : character == '\r' ? 'r' : 't');
    else if (is_printable(character))
        return;
    else if (character < 0x100)
        buffer_printf(replacement, "\\x%02x", character);
    else
        buffer_printf(replacement, character < 0x10000 ? "\\u%04x" : "\\U%08x", character);
}

static void print_string(Printer *printer, Value string) {
    Run *run = printer->run;
    char quote[] = "\"";
    if (!printer->json && (text_find(run, string.text, STR("'")) == STR_NOT_FOUND ||
                           text_find(run, string.text, STR("\"")) != STR_NOT_FOUND))
        quote[0] = '\'';
    put(printer, quote, string.origin);
    if (printer->json)
        text_append_rewritten(run, &printer->out, string.text, escape_for_json,
                              &(bool){printer->json->ensure_ascii});
    else
        text_append_rewritten(run, &printer->out, string.text, escape_for_repr, quote);
    put(printer, quote, string.origin);
}

static void print_number(Printer *printer, Value number) {
    run_spend(printer->run, number.kind == VALUE_FLOAT ? STEPS_PER_FLOAT : STEPS_PER_NUMBER);
    Buffer *digits = run_scratch(printer->run);
    if (number.kind == VALUE_INTEGER)
        buffer_printf(digits, "%" PRId64, number.integer);
    else if (printer->json || isfinite(number.real))
        json_write_double(digits, number.real);
    else
        buffer_printf(digits, "%s", isnan(number.real) ? "nan" : number.real > 0 ? "inf" : "-inf");
    put(printer, buffer_str(digits).data, number.origin);
}

static void start_line(Printer *printer, Origin origin) {
    if (!printer->json || !printer->json->multiline)
        return;
    put(printer, "\n", origin);
    run_spend(printer->run, (size_t)printer->level);
    for (int i = 0; i < printer->level; i++)
        text_append(printer->run, &printer->out, printer->json->indent);
}

// A separator that the template chose belongs to the container, as the brackets do.
static void put_separator(Printer *printer, Text separator, Origin container) {
    if (container.from_request)
        text_append_str(printer->run, &printer->out, text_str(separator), container);
    else
        text_append(printer->run, &printer->out, separator);
}

static void print_value(Printer *printer, Value value);

static void print_entry(Printer *printer, Entry entry, Origin origin) {
    if (!printer->json) {
        print_value(printer, entry.key);
        put(printer, ": ", origin);
    } else {
        if (entry.key.kind == VALUE_TUPLE)
            value_mismatch(printer->run, entry.key, "a key that JSON can hold");
        const char *quote = entry.key.kind == VALUE_STRING ? "" : "\"";
        put(printer, quote, origin);
        print_value(printer, entry.key);
        put(printer, quote, origin);
        put_separator(printer, printer->json->key_separator, origin);
    }
    print_value(printer, entry.value);
}

static void print_container(Printer *printer, Value container) {
    Run *run = printer->run;
    const JsonStyle *json = printer->json;
    const Origin origin = container.origin;
    const bool keyed = container.kind == VALUE_DICT;
    const bool round = container.kind == VALUE_TUPLE && !json;
    const size_t count = value_length(run, container);
    const uint32_t *order = keyed && json && json->sort_keys
                                ? list_sort_order(run, value_items(run, container), false)
                                : NULL;
    run_enter(run);
    put(printer, keyed ? "{" : round ? "(" : "[", origin);
    printer->level++;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && json)
            put_separator(printer, json->item_separator, origin);
        else if (i > 0)
            put(printer, ", ", origin);
        start_line(printer, origin);
        if (keyed)
            print_entry(printer, container.dict->entries[order ? order[i] : i], origin);
        else
            print_value(printer, list_at(container.list, i));
    }
    printer->level--;
    if (count > 0)
        start_line(printer, origin);
    put(printer, keyed ? "}" : !round ? "]" : count == 1 ? ",)" : ")", origin);
    run_leave(run);
}

static void print_value(Printer *printer, Value value) {
    static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
    switch (value.kind) {
    case VALUE_NONE:
        put(printer, printer->json ? "null" : "None", value.origin);
        break;
    case VALUE_BOOL:
        put(printer, truths[printer->json != NULL][value.integer], value.origin);
        break;
    case VALUE_INTEGER:
    case VALUE_FLOAT:
        print_number(printer, value);
        break;
    case VALUE_HUGE_INTEGER:
        text_append_str(printer->run, &printer->out, value.spelling, value.origin);
        break;
    case VALUE_STRING:
        print_string(printer, value);
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        print_container(printer, value);
        break;
    default:
        if (printer->json)
            value_mismatch(printer->run, value, "a value that JSON can hold");
        if (value.kind != VALUE_UNDEFINED)
            run_refuse(printer->run, "printing a %s", value_type_name(value));
        put(printer, "Undefined", value.origin);
    }
}

Text value_to_text(Run *run, Value value) {
    if (value.kind == VALUE_STRING)
        return value.text;
    Printer printer = {.run = run};
    if (value.kind != VALUE_UNDEFINED && value.kind != VALUE_ABSENT)
        print_value(&printer, value);
    return printer.out;
}

Text value_to_json(Run *run, Value value, const JsonStyle *style) {
    Printer printer = {.run = run, .json = style};
    print_value(&printer, value);
    return printer.out;
}

static void escape_for_html(int32_t character, Buffer *replacement, void *unused) {
    (void)unused;
    static const char *const entities[] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    if (character >= 0 && character <= '>' && entities[character])
        buffer_append(replacement, str_from(entities[character]));
}

Text value_escape_html(Run *run, Value value) {
    if (value.safe)
        return value.text;
    Text escaped = {0};
    text_append_rewritten(run, &escaped, value_to_text(run, value), escape_for_html, NULL);
    return escaped;
}
