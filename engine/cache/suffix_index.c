#include "engine/cache/suffix_index.h"

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

enum {
    ORDERS = 5,
    REPLY_CONTEXT = 16, // tokens of the prompt, by which a reply's first tokens are found
};

static const int orders[ORDERS] = {1, 2, 3, 5, 10};

// Hashes the n-grams that end before `end`. Returns how many there are.
static int hash_ngrams(uint64_t key, const Token *ids, int end, uint32_t hashes[ORDERS]) {
    int count = 0;
    for (int n = 1; n <= end && count < ORDERS; n++) {
        key = ((key ^ key >> 32) + (uint32_t)ids[end - n]) * UINT64_C(0x9E3779B97F4A7C15);
        if (n == orders[count])
            hashes[count++] = key >> 40;
    }
    return count;
}

static uint64_t text_key(const SuffixText *text) {
    return text->key * UINT64_C(0xD6E8FEB86659FD93);
}

static uint64_t salt_key(Digest salt) {
    uint64_t key;
    memcpy(&key, salt.bytes, sizeof key);
    return key;
}

// All of it is touched now, so that no step faults.
SuffixIndex *suffix_index_create(void) {
    SuffixIndex *index = mem_alloc(1, sizeof *index);
    memset(index->text_slots, 0xFF, sizeof index->text_slots);
    suffix_index_forget_replies(index);
    return index;
}

void suffix_index_forget_replies(SuffixIndex *index) {
    memset(index->reply_slots, 0xFF, sizeof index->reply_slots);
    memset(index->replies, 0xFF, sizeof index->replies);
}

void suffix_index_add(SuffixIndex *index, SuffixText *text, const Token *ids, int length) {
    uint32_t hashes[ORDERS];
    for (; text->indexed < length; text->indexed++)
        for (int i = hash_ngrams(text_key(text), ids, text->indexed, hashes); i-- > 0;)
            index->text_slots[hashes[i] % SUFFIX_TEXT_SLOTS] = text->indexed;
}

void suffix_index_keep_reply(SuffixIndex *index, Prefix text, int first) {
    uint32_t hashes[ORDERS];
    for (int at = MAX(first - REPLY_CONTEXT, 0); at < text.count; at++) {
        for (int i = at < first ? 0 : hash_ngrams(salt_key(text.salt), text.ids, at, hashes);
             i-- > 0;)
            index->reply_slots[hashes[i] % SUFFIX_REPLY_SLOTS] = index->kept;
        index->replies[index->kept++ % SUFFIX_REPLY_TOKENS] = (KeptToken){text.ids[at], text.salt};
    }
    index->replies[index->kept++ % SUFFIX_REPLY_TOKENS].id = -1;
}

// A place that a draft may be copied from.
typedef struct {
    const SuffixIndex *index; // or NULL if it lies in the text
    const Token *ids;
    Digest salt;
    uint32_t at;
} Source;

// -1 if there is no token there that the text may see.
static Token source_token(const Source *source, int offset) {
    const uint32_t at = source->at + offset;
    if (!source->index)
        return (int)at >= 0 ? source->ids[at] : -1;
    const KeptToken *kept = &source->index->replies[at % SUFFIX_REPLY_TOKENS];
    return digest_equal(kept->salt, source->salt) ? kept->id : -1;
}

// Makes it the best source if more of the text's end matches there.
static void try_source(Source source, int length, Source *best, int *matched) {
    int count = 0;
    while (count < MIN(length, LONGEST_SUFFIX) &&
           source_token(&source, -1 - count) == source.ids[length - 1 - count])
        count++;
    if (count > *matched && source_token(&source, 0) >= 0) {
        *best = source;
        *matched = count;
    }
}

SuffixDraft suffix_index_draft(const SuffixIndex *index, const SuffixText *text, Token *ids,
                               int length, int most) {
    SuffixDraft draft = {0};
    Source best = {0};
    uint32_t hashes[ORDERS];
    for (int i = hash_ngrams(text_key(text), ids, length, hashes); i-- > 0;) {
        const uint32_t at = index->text_slots[hashes[i] % SUFFIX_TEXT_SLOTS];
        if (at < (uint32_t)length)
            try_source((Source){.ids = ids, .at = at}, length, &best, &draft.matched);
    }
    for (int i = text->sees_replies ? hash_ngrams(salt_key(text->salt), ids, length, hashes) : 0;
         i-- > 0;)
        try_source(
            (Source){index, ids, text->salt, index->reply_slots[hashes[i] % SUFFIX_REPLY_SLOTS]},
            length, &best, &draft.matched);

    // A source in the text may run on into the drafts.
    for (; draft.matched > 0 && draft.count < most && source_token(&best, draft.count) >= 0;
         draft.count++)
        ids[length + draft.count] = source_token(&best, draft.count);
    return draft;
}
