// Reads and edits the trees that json_parse.c makes; its restore() says which field holds what.
#include "engine/base/json.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

JsonType json_type(const Json *value) {
    if (cJSON_IsBool(value))
        return JSON_BOOL;
    if (cJSON_IsNumber(value))
        return strpbrk(value->valuestring, ".eE") ? JSON_FLOAT : JSON_INTEGER;
    if (cJSON_IsString(value))
        return JSON_STRING;
    if (cJSON_IsArray(value))
        return JSON_ARRAY;
    return cJSON_IsObject(value) ? JSON_OBJECT : JSON_NULL;
}

static Json *find_last(const Json *object, Str key) {
    Json *found = NULL;
    if (cJSON_IsObject(object))
        for (Json *member = object->child; member; member = member->next)
            if (str_equal(json_key(member), key))
                found = member;
    return found;
}

const Json *json_member(const Json *object, const char *key) {
    return find_last(object, str_from(key));
}

const Json *json_get(const Json *object, const char *key) {
    const Json *member = json_member(object, key);
    return json_type(member) == JSON_NULL ? NULL : member;
}

const Json *json_first(const Json *container) {
    return container ? container->child : NULL;
}

const Json *json_next(const Json *item) {
    return item ? item->next : NULL;
}

size_t json_count(const Json *container) {
    size_t count = 0;
    JSON_FOR_EACH (item, container)
        count++;
    return count;
}

Str json_key(const Json *member) {
    return member && member->string ? (Str){member->string, (size_t)member->valueint} : STR("");
}

Str json_string(const Json *value) {
    return cJSON_IsString(value) ? (Str){value->valuestring, (size_t)value->valuedouble} : STR("");
}

bool json_is_true(const Json *value) {
    return cJSON_IsTrue(value);
}

bool json_to_int64(const Json *value, int64_t *out) {
    if (json_type(value) != JSON_INTEGER)
        return false;
    errno = 0;
    const int64_t number = strtoll(value->valuestring, NULL, 10);
    if (errno == 0)
        *out = number;
    return errno == 0;
}

bool json_to_double(const Json *value, double *out) {
    if (!cJSON_IsNumber(value))
        return false;
    *out = value->valuedouble;
    return true;
}

Str json_number_text(const Json *value) {
    return cJSON_IsNumber(value) ? str_from(value->valuestring) : STR("");
}

size_t json_bytes(const Json *value) {
    if (!value)
        return 0;
    size_t bytes = JSON_VALUE_BYTES;
    if (value->string)
        bytes += JSON_TEXT_BYTES + json_key(value).size;
    if (value->valuestring)
        bytes += JSON_TEXT_BYTES + json_string(value).size + json_number_text(value).size;
    JSON_FOR_EACH (item, value)
        bytes += json_bytes(item);
    return bytes;
}

// Editing

Json *json_take(Json *container, const Json *item) {
    return cJSON_DetachItemViaPointer(container, (Json *)item);
}

void json_remove(Json *container, const Json *item) {
    json_free(&(Json *){json_take(container, item)});
}

// cJSON's own copies would end at a NUL, and could fail.
static char *copy_text(Str text) {
    return memcpy(mem_alloc(text.size + 1, 1), text.data ? text.data : "", text.size);
}

static Json *new_node(Json node) {
    return mem_copy(&node, 1, sizeof node);
}

Json *json_new_object(void) {
    return new_node((Json){.type = cJSON_Object});
}

Json *json_new_array(void) {
    return new_node((Json){.type = cJSON_Array});
}

Json *json_new_string(Str text) {
    return new_node((Json){
        .type = cJSON_String, .valuestring = copy_text(text), .valuedouble = (double)text.size});
}

// `key` has no data for an item of an array.
static Json *append(Json *container, Str key, Json *value) {
    free(value->string);
    value->string = key.data ? copy_text(key) : NULL;
    value->valueint = (int)key.size;
    cJSON_AddItemToArray(container, value);
    return value;
}

Json *json_add(Json *container, const char *key, Json *value) {
    json_remove(container, key ? json_member(container, key) : NULL);
    return append(container, key ? str_from(key) : (Str){0}, value);
}

void json_add_string(Json *container, const char *key, Str text) {
    json_add(container, key, json_new_string(text));
}

Json *json_clone(const Json *value) {
    if (!value)
        return NULL;
    Json *copy = new_node((Json){.type = value->type, .valuedouble = value->valuedouble});
    if (value->valuestring)
        copy->valuestring =
            copy_text(cJSON_IsString(value) ? json_string(value) : json_number_text(value));
    JSON_FOR_EACH (item, value)
        append(copy, item->string ? json_key(item) : (Str){0}, json_clone(item));
    return copy;
}

Status json_merge(Json *target, const Json *patch, Error *error) {
    JSON_FOR_EACH (member, patch) {
        Json *old = find_last(target, json_key(member));
        if (cJSON_IsObject(old) && cJSON_IsObject(member)) {
            TRY(json_merge(old, member, error));
        } else {
            json_remove(target, old);
            append(target, json_key(member), json_clone(member));
        }
    }
    return STATUS_OK;
}

void json_move_members(Json *target, Json **source) {
    for (Json *member; (member = (*source)->child);) {
        json_remove(target, find_last(target, json_key(member)));
        cJSON_AddItemToArray(target, cJSON_DetachItemViaPointer(*source, member));
    }
    json_free(source);
}
