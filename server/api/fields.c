#include "server/api/fields.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

// How a scalar was written, without any quotes. A NUL follows it.
static Str spelling(const Json *value) {
    return json_type(value) == JSON_STRING ? json_string(value) : json_number_text(value);
}

static bool parse_double(Str text, double *number) {
    char *end;
    *number = strtod(text.data, &end);
    return text.size > 0 && end == text.data + text.size && isfinite(*number);
}

static bool parse_integer(Str text, int64_t *number) {
    char *end;
    errno = 0;
    *number = strtoll(text.data, &end, 10);
    if (text.size > 0 && end == text.data + text.size)
        return errno == 0;
    double real;
    if (!parse_double(text, &real) || real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *number = (int64_t)real;
    return true;
}

bool field_bool(Call *call, const Json *object, const char *name, bool fallback) {
    const Json *value = json_get(object, name);
    const int truth =
        json_type(value) == JSON_BOOL ? json_is_true(value) : str_truth(spelling(value));
    if (value && truth < 0)
        call_reject(call, name, "%s must be true or false", name);
    return truth < 0 ? fallback : truth;
}

int64_t field_integer(Call *call, const Json *object, const char *name, int64_t min, int64_t max,
                      int64_t fallback) {
    const Json *value = json_get(object, name);
    if (!value)
        return fallback;
    int64_t number;
    if (parse_integer(spelling(value), &number) && min <= number && number <= max)
        return number;
    call_reject(call, name, "%s must be an integer from %" PRId64 " to %" PRId64, name, min, max);
    return fallback;
}

float value_float(Call *call, const Json *value, const char *name) {
    double number;
    if (parse_double(spelling(value), &number) && fabs(number) <= FLT_MAX)
        return (float)number;
    call_reject(call, name, "%s takes only finite numbers", name);
    return 0;
}

float field_float(Call *call, const Json *object, const char *name, float fallback) {
    const Json *value = json_get(object, name);
    return value ? value_float(call, value, name) : fallback;
}

const Json *field_of_type(Call *call, const Json *object, const char *name, JsonType type) {
    static const char *const nouns[] = {
        [JSON_STRING] = "a string", [JSON_ARRAY] = "a list", [JSON_OBJECT] = "an object"};
    const Json *value = json_get(object, name);
    if (!value || json_type(value) == type)
        return value;
    call_reject(call, name, "%s must be %s", name, nouns[type]);
    return NULL;
}

static Token parse_token(Call *call, Str text, const char *name) {
    const int vocab_size = engine_info(call->engine)->vocab_size;
    int64_t id;
    if (parse_integer(text, &id) && 0 <= id && id < vocab_size)
        return (Token)id;
    call_reject(
        call, name,
        "%s takes token ids, which are integers from 0 to %d; \"%.40s\" is out of vocabulary", name,
        vocab_size - 1, text.data);
    return 0;
}

Token value_token(Call *call, const Json *value, const char *name) {
    return parse_token(call, spelling(value), name);
}

Token key_token(Call *call, const Json *member, const char *name) {
    return parse_token(call, json_key(member), name);
}

Tokens value_tokens(Call *call, const Json *array, const char *name) {
    Token *ids = arena_alloc(&call->arena, json_count(array), sizeof *ids);
    size_t count = 0;
    JSON_FOR_EACH (item, array)
        ids[count++] = value_token(call, item, name);
    return (Tokens){ids, count};
}

Tokens tokens_keep(Call *call, TokenList *list) {
    const size_t count = list->count;
    Token *ids = arena_alloc(&call->arena, count, sizeof *ids);
    if (count > 0)
        memcpy(ids, list->ids, count * sizeof *ids);
    token_list_free(list);
    return (Tokens){ids, count};
}

void put_tokens(JsonWriter *out, const char *key, Tokens tokens) {
    json_begin_array(out, key);
    for (size_t i = 0; i < tokens.count; i++)
        json_put_integer(out, NULL, tokens.ids[i]);
    json_end(out);
}

void put_bytes(JsonWriter *out, const char *key, Str bytes) {
    json_begin_array(out, key);
    for (size_t i = 0; i < bytes.size; i++)
        json_put_integer(out, NULL, (uint8_t)bytes.data[i]);
    json_end(out);
}

void field_refuse_true(Call *call, const char *name) {
    if (field_bool(call, call->body, name, false))
        call_reject(call, name, "%s is not supported; leave it out", name);
}

void fields_refuse(Call *call, const char *const *names) {
    for (size_t i = 0; names[i]; i++) {
        const Json *value = json_get(call->body, names[i]);
        if (json_is_true(value) || spelling(value).size > 0 || json_first(value))
            call_reject(call, names[i], "%s is not supported; leave it out", names[i]);
    }
}
