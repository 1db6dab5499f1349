// What the parsers of statements and of expressions share.
#pragma once

#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/syntax.h"

typedef struct {
    Run *run;
    const Lexeme *next;
    bool in_loop; // whether `break` and `continue` are allowed

    // The first filter or test that is not implemented and that no `if` guards, or NULL. As in
    // Jinja, an `if` guards all that it holds, but for the bodies of other blocks.
    const Expression *unknown;
} Parser;

// `spelling` is that of a name or a symbol.
bool parser_sees(const Parser *parser, const char *spelling);
bool parser_accept(Parser *parser, const char *spelling);
void parser_expect(Parser *parser, const char *spelling);
const Lexeme *parser_expect_name(Parser *parser);
const Lexeme *parser_advance(Parser *parser);

// Refuses the `unknown`, if there is one.
void parser_refuse_unknown(const Parser *parser);

Expression *expression_new(Parser *parser, ExpressionKind kind, const Expression *left);
Expression *expression_constant(Parser *parser, Value value);

Expression *parse_expression(Parser *parser);

// Stops before an `if`, which belongs to the statement.
Expression *parse_unconditional(Parser *parser);

// One item, or a tuple of several with commas and no brackets.
Expression *parse_bare_tuple(Parser *parser, Expression *(*parse_item)(Parser *parser));

// A filter's name and its arguments.
Expression *parse_filter(Parser *parser, const Expression *subject);
