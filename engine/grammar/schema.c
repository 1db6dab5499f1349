// A value's schemas are gathered in an AllOf. Each anyOf and oneOf among them is multiplied out,
// and what is left is compiled for each kind of value that all the subschemas allow.
#include "engine/grammar/schema.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/grammar/compiler.h"
#include "engine/grammar/pattern.h"

enum {
    MAX_DEPTH = 200,
    MAX_VALUES = 10000,
    CALLS_RESERVE = 1 << 22, // of fuel: enough to call every tool with unchecked arguments
};

#define HEX "[0-9a-fA-F]"
#define OTHER_ESCAPES                                                                              \
    "\\\\(/|u([0-9a-cefA-CEF]" HEX "{3}|[dD][0-7]" HEX "{2}|[dD][89abAB]" HEX                      \
    "{2}\\\\u[dD][c-fC-F]" HEX "{2}))"

struct CompiledValue {
    AllOf all_of;
    Term rule;
};

static Term literal(const Compiler *compiler, const char *text) {
    return term_text(compiler->terms, str_from(text));
}

Term compile_text(Compiler *compiler, Str text, Style style) {
    AUTO(buffer_free) Buffer json = {0};
    json_write_string(&json, text);
    return term_text(compiler->terms, style == STYLE_JSON ? buffer_str(&json) : text);
}

// Listed values

static Term compile_constant(Compiler *compiler, const Json *value) {
    Terms *terms = compiler->terms;
    if (!json_first(value)) {
        AUTO(buffer_free) Buffer json = {0};
        json_write(&json, value);
        return term_text(terms, buffer_str(&json));
    }
    const bool is_object = json_type(value) == JSON_OBJECT;
    const size_t height = terms->height;
    JSON_FOR_EACH (item, value) {
        const Term key = is_object
                             ? SEQUENCE(terms, compile_text(compiler, json_key(item), STYLE_JSON),
                                        compiler->colon)
                             : TERM_EMPTY;
        terms_push(terms, SEQUENCE(terms, key, compile_constant(compiler, item),
                                   json_next(item) ? compiler->comma : compiler->space));
    }
    Term rest = literal(compiler, is_object ? "}" : "]");
    while (terms->height > height)
        rest = term_then(terms, terms->stack[--terms->height], rest);
    return SEQUENCE(terms, literal(compiler, is_object ? "{" : "["), compiler->space, rest);
}

Term compile_if_allowed(Compiler *compiler, const Json *value, Term allowed) {
    AUTO(buffer_free) Buffer json = {0};
    json_write(&json, value);
    const bool fits = compiler_spend(compiler, json.size) &&
                      term_matches(compiler->terms, allowed, buffer_str(&json));
    return fits ? compile_constant(compiler, value) : TERM_NONE;
}

// `value` is one that `source` lists. `allowed` is what the subschemas' other keywords leave.
static Term compile_listed(Compiler *compiler, const AllOf *all_of, const Json *source,
                           const Json *value, Term allowed, Style style) {
    Terms *terms = compiler->terms;
    FOR_EACH_SUBSCHEMA(schema, all_of)
    if ((schema != source || json_member(schema, "const")) &&
        !schema_lists_value(compiler, schema, value))
        return TERM_NONE;
    if (style == STYLE_BARE)
        return json_type(value) == JSON_STRING && term_matches(terms, allowed, json_string(value))
                   ? term_text(terms, json_string(value))
                   : TERM_NONE;
    return compile_if_allowed(compiler, value, allowed);
}

static Term keep_listed(Compiler *compiler, const AllOf *all_of, Term allowed, Style style) {
    FOR_EACH_SUBSCHEMA(schema, all_of) {
        const Json *constant = json_member(schema, "const");
        const Json *list = keyword_of_type(compiler, schema, "enum", JSON_ARRAY);
        if (!constant && !list)
            continue;
        if (style == STYLE_PARAMETERS) {
            compiler_refuse(compiler, constant ? constant : list, constant ? "const" : "enum",
                            "on a whole call");
            break;
        }
        if (constant)
            return compile_listed(compiler, all_of, schema, constant, allowed, style);
        const size_t height = compiler->terms->height;
        JSON_FOR_EACH (value, list)
            if (compiler_spend(compiler, all_of->count))
                terms_push(compiler->terms,
                           compile_listed(compiler, all_of, schema, value, allowed, style));
        return terms_pop_choices(compiler->terms, height);
    }
    return allowed;
}

// Any value

// A schema that has keys or items but no type is taken to want an object or an array.
static unsigned intended_kinds(Compiler *compiler, const AllOf *all_of) {
    const unsigned kinds = all_of_kinds(compiler, all_of);
    unsigned implied = 0;
    FOR_EACH_SUBSCHEMA(schema, all_of)
    implied |= (json_get(schema, "properties") ? KIND_OBJECT : 0) |
               (json_get(schema, "items") ? KIND_ARRAY : 0);
    return kinds == KIND_ANY && implied ? implied : kinds;
}

static Term compile_kinds(Compiler *compiler, const AllOf *all_of, unsigned kinds, Style style) {
    Terms *terms = compiler->terms;
    kinds &= intended_kinds(compiler, all_of);
    const size_t height = terms->height;
    if (kinds & KIND_NULL)
        terms_push(terms, literal(compiler, "null"));
    if (kinds & KIND_BOOLEAN)
        terms_push(terms, term_or(terms, literal(compiler, "true"), literal(compiler, "false")));
    if (kinds & KIND_NUMBER)
        terms_push(terms, compile_number(compiler, all_of, kinds & KIND_FRACTION));
    if (kinds & KIND_STRING)
        terms_push(terms, compile_string(compiler, all_of, style));
    if (kinds & KIND_ARRAY)
        terms_push(terms, compile_array(compiler, all_of));
    if (kinds & KIND_OBJECT)
        terms_push(terms, compile_object(compiler, all_of, style));
    return keep_listed(compiler, all_of, terms_pop_choices(terms, height), style);
}

static Term descend(Compiler *compiler, const AllOf *all_of, int next, unsigned kinds, Style style);

// Each subschema has two unions, its anyOf and its oneOf. For those before `next`, a branch is
// among the subschemas already.
static Term compile_unions(Compiler *compiler, const AllOf *all_of, int next, unsigned kinds,
                           Style style) {
    if (all_of->impossible || !compiler_spend(compiler, 16 * (size_t)all_of->count))
        return TERM_NONE;
    for (; next < 2 * all_of->count; next++) {
        const Json *schema = all_of->schemas[next / 2];
        const Json *branches =
            keyword_of_type(compiler, schema, next % 2 ? "oneOf" : "anyOf", JSON_ARRAY);
        if (!branches)
            continue;
        if (next % 2 && !compiler->is_lenient)
            check_exclusive(compiler, all_of, schema);
        const size_t height = compiler->terms->height;
        JSON_FOR_EACH (branch, branches) {
            AllOf chosen = *all_of;
            all_of_add_part(compiler, &chosen, next / 2, branch);
            terms_push(compiler->terms, descend(compiler, &chosen, next + 1, kinds, style));
        }
        return terms_pop_choices(compiler->terms, height);
    }
    return compile_kinds(compiler, all_of, kinds, style);
}

static Term descend(Compiler *compiler, const AllOf *all_of, int next, unsigned kinds,
                    Style style) {
    if (compiler->depth == MAX_DEPTH)
        return compiler_fail(compiler, STATUS_UNSUPPORTED,
                             "the schema nests more than %d levels deep; flatten it", MAX_DEPTH);
    compiler->depth++;
    const Term term = compile_unions(compiler, all_of, next, kinds, style);
    compiler->depth--;
    return term;
}

Term compile_styled(Compiler *compiler, const AllOf *all_of, unsigned kinds, Style style) {
    return descend(compiler, all_of, 0, kinds, style);
}

Term compile_value(Compiler *compiler, const AllOf *all_of) {
    if (all_of->impossible || !compiler_spend(compiler, compiler->value_count / 8))
        return TERM_NONE;
    for (size_t i = 0; i < compiler->value_count; i++) {
        const AllOf *known = &compiler->values[i].all_of;
        if (known->schemas[0] == all_of->schemas[0] &&
            memcmp(known->schemas, all_of->schemas, sizeof all_of->schemas) == 0)
            return compiler->values[i].rule;
    }
    if (compiler->value_count == MAX_VALUES)
        return compiler_fail(compiler, STATUS_UNSUPPORTED,
                             "the schema has more than %d parts; send a smaller one", MAX_VALUES);
    const Term rule = term_rule(compiler->terms);
    ARRAY_PUSH(compiler->values, compiler->value_count, compiler->value_capacity,
               (struct CompiledValue){*all_of, rule});
    term_define(compiler->terms, rule, compile_styled(compiler, all_of, KIND_ANY, STYLE_JSON));
    return rule;
}

// Room for any usual layout, and none for a model that would write white space without end.
Term schema_space(Terms *terms) {
    return pattern_term(terms, SPELL_RAW, " ?|\\r?\\n[ \\t]{0,40}");
}

static Term compile_root(Compiler *compiler, unsigned kinds, Style style) {
    Terms *terms = compiler->terms;
    compiler->space = compiler->is_compact ? TERM_EMPTY : schema_space(terms);
    const Term gap = compiler->is_compact ? literal(compiler, " ") : compiler->space;
    compiler->comma = term_then(terms, literal(compiler, ","), gap);
    compiler->colon = term_then(terms, literal(compiler, ":"), gap);
    compiler->character = term_or(terms, term_any_character(terms, SPELL_JSON),
                                  pattern_term(terms, SPELL_RAW, OTHER_ESCAPES));
    AllOf all_of = {0};
    all_of_add(compiler, &all_of, compiler->root);
    const Term term = compile_styled(compiler, &all_of, kinds, style);
    free(compiler->values);
    return term;
}

Status schema_compile(Terms *terms, const Json *schema, bool is_compact, Term *term, Error *error) {
    Compiler compiler = {.terms = terms, .root = schema, .is_compact = is_compact, .error = error};
    *term = compile_root(&compiler, schema ? KIND_ANY : KIND_OBJECT, STYLE_JSON);
    return compiler.status;
}

static Style style_of(CallBody body) {
    return body == BODY_XML ? STYLE_PARAMETERS : STYLE_ARGUMENTS;
}

Term schema_any_arguments(Terms *terms, CallBody body) {
    return compile_root(&(Compiler){.terms = terms, .error = &(Error){{0}}}, KIND_OBJECT,
                        style_of(body));
}

Status schema_compile_arguments(Terms *terms, CallBody body, const Tool *tool, Term *term,
                                Error *error) {
    const Json *schema = tool->parameters;
    if (!json_first(schema) || terms->exhausted) {
        *term = body == BODY_XML ? TERM_EMPTY : term_text(terms, STR("{}"));
        return STATUS_OK;
    }
    Compiler compiler = {.terms = terms,
                         .root = schema,
                         .tool = tool,
                         .error = error,
                         .is_lenient = !tool->is_strict};
    const Attempt attempt = terms_begin_attempt(terms, CALLS_RESERVE);
    const Term arguments = compile_root(&compiler, KIND_OBJECT, style_of(body));
    if (compiler_end_attempt(&compiler, attempt, arguments))
        *term = arguments;
    return tool->is_strict ? compiler.status : STATUS_OK;
}
