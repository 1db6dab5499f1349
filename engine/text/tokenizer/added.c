#include "engine/text/tokenizer/added.h"

// These bound the work for each byte of text, and the memory that a file can claim.
enum {
    MAX_SPELLING_BYTES = 1024,
    MAX_TRIE_BYTES = 256 << 20,
};

typedef struct AddedNode {
    struct AddedNode *child, *sibling;
    Token id; // -1 if no spelling ends here
    char byte;
    bool special, is_tag, normalized;
} AddedNode;

// With a NULL `parent`, the node of a first byte.
static AddedNode *find_child(const AddedTrie *trie, const AddedNode *parent, char byte) {
    AddedNode *node = parent ? parent->child : trie->by_first_byte[(uint8_t)byte];
    while (node && node->byte != byte)
        node = node->sibling;
    return node;
}

static AddedNode *make_child(AddedTrie *trie, AddedNode *parent, char byte) {
    AddedNode *node = find_child(trie, parent, byte);
    if (node)
        return node;
    AddedNode **first = parent ? &parent->child : &trie->by_first_byte[(uint8_t)byte];
    node = arena_alloc(&trie->nodes, 1, sizeof *node);
    *node = (AddedNode){.sibling = *first, .id = -1, .byte = byte};
    return *first = node;
}

Status added_insert(AddedTrie *trie, AddedToken token, Error *error) {
    if (token.spelling.size == 0 || token.spelling.size > MAX_SPELLING_BYTES)
        return FAIL(error, STATUS_INVALID,
                    "added token %d is not of 1 to %d bytes" REPAIR_TOKENIZER, token.id,
                    MAX_SPELLING_BYTES);
    if (trie->nodes.used_bytes > MAX_TRIE_BYTES)
        return FAIL(error, STATUS_INVALID, "there are too many added tokens" REPAIR_TOKENIZER);
    AddedNode *node = NULL;
    for (size_t i = 0; i < token.spelling.size; i++)
        node = make_child(trie, node, token.spelling.data[i]);
    if (node->id >= 0 && node->id != token.id)
        return FAIL(error, STATUS_INVALID,
                    "added tokens %d and %d are spelled alike" REPAIR_TOKENIZER, node->id,
                    token.id);
    node->id = token.id;
    node->special = token.special;
    node->is_tag =
        str_starts_with(token.spelling, STR("<")) && str_ends_with(token.spelling, STR(">"));
    node->normalized = token.normalized;
    return STATUS_OK;
}

void added_free(AddedTrie *trie) {
    arena_free(&trie->nodes);
    *trie = (AddedTrie){0};
}

Token added_find(const AddedTrie *trie, Str spelling) {
    const AddedNode *node = NULL;
    for (size_t i = 0; i < spelling.size; i++) {
        node = find_child(trie, node, spelling.data[i]);
        if (!node)
            break;
    }
    return node ? node->id : -1;
}

size_t added_first_range(const AddedSearch *search, size_t at) {
    size_t low = 0, high = search->plain_count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (search->plain[middle].end <= search->offset + at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool stays_text(const AddedNode *node, const AddedSearch *search, size_t begin, size_t end) {
    if (!node->special && !node->is_tag)
        return false;
    size_t low = added_first_range(search, begin);
    for (; low < search->plain_count && search->plain[low].begin < search->offset + end; low++)
        if (search->plain[low].begin < search->plain[low].end &&
            (node->special || !search->plain[low].keeps_tags))
            return true;
    return false;
}

// The longest token that may start at `begin`, or -1.
static Token match_at(const AddedTrie *trie, const AddedSearch *search, size_t begin, size_t *end) {
    Token longest = -1;
    const AddedNode *node = NULL;
    for (size_t at = begin; at < search->text.size; at++) {
        node = find_child(trie, node, search->text.data[at]);
        if (!node)
            break;
        if (node->id >= 0 && node->normalized == search->normalized &&
            !(node->special && trie->skips_special) && !stays_text(node, search, begin, at + 1)) {
            longest = node->id;
            *end = at + 1;
        }
    }
    return longest;
}

Token added_next(const AddedTrie *trie, AddedSearch *search, Str *before) {
    const Str text = search->text;
    Token id = -1;
    size_t begin = 0, end = text.size;
    for (; begin < text.size; begin++) {
        id = match_at(trie, search, begin, &end);
        if (id >= 0)
            break;
    }
    *before = str_slice(text, 0, begin);
    search->text = str_rest(text, end);
    search->offset += end;
    return id;
}
