// POST /completion and /completions
#include "server/llama/llama.h"
#include "server/llama/request.h"

static Status read_prompt(Call *call, const Json *value, Prompt *prompt) {
    if (json_first(json_get(value, "multimodal_data")))
        return REJECT(call, "prompt",
                      "multimodal_data is not supported; send images to /v1/chat/completions");
    if (json_type(value) == JSON_OBJECT)
        value = json_get(value, "prompt_string");
    TokenList list = {0};
    const Status status =
        llama_read_text(call, value, "prompt", (TextOptions){.add_special_tokens = true}, &list);
    prompt->tokens = tokens_keep(call, &list);
    TRY(status);
    if (prompt->tokens.count == 0)
        return REJECT(call, "prompt", "prompt is empty; send at least one token");
    TRY(llama_check_context(call, prompt->tokens.count));
    return engine_info(call->engine)->has_tokenizer
               ? prompt_spell(call, prompt->tokens, "prompt", &prompt->echo)
               : STATUS_OK;
}

// A list with a token id in it is one prompt.
static bool holds_several(const Json *field) {
    JSON_FOR_EACH (item, field)
        if (json_type(item) == JSON_INTEGER)
            return false;
    return json_type(field) == JSON_ARRAY && json_first(field);
}

Status route_llama_completion(Call *call) {
    LlamaRequest llama;
    TRY(llama_read_request(call, &llama));
    const Json *field = json_get(call->body, "prompt");
    const bool several = holds_several(field);
    const size_t count = several ? json_count(field) : 1;
    if (count * llama.completion.n > MAX_CHOICES)
        return REJECT(call, "prompt",
                      "the number of prompts times n_cmpl is more than %d; ask for less at a time",
                      MAX_CHOICES);

    Prompt *prompts = arena_alloc(&call->arena, count, sizeof *prompts);
    const Json *value = several ? json_first(field) : field;
    for (size_t i = 0; i < count; i++, value = json_next(value))
        TRY(read_prompt(call, value, &prompts[i]));
    json_remove(call->body, field);
    llama.completion.prompts = prompts;
    llama.completion.prompt_count = count;
    return llama_respond(call, &llama);
}
