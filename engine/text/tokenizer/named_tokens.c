#include "engine/text/tokenizer/named_tokens.h"

#include "engine/base/sizes.h"

enum {
    MAX_NEW_TOKENS = 256,
    MAX_COMPARISONS = 1 << 26, // bounds the time that a file can claim
};

typedef struct {
    TokenizerSpec *spec;
    AddedToken *added; // the spec's, with room for the new ones
    size_t capacity, comparisons;
    Token next_id, id_limit;
} Adder;

Str named_token_spelling(const Json *token) {
    return json_string(json_type(token) == JSON_OBJECT ? json_get(token, "content") : token);
}

static void add(Adder *adder, const Json *token) {
    TokenizerSpec *spec = adder->spec;
    const Str spelling = named_token_spelling(token);
    if (spelling.size == 0 || spec->added_count == adder->capacity ||
        adder->comparisons > MAX_COMPARISONS)
        return;
    for (size_t i = 0; i < spec->added_count; i++, adder->comparisons++)
        if (str_equal(spec->added[i].spelling, spelling))
            return;
    Token id = -1;
    for (size_t i = 0; i < spec->entry_count && id < 0; i++, adder->comparisons++)
        if (str_equal(spec->entries[i].spelling, spelling))
            id = spec->entries[i].id;
    if (id < 0 && adder->next_id < adder->id_limit)
        id = adder->next_id++;
    if (id >= 0)
        adder->added[spec->added_count++] = (AddedToken){spelling, id, .special = true};
}

void named_tokens_add(TokenizerSpec *spec, const Json *config, Token id_limit, Arena *arena) {
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    Adder adder = {
        .spec = spec, .capacity = spec->added_count + MAX_NEW_TOKENS, .id_limit = id_limit};
    adder.added = arena_alloc(arena, adder.capacity, sizeof *adder.added);
    for (size_t i = 0; i < spec->added_count; i++) {
        adder.added[i] = spec->added[i];
        adder.next_id = MAX(adder.next_id, spec->added[i].id + 1);
    }
    for (size_t i = 0; i < spec->entry_count; i++)
        adder.next_id = MAX(adder.next_id, spec->entries[i].id + 1);
    spec->added = adder.added;

    for (size_t i = 0; i < COUNT_OF(roles); i++)
        add(&adder, json_get(config, roles[i]));
    JSON_FOR_EACH (member, config)
        if (str_ends_with(json_key(member), STR("_token")))
            add(&adder, member);
    const Json *extra = json_get(config, "extra_special_tokens");
    JSON_FOR_EACH (token, json_first(extra) ? extra : json_get(config, "additional_special_tokens"))
        add(&adder, token);
}
