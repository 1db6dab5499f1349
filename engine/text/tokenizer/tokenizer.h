// Byte-level BPE, as described by a tokenizer.json or a GGUF file. Immutable once open, so threads
// may share it.
#pragma once

#include "engine/base/str.h"
#include "engine/base/tokens.h"

typedef struct Tokenizer Tokenizer;

// Reads the model's tokenizer.json, and what tokenizer_config.json and config.json change of it.
// STATUS_NOT_FOUND if there is no tokenizer.json, or no vocabulary in a GGUF file. A component that
// is not implemented is refused by name.
Status tokenizer_open(const char *model, Tokenizer **tokenizer, Error *error);
void tokenizer_close(Tokenizer **tokenizer);

typedef struct {
    size_t begin, end;
    bool keeps_tags;
} PlainRange;

typedef struct {
    bool add_special_tokens; // apply the post-processor, which may add a BOS or an EOS

    // Sorted and disjoint. A special token's spelling that overlaps one of these stays text. So
    // does that of a tag, an added token such as <think> that is not marked special, unless the
    // range keeps tags.
    const PlainRange *plain;
    size_t plain_count;
} EncodeOptions;

// Appends to `tokens`. Bad UTF-8 is read as U+FFFD.
Status tokenizer_encode(const Tokenizer *tokenizer, Str text, EncodeOptions options,
                        TokenList *tokens, Error *error);

// One more than the largest id.
int tokenizer_size(const Tokenizer *tokenizer);

// Empty for an id that has no token.
Str tokenizer_bytes(const Tokenizer *tokenizer, Token id);
bool tokenizer_is_special(const Tokenizer *tokenizer, Token id);

// The added token with this spelling, or -1.
Token tokenizer_find_added(const Tokenizer *tokenizer, Str spelling);

// The eos_token of tokenizer_config.json, or -1.
Token tokenizer_eos(const Tokenizer *tokenizer);
