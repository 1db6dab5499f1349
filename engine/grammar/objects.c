// Objects. The declared keys come first, and then any others that the schema asks for.
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/grammar/compiler.h"

enum {
    MAX_PATTERNS = 8,
    MAX_IN_ANY_ORDER = 64,
};

typedef struct {
    Str name;
    bool required;
    Term term; // the key and its value
} Member;

typedef struct {
    Compiler *compiler;
    const AllOf *all_of;
    Style style, key_style;
    Member *members;
    size_t count, capacity;
    struct {
        const Json *owner, *schema;
        Term keys;
    } patterns[MAX_PATTERNS];
    int pattern_count;
    Term keys;    // that propertyNames allows
    bool is_open; // to keys that are neither declared nor match a pattern
} Object;

static Member *declare(Object *object, Str name) {
    for (size_t i = 0; i < object->count && compiler_spend(object->compiler, 1); i++)
        if (str_equal(object->members[i].name, name))
            return &object->members[i];
    object->members =
        mem_grow(object->members, &object->capacity, object->count + 1, sizeof(Member));
    object->members[object->count] = (Member){.name = name};
    return &object->members[object->count++];
}

static void read_key_rules(Object *object, const Json *schema) {
    Compiler *compiler = object->compiler;
    JSON_FOR_EACH (rule, keyword_of_type(compiler, schema, "patternProperties", JSON_OBJECT)) {
        if (object->pattern_count == MAX_PATTERNS) {
            compiler_refuse(compiler, rule, "patternProperties", "with more than 8 patterns");
            return;
        }
        const Term text = compile_pattern(compiler, rule, "patternProperties", json_key(rule),
                                          object->key_style, TERM_NONE);
        object->patterns[object->pattern_count].owner = schema;
        object->patterns[object->pattern_count].schema = rule;
        object->patterns[object->pattern_count++].keys = quote(compiler, text, object->key_style);
    }
    AllOf names = {0};
    all_of_add(compiler, &names, json_get(schema, "propertyNames"));
    if (names.count > 0 || names.impossible)
        object->keys = term_and(compiler->terms, object->keys,
                                compile_styled(compiler, &names, KIND_STRING, object->key_style));
}

// A schema that lists keys, and says nothing of others, is taken to want no others.
static void read_object(Object *object) {
    Compiler *compiler = object->compiler;
    bool lists_keys = false;
    FOR_EACH_SUBSCHEMA(schema, object->all_of) {
        const Json *properties = keyword_of_type(compiler, schema, "properties", JSON_OBJECT);
        JSON_FOR_EACH (property, properties)
            declare(object, json_key(property));
        lists_keys |= properties != NULL;
        object->is_open |= json_get(schema, "additionalProperties") != NULL;
        read_key_rules(object, schema);
    }
    object->is_open |= !lists_keys && object->pattern_count == 0;
    FOR_EACH_SUBSCHEMA(schema, object->all_of) {
        JSON_FOR_EACH (name, keyword_of_type(compiler, schema, "required", JSON_ARRAY))
            declare(object, json_string(name))->required = true;
        if (schema_discriminator(schema))
            declare(object, json_string(schema_discriminator(schema)))->required = true;
    }
}

// For the declared key `*name`, or with NULL for others. It matches the set of `patterns`.
static AllOf value_schemas(const Object *object, const Str *name, unsigned patterns) {
    Compiler *compiler = object->compiler;
    AllOf all_of = {0};
    FOR_EACH_SUBSCHEMA(schema, object->all_of) {
        const Json *own =
            name ? find_member(compiler, json_get(schema, "properties"), *name) : NULL;
        all_of_add(compiler, &all_of, own);
        bool is_additional = !own;
        for (int i = 0; i < object->pattern_count; i++) {
            if (object->patterns[i].owner == schema && patterns >> i & 1) {
                all_of_add(compiler, &all_of, object->patterns[i].schema);
                is_additional = false;
            }
        }
        if (is_additional)
            all_of_add(compiler, &all_of, json_get(schema, "additionalProperties"));
    }
    return all_of;
}

// With NULL `all_of`, the member is a call's parameter that keeps only its type.
static Term compile_member(const Object *object, Term key, Str name, const AllOf *all_of) {
    Compiler *compiler = object->compiler;
    Terms *terms = compiler->terms;
    key = term_prune(terms, term_and(terms, key, object->keys));
    if (object->style == STYLE_PARAMETERS)
        return compile_parameter(compiler, key, name, all_of ? all_of : &(AllOf){0});
    const Term value =
        all_of ? compile_value(compiler, all_of)
               : compile_styled(compiler, &(AllOf){0},
                                parameter_kinds(compiler, name, object->style), STYLE_JSON);
    return SEQUENCE(terms, key, compiler->colon, value);
}

// A call's parameter is tried on its own, so that a failure can name it, or can be made good with
// fewer keywords. Then each try may take only a share of the fuel that is left, so that many costly
// parameters take little more than a few.
static Term try_parameter(const Object *object, Term key, Str name, unsigned patterns) {
    Compiler *compiler = object->compiler;
    Terms *terms = compiler->terms;
    const size_t value_count = compiler->value_count;
    for (compiler->relaxation = ALL_KEYWORDS; compiler->relaxation < TYPE_ALONE;
         compiler->relaxation++) {
        if (!compiler_spend(compiler, 0))
            return TERM_NONE;
        const Attempt attempt =
            terms_begin_attempt(terms, compiler->is_lenient ? terms->fuel / 8 * 7 : 0);
        const AllOf all_of = value_schemas(object, &name, patterns);
        const Term term = compile_member(object, key, name, &all_of);
        // It is no mistake if nothing satisfies `false`, or one branch of a union of calls.
        const bool may_be_barren = all_of.impossible || compiler->depth > 1;
        const bool succeeds =
            compiler_end_attempt(compiler, attempt, may_be_barren ? TERM_EMPTY : term);
        if (!succeeds || compiler->relaxation != ALL_KEYWORDS)
            compiler->value_count = value_count; // so that no other parameter reuses these
        if (succeeds)
            return term;
        if (!compiler->is_lenient) {
            if (!compiler->names_path)
                error_prefix(compiler->error, "the parameter \"%.80s\"", name.data);
            return TERM_NONE;
        }
        compiler->status = STATUS_OK;
    }
    return compile_member(object, key, name, NULL);
}

static Term compile_declared(const Object *object, Str name) {
    Terms *terms = object->compiler->terms;
    const Term key = compile_text(object->compiler, name, object->key_style);
    unsigned patterns = 0;
    for (int i = 0; i < object->pattern_count; i++)
        patterns |= (unsigned)term_can_match(terms, term_and(terms, key, object->patterns[i].keys))
                    << i;
    if (object->style != STYLE_JSON) {
        const Term parameter = try_parameter(object, key, name, patterns);
        object->compiler->relaxation = ALL_KEYWORDS;
        return parameter;
    }
    const AllOf all_of = value_schemas(object, &name, patterns);
    return compile_member(object, key, name, &all_of);
}

// A member whose key is not declared, and matches only the pattern `chosen`, or with -1 none.
static Term compile_other(const Object *object, int chosen) {
    Compiler *compiler = object->compiler;
    Terms *terms = compiler->terms;
    const AllOf all_of = value_schemas(object, NULL, chosen < 0 ? 0 : 1U << chosen);
    // In a union of calls, the reader may take this key's type from another branch.
    const bool may_be_misread = object->style == STYLE_PARAMETERS && compiler->depth > 1;
    if (all_of.impossible || (may_be_misread && all_of.count > 0))
        return TERM_NONE;
    const size_t height = terms->height;
    for (size_t i = 0; i < object->count; i++)
        terms_push(terms, compile_text(compiler, object->members[i].name, object->key_style));
    for (int i = 0; i < object->pattern_count; i++)
        terms_push(terms, i == chosen ? TERM_NONE : object->patterns[i].keys);
    const Term taken = terms_pop_choices(terms, height);

    // A key that must differ from others may have only one spelling.
    Term keys = chosen >= 0 ? object->patterns[chosen].keys : TERM_ALL;
    if (chosen < 0 && object->key_style == STYLE_JSON) {
        const Term character =
            taken == TERM_NONE ? compiler->character : term_any_character(terms, SPELL_JSON);
        keys = quote(compiler, term_repeat(terms, character, 0, UNBOUNDED), STYLE_JSON);
    }
    return compile_member(object, term_and(terms, keys, term_not(terms, taken)), STR(""), &all_of);
}

static Term enclose(const Compiler *compiler, Term members, bool may_be_empty) {
    Terms *terms = compiler->terms;
    const Term inside = term_then(terms, members, compiler->space);
    return SEQUENCE(terms, term_text(terms, STR("{")), compiler->space,
                    may_be_empty ? term_optional(terms, inside) : inside,
                    term_text(terms, STR("}")));
}

// `others` is how many undeclared members there may be.
static Term arrange_json(const Object *object, Term other, uint32_t others, bool may_be_empty) {
    const Compiler *compiler = object->compiler;
    Terms *terms = compiler->terms;
    // The members from one on: `later` where a comma must come first, and `first` where not.
    const Term next = term_then(terms, compiler->comma, other);
    Term later = term_repeat(terms, next, 0, others), first = TERM_NONE;
    if (others > 0)
        first =
            term_then(terms, other, term_repeat(terms, next, 0, others - (others != UNBOUNDED)));
    for (size_t i = object->count; i-- > 0;) {
        const Member *member = &object->members[i];
        const Term item = term_then(terms, compiler->comma, member->term);
        first = term_or(terms, term_then(terms, member->term, later),
                        member->required ? TERM_NONE : first);
        later = term_then(terms, member->required ? item : term_optional(terms, item), later);
    }
    return enclose(compiler, first, may_be_empty);
}

// Models write a call's parameters in any order. Each comes after `lead`.
static Term shuffle(const Object *object, Term lead, Term other, uint32_t others) {
    Terms *terms = object->compiler->terms;
    Term all = TERM_EMPTY;
    for (size_t i = object->count; i-- > 0;) {
        const Member *member = &object->members[i];
        const Term item = term_then(terms, lead, member->term);
        all = (object->count <= MAX_IN_ANY_ORDER ? term_any_order : term_then)(
            terms, member->required ? item : term_optional(terms, item), all);
    }
    return term_then(terms, all, term_repeat(terms, term_then(terms, lead, other), 0, others));
}

static Term arrange_parameters(const Object *object, Term other, uint32_t others,
                               bool may_be_empty) {
    Terms *terms = object->compiler->terms;
    const Term all = shuffle(object, TERM_EMPTY, other, others);
    return may_be_empty ? all : term_and(terms, all, term_not(terms, TERM_EMPTY));
}

// Every member gets a comma, and the derivative takes off the first, with its one space.
static Term arrange_arguments(const Object *object, Term other, uint32_t others,
                              bool may_be_empty) {
    const Compiler *compiler = object->compiler;
    const Term all = shuffle(object, compiler->comma, other, others);
    return enclose(compiler, term_after(compiler->terms, all, STR(", ")), may_be_empty);
}

Term compile_object(Compiler *compiler, const AllOf *all_of, Style style) {
    Terms *terms = compiler->terms;
    Object object = {
        .compiler = compiler,
        .all_of = all_of,
        .style = style,
        .key_style = style == STYLE_PARAMETERS ? STYLE_BARE : STYLE_JSON,
        .keys = style == STYLE_PARAMETERS ? parameter_keys(compiler) : TERM_ALL,
    };
    read_object(&object);
    uint32_t required = 0;
    for (size_t i = 0; i < object.count && compiler_spend(compiler, 1); i++) {
        object.members[i].term = compile_declared(&object, object.members[i].name);
        required += object.members[i].required;
    }
    Term other = TERM_NONE;
    for (int i = object.is_open ? -1 : 0; i < object.pattern_count; i++)
        other = term_or(terms, other, compile_other(&object, i));

    // An undeclared key may come twice, so those cannot be counted on.
    const Counts size = all_of_counts(compiler, all_of, "minProperties", "maxProperties");
    if (size.least > MAX(required, 1))
        compiler_refuse(compiler, all_of_keyword(all_of, "minProperties"), "minProperties",
                        "above 1 and the number of required keys");
    if (size.most < object.count)
        compiler_refuse(compiler, all_of_keyword(all_of, "maxProperties"), "maxProperties",
                        "below the number of declared keys");
    const uint32_t others =
        size.most == UNBOUNDED ? UNBOUNDED : size.most - MIN(size.most, object.count);
    const Term term = (style == STYLE_JSON        ? arrange_json
                       : style == STYLE_ARGUMENTS ? arrange_arguments
                                                  : arrange_parameters)(
        &object, other, others, required == 0 && size.least == 0);
    free(object.members);
    return term;
}
