// Runs an order in llama.cpp's dialect, and sends its replies or its error.
#include <string.h>

#include "engine/base/sizes.h"
#include "server/api/generation.h"
#include "server/api/llama_reply.h"

enum {
    SCORE_COPIES = 3 // in a reply, in its result's member, and in the response
};

typedef struct {
    Call *call;
    const LlamaOrder *llama;
    LlamaReply *replies;
    size_t reply_count;
} Answer;

static void send_event(const Answer *answer, Buffer *json) {
    http_send_event(answer->call->http, buffer_str(json));
    buffer_free(json);
}

static void send_news(const Answer *answer, LlamaReply *reply) {
    Buffer json = {0};
    llama_reply_write_news(&json, reply);
    send_event(answer, &json);
}

static void on_progress(void *context, size_t index, PromptProgress progress) {
    const Answer *answer = context;
    answer->replies[index].progress = progress;
    if (answer->llama->return_progress)
        send_news(answer, &answer->replies[index]);
}

// A reply that the context cannot hold is cut short, and not refused.
static Status submit_reply(const Answer *answer, Generation *generation, size_t index) {
    const Order *order = &answer->llama->order;
    const Prompt *prompt = &order->prompts[index / order->n];
    answer->replies[index] = (LlamaReply){answer->llama, prompt, .index = index};
    Request request = order->request;
    request.prompt = prompt->tokens.ids;
    request.prompt_count = prompt->tokens.count;
    const int room = engine_info(answer->call->engine)->max_model_len - (int)request.prompt_count;
    request.max_tokens = MIN(request.max_tokens, room);
    request.seed += index % order->n;
    return generation_submit(generation, &request);
}

static Status take_event(const Answer *answer, Generation *generation) {
    Call *call = answer->call;
    const Order *order = &answer->llama->order;
    size_t index;
    Event event;
    TRY(generation_next(generation, &index, &event));
    LlamaReply *reply = &answer->replies[index];
    if (event.kind == EVENT_TOKEN) {
        if (order->request.logprobs && !order->stream)
            TRY(call_claim(call, SCORE_COPIES * openai_count_score_bytes(call->engine, &event)));
        llama_reply_add(reply, call->engine, &event);
        if (reply->stop_type)
            engine_cut_reply(generation->runs[index].stream);
        if (order->stream && reply->generated > 0)
            send_news(answer, reply);
        return STATUS_OK;
    }
    if (!reply->stop_type) // the model's max_new_tokens left it none
        reply->stop_type = "limit";
    if (order->stream) {
        Buffer json = {0};
        llama_reply_write_result(&json, reply, call);
        send_event(answer, &json);
    }
    return STATUS_OK;
}

// Several go out one at a time, since each repeats its prompt.
static void send_results(const Answer *answer) {
    const bool several = answer->reply_count > 1;
    Buffer json = {0};
    for (size_t i = 0; i < answer->reply_count; i++) {
        if (json.size > PART_BYTES) {
            http_respond_in_part(answer->call->http, "application/json", buffer_str(&json));
            buffer_truncate(&json, 0);
        }
        if (several)
            buffer_append_byte(&json, i == 0 ? '[' : ',');
        llama_reply_write_result(&json, &answer->replies[i], answer->call);
    }
    if (several)
        buffer_append_byte(&json, ']');
    call_respond(answer->call, &json);
}

static Status run(const Answer *answer, Generation *generation) {
    for (size_t i = 0; i < answer->reply_count; i++)
        TRY(submit_reply(answer, generation, i));
    if (answer->llama->order.stream)
        http_begin_events(answer->call->http);
    while (!generation_is_over(generation))
        TRY(take_event(answer, generation));
    if (answer->llama->order.stream)
        http_end_events(answer->call->http);
    else
        send_results(answer);
    return STATUS_OK;
}

Status llama_answer(Call *call, const LlamaOrder *llama) {
    TRY(openai_admit(call, &llama->order));
    Answer answer = {call, llama, .reply_count = llama->order.prompt_count * llama->order.n};
    answer.replies = arena_alloc(&call->arena, answer.reply_count, sizeof *answer.replies);
    Generation generation = {.call = call, .on_progress = on_progress, .context = &answer};
    const Status status = run(&answer, &generation);
    generation_close(&generation);
    for (size_t i = 0; i < answer.reply_count; i++)
        llama_reply_free(&answer.replies[i]);
    return status;
}

Status llama_check_context(Call *call, size_t count) {
    const int context = engine_info(call->engine)->max_model_len;
    if (count < (size_t)context)
        return STATUS_OK;
    call->progress.prompt_tokens = count;
    return REJECT(call, "n_ctx",
                  "request (%zu tokens) exceeds the available context size (%d tokens); shorten "
                  "the prompt, or raise --max-model-len",
                  count, context);
}

static const char *error_type(int code) {
    static const struct {
        int code;
        const char *type;
    } types[] = {{401, "authentication_error"}, {403, "permission_error"},
                 {404, "not_found_error"},      {500, "server_error"},
                 {501, "not_supported_error"},  {503, "unavailable_error"}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].code == code)
            return types[i].type;
    return "invalid_request_error";
}

void llama_send_error(const Call *call) {
    const Failure *failure = &call->failure;
    Buffer json = {0};
    buffer_printf(&json, "{\"error\":{\"code\":%d,\"message\":", failure->code);
    json_write_string(&json, str_from(failure->error.message));
    if (failure->param && strcmp(failure->param, "n_ctx") == 0)
        buffer_printf(&json,
                      ",\"type\":\"exceed_context_size_error\",\"n_prompt_tokens\":%zu,"
                      "\"n_ctx\":%d}}",
                      call->progress.prompt_tokens, engine_info(call->engine)->max_model_len);
    else
        buffer_printf(&json, ",\"type\":\"%s\"}}", error_type(failure->code));

    if (http_events_begun(call->http)) {
        http_send_event(call->http, buffer_str(&json));
        http_end_events(call->http);
    } else {
        failure_respond(call->http, failure, buffer_str(&json));
    }
    buffer_free(&json);
}
