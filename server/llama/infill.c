// POST /infill. The prompt is llama.cpp's, token for token:
//
//     <repo>myproject\n <separator>NAME\n TEXT ... <separator>filename\n
//     <prefix> input_prefix prompt <suffix> input_suffix <middle>
#include "engine/base/sizes.h"
#include "server/llama/llama.h"
#include "server/llama/request.h"

enum {
    BATCH_TOKENS = 2048, // llama.cpp's default --batch-size, which prefix and suffix share
    MAX_SPELLINGS = 6,
};

static Token find_token(const Engine *engine, const char *const spellings[MAX_SPELLINGS]) {
    Token id = -1;
    for (int i = 0; i < MAX_SPELLINGS && spellings[i] && id < 0; i++)
        id = engine_find_token(engine, str_from(spellings[i]));
    return id;
}

FimTokens llama_find_fim_tokens(const Engine *engine) {
    static const char *const spellings[][MAX_SPELLINGS] = {
        {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>",
         "<|code_prefix|>"},
        {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>",
         "<|code_suffix|>"},
        {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>",
         "<|code_middle|>"},
        {"<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<PAD>"},
        {"<|repo_name|>", "<|fim_repo|>", "<reponame>", "<fim-repo>", "<REPO>"},
        {"<|file_sep|>"},
    };
    return (FimTokens){find_token(engine, spellings[0]), find_token(engine, spellings[1]),
                       find_token(engine, spellings[2]), find_token(engine, spellings[3]),
                       find_token(engine, spellings[4]), find_token(engine, spellings[5])};
}

typedef struct {
    TokenList extra;  // other files
    TokenList start;  // what the tokenizer puts before a text
    TokenList prefix; // the lines above the cursor
    TokenList line;   // its own, up to it
    TokenList suffix;
} Parts;

static const TextOptions plain = {.is_plain = true};

static Status add_extra(Call *call, Str text, TokenList *extra) {
    return prompt_append_text(call, text, "input_extra", plain, extra);
}

static Status add_heading(Call *call, Token mark, Str name, TokenList *extra) {
    token_list_push(extra, mark);
    AUTO(buffer_free) Buffer line = {0};
    buffer_append(&line, name);
    buffer_append_byte(&line, '\n');
    return add_extra(call, buffer_str(&line), extra);
}

static Status read_extra(Call *call, FimTokens fim, TokenList *extra) {
    if (fim.repo >= 0)
        TRY(add_heading(call, fim.repo, STR("myproject"), extra));
    JSON_FOR_EACH (chunk, field_of_type(call, call->body, "input_extra", JSON_ARRAY)) {
        const Json *text = json_get(chunk, "text"), *name = json_get(chunk, "filename");
        if (json_type(text) != JSON_STRING || (name && json_type(name) != JSON_STRING))
            return REJECT(call, "input_extra",
                          "each item of input_extra must have a text, and may have a filename; "
                          "send both as strings");
        TRY(fim.separator >= 0
                ? add_heading(call, fim.separator, name ? json_string(name) : STR("tmp"), extra)
                : add_extra(call, STR("\n\n--- snippet ---\n\n"), extra));
        TRY(add_extra(call, json_string(text), extra));
    }
    TRY(call_status(call));
    return fim.separator >= 0 ? add_heading(call, fim.separator, STR("filename"), extra)
                              : STATUS_OK;
}

static Status read_parts(Call *call, FimTokens fim, Parts *parts) {
    const Json *body = call->body;
    const Str line = json_string(field_of_type(call, body, "prompt", JSON_STRING));
    TRY(llama_read_text(call, json_get(body, "input_prefix"), "input_prefix", plain,
                        &parts->prefix));
    TRY(llama_read_text(call, json_get(body, "input_suffix"), "input_suffix", plain,
                        &parts->suffix));
    TRY(prompt_append_text(call, line, "prompt", plain, &parts->line));
    TRY(prompt_append_text(call, STR(""), "prompt", (TextOptions){.add_special_tokens = true},
                           &parts->start));
    return read_extra(call, fim, &parts->extra);
}

// Both take up to `most` tokens, which may be negative.
static void add_first(TokenList *out, const TokenList *part, int64_t most) {
    for (int64_t i = 0; i < MIN(most, (int64_t)part->count); i++)
        token_list_push(out, part->ids[i]);
}

static void add_last(TokenList *out, const TokenList *part, int64_t most) {
    for (int64_t i = MAX((int64_t)part->count - most, 0); i < (int64_t)part->count; i++)
        token_list_push(out, part->ids[i]);
}

// The other files get a fixed share of the context, so that they stay cached while the user types.
// Where llama.cpp's shares would leave no room for the reply, these are smaller.
static Tokens join_parts(Call *call, const LlamaRequest *llama, FimTokens fim, const Parts *parts) {
    const int64_t context = engine_info(call->engine)->max_model_len;
    const int64_t batch = MIN(BATCH_TOKENS, context / 2), quarter = batch / 4;
    AUTO(token_list_free) TokenList file = {0};
    TokenList whole = {0};
    add_first(&file, &parts->start, INT32_MAX);
    token_list_push(&file, fim.prefix);
    add_last(&file, &parts->prefix, 3 * quarter);
    add_first(&file, &parts->line, INT32_MAX);

    // A request that only warms the cache stops where later ones will part from it, since a
    // recurrent state cannot be rewound.
    if (llama->n_predict != 0) {
        token_list_push(&file, fim.suffix);
        add_first(&file, &parts->suffix, quarter - 2 - (int64_t)parts->line.count);
        token_list_push(&file, fim.middle);
    }
    const int64_t reply = llama->n_predict < 0 ? quarter : MIN(llama->n_predict, quarter);
    add_last(&whole, &parts->extra,
             MIN(context - batch + 2, context - (int64_t)file.count - MAX(reply, 1)));
    add_first(&whole, &file, INT32_MAX);
    return tokens_keep(call, &whole);
}

static Status read_prompt(Call *call, const LlamaRequest *llama, FimTokens fim, Prompt *prompt) {
    static const char *const texts[] = {"input_prefix", "input_suffix", "input_extra", "prompt"};
    Parts parts = {0};
    const Status status = read_parts(call, fim, &parts);
    if (status == STATUS_OK)
        prompt->tokens = join_parts(call, llama, fim, &parts);
    TokenList *lists[] = {&parts.extra, &parts.start, &parts.prefix, &parts.line, &parts.suffix};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        token_list_free(lists[i]);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        json_remove(call->body, json_get(call->body, texts[i]));
    TRY(status);
    TRY(llama_check_context(call, prompt->tokens.count));
    return prompt_spell(call, prompt->tokens, "prompt", &prompt->echo);
}

Status route_llama_infill(Call *call) {
    const FimTokens fim = llama_find_fim_tokens(call->engine);
    if (fim.prefix < 0 || fim.suffix < 0 || fim.middle < 0)
        return CALL_FAIL(call, 501, NULL,
                         "Infill is not supported by this model: its tokenizer has no %s token for "
                         "fill-in-the-middle; serve a model that has them, such as Qwen3.5",
                         fim.prefix < 0   ? "prefix"
                         : fim.suffix < 0 ? "suffix"
                                          : "middle");
    LlamaRequest llama;
    TRY(llama_read_request(call, &llama));
    Prompt prompt = {0};
    TRY(read_prompt(call, &llama, fim, &prompt));
    llama.completion.prompts = &prompt;
    llama.completion.prompt_count = 1;
    return llama_respond(call, &llama);
}
