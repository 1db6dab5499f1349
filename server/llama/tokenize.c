// POST /apply-template, and llama.cpp's form of /tokenize
#include "engine/base/utf8.h"
#include "server/llama/llama.h"
#include "server/llama/request.h"
#include "server/openai/request.h"

// A part of a character is a list of bytes.
static void put_piece(JsonWriter *out, Token id, Str bytes) {
    json_begin_object(out, NULL);
    json_put_integer(out, "id", id);
    (utf8_is_valid(bytes) ? json_put_string : put_bytes)(out, "piece", bytes);
    json_end(out);
}

Status route_llama_tokenize(Call *call) {
    const TextOptions options = {field_bool(call, call->body, "add_special", false),
                                 !field_bool(call, call->body, "parse_special", true)};
    const bool with_pieces = field_bool(call, call->body, "with_pieces", false);
    TRY(call_status(call));
    TokenList list = {0};
    const Status status =
        llama_read_text(call, json_get(call->body, "content"), "content", options, &list);
    const Tokens tokens = tokens_keep(call, &list);
    TRY(status);
    size_t bytes = tokens.count * 8; // for the JSON
    for (size_t i = 0; with_pieces && i < tokens.count; i++)
        bytes += 2 * (24 + 6 * engine_token_bytes(call->engine, tokens.ids[i]).size);
    TRY(call_claim(call, bytes));

    JsonWriter out = json_object_writer();
    json_begin_array(&out, "tokens");
    for (size_t i = 0; i < tokens.count; i++) {
        if (with_pieces)
            put_piece(&out, tokens.ids[i], engine_token_bytes(call->engine, tokens.ids[i]));
        else
            json_put_integer(&out, NULL, tokens.ids[i]);
    }
    return call_respond(call, &out);
}

Status route_llama_apply_template(Call *call) {
    Tokens tokens;
    Str text;
    TRY(openai_tokenize_chat(call, &tokens));
    TRY(prompt_spell(call, tokens, "messages", &text));
    JsonWriter out = json_object_writer();
    json_put_string(&out, "prompt", text);
    return call_respond(call, &out);
}
