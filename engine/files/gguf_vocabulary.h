// The keys tokenizer.ggml.* of a GGUF file, and the list of tokens among them.
#pragma once

#include "engine/files/gguf_keys.h"

// The values of tokenizer.ggml.token_type that are not ordinary entries.
enum {
    GGUF_TOKEN_UNKNOWN = 2,
    GGUF_TOKEN_CONTROL = 3,
    GGUF_TOKEN_USER_DEFINED = 4,
    GGUF_TOKEN_UNUSED = 5, // pads the list to the rows of the embedding
};

// for (GgufToken token = gguf_before_tokens(keys); gguf_next_token(&token);)
typedef struct {
    GgufValue spellings, types, scores; // of those still to come
    int64_t id, type;
    Str spelling;
    bool is_added; // plain text, and not in the byte-level alphabet
} GgufToken;

GgufToken gguf_before_tokens(const GgufKeys *keys);
bool gguf_next_token(GgufToken *token);

GgufValue gguf_tokenizer_key(const GgufKeys *keys, const char *key);
