// Attributes, subscripts and slices.
#include "engine/base/sizes.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"

static Value loop_attribute(Run *run, const Loop *loop, Str name) {
    const int64_t index = (int64_t)loop->index, length = loop->items.count;
    if (str_is(name, "first"))
        return value_bool(index == 0);
    if (str_is(name, "last"))
        return value_bool(index == length - 1);
    if (str_is(name, "previtem") && index > 0)
        return list_at(loop->items, loop->index - 1);
    if (str_is(name, "nextitem") && index < length - 1)
        return list_at(loop->items, loop->index + 1);
    const struct {
        const char *name;
        int64_t value;
    } counters[] = {
        {"index0", index},  {"index", index + 1},         {"revindex0", length - index - 1},
        {"length", length}, {"revindex", length - index}, {"depth0", 0},
        {"depth", 1},
    };
    run_spend(run, 1);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        if (str_is(name, counters[i].name))
            return value_integer(counters[i].value);
    return value_undefined(name);
}

Value access_attribute(Run *run, Value value, Value name) {
    const Str spelling = text_str(name.text);
    if (value.kind == VALUE_UNDEFINED)
        value_mismatch(run, value, "an object");
    const Builtin *method = builtin_find_method(value.kind, spelling);
    if (method) {
        Value *self = run_alloc(run, 1, sizeof *self);
        *self = value;
        return (Value){.kind = VALUE_FUNCTION, .function = {method, self}};
    }
    if (value.kind == VALUE_LOOP)
        return loop_attribute(run, value.loop, spelling);
    const Value *found = value.kind == VALUE_DICT || value.kind == VALUE_NAMESPACE
                             ? dict_find(run, value.dict, name)
                             : NULL;
    return found ? *found : value_undefined(spelling);
}

static Value character_at(Run *run, Text text, size_t index) {
    const Text rest = text_from(text, text_offset(run, text, index));
    return value_string(text_slice(rest, 0, text_offset(run, rest, 1)));
}

Value access_item(Run *run, Value value, Value key) {
    if (value.kind == VALUE_UNDEFINED)
        value_mismatch(run, value, "an object");
    if (value.kind == VALUE_DICT && key.kind != VALUE_LIST && key.kind != VALUE_DICT) {
        const Value *found = dict_find(run, value.dict, key);
        if (found)
            return *found;
    }
    if (key.kind == VALUE_STRING)
        return access_attribute(run, value, key);
    if (value_is_integer(key) && (value.kind == VALUE_STRING || value_is_list_or_tuple(value))) {
        const int64_t length = (int64_t)value_length(run, value);
        const int64_t index = key.integer < 0 ? key.integer + length : key.integer;
        if (index >= 0 && index < length)
            return value.kind == VALUE_STRING ? character_at(run, value.text, (size_t)index)
                                              : list_at(value.list, (size_t)index);
    }
    return value_undefined(STR("the item"));
}

// A bound as an index from 0 to `length`, or from -1 to `length` - 1 when going backwards.
static int64_t slice_bound(Run *run, Value bound, int64_t length, bool backwards, int64_t usual) {
    int64_t index = usual;
    if (value_is_given(bound)) {
        index = value_expect_integer(run, bound);
        index += index < 0 ? length : 0;
    }
    return MAX(MIN(index, length - backwards), backwards ? -1 : 0);
}

Value access_slice(Run *run, Value value, Value start, Value stop, Value step) {
    if (value.kind != VALUE_STRING && !value_is_list_or_tuple(value))
        value_mismatch(run, value, "something to slice");
    const int64_t length = (int64_t)value_length(run, value);
    int64_t stride = value_is_given(step) ? value_expect_integer(run, step) : 1;
    if (stride == 0)
        run_fail(run, "a slice's step cannot be zero");
    stride = MAX(MIN(stride, length + 1), -length - 1);
    const bool backwards = stride < 0;
    const int64_t begin = slice_bound(run, start, length, backwards, backwards ? length : 0);
    const int64_t end = slice_bound(run, stop, length, backwards, backwards ? -1 : length);

    if (stride == 1) {
        const size_t first = (size_t)begin, last = (size_t)MAX(begin, end);
        if (value.kind == VALUE_STRING)
            value.text = text_slice(value.text, text_offset(run, value.text, first),
                                    text_offset(run, value.text, last));
        else
            value.list = list_slice(value.list, first, last);
        return value;
    }
    const List items = value_items(run, value);
    List chosen = {0};
    for (int64_t i = begin; backwards ? i > end : i < end; i += stride)
        list_push(run, &chosen, list_at(items, (size_t)i));
    return value.kind == VALUE_STRING ? value_string(strings_join(run, chosen, (Text){0}))
                                      : value_sequence(value.kind, chosen);
}
