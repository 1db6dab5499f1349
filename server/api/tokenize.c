// POST /tokenize, /detokenize, /apply-template and /v1/chat/completions/render
#include "engine/base/utf8.h"
#include "server/api/llama.h"
#include "server/api/routes.h"

static Status read_tokens(Call *call, Tokens *tokens) {
    if (json_get(call->body, "messages"))
        return prompt_from_messages(call, SIZE_MAX, tokens);
    const Json *prompt = field_of_type(call, call->body, "prompt", JSON_STRING);
    if (!prompt)
        return REJECT(call, "prompt",
                      "there is nothing to tokenize; send prompt, messages or content");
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

// A part of a character is a list of bytes.
static Status write_pieces(Call *call, Buffer *out, Tokens tokens) {
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < tokens.count; i++) {
        const Str bytes = engine_token_bytes(call->engine, tokens.ids[i]);
        TRY(call_claim(call, 2 * (24 + 6 * bytes.size)));
        buffer_printf(out, "%s{\"id\":%d,\"piece\":", i > 0 ? "," : "", tokens.ids[i]);
        (utf8_is_valid(bytes) ? json_write_string : bytes_write)(out, bytes);
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
    return STATUS_OK;
}

// llama.cpp's form of the route.
static Status tokenize_content(Call *call, const Json *content) {
    const TextOptions options = {field_bool(call, call->body, "add_special", false),
                                 !field_bool(call, call->body, "parse_special", true)};
    const bool with_pieces = field_bool(call, call->body, "with_pieces", false);
    TRY(call_status(call));
    TokenList list = {0};
    Status status = llama_read_text(call, content, "content", options, &list);
    const Tokens tokens = tokens_keep(call, &list);
    TRY(status);
    TRY(call_claim(call, tokens.count * 8)); // for the JSON
    Buffer json = {0};
    buffer_append(&json, STR("{\"tokens\":"));
    if (with_pieces)
        status = write_pieces(call, &json, tokens);
    else
        tokens_write(&json, tokens);
    buffer_append_byte(&json, '}');
    if (status == STATUS_OK)
        call_respond(call, &json);
    buffer_free(&json);
    return status;
}

Status route_tokenize(Call *call) {
    const Json *content = json_get(call->body, "content");
    if (content && !json_get(call->body, "prompt") && !json_get(call->body, "messages"))
        return tokenize_content(call, content);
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

    // vLLM's clients and llama.cpp's send the same request, so it gets the answers of both.
    Str text;
    TRY(prompt_spell(call, tokens, "tokens", &text));
    TRY(call_claim(call, 2 * text.size));
    Buffer json = {0};
    buffer_append(&json, STR("{\"prompt\":"));
    json_write_string(&json, text);
    buffer_append(&json, STR(",\"content\":"));
    json_write_string(&json, text);
    buffer_append_byte(&json, '}');
    call_respond(call, &json);
    return STATUS_OK;
}

Status route_llama_apply_template(Call *call) {
    Tokens tokens;
    Str text;
    TRY(prompt_from_messages(call, SIZE_MAX, &tokens));
    TRY(prompt_spell(call, tokens, "messages", &text));
    Buffer json = {0};
    buffer_append(&json, STR("{\"prompt\":"));
    json_write_string(&json, text);
    buffer_append_byte(&json, '}');
    call_respond(call, &json);
    return STATUS_OK;
}
