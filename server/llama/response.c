// Runs a request in llama.cpp's dialect, and sends its replies or its error.
#include <string.h>

#include "engine/base/sizes.h"
#include "server/api/generation.h"
#include "server/api/logprobs.h"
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

// A reply that the context cannot hold is cut short, and not refused.
static Status submit_reply(const LlamaResponse *response, Generation *generation, size_t index) {
    const CompletionRequest *completion = &response->llama->completion;
    const Prompt *prompt = &completion->prompts[index / completion->n];
    response->replies[index] = (LlamaReply){response->llama, prompt, .index = index};
    Request request = completion_choice(completion, index);
    const int room = engine_info(response->call->engine)->max_model_len - (int)request.prompt_count;
    request.max_tokens = MIN(request.max_tokens, room);
    return generation_submit(generation, &request);
}

static Status take_event(const LlamaResponse *response, Generation *generation) {
    Call *call = response->call;
    const CompletionRequest *completion = &response->llama->completion;
    size_t index;
    Event event;
    TRY(generation_next(generation, &index, &event));
    LlamaReply *reply = &response->replies[index];
    if (event.kind == EVENT_TOKEN) {
        if (completion->request.logprobs && !completion->stream)
            TRY(call_claim(call, SCORE_COPIES * logprobs_count_bytes(call->engine, &event)));
        llama_reply_add(reply, call->engine, &event);
        if (reply->stop_type)
            engine_cut_reply(generation->runs[index].stream);
        if (completion->stream && reply->generated > 0)
            send_news(response, reply);
        return STATUS_OK;
    }
    if (!reply->stop_type) // the model's max_new_tokens left it none
        reply->stop_type = "limit";
    if (completion->stream) {
        JsonWriter out = {0};
        llama_reply_put_result(&out, reply, call);
        event_send(call->http, NULL, &out);
    }
    return STATUS_OK;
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

static Status run(const LlamaResponse *response, Generation *generation) {
    for (size_t i = 0; i < response->reply_count; i++)
        TRY(submit_reply(response, generation, i));
    if (response->llama->completion.stream)
        http_begin_events(response->call->http);
    while (!generation_is_over(generation))
        TRY(take_event(response, generation));
    if (response->llama->completion.stream)
        http_end_events(response->call->http);
    else
        send_results(response);
    return STATUS_OK;
}

Status llama_respond(Call *call, const LlamaRequest *llama) {
    TRY(completion_admit(call, &llama->completion));
    LlamaResponse response = {call, llama,
                              .reply_count = llama->completion.prompt_count * llama->completion.n};
    response.replies = arena_alloc(&call->arena, response.reply_count, sizeof *response.replies);
    Generation generation = {.call = call, .on_progress = on_progress, .context = &response};
    const Status status = run(&response, &generation);
    generation_close(&generation);
    for (size_t i = 0; i < response.reply_count; i++)
        llama_reply_free(&response.replies[i]);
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
    JsonWriter out = {0};
    json_begin_object(&out, NULL);
    json_begin_object(&out, "error");
    json_put_integer(&out, "code", failure->code);
    json_put_text(&out, "message", failure->error.message);
    const bool overflows = failure->param && strcmp(failure->param, "n_ctx") == 0;
    json_put_text(&out, "type",
                  overflows ? "exceed_context_size_error" : error_type(failure->code));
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
