// How logprobs are spelled: a token's name, an item of a chat's, and one of vLLM's prompt_logprobs.
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/api/openai.h"

void openai_name_token(Buffer *name, const Engine *engine, Token id, bool as_id) {
    if (as_id || !engine_info(engine)->has_tokenizer)
        buffer_printf(name, "token_id:%d", id);
    else
        utf8_append_repaired(name, engine_token_bytes(engine, id));
}

// Leaves the object open. The bytes stay raw, so that a client can join split characters.
static void begin_score(Buffer *out, const Engine *engine, TokenScore score, bool as_id) {
    const Str bytes = engine_token_bytes(engine, score.id);
    buffer_append(out, STR("{\"token\":"));
    Buffer name = {0};
    openai_name_token(&name, engine, score.id, as_id);
    json_write_string(out, buffer_str(&name));
    buffer_free(&name);
    buffer_append(out, STR(",\"logprob\":"));
    json_write_double(out, score.value);
    buffer_append(out, STR(",\"bytes\":"));
    bytes_write(out, bytes);
}

void openai_write_score(Buffer *out, const Engine *engine, TokenScore chosen, const TokenScore *top,
                        int top_count, bool as_ids) {
    begin_score(out, engine, chosen, as_ids);
    buffer_append(out, STR(",\"top_logprobs\":["));
    for (int rank = 0; rank < top_count; rank++) {
        begin_score(out, engine, top[rank], as_ids);
        buffer_append(out, rank + 1 < top_count ? STR("},") : STR("}"));
    }
    buffer_append(out, STR("]}"));
}

static void write_entry(Buffer *out, const Engine *engine, TokenScore score, int rank) {
    buffer_printf(out, "\"%d\":{\"logprob\":", score.id);
    json_write_double(out, score.value);
    buffer_printf(out, ",\"rank\":%d,\"decoded_token\":", rank);
    json_write_string(out, engine_token_bytes(engine, score.id));
    buffer_append_byte(out, '}');
}

// The prompt's own token comes first, which clients rely on.
void openai_write_prompt_score(Buffer *out, const Engine *engine, const Event *event,
                               int top_count) {
    buffer_append_byte(out, '{');
    write_entry(out, engine, (TokenScore){event->token, event->logprob}, event->rank);
    for (int i = 0; i < MIN(top_count, event->top_count); i++) {
        if (event->top[i].id == event->token)
            continue;
        buffer_append_byte(out, ',');
        write_entry(out, engine, event->top[i], i + 1);
    }
    buffer_append_byte(out, '}');
}
