#include "engine/text/reply/schema.h"

#include "engine/base/sizes.h"

enum {
    MAX_DEPTH = 16,
    MAX_MEMBERS = 1 << 16, // looked at for one parameter: references can make a schema endless
};

typedef struct {
    const Json *root;
    size_t members;
    Str name;
    Parameter found;
} Search;

ValueType schema_type_of(const Json *value) {
    static const ValueType types[] = {
        [JSON_NULL] = TYPE_NULL,     [JSON_BOOL] = TYPE_BOOLEAN,  [JSON_INTEGER] = TYPE_NUMBER,
        [JSON_FLOAT] = TYPE_NUMBER,  [JSON_STRING] = TYPE_STRING, [JSON_ARRAY] = TYPE_ARRAY,
        [JSON_OBJECT] = TYPE_OBJECT,
    };
    return types[json_type(value)];
}

// Python's names are here because tools made from its annotations carry them.
static unsigned type_named(Str name) {
    static const struct {
        const char *name;
        ValueType type;
    } names[] = {
        {"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_NUMBER},
        {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
        {"object", TYPE_OBJECT}, {"bool", TYPE_BOOLEAN},    {"int", TYPE_NUMBER},
        {"float", TYPE_NUMBER},  {"str", TYPE_STRING},      {"list", TYPE_ARRAY},
        {"dict", TYPE_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (str_is(name, names[i].name))
            return names[i].type;
    return 0;
}

// `container`, or NULL once the search has used up its time.
static const Json *visit(Search *search, const Json *container) {
    if (search->members <= MAX_MEMBERS)
        search->members += 1 + json_count(container);
    return search->members <= MAX_MEMBERS ? container : NULL;
}

static const Json *find_member(Search *search, const Json *object, Str key) {
    JSON_FOR_EACH (member, visit(search, object))
        if (str_equal(json_key(member), key))
            return member;
    return NULL;
}

// Follows a JSON pointer such as "#/$defs/Name", whose "~1" is a slash and whose "~0" is a tilde.
static const Json *follow_reference(Search *search, const Json *schema) {
    const Str pointer = json_string(json_get(schema, "$ref"));
    if (!str_starts_with(pointer, STR("#/")))
        return str_is(pointer, "#") ? search->root : NULL;
    search->members += pointer.size;
    const Json *target = search->root;
    AUTO(buffer_free) Buffer key = {0};
    for (size_t at = 2; at <= pointer.size && target; at++) {
        if (at == pointer.size || pointer.data[at] == '/') {
            target = find_member(search, target, buffer_str(&key));
            buffer_truncate(&key, 0);
        } else if (pointer.data[at] == '~' && at + 1 < pointer.size) {
            buffer_append_byte(&key, pointer.data[++at] == '1' ? '/' : '~');
        } else {
            buffer_append_byte(&key, pointer.data[at]);
        }
    }
    return target;
}

// For sets of types in which 0 means that nothing is known.
static unsigned both(unsigned a, unsigned b) {
    return a & b ? a & b : a | b;
}

static unsigned stated_types(Search *search, const Json *schema) {
    const Json *type = json_get(schema, "type"), *constant = json_member(schema, "const");
    unsigned named = type_named(json_string(type));
    JSON_FOR_EACH (name, visit(search, type))
        named |= type_named(json_string(name));
    unsigned listed = constant ? schema_type_of(constant) : 0;
    JSON_FOR_EACH (value, visit(search, json_get(schema, "enum")))
        listed |= schema_type_of(value);
    return both(named, listed);
}

static unsigned allowed_types(Search *search, const Json *schema, int depth) {
    if (!schema || depth > MAX_DEPTH || !visit(search, schema))
        return 0;
    unsigned types = stated_types(search, schema), any = 0;
    types = both(types, allowed_types(search, follow_reference(search, schema), depth + 1));
    JSON_FOR_EACH (part, json_get(schema, "allOf"))
        types = both(types, allowed_types(search, part, depth + 1));
    bool has_untyped = false;
    for (int i = 0; i < 2; i++) {
        JSON_FOR_EACH (part, json_get(schema, i ? "oneOf" : "anyOf")) {
            const unsigned own = allowed_types(search, part, depth + 1);
            any |= own;
            has_untyped |= !own;
        }
    }
    const unsigned implied = json_get(schema, "properties") ? TYPE_OBJECT
                             : json_get(schema, "items")    ? TYPE_ARRAY
                                                            : 0;
    if (any && has_untyped) // that branch allows what the schema would without the union
        any |= types ? types : implied ? implied : TYPE_STRING;
    types = both(types, any);
    types = types ? types : implied;
    return types && json_is_true(json_get(schema, "nullable")) ? types | TYPE_NULL : types;
}

static void find_property(Search *search, const Json *schema, int depth) {
    static const char *const combiners[] = {"allOf", "anyOf", "oneOf"};
    if (!schema || depth > MAX_DEPTH || !visit(search, schema))
        return;
    const Json *property = find_member(search, json_get(schema, "properties"), search->name);
    search->found.declared |= property != NULL;
    search->found.types |= allowed_types(search, property, 0);
    JSON_FOR_EACH (name, visit(search, json_get(schema, "required")))
        search->found.required |= str_equal(json_string(name), search->name);

    find_property(search, follow_reference(search, schema), depth + 1);
    for (size_t i = 0; i < COUNT_OF(combiners); i++)
        JSON_FOR_EACH (part, json_get(schema, combiners[i]))
            find_property(search, part, depth + 1);
}

Parameter schema_find_parameter(const Tool *tool, Str name) {
    Search search = {.root = tool ? tool->parameters : NULL, .name = name};
    find_property(&search, search.root, 0);
    Parameter found = search.found;
    if (!found.declared)
        found.types = allowed_types(&search, json_get(search.root, "additionalProperties"), 0);
    found.typed = found.types != 0;
    if (!found.typed)
        found.types = TYPE_STRING;
    return found;
}
