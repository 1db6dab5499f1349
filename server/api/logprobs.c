#include "server/api/logprobs.h"

#include "engine/base/utf8.h"

enum {
    SCORE_BYTES = 88 // in JSON, without its token's text
};

void logprobs_name_token(Buffer *name, const Engine *engine, Token id, bool as_id) {
    if (as_id || !engine_info(engine)->has_tokenizer)
        buffer_printf(name, "token_id:%d", id);
    else
        utf8_append_repaired(name, engine_token_bytes(engine, id));
}

// Leaves the object open. The bytes stay raw, so that a client can join split characters.
static void begin_score(JsonWriter *out, const Engine *engine, TokenScore score, bool as_id) {
    AUTO(buffer_free) Buffer name = {0};
    logprobs_name_token(&name, engine, score.id, as_id);
    json_begin_object(out, NULL);
    json_put_string(out, "token", buffer_str(&name));
    json_put_double(out, "logprob", score.value);
    put_bytes(out, "bytes", engine_token_bytes(engine, score.id));
}

void logprobs_put(JsonWriter *out, const Engine *engine, ScoredToken token, bool as_ids) {
    begin_score(out, engine, token.chosen, as_ids);
    json_begin_array(out, "top_logprobs");
    for (int rank = 0; rank < token.top_count; rank++) {
        begin_score(out, engine, token.top[rank], as_ids);
        json_end(out);
    }
    json_end(out);
    json_end(out);
}

size_t logprobs_least_bytes(int top_count) {
    return sizeof(ScoredToken) + (size_t)(1 + top_count) * SCORE_BYTES;
}

// A token's text is written once as a string, and in a chat again as a list of numbers.
size_t logprobs_count_bytes(const Engine *engine, const Event *event) {
    size_t text = engine_token_bytes(engine, event->token).size;
    for (int i = 0; i < event->top_count; i++)
        text += engine_token_bytes(engine, event->top[i].id).size;
    return logprobs_least_bytes(event->top_count) + 6 * text;
}
