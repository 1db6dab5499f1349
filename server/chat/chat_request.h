// A request for an assistant's next message. Every dialect reads its body into one, with the help
// of these readers of what they share. A bad field fails the call.
#pragma once

#include "server/api/completion_request.h"
#include "server/chat/builder.h"
#include "server/chat/tools.h"

// Begin with its builder. It comes to point into itself, and so must not be moved.
typedef struct {
    // The prompt. The chat's messages are the builder's, and are freed once they are tokens.
    ChatBuilder builder;
    Chat chat;
    bool drops_messages; // the oldest, where the reply would lack room
    Prompt prompt;

    // The reply.
    CompletionRequest completion;
    ToolChoice tool_choice;
    ChatParams params;
    bool hides_reasoning;
} ChatRequest;

// The template's variables, but for thinking.
void chat_read_variables(Call *call, Chat *chat);

// Each of these wins over what was read before, unless it is absent.
void chat_read_effort(Call *call, const Json *effort, Chat *chat);
void chat_read_thinking_switch(Call *call, const Json *object, const char *name, Chat *chat);
void chat_read_thinking_budget(Call *call, const Json *object, const char *name,
                               ChatParams *params);

// One of these two must follow the reading, even if that has failed, as they free the builder.
// The first only makes the prompt. The second also readies `completion` to be run.
Status chat_request_tokenize(ChatRequest *request);
Status chat_request_prepare(ChatRequest *request);
