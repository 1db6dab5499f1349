#include "engine/text/tokenizer/config.h"

#include "engine/base/sizes.h"
#include "engine/files/gguf_vocabulary.h"
#include "engine/files/model_files.h"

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

static void add_named_template(Json *list, const char *name, GgufValue source) {
    Json *entry = json_add(list, NULL, json_new_object());
    json_add_string(entry, "name", str_from(name));
    gguf_add_to_json(entry, "template", source);
}

static Status read_gguf(const GgufModel *model, Json *config, Error *error) {
    static const char *const roles[][2] = {
        {"bos_token_id", "bos_token"},       {"eos_token_id", "eos_token"},
        {"unknown_token_id", "unk_token"},   {"padding_token_id", "pad_token"},
        {"seperator_token_id", "sep_token"}, // the format's spelling
        {"mask_token_id", "mask_token"},
    };
    (void)error;
    const GgufKeys *keys = &model->keys;
    json_add_string(config, "tokenizer_class", STR("PreTrainedTokenizerFast"));
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        const int64_t id = gguf_integer(gguf_tokenizer_key(keys, roles[i][0]), -1);
        for (GgufToken token = gguf_before_tokens(keys); token.id < id && gguf_next_token(&token);)
            if (token.id == id)
                json_add_string(config, roles[i][1], token.spelling);
    }
    const GgufValue usual = gguf_get(keys, "tokenizer.chat_template");
    const GgufValue with_tools = gguf_get(keys, "tokenizer.chat_template.tool_use");
    if (usual.data && with_tools.data) {
        Json *list = json_add(config, "chat_template", json_new_array());
        add_named_template(list, "default", usual);
        add_named_template(list, "tool_use", with_tools);
    } else {
        gguf_add_to_json(config, "chat_template", usual);
    }
    return STATUS_OK;
}

Status tokenizer_config_read(const char *model, Json **config, Error *error) {
    return model_is_gguf(model)
               ? gguf_read_json(model, read_gguf, config, error)
               : model_read_optional_json(model, "tokenizer_config.json", config, error);
}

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
