// Reads the body of a request to the Responses API.
#pragma once

#include "server/chat/chat_request.h"
#include "server/responses/history.h"
#include "server/responses/tools.h"

// What a request has beyond its ChatRequest, which borrows from this.
typedef struct {
    ClientTools tools;
    ResponsesHistory history;
} ResponsesContext;

// Readies the request to be run. `context` begins zeroed, and is to be freed even if this fails.
Status responses_read_request(Call *call, ResponsesContext *context, ChatRequest *request);
void responses_context_free(Call *call, ResponsesContext *context);
