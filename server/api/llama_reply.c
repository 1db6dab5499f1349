#include "server/api/llama_reply.h"

#include <inttypes.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

// Leaves the object open.
static void write_score(Buffer *out, TokenScore score, Str bytes) {
    buffer_printf(out, "{\"id\":%d,\"token\":", score.id);
    json_write_string(out, str_slice(bytes, 0, utf8_complete_size(bytes)));
    buffer_append(out, STR(",\"bytes\":"));
    bytes_write(out, bytes);
    buffer_append(out, STR(",\"logprob\":"));
    json_write_double(out, score.value);
}

// The chosen token goes by the text that it releases.
static void add_scores(Buffer *out, const Engine *engine, const Event *event, Str text) {
    buffer_append(out, out->size > 0 ? STR(",") : STR(""));
    write_score(out, (TokenScore){event->token, event->logprob}, text);
    buffer_append(out, STR(",\"top_logprobs\":["));
    for (int i = 0; i < event->top_count; i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        write_score(out, event->top[i], engine_token_bytes(engine, event->top[i].id));
        buffer_append_byte(out, '}');
    }
    buffer_append(out, STR("]}"));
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
    const LlamaOrder *llama = reply->llama;
    if (llama->n_predict == 0) {
        reply->stop_type = "limit";
        return;
    }
    if (reply->generated++ == 0)
        reply->first_time = event->time;
    reply->last_time = event->time;
    const Str text = str_slice(event->text, 0, follow_indentation(reply, event->text));
    buffer_append(&reply->text, text);
    if (llama->order.return_token_ids || llama->order.stream)
        token_list_push(&reply->ids, event->token);
    if (llama->order.request.logprobs)
        add_scores(&reply->scores, engine, event, text);

    const bool ends_line = str_find(text, STR("\n")) != STR_NOT_FOUND;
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

static void write_speed(Buffer *out, const char *phase, int count, int timed, double ms) {
    buffer_printf(out, ",\"%s_n\":%d,\"%s_ms\":%.3f", phase, count, phase, ms);
    buffer_printf(out, ",\"%s_per_token_ms\":%.3f,\"%s_per_second\":%.3f", phase,
                  timed > 0 ? ms / timed : 0, phase, ms > 0 ? 1e3 * timed / ms : 0);
}

// The first token comes with the prompt's last step.
static void write_timings(Buffer *out, const LlamaReply *reply) {
    const PromptProgress *progress = &reply->progress;
    const int computed = progress->processed - progress->cached;
    buffer_printf(out, "{\"cache_n\":%d", progress->cached);
    write_speed(out, "prompt", computed, computed, 1e3 * progress->seconds);
    write_speed(out, "predicted", reply->generated, MAX(reply->generated - 1, 0),
                predicted_ms(reply));
    buffer_append_byte(out, '}');
}

void llama_reply_write_news(Buffer *out, LlamaReply *reply) {
    buffer_printf(out, "{\"index\":%zu,\"content\":", reply->index);
    json_write_string(out, buffer_str(&reply->text));
    buffer_append(out, STR(",\"tokens\":"));
    tokens_write(out, (Tokens){reply->ids.ids, reply->ids.count});
    buffer_printf(out,
                  ",\"stop\":false,\"id_slot\":-1,\"tokens_predicted\":%d,\"tokens_evaluated\":%zu",
                  reply->generated, reply->prompt->tokens.count);
    if (reply->llama->timings_per_token) {
        buffer_append(out, STR(",\"timings\":"));
        write_timings(out, reply);
    }
    const PromptProgress *progress = &reply->progress;
    if (reply->ids.count == 0)
        buffer_printf(
            out,
            ",\"prompt_progress\":{\"total\":%d,\"cache\":%d,\"processed\":%d,\"time_ms\":%.0f}",
            progress->total, progress->cached, progress->processed, 1e3 * progress->seconds);
    if (reply->scores.size > 0)
        buffer_printf(out, ",\"completion_probabilities\":[%s]", reply->scores.data);
    buffer_append_byte(out, '}');
    buffer_truncate(&reply->text, 0);
    buffer_truncate(&reply->scores, 0);
    reply->ids.count = 0;
}

static void write_settings(Buffer *out, const LlamaOrder *llama, const Engine *engine) {
    const Request *request = &llama->order.request;
    buffer_printf(out, "{\"seed\":%" PRIu64 ",", request->has_seed ? request->seed : UINT32_MAX);
    llama_write_sampling(out, &request->sampling);
    buffer_printf(out,
                  ",\"n_ctx\":%d,\"n_predict\":%d,\"max_tokens\":%d,\"n_probs\":%d,"
                  "\"ignore_eos\":%s,\"stream\":%s,\"stop\":[",
                  engine_info(engine)->max_model_len, llama->n_predict, llama->n_predict,
                  request->top_logprobs, llama->ignore_eos ? "true" : "false",
                  llama->order.stream ? "true" : "false");
    for (size_t i = 0; i < request->stop_count; i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        json_write_string(out, request->stop[i]);
    }
    buffer_append(out, STR("]}"));
}

// The members of a result, each as JSON.
typedef struct {
    const char *names[20];
    Buffer values[20];
    int count;
} Members;

static Buffer *add_member(Members *members, const char *name) {
    members->names[members->count] = name;
    return &members->values[members->count++];
}

static void list_members(Members *all, const LlamaReply *reply, const Call *call) {
    const size_t prompt_tokens = reply->prompt->tokens.count;
    buffer_printf(add_member(all, "index"), "%zu", reply->index);
    json_write_string(add_member(all, "content"), buffer_str(&reply->text));
    tokens_write(add_member(all, "tokens"), (Tokens){reply->ids.ids, reply->ids.count});
    buffer_append(add_member(all, "id_slot"), STR("-1"));
    buffer_append(add_member(all, "stop"), STR("true"));
    json_write_string(add_member(all, "model"), str_from(call->service->model.names[0]));
    buffer_printf(add_member(all, "tokens_predicted"), "%d", reply->generated);
    buffer_printf(add_member(all, "tokens_evaluated"), "%zu", prompt_tokens);
    write_settings(add_member(all, "generation_settings"), reply->llama, call->engine);
    json_write_string(add_member(all, "prompt"), reply->prompt->echo);
    buffer_append(add_member(all, "has_new_line"),
                  reply->has_new_line ? STR("true") : STR("false"));
    buffer_append(add_member(all, "truncated"), reply->truncated ? STR("true") : STR("false"));
    json_write_string(add_member(all, "stop_type"), str_from(reply->stop_type));
    json_write_string(add_member(all, "stopping_word"), buffer_str(&reply->stopping_word));
    buffer_printf(add_member(all, "tokens_cached"), "%zu",
                  prompt_tokens + MAX(reply->generated - 1, 0));
    write_timings(add_member(all, "timings"), reply);
    if (reply->scores.size > 0)
        buffer_printf(add_member(all, "completion_probabilities"), "[%s]", reply->scores.data);
}

// With no space after the colon, which llama.vim would not take.
static void write_key(Buffer *out, Str key) {
    buffer_append(out, str_ends_with(buffer_str(out), STR("{")) ? STR("") : STR(","));
    json_write_string(out, key);
    buffer_append_byte(out, ':');
}

// `path` is a member's name, or goes on after a slash with a key of that member.
static void write_path(Buffer *out, Str path, const Members *all) {
    const size_t slash = MIN(str_find(path, STR("/")), path.size);
    int i = 0;
    while (i < all->count && !str_is(str_slice(path, 0, slash), all->names[i]))
        i++;
    if (i == all->count)
        return;
    const Str value = buffer_str(&all->values[i]);
    Json *object = NULL;
    if (slash == path.size) {
        write_key(out, path);
        buffer_append(out, value);
    } else if (value.data[0] == '{' && json_parse(value, &object, &(Error){{0}}) == STATUS_OK) {
        const Json *inner = json_get(object, path.data + slash + 1);
        if (inner) {
            write_key(out, path);
            json_write(out, inner);
        }
    }
    json_free(&object);
}

static bool is_repeated(const Json *item) {
    for (const Json *later = json_next(item); later; later = json_next(later))
        if (strcmp(json_string(item).data, json_string(later).data) == 0)
            return true;
    return false;
}

void llama_reply_write_result(Buffer *out, const LlamaReply *reply, const Call *call) {
    const Json *wanted = reply->llama->response_fields;
    Members all = {0};
    list_members(&all, reply, call);
    buffer_append_byte(out, '{');
    for (int i = 0; !wanted && i < all.count; i++)
        write_path(out, str_from(all.names[i]), &all);
    JSON_FOR_EACH (path, wanted)
        if (!is_repeated(path))
            write_path(out, json_string(path), &all);
    buffer_append_byte(out, '}');
    for (int i = 0; i < all.count; i++)
        buffer_free(&all.values[i]);
}

void llama_reply_free(LlamaReply *reply) {
    buffer_free(&reply->text);
    token_list_free(&reply->ids);
    buffer_free(&reply->scores);
    buffer_free(&reply->stopping_word);
}
