// POST /tokenize and /detokenize
#include "server/api/prompt.h"
#include "server/api/routes.h"

static Status read_tokens(Call *call, Tokens *tokens) {
    if (json_get(call->body, "messages"))
        return prompt_from_messages(call, tokens);
    const Json *prompt = field_of_type(call, call->body, "prompt", JSON_STRING);
    if (!prompt)
        return REJECT(call, "prompt", "there is nothing to tokenize; send prompt or messages");
    return prompt_from_text(call, json_string(prompt), tokens);
}

Status route_tokenize(Call *call) {
    fields_refuse(call, (const char *const[]){"return_token_strs"}, 1);
    Tokens tokens;
    TRY(read_tokens(call, &tokens));
    Buffer json = {0};
    buffer_printf(&json, "{\"count\":%zu,\"max_model_len\":%d,\"tokens\":[", tokens.count,
                  engine_info(call->engine)->max_model_len);
    for (size_t i = 0; i < tokens.count; i++)
        buffer_printf(&json, "%s%d", i > 0 ? "," : "", tokens.ids[i]);
    buffer_append(&json, STR("]}"));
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
