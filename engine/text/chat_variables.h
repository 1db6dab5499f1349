// A Chat as a template's variables, in the shapes that transformers gives them.
#pragma once

#include "engine/text/chat_template.h"
#include "engine/types/chat.h"

// `defaults` is an object of variables that the chat's own win over, or NULL.
Status chat_render(const ChatTemplate *template, const Chat *chat, const Json *defaults,
                   RenderedChat *rendered, Error *error);

// To a template the string "false" is true, and 0 is not false. Gives 0 or 1 for a member of
// template_kwargs that is to be made a boolean, and otherwise -1.
int template_variable_truth(const Json *variable);
