// OpenAI's completions and chat completions, with vLLM's routes and fields beside them.
#pragma once

#include "server/api/call.h"

Status route_chat_completions(Call *call);
Status route_completions(Call *call);
Status route_render(Call *call);
Status route_tokenize(Call *call);
Status route_detokenize(Call *call);

// As a response, or as the end of a stream that has begun.
void openai_send_error(HttpExchange *http, const Failure *failure);
