#include "engine/grammar/calls.h"

#include "engine/grammar/lexicon.h"
#include "engine/grammar/pattern.h"
#include "engine/text/reply/reply_parser.h"

static Term literal(Terms *terms, const char *text) {
    return text ? term_text(terms, str_from(text)) : TERM_NONE;
}

// As ordinary tokens, or as a special one.
static Term spell_tag(Terms *terms, const char *tag) {
    const Term mark = term_optional(terms, term_bytes(terms, SPECIAL_MARK, SPECIAL_MARK));
    return tag && tag[0] ? term_then(terms, mark, literal(terms, tag)) : literal(terms, tag);
}

// The part of a call's body that depends on the tool. The name comes first, so that it can be sent
// at once, and only one tool's schema is followed.
static Term compile_function(Terms *terms, CallBody body, Term space, Str name, Term arguments) {
    if (body == BODY_XML)
        return SEQUENCE(terms, term_text(terms, name), literal(terms, ">\n"), arguments);
    AUTO(buffer_free) Buffer json = {0};
    json_write_string(&json, name);
    const Term quoted = term_text(terms, buffer_str(&json));
    return SEQUENCE(terms, quoted, literal(terms, ","), space, literal(terms, "\"arguments\":"),
                    space, arguments);
}

static Status compile_functions(Terms *terms, CallBody body, Term space, const ChatParams *params,
                                Term *functions, Error *error) {
    const Term unchecked = schema_any_arguments(terms, body);
    const size_t height = terms->height;
    for (size_t i = 0; i < params->tools->count; i++) {
        const Tool *tool = &params->tools->items[i];
        const Str name = tool->name;
        if ((params->forced_tool.size > 0 && !str_equal(name, params->forced_tool)) ||
            tool_list_find(params->tools, name) != tool) // of two, the first is read
            continue;
        Term arguments = unchecked;
        const Status status = params->must_call || tool->is_strict
                                  ? schema_compile_arguments(terms, body, tool, &arguments, error)
                                  : STATUS_OK;
        if (status != STATUS_OK)
            return FAIL(error, status, "the strict tool \"%.80s\": %s, or set strict to false",
                        name.data, error->message);
        terms_push(terms, compile_function(terms, body, space, name, arguments));
    }
    *functions = terms_pop_choices(terms, height);
    return STATUS_OK;
}

static Term join(Terms *terms, Term item, Term separator, bool only_one) {
    const Term another = term_then(terms, separator, item);
    return term_then(terms, item, term_repeat(terms, another, 0, only_one ? 0 : UNBOUNDED));
}

static Term wrap(Terms *terms, const ToolSyntax *syntax, Term inside) {
    const CallTags tags = syntax->tags, other = syntax->other_tags;
    const Term open = term_or(terms, spell_tag(terms, tags.open), spell_tag(terms, other.open));
    const Term close = term_or(terms, spell_tag(terms, tags.close), spell_tag(terms, other.close));
    const Term padding = literal(terms, syntax->padding);
    return SEQUENCE(terms, open, padding, inside, padding, close);
}

Status compile_calls(Terms *terms, const ToolSyntax *syntax, const ChatParams *params, Calls *calls,
                     Error *error) {
    const Term space = schema_space(terms);
    Term functions = TERM_NONE;
    TRY(compile_functions(terms, syntax->body, space, params, &functions, error));
    const Term body = syntax->body == BODY_XML
                          ? SEQUENCE(terms, literal(terms, FUNCTION_OPEN "="), functions,
                                     literal(terms, "</function>"))
                          : SEQUENCE(terms, literal(terms, "{"), space, literal(terms, "\"name\":"),
                                     space, functions, space, literal(terms, "}"));
    const Term comma = term_then(terms, literal(terms, ","), space);
    const Term list =
        SEQUENCE(terms, literal(terms, "["), space, join(terms, body, comma, params->single_call),
                 space, literal(terms, "]"));
    *calls = (Calls){
        .wrapped = syntax->body == BODY_JSON_LIST
                       ? wrap(terms, syntax, list)
                       : join(terms, wrap(terms, syntax, body), literal(terms, syntax->padding),
                              params->single_call),
        .bare = syntax->body == BODY_XML ? TERM_NONE
                                         : term_then(terms, space, term_or(terms, body, list)),
    };
    return STATUS_OK;
}

// All the ways in which an answer could begin a bare call for the lenient reader: with arguments,
// with a tool's name, or with a name that has escapes. The reader drops stray tags of reasoning.
static Term compile_bare_openings(Terms *terms, const ToolList *tools) {
#define QUOTE "[\"']"
#define FIRST_KEY "(\\s|" THINK_OPEN "|" THINK_CLOSE ")*\\[?\\s*\\{\\s*,?\\s*" QUOTE
#define NAME_KEY FIRST_KEY "name" QUOTE "\\s*:\\s*"
    const size_t height = terms->height;
    for (size_t i = 0; i < tools->count; i++)
        terms_push(terms, term_text(terms, tools->items[i].name));
    const Term names = terms_pop_choices(terms, height);
    return term_or(terms,
                   pattern_term(terms, SPELL_RAW,
                                FIRST_KEY "(arguments|parameters)|" NAME_KEY
                                          "(\"[^\"]*|'[^']*)\\\\"),
                   SEQUENCE(terms, pattern_term(terms, SPELL_RAW, NAME_KEY QUOTE), names,
                            pattern_term(terms, SPELL_RAW, QUOTE)));
}

Term compile_prose(Terms *terms, const ToolSyntax *syntax, const ToolList *tools) {
    const Term tags =
        term_or(terms, literal(terms, syntax->tags.open), literal(terms, syntax->other_tags.open));
    const Term bare = syntax->body == BODY_XML
                          ? term_then(terms, TERM_ALL, literal(terms, FUNCTION_OPEN "="))
                          : compile_bare_openings(terms, tools);
    const Term openings = term_or(terms, term_then(terms, TERM_ALL, tags), bare);
    const Term text = term_repeat(terms, term_any_character(terms, SPELL_RAW), 0, UNBOUNDED);
    return term_and(terms, text, term_not(terms, term_then(terms, openings, TERM_ALL)));
}
