// POST /tokenize, /detokenize and /v1/chat/completions/render
#include "engine/base/utf8.h"
#include "server/api/prompt.h"
#include "server/openai/openai.h"
#include "server/openai/request.h"

static Status read_tokens(Call *call, Tokens *tokens) {
    if (json_get(call->body, "messages"))
        return openai_tokenize_chat(call, tokens);
    const Json *prompt = field_of_type(call, call->body, "prompt", JSON_STRING);
    if (!prompt)
        return REJECT(call, "prompt",
                      "there is nothing to tokenize; send prompt, messages or content");
    return prompt_from_text(call, json_string(prompt), tokens);
}

// As byte-level vocabularies spell a token: a byte that would not show is a letter from U+0100 on.
static void put_spelling(JsonWriter *out, Str bytes) {
    AUTO(buffer_free) Buffer spelling = {0};
    for (size_t i = 0; i < bytes.size; i++) {
        const int byte = (uint8_t)bytes.data[i];
        utf8_append(&spelling, byte <= ' '                    ? 0x100 + byte
                               : byte >= 0x7F && byte <= 0xA0 ? 0x121 + byte - 0x7F
                               : byte == 0xAD                 ? 0x143
                                                              : byte);
    }
    json_put_string(out, NULL, buffer_str(&spelling));
}

Status route_tokenize(Call *call) {
    const bool with_spellings = field_bool(call, call->body, "return_token_strs", false);
    Tokens tokens;
    TRY(read_tokens(call, &tokens));
    TRY(call_claim(call, tokens.count * (with_spellings ? 16 : 8))); // for the JSON
    JsonWriter out = json_object_writer();
    json_put_count(&out, "count", tokens.count);
    json_put_integer(&out, "max_model_len", engine_info(call->engine)->max_model_len);
    put_tokens(&out, "tokens", tokens);
    (with_spellings ? json_begin_array : json_put_null)(&out, "token_strs");
    for (size_t i = 0; with_spellings && i < tokens.count; i++)
        put_spelling(&out, engine_token_bytes(call->engine, tokens.ids[i]));
    return call_respond(call, &out);
}

Status route_render(Call *call) {
    Tokens tokens;
    TRY(openai_tokenize_chat(call, &tokens));
    TRY(call_claim(call, tokens.count * 8)); // for the JSON
    JsonWriter out = json_object_writer();
    json_put_format(&out, "request_id", "chatcmpl-%s", call->id);
    json_put_text(&out, "model", call_model_name(call));
    put_tokens(&out, "token_ids", tokens);
    return call_respond(call, &out);
}

Status route_detokenize(Call *call) {
    const Json *field = json_get(call->body, "tokens");
    if (json_type(field) != JSON_ARRAY)
        return REJECT(call, "tokens", "tokens must be a list of token ids");
    const Tokens tokens = value_tokens(call, field, "tokens");
    TRY(call_status(call));

    // vLLM's clients and llama.cpp's send the same request, so it gets the answers of both.
    Str text;
    TRY(prompt_spell(call, tokens, "tokens", &text));
    TRY(call_claim(call, 2 * text.size));
    JsonWriter out = json_object_writer();
    json_put_string(&out, "prompt", text);
    json_put_string(&out, "content", text);
    return call_respond(call, &out);
}
