// Filters that look into each item of a sequence.
#include <ctype.h>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"

// A part of a path is an index if it is a number of up to nine digits.
static Value path_key(Text part) {
    const Str bytes = text_str(part);
    int64_t index = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        if (i == 9 || !isdigit((uint8_t)bytes.data[i]))
            return value_string(part);
        index = 10 * index + (bytes.data[i] - '0');
    }
    return bytes.size > 0 ? value_integer(index) : value_string(part);
}

// Follows a path such as "function.name" or "content.0". With no path, gives the item itself.
static Value follow(Run *run, Value item, Value path) {
    if (!value_is_given(path))
        return item;
    if (path.kind != VALUE_STRING)
        return access_item(run, item, path);
    Text rest = path.text;
    for (size_t dot; (dot = text_find(run, rest, STR("."))) != STR_NOT_FOUND;) {
        item = access_item(run, item, path_key(text_slice(rest, 0, dot)));
        rest = text_from(rest, dot + 1);
    }
    return access_item(run, item, path_key(rest));
}

static List follow_each(Run *run, List items, Value path) {
    List found = {0};
    for (size_t i = 0; i < items.count; i++)
        list_push(run, &found, follow(run, list_at(items, i), path));
    return found;
}

// What the items are compared by.
static List keys_of(Run *run, List items, Value case_sensitive, Value path) {
    List keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        Value key = follow(run, list_at(items, i), path);
        if (key.kind == VALUE_STRING && !value_is_true(case_sensitive))
            key.text = text_change_case(run, key.text, CASE_LOWER);
        list_push(run, &keys, key);
    }
    return keys;
}

// `select` and `map` take any false value, `none` included, for an empty sequence.
static List items_if_any(const Call *call) {
    return value_is_true(call->self) ? value_items(call->run, call->self) : (List){0};
}

// The argument at `position` names a filter or a test, and those after it are passed on. As in
// Jinja, it is looked up only if there is an item.
static const Builtin *named_builtin(const Call *call, size_t position, const Builtin *table,
                                    const char *noun, Arguments *passed) {
    const List given = call->all->positional;
    *passed = (Arguments){list_slice(given, position + 1, given.count), call->all->keywords};
    const Text name = value_expect_string(call->run, list_at(given, position));
    return builtin_require(call->run, table, noun, text_str(name));
}

Value filter_select(const Call *call) {
    Run *run = call->run;
    const bool by_attribute = call->variant & SELECT_BY_ATTRIBUTE;
    const bool rejects = call->variant & SELECT_REJECTS;
    const Value path = by_attribute ? list_at(call->all->positional, 0) : value_none();
    const List items = items_if_any(call);
    Arguments passed;
    const Builtin *test = items.count > 0 && call->all->positional.count > (size_t)by_attribute
                              ? named_builtin(call, by_attribute, jinja_tests, "test", &passed)
                              : NULL;
    List kept = {0};
    for (size_t i = 0; i < items.count; i++) {
        const Value tested = follow(run, list_at(items, i), path);
        if (value_is_true(test ? builtin_call(run, test, tested, &passed) : tested) != rejects)
            list_push(run, &kept, list_at(items, i));
    }
    return value_sequence(VALUE_GENERATOR, kept);
}

static Value map_attribute(const Call *call) {
    const List found = follow_each(call->run, items_if_any(call), call->arg[0]);
    List mapped = {0};
    for (size_t i = 0; i < found.count; i++) {
        const Value item = list_at(found, i);
        const bool replaced = item.kind == VALUE_UNDEFINED && value_is_given(call->arg[1]);
        list_push(call->run, &mapped, replaced ? call->arg[1] : item);
    }
    return value_sequence(VALUE_GENERATOR, mapped);
}

Value filter_map(const Call *call) {
    static const Builtin by_attribute = {"map", map_attribute, {"attribute", "default"}, 1, 0};
    if (call->all->positional.count == 0)
        return builtin_call(call->run, &by_attribute, call->self, call->all);
    const List items = items_if_any(call);
    Arguments passed;
    const Builtin *filter =
        items.count > 0 ? named_builtin(call, 0, jinja_filters, "filter", &passed) : NULL;
    List mapped = {0};
    for (size_t i = 0; i < items.count; i++)
        list_push(call->run, &mapped, builtin_call(call->run, filter, list_at(items, i), &passed));
    return value_sequence(VALUE_GENERATOR, mapped);
}

Value filter_join(const Call *call) {
    Run *run = call->run;
    const List items = follow_each(run, value_items(run, call->self), call->arg[1]);
    return value_string(strings_join(run, items, value_to_text(run, call->arg[0])));
}

Value filter_sum(const Call *call) {
    Run *run = call->run;
    const List items = follow_each(run, value_items(run, call->self), call->arg[0]);
    Value sum = call->arg[1].kind == VALUE_ABSENT ? value_integer(0) : call->arg[1];
    for (size_t i = 0; i < items.count; i++)
        sum = operator_apply(run, OPERATOR_ADD, sum, list_at(items, i));
    return sum;
}

static Value sorted(Run *run, List items, List keys, Value reverse) {
    const uint32_t *order = list_sort_order(run, keys, value_is_true(reverse));
    List result = {0};
    for (size_t i = 0; i < items.count; i++)
        list_push(run, &result, list_at(items, order[i]));
    return value_sequence(VALUE_LIST, result);
}

Value filter_sort(const Call *call) {
    Run *run = call->run;
    const Value path = call->arg[2];
    if (path.kind == VALUE_STRING && text_find(run, path.text, STR(",")) != STR_NOT_FOUND)
        run_refuse(run, "'sort' by several attributes");
    const List items = value_items(run, call->self);
    return sorted(run, items, keys_of(run, items, call->arg[1], path), call->arg[0]);
}

Value filter_dictsort(const Call *call) {
    Run *run = call->run;
    if (call->self.kind != VALUE_DICT)
        value_mismatch(run, call->self, "a dict");
    const bool by_value = str_is(text_str(value_to_text(run, call->arg[1])), "value");
    const List pairs = dict_pairs(run, call->self.dict);
    return sorted(run, pairs, keys_of(run, pairs, call->arg[0], value_integer(by_value)),
                  call->arg[2]);
}

Value filter_unique(const Call *call) {
    Run *run = call->run;
    const List items = value_items(run, call->self);
    const List keys = keys_of(run, items, call->arg[0], call->arg[1]);
    Dict seen = {0};
    List kept = {0};
    for (size_t i = 0; i < items.count; i++) {
        dict_set(run, &seen, list_at(keys, i), value_none());
        if (seen.count > kept.count)
            list_push(run, &kept, list_at(items, i));
    }
    return value_sequence(VALUE_GENERATOR, kept);
}

Value filter_extreme(const Call *call) {
    Run *run = call->run;
    const List items = value_items(run, call->self);
    if (items.count == 0)
        return value_undefined(STR("the extreme of an empty sequence"));
    const List keys = keys_of(run, items, call->arg[0], call->arg[1]);
    return list_at(items, list_sort_order(run, keys, call->variant)[0]);
}
