// Runs a request in llama.cpp's dialect, and sends its replies or its error.
#include <string.h>

#include "server/api/generation.h"
#include "server/llama/llama.h"
#include "server/llama/reply.h"

enum {
    SCORE_COPIES = 3 // in a reply and in the response, which grow by doubling
};

typedef struct {
    Call *call;
    const LlamaRequest *llama;
    LlamaReply *replies;
    size_t reply_count;
} LlamaResponse;

static void send_news(const LlamaResponse *response, LlamaReply *reply) {
    JsonWriter out = {0};
    llama_reply_put_news(&out, reply);
    event_send(response->call->http, NULL, &out);
}

static void on_progress(void *context, size_t index, PromptProgress progress) {
    const LlamaResponse *response = context;
    response->replies[index].progress = progress;
    if (response->llama->completion.return_progress)
        send_news(response, &response->replies[index]);
}

static bool on_event(void *context, size_t index, const Event *event) {
    const LlamaResponse *response = context;
    const bool streams = response->llama->completion.stream;
    LlamaReply *reply = &response->replies[index];
    if (event->kind == EVENT_TOKEN) {
        llama_reply_add(reply, response->call->engine, event);
        if (streams && reply->generated > 0)
            send_news(response, reply);
        return !reply->stop_type;
    }
    if (!reply->stop_type) // the model's max_new_tokens left it none
        reply->stop_type = "limit";
    if (streams) {
        JsonWriter out = {0};
        llama_reply_put_result(&out, reply, response->call);
        event_send(response->call->http, NULL, &out);
    }
    return true;
}

// Several go out one at a time, since each repeats its prompt.
static void send_results(const LlamaResponse *response) {
    JsonWriter out = {0};
    if (response->reply_count > 1)
        json_begin_array(&out, NULL);
    for (size_t i = 0; i < response->reply_count; i++) {
        call_respond_in_part(response->call, &out);
        llama_reply_put_result(&out, &response->replies[i], response->call);
    }
    call_respond(response->call, &out);
}

Status llama_respond(Call *call, const LlamaRequest *llama) {
    const CompletionRequest *completion = &llama->completion;
    TRY(completion_admit(call, completion));
    const size_t count = completion->prompt_count * completion->n;
    LlamaReply *replies = arena_alloc(&call->arena, count, sizeof *replies);
    for (size_t i = 0; i < count; i++)
        replies[i] = (LlamaReply){llama, &completion->prompts[i / completion->n], .index = i};
    LlamaResponse response = {call, llama, replies, count};
    const EventHandlers handlers = {&response, on_event, on_progress,
                                    .score_copies = completion->stream ? 0 : SCORE_COPIES,
                                    .clamps_max_tokens = true};
    const Status status = generation_run(call, completion, handlers);
    if (status == STATUS_OK && completion->stream)
        http_end_events(call->http);
    else if (status == STATUS_OK)
        send_results(&response);
    for (size_t i = 0; i < count; i++)
        llama_reply_free(&replies[i]);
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

void llama_send_error(const Call *call) {
    const Failure *failure = &call->failure;
    JsonWriter out = json_object_writer();
    json_begin_object(&out, "error");
    json_put_integer(&out, "code", failure->code);
    json_put_text(&out, "message", failure->error.message);
    const bool overflows = failure->param && strcmp(failure->param, "n_ctx") == 0;
    json_put_text(&out, "type",
                  overflows ? "exceed_context_size_error" : error_types(failure)->llama);
    if (overflows) {
        json_put_count(&out, "n_prompt_tokens", call->progress.prompt_tokens);
        json_put_integer(&out, "n_ctx", engine_info(call->engine)->max_model_len);
    }
    if (http_events_begun(call->http)) {
        event_send(call->http, NULL, &out);
        http_end_events(call->http);
    } else {
        failure_respond(call->http, failure, &out);
    }
}
