// A call's parameters, written so that engine/text/reply reads back the value that was meant.
#include "engine/grammar/compiler.h"
#include "engine/grammar/pattern.h"
#include "engine/text/reply/schema.h"

Term parameter_keys(Compiler *compiler) {
    return pattern_term(compiler->terms, SPELL_RAW, "[^\\0- <>]([^\\0-\\x1f<>]{0,62}[^\\0- <>])?");
}

unsigned parameter_kinds(Compiler *compiler, Str name, Style style) {
    if (!compiler_spend(compiler, json_count(json_get(compiler->root, "properties"))))
        return 0;
    const Parameter parameter = schema_find_parameter(compiler->tool, name);
    if (style == STYLE_ARGUMENTS && !parameter.typed)
        return KIND_ANY;
    const unsigned types = parameter.types;
    return (types & TYPE_NULL ? KIND_NULL : 0) | (types & TYPE_BOOLEAN ? KIND_BOOLEAN : 0) |
           (types & TYPE_NUMBER ? KIND_NUMBER : 0) | (types & TYPE_STRING ? KIND_STRING : 0) |
           (types & TYPE_ARRAY ? KIND_ARRAY : 0) | (types & TYPE_OBJECT ? KIND_OBJECT : 0);
}

// The texts that could be read as a value of one of these kinds, and so not as a string.
static Term lookalikes(Terms *terms, unsigned kinds) {
    static const struct {
        unsigned kinds;
        const char *pattern;
    } rivals[] = {
        {KIND_NULL, "null|None"},
        {KIND_BOOLEAN, "[tT]rue|[fF]alse"},
        {KIND_NUMBER, "-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?"},
        {KIND_ARRAY, "\\[[^]*\\]"},
        {KIND_OBJECT, "\\{[^]*\\}"},
    };
    Term all = TERM_NONE;
    for (size_t i = 0; i < COUNT_OF(rivals); i++)
        if (kinds & rivals[i].kinds)
            all = term_or(terms, all, pattern_term(terms, SPELL_RAW, rivals[i].pattern));
    return all;
}

// The templates replay these as Python spells them, and so the model writes them that way.
static Term add_python_words(Terms *terms, Term json) {
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (term_matches(terms, json, str_from(words[i][0])))
            json = term_or(terms, json, term_text(terms, str_from(words[i][1])));
    return json;
}

// The texts in which the reader finds no markup, whole or misspelled. A tag is barred from its name
// on, or a model that may not close a value yet would go on to write that name into it.
static Term free_of_markup(Terms *terms) {
    const Term anywhere = pattern_term(terms, SPELL_RAW, "</parameter|<parameter=|</function>");
    const Term as_line =
        pattern_term(terms, SPELL_RAW, "[ \\t\\r]*(</function|<function=|</?tool_call)");
    const Term line_start =
        term_optional(terms, term_then(terms, TERM_ALL, term_text(terms, STR("\n"))));
    return term_not(terms, term_or(terms, SEQUENCE(terms, TERM_ALL, anywhere, TERM_ALL),
                                   SEQUENCE(terms, line_start, as_line, TERM_ALL)));
}

Term compile_parameter(Compiler *compiler, Term key, Str name, const AllOf *all_of) {
    Terms *terms = compiler->terms;
    const unsigned kinds = parameter_kinds(compiler, name, STYLE_PARAMETERS);
    const Term untagged = free_of_markup(terms);
    const Term json =
        add_python_words(terms, compile_styled(compiler, all_of, kinds & ~KIND_STRING, STYLE_JSON));
    const Term text = compile_styled(compiler, all_of, kinds & KIND_STRING, STYLE_BARE);
    // Where a null is valid, it does no harm if a string is read as one.
    const unsigned rivals = term_matches(terms, json, STR("null")) ? kinds & ~KIND_NULL : kinds;
    const Term misread = lookalikes(terms, rivals);
    const Term safe = term_and(terms, text, term_and(terms, untagged, term_not(terms, misread)));
    // A mere count of characters leads into no dead end, and to search a long one takes long.
    const bool is_count = terms->nodes[text].kind == NODE_REPEAT && misread == TERM_NONE;
    const Term value =
        term_or(terms, term_and(terms, json, untagged), is_count ? safe : term_prune(terms, safe));
    // An empty value may do without a line of its own.
    const Term lines = term_or(terms, term_then(terms, value, term_text(terms, STR("\n"))),
                               term_is_nullable(terms, value) ? TERM_EMPTY : TERM_NONE);
    return SEQUENCE(terms, term_text(terms, STR("<parameter=")), key, term_text(terms, STR(">\n")),
                    lines, term_text(terms, STR("</parameter>\n")));
}
