// Turns the text of an argument into JSON of a type that its parameter allows.
#pragma once

#include "engine/text/reply/schema.h"

// Whether every text that begins with `start` becomes a string, which can then be sent as it comes.
bool argument_is_string(Parameter parameter, Str start);

// Text that fits no allowed type becomes a string. Writes nothing if the argument is to be left
// out, as an empty one is that is neither required nor a string.
void argument_write(Buffer *json, Parameter parameter, Str text);
