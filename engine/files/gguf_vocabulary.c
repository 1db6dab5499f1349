#include "engine/files/gguf_vocabulary.h"

GgufValue gguf_tokenizer_key(const GgufKeys *keys, const char *key) {
    return gguf_get_under(keys, "tokenizer.ggml", key);
}

GgufToken gguf_before_tokens(const GgufKeys *keys) {
    return (GgufToken){gguf_tokenizer_key(keys, "tokens"), gguf_tokenizer_key(keys, "token_type"),
                       gguf_tokenizer_key(keys, "scores"), .id = -1};
}

// Ollama pads the list with user-defined tokens, which a prompt could then spell.
static bool is_padding(const GgufToken *token, double score) {
    return token->type == GGUF_TOKEN_USER_DEFINED && score == -1 &&
           str_starts_with(token->spelling, STR("[PAD"));
}

bool gguf_next_token(GgufToken *token) {
    const GgufValue spelling = gguf_take(&token->spellings);
    token->id++;
    token->spelling = gguf_string(spelling);
    token->type = gguf_integer(gguf_take(&token->types), 0);
    if (is_padding(token, gguf_number(gguf_take(&token->scores), 0)))
        token->type = GGUF_TOKEN_UNUSED;
    token->is_added = token->type >= GGUF_TOKEN_UNKNOWN && token->type <= GGUF_TOKEN_USER_DEFINED;
    return spelling.data != NULL;
}
