// Compiles a JSON schema. Every text of the term is valid; of the ways to write a valid value, the
// term has the usual ones, with keys in the schema's order. A keyword that cannot be enforced is
// STATUS_UNSUPPORTED, and the error names it.
#pragma once

#include "engine/base/json.h"
#include "engine/grammar/terms.h"
#include "engine/text/reply/tool_syntax.h"

#define TOO_COMPLEX "the schema or pattern is too complex to enforce; send a simpler one"
#define UNSATISFIABLE                                                                              \
    "nothing that the model can write satisfies the schema or pattern; look for keywords that "    \
    "contradict one another, or a reference that never ends"

// JSON text. With a NULL `schema`, any object.
Status schema_compile(Terms *terms, const Json *schema, bool is_compact, Term *term, Error *error);

// The white space that may stand between the parts of JSON text.
Term schema_space(Terms *terms);

// A call's arguments, with any names and values.
Term schema_any_arguments(Terms *terms, CallBody body);

// Those of a call to `tool`. Only a strict one can fail. Any other is held
// to the keywords that can be enforced, and if no call can be written at all, `*term` stays as it
// was.
Status schema_compile_arguments(Terms *terms, CallBody body, const Tool *tool, Term *term,
                                Error *error);
