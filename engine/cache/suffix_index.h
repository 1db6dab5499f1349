// Finds where the end of a text has stood before: in the text itself, or in an earlier reply with
// the same salt. What followed there is a draft of what follows now.
//
// Its memory is fixed. Hash tables remember the latest place of each n-gram, for a few n, and a
// place counts only as far as its tokens really match. So a collision can only lose a match.
#pragma once

#include "engine/cache/prefix.h"

enum {
    SUFFIX_TEXT_SLOTS = 1 << 22,
    SUFFIX_REPLY_SLOTS = 1 << 20,
    SUFFIX_REPLY_TOKENS = 1 << 18, // the oldest make way
    LONGEST_SUFFIX = 64,           // that is compared
};

typedef struct {
    Token id;
    Digest salt;
} KeptToken;

typedef struct {
    uint32_t text_slots[SUFFIX_TEXT_SLOTS];   // places in the texts of running requests
    uint32_t reply_slots[SUFFIX_REPLY_SLOTS]; // and in `replies`
    KeptToken replies[SUFFIX_REPLY_TOKENS];   // a ring, with an id of -1 after each
    uint32_t kept;                            // tokens that it has taken
} SuffixIndex;

// A text that grows.
typedef struct {
    uint64_t key; // no other text has it
    int indexed;  // of its tokens; start at 0
    Digest salt;
    bool sees_replies;
} SuffixText;

// Release it with free().
SuffixIndex *suffix_index_create(void);
void suffix_index_forget_replies(SuffixIndex *index);

// Takes in the tokens that are new since the last call.
void suffix_index_add(SuffixIndex *index, SuffixText *text, const Token *ids, int length);

// Keeps the tokens from `first` on, and a few before them, for later texts with this salt.
void suffix_index_keep_reply(SuffixIndex *index, Prefix text, int first);

typedef struct {
    int matched; // tokens at the text's end; 0 if there is no draft
    int count;
} SuffixDraft;

// Appends up to `most` tokens to `ids`, which has room for them.
SuffixDraft suffix_index_draft(const SuffixIndex *index, const SuffixText *text, Token *ids,
                               int length, int most);
