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
} Watch;

// Once the engine has taken the request, which it was offered at the time `submitted`.
Watch watch_begin(Call *call, size_t choice, const Request *request, double submitted);

void watch_event(Watch *watch, Call *call, Stream *stream, const Event *event);

// For a stream that is closed before its EVENT_END.
void watch_cancel(Watch *watch, Call *call, Stream *stream);
