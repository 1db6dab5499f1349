// Reads keywords, follows references, and refuses what cannot be enforced.
#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "engine/grammar/compiler.h"
#include "engine/grammar/schema.h"

enum {
    MAX_PROOF_DEPTH = 12,
    MAX_PATH_BYTES = 256, // in an error
    LOOKUPS = 16,         // about how often a schema's members are searched
};

static PRINTF_LIKE(3, 0) void fail_with(Compiler *compiler, Status status, const char *format,
                                        va_list arguments) {
    if (compiler->status != STATUS_OK)
        return;
    error_set_list(compiler->error, format, arguments);
    compiler->status = status;
}

Term compiler_fail(Compiler *compiler, Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_with(compiler, status, format, arguments);
    va_end(arguments);
    return TERM_NONE;
}

// Appends the steps from `value` down to `target`, each behind a dot; or nothing if it is not
// there.
static bool write_path(Buffer *path, const Json *value, const Json *target) {
    const size_t size = path->size;
    size_t index = 0;
    JSON_FOR_EACH (item, value == target ? NULL : value) {
        if (json_type(value) == JSON_ARRAY)
            buffer_printf(path, "[%zu]", index++);
        else
            buffer_printf(path, ".%.64s", json_key(item).data);
        if (write_path(path, item, target))
            return true;
        buffer_truncate(path, size);
    }
    return value == target;
}

void compiler_reject(Compiler *compiler, const Json *culprit, Status status, const char *format,
                     ...) {
    if (compiler->is_lenient || compiler->status != STATUS_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    fail_with(compiler, status, format, arguments);
    va_end(arguments);
    AUTO(buffer_free) Buffer path = {0};
    buffer_append(&path, compiler->tool ? STR(".parameters") : STR(""));
    if (!write_path(&path, compiler->tool ? compiler->tool->parameters : compiler->root, culprit))
        buffer_truncate(&path, 0);
    compiler->names_path = path.size > 0;
    if (path.size > MAX_PATH_BYTES)
        error_prefix(compiler->error, "...%s", path.data + path.size - MAX_PATH_BYTES);
    else if (path.size > 0)
        error_prefix(compiler->error, "%s", path.data + 1);
}

void compiler_refuse(Compiler *compiler, const Json *culprit, const char *keyword,
                     const char *reason) {
    compiler_reject(compiler, culprit, STATUS_UNSUPPORTED,
                    "the keyword \"%s\" cannot be enforced%s%s; change it or leave it out", keyword,
                    *reason ? " " : "", reason);
}

const Json *all_of_keyword(const AllOf *all_of, const char *keyword) {
    FOR_EACH_SUBSCHEMA(schema, all_of)
    if (json_get(schema, keyword))
        return json_get(schema, keyword);
    return NULL;
}

bool compiler_spend(Compiler *compiler, size_t fuel) {
    return terms_spend(compiler->terms, fuel) && compiler->status == STATUS_OK;
}

bool compiler_end_attempt(Compiler *compiler, Attempt attempt, Term term) {
    terms_seal(compiler->terms);
    if (!terms_end_attempt(compiler->terms, attempt))
        compiler_fail(compiler, STATUS_UNSUPPORTED, TOO_COMPLEX);
    else if (compiler->terms->nodes[term].barren)
        compiler_fail(compiler, STATUS_INVALID, UNSATISFIABLE);
    return compiler->status == STATUS_OK;
}

const Json *keyword_of_type(Compiler *compiler, const Json *schema, const char *keyword,
                            JsonType type) {
    const Json *value = json_get(schema, keyword);
    if (!value || json_type(value) == type)
        return value;
    compiler_reject(compiler, value, STATUS_INVALID,
                    "the keyword \"%s\" has the wrong type; give it %s", keyword,
                    type == JSON_ARRAY    ? "a list"
                    : type == JSON_OBJECT ? "an object"
                                          : "a string");
    return NULL;
}

const Json *find_member(Compiler *compiler, const Json *object, Str key) {
    const Json *member = json_type(object) == JSON_OBJECT ? json_first(object) : NULL;
    while (member && compiler_spend(compiler, 1) && !str_equal(json_key(member), key))
        member = json_next(member);
    return member;
}

static bool lists_name(Compiler *compiler, const Json *list, Str name) {
    const Json *item = json_first(list);
    while (item && compiler_spend(compiler, 1) && !str_equal(json_string(item), name))
        item = json_next(item);
    return item != NULL;
}

// References

static const Json *step_into(Compiler *compiler, const Json *container, Str key) {
    if (json_type(container) != JSON_ARRAY)
        return find_member(compiler, container, key);
    char *end;
    unsigned long index = strtoul(key.data, &end, 10);
    const Json *item = key.size > 0 && !*end ? json_first(container) : NULL;
    while (item && index-- > 0 && compiler_spend(compiler, 1))
        item = json_next(item);
    return item;
}

// Reads a step of a JSON pointer inside a URL, up to the next slash or the end.
static const char *read_step(const char *at, Buffer *key) {
    buffer_truncate(key, 0);
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '1' ? '/' : '~';
        } else if (byte == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        buffer_append_byte(key, byte);
    }
    return at;
}

// NULL if the schema has no $ref.
static const Json *follow_reference(Compiler *compiler, const Json *schema) {
    const Json *reference = keyword_of_type(compiler, schema, "$ref", JSON_STRING);
    const Str pointer = json_string(reference);
    if (!reference || !compiler_spend(compiler, pointer.size))
        return NULL;
    const bool is_local = str_is(pointer, "#") || str_starts_with(pointer, STR("#/"));
    const Json *target = is_local ? compiler->root : NULL;
    AUTO(buffer_free) Buffer key = {0};
    for (const char *at = pointer.data + 1; target && *at;) {
        at = read_step(at + 1, &key);
        target = step_into(compiler, target, buffer_str(&key));
    }
    if (!target)
        compiler_reject(
            compiler, reference, STATUS_INVALID,
            "the \"$ref\" \"%.120s\" leads to no part of the schema; use a pointer like "
            "#/$defs/Name",
            pointer.data);
    return target;
}

// AllOf

// As JSON Schema has it, a keyword that it does not define is a comment.
static void refuse_unenforceable(Compiler *compiler, const Json *schema) {
    static const char *const keywords[] = {
        "$dynamicRef",  "$recursiveRef",     "contains",
        "dependencies", "dependentRequired", "dependentSchemas",
        "if",           "unevaluatedItems",  "unevaluatedProperties"};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (json_get(schema, keywords[i]))
            compiler_refuse(compiler, json_get(schema, keywords[i]), keywords[i], "");
}

// "not" is enforced only where it forbids everything, which is how Zod writes `never`.
static bool forbids_all(Compiler *compiler, const Json *schema) {
    const Json *negated = json_get(schema, "not");
    if (!negated || json_type(negated) == JSON_BOOL)
        return json_is_true(negated);
    if (json_type(negated) == JSON_OBJECT && !json_first(negated))
        return true;
    compiler_refuse(compiler, negated, "not", "");
    return false;
}

// A schema that leads back to itself, with no value in between, means nothing.
static void link_schemas(Compiler *compiler, AllOf *all_of, int owner, int part) {
    if (owner < 0)
        return;
    const uint32_t sources = all_of->sources[owner] | 1U << owner;
    if (sources >> part & 1)
        compiler_refuse(compiler, all_of->schemas[owner], "$ref",
                        "where it leads back to its own schema for the same value");
    for (int i = 0; i < all_of->count; i++)
        if (i == part || all_of->sources[i] >> part & 1)
            all_of->sources[i] |= sources;
}

void all_of_add(Compiler *compiler, AllOf *all_of, const Json *schema) {
    all_of_add_part(compiler, all_of, -1, schema);
}

void all_of_add_part(Compiler *compiler, AllOf *all_of, int owner, const Json *schema) {
    if (!schema || !compiler_spend(compiler, LOOKUPS * (1 + json_count(schema))))
        return;
    if (json_type(schema) == JSON_BOOL) {
        all_of->impossible |= !json_is_true(schema);
        return;
    }
    if (json_type(schema) != JSON_OBJECT) {
        compiler_reject(compiler, schema, STATUS_INVALID,
                        "a schema is neither an object nor a boolean; write it like {\"type\": "
                        "\"string\"}");
        return;
    }
    for (int i = 0; i < all_of->count; i++) {
        if (all_of->schemas[i] == schema) {
            link_schemas(compiler, all_of, owner, i);
            return;
        }
    }
    if (all_of->count == MAX_SUBSCHEMAS) {
        compiler_refuse(compiler, schema, "allOf", "where it and \"$ref\" join so many schemas");
        return;
    }
    const int own = all_of->count++;
    all_of->schemas[own] = schema;
    link_schemas(compiler, all_of, owner, own);
    refuse_unenforceable(compiler, schema);
    all_of->impossible |= forbids_all(compiler, schema);
    all_of_add_part(compiler, all_of, own, follow_reference(compiler, schema));
    JSON_FOR_EACH (part, keyword_of_type(compiler, schema, "allOf", JSON_ARRAY))
        all_of_add_part(compiler, all_of, own, part);
}

// Tools that are made from Python's annotations carry its names.
static unsigned kinds_named(Compiler *compiler, const Json *name) {
    static const char *const names[][2] = {
        {"null", "null"},  {"boolean", "bool"}, {"integer", "int"}, {"number", "float"},
        {"string", "str"}, {"array", "list"},   {"object", "dict"}};
    const Str text = json_string(name);
    for (size_t i = 0; i < COUNT_OF(names) && compiler_spend(compiler, 1); i++)
        if (str_is(text, names[i][0]) || (compiler->tool && str_is(text, names[i][1])))
            return 1U << i == KIND_FRACTION ? KIND_NUMBER : 1U << i;
    compiler_reject(compiler, name, STATUS_INVALID,
                    "the \"type\" \"%.40s\" is unknown; use object, array, string, number, "
                    "integer, boolean or null",
                    text.data);
    return KIND_ANY;
}

static unsigned schema_kinds(Compiler *compiler, const Json *schema) {
    const Json *type = json_get(schema, "type");
    unsigned kinds = json_is_true(json_get(schema, "nullable")) ? KIND_NULL : 0; // OpenAPI's
    if (json_type(type) != JSON_ARRAY)
        return type ? kinds | kinds_named(compiler, type) : KIND_ANY;
    JSON_FOR_EACH (name, type)
        kinds |= kinds_named(compiler, name);
    return kinds;
}

unsigned all_of_kinds(Compiler *compiler, const AllOf *all_of) {
    unsigned kinds = KIND_ANY;
    FOR_EACH_SUBSCHEMA(schema, all_of)
    kinds &= schema_kinds(compiler, schema);
    return kinds;
}

static uint32_t read_count(Compiler *compiler, const Json *schema, const char *keyword,
                           uint32_t fallback) {
    const Json *value = json_get(schema, keyword);
    double count;
    if (json_to_double(value, &count) && count >= 0 && count == floor(count))
        return (uint32_t)fmin(count, UNBOUNDED);
    if (value)
        compiler_reject(compiler, value, STATUS_INVALID,
                        "the keyword \"%s\" is no count; give it a whole number from 0", keyword);
    return fallback;
}

Counts all_of_counts(Compiler *compiler, const AllOf *all_of, const char *least, const char *most) {
    Counts all = {0, UNBOUNDED};
    FOR_EACH_SUBSCHEMA(schema, all_of) {
        const Counts own = {read_count(compiler, schema, least, 0),
                            read_count(compiler, schema, most, UNBOUNDED)};
        all = (Counts){MAX(all.least, own.least), MIN(all.most, own.most)};
    }
    return all;
}

// Listed values

bool values_are_equal(Compiler *compiler, const Json *a, const Json *b) {
    double x, y;
    if (!compiler_spend(compiler, 1 + json_string(a).size / 64))
        return false;
    if (json_to_double(a, &x) && json_to_double(b, &y))
        return x == y && (fabs(x) < 0x1p53 || json_type(a) != json_type(b) ||
                          str_equal(json_number_text(a), json_number_text(b)));
    if (json_type(a) != json_type(b) || json_count(a) != json_count(b))
        return false;
    const Json *next = json_first(b);
    JSON_FOR_EACH (item, a) {
        const Json *other =
            json_type(a) == JSON_OBJECT ? find_member(compiler, b, json_key(item)) : next;
        if (!other || !values_are_equal(compiler, item, other))
            return false;
        next = json_next(next);
    }
    return json_is_true(a) == json_is_true(b) && str_equal(json_string(a), json_string(b));
}

bool schema_lists_value(Compiler *compiler, const Json *schema, const Json *value) {
    const Json *constant = json_member(schema, "const");
    const Json *list = keyword_of_type(compiler, schema, "enum", JSON_ARRAY);
    if (constant && !values_are_equal(compiler, constant, value))
        return false;
    const Json *item = json_first(list);
    while (item && compiler_spend(compiler, 0) && !values_are_equal(compiler, item, value))
        item = json_next(item);
    return !list || item;
}

// oneOf is compiled as anyOf, which is the same only if its branches exclude one another.

const Json *schema_discriminator(const Json *schema) {
    return json_get(json_get(schema, "discriminator"), "propertyName");
}

// What is known of the value that two schemas are tried on.
typedef struct {
    unsigned kinds;
    const Json *parent; // the schema with the oneOf, or NULL
    int depth;
} KnownValue;

static bool are_exclusive(Compiler *compiler, const Json *a, const Json *b, KnownValue known);

static bool values_differ(Compiler *compiler, const Json *a, const Json *b) {
    const Json *constant = json_member(a, "const"), *list = json_get(a, "enum");
    if (constant)
        return !schema_lists_value(compiler, b, constant);
    JSON_FOR_EACH (value, list)
        if (schema_lists_value(compiler, b, value))
            return false;
    return list != NULL;
}

static bool a_key_differs(Compiler *compiler, const Json *a, const Json *b, KnownValue known) {
    const Json *discriminator = schema_discriminator(known.parent);
    JSON_FOR_EACH (property, keyword_of_type(compiler, a, "properties", JSON_OBJECT)) {
        const Str key = json_key(property);
        const Json *other = find_member(compiler, json_get(b, "properties"), key);
        const bool is_there = lists_name(compiler, json_get(a, "required"), key) ||
                              lists_name(compiler, json_get(known.parent, "required"), key) ||
                              (discriminator && str_equal(json_string(discriminator), key));
        const Json *extras = json_get(b, "additionalProperties");
        const bool is_barred = !other && json_is_false(extras) && !json_get(b, "patternProperties");
        if (is_there && (is_barred || are_exclusive(compiler, property, other,
                                                    (KnownValue){KIND_ANY, NULL, known.depth})))
            return true;
    }
    return false;
}

static bool all_exclude(Compiler *compiler, const Json *branches, const Json *b, KnownValue known) {
    JSON_FOR_EACH (branch, branches)
        if (!are_exclusive(compiler, branch, b, known))
            return false;
    return branches != NULL;
}

// Tries what `a` is made of against the whole of `b`.
static bool parts_exclude(Compiler *compiler, const Json *a, const Json *b, KnownValue known) {
    JSON_FOR_EACH (part, json_get(a, "allOf"))
        if (are_exclusive(compiler, part, b, known))
            return true;
    return are_exclusive(compiler, follow_reference(compiler, a), b, known) ||
           all_exclude(compiler, json_get(a, "anyOf"), b, known) ||
           all_exclude(compiler, json_get(a, "oneOf"), b, known);
}

// False if that cannot be shown.
static bool are_exclusive(Compiler *compiler, const Json *a, const Json *b, KnownValue known) {
    if (!a || !b || known.depth++ == MAX_PROOF_DEPTH ||
        !compiler_spend(compiler, 4 * (1 + json_count(a) + json_count(b))))
        return false;
    known.kinds &= schema_kinds(compiler, a) & schema_kinds(compiler, b);
    if (known.kinds == 0 || values_differ(compiler, a, b) || values_differ(compiler, b, a))
        return true;
    if (known.kinds == KIND_OBJECT &&
        (a_key_differs(compiler, a, b, known) || a_key_differs(compiler, b, a, known)))
        return true;
    return parts_exclude(compiler, a, b, known) || parts_exclude(compiler, b, a, known);
}

void check_exclusive(Compiler *compiler, const AllOf *all_of, const Json *schema) {
    const KnownValue known = {all_of_kinds(compiler, all_of), schema, 0};
    JSON_FOR_EACH (a, json_get(schema, "oneOf")) {
        for (const Json *b = json_next(a); b; b = json_next(b)) {
            if (are_exclusive(compiler, a, b, known))
                continue;
            if (!compiler->terms->exhausted)
                compiler_refuse(compiler, json_get(schema, "oneOf"), "oneOf",
                                "where branches may overlap, as anyOf's may");
            return;
        }
    }
}
