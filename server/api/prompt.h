// Turns the text or the messages of a request into tokens.
#pragma once

#include "server/api/fields.h"

typedef struct {
    bool add_special_tokens; // what the tokenizer puts around a text, such as a BOS
    bool is_plain;           // spellings of special tokens and tags stay text
} TextOptions;

// `text` comes from the field `name`.
Status prompt_append_text(Call *call, Str text, const char *name, TextOptions options,
                          TokenList *tokens);

// The text of the field's tokens, special ones too, in the call's arena.
Status prompt_spell(Call *call, Tokens tokens, const char *name, Str *text);

// `text` is the body's "prompt", or one of its items. Obeys "add_special_tokens".
Status prompt_from_text(Call *call, Str text, Tokens *tokens);

// Renders the chat template. The messages come from the field `name`.
Status prompt_append_chat(Call *call, const Chat *chat, const char *name, TokenList *tokens);
