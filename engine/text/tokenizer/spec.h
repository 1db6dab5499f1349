// What a tokenizer is made of.
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

enum {
    TOKEN_ID_LIMIT = 1 << 22,
    MAX_SPLIT_PATTERNS = 8,
};

// The remedies that end a message about a tokenizer's files.
#define REPAIR_TOKENIZER "; repair the file, or download it again"
#define OTHER_TOKENIZER "; use a model with a tokenizer like Qwen's, SmolLM's or Llama 3's"

// Vocabulary entries and merges are spelled in the byte-level alphabet, where a space is "Ġ".
typedef struct {
    Str spelling;
    Token id;
} VocabularyEntry;

typedef struct {
    Str left, right;
} MergeRule;

typedef struct {
    Str spelling; // ordinary text
    Token id;
    bool special;
    bool normalized; // looked for after normalisation, in the text between the other added tokens
} AddedToken;

// Borrows everything. All text is valid UTF-8, and all ids are from 0 to TOKEN_ID_LIMIT - 1.
typedef struct {
    const VocabularyEntry *entries;
    size_t entry_count;
    const MergeRule *merges; // by rank
    size_t merge_count;
    const AddedToken *added; // a token may be listed again, and then its last flags hold
    size_t added_count;

    bool nfc;
    Str patterns[MAX_SPLIT_PATTERNS]; // in Oniguruma's syntax; each cuts the pieces of the last
    int pattern_count;
    bool ignore_merges;        // a piece that is in the vocabulary is one token
    bool split_special_tokens; // their spellings are always text
    bool has_unknown_token;    // otherwise a byte that has no token is dropped

    TokenList prefix, suffix; // what add_special_tokens puts around the text
    Str eos;                  // may be empty
} TokenizerSpec;

// Checks the parts against each other. The tokenizer keeps no pointer into `spec`.
Status tokenizer_build(const TokenizerSpec *spec, Tokenizer **tokenizer, Error *error);

// The two halves of tokenizer_open. Each reads a spec, and builds it.
Status tokenizer_from_json(const char *model, Tokenizer **tokenizer, Error *error);
Status tokenizer_from_gguf(const char *path, Tokenizer **tokenizer, Error *error);

// Reads "left right". False unless there is exactly one space.
bool merge_rule_parse(Str line, MergeRule *rule);
