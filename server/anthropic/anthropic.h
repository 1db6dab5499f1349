// Anthropic's Messages API.
#pragma once

#include "server/api/call.h"

Status route_messages(Call *call);
Status route_count_tokens(Call *call);

// As a response, or as the end of a stream that has begun.
void anthropic_send_error(HttpExchange *http, const Failure *failure);
