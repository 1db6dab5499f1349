// POST /tokenize, /detokenize and /v1/chat/completions/render
#include "engine/base/utf8.h"
#include "server/api/prompt.h"
#include "server/api/routes.h"

static Status read_tokens(Call *call, Tokens *tokens) {
    if (json_get(call->body, "messages"))
        return prompt_from_messages(call, SIZE_MAX, tokens);
    const Json *prompt = field_of_type(call, call->body, "prompt", JSON_STRING);
    if (!prompt)
        return REJECT(call, "prompt", "there is nothing to tokenize; send prompt or messages");
    return prompt_from_text(call, json_string(prompt), tokens);
}

// As byte-level vocabularies spell a token: a byte that would not show is a letter from U+0100 on.
static void write_spelling(Buffer *out, Str bytes) {
    Buffer spelling = {0};
    for (size_t i = 0; i < bytes.size; i++) {
        const int byte = (uint8_t)bytes.data[i];
        utf8_append(&spelling, byte <= ' '                    ? 0x100 + byte
                               : byte >= 0x7F && byte <= 0xA0 ? 0x121 + byte - 0x7F
                               : byte == 0xAD                 ? 0x143
                                                              : byte);
    }
    json_write_string(out, buffer_str(&spelling));
    buffer_free(&spelling);
}

Status route_tokenize(Call *call) {
    const bool with_spellings = field_bool(call, call->body, "return_token_strs", false);
    Tokens tokens;
    TRY(read_tokens(call, &tokens));
    TRY(call_claim(call, tokens.count * (with_spellings ? 16 : 8))); // for the JSON
    Buffer json = {0};
    buffer_printf(&json, "{\"count\":%zu,\"max_model_len\":%d,\"tokens\":", tokens.count,
                  engine_info(call->engine)->max_model_len);
    tokens_write(&json, tokens);
    if (with_spellings) {
        buffer_append(&json, STR(",\"token_strs\":["));
        for (size_t i = 0; i < tokens.count; i++) {
            buffer_append(&json, i > 0 ? STR(",") : STR(""));
            write_spelling(&json, engine_token_bytes(call->engine, tokens.ids[i]));
        }
        buffer_append_byte(&json, ']');
    } else {
        buffer_append(&json, STR(",\"token_strs\":null"));
    }
    buffer_append_byte(&json, '}');
    call_respond(call, &json);
    return STATUS_OK;
}

Status route_render(Call *call) {
    Tokens tokens;
    TRY(prompt_from_messages(call, SIZE_MAX, &tokens));
    TRY(call_claim(call, tokens.count * 8)); // for the JSON
    Buffer json = {0};
    buffer_printf(&json, "{\"request_id\":\"chatcmpl-%s\",\"model\":", call->id);
    json_write_string(&json, str_from(call->service->model.names[0]));
    buffer_append(&json, STR(",\"token_ids\":"));
    tokens_write(&json, tokens);
    buffer_append_byte(&json, '}');
    call_respond(call, &json);
    return STATUS_OK;
}

Status route_detokenize(Call *call) {
    const Json *field = json_get(call->body, "tokens");
    if (json_type(field) != JSON_ARRAY)
        return REJECT(call, "tokens", "tokens must be a list of token ids");
    const Tokens tokens = value_tokens(call, field, "tokens");
    TRY(call_status(call));

    Buffer text = {0}, json = {0};
    Error error;
    const Status status =
        engine_detokenize(call->engine, tokens.ids, tokens.count, false, &text, &error);
    if (status == STATUS_OK) {
        buffer_append(&json, STR("{\"prompt\":"));
        json_write_string(&json, buffer_str(&text));
        buffer_append_byte(&json, '}');
        call_respond(call, &json);
    }
    buffer_free(&text);
    return call_relay(call, "tokens", status, &error);
}
