// Methods of strings, lists, dicts and `loop`.
#include "engine/base/utf8.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"

static Str string_argument(const Call *call, int index) {
    return text_str(value_expect_string(call->run, call->arg[index]));
}

// A count that limits something. Negative or not given, it is no limit.
static uint64_t limit_argument(const Call *call, int index) {
    const Value limit = call->arg[index];
    return value_is_given(limit) ? (uint64_t)value_expect_integer(call->run, limit) : UINT64_MAX;
}

Value method_strip(const Call *call) {
    const bool chosen = value_is_given(call->arg[0]);
    const Text characters = chosen ? value_expect_string(call->run, call->arg[0]) : (Text){0};
    Value stripped = value_string(text_strip(call->run, value_to_text(call->run, call->self),
                                             (Side)call->variant, chosen ? &characters : NULL));
    stripped.safe = call->self.safe;
    return stripped;
}

Value method_change_case(const Call *call) {
    const Text text = value_to_text(call->run, call->self);
    return value_string(text_change_case(call->run, text, (Case)call->variant));
}

Value method_replace(const Call *call) {
    Run *run = call->run;
    const Str old = text_str(value_to_text(run, call->arg[0]));
    const Text replacement = value_to_text(run, call->arg[1]);
    const uint64_t limit = limit_argument(call, 2);
    Text rest = value_to_text(run, call->self), out = {0};
    for (uint64_t count = 0; count < limit; count++) {
        // The empty string is found at the start, and then after each character.
        const bool steps = old.size == 0 && count > 0;
        const size_t at = steps ? text_offset(run, rest, 1) : text_find(run, rest, old);
        if (at == STR_NOT_FOUND || (steps && rest.size == 0))
            break;
        text_append(run, &out, text_slice(rest, 0, at));
        text_append(run, &out, replacement);
        rest = text_from(rest, at + old.size);
    }
    text_append(run, &out, rest);
    return value_string(out);
}

static bool has_affix(Run *run, Text text, Value affix, Side side) {
    const Str bytes = text_str(value_expect_string(run, affix));
    run_spend_bytes(run, bytes.size);
    return (side == SIDE_LEFT ? str_starts_with : str_ends_with)(text_str(text), bytes);
}

static Value method_has_affix(const Call *call) {
    const Value affixes = call->arg[0];
    const Side side = (Side)call->variant;
    if (affixes.kind != VALUE_TUPLE)
        return value_bool(has_affix(call->run, call->self.text, affixes, side));
    for (size_t i = 0; i < affixes.list.count; i++)
        if (has_affix(call->run, call->self.text, list_at(affixes.list, i), side))
            return value_bool(true);
    return value_bool(false);
}

// Takes `size` bytes off one side of `text`, and returns them.
static Text take_from(Text *text, size_t size, Side side) {
    const size_t cut = side == SIDE_LEFT ? size : text->size - size;
    const Text left = text_slice(*text, 0, cut), right = text_from(*text, cut);
    *text = side == SIDE_LEFT ? right : left;
    return side == SIDE_LEFT ? left : right;
}

static Value method_remove_affix(const Call *call) {
    Text text = call->self.text;
    if (has_affix(call->run, text, call->arg[0], (Side)call->variant))
        take_from(&text, call->arg[0].text.size, (Side)call->variant);
    return value_string(text);
}

static size_t find_from(Run *run, Text text, Str needle, Side side) {
    return (side == SIDE_LEFT ? text_find : text_find_last)(run, text, needle);
}

static Value method_find(const Call *call) {
    const Text text = call->self.text;
    const size_t at = find_from(call->run, text, string_argument(call, 0), (Side)call->variant);
    return value_integer(
        at == STR_NOT_FOUND ? -1 : (int64_t)text_length(call->run, text_slice(text, 0, at)));
}

static Value method_find_or_fail(const Call *call) {
    const Value index = method_find(call);
    if (index.integer < 0)
        run_fail(call->run, "the substring is not in the string");
    return index;
}

static Value method_count(const Call *call) {
    const Str needle = string_argument(call, 0);
    Text rest = call->self.text;
    if (needle.size == 0)
        return value_integer((int64_t)text_length(call->run, rest) + 1);
    int64_t count = 0;
    for (size_t at; (at = text_find(call->run, rest, needle)) != STR_NOT_FOUND; count++)
        rest = text_from(rest, at + needle.size);
    return value_integer(count);
}

static List split_at(Run *run, Text rest, Str separator, uint64_t limit, Side side) {
    if (separator.size == 0)
        run_fail(run, "cannot split at an empty separator");
    List parts = {0};
    size_t at;
    while (parts.count < limit && (at = find_from(run, rest, separator, side)) != STR_NOT_FOUND) {
        const size_t size = side == SIDE_LEFT ? at : rest.size - at - separator.size;
        list_push(run, &parts, value_string(take_from(&rest, size, side)));
        take_from(&rest, separator.size, side);
    }
    list_push(run, &parts, value_string(rest));
    return parts;
}

static List split_words(Run *run, Text rest, uint64_t limit) {
    run_spend_bytes(run, rest.size);
    List words = {0};
    while ((rest = text_strip(run, rest, SIDE_LEFT, NULL)).size > 0) {
        size_t size = words.count < limit ? 0 : rest.size;
        for (size_t at = size; at < rest.size && !is_python_space(utf8_next(text_str(rest), &at));)
            size = at;
        list_push(run, &words, value_string(take_from(&rest, size, SIDE_LEFT)));
    }
    return words;
}

static Value method_split(const Call *call) {
    Run *run = call->run;
    const Side side = (Side)call->variant;
    const uint64_t limit = limit_argument(call, 1);
    if (!value_is_given(call->arg[0])) {
        if (side == SIDE_RIGHT && limit <= INT64_MAX)
            run_refuse(run, "'rsplit' with a count and no separator");
        return value_sequence(VALUE_LIST, split_words(run, call->self.text, limit));
    }
    const List parts = split_at(run, call->self.text, string_argument(call, 0), limit, side);
    return value_sequence(VALUE_LIST, side == SIDE_LEFT ? parts : list_reversed(run, parts));
}

static bool breaks_line(int32_t character) {
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

List strings_split_lines(Run *run, Text text, bool keep_ends) {
    run_spend_bytes(run, text.size);
    const Str bytes = text_str(text);
    List lines = {0};
    size_t begin = 0;
    for (size_t at = 0; at < bytes.size;) {
        const size_t end = at;
        if (!breaks_line(utf8_next(bytes, &at)))
            continue;
        at += str_starts_with(str_rest(bytes, end), STR("\r\n"));
        list_push(run, &lines, value_string(text_slice(text, begin, keep_ends ? at : end)));
        begin = at;
    }
    if (begin < bytes.size)
        list_push(run, &lines, value_string(text_from(text, begin)));
    return lines;
}

static Value method_splitlines(const Call *call) {
    return value_sequence(
        VALUE_LIST, strings_split_lines(call->run, call->self.text, value_is_true(call->arg[0])));
}

Text strings_join(Run *run, List items, Text separator) {
    Text out = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0)
            text_append(run, &out, separator);
        text_append(run, &out, value_to_text(run, list_at(items, i)));
    }
    return out;
}

static Value method_join(const Call *call) {
    const List items = value_items(call->run, call->arg[0]);
    for (size_t i = 0; i < items.count; i++)
        value_expect_string(call->run, list_at(items, i));
    return value_string(strings_join(call->run, items, call->self.text));
}

static Value method_format(const Call *call) {
    return value_string(
        format_braces(call->run, call->self.text, call->all->positional, &call->all->keywords));
}

static Value method_index(const Call *call) {
    for (size_t i = 0; i < call->self.list.count; i++)
        if (value_equal(call->run, list_at(call->self.list, i), call->arg[0]))
            return value_integer((int64_t)i);
    run_fail(call->run, "the value is not in the list");
}

static Value method_count_items(const Call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->self.list.count; i++)
        count += value_equal(call->run, list_at(call->self.list, i), call->arg[0]);
    return value_integer(count);
}

static Value method_get(const Call *call) {
    const Value *found = dict_find(call->run, call->self.dict, call->arg[0]);
    return found ? *found : call->arg[1].kind != VALUE_ABSENT ? call->arg[1] : value_none();
}

static Value method_items(const Call *call) {
    return value_sequence(VALUE_LIST, dict_pairs(call->run, call->self.dict));
}

static Value method_keys(const Call *call) {
    return value_sequence(VALUE_LIST, value_items(call->run, call->self));
}

static Value method_values(const Call *call) {
    List values = {0};
    for (size_t i = 0; i < call->self.dict->count; i++)
        list_push(call->run, &values, call->self.dict->entries[i].value);
    return value_sequence(VALUE_LIST, values);
}

static Value method_cycle(const Call *call) {
    const List choices = call->all->positional;
    return list_at(choices, call->self.loop->index % choices.count);
}

static const Builtin string_methods[] = {
    {"capitalize", method_change_case, .variant = CASE_CAPITALIZE},
    {"count", method_count, {"sub"}, .required = 1},
    {"endswith", method_has_affix, {"suffix"}, 1, SIDE_RIGHT},
    {"find", method_find, {"sub"}, 1, SIDE_LEFT},
    {"format", method_format, {VARIADIC}, .required = 0},
    {"index", method_find_or_fail, {"sub"}, 1, SIDE_LEFT},
    {"join", method_join, {"iterable"}, .required = 1},
    {"lower", method_change_case, .variant = CASE_LOWER},
    {"lstrip", method_strip, {"chars"}, 0, SIDE_LEFT},
    {"removeprefix", method_remove_affix, {"prefix"}, 1, SIDE_LEFT},
    {"removesuffix", method_remove_affix, {"suffix"}, 1, SIDE_RIGHT},
    {"replace", method_replace, {"old", "new", "count"}, .required = 2},
    {"rfind", method_find, {"sub"}, 1, SIDE_RIGHT},
    {"rsplit", method_split, {"sep", "maxsplit"}, 0, SIDE_RIGHT},
    {"rstrip", method_strip, {"chars"}, 0, SIDE_RIGHT},
    {"split", method_split, {"sep", "maxsplit"}, 0, SIDE_LEFT},
    {"splitlines", method_splitlines, {"keepends"}, .required = 0},
    {"startswith", method_has_affix, {"prefix"}, 1, SIDE_LEFT},
    {"strip", method_strip, {"chars"}, 0, SIDE_BOTH},
    {"title", method_change_case, .variant = CASE_TITLE},
    {"upper", method_change_case, .variant = CASE_UPPER},
    {0},
};

static const Builtin list_methods[] = {
    {"count", method_count_items, {"value"}, .required = 1},
    {"index", method_index, {"value"}, .required = 1},
    {0},
};

static const Builtin dict_methods[] = {
    {"get", method_get, {"key", "default"}, .required = 1},
    {"items", method_items, .required = 0},
    {"keys", method_keys, .required = 0},
    {"values", method_values, .required = 0},
    {0},
};

static const Builtin loop_methods[] = {
    {"cycle", method_cycle, {VARIADIC}, .required = 1},
    {0},
};

const Builtin *builtin_find_method(ValueKind kind, Str name) {
    switch (kind) {
    case VALUE_STRING:
        return builtin_find(string_methods, name);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return builtin_find(list_methods, name);
    case VALUE_DICT:
        return builtin_find(dict_methods, name);
    case VALUE_LOOP:
        return builtin_find(loop_methods, name);
    default:
        return NULL;
    }
}
