// A Jinja interpreter for chat templates, set up as transformers sets up Python's jinja2. Its
// functions are called under run_protected.
#pragma once

#include "engine/text/jinja/value.h"

typedef struct Statement Statement;

// Variables, and the scope to look in for any others. `set` changes only the innermost scope.
typedef struct Scope {
    Dict variables;
    const struct Scope *outer;
    bool is_top; // the template's own, outside every loop and macro
} Scope;

// The tree lives in the run's arena and never changes, so other runs may render it at once.
const Statement *jinja_parse(Run *run, Str source);

// Whether any tag has this name in it.
bool jinja_has_name(Run *run, Str source, const char *name);

Text jinja_render(Run *run, const Statement *program, const Scope *inputs);
