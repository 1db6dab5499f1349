// What logprobs call a token, and vLLM's prompt_logprobs: a map from ids to scores for each token.
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/api/openai.h"

void openai_name_token(Buffer *name, const Engine *engine, Token id, bool as_id) {
    if (as_id || !engine_info(engine)->has_tokenizer)
        buffer_printf(name, "token_id:%d", id);
    else
        utf8_append_repaired(name, engine_token_bytes(engine, id));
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
