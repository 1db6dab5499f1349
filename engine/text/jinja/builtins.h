// Filters, tests, methods and global functions. Each kind is a table of one type of entry.
#pragma once

#include "engine/text/jinja/value.h"

enum {
    MAX_PARAMETERS = 4
};

// As a call spells them.
typedef struct {
    List positional;
    Dict keywords;
} Arguments;

typedef struct {
    Run *run;
    Value self;                // what is filtered or tested, or the owner of a method
    Value arg[MAX_PARAMETERS]; // in the order of the parameters; VALUE_ABSENT where not given
    const Arguments *all;
    int variant;
} Call;

// The only parameter of a builtin that takes any arguments, and reads them from `all`.
#define VARIADIC "*"

struct Builtin {
    const char *name; // NULL ends a table
    Value (*function)(const Call *call);
    const char *parameters[MAX_PARAMETERS];
    int required; // how many parameters must be given
    int variant;  // tells apart the names that share a function
};

extern const Builtin jinja_filters[], jinja_tests[], jinja_globals[];

// These give NULL for a name that is not implemented.
const Builtin *builtin_find(const Builtin *table, Str name);
const Builtin *builtin_find_method(ValueKind kind, Str name);

// As builtin_find, but refuses such a name. `noun` is "filter" or "test".
const Builtin *builtin_require(Run *run, const Builtin *table, const char *noun, Str name);

Value builtin_call(Run *run, const Builtin *builtin, Value self, const Arguments *arguments);

// Methods of strings that are also filters. They take str() of `self`.
Value method_strip(const Call *call);       // the variant is a Side
Value method_change_case(const Call *call); // the variant is a Case
Value method_replace(const Call *call);

// Of any values, each through str().
Text strings_join(Run *run, List items, Text separator);
List strings_split_lines(Run *run, Text text, bool keep_ends);

// sequence_filters.c

enum {
    SELECT_REJECTS = 1,
    SELECT_BY_ATTRIBUTE = 2,
};

Value filter_select(const Call *call); // the variant is a set of SELECT_ flags
Value filter_map(const Call *call);
Value filter_join(const Call *call);
Value filter_sum(const Call *call);
Value filter_sort(const Call *call);
Value filter_dictsort(const Call *call);
Value filter_unique(const Call *call);
Value filter_extreme(const Call *call); // the variant is true for max, false for min
