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
#define URI_REFERENCE URI "|(/?[\\w.~-]+([/?]" URL_END ")?|/|#" URL_TEXT ")"
#define HOSTNAME LABEL "(\\." LABEL "){0,2}|(?=.{1,253}$)" DOMAIN
#define IPV4_INTERFACE IPV4 "(/([12]?\\d|3[0-2]))?"
#define IPV6_INTERFACE "(" IPV6 ")(/([1-9]?\\d|1[01]\\d|12[0-8]))?"
#define JSON_POINTER "(/([^/~]|~[01])*)*"
#define BASE64(digit) "(" digit "{4})*(" digit "{2}==|" digit "{3}=)?"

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
    {"name-email", "([a-zA-Z0-9]+( [a-zA-Z0-9]+)* <" EMAIL ">|" EMAIL ")"},
    {"hostname", HOSTNAME},
    {"idn-hostname", HOSTNAME},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"ipv4interface", IPV4_INTERFACE},
    {"ipv6interface", IPV6_INTERFACE},
    {"ipvanyinterface", IPV4_INTERFACE "|" IPV6_INTERFACE},
    {"uuid", UUID(HEX, HEX)},
    {"uuid1", UUID("1", "[89abAB]")},
    {"uuid3", UUID("3", "[89abAB]")},
    {"uuid4", UUID("4", "[89abAB]")},
    {"uuid5", UUID("5", "[89abAB]")},
    {"uuid6", UUID("6", "[89abAB]")},
    {"uuid7", UUID("7", "[89abAB]")},
    {"uuid8", UUID("8", "[89abAB]")},
    {"uri", URI},
    {"url", URI},
    {"iri", URI},
    {"multi-host-uri", URI},
    {"uri-reference", URI_REFERENCE},
    {"iri-reference", URI_REFERENCE},
    {"json-pointer", JSON_POINTER},
    {"relative-json-pointer", "(0|[1-9]\\d{0,5})(#|" JSON_POINTER ")"},
    {"base64", BASE64("[A-Za-z0-9+/]")},
    {"byte", BASE64("[A-Za-z0-9+/]")},
    {"base64url", BASE64("[\\w-]")},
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

Term compile_pattern(Compiler *compiler, const Json *source, const char *keyword, Str pattern,
                     Style style, Term fallback) {
    Term term = TERM_NONE;
    Error error;
    const Status status = compiler_spend(compiler, pattern.size)
                              ? pattern_compile(compiler->terms, pattern, spelling_of(style),
                                                MATCH_ANYWHERE, &term, &error)
                              : STATUS_OK;
    if (status == STATUS_OK)
        return term;
    compiler_reject(compiler, source, status,
                    "the \"%s\" /%.120s/ cannot be enforced: %s; change it or leave it out",
                    keyword, pattern.data, error.message);
    return fallback;
}

// `pattern` is that beside the format, or TERM_ALL. Zod names formats of its own, and means a known
// one in its own way, as a time without a zone. Its pattern then says what it takes.
static Term compile_format(Compiler *compiler, const Json *value, Term pattern, Style style) {
    const Str name = json_string(value);
    Terms *terms = compiler->terms;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (!str_is(name, formats[i].name))
            continue;
        const Term format = formats[i].pattern
                                ? pattern_term(terms, spelling_of(style), formats[i].pattern)
                                : TERM_ALL;
        const Term both = term_and(terms, format, pattern);
        return pattern == TERM_ALL || term_can_match(terms, both) ? both : pattern;
    }
    if (pattern == TERM_ALL)
        compiler_reject(compiler, value, STATUS_UNSUPPORTED,
                        "the \"format\" \"%.40s\" cannot be enforced; give a pattern for it, or "
                        "leave it out",
                        name.data);
    return pattern;
}

static Term compile_patterns(Compiler *compiler, const AllOf *all_of, Style style) {
    Terms *terms = compiler->terms;
    Term text = TERM_ALL;
    FOR_EACH_SUBSCHEMA(schema, all_of) {
        const Json *pattern = keyword_of_type(compiler, schema, "pattern", JSON_STRING);
        const Json *format = keyword_of_type(compiler, schema, "format", JSON_STRING);
        Term own = pattern ? compile_pattern(compiler, pattern, "pattern", json_string(pattern),
                                             style, TERM_ALL)
                           : TERM_ALL;
        if (format)
            own = compile_format(compiler, format, own, style);
        text = term_and(terms, text, own);
    }
    return text;
}

Term compile_string(Compiler *compiler, const AllOf *all_of, Style style) {
    Terms *terms = compiler->terms;
    Term text = compiler->relaxation < WITHOUT_PATTERNS ? compile_patterns(compiler, all_of, style)
                                                        : TERM_ALL;
    Counts length = all_of_counts(compiler, all_of, "minLength", "maxLength");
    if (compiler->relaxation >= WITHOUT_MIN_LENGTH)
        length.least = 0;
    if (text == TERM_ALL || length.least > 0 || length.most != UNBOUNDED) {
        const Term character =
            style == STYLE_JSON ? compiler->character : term_any_character(terms, SPELL_RAW);
        text = term_and(terms, text, term_repeat(terms, character, length.least, length.most));
    }
    return quote(compiler, style == STYLE_JSON ? term_prune(terms, text) : text, style);
}
