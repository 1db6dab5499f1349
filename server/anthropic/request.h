// Reads the body of a request to the Messages API.
#pragma once

#include "server/chat/chat_request.h"

// Gives whether the last message is the start of the answer.
bool anthropic_read_messages(ChatBuilder *builder);

// Makes its prompt; and unless it `only_counts`, readies it to be run.
Status anthropic_read_request(Call *call, bool only_counts, ChatRequest *request);
