// Compiles a JSON schema. Every text of the term is valid; of the ways to write a valid value, the
// term has the usual ones, with keys in the schema's order. A keyword that cannot be enforced is
// STATUS_UNSUPPORTED, and the error names it.
#pragma once

#include "engine/base/json.h"
#include "engine/grammar/terms.h"

// JSON text. With a NULL `schema`, any object.
Status schema_compile(Terms *terms, const Json *schema, Term *term, Error *error);

// The parameter blocks of a call to `function`, which is a tool's. With NULL, any blocks.
Status schema_compile_arguments(Terms *terms, const Json *function, Term *term, Error *error);
