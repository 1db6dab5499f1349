// What may follow `is`.
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"

#define KIND(name) (1 << VALUE_##name)

// Python can call, measure and iterate over an undefined value, and index a dict.
enum {
    INTEGERS = KIND(INTEGER) | KIND(HUGE_INTEGER),
    NUMBERS = INTEGERS | KIND(BOOL) | KIND(FLOAT),
    SEQUENCES = KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) | KIND(UNDEFINED),
    ITERABLES = SEQUENCES | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP) | KIND(UNDEFINED),
};

// The variant is a set of kinds.
static Value test_kind(const Call *call) {
    return value_bool((call->variant & 1 << call->self.kind) != 0);
}

static Value test_truth(const Call *call) {
    return value_bool(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

static Value test_operator(const Call *call) {
    return operator_apply(call->run, (Operator)call->variant, call->self, call->arg[0]);
}

// The variant is the remainder. The divisor is the argument, or else 2.
static Value test_remainder(const Call *call) {
    const Value divisor = call->arg[0].kind == VALUE_ABSENT ? value_integer(2) : call->arg[0];
    const Value rest = operator_apply(call->run, OPERATOR_MODULO, call->self, divisor);
    return value_bool(value_equal(call->run, rest, value_integer(call->variant)));
}

static Value test_same(const Call *call) {
    const Value a = call->self, b = call->arg[0];
    if (a.kind != b.kind || a.kind == VALUE_UNDEFINED)
        return value_bool(false);
    return value_bool(a.kind == VALUE_DICT ? a.dict == b.dict : value_equal(call->run, a, b));
}

const Builtin jinja_tests[] = {
    {"defined", test_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", test_kind, .variant = KIND(UNDEFINED)},
    {"none", test_kind, .variant = KIND(NONE)},
    {"boolean", test_kind, .variant = KIND(BOOL)},
    {"integer", test_kind, .variant = INTEGERS},
    {"float", test_kind, .variant = KIND(FLOAT)},
    {"number", test_kind, .variant = NUMBERS},
    {"string", test_kind, .variant = KIND(STRING)},
    {"mapping", test_kind, .variant = KIND(DICT)},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"iterable", test_kind, .variant = ITERABLES},
    {"callable", test_kind, .variant = CALLABLES},
    {"true", test_truth, .variant = true},
    {"false", test_truth, .variant = false},
    {"even", test_remainder, .variant = 0},
    {"odd", test_remainder, .variant = 1},
    {"divisibleby", test_remainder, {"num"}, 1, 0},
    {"sameas", test_same, {"other"}, .required = 1},
    {"in", test_operator, {"seq"}, 1, OPERATOR_IN},
    {"==", test_operator, {"other"}, 1, OPERATOR_EQUAL},
    {"eq", test_operator, {"other"}, 1, OPERATOR_EQUAL},
    {"equalto", test_operator, {"other"}, 1, OPERATOR_EQUAL},
    {"!=", test_operator, {"other"}, 1, OPERATOR_NOT_EQUAL},
    {"ne", test_operator, {"other"}, 1, OPERATOR_NOT_EQUAL},
    {"<", test_operator, {"other"}, 1, OPERATOR_LESS},
    {"lt", test_operator, {"other"}, 1, OPERATOR_LESS},
    {"lessthan", test_operator, {"other"}, 1, OPERATOR_LESS},
    {"<=", test_operator, {"other"}, 1, OPERATOR_LESS_EQUAL},
    {"le", test_operator, {"other"}, 1, OPERATOR_LESS_EQUAL},
    {">", test_operator, {"other"}, 1, OPERATOR_GREATER},
    {"gt", test_operator, {"other"}, 1, OPERATOR_GREATER},
    {"greaterthan", test_operator, {"other"}, 1, OPERATOR_GREATER},
    {">=", test_operator, {"other"}, 1, OPERATOR_GREATER_EQUAL},
    {"ge", test_operator, {"other"}, 1, OPERATOR_GREATER_EQUAL},
    {0},
};
