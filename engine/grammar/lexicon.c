#include "engine/grammar/lexicon.h"

#include <string.h>

#include "engine/grammar/pattern.h"

typedef struct {
    Str bytes;
    Token id;
    uint32_t plain_length; // 0 unless it is plain
} Entry;

static int compare_entries(const void *a, const void *b) {
    const Str x = ((const Entry *)a)->bytes, y = ((const Entry *)b)->bytes;
    const int order = memcmp(x.data, y.data, MIN(x.size, y.size));
    return order ? order : (int)x.size - (int)y.size;
}

// `entries` are sorted. Of two tokens with the same bytes, each gets a last node of its own.
static Trie build_trie(const Entry *entries, size_t count, bool plain) {
    Trie trie = {0};
    uint32_t path[LONGEST_TOKEN];
    Str last = STR("");
    for (const Entry *entry = entries; entry < entries + count; entry++) {
        if ((entry->plain_length > 0) != plain)
            continue;
        const Str bytes = entry->bytes;
        size_t depth = 0;
        while (depth < MIN(last.size, bytes.size - 1) && last.data[depth] == bytes.data[depth])
            depth++;
        trie.nodes =
            mem_grow(trie.nodes, &trie.capacity, trie.count + bytes.size, sizeof(TrieNode));
        for (; depth < bytes.size; depth++) {
            path[depth] = trie.count;
            trie.nodes[trie.count++] = (TrieNode){
                .token = depth + 1 == bytes.size ? entry->id : -1,
                .byte = bytes.data[depth],
                .depth = depth,
            };
        }
        while (depth-- > 0)
            trie.nodes[path[depth]].end = trie.count;
        last = bytes;
    }
    return trie;
}

static uint32_t count_characters(Str text) {
    uint32_t count = 0;
    for (size_t at = 0; at < text.size; at++)
        count += (text.data[at] & 0xC0) != 0x80;
    return count;
}

static void fill_plain_masks(Lexicon *lexicon, const Entry *entries, size_t count) {
    const size_t words = lexicon->mask_words, lengths = lexicon->longest_plain + 1;
    uint64_t *masks = lexicon->plain_masks = mem_alloc(lengths * words, sizeof *masks);
    for (size_t i = 0; i < count; i++)
        if (entries[i].plain_length > 0)
            mask_add(masks + entries[i].plain_length * words, entries[i].id);
    for (size_t at = words; at < lengths * words; at++)
        masks[at] |= masks[at - words];
}

bool lexicon_has(const Tokenizer *tokenizer, Token id) {
    const Str bytes = tokenizer_bytes(tokenizer, id);
    return bytes.size > 0 && bytes.size + tokenizer_is_special(tokenizer, id) <= LONGEST_TOKEN &&
           !memchr(bytes.data, SPECIAL_MARK, bytes.size);
}

static Str mark_as_special(Arena *arena, Str spelling) {
    uint8_t *bytes = arena_alloc(arena, spelling.size + 1, 1);
    bytes[0] = SPECIAL_MARK;
    memcpy(bytes + 1, spelling.data, spelling.size);
    return (Str){(char *)bytes, spelling.size + 1};
}

Lexicon lexicon_create(const Tokenizer *tokenizer) {
    const int size = tokenizer_size(tokenizer);
    Lexicon lexicon = {.tokenizer = tokenizer, .mask_words = CEIL_DIV(size, 64)};
    Terms terms = terms_create(INT64_MAX);
    const Term plain = pattern_term(&terms, SPELL_RAW, PLAIN_CHARACTER "*");
    Entry *entries = mem_alloc(size, sizeof *entries);
    size_t count = 0;
    Arena marked = {0};
    for (Token id = 0; id < size; id++) {
        if (!lexicon_has(tokenizer, id))
            continue;
        Str bytes = tokenizer_bytes(tokenizer, id);
        if (tokenizer_is_special(tokenizer, id))
            bytes = mark_as_special(&marked, bytes);
        const uint32_t length = term_matches(&terms, plain, bytes) ? count_characters(bytes) : 0;
        entries[count++] = (Entry){bytes, id, length};
        lexicon.longest_plain = MAX(lexicon.longest_plain, length);
    }
    terms_free(&terms);
    fill_plain_masks(&lexicon, entries, count);
    qsort(entries, count, sizeof *entries, compare_entries);
    lexicon.plain = build_trie(entries, count, true);
    lexicon.other = build_trie(entries, count, false);
    free(entries);
    arena_free(&marked);
    return lexicon;
}

void lexicon_free(Lexicon *lexicon) {
    free(lexicon->plain.nodes);
    free(lexicon->other.nodes);
    free(lexicon->plain_masks);
}

size_t trie_add_allowed(const Trie *trie, Terms *terms, TrieWalk *walk, uint64_t *mask) {
    Term *states = walk->states;
    size_t tried = 0, at = walk->at;
    for (; at < trie->count; tried++) {
        const TrieNode node = trie->nodes[at];
        const Term next = term_derive(terms, states[node.depth], node.byte);
        if (terms->exhausted)
            break;
        states[node.depth + 1] = next;
        if (next != TERM_NONE && node.token >= 0)
            mask_add(mask, node.token);
        at = next == TERM_NONE ? node.end : at + 1;
    }
    walk->at = at;
    return tried;
}
