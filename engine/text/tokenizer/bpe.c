// A piece is a linked list of symbols, one per byte at first. A heap offers the adjacent pair of
// lowest rank, leftmost first. Pairs that a merge breaks up stay in the heap and are skipped.
#include "engine/text/tokenizer/bpe.h"

#include <assert.h>

#include "engine/base/sizes.h"

enum {
    NO_RANK = 0, // ranks start at 1
    NO_SYMBOL = -1,
};

typedef struct Merge {
    Token left, right, joined;
    uint32_t rank; // NO_RANK in a free slot
} Merge;

typedef struct Symbol {
    Token id;
    int32_t previous, next;
    Token joined; // with `rank`, the merge of this symbol and the next
    uint32_t rank;
} Symbol;

// The slot that holds this pair, or else the free one where it belongs.
static Merge *find_merge(const Bpe *bpe, Token left, Token right) {
    const uint64_t pair = (uint64_t)left * TOKEN_ID_LIMIT + (uint64_t)right;
    for (size_t at = pair * 0x9E3779B97F4A7C15 >> 32;; at++) { // Fibonacci hashing
        Merge *merge = &bpe->merges[at & bpe->merge_mask];
        if (merge->rank == NO_RANK || (merge->left == left && merge->right == right))
            return merge;
    }
}

bool merge_rule_parse(Str line, MergeRule *rule) {
    const size_t space = str_find(line, STR(" "));
    if (space == STR_NOT_FOUND)
        return false;
    *rule = (MergeRule){str_slice(line, 0, space), str_rest(line, space + 1)};
    return !str_contains(rule->right, STR(" "));
}

static Status add_merge(Bpe *bpe, MergeRule rule, uint32_t rank, Buffer *bytes, Error *error) {
    buffer_truncate(bytes, 0);
    const Token left = vocabulary_find_spelled(bpe->vocabulary, rule.left, bytes);
    const Token right = vocabulary_find_spelled(bpe->vocabulary, rule.right, bytes);
    const Token joined = vocabulary_find(bpe->vocabulary, buffer_str(bytes));
    if (left < 0 || right < 0 || joined < 0)
        return FAIL(error, STATUS_INVALID,
                    "the merge \"%.*s %.*s\" needs a token that the vocabulary "
                    "lacks" REPAIR_TOKENIZER,
                    STR_ARG(rule.left), STR_ARG(rule.right));
    // A special token's spelling gets this far only where it has to stay text.
    if (!bpe->vocabulary->tokens[joined].special)
        *find_merge(bpe, left, right) = (Merge){left, right, joined, rank};
    return STATUS_OK;
}

Status bpe_build(Bpe *bpe, const Vocabulary *vocabulary, const TokenizerSpec *spec, Error *error) {
    const size_t slot_count = next_power_of_two(2 * spec->merge_count);
    *bpe = (Bpe){
        .vocabulary = vocabulary,
        .merges = mem_alloc(slot_count, sizeof(Merge)),
        .merge_mask = slot_count - 1,
        .ignore_merges = spec->ignore_merges,
    };
    for (int byte = 0; byte < 256; byte++) {
        bpe->byte_tokens[byte] = vocabulary_find(vocabulary, (Str){&(char){(char)byte}, 1});
        if (bpe->byte_tokens[byte] < 0 && spec->has_unknown_token)
            return FAIL(error, STATUS_UNSUPPORTED,
                        "byte %d has no token, and unk_token is not implemented" OTHER_TOKENIZER,
                        byte);
    }

    AUTO(buffer_free) Buffer bytes = {0};
    for (size_t i = 0; i < spec->merge_count; i++)
        TRY(add_merge(bpe, spec->merges[i], (uint32_t)i + 1, &bytes, error));
    return STATUS_OK;
}

void bpe_free(Bpe *bpe) {
    free(bpe->merges);
    *bpe = (Bpe){0};
}

static void queue_push(BpeScratch *scratch, uint64_t key) {
    size_t at = scratch->queue_size++;
    scratch->queue = mem_grow(scratch->queue, &scratch->queue_capacity, at + 1, sizeof key);
    for (; at > 0 && key < scratch->queue[(at - 1) / 2]; at = (at - 1) / 2)
        scratch->queue[at] = scratch->queue[(at - 1) / 2];
    scratch->queue[at] = key;
}

static uint64_t queue_pop(BpeScratch *scratch) {
    uint64_t *queue = scratch->queue;
    const size_t size = --scratch->queue_size;
    const uint64_t least = queue[0], last = queue[size];
    size_t at = 0;
    for (size_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && queue[child + 1] < queue[child];
        if (last <= queue[child])
            break;
        queue[at] = queue[child];
    }
    queue[at] = last;
    return least;
}

// Queues the merge, if there is one, of the symbol at `at` and the next.
static void offer_pair(const Bpe *bpe, BpeScratch *scratch, int32_t at) {
    Symbol *symbol = &scratch->symbols[at];
    symbol->rank = NO_RANK;
    if (symbol->next == NO_SYMBOL)
        return;
    const Merge *merge = find_merge(bpe, symbol->id, scratch->symbols[symbol->next].id);
    symbol->joined = merge->joined;
    symbol->rank = merge->rank;
    if (merge->rank != NO_RANK)
        queue_push(scratch, (uint64_t)merge->rank << 32 | (uint32_t)at);
}

static void merge_pair(const Bpe *bpe, BpeScratch *scratch, int32_t at) {
    Symbol *left = &scratch->symbols[at], *right = &scratch->symbols[left->next];
    left->id = left->joined;
    left->next = right->next;
    right->rank = NO_RANK;
    if (left->next != NO_SYMBOL)
        scratch->symbols[left->next].previous = at;
    if (left->previous != NO_SYMBOL)
        offer_pair(bpe, scratch, left->previous);
    offer_pair(bpe, scratch, at);
}

void bpe_encode(const Bpe *bpe, Str piece, BpeScratch *scratch, TokenList *tokens) {
    assert(piece.size <= INT32_MAX);
    const Token whole = bpe->ignore_merges ? vocabulary_find(bpe->vocabulary, piece) : -1;
    if (whole >= 0 && !bpe->vocabulary->tokens[whole].special) {
        token_list_push(tokens, whole);
        return;
    }

    Symbol *symbols = scratch->symbols =
        mem_grow(scratch->symbols, &scratch->symbol_capacity, piece.size, sizeof(Symbol));
    int32_t count = 0;
    for (size_t i = 0; i < piece.size; i++) {
        const Token id = bpe->byte_tokens[(uint8_t)piece.data[i]];
        if (id >= 0) {
            symbols[count] = (Symbol){.id = id, .previous = count - 1, .next = count + 1};
            count++;
        }
    }
    if (count == 0)
        return;
    symbols[count - 1].next = NO_SYMBOL;

    for (int32_t at = 0; at < count; at++)
        offer_pair(bpe, scratch, at);
    while (scratch->queue_size > 0) {
        const uint64_t key = queue_pop(scratch);
        const int32_t at = (int32_t)(key & UINT32_MAX);
        if (symbols[at].rank == key >> 32)
            merge_pair(bpe, scratch, at);
    }
    for (int32_t at = 0; at != NO_SYMBOL; at = symbols[at].next)
        token_list_push(tokens, symbols[at].id);
}

void bpe_scratch_free(BpeScratch *scratch) {
    free(scratch->symbols);
    free(scratch->queue);
    *scratch = (BpeScratch){0};
}
