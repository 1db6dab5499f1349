// Reads a GGUF file's vocabulary into a TokenizerSpec. The file lists the tokens and merges, but
// only names the way in which text is cut before merging.
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/gguf_vocabulary.h"
#include "engine/text/tokenizer/config.h"
#include "engine/text/tokenizer/split_patterns.h"

typedef struct {
    const char *names[4];    // in tokenizer.ggml.pre
    const char *patterns[2]; // the second may be NULL
    bool ignore_merges;
    bool nfc, add_bos; // unless a key says otherwise
} PreTokenizer;

static const PreTokenizer pre_tokenizers[] = {
    {{"qwen35"}, {QWEN35_PATTERN}, .nfc = true},
    {{"qwen2", "deepseek-r1-qwen"}, {QWEN2_PATTERN}, .nfc = true},
    {{"llama-bpe", "llama3", "llama-v3"}, {LLAMA3_PATTERN}, .ignore_merges = true, .add_bos = true},
    {{"smollm", "starcoder", "refact"}, .patterns = {"\\p{N}", GPT2_PATTERN}},
    {{"gpt-2", "gpt2"}, .patterns = {GPT2_PATTERN}},
};

static Status malformed(const char *key, Error *error) {
    return FAIL(error, STATUS_INVALID,
                "the key tokenizer.ggml.%s is missing or malformed; delete the file and download "
                "it again",
                key);
}

static Status find_pre_tokenizer(const GgufKeys *keys, const PreTokenizer **found, Error *error) {
    // The converter names it by how a sample text comes out, which two of them may have in common.
    Str name = gguf_string(gguf_tokenizer_key(keys, "pre"));
    if (str_is(gguf_architecture(keys), "granitemoe") && str_is(name, "refact"))
        name = STR("gpt-2");
    for (*found = pre_tokenizers; *found < pre_tokenizers + COUNT_OF(pre_tokenizers); (*found)++)
        for (const char *const *known = (*found)->names; *known; known++)
            if (str_is(name, *known))
                return STATUS_OK;
    if (name.size == 0)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "it lacks tokenizer.ggml.pre, which says how to cut text; convert the model "
                    "again with a newer llama.cpp");
    return FAIL(error, STATUS_UNSUPPORTED,
                "tokenizer.ggml.pre \"%.*s\" is not implemented" OTHER_TOKENIZER,
                (int)MIN(name.size, 64), name.data);
}

static Status check_vocabulary(const GgufKeys *keys, Error *error) {
    static const char *const refused[] = {"add_space_prefix", "normalizer.lowercase",
                                          "normalizer.strip_accents"};
    const Str kind = gguf_string(gguf_tokenizer_key(keys, "model"));
    const GgufValue tokens = gguf_tokenizer_key(keys, "tokens"),
                    types = gguf_tokenizer_key(keys, "token_type");
    if (STR_IS_ANY(kind, "no_vocab", "none") || (kind.size == 0 && !tokens.data))
        return FAIL(error, STATUS_NOT_FOUND, "it has no vocabulary; send token ids");
    if (!str_is(kind, "gpt2"))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "tokenizer.ggml.model \"%.*s\" is not implemented" OTHER_TOKENIZER,
                    (int)MIN(kind.size, 64), kind.data);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (gguf_flag(gguf_tokenizer_key(keys, refused[i]), false))
            return FAIL(error, STATUS_UNSUPPORTED,
                        "tokenizer.ggml.%s is not implemented" OTHER_TOKENIZER, refused[i]);

    const GgufValue merges = gguf_tokenizer_key(keys, "merges");
    if (!tokens.is_array || tokens.type != GGUF_STRING || tokens.count > TOKEN_ID_LIMIT)
        return malformed("tokens", error);
    if (!merges.is_array || merges.type != GGUF_STRING)
        return malformed("merges", error);
    return types.data && types.count != tokens.count ? malformed("token_type", error) : STATUS_OK;
}

static Str repaired(Str text, Arena *arena) {
    return utf8_is_valid(text) ? text : utf8_copy_repaired(arena, text);
}

// Added tokens are plain text, which reads the same in the byte-level alphabet if it is this.
static bool is_visible_ascii(Str text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < '!' || text.data[i] > '~')
            return false;
    return true;
}

// A merge may lead to an added token, so those are entries too where they can be.
static void read_tokens(const GgufKeys *keys, TokenizerSpec *spec, Arena *arena) {
    GgufToken token = gguf_before_tokens(keys);
    VocabularyEntry *entries = arena_alloc(arena, token.spellings.count, sizeof *entries);
    AddedToken *added = arena_alloc(arena, token.spellings.count, sizeof *added);
    while (gguf_next_token(&token)) {
        const Str spelling = repaired(token.spelling, arena);
        if (token.is_added)
            added[spec->added_count++] = (AddedToken){
                spelling, (Token)token.id, .special = token.type != GGUF_TOKEN_USER_DEFINED};
        if (token.is_added ? is_visible_ascii(spelling) : token.type != GGUF_TOKEN_UNUSED)
            entries[spec->entry_count++] = (VocabularyEntry){spelling, (Token)token.id};
    }
    spec->entries = entries;
    spec->added = added;
}

static Status read_merges(const GgufKeys *keys, TokenizerSpec *spec, Arena *arena, Error *error) {
    GgufValue lines = gguf_tokenizer_key(keys, "merges");
    MergeRule *rules = arena_alloc(arena, lines.count, sizeof *rules);
    spec->merges = rules;
    while (lines.count > 0)
        if (!merge_rule_parse(repaired(gguf_string(gguf_take(&lines)), arena),
                              &rules[spec->merge_count++]))
            return malformed("merges", error);
    return STATUS_OK;
}

// Qwen3.5 has its own whatever the file names, for the reason that class.h gives.
static void read_splitting(const GgufKeys *keys, const PreTokenizer *pre, TokenizerSpec *spec) {
    const bool is_qwen35 = str_starts_with(gguf_architecture(keys), STR("qwen35"));
    if (is_qwen35)
        pre = &pre_tokenizers[0];
    spec->nfc = is_qwen35 || gguf_flag(gguf_tokenizer_key(keys, "normalizer.nfc"), pre->nfc);
    spec->ignore_merges = pre->ignore_merges;
    for (size_t i = 0; i < COUNT_OF(pre->patterns) && pre->patterns[i]; i++)
        spec->patterns[spec->pattern_count++] = str_from(pre->patterns[i]);
}

// Puts the id under `id_key` on one side of the text, if the flag under `flag_key` says so.
static Status read_side(const GgufKeys *keys, const char *flag_key, bool usual, const char *id_key,
                        TokenList *side, Error *error) {
    const int64_t id = gguf_integer(gguf_tokenizer_key(keys, id_key), -1);
    if (id < 0 || !gguf_flag(gguf_tokenizer_key(keys, flag_key), usual))
        return STATUS_OK;
    if (id >= TOKEN_ID_LIMIT)
        return malformed(id_key, error);
    token_list_push(side, (Token)id);
    return STATUS_OK;
}

// The spec points into `keys`, `config` and `arena`.
static Status read_spec(const GgufKeys *keys, const Json *config, Arena *arena, TokenizerSpec *spec,
                        Error *error) {
    const PreTokenizer *pre;
    TRY(check_vocabulary(keys, error));
    TRY(find_pre_tokenizer(keys, &pre, error));
    read_splitting(keys, pre, spec);
    read_tokens(keys, spec, arena);
    TRY(read_merges(keys, spec, arena, error));
    named_tokens_add(spec, config, (Token)gguf_tokenizer_key(keys, "tokens").count, arena);
    spec->eos = json_get_string(config, "eos_token");
    TRY(read_side(keys, "add_bos_token", pre->add_bos, "bos_token_id", &spec->prefix, error));
    return read_side(keys, "add_eos_token", false, "eos_token_id", &spec->suffix, error);
}

Status tokenizer_from_gguf(const char *path, Tokenizer **tokenizer, Error *error) {
    AUTO(json_free) Json *config = NULL;
    TRY(tokenizer_config_read(path, &config, error));
    TokenizerSpec spec = {0};
    AUTO(arena_free) Arena arena = {0};
    AUTO(gguf_model_close) GgufModel model;
    Status status = gguf_model_open(path, &model, error);
    if (status == STATUS_OK)
        status = read_spec(&model.keys, config, &arena, &spec, error);
    if (status == STATUS_OK)
        status = tokenizer_build(&spec, tokenizer, error);
    token_list_free(&spec.prefix);
    token_list_free(&spec.suffix);
    return error_within(path, status, error);
}
