#include "server/api/prompt.h"

#include <pthread.h>

// Tokenizing takes up to 40 bytes for each byte of text, so the largest bodies take turns.
static pthread_mutex_t large_body_turn = PTHREAD_MUTEX_INITIALIZER;

static void begin_tokenizing(const Call *call) {
    if (call->body_bytes > LARGE_BODY_BYTES)
        pthread_mutex_lock(&large_body_turn);
}

static void end_tokenizing(const Call *call) {
    if (call->body_bytes > LARGE_BODY_BYTES)
        pthread_mutex_unlock(&large_body_turn);
}

Status prompt_append_text(Call *call, Str text, const char *name, TextOptions options,
                          TokenList *tokens) {
    Error error;
    begin_tokenizing(call);
    const Status status = (options.is_plain ? engine_tokenize_plain : engine_tokenize)(
        call->engine, text, options.add_special_tokens, tokens, &error);
    end_tokenizing(call);
    return call_relay(call, name, status, &error);
}

Status prompt_spell(Call *call, Tokens tokens, const char *name, Str *text) {
    AUTO(buffer_free) Buffer spelling = {0};
    Error error;
    const Status status =
        engine_detokenize(call->engine, tokens.ids, tokens.count, false, &spelling, &error);
    *text = arena_copy(&call->arena, buffer_str(&spelling));
    return call_relay(call, name, status, &error);
}

Status prompt_from_text(Call *call, Str text, Tokens *tokens) {
    const bool add_special_tokens = field_bool(call, call->body, "add_special_tokens", true);
    TRY(call_status(call));
    TokenList list = {0};
    const Status status = prompt_append_text(
        call, text, "prompt", (TextOptions){.add_special_tokens = add_special_tokens}, &list);
    *tokens = tokens_keep(call, &list);
    return status;
}

Status prompt_append_chat(Call *call, const Chat *chat, const char *name, TokenList *tokens) {
    Error error;
    begin_tokenizing(call);
    const Status status = engine_tokenize_chat(call->engine, chat, tokens, &error);
    end_tokenizing(call);
    return call_relay(call, name, status, &error);
}
