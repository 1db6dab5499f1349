// What a tool's JSON schema says about a parameter. Values are written without quotes, so only the
// schema tells 7 from "7".
#pragma once

#include "engine/types/chat.h"

typedef enum {
    TYPE_NULL = 1 << 0,
    TYPE_BOOLEAN = 1 << 1,
    TYPE_NUMBER = 1 << 2, // integers too
    TYPE_STRING = 1 << 3,
    TYPE_ARRAY = 1 << 4,
    TYPE_OBJECT = 1 << 5,
} ValueType;

typedef struct {
    unsigned types; // a set of ValueType; a string, if the schema does not say
    bool declared, required;
    bool typed; // the schema does say
} Parameter;

ValueType schema_type_of(const Json *value);

// Follows anyOf, oneOf, allOf and local $ref, for a bounded time. `tool` may be NULL.
Parameter schema_find_parameter(const Tool *tool, Str name);
