// Expressions, by recursive descent from the loosest operator to the tightest.
#include "engine/base/sizes.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/parser.h"

typedef enum {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_JOIN,
    LEVEL_PRODUCT,
    LEVEL_POWER,
} Level;

typedef struct {
    const char *spelling;
    Level level;
    Operator op;
} Infix;

static const Infix infixes[] = {
    {"or", .level = LEVEL_OR},
    {"and", .level = LEVEL_AND},
    {"==", LEVEL_COMPARISON, OPERATOR_EQUAL},
    {"!=", LEVEL_COMPARISON, OPERATOR_NOT_EQUAL},
    {"<", LEVEL_COMPARISON, OPERATOR_LESS},
    {"<=", LEVEL_COMPARISON, OPERATOR_LESS_EQUAL},
    {">", LEVEL_COMPARISON, OPERATOR_GREATER},
    {">=", LEVEL_COMPARISON, OPERATOR_GREATER_EQUAL},
    {"in", LEVEL_COMPARISON, OPERATOR_IN},
    {"not", LEVEL_COMPARISON, OPERATOR_NOT_IN},
    {"+", LEVEL_SUM, OPERATOR_ADD},
    {"-", LEVEL_SUM, OPERATOR_SUBTRACT},
    {"~", LEVEL_JOIN, OPERATOR_JOIN},
    {"*", LEVEL_PRODUCT, OPERATOR_MULTIPLY},
    {"/", LEVEL_PRODUCT, OPERATOR_DIVIDE},
    {"//", LEVEL_PRODUCT, OPERATOR_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, OPERATOR_MODULO},
    {"**", LEVEL_POWER, OPERATOR_POWER},
};

static bool spells(const Lexeme *lexeme, const char *spelling) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           str_is(lexeme->spelling, spelling);
}

bool parser_sees(const Parser *parser, const char *spelling) {
    return spells(parser->next, spelling);
}

const Lexeme *parser_advance(Parser *parser) {
    parser->run->line = parser->next->line;
    return parser->next++;
}

bool parser_accept(Parser *parser, const char *spelling) {
    const bool found = parser_sees(parser, spelling);
    if (found)
        parser_advance(parser);
    return found;
}

void parser_expect(Parser *parser, const char *spelling) {
    const Lexeme *found = parser_advance(parser);
    if (!spells(found, spelling))
        run_fail(parser->run, "expected '%s', not '%.*s'", spelling, STR_ARG(found->spelling));
}

const Lexeme *parser_expect_name(Parser *parser) {
    const Lexeme *found = parser_advance(parser);
    if (found->kind != LEXEME_NAME)
        run_fail(parser->run, "expected a name, not '%.*s'", STR_ARG(found->spelling));
    return found;
}

Expression *expression_new(Parser *parser, ExpressionKind kind, const Expression *left) {
    Expression *expression = run_alloc(parser->run, 1, sizeof *expression);
    expression->kind = kind;
    expression->line = parser->run->line;
    expression->left = left;
    return expression;
}

Expression *expression_constant(Parser *parser, Value value) {
    Expression *constant = expression_new(parser, EXPRESSION_CONSTANT, NULL);
    constant->value = value;
    return constant;
}

// Links `item` at `tail`, and returns the new tail.
static const Expression **link_item(const Expression **tail, Expression *item) {
    *tail = item;
    return &item->next;
}

// Steps to the next item of a bracketed list, or past its end. A last comma is allowed.
static bool has_next_item(Parser *parser, const Expression *list, const char *closer) {
    if (list->items && !parser_accept(parser, ",")) {
        parser_expect(parser, closer);
        return false;
    }
    return !parser_accept(parser, closer);
}

static Expression *parse_display(Parser *parser, ExpressionKind kind, const char *closer) {
    Expression *display = expression_new(parser, kind, NULL);
    for (const Expression **tail = &display->items; has_next_item(parser, display, closer);) {
        tail = link_item(tail, parse_expression(parser));
        if (kind == EXPRESSION_DICT) {
            parser_expect(parser, ":");
            tail = link_item(tail, parse_expression(parser));
        }
    }
    return display;
}

Expression *parse_bare_tuple(Parser *parser, Expression *(*parse_item)(Parser *parser)) {
    Expression *first = parse_item(parser);
    if (!parser_sees(parser, ","))
        return first;
    Expression *tuple = expression_new(parser, EXPRESSION_TUPLE, NULL);
    const Expression **tail = link_item(&tuple->items, first);
    while (parser_accept(parser, ",") && !parser_sees(parser, ")") && !parser_sees(parser, "}}") &&
           !parser_sees(parser, "%}"))
        tail = link_item(tail, parse_item(parser));
    return tuple;
}

static Expression *parse_primary(Parser *parser) {
    const Lexeme *first = parser_advance(parser);
    if (first->kind == LEXEME_CONSTANT)
        return expression_constant(parser, first->value);
    if (spells(first, "true") || spells(first, "True"))
        return expression_constant(parser, value_bool(true));
    if (spells(first, "false") || spells(first, "False"))
        return expression_constant(parser, value_bool(false));
    if (spells(first, "none") || spells(first, "None"))
        return expression_constant(parser, value_none());
    if (first->kind == LEXEME_NAME) {
        Expression *name = expression_new(parser, EXPRESSION_NAME, NULL);
        name->value = first->value;
        return name;
    }
    if (spells(first, "["))
        return parse_display(parser, EXPRESSION_LIST, "]");
    if (spells(first, "{"))
        return parse_display(parser, EXPRESSION_DICT, "}");
    if (!spells(first, "("))
        run_fail(parser->run, "expected an expression, not '%.*s'", STR_ARG(first->spelling));
    Expression *inner = parser_sees(parser, ")") ? expression_new(parser, EXPRESSION_TUPLE, NULL)
                                                 : parse_bare_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return inner;
}

// Follows the opening bracket.
static Expression *parse_arguments(Parser *parser, Expression *call) {
    for (const Expression **tail = &call->items; has_next_item(parser, call, ")");) {
        if (parser_accept(parser, "*") || parser_accept(parser, "**"))
            run_refuse(parser->run, "unpacking arguments with '*' or '**'");
        const Value *keyword = NULL;
        if (parser->next->kind == LEXEME_NAME && spells(parser->next + 1, "=")) {
            keyword = &parser_advance(parser)->value;
            parser_advance(parser);
        }
        Expression *argument = parse_expression(parser);
        argument->keyword = keyword;
        tail = link_item(tail, argument);
    }
    return call;
}

static Expression *parse_slice_bound(Parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]")
               ? expression_constant(parser, value_none())
               : parse_expression(parser);
}

// Follows the opening bracket.
static Expression *parse_subscript(Parser *parser, const Expression *subject) {
    Expression *subscript = expression_new(parser, EXPRESSION_ITEM, subject);
    Expression *first =
        parser_sees(parser, ":") ? parse_slice_bound(parser) : parse_expression(parser);
    if (parser_accept(parser, ":")) {
        subscript->kind = EXPRESSION_SLICE;
        const Expression **tail = link_item(&subscript->items, first);
        tail = link_item(tail, parse_slice_bound(parser));
        link_item(tail, parser_accept(parser, ":") ? parse_slice_bound(parser)
                                                   : expression_constant(parser, value_none()));
    } else {
        subscript->right = first;
    }
    parser_expect(parser, "]");
    return subscript;
}

// Follows the dot.
static Expression *parse_attribute(Parser *parser, const Expression *subject) {
    Expression *part = expression_new(parser, EXPRESSION_ATTRIBUTE, subject);
    if (parser->next->value.kind == VALUE_INTEGER) {
        part->kind = EXPRESSION_ITEM;
        part->right = parse_primary(parser);
    } else {
        part->value = parser_expect_name(parser)->value;
    }
    return part;
}

static Expression *parse_postfix(Parser *parser) {
    for (Expression *subject = parse_primary(parser);;) {
        if (parser_accept(parser, "."))
            subject = parse_attribute(parser, subject);
        else if (parser_accept(parser, "["))
            subject = parse_subscript(parser, subject);
        else if (parser_accept(parser, "("))
            subject = parse_arguments(parser, expression_new(parser, EXPRESSION_CALL, subject));
        else
            return subject;
    }
}

static Expression *parse_signed(Parser *parser) {
    const bool negative = parser_accept(parser, "-");
    if (!negative && !parser_accept(parser, "+"))
        return parse_postfix(parser);
    run_enter(parser->run);
    Expression *sign = expression_new(parser, EXPRESSION_SIGN, parse_signed(parser));
    sign->value = value_integer(negative ? -1 : 1);
    run_leave(parser->run);
    return sign;
}

static Expression *parse_builtin_name(Parser *parser, const Expression *subject,
                                      const Builtin *table, const char *noun) {
    const Str name = parser_expect_name(parser)->spelling;
    Expression *call = expression_new(parser, EXPRESSION_BUILTIN, subject);
    call->builtin = builtin_find(table, name);
    if (!call->builtin) {
        Buffer *words = run_scratch(parser->run);
        buffer_printf(words, "the %s '%.*s'", noun, STR_ARG(name));
        call->kind = EXPRESSION_UNKNOWN;
        call->value = value_string(text_copy(parser->run, buffer_str(words), (Origin){0}));
        parser->unknown = parser->unknown ? parser->unknown : call;
    }
    return call;
}

void parser_refuse_unknown(const Parser *parser) {
    if (!parser->unknown)
        return;
    parser->run->line = parser->unknown->line;
    run_refuse(parser->run, "%.*s", STR_ARG(text_str(parser->unknown->value.text)));
}

Expression *parse_filter(Parser *parser, const Expression *subject) {
    Expression *filter = parse_builtin_name(parser, subject, jinja_filters, "filter");
    return parser_accept(parser, "(") ? parse_arguments(parser, filter) : filter;
}

static bool sees_argument(const Parser *parser) {
    if (parser->next->kind != LEXEME_NAME)
        return parser->next->kind == LEXEME_CONSTANT || parser_sees(parser, "[") ||
               parser_sees(parser, "{");
    return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
           !parser_sees(parser, "and");
}

// Follows `is`. A single argument needs no brackets.
static Expression *parse_test(Parser *parser, const Expression *subject) {
    const bool negated = parser_accept(parser, "not");
    Expression *test = parse_builtin_name(parser, subject, jinja_tests, "test");
    if (parser_accept(parser, "("))
        parse_arguments(parser, test);
    else if (test->builtin ? test->builtin->required > 0 : sees_argument(parser))
        test->items = parse_postfix(parser);
    return negated ? expression_new(parser, EXPRESSION_NOT, test) : test;
}

static Expression *parse_filtered(Parser *parser) {
    for (Expression *subject = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            subject = parse_filter(parser, subject);
        else if (parser_accept(parser, "is"))
            subject = parse_test(parser, subject);
        else
            return subject;
    }
}

static const Infix *accept_infix(Parser *parser, Level loosest) {
    for (const Infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++) {
        if (infix->level >= loosest && parser_accept(parser, infix->spelling)) {
            if (infix->op == OPERATOR_NOT_IN)
                parser_expect(parser, "in");
            return infix;
        }
    }
    return NULL;
}

// In Jinja every operator groups to the left, even `**`.
static Expression *parse_operators(Parser *parser, Level loosest) {
    run_enter(parser->run);
    Expression *left =
        loosest <= LEVEL_NOT && parser_accept(parser, "not")
            ? expression_new(parser, EXPRESSION_NOT, parse_operators(parser, LEVEL_NOT))
            : parse_filtered(parser);
    const Expression *compared = NULL; // the right side of a comparison just before
    for (const Infix *infix; (infix = accept_infix(parser, loosest));) {
        const ExpressionKind kind = infix->level == LEVEL_OR    ? EXPRESSION_OR
                                    : infix->level == LEVEL_AND ? EXPRESSION_AND
                                                                : EXPRESSION_BINARY;
        Expression *binary = expression_new(parser, kind, left);
        binary->op = infix->op;
        binary->right = parse_operators(parser, infix->level + 1);
        if (infix->level == LEVEL_COMPARISON && compared) { // a < b < c is a < b and b < c
            binary->left = compared;
            left = expression_new(parser, EXPRESSION_AND, left);
            left->right = binary;
        } else {
            left = binary;
        }
        compared = infix->level == LEVEL_COMPARISON ? binary->right : NULL;
    }
    run_leave(parser->run);
    return left;
}

Expression *parse_unconditional(Parser *parser) {
    return parse_operators(parser, LEVEL_OR);
}

Expression *parse_expression(Parser *parser) {
    run_enter(parser->run);
    const Expression *unknown = parser->unknown;
    Expression *expression = parse_unconditional(parser);
    while (parser_accept(parser, "if")) {
        expression = expression_new(parser, EXPRESSION_CONDITIONAL, expression);
        expression->condition = parse_unconditional(parser);
        expression->right = parser_accept(parser, "else")
                                ? parse_expression(parser)
                                : expression_constant(parser, value_undefined(STR("the else")));
        parser->unknown = unknown;
    }
    run_leave(parser->run);
    return expression;
}
