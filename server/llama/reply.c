#include "server/llama/reply.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/api/generation.h"

#define SCORES "completion_probabilities"

// Leaves the object open.
static void begin_score(JsonWriter *out, TokenScore score, Str bytes) {
    json_begin_object(out, NULL);
    json_put_integer(out, "id", score.id);
    json_put_string(out, "token", str_slice(bytes, 0, utf8_complete_size(bytes)));
    put_bytes(out, "bytes", bytes);
    json_put_double(out, "logprob", score.value);
}

// The chosen token goes by the text that it releases.
static void add_scores(JsonWriter *out, const Engine *engine, const Event *event, Str text) {
    begin_score(out, (TokenScore){event->token, event->logprob}, text);
    json_begin_array(out, "top_logprobs");
    for (int i = 0; i < event->top_count; i++) {
        begin_score(out, event->top[i], engine_token_bytes(engine, event->top[i].id));
        json_end(out);
    }
    json_finish(out);
}

// How much of `text` comes before the end of an indentation that is too short.
static size_t follow_indentation(LlamaReply *reply, Str text) {
    for (size_t at = 0; at < text.size; at++) {
        const char byte = text.data[at];
        if (reply->is_indenting && (byte == ' ' || byte == '\t')) {
            reply->indent++;
            continue;
        }
        if (reply->is_indenting && reply->indent < reply->llama->n_indent)
            return at;
        reply->is_indenting = byte == '\n';
        reply->indent = 0;
    }
    return text.size;
}

static double predicted_ms(const LlamaReply *reply) {
    return 1e3 * (reply->last_time - reply->first_time);
}

void llama_reply_add(LlamaReply *reply, const Engine *engine, const Event *event) {
    const LlamaRequest *llama = reply->llama;
    if (llama->n_predict == 0) {
        reply->stop_type = "limit";
        return;
    }
    if (reply->generated++ == 0)
        reply->first_time = event->time;
    reply->last_time = event->time;
    const Str text = str_slice(event->text, 0, follow_indentation(reply, event->text));
    buffer_append(&reply->text, text);
    if (llama->completion.return_token_ids || llama->completion.stream)
        token_list_push(&reply->ids, event->token);
    if (llama->completion.request.logprobs)
        add_scores(&reply->scores, engine, event, text);

    const bool ends_line = str_contains(text, STR("\n"));
    const bool is_late = llama->time_limit_ms > 0 && predicted_ms(reply) > llama->time_limit_ms;
    reply->has_new_line |= ends_line;
    reply->truncated = reply->prompt->tokens.count + reply->generated ==
                       (size_t)engine_info(engine)->max_model_len;
    if (event->finish == FINISH_STOP && text.size == event->text.size) {
        reply->stop_type = event->stop_string.size > 0 ? "word" : "eos";
        buffer_append(&reply->stopping_word, event->stop_string);
    } else if (event->finish != FINISH_NONE || text.size < event->text.size ||
               (ends_line && is_late)) {
        reply->stop_type = "limit";
    }
}

static void put_figure(JsonWriter *out, const char *phase, const char *unit, double value) {
    char key[32];
    snprintf(key, sizeof key, "%s_%s", phase, unit);
    json_put_double(out, key, round(1e3 * value) / 1e3);
}

static void put_speed(JsonWriter *out, const char *phase, int timed, double ms) {
    put_figure(out, phase, "ms", ms);
    put_figure(out, phase, "per_token_ms", timed > 0 ? ms / timed : 0);
    put_figure(out, phase, "per_second", ms > 0 ? 1e3 * timed / ms : 0);
}

// The first token comes with the prompt's last step.
static void put_timings(JsonWriter *out, const LlamaReply *reply) {
    const PromptProgress *progress = &reply->progress;
    const int computed = progress->processed - progress->cached;
    json_begin_object(out, "timings");
    json_put_integer(out, "cache_n", progress->cached);
    json_put_integer(out, "prompt_n", computed);
    put_speed(out, "prompt", computed, 1e3 * progress->seconds);
    json_put_integer(out, "predicted_n", reply->generated);
    put_speed(out, "predicted", MAX(reply->generated - 1, 0), predicted_ms(reply));
    json_end(out);
}

static void put_scores(JsonWriter *out, const LlamaReply *reply) {
    if (reply->scores.text.size > 0)
        json_put_items(out, SCORES, buffer_str(&reply->scores.text));
}

// What a chunk and a result begin with. The object is left open.
static void begin_reply(JsonWriter *out, const LlamaReply *reply, bool is_over) {
    json_begin_object(out, NULL);
    json_put_count(out, "index", reply->index);
    json_put_string(out, "content", buffer_str(&reply->text));
    put_tokens(out, "tokens", (Tokens){reply->ids.ids, reply->ids.count});
    json_put_bool(out, "stop", is_over);
    json_put_integer(out, "id_slot", -1);
    json_put_integer(out, "tokens_predicted", reply->generated);
    json_put_count(out, "tokens_evaluated", reply->prompt->tokens.count);
}

void llama_reply_put_news(JsonWriter *out, LlamaReply *reply) {
    begin_reply(out, reply, false);
    if (reply->llama->timings_per_token)
        put_timings(out, reply);
    if (reply->ids.count == 0)
        put_prompt_progress(out, reply->progress);
    put_scores(out, reply);
    json_end(out);
    buffer_truncate(&reply->text, 0);
    json_writer_free(&reply->scores);
    reply->ids.count = 0;
}

static void put_settings(JsonWriter *out, const LlamaRequest *llama, const Engine *engine) {
    const Request *request = &llama->completion.request;
    json_begin_object(out, "generation_settings");
    json_put_count(out, "seed", request->has_seed ? request->seed : UINT32_MAX);
    llama_put_sampling(out, &request->sampling);
    json_put_integer(out, "n_ctx", engine_info(engine)->max_model_len);
    json_put_integer(out, "n_predict", llama->n_predict);
    json_put_integer(out, "max_tokens", llama->n_predict);
    json_put_integer(out, "n_probs", request->top_logprobs);
    json_put_bool(out, "ignore_eos", llama->ignore_eos);
    json_put_bool(out, "stream", llama->completion.stream);
    json_begin_array(out, "stop");
    for (size_t i = 0; i < request->stop_count; i++)
        json_put_string(out, NULL, request->stop[i]);
    json_end(out);
    json_end(out);
}

// All but its scores. The object is left open.
static void begin_result(JsonWriter *out, const LlamaReply *reply, const Call *call) {
    begin_reply(out, reply, true);
    json_put_text(out, "model", call_model_name(call));
    put_settings(out, reply->llama, call->engine);
    json_put_string(out, "prompt", reply->prompt->echo);
    json_put_bool(out, "has_new_line", reply->has_new_line);
    json_put_bool(out, "truncated", reply->truncated);
    json_put_text(out, "stop_type", reply->stop_type);
    json_put_string(out, "stopping_word", buffer_str(&reply->stopping_word));
    json_put_count(out, "tokens_cached",
                   reply->prompt->tokens.count + MAX(reply->generated - 1, 0));
    put_timings(out, reply);
}

// `path` is a member's name, or goes on after a slash with a key of that member.
static const Json *follow_path(const Json *result, Str path) {
    const size_t slash = MIN(str_find(path, STR("/")), path.size);
    JSON_FOR_EACH (member, result)
        if (str_equal(json_key(member), str_slice(path, 0, slash)))
            return slash == path.size ? member : json_get(member, path.data + slash + 1);
    return NULL;
}

static bool is_repeated(const Json *item) {
    for (const Json *later = json_next(item); later; later = json_next(later))
        if (strcmp(json_string(item).data, json_string(later).data) == 0)
            return true;
    return false;
}

// Paths may name any member, so they are looked up in the result as it would have been sent.
static void begin_selection(JsonWriter *out, const LlamaReply *reply, const Call *call) {
    AUTO(json_writer_free) JsonWriter whole = {0};
    begin_result(&whole, reply, call);
    AUTO(json_free) Json *result = NULL;
    json_parse(json_finish(&whole), &result, &(Error){{0}});
    json_begin_object(out, NULL);
    JSON_FOR_EACH (path, reply->llama->response_fields) {
        if (is_repeated(path))
            continue;
        const Json *value = follow_path(result, json_string(path));
        if (value)
            json_put_value(out, json_string(path).data, value);
        else if (str_is(json_string(path), SCORES))
            put_scores(out, reply);
    }
}

void llama_reply_put_result(JsonWriter *out, const LlamaReply *reply, const Call *call) {
    if (reply->llama->response_fields) {
        begin_selection(out, reply, call);
    } else {
        begin_result(out, reply, call);
        put_scores(out, reply);
    }
    json_end(out);
}

void llama_reply_free(LlamaReply *reply) {
    buffer_free(&reply->text);
    token_list_free(&reply->ids);
    buffer_free(&reply->scores.text);
    buffer_free(&reply->stopping_word);
}
