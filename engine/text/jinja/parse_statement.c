// Statements. Each function starts after its tag's keyword, and stops before its last `%}`.
#include "engine/base/sizes.h"
#include "engine/text/jinja/jinja.h"
#include "engine/text/jinja/parser.h"

static Statement *parse_statements(Parser *parser);

static Statement *statement_new(Parser *parser, StatementKind kind) {
    Statement *statement = run_alloc(parser->run, 1, sizeof *statement);
    statement->kind = kind;
    statement->line = parser->run->line;
    return statement;
}

// From the end of an opening tag to the keyword of the tag that continues or closes the block.
static Statement *parse_body(Parser *parser, bool in_loop, const char *closer) {
    const int line = parser->run->line;
    const bool was_in_loop = parser->in_loop;
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    parser->in_loop = in_loop;
    Statement *body = parse_statements(parser);
    parser->in_loop = was_in_loop;
    if (!parser_accept(parser, "{%")) {
        parser->run->line = line;
        run_fail(parser->run, "this block has no '%s'", closer);
    }
    return body;
}

// That of any block but `if`.
static Statement *parse_unguarded_body(Parser *parser, bool in_loop, const char *closer) {
    const Expression *unknown = parser->unknown;
    parser->unknown = NULL;
    Statement *body = parse_body(parser, in_loop, closer);
    parser_refuse_unknown(parser);
    parser->unknown = unknown;
    return body;
}

static Statement *parse_last_body(Parser *parser, bool in_loop, const char *closer) {
    Statement *body = parse_unguarded_body(parser, in_loop, closer);
    parser_expect(parser, closer);
    return body;
}

static Statement *parse_if(Parser *parser) {
    const Expression *unknown = parser->unknown;
    Statement *first = statement_new(parser, STATEMENT_IF);
    for (Statement *branch = first;;) {
        branch->condition = parse_bare_tuple(parser, parse_unconditional);
        branch->body = parse_body(parser, parser->in_loop, "endif");
        if (!parser_sees(parser, "elif") && !parser_sees(parser, "else"))
            break;
        Statement *next = statement_new(parser, STATEMENT_IF);
        branch->otherwise = next;
        branch = next;
        if (parser_accept(parser, "else")) {
            branch->body = parse_body(parser, parser->in_loop, "endif");
            break;
        }
        parser_expect(parser, "elif");
    }
    parser_expect(parser, "endif");
    parser->unknown = unknown;
    return first;
}

static Expression *parse_name(Parser *parser) {
    Expression *name = expression_new(parser, EXPRESSION_NAME, NULL);
    name->value = parser_expect_name(parser)->value;
    return name;
}

// A name, an attribute of a namespace, or a tuple of targets in brackets.
static Expression *parse_target(Parser *parser) {
    if (parser_accept(parser, "(")) {
        run_enter(parser->run);
        Expression *tuple = parse_bare_tuple(parser, parse_target);
        run_leave(parser->run);
        parser_expect(parser, ")");
        return tuple;
    }
    Expression *target = parse_name(parser);
    if (parser_accept(parser, ".")) {
        target = expression_new(parser, EXPRESSION_ATTRIBUTE, target);
        target->value = parser_expect_name(parser)->value;
    }
    return target;
}

static Statement *parse_for(Parser *parser) {
    Statement *loop = statement_new(parser, STATEMENT_FOR);
    loop->target = parse_bare_tuple(parser, parse_target);
    parser_expect(parser, "in");
    loop->value = parse_bare_tuple(parser, parse_unconditional);
    if (parser_accept(parser, "if"))
        loop->condition = parse_expression(parser);
    if (parser_accept(parser, "recursive"))
        run_refuse(parser->run, "a 'recursive' loop");
    loop->body = parse_unguarded_body(parser, true, "endfor");
    if (parser_accept(parser, "else"))
        loop->otherwise = parse_unguarded_body(parser, parser->in_loop, "endfor");
    parser_expect(parser, "endfor");
    return loop;
}

// What a block writes, through the filters of its opening tag.
static const Expression *parse_capture(Parser *parser, bool starts_with_filter,
                                       const char *closer) {
    Expression *capture = expression_new(parser, EXPRESSION_CAPTURE, NULL);
    const Expression *value = starts_with_filter ? parse_filter(parser, capture) : capture;
    while (parser_accept(parser, "|"))
        value = parse_filter(parser, value);
    capture->body = parse_last_body(parser, false, closer);
    return value;
}

static Statement *parse_set(Parser *parser) {
    Statement *set = statement_new(parser, STATEMENT_SET);
    set->target = parse_bare_tuple(parser, parse_target);
    set->value = parser_accept(parser, "=") ? parse_bare_tuple(parser, parse_expression)
                                            : parse_capture(parser, false, "endset");
    return set;
}

static Statement *parse_filter_block(Parser *parser) {
    Statement *output = statement_new(parser, STATEMENT_OUTPUT);
    output->value = parse_capture(parser, true, "endfilter");
    return output;
}

// transformers marks the assistant's text with it, for training. It changes no output.
static Statement *parse_generation(Parser *parser) {
    Statement *output = statement_new(parser, STATEMENT_OUTPUT);
    output->value = parse_capture(parser, false, "endgeneration");
    return output;
}

static Statement *parse_macro(Parser *parser) {
    Statement *macro = statement_new(parser, STATEMENT_MACRO);
    macro->target = parse_name(parser);
    parser_expect(parser, "(");
    for (const Expression **tail = &macro->parameters; !parser_accept(parser, ")");) {
        if (macro->parameters)
            parser_expect(parser, ",");
        const Lexeme *name = parser_expect_name(parser);
        Expression *parameter = parser_accept(parser, "=")
                                    ? parse_expression(parser)
                                    : expression_constant(parser, value_undefined(name->spelling));
        parameter->keyword = &name->value;
        *tail = parameter;
        tail = &parameter->next;
    }
    macro->body = parse_last_body(parser, false, "endmacro");
    return macro;
}

static Statement *parse_jump(Parser *parser, StatementKind kind) {
    if (!parser->in_loop)
        run_fail(parser->run, "'break' and 'continue' belong directly in a loop");
    return statement_new(parser, kind);
}

static Statement *parse_break(Parser *parser) {
    return parse_jump(parser, STATEMENT_BREAK);
}

static Statement *parse_continue(Parser *parser) {
    return parse_jump(parser, STATEMENT_CONTINUE);
}

static Statement *parse_tag(Parser *parser) {
    static const struct {
        const char *keyword;
        Statement *(*parse)(Parser *parser);
    } tags[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"break", parse_break},
        {"continue", parse_continue},
        {"filter", parse_filter_block},
        {"generation", parse_generation},
    };
    const Str keyword = parser_expect_name(parser)->spelling;
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (str_is(keyword, tags[i].keyword))
            return tags[i].parse(parser);
    run_refuse(parser->run, "the tag '%.*s'", STR_ARG(keyword));
}

static Statement *parse_statement(Parser *parser) {
    if (parser_accept(parser, "{%")) {
        Statement *statement = parse_tag(parser);
        parser_expect(parser, "%}");
        return statement;
    }
    const Lexeme *first = parser_advance(parser);
    Statement *output = statement_new(parser, STATEMENT_OUTPUT);
    if (first->kind == LEXEME_DATA) {
        output->value = expression_constant(parser, first->value);
    } else {
        output->value = parse_bare_tuple(parser, parse_expression);
        parser_expect(parser, "}}");
    }
    return output;
}

static bool at_end_of_body(const Parser *parser) {
    if (!parser_sees(parser, "{%"))
        return parser->next->kind == LEXEME_END;
    const Str keyword = parser->next[1].spelling;
    return str_starts_with(keyword, STR("end")) || STR_IS_ANY(keyword, "elif", "else");
}

static Statement *parse_statements(Parser *parser) {
    run_enter(parser->run);
    Statement *first = NULL;
    for (Statement *last = NULL; !at_end_of_body(parser);) {
        Statement *statement = parse_statement(parser);
        if (last)
            last->next = statement;
        else
            first = statement;
        last = statement;
    }
    run_leave(parser->run);
    return first;
}

const Statement *jinja_parse(Run *run, Str source) {
    Parser parser = {.run = run, .next = jinja_lex(run, source)};
    const Statement *program = parse_statements(&parser);
    if (parser_accept(&parser, "{%"))
        run_fail(run, "'%.*s' belongs to no block", STR_ARG(parser.next->spelling));
    parser_refuse_unknown(&parser);
    return program;
}

bool jinja_has_name(Run *run, Str source, const char *name) {
    for (const Lexeme *lexeme = jinja_lex(run, source); lexeme->kind != LEXEME_END; lexeme++)
        if (lexeme->kind == LEXEME_NAME && str_is(lexeme->spelling, name))
            return true;
    return false;
}
