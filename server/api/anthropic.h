// Anthropic's Messages API.
#pragma once

#include "server/api/call.h"

// Makes the call's body that of a chat completion.
Status anthropic_translate(Call *call);

// As a response, or as the end of a stream that has begun.
void anthropic_send_error(HttpExchange *http, const Failure *failure);
