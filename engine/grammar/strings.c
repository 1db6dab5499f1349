// Strings, with their lengths, patterns and formats.
#include "engine/grammar/compiler.h"
#include "engine/grammar/pattern.h"

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
#define DATE                                                                                       \
    "((?!0000)\\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"              \
    "(0[13578]|1[02])-31)|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"
#define N "\\d{1,6}"
#define SPAN_OF_HOURS "T(" N "H(" N "M(" N "S)?)?|" N "M(" N "S)?|" N "S)"
#define SPAN_OF_DAYS "(" N "Y(" N "M(" N "D)?)?|" N "M(" N "D)?|" N "D)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define DOMAIN "(" LABEL "\\.){1,8}[a-zA-Z]{2,24}"
#define EMAIL "[\\w%+'-]+(\\.[\\w%+'-]+)*@" DOMAIN
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define HEX "[0-9a-fA-F]"
#define H HEX "{1,4}"
#define GROUPS(more) "(" H "(:" H "){0," #more "})?"
#define IPV6                                                                                       \
    "(" H ":){7}" H                                                                                \
    "|::" GROUPS(6) "|" H "::" GROUPS(5) "|(" H ":){2}:" GROUPS(4) "|(" H ":){3}:" GROUPS(         \
        3) "|(" H ":){4}:" GROUPS(2) "|(" H ":){5}:" GROUPS(1) "|(" H ":){6}:(" H ")?|(" H         \
                                                               ":){7}:"
#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define URL_TEXT "([\\w.~!$&'()*+,;=:@/?-]|%" HEX "{2})*"
#define URL_END URL_TEXT "(#" URL_TEXT ")?"
#define URI                                                                                        \
    "[a-z][a-z0-9+.-]{0,15}://(" DOMAIN "|localhost|" IPV4 ")(:[1-5]?\\d{1,4})?([/?]" URL_END      \
    ")?|(mailto|urn|tel|data):\\w" URL_END
#define BASE64 "[A-Za-z0-9+/]"

// A NULL pattern allows any text.
static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" SPAN_OF_DAYS "(" SPAN_OF_HOURS ")?|" SPAN_OF_HOURS "|" N "W)"},
    {"email", EMAIL},
    {"idn-email", EMAIL},
    {"hostname", LABEL "(\\." LABEL "){0,2}|(?=.{1,253}$)" DOMAIN},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"uuid", UUID(HEX, HEX)},
    {"uuid4", UUID("4", "[89abAB]")},
    {"uri", URI},
    {"url", URI},
    {"iri", URI},
    {"uri-reference", URI "|(/?[\\w.~-]+([/?]" URL_END ")?|/|#" URL_TEXT ")"},
    {"json-pointer", "(/([^/~]|~[01])*)*"},
    {"base64", "(" BASE64 "{4})*(" BASE64 "{2}==|" BASE64 "{3}=)?"},
    {"binary", NULL},
    {"password", NULL},
    {"path", NULL},
    {"file-path", NULL},
    {"directory-path", NULL},
};

static Spelling spelling_of(Style style) {
    return style == STYLE_JSON ? SPELL_JSON : SPELL_RAW;
}

Term quote(Compiler *compiler, Term contents, Style style) {
    const Term mark = style == STYLE_JSON ? term_text(compiler->terms, STR("\"")) : TERM_EMPTY;
    return SEQUENCE(compiler->terms, mark, contents, mark);
}

Term compile_pattern(Compiler *compiler, const char *keyword, Str pattern, Style style) {
    Term term = TERM_NONE;
    Error error;
    const Status status = compiler_spend(compiler, pattern.size)
                              ? pattern_compile(compiler->terms, pattern, spelling_of(style),
                                                MATCH_ANYWHERE, &term, &error)
                              : STATUS_OK;
    if (status == STATUS_OK)
        return term;
    return compiler_fail(compiler, status,
                         "the \"%s\" /%.120s/ cannot be enforced: %s; change it or leave it out",
                         keyword, pattern.data, error.message);
}

// Zod names formats of its own, and spells each out in a pattern beside it.
static Term compile_format(Compiler *compiler, Str name, bool has_pattern, Style style) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (str_is(name, formats[i].name))
            return formats[i].pattern
                       ? pattern_term(compiler->terms, spelling_of(style), formats[i].pattern)
                       : TERM_ALL;
    if (has_pattern)
        return TERM_ALL;
    return compiler_fail(compiler, STATUS_UNSUPPORTED,
                         "the \"format\" \"%.40s\" cannot be enforced; give a pattern for it, or "
                         "leave it out",
                         name.data);
}

Term compile_string(Compiler *compiler, const Facets *facets, Style style) {
    Terms *terms = compiler->terms;
    Term text = TERM_ALL;
    FOR_EACH_FACET (schema, facets) {
        const Json *pattern = keyword_of_type(compiler, schema, "pattern", JSON_STRING);
        const Json *format = keyword_of_type(compiler, schema, "format", JSON_STRING);
        if (pattern)
            text = term_and(terms, text,
                            compile_pattern(compiler, "pattern", json_string(pattern), style));
        if (format)
            text = term_and(terms, text,
                            compile_format(compiler, json_string(format), pattern != NULL, style));
    }
    const Counts length = facets_counts(compiler, facets, "minLength", "maxLength");
    if (text == TERM_ALL || length.least > 0 || length.most != UNBOUNDED) {
        const Term character =
            style == STYLE_JSON ? compiler->character : term_any_character(terms, SPELL_RAW);
        text = term_and(terms, text, term_repeat(terms, character, length.least, length.most));
    }
    return quote(compiler, style == STYLE_JSON ? term_prune(terms, text) : text, style);
}
