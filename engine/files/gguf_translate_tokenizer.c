// tokenizer.json and tokenizer_config.json. A GGUF file lists the tokens and merges, but only names
// the way in which text is cut before merging.
#include <inttypes.h>
#include <stdio.h>

#include "engine/base/json.h"
#include "engine/base/sizes.h"
#include "engine/files/gguf_translate.h"
#include "engine/files/split_patterns.h"
#include "engine/load/family.h"

#define DOWNLOAD_AGAIN "; delete the file and download it again"
#define OTHER_TOKENIZER "; use a model with a tokenizer like Qwen's, SmolLM's or Llama 3's"

// The values of tokenizer.ggml.token_type that are not ordinary entries.
enum {
    TOKEN_UNKNOWN = 2,
    TOKEN_CONTROL = 3,
    TOKEN_USER_DEFINED = 4,
    TOKEN_UNUSED = 5, // pads the list to the rows of the embedding
};

typedef struct {
    const char *names[4]; // in tokenizer.ggml.pre
    const char *pattern;  // may be NULL
    bool then_gpt2_pattern, ignore_merges;
    bool nfc, add_bos; // unless a key says otherwise
} PreTokenizer;

static const PreTokenizer pre_tokenizers[] = {
    {{"qwen35"}, QWEN35_PATTERN, .nfc = true},
    {{"qwen2", "deepseek-r1-qwen"}, QWEN2_PATTERN, .nfc = true},
    {{"llama-bpe", "llama3", "llama-v3"}, LLAMA3_PATTERN, .ignore_merges = true, .add_bos = true},
    {{"smollm", "starcoder", "refact"}, "\\p{N}", .then_gpt2_pattern = true},
    {{"gpt-2", "gpt2"}, .then_gpt2_pattern = true},
};

// Walks the tokens and their types together.
typedef struct {
    GgufValue spellings, types, scores; // those still to come
    int64_t id, type;
    Str spelling;
} TokenCursor;

static GgufValue get(const GgufKeys *keys, const char *key) {
    char name[64];
    snprintf(name, sizeof name, "tokenizer.ggml.%s", key);
    return gguf_get(keys, name);
}

static TokenCursor before_tokens(const GgufKeys *keys) {
    return (TokenCursor){get(keys, "tokens"), get(keys, "token_type"), get(keys, "scores"),
                         .id = -1};
}

// Ollama pads the list with user-defined tokens, which a prompt could then spell.
static bool is_padding(const TokenCursor *token, double score) {
    return token->type == TOKEN_USER_DEFINED && score == -1 &&
           str_starts_with(token->spelling, STR("[PAD"));
}

static bool next_token(TokenCursor *token) {
    const GgufValue spelling = gguf_take(&token->spellings);
    token->id++;
    token->spelling = gguf_string(spelling);
    token->type = gguf_integer(gguf_take(&token->types), 0);
    if (is_padding(token, gguf_number(gguf_take(&token->scores), 0)))
        token->type = TOKEN_UNUSED;
    return spelling.data != NULL;
}

static bool is_added(const TokenCursor *token) {
    return token->type == TOKEN_UNKNOWN || token->type == TOKEN_CONTROL ||
           token->type == TOKEN_USER_DEFINED;
}

static const char *json_flag(bool flag) {
    return flag ? "true" : "false";
}

// Goes before each item of a list or an object.
static void separate(Buffer *out) {
    if (!str_ends_with(buffer_str(out), STR("[")) && !str_ends_with(buffer_str(out), STR("{")))
        buffer_append_byte(out, ',');
}

// Added tokens are plain text, which reads the same in the byte-level alphabet if it is this.
static bool is_visible_ascii(Str text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < '!' || text.data[i] > '~')
            return false;
    return true;
}

// A merge may lead to an added token, so those are entries too where they can be.
static void write_model(const GgufKeys *keys, const PreTokenizer *pre, Buffer *out) {
    buffer_printf(out, "\"model\":{\"type\":\"BPE\",\"ignore_merges\":%s,\"vocab\":{",
                  json_flag(pre->ignore_merges));
    for (TokenCursor token = before_tokens(keys); next_token(&token);) {
        if (token.type == TOKEN_UNUSED || (is_added(&token) && !is_visible_ascii(token.spelling)))
            continue;
        separate(out);
        json_write_string(out, token.spelling);
        buffer_printf(out, ":%" PRId64, token.id);
    }
    buffer_append(out, STR("},\"merges\":"));
    gguf_write_json(out, get(keys, "merges"));
    buffer_append(out, STR("},"));
}

static void write_added_tokens(const GgufKeys *keys, Buffer *out) {
    buffer_append(out, STR("\"added_tokens\":["));
    for (TokenCursor token = before_tokens(keys); next_token(&token);) {
        if (!is_added(&token))
            continue;
        separate(out);
        buffer_printf(out, "{\"id\":%" PRId64 ",\"special\":%s,\"normalized\":false,\"content\":",
                      token.id, json_flag(token.type != TOKEN_USER_DEFINED));
        json_write_string(out, token.spelling);
        buffer_append_byte(out, '}');
    }
    buffer_append(out, STR("],"));
}

static void write_pre_tokenizer(const GgufKeys *keys, const PreTokenizer *pre, Buffer *out) {
    if (gguf_flag(get(keys, "normalizer.nfc"), pre->nfc))
        buffer_append(out, STR("\"normalizer\":{\"type\":\"NFC\"},"));
    buffer_append(out, STR("\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":["));
    if (pre->pattern) {
        buffer_printf(out, "{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":{\"Regex\":");
        json_write_string(out, str_from(pre->pattern));
        buffer_append(out, STR("}},"));
    }
    buffer_printf(out, "{\"type\":\"ByteLevel\",\"use_regex\":%s}]},",
                  json_flag(pre->then_gpt2_pattern));
}

static void write_post_processor(const GgufKeys *keys, const PreTokenizer *pre, Buffer *out) {
    const int64_t bos = gguf_integer(get(keys, "bos_token_id"), -1);
    const int64_t eos = gguf_integer(get(keys, "eos_token_id"), -1);
    const bool add_bos = gguf_flag(get(keys, "add_bos_token"), pre->add_bos) && bos >= 0;
    const bool add_eos = gguf_flag(get(keys, "add_eos_token"), false) && eos >= 0;
    buffer_printf(out,
                  "\"post_processor\":{\"type\":\"TemplateProcessing\","
                  "\"single\":[%s{\"Sequence\":{}}%s],\"special_tokens\":{"
                  "\"bos\":{\"ids\":[%" PRId64 "]},\"eos\":{\"ids\":[%" PRId64 "]}}}",
                  add_bos ? "{\"SpecialToken\":{\"id\":\"bos\"}}," : "",
                  add_eos ? ",{\"SpecialToken\":{\"id\":\"eos\"}}" : "", bos, eos);
}

// The converter names it by how a sample text comes out, which two of them may have in common.
static Str pre_tokenizer_name(const GgufKeys *keys) {
    const Str name = gguf_string(get(keys, "pre"));
    const Family *family;
    if (family_find_gguf(gguf_string(gguf_get(keys, "general.architecture")), &family,
                         &(Error){{0}}) != STATUS_OK)
        return name;
    const Rename own = family->gguf.pre_tokenizer;
    return own.name && str_is(name, own.name) ? str_from(own.stored) : name;
}

static Status find_pre_tokenizer(const GgufKeys *keys, const PreTokenizer **found, Error *error) {
    const Str name = pre_tokenizer_name(keys);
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
    const Str kind = gguf_string(get(keys, "model"));
    const GgufValue tokens = get(keys, "tokens"), types = get(keys, "token_type");
    if (str_is(kind, "no_vocab") || str_is(kind, "none") || (kind.size == 0 && !tokens.data))
        return FAIL(error, STATUS_NOT_FOUND, "it has no vocabulary; send token ids");
    if (!str_is(kind, "gpt2"))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "tokenizer.ggml.model \"%.*s\" is not implemented" OTHER_TOKENIZER,
                    (int)MIN(kind.size, 64), kind.data);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (gguf_flag(get(keys, refused[i]), false))
            return FAIL(error, STATUS_UNSUPPORTED,
                        "tokenizer.ggml.%s is not implemented" OTHER_TOKENIZER, refused[i]);

    const GgufValue merges = get(keys, "merges");
    const char *bad = !tokens.is_array || tokens.type != GGUF_STRING   ? "tokens"
                      : !merges.is_array || merges.type != GGUF_STRING ? "merges"
                      : types.data && types.count != tokens.count      ? "token_type"
                                                                       : NULL;
    if (bad)
        return FAIL(error, STATUS_INVALID,
                    "the key tokenizer.ggml.%s is missing or malformed" DOWNLOAD_AGAIN, bad);
    return STATUS_OK;
}

Status gguf_translate_tokenizer(const GgufModel *model, Buffer *out, Error *error) {
    const GgufKeys *keys = &model->keys;
    const PreTokenizer *pre;
    TRY(check_vocabulary(keys, error));
    TRY(find_pre_tokenizer(keys, &pre, error));
    buffer_append_byte(out, '{');
    write_model(keys, pre, out);
    write_added_tokens(keys, out);
    write_pre_tokenizer(keys, pre, out);
    write_post_processor(keys, pre, out);
    buffer_append_byte(out, '}');
    return STATUS_OK;
}

static void write_named_tokens(const GgufKeys *keys, Buffer *out) {
    static const char *const roles[][2] = {
        {"bos_token_id", "bos_token"},
        {"eos_token_id", "eos_token"},
        {"unknown_token_id", "unk_token"},
        {"padding_token_id", "pad_token"},
        {"seperator_token_id", "sep_token"},
        {"mask_token_id", "mask_token"}, // the format's spelling
    };
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        const int64_t id = gguf_integer(get(keys, roles[i][0]), -1);
        for (TokenCursor token = before_tokens(keys); token.id < id && next_token(&token);) {
            if (token.id == id) {
                buffer_printf(out, ",\"%s\":", roles[i][1]);
                json_write_string(out, token.spelling);
            }
        }
    }
}

Status gguf_translate_tokenizer_config(const GgufModel *model, Buffer *out, Error *error) {
    const GgufValue usual = gguf_get(&model->keys, "tokenizer.chat_template");
    const GgufValue with_tools = gguf_get(&model->keys, "tokenizer.chat_template.tool_use");
    if (!get(&model->keys, "tokens").data && !usual.data)
        return FAIL(error, STATUS_NOT_FOUND, "it has no vocabulary and no template");
    buffer_append(out, STR("{\"tokenizer_class\":\"PreTrainedTokenizerFast\""));
    write_named_tokens(&model->keys, out);
    buffer_append(out, STR(",\"chat_template\":"));
    if (usual.data && with_tools.data) {
        buffer_append(out, STR("[{\"name\":\"default\",\"template\":"));
        gguf_write_json(out, usual);
        buffer_append(out, STR("},{\"name\":\"tool_use\",\"template\":"));
        gguf_write_json(out, with_tools);
        buffer_append(out, STR("}]"));
    } else {
        gguf_write_json(out, usual);
    }
    buffer_append_byte(out, '}');
    return STATUS_OK;
}

int64_t gguf_added_token_id(const GgufKeys *keys, const char *spelling) {
    for (TokenCursor token = before_tokens(keys); next_token(&token);)
        if (is_added(&token) && str_is(token.spelling, spelling))
            return token.id;
    return -1;
}

// The converter keeps only one of a model's end ids. llama.cpp knows the others by their spelling,
// and Ollama lists them.
void gguf_write_end_ids(const GgufKeys *keys, Buffer *out) {
    static const char *const spellings[] = {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>",
                                            "<|eot_id|>", "<|eom_id|>"};
    buffer_printf(
        out, "[%" PRId64 ",%" PRId64 ",%" PRId64, gguf_integer(get(keys, "eos_token_id"), -1),
        gguf_integer(get(keys, "eot_token_id"), -1), gguf_integer(get(keys, "eom_token_id"), -1));
    for (GgufValue ids = get(keys, "eos_token_ids"); ids.count > 0;)
        buffer_printf(out, ",%" PRId64, gguf_integer(gguf_take(&ids), -1));
    for (TokenCursor token = before_tokens(keys); next_token(&token);)
        for (size_t i = 0; i < COUNT_OF(spellings) && token.type == TOKEN_CONTROL; i++)
            if (str_is(token.spelling, spellings[i]))
                buffer_printf(out, ",%" PRId64, token.id);
    buffer_append_byte(out, ']');
}
