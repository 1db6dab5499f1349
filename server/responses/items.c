#include "server/responses/items.h"

#include <stdlib.h>

#include "engine/base/account.h"
#include "engine/base/memory.h"

void response_items_add(ResponseItems *list, ResponseItem item) {
    ARRAY_PUSH(list->items, list->count, list->capacity, item);
}

size_t response_items_bytes(const ResponseItems *list) {
    size_t bytes = list->capacity * sizeof *list->items;
    for (size_t i = 0; i < list->count; i++)
        bytes += json_bytes(list->items[i].json) + json_bytes(list->items[i].arguments);
    return bytes;
}

void response_items_free(ResponseItems *list) {
    for (size_t i = 0; i < list->count; i++) {
        json_free(&list->items[i].json);
        json_free(&list->items[i].arguments);
    }
    free(list->items);
    *list = (ResponseItems){0};
}

// In LEB128.
static void add_number(Buffer *out, size_t number) {
    for (; number >= 0x80; number >>= 7)
        buffer_append_byte(out, (char)(number | 0x80));
    buffer_append_byte(out, (char)number);
}

static size_t take_number(Str *packed) {
    size_t number = 0;
    for (int shift = 0;; shift += 7) {
        const uint8_t byte = (uint8_t)packed->data[0];
        *packed = str_rest(*packed, 1);
        number |= (size_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return number;
    }
}

static void add_text(Buffer *out, Str text) {
    add_number(out, text.size);
    buffer_append(out, text);
}

static Str take_text(Str *packed) {
    const size_t size = take_number(packed);
    const Str text = str_slice(*packed, 0, size);
    *packed = str_rest(*packed, size);
    return text;
}

static void add_value(Buffer *out, const Json *value) {
    const JsonType type = json_type(value);
    add_number(out, type);
    if (type == JSON_ARRAY || type == JSON_OBJECT)
        add_number(out, json_count(value));
    else if (type == JSON_BOOL)
        add_text(out, json_is_true(value) ? STR("true") : STR("false"));
    else
        add_text(out, type == JSON_STRING ? json_string(value) : json_number_text(value));
    JSON_FOR_EACH (item, value) {
        if (type == JSON_OBJECT)
            add_text(out, json_key(item));
        add_value(out, item);
    }
}

static Json *take_value(Str *packed) {
    const JsonType type = (JsonType)take_number(packed);
    if (type != JSON_ARRAY && type != JSON_OBJECT)
        return json_new(type, take_text(packed));
    Json *container = json_new(type, STR(""));
    for (size_t left = take_number(packed); left > 0; left--) {
        const Str key = type == JSON_OBJECT ? take_text(packed) : (Str){0};
        json_append(container, key, take_value(packed));
    }
    return container;
}

// An item is its size, the memory of its trees, and those.
void packed_items_add(Buffer *packed, const Json *json, const Json *arguments) {
    AUTO(buffer_free) Buffer item = {0};
    add_number(&item, json_bytes(json) + json_bytes(arguments));
    add_value(&item, json);
    if (arguments)
        add_value(&item, arguments);
    add_text(packed, buffer_str(&item));
}

Str packed_items_take(Str *packed) {
    const Str whole = *packed;
    take_text(packed);
    return str_slice(whole, 0, whole.size - packed->size);
}

Status packed_items_unpack(Str packed, ResponseItems *list, Error *error) {
    while (packed.size > 0) {
        Str item = take_text(&packed);
        TRY(mem_claim(take_number(&item) + 2 * sizeof(ResponseItem), error));
        Json *json = take_value(&item);
        response_items_add(list, (ResponseItem){json, item.size > 0 ? take_value(&item) : NULL});
    }
    return STATUS_OK;
}
