// What a Responses request takes from the store, and what it will leave there.
#pragma once

#include "server/api/fields.h"

// Begin with it zeroed, and end with responses_history_close.
typedef struct {
    bool stores;
    const StoredResponse *previous; // or NULL
    Str input;                      // if it stores: the request's own items, in the call's arena
} ResponsesHistory;

// Makes the body's `input` the whole conversation: the turns that previous_response_id leads to
// come first, and each item_reference gives way to its item.
Status responses_history_open(Call *call, ResponsesHistory *history);
void responses_history_close(Call *call, ResponsesHistory *history);

// A random one, such as resp_0123...
StoredId responses_make_id(const char *prefix);

// The call's own response with this id, which it must release; or NULL, with the reason in `why`.
const StoredResponse *responses_find(Call *call, Str id, Error *why);

// Appends the items that the model saw before it wrote `last`, which may be NULL.
Status responses_write_input(Call *call, const StoredResponse *last, Buffer *items);
