#include "engine/text/tokenizer/vocabulary.h"

#include <string.h>
#include <xxhash.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

// In the byte-level alphabet a visible Latin-1 character stands for itself, and U+0100 onwards
// stand for the other bytes, in order. -1 for a character outside it.
static int byte_of_letter(int32_t letter) {
    if ((letter >= 0x21 && letter <= 0x7E) || (letter >= 0xA1 && letter <= 0xFF && letter != 0xAD))
        return letter;
    if (letter >= 0x100 && letter <= 0x120)
        return letter - 0x100;
    if (letter >= 0x121 && letter <= 0x142)
        return letter - 0x121 + 0x7F;
    return letter == 0x143 ? 0xAD : -1;
}

// A spelling that strays from the alphabet stands for its own UTF-8, and gives false.
static bool append_spelled(Buffer *bytes, Str spelling) {
    const size_t start = bytes->size;
    for (size_t at = 0; at < spelling.size;) {
        const int byte = byte_of_letter(utf8_next(spelling, &at));
        if (byte < 0) {
            buffer_truncate(bytes, start);
            buffer_append(bytes, spelling);
            return false;
        }
        buffer_append_byte(bytes, (char)byte);
    }
    return true;
}

// The slot that holds these bytes' token, or else the free one where it belongs.
static Token *find_slot(const Vocabulary *vocabulary, Str bytes) {
    for (size_t at = XXH3_64bits(bytes.data, bytes.size);; at++) {
        Token *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (*slot < 0 || str_equal(vocabulary->tokens[*slot].bytes, bytes))
            return slot;
    }
}

Token vocabulary_find(const Vocabulary *vocabulary, Str bytes) {
    return *find_slot(vocabulary, bytes);
}

Token vocabulary_find_spelled(const Vocabulary *vocabulary, Str spelling, Buffer *bytes) {
    const size_t start = bytes->size;
    if (!append_spelled(bytes, spelling))
        return -1;
    return vocabulary_find(vocabulary, str_slice(buffer_str(bytes), start, bytes->size));
}

static Status claim_id(Vocabulary *vocabulary, Token id, Str bytes, Error *error) {
    if (bytes.size == 0)
        return FAIL(error, STATUS_INVALID, "token %d is empty" REPAIR_TOKENIZER, id);
    if (vocabulary->tokens[id].bytes.size > 0)
        return FAIL(error, STATUS_INVALID, "two tokens have the id %d" REPAIR_TOKENIZER, id);
    vocabulary->tokens[id].bytes = arena_copy(&vocabulary->text, bytes);
    return STATUS_OK;
}

static Status add_entry(Vocabulary *vocabulary, VocabularyEntry entry, Buffer *bytes,
                        Error *error) {
    buffer_truncate(bytes, 0);
    const bool in_alphabet = append_spelled(bytes, entry.spelling);
    TRY(claim_id(vocabulary, entry.id, buffer_str(bytes), error));
    if (!in_alphabet)
        return STATUS_OK; // no text leads to it
    Token *slot = find_slot(vocabulary, buffer_str(bytes));
    if (*slot >= 0)
        return FAIL(error, STATUS_INVALID, "tokens %d and %d are spelled alike" REPAIR_TOKENIZER,
                    *slot, entry.id);
    *slot = entry.id;
    return STATUS_OK;
}

// An added token may repeat an entry or an earlier added token, but not contradict it.
static Status add_added(Vocabulary *vocabulary, AddedToken added, Buffer *bytes, Error *error) {
    buffer_truncate(bytes, 0);
    const Token entry = vocabulary_find_spelled(vocabulary, added.spelling, bytes);
    if (entry >= 0 && entry != added.id)
        return FAIL(error, STATUS_INVALID, "tokens %d and %d are spelled alike" REPAIR_TOKENIZER,
                    entry, added.id);
    TokenInfo *token = &vocabulary->tokens[added.id];
    token->special = added.special;
    if (entry >= 0 || (token->bytes.size > 0 && str_equal(token->bytes, added.spelling)))
        return STATUS_OK;
    return claim_id(vocabulary, added.id, added.spelling, error);
}

Status vocabulary_build(Vocabulary *vocabulary, const TokenizerSpec *spec, Error *error) {
    if (spec->entry_count == 0)
        return FAIL(error, STATUS_INVALID, "the vocabulary is empty" REPAIR_TOKENIZER);
    Token last = 0;
    for (size_t i = 0; i < spec->entry_count; i++)
        last = MAX(last, spec->entries[i].id);
    for (size_t i = 0; i < spec->added_count; i++)
        last = MAX(last, spec->added[i].id);
    const size_t slot_count = next_power_of_two(2 * spec->entry_count);
    *vocabulary = (Vocabulary){
        .tokens = mem_alloc((size_t)last + 1, sizeof(TokenInfo)),
        .size = last + 1,
        .slots = mem_alloc(slot_count, sizeof(Token)),
        .slot_mask = slot_count - 1,
    };
    memset(vocabulary->slots, -1, slot_count * sizeof(Token));

    AUTO(buffer_free) Buffer bytes = {0};
    for (size_t i = 0; i < spec->entry_count; i++)
        TRY(add_entry(vocabulary, spec->entries[i], &bytes, error));
    for (size_t i = 0; i < spec->added_count; i++)
        TRY(add_added(vocabulary, spec->added[i], &bytes, error));
    return STATUS_OK;
}

void vocabulary_free(Vocabulary *vocabulary) {
    free(vocabulary->tokens);
    free(vocabulary->slots);
    arena_free(&vocabulary->text);
    *vocabulary = (Vocabulary){0};
}
