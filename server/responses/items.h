// The items of a response's input and output. To be stored, their trees are packed: each value is
// its type and its length, and then its bytes or its items. That is as small as JSON text, which a
// tree is not, and a later turn has nothing to parse or to check.
#pragma once

#include "engine/base/json.h"

// It owns both.
typedef struct {
    Json *json;
    Json *arguments; // what a call's text of that name holds, if that is an object
} ResponseItem;

typedef struct {
    ResponseItem *items;
    size_t count, capacity;
} ResponseItems;

void response_items_add(ResponseItems *list, ResponseItem item);
size_t response_items_bytes(const ResponseItems *list);
void response_items_free(ResponseItems *list);

// `arguments` may be NULL.
void packed_items_add(Buffer *packed, const Json *json, const Json *arguments);

// Takes the first item off, still packed.
Str packed_items_take(Str *packed);

// Appends the items to the list, and claims their memory.
Status packed_items_unpack(Str packed, ResponseItems *list, Error *error);
