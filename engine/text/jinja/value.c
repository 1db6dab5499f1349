#include "engine/text/jinja/value.h"

#include <string.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

enum {
    MAX_JSON_BYTES = 1 << 20 // its tree is outside the arena
};

Value value_literal(Run *run, Str bytes) {
    return value_string(text_borrow(run, bytes, (Origin){0}));
}

Value value_pair(Run *run, Value first, Value second) {
    List pair = {0};
    list_push(run, &pair, first);
    list_push(run, &pair, second);
    return value_sequence(VALUE_TUPLE, pair);
}

// `keep` is text_borrow or text_copy.
static Value import_json(Run *run, const Json *json, Origin origin,
                         Text (*keep)(Run *run, Str bytes, Origin origin)) {
    Value value = value_none();
    switch (json_type(json)) {
    case JSON_NULL:
        break;
    case JSON_BOOL:
        value = value_bool(json_is_true(json));
        break;
    case JSON_INTEGER:
        value.kind = VALUE_INTEGER;
        if (!json_to_int64(json, &value.integer))
            value = (Value){.kind = VALUE_HUGE_INTEGER,
                            .spelling = text_str(keep(run, json_number_text(json), origin))};
        break;
    case JSON_FLOAT:
        value.kind = VALUE_FLOAT;
        json_to_double(json, &value.real);
        break;
    case JSON_STRING:
        value = value_string(keep(run, json_string(json), origin));
        break;
    case JSON_ARRAY:
        value = value_sequence(VALUE_LIST, (List){0});
        JSON_FOR_EACH (item, json)
            list_push(run, &value.list, import_json(run, item, origin, keep));
        break;
    case JSON_OBJECT:
        value = value_dict(dict_new(run));
        JSON_FOR_EACH (member, json) {
            Value key = value_string(keep(run, json_key(member), origin));
            key.origin = origin;
            dict_set(run, value.dict, key, import_json(run, member, origin, keep));
        }
        break;
    }
    value.origin = origin;
    return value;
}

Value value_from_json(Run *run, const Json *json, Origin origin) {
    return import_json(run, json, origin, text_borrow);
}

Value value_parse_json(Run *run, Text text) {
    if (text.size > MAX_JSON_BYTES)
        run_fail(run, "cannot read more than %d bytes as JSON", MAX_JSON_BYTES);
    run_spend(run, text.size);
    Error error;
    if (json_parse(text_str(text), &run->json, &error) != STATUS_OK)
        run_fail(run, "%s", error.message);
    const Value value = import_json(run, run->json, text_origin(run, text), text_copy);
    json_free(&run->json);
    return value;
}

const char *value_type_name(Value value) {
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",      [VALUE_UNDEFINED] = "Undefined",
        [VALUE_NONE] = "None",           [VALUE_BOOL] = "bool",
        [VALUE_INTEGER] = "int",         [VALUE_HUGE_INTEGER] = "int of more than 64 bits",
        [VALUE_FLOAT] = "float",         [VALUE_STRING] = "str",
        [VALUE_LIST] = "list",           [VALUE_TUPLE] = "tuple",
        [VALUE_GENERATOR] = "generator", [VALUE_DICT] = "dict",
        [VALUE_NAMESPACE] = "namespace", [VALUE_LOOP] = "loop",
        [VALUE_MACRO] = "macro",         [VALUE_FUNCTION] = "function",
    };
    return names[value.kind];
}

void value_mismatch(Run *run, Value value, const char *wanted) {
    if (value.kind == VALUE_UNDEFINED)
        run_fail(run, "'%.*s' is undefined", STR_ARG(value.spelling));
    run_fail(run, "expected %s, not %s", wanted, value_type_name(value));
}

Text value_expect_string(Run *run, Value value) {
    if (value.kind != VALUE_STRING)
        value_mismatch(run, value, "a string");
    return value.text;
}

int64_t value_expect_integer(Run *run, Value value) {
    if (!value_is_integer(value))
        value_mismatch(run, value, "an integer");
    return value.integer;
}

bool value_is_true(Value value) {
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOL:
    case VALUE_INTEGER:
    case VALUE_FLOAT:
        return value_real(value) != 0;
    case VALUE_STRING:
        return value.text.size > 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
        return value.list.count > 0;
    case VALUE_DICT:
        return value.dict->count > 0;
    default:
        return true;
    }
}

static size_t common_prefix(Run *run, List a, List b) {
    run_enter(run);
    size_t count = 0;
    while (count < MIN(a.count, b.count) && value_equal(run, list_at(a, count), list_at(b, count)))
        count++;
    run_leave(run);
    return count;
}

static bool dicts_equal(Run *run, const Dict *a, const Dict *b) {
    run_enter(run);
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && a != b && i < a->count; i++) {
        const Value *other = dict_find(run, b, a->entries[i].key);
        equal = other && value_equal(run, a->entries[i].value, *other);
    }
    run_leave(run);
    return equal;
}

static bool bytes_equal(Run *run, Str a, Str b) {
    if (a.size == b.size)
        run_spend_bytes(run, a.size);
    return str_equal(a, b);
}

bool value_equal(Run *run, Value a, Value b) {
    run_spend(run, 1);
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer == b.integer;
    if (value_is_number(a) && value_is_number(b))
        return value_real(a) == value_real(b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_HUGE_INTEGER:
        return bytes_equal(run, a.spelling, b.spelling);
    case VALUE_STRING:
        return bytes_equal(run, text_str(a.text), text_str(b.text));
    case VALUE_LIST:
    case VALUE_TUPLE:
        return a.list.count == b.list.count && common_prefix(run, a.list, b.list) == a.list.count;
    case VALUE_DICT:
        return dicts_equal(run, a.dict, b.dict);
    case VALUE_NAMESPACE:
        return a.dict == b.dict;
    case VALUE_MACRO:
        return a.macro.definition == b.macro.definition;
    default:
        return a.kind == VALUE_NONE || a.kind == VALUE_UNDEFINED;
    }
}

bool value_less(Run *run, Value a, Value b) {
    run_spend(run, 1);
    // Sequences are ordered by the first items that differ.
    while (a.kind == b.kind && value_is_list_or_tuple(a)) {
        const size_t common = common_prefix(run, a.list, b.list);
        if (common == MIN(a.list.count, b.list.count))
            return a.list.count < b.list.count;
        a = list_at(a.list, common);
        b = list_at(b.list, common);
    }
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer < b.integer;
    if (value_is_number(a) && value_is_number(b))
        return value_real(a) < value_real(b);
    if (a.kind != VALUE_STRING || b.kind != VALUE_STRING)
        run_fail(run, "cannot order %s and %s", value_type_name(a), value_type_name(b));
    const size_t size = MIN(a.text.size, b.text.size);
    run_spend_bytes(run, size);
    const int order = memcmp(text_str(a.text).data, text_str(b.text).data, size);
    return order != 0 ? order < 0 : a.text.size < b.text.size;
}

size_t value_length(Run *run, Value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        return text_length(run, value.text);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return value.list.count;
    case VALUE_DICT:
        return value.dict->count;
    default:
        value_mismatch(run, value, "something with a length");
    }
}

List value_items(Run *run, Value value) {
    List items = {0};
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return items;
    case VALUE_STRING:
        for (size_t at = 0; at < value.text.size;) {
            const size_t begin = at;
            utf8_next(text_str(value.text), &at);
            list_push(run, &items, value_string(text_slice(value.text, begin, at)));
        }
        return items;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_GENERATOR:
        run_spend(run, value.list.count);
        return value.list;
    case VALUE_DICT:
        for (size_t i = 0; i < value.dict->count; i++)
            list_push(run, &items, value.dict->entries[i].key);
        return items;
    default:
        value_mismatch(run, value, "something to iterate over");
    }
}
