#include "server/chat/text_scores.h"

#include "engine/base/memory.h"

void text_scores_add(TextScores *scores, const Engine *engine, const Event *event) {
    buffer_append(&scores->bytes, engine_token_bytes(engine, event->token));
    JsonWriter json = {.text = scores->json};
    logprobs_put(&json, engine, scored_token_of(event), false);
    scores->json = json.text;
    ARRAY_PUSH(scores->ends, scores->count, scores->capacity,
               (struct TokenEnd){scores->bytes.size, scores->json.size});
}

// Text that the tokens do not spell has been mended, or began in a token that has gone: it takes
// them all.
void text_scores_take(TextScores *scores, Str text, JsonWriter *out) {
    const size_t found = str_find_last(buffer_str(&scores->bytes), text);
    const size_t begin = found == STR_NOT_FOUND ? 0 : found;
    const size_t end = found == STR_NOT_FOUND ? scores->bytes.size : found + text.size;

    struct TokenEnd taken = {0};
    size_t next = 0;
    for (; next < scores->count && taken.byte < end; taken = scores->ends[next++])
        if (scores->ends[next].byte > begin)
            json_put_raw(out, NULL,
                         str_slice(buffer_str(&scores->json), taken.json, scores->ends[next].json));

    buffer_drop_front(&scores->bytes, taken.byte);
    buffer_drop_front(&scores->json, taken.json);
    scores->count -= next;
    for (size_t i = 0; i < scores->count; i++)
        scores->ends[i] = (struct TokenEnd){scores->ends[next + i].byte - taken.byte,
                                            scores->ends[next + i].json - taken.json};
}

void text_scores_free(TextScores *scores) {
    buffer_free(&scores->bytes);
    buffer_free(&scores->json);
    free(scores->ends);
    *scores = (TextScores){0};
}
