// What a Responses request takes from the store, and what it will leave there.
#pragma once

#include "server/api/fields.h"
#include "server/responses/items.h"
#include "server/responses/store.h"

// Begin with it zeroed, and end with responses_history_close.
typedef struct {
    bool stores;
    const StoredResponse *previous; // or NULL
    ResponseItems earlier;          // of the turns that `previous` ends
    ResponseItems input;            // the request's own
    Buffer packed_input;            // the same, if it stores
} ResponsesHistory;

// Takes `input` out of the body. Each item_reference gives way to its item.
Status responses_history_open(Call *call, ResponsesHistory *history);

// Once the items are read, this frees those that are of no more use. Gives the memory that is left.
size_t responses_history_trim(ResponsesHistory *history);
void responses_history_close(Call *call, ResponsesHistory *history);

// A random one, such as resp_0123...
StoredId responses_make_id(const char *prefix);

// The call's own response with this id, which it must release; or NULL, with the reason in `why`.
const StoredResponse *responses_find(Call *call, Str id, Error *why);

// Appends the items that the model saw before it wrote `last`.
Status responses_unpack_input(Call *call, const StoredResponse *last, ResponseItems *list);
