// Numbers within bounds. A numeral is compared with a bound digit by digit, so that is exact.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/compiler.h"
#include "engine/grammar/pattern.h"

enum {
    MAX_DIVISOR = 1024, // of multipleOf, without its point and the zeros at its end
    MAX_PLACES = 15,
    USUAL_DIGITS = 20, // before the point, unless a bound needs more
};

// A number in plain notation.
typedef struct {
    bool negative;
    Buffer digits; // with no leading zero but a lone one, and no trailing zero after the point
    size_t point;
} Decimal;

static Decimal decimal_of(const Json *number, double value) {
    AUTO(buffer_free) Buffer text = {0};
    if (json_type(number) == JSON_INTEGER)
        buffer_append(&text, json_number_text(number));
    else
        json_write_double(&text, value);
    const char *begin = text.data + (text.data[0] == '-'), *end = begin + strcspn(begin, "e");
    const long point = (long)strcspn(begin, ".e") + (*end ? strtol(end + 1, NULL, 10) : 0);

    Decimal decimal = {.negative = value < 0, .point = MAX(point, 1)};
    Buffer *digits = &decimal.digits;
    for (long zeros = 1 - point; zeros > 0; zeros--)
        buffer_append_byte(digits, '0');
    for (; begin < end; begin++)
        if (*begin != '.')
            buffer_append_byte(digits, *begin);
    while (digits->size < decimal.point)
        buffer_append_byte(digits, '0');
    while (digits->size > decimal.point && digits->data[digits->size - 1] == '0')
        buffer_truncate(digits, digits->size - 1);
    return decimal;
}

// Of numerals without a sign, those above the bound's magnitude.
static Term magnitudes_above(Terms *terms, const Decimal *bound, bool or_equal) {
    const Term digit = term_bytes(terms, '0', '9'), point = term_text(terms, STR("."));
    const Term fraction = term_optional(terms, term_then(terms, point, TERM_ALL));
    const size_t whole = bound->point;
    Term rest = or_equal ? TERM_ALL : pattern_term(terms, SPELL_RAW, "0*[1-9]\\d*");
    for (size_t at = bound->digits.size; at-- > 0;) {
        if (at + 1 == whole)
            rest = term_or(terms, term_then(terms, point, rest),
                           or_equal && whole == bound->digits.size ? TERM_EMPTY : TERM_NONE);
        const uint8_t own = bound->digits.data[at];
        const Term after_greater =
            at < whole ? term_then(terms, term_repeat(terms, digit, whole - at - 1, whole - at - 1),
                                   fraction)
                       : TERM_ALL;
        rest = term_or(terms, term_then(terms, term_bytes(terms, own, own), rest),
                       term_then(terms, term_bytes(terms, own + 1, '9'), after_greater));
    }
    return term_or(terms, rest,
                   term_then(terms, term_repeat(terms, digit, whole + 1, whole + 1), TERM_ALL));
}

// Of numerals other than a negative zero, those above the bound.
static Term numbers_above(Terms *terms, const Decimal *bound, bool or_equal) {
    if (!bound->negative)
        return magnitudes_above(terms, bound, or_equal);
    return term_not(terms, term_then(terms, term_text(terms, STR("-")),
                                     magnitudes_above(terms, bound, !or_equal)));
}

typedef struct {
    Term allowed;
    size_t digits; // before the point
} Limits;

static void add_bound(Compiler *compiler, Limits *limits, const Json *schema, const char *keyword,
                      bool is_lower, bool inclusive) {
    const Json *number = json_get(schema, keyword);
    double value;
    if (!number)
        return;
    if (!json_to_double(number, &value) || !isfinite(value)) {
        compiler_reject(compiler, number, STATUS_INVALID,
                        "the keyword \"%s\" is no finite number; give it one", keyword);
        return;
    }
    Terms *terms = compiler->terms;
    Decimal bound = decimal_of(number, value);
    const Term above = numbers_above(terms, &bound, is_lower == inclusive);
    limits->allowed = term_and(terms, limits->allowed, is_lower ? above : term_not(terms, above));
    limits->digits = MAX(limits->digits, bound.point + 1);
    buffer_free(&bound.digits);
}

// In draft 4, the exclusive keyword is a switch for the other.
static void add_side(Compiler *compiler, Limits *limits, const Json *schema, bool is_lower) {
    const char *exclusive = is_lower ? "exclusiveMinimum" : "exclusiveMaximum";
    add_bound(compiler, limits, schema, is_lower ? "minimum" : "maximum", is_lower,
              !json_is_true(json_get(schema, exclusive)));
    if (json_type(json_get(schema, exclusive)) != JSON_BOOL)
        add_bound(compiler, limits, schema, exclusive, is_lower, false);
}

// The divisor is `significand` times ten to the power of `exponent`.
static Term multiples_of(Terms *terms, uint32_t significand, int exponent) {
    const Term zero = term_text(terms, STR("0"));
    const Term multiples = term_multiple(terms, significand, 0, MAX(-exponent, 0));
    if (exponent <= 0)
        return multiples;
    const Term whole = term_and(terms, multiples, pattern_term(terms, SPELL_RAW, "\\d+"));
    return term_then(
        terms,
        term_or(terms, zero, term_then(terms, whole, term_repeat(terms, zero, exponent, exponent))),
        pattern_term(terms, SPELL_RAW, "(\\.0+)?"));
}

static void add_divisor(Compiler *compiler, Limits *limits, const Json *number) {
    Terms *terms = compiler->terms;
    double value;
    if (!json_to_double(number, &value) || !isfinite(value) || value <= 0) {
        compiler_reject(compiler, number, STATUS_INVALID,
                        "the keyword \"multipleOf\" is no number above 0; give it one");
        return;
    }
    Decimal divisor = decimal_of(number, value);
    Buffer *digits = &divisor.digits;
    while (digits->data[digits->size - 1] == '0')
        buffer_truncate(digits, digits->size - 1);
    const long exponent = (long)divisor.point - (long)digits->size;
    const unsigned long significand = strtoul(digits->data, NULL, 10);
    buffer_free(digits);
    if (significand > MAX_DIVISOR || labs(exponent) > MAX_PLACES) {
        compiler_refuse(compiler, number, "multipleOf",
                        "unless it is a number from 1 to 1024 times a power of ten, such as 0.25");
        return;
    }
    const Term multiples = term_then(terms, pattern_term(terms, SPELL_RAW, "-?"),
                                     multiples_of(terms, (uint32_t)significand, (int)exponent));
    limits->allowed = term_and(terms, limits->allowed, multiples);
}

Term compile_number(Compiler *compiler, const AllOf *all_of, bool with_fraction) {
    Terms *terms = compiler->terms;
    Limits limits = {TERM_ALL, USUAL_DIGITS};
    FOR_EACH_SUBSCHEMA(schema, all_of) {
        add_side(compiler, &limits, schema, true);
        add_side(compiler, &limits, schema, false);
        if (json_get(schema, "multipleOf"))
            add_divisor(compiler, &limits, json_get(schema, "multipleOf"));
    }
    const Term whole =
        term_or(terms, term_text(terms, STR("0")),
                term_then(terms, pattern_term(terms, SPELL_RAW, "-?[1-9]"),
                          term_repeat(terms, term_bytes(terms, '0', '9'), 0, limits.digits - 1)));
    if (!with_fraction)
        return term_prune(terms, term_and(terms, whole, limits.allowed));
    if (limits.allowed == TERM_ALL)
        return term_then(
            terms, term_or(terms, whole, term_text(terms, STR("-0"))),
            pattern_term(terms, SPELL_RAW, "(\\.\\d{1,20})?([eE][+-]?[0-2]?\\d?\\d)?"));

    // With at most 15 significant digits, no numeral is rounded onto an exclusive bound.
    const Term fractions =
        pattern_term(terms, SPELL_RAW,
                     "0\\.0{1,15}|-?(0\\.0{0,30}[1-9]\\d{0,14}|(?=[\\d.]{3,16}$)[1-9]\\d*\\.\\d+)");
    return term_prune(terms, term_and(terms, term_or(terms, whole, fractions), limits.allowed));
}
