// The Python values that a template computes with. Only a namespace ever changes once it is made.
#pragma once

#include "engine/base/json.h"
#include "engine/text/jinja/text.h"

typedef struct Value Value;
typedef struct Dict Dict;
typedef struct Builtin Builtin;

// A view of a growing store, like Text. A zeroed List is empty.
typedef struct {
    struct ListStore *store;
    uint32_t begin, count;
} List;

typedef struct {
    List items;
    size_t index;
} Loop;

typedef enum {
    VALUE_ABSENT, // an argument or a bound that was not given; never the result of an expression
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_HUGE_INTEGER, // from JSON and past 64 bits: it can be printed, but not computed with
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_GENERATOR, // from filters such as `map`: always true, and has no length
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
} ValueKind;

struct Value {
    ValueKind kind;
    Origin origin; // of what printing adds: digits, quotes, brackets
    bool safe;     // a string marked by `safe` or `escape`: `+` escapes HTML in the other operand
    union {
        int64_t integer; // also a bool
        double real;
        Str spelling; // the name that is undefined, or the digits of a huge integer
        Text text;
        List list;  // also a tuple or a generator
        Dict *dict; // also a namespace
        const Loop *loop;
        struct {
            const struct Statement *definition;
            const struct Scope *scope;
        } macro;
        struct {
            const Builtin *builtin;
            const Value *self; // of a method, else NULL
        } function;
    };
};

typedef struct {
    Value key, value;
} Entry;

// Keeps the order of insertion. A zeroed Dict is empty.
struct Dict {
    Entry *entries;
    size_t count, capacity;
    uint32_t *slots; // of a large dict: a hash table of entry numbers, counted from 1
    size_t slot_count;
    int message; // if this is one of the conversation's messages: which, counted from 1
};

static inline Value value_none(void) {
    return (Value){.kind = VALUE_NONE};
}

static inline Value value_undefined(Str name) {
    return (Value){.kind = VALUE_UNDEFINED, .spelling = name};
}

static inline Value value_bool(bool truth) {
    return (Value){.kind = VALUE_BOOL, .integer = truth};
}

static inline Value value_integer(int64_t integer) {
    return (Value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline Value value_float(double real) {
    return (Value){.kind = VALUE_FLOAT, .real = real};
}

static inline Value value_string(Text text) {
    return (Value){.kind = VALUE_STRING, .text = text};
}

static inline Value value_sequence(ValueKind kind, List list) {
    return (Value){.kind = kind, .list = list};
}

static inline Value value_dict(Dict *dict) {
    return (Value){.kind = VALUE_DICT, .dict = dict};
}

static inline bool value_is_integer(Value value) {
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOL;
}

static inline bool value_is_number(Value value) {
    return value_is_integer(value) || value.kind == VALUE_FLOAT;
}

static inline double value_real(Value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

static inline bool value_is_list_or_tuple(Value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

// Neither left out nor `none`.
static inline bool value_is_given(Value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

// collections.c

Value list_at(List list, size_t index);
List list_slice(List list, size_t begin, size_t end);
void list_push(Run *run, List *list, Value item);
List list_reversed(Run *run, List list);

Dict *dict_new(Run *run);
const Value *dict_find(Run *run, const Dict *dict, Value key); // or NULL
void dict_set(Run *run, Dict *dict, Value key, Value value);
void dict_clear(Run *run, Dict *dict);
List dict_pairs(Run *run, const Dict *dict);

// The order that sorts `keys`, stably: keys.count indices.
const uint32_t *list_sort_order(Run *run, List keys, bool descending);

// value.c

// A string of the template's own, which borrows its bytes.
Value value_literal(Run *run, Str bytes);
Value value_pair(Run *run, Value first, Value second);

// Borrows the strings of `json`.
Value value_from_json(Run *run, const Json *json, Origin origin);

// All of it comes from the request if any of `text` does.
Value value_parse_json(Run *run, Text text);

// As Python names it.
const char *value_type_name(Value value);

// Fails with "expected `wanted`", or with the name that is undefined.
_Noreturn void value_mismatch(Run *run, Value value, const char *wanted);
Text value_expect_string(Run *run, Value value);
int64_t value_expect_integer(Run *run, Value value);

bool value_is_true(Value value);
bool value_equal(Run *run, Value a, Value b);
bool value_less(Run *run, Value a, Value b);
size_t value_length(Run *run, Value value);

// What a loop over the value visits.
List value_items(Run *run, Value value);

// print.c

// Python's str().
Text value_to_text(Run *run, Value value);
Text value_escape_html(Run *run, Value value);

// The arguments of json.dumps.
typedef struct {
    bool ensure_ascii, sort_keys, multiline;
    Text indent, item_separator, key_separator;
} JsonStyle;

Text value_to_json(Run *run, Value value, const JsonStyle *style);
