// Templates show no ids, so a model pairs results with calls by their order. This puts a chat's
// results in the order of the calls that they name.
#pragma once

#include "engine/base/json.h"

typedef struct {
    const Json
        *message; // NULL for a result that is missing, and that a later one must not pass for
    size_t index; // of the message in the request

    // The call of a missing result, or of one that cannot stand in its call's place, as it answers
    // an earlier turn or comes second. Otherwise NULL.
    const Json *call;
} OrderedMessage;

typedef struct {
    OrderedMessage *items; // the owner frees them
    size_t count, capacity;
} OrderedMessages;

// `messages` is in OpenAI's form, and need not have been checked. Only tools' messages move. One
// whose id no call has takes the first place that is free.
OrderedMessages tool_results_order(const Json *messages);
