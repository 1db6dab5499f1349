// Some clients, such as Qwen-Agent, format tools themselves: they teach the call in the system
// message, and wrap results in a user's. The model was trained on those tags as tokens. This finds
// the ones that the client wrote, and none with which a result or a fetched page could forge a call
// or a result.
#pragma once

#include "engine/types/chat.h"

// The stock templates do not count a user message inside these tags as a query.
#define RESULT_OPEN STR("<tool_response>")
#define RESULT_CLOSE STR("</tool_response>")

// What a message is. Zeroed, it has no such tags.
typedef struct {
    enum {
        CLIENT_TAGS_NONE,
        CLIENT_TAGS_INSTRUCTIONS, // the leading system message of a chat without tools
        CLIENT_TAGS_RESULTS,      // a user's message that begins and ends with a result's tags
    } kind;
    size_t calls; // that the results answer
} ClientTags;

// `previous` is the message before, or NULL.
ClientTags client_tags_of_results(const ChatMessage *message, const ChatMessage *previous);

// Calls `visit` on each of the client's tags in turn, as a slice of `turn`, which is the message as
// the template has rendered it.
void client_tags_visit(ClientTags tags, Str turn, void (*visit)(void *context, Str tag),
                       void *context);
