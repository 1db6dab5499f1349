// What may follow `|`.
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"

static Value argument_or(const Call *call, int index, Value usual) {
    return call->arg[index].kind != VALUE_ABSENT ? call->arg[index] : usual;
}

static Value filter_default(const Call *call) {
    const bool missing = call->self.kind == VALUE_UNDEFINED ||
                         (value_is_true(call->arg[1]) && !value_is_true(call->self));
    return missing ? argument_or(call, 0, value_string((Text){0})) : call->self;
}

static Value filter_length(const Call *call) {
    return value_integer((int64_t)value_length(call->run, call->self));
}

static Value filter_list(const Call *call) {
    return value_sequence(VALUE_LIST, value_items(call->run, call->self));
}

static Value filter_items(const Call *call) {
    if (call->self.kind == VALUE_UNDEFINED)
        return value_sequence(VALUE_GENERATOR, (List){0});
    if (call->self.kind != VALUE_DICT)
        run_fail(call->run, "Can only get item pairs from a mapping."); // Jinja's own words
    return value_sequence(VALUE_GENERATOR, dict_pairs(call->run, call->self.dict));
}

// The variant is the side.
static Value filter_end(const Call *call) {
    const List items =
        value_is_list_or_tuple(call->self) ? call->self.list : value_items(call->run, call->self);
    if (items.count == 0)
        return value_undefined(STR("the end of an empty sequence"));
    return list_at(items, call->variant == SIDE_LEFT ? 0 : items.count - 1);
}

static Value filter_reverse(const Call *call) {
    const List reversed = list_reversed(call->run, value_items(call->run, call->self));
    if (call->self.kind == VALUE_STRING)
        return value_string(strings_join(call->run, reversed, (Text){0}));
    return value_sequence(call->self.kind == VALUE_GENERATOR ? VALUE_LIST : VALUE_GENERATOR,
                          reversed);
}

static Value filter_string(const Call *call) {
    return call->self.kind == VALUE_STRING ? call->self
                                           : value_string(value_to_text(call->run, call->self));
}

// The variant says whether to escape.
static Value filter_safe(const Call *call) {
    Value safe =
        value_string((call->variant ? value_escape_html : value_to_text)(call->run, call->self));
    safe.safe = true;
    return safe;
}

static Value filter_format(const Call *call) {
    return value_string(format_percent(call->run, value_to_text(call->run, call->self),
                                       value_sequence(VALUE_TUPLE, call->all->positional)));
}

// Either a string, or a number of spaces.
static Text indentation(Run *run, Value width) {
    if (width.kind == VALUE_STRING)
        return width.text;
    const Value count = value_integer(value_expect_integer(run, width));
    return operator_apply(run, OPERATOR_MULTIPLY, value_literal(run, STR(" ")), count).text;
}

static Value filter_indent(const Call *call) {
    Run *run = call->run;
    const Text indent = indentation(run, argument_or(call, 0, value_integer(4)));
    Text text = value_expect_string(run, call->self), out = {0};
    text_append_str(run, &text, STR("\n"), (Origin){0}); // so that an empty last line counts
    const List lines = strings_split_lines(run, text, false);
    for (size_t i = 0; i < lines.count; i++) {
        const Text line = list_at(lines, i).text;
        if (i > 0)
            text_append_str(run, &out, STR("\n"), call->self.origin);
        if (i == 0 ? value_is_true(call->arg[1]) : line.size > 0 || value_is_true(call->arg[2]))
            text_append(run, &out, indent);
        text_append(run, &out, line);
    }
    return value_string(out);
}

// As transformers defines it: json.dumps, which unlike Jinja's filter escapes no HTML.
static Value filter_tojson(const Call *call) {
    Run *run = call->run;
    JsonStyle style = {
        .ensure_ascii = value_is_true(call->arg[0]),
        .multiline = value_is_given(call->arg[1]),
        .sort_keys = value_is_true(call->arg[3]),
    };
    if (style.multiline)
        style.indent = indentation(run, call->arg[1]);
    if (value_is_given(call->arg[2])) {
        const List separators = value_items(run, call->arg[2]);
        if (separators.count != 2)
            run_fail(run, "'tojson' takes two separators");
        style.item_separator = value_expect_string(run, list_at(separators, 0));
        style.key_separator = value_expect_string(run, list_at(separators, 1));
    } else {
        style.item_separator = value_literal(run, style.multiline ? STR(",") : STR(", ")).text;
        style.key_separator = value_literal(run, STR(": ")).text;
    }
    return value_string(value_to_json(run, call->self, &style));
}

// Not Jinja's, but templates use it on a call's arguments, which have been parsed already here.
static Value filter_from_json(const Call *call) {
    return call->self.kind == VALUE_STRING ? value_parse_json(call->run, call->self.text)
                                           : call->self;
}

static Value filter_abs(const Call *call) {
    if (!value_is_number(call->self))
        value_mismatch(call->run, call->self, "a number");
    const Value sign = value_integer(signbit(value_real(call->self)) ? -1 : 1);
    return operator_apply(call->run, OPERATOR_MULTIPLY, call->self, sign);
}

// The decimal number that `text` spells, or none.
static Value read_number(Run *run, Text text) {
    run_spend(run, text.size);
    Buffer *scratch = run_scratch(run);
    buffer_append(scratch, text_str(text_strip(run, text, SIDE_BOTH, NULL)));
    const Str digits = buffer_str(scratch);
    if (digits.size == 0 || strpbrk(digits.data, "xX("))
        return value_none();
    char *end;
    errno = 0;
    Value number = value_integer(strtoll(digits.data, &end, 10));
    if (errno != 0 || end != digits.data + digits.size)
        number = value_float(strtod(digits.data, &end));
    number.origin = text_origin(run, text);
    return end == digits.data + digits.size ? number : value_none();
}

// The variant is the kind to convert to.
static Value filter_number(const Call *call) {
    Run *run = call->run;
    const Value self = call->self;
    if (self.kind == VALUE_UNDEFINED || self.kind == VALUE_HUGE_INTEGER)
        value_mismatch(run, self, "a number");
    const Value number = self.kind == VALUE_STRING ? read_number(run, self.text) : self;
    const bool to_float = call->variant == VALUE_FLOAT;
    if (!value_is_number(number) || (!to_float && isnan(value_real(number))))
        return argument_or(call, 0, to_float ? value_float(0) : value_integer(0));

    Value converted = {.kind = (ValueKind)call->variant, .origin = number.origin};
    if (to_float)
        converted.real = value_real(number);
    else if (number.kind != VALUE_FLOAT)
        converted.integer = number.integer;
    else if (fabs(number.real) < 0x1p63)
        converted.integer = (int64_t)number.real;
    else
        run_refuse(run, "an integer of more than 64 bits");
    return converted;
}

const Builtin jinja_filters[] = {
    {"abs", filter_abs, .required = 0},
    {"capitalize", method_change_case, .variant = CASE_CAPITALIZE},
    {"count", filter_length, .required = 0},
    {"d", filter_default, {"default_value", "boolean"}, .required = 0},
    {"default", filter_default, {"default_value", "boolean"}, .required = 0},
    {"dictsort", filter_dictsort, {"case_sensitive", "by", "reverse"}, .required = 0},
    {"e", filter_safe, .variant = true},
    {"escape", filter_safe, .variant = true},
    {"first", filter_end, .variant = SIDE_LEFT},
    {"float", filter_number, {"default"}, .variant = VALUE_FLOAT},
    {"format", filter_format, {VARIADIC}, .required = 0},
    {"from_json", filter_from_json, .required = 0},
    {"fromjson", filter_from_json, .required = 0},
    {"indent", filter_indent, {"width", "first", "blank"}, .required = 0},
    {"int", filter_number, {"default"}, .variant = VALUE_INTEGER},
    {"items", filter_items, .required = 0},
    {"join", filter_join, {"d", "attribute"}, .required = 0},
    {"last", filter_end, .variant = SIDE_RIGHT},
    {"length", filter_length, .required = 0},
    {"list", filter_list, .required = 0},
    {"lower", method_change_case, .variant = CASE_LOWER},
    {"map", filter_map, {VARIADIC}, .required = 0},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, .variant = true},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, .variant = false},
    {"reject", filter_select, {VARIADIC}, 0, SELECT_REJECTS},
    {"rejectattr", filter_select, {VARIADIC}, 1, SELECT_REJECTS | SELECT_BY_ATTRIBUTE},
    {"replace", method_replace, {"old", "new", "count"}, .required = 2},
    {"reverse", filter_reverse, .required = 0},
    {"safe", filter_safe, .variant = false},
    {"select", filter_select, {VARIADIC}, .required = 0},
    {"selectattr", filter_select, {VARIADIC}, 1, SELECT_BY_ATTRIBUTE},
    {"sort", filter_sort, {"reverse", "case_sensitive", "attribute"}, .required = 0},
    {"string", filter_string, .required = 0},
    {"sum", filter_sum, {"attribute", "start"}, .required = 0},
    {"title", method_change_case, .variant = CASE_TITLE_WORDS},
    {"tojson", filter_tojson, {"ensure_ascii", "indent", "separators", "sort_keys"}, .required = 0},
    {"trim", method_strip, {"chars"}, .variant = SIDE_BOTH},
    {"unique", filter_unique, {"case_sensitive", "attribute"}, .required = 0},
    {"upper", method_change_case, .variant = CASE_UPPER},
    {0},
};
