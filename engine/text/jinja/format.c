// Python's two ways to format a string, without widths, precisions or conversions.
#include <ctype.h>

#include "engine/base/sizes.h"
#include "engine/text/jinja/operators.h"

static Value next_argument(Run *run, List arguments, size_t *used) {
    if (*used >= arguments.count)
        run_fail(run, "too few arguments for the format");
    return list_at(arguments, (*used)++);
}

Text format_percent(Run *run, Text pattern, Value arguments) {
    List values = {0};
    if (arguments.kind == VALUE_TUPLE)
        values = arguments.list;
    else
        list_push(run, &values, arguments);

    Text out = {0};
    size_t used = 0;
    for (size_t at; (at = text_find(run, pattern, STR("%"))) != STR_NOT_FOUND;) {
        const Str directive = str_slice(text_str(pattern), at, MIN(at + 2, pattern.size));
        text_append(run, &out, text_slice(pattern, 0, at + str_is(directive, "%%")));
        if (str_is(directive, "%s")) {
            text_append(run, &out, value_to_text(run, next_argument(run, values, &used)));
        } else if (str_is(directive, "%d")) {
            Value number = next_argument(run, values, &used);
            value_expect_integer(run, number);
            number.kind = VALUE_INTEGER;
            text_append(run, &out, value_to_text(run, number));
        } else if (!str_is(directive, "%%")) {
            run_refuse(run, "the format '%.*s'", STR_ARG(directive));
        }
        pattern = text_from(pattern, at + 2);
    }
    if (used < values.count)
        run_fail(run, "too many arguments for the format");
    text_append(run, &out, pattern);
    return out;
}

// `field` is what stands between the braces: nothing, a digit or a name.
static Value field_value(Run *run, Text field, List positional, const Dict *keywords,
                         size_t *used) {
    const Str name = text_str(field);
    if (name.size == 0)
        return next_argument(run, positional, used);
    if (name.size == 1 && isdigit((uint8_t)name.data[0]))
        return next_argument(run, positional, &(size_t){(size_t)(name.data[0] - '0')});
    const Value *found = dict_find(run, keywords, value_string(field));
    if (!found)
        run_refuse(run, "the format '{%.*s}' with these arguments", STR_ARG(name));
    return *found;
}

Text format_braces(Run *run, Text pattern, List positional, const Dict *keywords) {
    run_spend_bytes(run, pattern.size);
    const Str bytes = text_str(pattern);
    Text out = {0};
    size_t used = 0, copied = 0;
    for (size_t at = 0; at < bytes.size; at++) {
        const char byte = bytes.data[at];
        if (byte != '{' && byte != '}')
            continue;
        const bool doubled = at + 1 < bytes.size && bytes.data[at + 1] == byte;
        text_append(run, &out, text_slice(pattern, copied, at + doubled));
        if (!doubled) {
            const Text rest = text_from(pattern, at + 1);
            const size_t size = text_find(run, rest, STR("}"));
            if (byte == '}' || size == STR_NOT_FOUND)
                run_fail(run, "a single '%c' in a format", byte);
            const Text field = text_slice(rest, 0, size);
            text_append(run, &out,
                        value_to_text(run, field_value(run, field, positional, keywords, &used)));
            at += size;
        }
        copied = ++at + 1;
    }
    text_append(run, &out, text_from(pattern, copied));
    return out;
}
