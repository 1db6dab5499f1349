// What a cached result depends on: some tokens from the start of a text, and whose they are.
#pragma once

#include <string.h>

#include "engine/base/str.h"
#include "engine/base/tokens.h"

// The first half of a SHA-256.
typedef struct {
    uint8_t bytes[16];
} Digest;

// Of the parts, one after another.
Digest digest_of(const Str *parts, int count);

static inline bool digest_equal(Digest a, Digest b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

typedef struct {
    const Token *ids; // negative ones stand for the pixels of an image
    int count;
    Digest salt; // of the request's cache_salt, or zeros; different salts share nothing
} Prefix;

// How many of the first `most` tokens are the same.
int tokens_in_common(const Token *a, const Token *b, int most);
