// What the parts of the schema compiler share. The first failure is kept, and work then runs out.
#pragma once

#include "engine/grammar/characters.h"
#include "engine/types/chat.h"

enum {
    MAX_SUBSCHEMAS = 24
};

// The schemas that one value must satisfy, all at once.
typedef struct {
    const Json *schemas[MAX_SUBSCHEMAS];
    uint32_t sources[MAX_SUBSCHEMAS]; // a bit for each subschema that leads to this one
    int count;
    bool impossible; // one of them is `false`
} AllOf;

#define FOR_EACH_SUBSCHEMA(schema, all_of)                                                         \
    for (const Json *const *at = (all_of)->schemas, *(schema);                                     \
         at < (all_of)->schemas + (all_of)->count && ((schema) = *at); at++)

typedef enum {
    KIND_NULL = 1 << 0,
    KIND_BOOLEAN = 1 << 1,
    KIND_INTEGER = 1 << 2,
    KIND_FRACTION = 1 << 3,
    KIND_STRING = 1 << 4,
    KIND_ARRAY = 1 << 5,
    KIND_OBJECT = 1 << 6,
    KIND_NUMBER = KIND_INTEGER | KIND_FRACTION,
    KIND_ANY = (1 << 7) - 1,
} ValueKind;

// How a value is written. Those inside it are always JSON.
typedef enum {
    STYLE_JSON,
    STYLE_BARE,       // a string, without quotes or escapes
    STYLE_PARAMETERS, // an object, as the blocks of a call
    STYLE_ARGUMENTS,  // an object, as the JSON of a call
} Style;

// What a lenient compiler leaves out, step by step, of a parameter that is too costly.
typedef enum {
    ALL_KEYWORDS,
    WITHOUT_MIN_LENGTH,
    WITHOUT_PATTERNS, // nor formats, nor minLength
    TYPE_ALONE,
} Relaxation;

typedef struct {
    Terms *terms;
    const Json *root;
    const Tool *tool; // whose call is being compiled, or NULL
    bool is_compact;  // see AnswerForm
    Term space, comma, colon;
    Term character; // of a JSON string, in any spelling

    struct CompiledValue *values;
    size_t value_count, value_capacity;
    int depth;
    Status status;
    Error *error;
    bool names_path; // the error does

    // For a tool that is not strict: a keyword that cannot be enforced is passed over.
    bool is_lenient;
    Relaxation relaxation;
} Compiler;

// keywords.c: reading schemas

// Gives TERM_NONE.
Term compiler_fail(Compiler *compiler, Status status, const char *format, ...) PRINTF_LIKE(3, 4);

// For a keyword that is malformed or cannot be enforced. `culprit` is its value, or a part of that,
// and the error begins with the path to it. Both fail unless the compiler is lenient, so the caller
// goes on as if the keyword were absent.
void compiler_reject(Compiler *compiler, const Json *culprit, Status status, const char *format,
                     ...) PRINTF_LIKE(4, 5);
void compiler_refuse(Compiler *compiler, const Json *culprit, const char *keyword,
                     const char *reason);

// The keyword's value in the first subschema that has it, or NULL.
const Json *all_of_keyword(const AllOf *all_of, const char *keyword);

// False once there is a failure, or no fuel.
bool compiler_spend(Compiler *compiler, size_t fuel);

// Ends an attempt that has made `term`, in which all rules are defined. Fails, and is false, if the
// attempt has run out or nothing matches the term.
bool compiler_end_attempt(Compiler *compiler, Attempt attempt, Term term);

// Adds `schema`, which may be NULL, and what its $ref and allOf bring in.
void all_of_add(Compiler *compiler, AllOf *all_of, const Json *schema);

// The same for a schema that the subschema at `owner` leads to, or with -1 none. Refuses a cycle.
void all_of_add_part(Compiler *compiler, AllOf *all_of, int owner, const Json *schema);

// NULL if it is absent, or is rejected for being of another type.
const Json *keyword_of_type(Compiler *compiler, const Json *schema, const char *keyword,
                            JsonType type);

const Json *find_member(Compiler *compiler, const Json *object, Str key);

// A set of ValueKind: what the keyword "type" allows.
unsigned all_of_kinds(Compiler *compiler, const AllOf *all_of);

typedef struct {
    uint32_t least, most;
} Counts;

Counts all_of_counts(Compiler *compiler, const AllOf *all_of, const char *least, const char *most);

bool values_are_equal(Compiler *compiler, const Json *a, const Json *b);

// Whether a value is a schema's const or in its enum, where it has those.
bool schema_lists_value(Compiler *compiler, const Json *schema, const Json *value);

// Refuses `schema`'s oneOf if a value may satisfy two of its branches.
void check_exclusive(Compiler *compiler, const AllOf *all_of, const Json *schema);

// The key that tells the branches of a union apart, or NULL. It counts as required.
const Json *schema_discriminator(const Json *schema);

// schema.c: any value

// JSON. It is compiled once for these subschemas, and so may hold itself.
Term compile_value(Compiler *compiler, const AllOf *all_of);

Term compile_styled(Compiler *compiler, const AllOf *all_of, unsigned kinds, Style style);

// A string with this text.
Term compile_text(Compiler *compiler, Str text, Style style);

// The JSON of `value` if `allowed` matches it, or else TERM_NONE.
Term compile_if_allowed(Compiler *compiler, const Json *value, Term allowed);

// One kind of value each

Term compile_number(Compiler *compiler, const AllOf *all_of, bool with_fraction);
Term compile_string(Compiler *compiler, const AllOf *all_of, Style style);
Term compile_array(Compiler *compiler, const AllOf *all_of);
Term compile_object(Compiler *compiler, const AllOf *all_of, Style style);

// strings.c. Neither is pruned. A pattern that is rejected gives `fallback`.
Term compile_pattern(Compiler *compiler, const Json *source, const char *keyword, Str pattern,
                     Style style, Term fallback);
Term quote(Compiler *compiler, Term contents, Style style);

// parameters.c

// The keys that a call can spell.
Term parameter_keys(Compiler *compiler);

// A set of ValueKind: the types that the reader of calls finds for a parameter.
unsigned parameter_kinds(Compiler *compiler, Str name, Style style);

// One block of a call. `name` is the text of `key`, or empty if that has many.
Term compile_parameter(Compiler *compiler, Term key, Str name, const AllOf *all_of);
