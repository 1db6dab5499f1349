// The tree that the parser makes and the evaluator walks.
#pragma once

#include "engine/text/jinja/operators.h"

typedef struct Expression Expression;
typedef struct Statement Statement;

typedef enum {
    EXPRESSION_CONSTANT,    // value
    EXPRESSION_NAME,        // value
    EXPRESSION_LIST,        // [items]
    EXPRESSION_TUPLE,       // (items)
    EXPRESSION_DICT,        // {items}, keys and values in turn
    EXPRESSION_ATTRIBUTE,   // left.value
    EXPRESSION_ITEM,        // left[right]
    EXPRESSION_SLICE,       // left[items], always three
    EXPRESSION_CALL,        // left(items)
    EXPRESSION_BUILTIN,     // left | builtin(items), or left is builtin(items)
    EXPRESSION_UNKNOWN,     // a filter or a test that is not implemented: value says which
    EXPRESSION_SIGN,        // -left or +left: value is -1 or 1
    EXPRESSION_BINARY,      // left op right
    EXPRESSION_NOT,         // not left
    EXPRESSION_AND,         // left and right
    EXPRESSION_OR,          // left or right
    EXPRESSION_CONDITIONAL, // left if condition else right
    EXPRESSION_CAPTURE,     // what body writes, for the block forms of `set` and `filter`
} ExpressionKind;

struct Expression {
    ExpressionKind kind;
    int line;
    Operator op;
    Value value;
    const Builtin *builtin;
    const Expression *left, *right, *condition, *items;
    const Statement *body;

    // As one of another expression's items:
    const Expression *next;
    const Value *keyword; // the name of an argument or a parameter, or NULL
};

typedef enum {
    STATEMENT_OUTPUT, // {{ value }}, or text outside tags
    STATEMENT_IF,     // if condition: body; `otherwise` is the next branch, and `else` has none
    STATEMENT_FOR,    // for target in value if condition: body, else: otherwise
    STATEMENT_SET,    // set target = value
    STATEMENT_MACRO,  // macro target(parameters): body
    STATEMENT_BREAK,
    STATEMENT_CONTINUE,
} StatementKind;

struct Statement {
    StatementKind kind;
    int line;
    const Expression *target, *value, *condition;
    const Expression *parameters; // their defaults, each with its name as its keyword
    const Statement *body, *otherwise, *next;
};
