// What an assistant's message holds besides its content: reasoning, and tool calls.
#pragma once

#include "server/api/call.h"

typedef struct {
    unsigned reasoning_fields; // none if the client wants no reasoning
    bool splits_reasoning;
    bool names_tool; // then the reply ends with "stop", as OpenAI's and vLLM's do
} MessageStyle;

typedef struct {
    Buffer name; // empty if an earlier chunk has begun the call
    Buffer arguments;
} DeltaToolCall;

// Begin with {.style = style}. In a stream it holds only what is new since the last chunk.
typedef struct {
    MessageStyle style;
    Buffer reasoning;
    DeltaToolCall *calls;
    size_t call_count, call_capacity;
    size_t calls_begun; // in the whole reply
    size_t reasoning_tokens;
    bool is_thinking;
    bool ends_in_calls; // the finish reason is "tool_calls"
} DeltaMessage;

void delta_message_add(DeltaMessage *message, const Event *event);

// Puts the choice's "message" or "delta" member.
void delta_message_put(JsonWriter *out, const DeltaMessage *message, Str content, bool streamed);

// Frees what has been written. The message can go on, and holds nothing else to free.
void delta_message_clear(DeltaMessage *message);
