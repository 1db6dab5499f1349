// Python's operators, and Jinja's rules for attributes and subscripts.
#pragma once

#include "engine/text/jinja/value.h"

typedef enum {
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
    OPERATOR_JOIN, // ~
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
} Operator;

Value operator_apply(Run *run, Operator op, Value a, Value b);

// access.c. What a defined value lacks is undefined; any part of an undefined value is an error.

// `value.name` prefers a method to a key, and `value[key]` a key to a method.
Value access_attribute(Run *run, Value value, Value name);
Value access_item(Run *run, Value value, Value key);
Value access_slice(Run *run, Value value, Value start, Value stop, Value step);

// format.c

// `pattern % arguments`
Text format_percent(Run *run, Text pattern, Value arguments);

// `pattern.format(*positional, **keywords)`
Text format_braces(Run *run, Text pattern, List positional, const Dict *keywords);
