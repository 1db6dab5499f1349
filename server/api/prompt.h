// Turns the text or the messages of a request into tokens.
#pragma once

#include "server/api/fields.h"

// `text` is the body's "prompt", or one of its items. Obeys "add_special_tokens".
Status prompt_from_text(Call *call, Str text, Tokens *tokens);

// Renders the body's "messages" and "tools", which are in OpenAI's form, with the chat template.
// Their images become the call's. Past `most` tokens, the oldest messages are dropped.
Status prompt_from_messages(Call *call, size_t most, Tokens *tokens);
