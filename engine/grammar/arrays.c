// Arrays and tuples.
#include "engine/grammar/compiler.h"

enum {
    MAX_UNIQUE_VALUES = 64
};

// Before draft 2020, a tuple is a list under "items".
static const Json *tuple_of(Compiler *compiler, const Json *schema) {
    const Json *items = json_get(schema, "items");
    return json_type(items) == JSON_ARRAY
               ? items
               : keyword_of_type(compiler, schema, "prefixItems", JSON_ARRAY);
}

static AllOf item_schemas(Compiler *compiler, const AllOf *array, size_t index) {
    AllOf all_of = {0};
    FOR_EACH_SUBSCHEMA(schema, array) {
        const Json *item = json_first(tuple_of(compiler, schema)),
                   *rest = json_get(schema, "items");
        for (size_t i = 0; item && i < index && compiler_spend(compiler, 1); i++)
            item = json_next(item);
        if (json_type(rest) == JSON_ARRAY)
            rest = json_get(schema, "additionalItems");
        all_of_add(compiler, &all_of, item ? item : rest);
    }
    return all_of;
}

static Term compile_item(Compiler *compiler, const AllOf *array, size_t index) {
    const AllOf all_of = item_schemas(compiler, array, index);
    return compile_value(compiler, &all_of);
}

// An enum of these subschemas that is short, and has no arrays or objects. NULL if there is none.
static const Json *find_short_enum(const AllOf *all_of) {
    FOR_EACH_SUBSCHEMA(schema, all_of) {
        const Json *list = json_get(schema, "enum");
        bool fits = json_type(list) == JSON_ARRAY && json_count(list) <= MAX_UNIQUE_VALUES;
        for (const Json *value = json_first(list); value && fits; value = json_next(value))
            fits = json_type(value) != JSON_ARRAY && json_type(value) != JSON_OBJECT;
        if (fits)
            return list;
    }
    return NULL;
}

// One or more of the listed values, none of them twice. Each gets a comma, and the derivative takes
// off the first.
static Term compile_unique_items(Compiler *compiler, const AllOf *item, const Json *list,
                                 Counts size) {
    Terms *terms = compiler->terms;
    const Term allowed =
        compile_styled(compiler, item, KIND_ANY & ~(KIND_ARRAY | KIND_OBJECT), STYLE_JSON);
    Term each_once = TERM_EMPTY;
    uint32_t count = 0;
    JSON_FOR_EACH (value, list) {
        const Json *twin = json_next(value);
        while (twin && !values_are_equal(compiler, value, twin))
            twin = json_next(twin);
        const Term text = twin ? TERM_NONE : compile_if_allowed(compiler, value, allowed);
        if (text == TERM_NONE)
            continue;
        each_once = term_any_order(
            terms, term_optional(terms, term_then(terms, compiler->comma, text)), each_once);
        count++;
    }
    if (size.least > count)
        return TERM_NONE;
    // Both sides spell the same values, and there are enough of them, so there is no dead end.
    const Term counted =
        term_repeat(terms, term_then(terms, compiler->comma, allowed), size.least, size.most);
    return term_after(terms, term_and(terms, each_once, counted), STR(", "));
}

// One or more. The first `own` are compiled one by one.
static Term compile_items(Compiler *compiler, const AllOf *all_of, size_t own, Counts size) {
    Terms *terms = compiler->terms;
    if (size.most == 0)
        return TERM_NONE;
    own = MIN(own, size.most);
    Term rest = TERM_EMPTY;
    if (size.most > own)
        rest = term_repeat(
            terms, term_then(terms, compiler->comma, compile_item(compiler, all_of, own)),
            MAX(size.least, own) - own, size.most == UNBOUNDED ? UNBOUNDED : size.most - own);
    for (size_t i = own; i-- > 1;) {
        rest = SEQUENCE(terms, compiler->comma, compile_item(compiler, all_of, i), rest);
        rest = i < size.least ? rest : term_optional(terms, rest);
    }
    return term_then(terms, compile_item(compiler, all_of, 0), rest);
}

Term compile_array(Compiler *compiler, const AllOf *all_of) {
    Terms *terms = compiler->terms;
    const Counts size = all_of_counts(compiler, all_of, "minItems", "maxItems");
    size_t tuple_size = 0;
    bool is_set = false;
    FOR_EACH_SUBSCHEMA(schema, all_of) {
        const size_t count = json_count(tuple_of(compiler, schema));
        tuple_size = MAX(tuple_size, count);
        is_set |= json_is_true(json_get(schema, "uniqueItems")) && size.most > 1;
    }
    if (size.least > size.most)
        return TERM_NONE;
    const AllOf item = is_set && tuple_size == 0 ? item_schemas(compiler, all_of, 0) : (AllOf){0};
    const Json *list = find_short_enum(&item);
    if (is_set && !list)
        compiler_refuse(compiler, all_of_keyword(all_of, "uniqueItems"), "uniqueItems",
                        "unless the items have an enum of up to 64 values");
    const Term items = term_then(terms,
                                 list ? compile_unique_items(compiler, &item, list, size)
                                      : compile_items(compiler, all_of, MAX(tuple_size, 1), size),
                                 compiler->space);
    return SEQUENCE(terms, term_text(terms, STR("[")), compiler->space,
                    size.least == 0 ? term_optional(terms, items) : items,
                    term_text(terms, STR("]")));
}
