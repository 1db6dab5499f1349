// What a chat template does, found by trying it.
#pragma once

#include "engine/text/chat_variables.h"
#include "engine/text/reply/tool_syntax.h"

typedef struct {
    bool needs_query;        // it refuses a conversation without a user message
    bool needs_system_first; // it refuses, or drops, a later system message
    bool drops_calls;        // it does not show the calls of earlier turns
    bool drops_system, drops_documents;
    bool lacks_tools;         // it knows nothing of them, so the system message describes them
    bool lacks_results;       // and nor does the model, so it gets them from the user
    const ToolSyntax *syntax; // of the calls that it shows or asks for, or NULL
} TemplateTraits;

TemplateTraits template_probe(const ChatTemplate *template);

// Whether a message of this one's role has any part in the prompt. A template may show it inside
// another message's turn, so only a trial can tell.
bool template_shows_role(const ChatTemplate *template, const ChatMessage *message);
