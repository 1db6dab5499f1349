// Typed readers of a request's fields. Null means absent. They coerce as vLLM does, so "true",
// "16" and 16.0 are taken. A bad value fails the call, naming the field, and gives the fallback.
#pragma once

#include "server/api/call.h"

bool field_bool(Call *call, const Json *object, const char *name, bool fallback);
int64_t field_integer(Call *call, const Json *object, const char *name, int64_t min, int64_t max,
                      int64_t fallback);
float field_float(Call *call, const Json *object, const char *name, float fallback);

// NULL if absent. `type` is JSON_STRING, JSON_ARRAY or JSON_OBJECT.
const Json *field_of_type(Call *call, const Json *object, const char *name, JsonType type);

// These read a value inside the field `name`.
float value_float(Call *call, const Json *value, const char *name);
Token value_token(Call *call, const Json *value, const char *name);
Token key_token(Call *call, const Json *member, const char *name);

// Token ids, in the call's arena.
typedef struct {
    const Token *ids;
    size_t count;
} Tokens;

Tokens value_tokens(Call *call, const Json *array, const char *name);

// Moves a list into the call's arena.
Tokens tokens_keep(Call *call, TokenList *list);

// As JSON lists of numbers.
void put_tokens(JsonWriter *out, const char *key, Tokens tokens);
void put_bytes(JsonWriter *out, const char *key, Str bytes);

// Fails the call if any of these fields of the body is neither null, false nor empty.
void fields_refuse(Call *call, const char *const *names);
#define FIELDS_REFUSE(call, ...) fields_refuse(call, (const char *const[]){__VA_ARGS__, NULL})

// The same for a switch, which may be off in any spelling.
void field_refuse_true(Call *call, const char *name);
