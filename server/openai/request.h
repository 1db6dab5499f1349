// Readers of the bodies of completions and chat completions. A bad field fails the call.
#pragma once

#include "server/chat/chat_request.h"

// What the two share. Prompts, max_tokens and logprobs are left to the route.
void openai_read_completion(Call *call, CompletionRequest *completion);

// Once the route has set logprobs.
void openai_read_logprob_tokens(Call *call, Request *request);

// Readies a chat completion to be run.
Status openai_read_chat(Call *call, ChatRequest *request);

// Reads only the fields of one that make its prompt.
Status openai_tokenize_chat(Call *call, Tokens *tokens);
