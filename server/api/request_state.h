// Follows one of a call's requests from its submission to its end, for the log, the metrics and
// the trace.
#pragma once

#include "server/api/call.h"

typedef struct {
    size_t choice;
    Progress progress;
    float temperature, top_p;
    int max_tokens;
    TokenList reply; // only with --enable-log-outputs
} RequestState;

// Once the engine has taken the request, which it was offered at the time `submitted`.
RequestState request_state_begin(Call *call, size_t choice, const Request *request,
                                 double submitted);

void request_state_update(RequestState *state, Call *call, Stream *stream, const Event *event);

// For a stream that is closed before its EVENT_END.
void request_state_cancel(RequestState *state, Call *call, Stream *stream);
