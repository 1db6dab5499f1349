// Which messages a conversation loses when it has outgrown the context. A cut drops those before
// it, but for the leading system messages and the user's last, which holds the task.
#pragma once

#include "server/chat/builder.h"

// Makes the chat's messages those of the builder that are left by the first cut after which they
// take no more than `most` tokens, or else by the last. `tokens` become theirs.
Status truncate_chat(ChatBuilder *builder, Chat *chat, size_t most, TokenList *tokens);
