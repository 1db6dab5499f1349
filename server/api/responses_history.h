// What a Responses request takes from the store, and what it will leave there.
#pragma once

#include "server/api/fields.h"

// Begin with it zeroed, and end with history_close.
typedef struct {
    bool stores;
    const StoredResponse *previous; // or NULL
    Str input;                      // if it stores: the request's own items, in the call's arena
} History;

// Makes the body's `input` the whole conversation: the turns that previous_response_id leads to
// come first, and each item_reference gives way to its item.
Status history_open(Call *call, History *history);
void history_close(Call *call, History *history);

// A random one, such as resp_0123...
StoredId history_make_id(const char *prefix);

// The call's own response with this id, which it must release; or NULL, with the reason in `why`.
const StoredResponse *history_find(Call *call, Str id, Error *why);

// Appends the items that the model saw before it wrote `last`, which may be NULL.
Status history_write_input(Call *call, const StoredResponse *last, Buffer *items);
