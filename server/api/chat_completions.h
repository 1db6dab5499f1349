// Reading a request for a chat completion, which is what the other chat APIs are translated to.
#pragma once

#include "server/api/openai.h"

// It points into itself, and so must not be moved.
typedef struct {
    bool drops_messages; // the oldest, where the reply would lack room; the caller sets it
    Order order;
    ChatParams params;
    Prompt prompt;
} ChatOrder;

Status chat_read_order(Call *call, ChatOrder *chat);
