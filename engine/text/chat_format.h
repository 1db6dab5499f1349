// How one model converses: from a Chat to its prompt, and from a prompt to what steers and reads
// the reply. Immutable once open.
#pragma once

#include "engine/text/chat_settings.h"
#include "engine/text/conversation.h"
#include "engine/text/reasoning_budget.h"
#include "engine/text/reply/reply_parser.h"
#include "engine/types/request.h"

// A zeroed ChatFormat may be closed.
typedef struct {
    const Tokenizer *tokenizer;
    ChatTemplate *template; // may be NULL
    TemplateTraits traits;  // with the syntax of --tool-call-parser, if that is given
    ChatSettings settings;
    const Json *default_kwargs;
    TokenList transition, blank_line; // before and after a </think> that the server writes
    Token think_open, think_close;    // -1 if the model does not think
    bool splits_reasoning;
} ChatFormat;

// Checks the options, which needs no model, and so can come before a long download.
Status chat_format_configure(ChatFormat *format, const EngineOptions *options, Error *error);

// Borrows `tokenizer`.
Status chat_format_open(ChatFormat *format, const char *folder, const EngineOptions *options,
                        const Tokenizer *tokenizer, Error *error);
void chat_format_close(ChatFormat *format);

Status chat_format_tokenize(const ChatFormat *format, const Chat *chat, TokenList *tokens,
                            Error *error);

// Fails if `params`, which may be NULL, have tools whose calls could not be read.
Status chat_format_check_params(const ChatFormat *format, const ChatParams *params, Error *error);

// For a request that has such ChatParams as pass. `grammar` has no context if the answer is free.
// `reasoning_budget` borrows from the format.
ReplyParser *chat_format_begin_reply(const ChatFormat *format, const Request *request,
                                     CallCheck grammar, ReasoningBudget *reasoning_budget);
