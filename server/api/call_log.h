// What a call leaves in the log. Only with --enable-log-requests does that hold its text.
#pragma once

#include "server/api/call.h"

// The call's one line, once it has ended. `path` is its route's, or NULL if it has none.
void call_log_end(const Call *call, const char *path, bool is_probe);

// These do nothing without their flags. `choice` counts the call's requests.
void call_log_prompt(Call *call, size_t choice, const Request *request);
void call_log_reply(const Call *call, size_t choice, const TokenList *reply);
