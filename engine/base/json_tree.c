// The tree of a JSON text: reading, building and editing it.
#include "engine/base/json.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "engine/base/account.h"
#include "engine/base/memory.h"
#include "engine/base/utf8.h"

// A value owns its key, and a container its items.
struct Json {
    TAILQ_HEAD(, Json) items;
    TAILQ_ENTRY(Json) siblings;
    char *key; // or NULL
    uint32_t key_size, text_size;
    JsonType type;
    char text[]; // as json_new takes it; both it and the key are followed by a NUL
};

static Str text_of(const Json *value) {
    return (Str){value->text, value->text_size};
}

JsonType json_type(const Json *value) {
    return value ? value->type : JSON_NULL;
}

static Json *find_last(const Json *object, Str key) {
    const Json *found = NULL;
    JSON_FOR_EACH (member, json_type(object) == JSON_OBJECT ? object : NULL)
        if (str_equal(json_key(member), key))
            found = member;
    return (Json *)found;
}

const Json *json_member(const Json *object, const char *key) {
    return find_last(object, str_from(key));
}

const Json *json_get(const Json *object, const char *key) {
    const Json *member = json_member(object, key);
    return json_type(member) == JSON_NULL ? NULL : member;
}

const Json *json_first(const Json *container) {
    return container ? TAILQ_FIRST(&container->items) : NULL;
}

const Json *json_next(const Json *item) {
    return item ? TAILQ_NEXT(item, siblings) : NULL;
}

size_t json_count(const Json *container) {
    size_t count = 0;
    JSON_FOR_EACH (item, container)
        count++;
    return count;
}

Str json_key(const Json *member) {
    return member && member->key ? (Str){member->key, member->key_size} : STR("");
}

Str json_string(const Json *value) {
    return json_type(value) == JSON_STRING ? text_of(value) : STR("");
}

bool json_is_true(const Json *value) {
    return json_type(value) == JSON_BOOL && str_is(text_of(value), "true");
}

bool json_is_false(const Json *value) {
    return json_type(value) == JSON_BOOL && !json_is_true(value);
}

Str json_number_text(const Json *value) {
    const JsonType type = json_type(value);
    return type == JSON_INTEGER || type == JSON_FLOAT ? text_of(value) : STR("");
}

bool json_to_int64(const Json *value, int64_t *out) {
    if (json_type(value) != JSON_INTEGER)
        return false;
    errno = 0;
    const int64_t number = strtoll(value->text, NULL, 10);
    if (errno == 0)
        *out = number;
    return errno == 0;
}

bool json_to_double(const Json *value, double *out) {
    const Str text = json_number_text(value);
    if (text.size > 0)
        *out = strtod(text.data, NULL);
    return text.size > 0;
}

// Without its items.
static size_t own_bytes(const Json *value) {
    return JSON_VALUE_BYTES + value->text_size +
           (value->key ? JSON_KEY_BYTES + value->key_size : 0);
}

size_t json_bytes(const Json *value) {
    size_t bytes = value ? own_bytes(value) : 0;
    JSON_FOR_EACH (item, value)
        bytes += json_bytes(item);
    return bytes;
}

void json_free(Json **root) {
    if (!*root)
        return;
    for (Json *item = TAILQ_FIRST(&(*root)->items), *next; item; item = next) {
        next = TAILQ_NEXT(item, siblings);
        json_free(&item);
    }
    mem_release(own_bytes(*root));
    free((*root)->key);
    free(*root);
    *root = NULL;
}

static char *copy_to(char *copy, Str text) {
    if (text.size > 0)
        memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    return copy;
}

Json *json_new(JsonType type, Str text) {
    Json *value = mem_resize(NULL, sizeof *value + text.size + 1, 1);
    *value = (Json){.type = type, .text_size = text.size};
    TAILQ_INIT(&value->items);
    copy_to(value->text, text);
    return value;
}

Json *json_new_object(void) {
    return json_new(JSON_OBJECT, STR(""));
}

Json *json_new_array(void) {
    return json_new(JSON_ARRAY, STR(""));
}

Json *json_new_bool(bool value) {
    return json_new(JSON_BOOL, value ? STR("true") : STR("false"));
}

// Frees `text`.
static Json *new_from_buffer(JsonType type, Buffer *text) {
    Json *value = json_new(type, buffer_str(text));
    buffer_free(text);
    return value;
}

Json *json_new_integer(int64_t value) {
    Buffer text = {0};
    buffer_printf(&text, "%" PRId64, value);
    return new_from_buffer(JSON_INTEGER, &text);
}

Json *json_new_double(double value) {
    Buffer text = {0};
    json_write_double(&text, value);
    return new_from_buffer(JSON_FLOAT, &text);
}

Json *json_clone(const Json *value) {
    Json *copy = value ? json_new(value->type, text_of(value)) : NULL;
    JSON_FOR_EACH (item, value)
        json_append(copy, (Str){item->key, item->key_size}, json_clone(item));
    return copy;
}

Json *json_append(Json *container, Str key, Json *value) {
    free(value->key);
    value->key = key.data ? copy_to(mem_resize(NULL, key.size + 1, 1), key) : NULL;
    value->key_size = key.size;
    TAILQ_INSERT_TAIL(&container->items, value, siblings);
    return value;
}

Json *json_add(Json *container, const char *key, Json *value) {
    json_remove(container, key ? json_member(container, key) : NULL);
    return json_append(container, key ? str_from(key) : (Str){0}, value);
}

void json_add_string(Json *container, const char *key, Str text) {
    Buffer valid = {0};
    utf8_append_repaired(&valid, text);
    json_add(container, key, new_from_buffer(JSON_STRING, &valid));
}

Json *json_take(Json *container, const Json *item) {
    Json *taken = (Json *)item;
    if (taken) {
        TAILQ_REMOVE(&container->items, taken, siblings);
        assert(json_first(container) != taken); // which analysers cannot tell
        TAILQ_NEXT(taken, siblings) = NULL;
    }
    return taken;
}

void json_remove(Json *container, const Json *item) {
    json_free(&(Json *){json_take(container, item)});
}

Status json_merge(Json *target, const Json *patch, Error *error) {
    JSON_FOR_EACH (member, patch) {
        Json *old = find_last(target, json_key(member));
        if (json_type(old) == JSON_OBJECT && member->type == JSON_OBJECT) {
            TRY(json_merge(old, member, error));
        } else {
            TRY(mem_claim(json_bytes(member), error));
            json_remove(target, old);
            json_append(target, json_key(member), json_clone(member));
        }
    }
    return STATUS_OK;
}
