// What an assistant's message holds besides its content: reasoning, and tool calls.
#pragma once

#include "engine/engine.h"

// A set of the names under which reasoning is sent.
typedef enum {
    FIELD_REASONING = 1 << 0,
    FIELD_REASONING_CONTENT = 1 << 1,
} ReasoningField;

typedef struct {
    unsigned reasoning_fields; // none if the client wants no reasoning
    bool splits_reasoning;
    bool names_tool; // then the reply ends with "stop", as OpenAI's and vLLM's do
} MessageStyle;

typedef struct {
    Buffer name; // empty if an earlier chunk has begun the call
    Buffer arguments;
} MessageCall;

// Begin with {.style = style}. In a stream it holds only what is new since the last chunk.
typedef struct {
    MessageStyle style;
    Buffer reasoning;
    MessageCall *calls;
    size_t call_count, call_capacity;
    size_t calls_begun; // in the whole reply
    size_t reasoning_tokens;
    bool is_thinking;
    bool ends_in_calls; // the finish reason is "tool_calls"
} ChatMessage;

void chat_message_add(ChatMessage *message, const Event *event);

// Writes the choice's "message" or "delta" member.
void chat_message_write(Buffer *out, const ChatMessage *message, Str content, bool streamed);

// Frees what has been written. The message can go on, and holds nothing else to free.
void chat_message_clear(ChatMessage *message);
