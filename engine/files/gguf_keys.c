#include "engine/files/gguf_keys.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t gguf_type_size(GgufType type) {
    static const uint8_t sizes[GGUF_TYPE_COUNT] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_BOOL] = 1, [GGUF_U16] = 2,
        [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,  [GGUF_F32] = 4,
        [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,  [GGUF_STRING] = 8,
    };
    return sizes[type];
}

void gguf_keys_free(GgufKeys *keys) {
    free(keys->header);
    free(keys->items);
    *keys = (GgufKeys){0};
}

GgufValue gguf_get(const GgufKeys *keys, const char *name) {
    for (size_t i = 0; i < keys->count; i++) {
        const GgufKey *key = &keys->items[i];
        if (str_is((Str){keys->header + key->name_offset, key->name_size}, name)) {
            GgufValue value = key->value;
            value.data = keys->header + key->value_offset;
            return value;
        }
    }
    return (GgufValue){0};
}

GgufValue gguf_get_under(const GgufKeys *keys, const char *prefix, const char *key) {
    char name[128];
    snprintf(name, sizeof name, "%s.%s", prefix, key);
    return gguf_get(keys, name);
}

GgufValue gguf_take(GgufValue *array) {
    if (!array->data || !array->is_array || array->count == 0)
        return (GgufValue){0};
    const GgufValue item = {.data = array->data, .type = array->type};
    array->data += gguf_type_size(item.type) + gguf_string(item).size;
    array->count--;
    return item;
}

static bool is_one(GgufValue value, GgufType type) {
    return value.data && !value.is_array && value.type == type;
}

static uint64_t bits_of(GgufValue value) {
    return gguf_load(value.data, gguf_type_size(value.type));
}

// A U64 past INT64_MAX becomes INT64_MAX.
static bool to_integer(GgufValue value, int64_t *integer) {
    if (is_one(value, GGUF_U8) || is_one(value, GGUF_U16) || is_one(value, GGUF_U32) ||
        is_one(value, GGUF_U64)) {
        *integer = bits_of(value) > INT64_MAX ? INT64_MAX : (int64_t)bits_of(value);
        return true;
    }
    if (is_one(value, GGUF_I8) || is_one(value, GGUF_I16) || is_one(value, GGUF_I32) ||
        is_one(value, GGUF_I64)) {
        const size_t spare_bits = 64 - 8 * gguf_type_size(value.type);
        *integer = (int64_t)(bits_of(value) << spare_bits) >> spare_bits;
        return true;
    }
    return false;
}

int64_t gguf_integer(GgufValue value, int64_t fallback) {
    to_integer(value, &fallback);
    return fallback;
}

double gguf_number(GgufValue value, double fallback) {
    int64_t integer;
    if (to_integer(value, &integer))
        return (double)integer;
    if (is_one(value, GGUF_F32)) {
        float number;
        memcpy(&number, &(uint32_t){(uint32_t)bits_of(value)}, sizeof number);
        return number;
    }
    if (is_one(value, GGUF_F64))
        memcpy(&fallback, &(uint64_t){bits_of(value)}, sizeof fallback);
    return fallback;
}

bool gguf_flag(GgufValue value, bool fallback) {
    return is_one(value, GGUF_BOOL) ? bits_of(value) != 0 : fallback;
}

Str gguf_string(GgufValue value) {
    if (!is_one(value, GGUF_STRING))
        return STR("");
    return (Str){value.data + gguf_type_size(GGUF_STRING), bits_of(value)};
}

Str gguf_architecture(const GgufKeys *keys) {
    return gguf_string(gguf_get(keys, "general.architecture"));
}

void gguf_add_to_json(Json *container, const char *key, GgufValue value) {
    const double number = gguf_number(value, 0);
    int64_t integer;
    if (!value.data)
        return;
    if (value.is_array) {
        Json *items = json_add(container, key, json_new_array());
        while (value.count > 0)
            gguf_add_to_json(items, NULL, gguf_take(&value));
    } else if (value.type == GGUF_STRING) {
        json_add_string(container, key, gguf_string(value));
    } else if (value.type == GGUF_BOOL) {
        json_add(container, key, json_new_bool(gguf_flag(value, false)));
    } else if (to_integer(value, &integer)) {
        json_add(container, key, json_new_integer(integer));
    } else if (isfinite(number)) {
        json_add(container, key, json_new_double(number));
    } else {
        json_add_string(container, key,
                        str_from(isnan(number) ? "nan"
                                 : number > 0  ? "inf"
                                               : "-inf"));
    }
}
