#include "engine/text/jinja/operators.h"

#include <math.h>

static _Noreturn void fail_operands(Run *run, Operator op, Value a, Value b) {
    static const char *const verbs[] = {
        [OPERATOR_ADD] = "add",
        [OPERATOR_SUBTRACT] = "subtract",
        [OPERATOR_MULTIPLY] = "multiply",
        [OPERATOR_DIVIDE] = "divide",
        [OPERATOR_FLOOR_DIVIDE] = "divide",
        [OPERATOR_MODULO] = "divide",
        [OPERATOR_POWER] = "take a power of",
    };
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        value_mismatch(run, a.kind == VALUE_UNDEFINED ? a : b, "an operand");
    run_fail(run, "cannot %s %s and %s", verbs[op], value_type_name(a), value_type_name(b));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *power) {
    for (*power = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 == 1 && __builtin_mul_overflow(*power, base, power)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

// Python rounds a quotient down, so a remainder has the sign of the divisor.
static bool integer_overflows(Operator op, int64_t a, int64_t b, int64_t *result) {
    switch (op) {
    case OPERATOR_ADD:
        return __builtin_add_overflow(a, b, result);
    case OPERATOR_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OPERATOR_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OPERATOR_POWER:
        return power_overflows(a, b, result);
    default:
        if (a == INT64_MIN && b == -1)
            return true;
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        *result = op == OPERATOR_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
        return false;
    }
}

static double float_arithmetic(Operator op, double a, double b) {
    switch (op) {
    case OPERATOR_ADD:
        return a + b;
    case OPERATOR_SUBTRACT:
        return a - b;
    case OPERATOR_MULTIPLY:
        return a * b;
    case OPERATOR_DIVIDE:
        return a / b;
    case OPERATOR_POWER:
        return pow(a, b);
    default: {
        double rest = fmod(a, b);
        if (rest != 0 && (rest < 0) != (b < 0))
            rest += b;
        return op == OPERATOR_MODULO ? copysign(rest, b) : round((a - rest) / b);
    }
    }
}

static Value arithmetic(Run *run, Operator op, Value a, Value b) {
    if (!value_is_number(a) || !value_is_number(b))
        fail_operands(run, op, a, b);
    if (op >= OPERATOR_DIVIDE && op <= OPERATOR_MODULO && !value_is_true(b))
        run_fail(run, "division by zero");
    Value result = value_integer(0);
    if (a.kind == VALUE_FLOAT || b.kind == VALUE_FLOAT || op == OPERATOR_DIVIDE ||
        (op == OPERATOR_POWER && b.integer < 0))
        result = value_float(float_arithmetic(op, value_real(a), value_real(b)));
    else if (integer_overflows(op, a.integer, b.integer, &result.integer))
        run_refuse(run, "an integer of more than 64 bits");
    result.origin = a.origin.from_request ? a.origin : b.origin;
    return result;
}

static bool is_sequence(Value value) {
    return value.kind == VALUE_STRING || value_is_list_or_tuple(value);
}

// Of two sequences of one kind.
static Value concatenate(Run *run, Value a, Value b) {
    if (a.kind != VALUE_STRING) {
        for (size_t i = 0; i < b.list.count; i++)
            list_push(run, &a.list, list_at(b.list, i));
        return a;
    }
    const bool safe = a.safe || b.safe;
    Value sum = value_string(safe ? value_escape_html(run, a) : a.text);
    text_append(run, &sum.text, safe ? value_escape_html(run, b) : b.text);
    sum.safe = safe;
    return sum;
}

static Value repeat(Run *run, Value sequence, int64_t times) {
    Value repeated = access_slice(run, sequence, value_none(), value_integer(0), value_none());
    for (int64_t i = 0; i < times && value_is_true(sequence); i++)
        repeated = concatenate(run, repeated, sequence);
    return repeated;
}

static bool contains(Run *run, Value container, Value item) {
    if (container.kind == VALUE_STRING)
        return text_find(run, container.text, text_str(value_expect_string(run, item))) !=
               STR_NOT_FOUND;
    if (container.kind == VALUE_DICT)
        return dict_find(run, container.dict, item) != NULL;
    const List items = value_items(run, container);
    for (size_t i = 0; i < items.count; i++)
        if (value_equal(run, list_at(items, i), item))
            return true;
    return false;
}

Value operator_apply(Run *run, Operator op, Value a, Value b) {
    switch (op) {
    case OPERATOR_EQUAL:
    case OPERATOR_NOT_EQUAL:
        return value_bool(value_equal(run, a, b) == (op == OPERATOR_EQUAL));
    case OPERATOR_LESS:
    case OPERATOR_LESS_EQUAL:
        return value_bool(value_less(run, a, b) ||
                          (op == OPERATOR_LESS_EQUAL && value_equal(run, a, b)));
    case OPERATOR_GREATER:
        return operator_apply(run, OPERATOR_LESS, b, a);
    case OPERATOR_GREATER_EQUAL:
        return operator_apply(run, OPERATOR_LESS_EQUAL, b, a);
    case OPERATOR_IN:
    case OPERATOR_NOT_IN:
        return value_bool(contains(run, b, a) == (op == OPERATOR_IN));
    case OPERATOR_JOIN:
        return concatenate(run, value_string(value_to_text(run, a)),
                           value_string(value_to_text(run, b)));
    default:
        break;
    }
    if (op == OPERATOR_ADD && is_sequence(a) && a.kind == b.kind)
        return concatenate(run, a, b);
    if (op == OPERATOR_MULTIPLY && is_sequence(a) && value_is_integer(b))
        return repeat(run, a, b.integer);
    if (op == OPERATOR_MULTIPLY && value_is_integer(a) && is_sequence(b))
        return repeat(run, b, a.integer);
    if (op == OPERATOR_MODULO && a.kind == VALUE_STRING)
        return value_string(format_percent(run, a.text, b));
    return arithmetic(run, op, a, b);
}
