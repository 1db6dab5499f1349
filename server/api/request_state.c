#include "server/api/request_state.h"

#include <math.h>

#include "engine/base/clock.h"
#include "engine/base/sizes.h"
#include "server/api/call_log.h"

RequestState request_state_begin(Call *call, size_t choice, const Request *request,
                                 double submitted) {
    Progress *whole = &call->progress;
    whole->prompt_tokens += request->prompt_count;
    if (whole->submitted == 0)
        whole->submitted = submitted;
    call_log_prompt(call, choice, request);
    const int room = engine_info(call->engine)->max_model_len - (int)request->prompt_count;
    return (RequestState){
        .choice = choice,
        .progress = {.prompt_tokens = request->prompt_count,
                     .arrived = whole->arrived,
                     .submitted = submitted},
        .temperature = request->sampling.temperature,
        .top_p = request->sampling.top_p,
        .max_tokens = request->max_tokens == MAX_TOKENS_FILL_CONTEXT ? room : request->max_tokens,
    };
}

// As the client wrote it: 0.7, and not 0.699999988.
static double shorten(float number) {
    return round(1e6 * number) / 1e6;
}

// The first group has vLLM's names, and its omissions.
static Attributes describe(const RequestState *state, const Call *call) {
    const Progress *progress = &state->progress;
    Attributes list = SPAN_ATTRIBUTES;
    attribute_text(&list, "gen_ai.request.id", call->id);
    attribute_integer(&list, "gen_ai.request.n", 1);
    attribute_double(&list, "gen_ai.request.top_p", shorten(state->top_p));
    if (state->temperature > 0)
        attribute_double(&list, "gen_ai.request.temperature", shorten(state->temperature));
    if (state->max_tokens > 0)
        attribute_integer(&list, "gen_ai.request.max_tokens", state->max_tokens);
    attribute_integer(&list, "gen_ai.usage.prompt_tokens", (int64_t)progress->prompt_tokens);
    attribute_integer(&list, "gen_ai.usage.completion_tokens", (int64_t)progress->generated);
    const struct {
        const char *key;
        double from, to;
    } times[] = {
        {"gen_ai.latency.e2e", progress->arrived, progress->ended},
        {"gen_ai.latency.time_to_first_token", progress->arrived, progress->first_token},
        {"gen_ai.latency.time_in_queue", progress->submitted,
         progress->started > 0 ? progress->started : progress->ended},
        {"gen_ai.latency.time_in_model_prefill", progress->started, progress->first_token},
        {"gen_ai.latency.time_in_model_decode", progress->first_token, progress->last_token},
        {"gen_ai.latency.time_in_model_inference", progress->started, progress->last_token},
    };
    for (size_t i = 0; i < COUNT_OF(times); i++)
        if (times[i].from > 0 && times[i].to > 0)
            attribute_double(&list, times[i].key, times[i].to - times[i].from);

    attribute_text(&list, "gen_ai.response.model", call->service->model.names[0]);
    attribute_text(&list, "tessera.finish_reason", finish_names[progress->finish]);
    attribute_integer(&list, "tessera.cached_tokens", (int64_t)progress->cached_tokens);
    return list;
}

static void trace(const RequestState *state, Call *call) {
    Tracer *tracer = call->service->tracer;
    if (!tracer)
        return;
    if (!call->trace.state)
        call->trace = trace_context_read(http_header(call->http, "traceparent"),
                                         http_header(call->http, "tracestate"));
    if (!tracer_samples(tracer, &call->trace))
        return;
    const Progress *progress = &state->progress;
    TraceSpan span = {"llm_request", call->trace, progress->arrived, progress->ended,
                      .attributes = describe(state, call)};
    if (progress->finish == FINISH_ERROR)
        span.error = "the reply could not be finished";
    else if (progress->finish == FINISH_NONE && call->failure.code && !call->client_left)
        span.error = call->redacted.message;
    tracer_add(tracer, &span);
    buffer_free(&span.attributes.encoded);
}

static void note_start(RequestState *state, Call *call, Stream *stream) {
    if (state->progress.started == 0)
        state->progress.started = engine_start_time(stream);
    if (call->progress.started == 0)
        call->progress.started = state->progress.started;
}

// Choices wait side by side, so the call has the longest of each wait. It has the finish of the
// one that ends last.
static void end(RequestState *state, Call *call, Stream *stream, Finish finish, double time) {
    Progress *progress = &state->progress, *whole = &call->progress;
    progress->finish = whole->finish = finish;
    whole->awaits_tools = progress->awaits_tools;
    progress->ended = time;
    progress->cached_tokens = engine_progress(stream).cached;
    progress->waits = engine_waits(stream);
    whole->ended = MAX(whole->ended, time);
    whole->cached_tokens += progress->cached_tokens;
    for (int i = 0; i < WAIT_CAUSES; i++)
        whole->waits.seconds[i] = MAX(whole->waits.seconds[i], progress->waits.seconds[i]);

    metrics_record_end(&call->service->metrics, progress);
    call_log_reply(call, state->choice, &state->reply);
    token_list_free(&state->reply);
    trace(state, call);
}

void request_state_update(RequestState *state, Call *call, Stream *stream, const Event *event) {
    note_start(state, call, stream);
    if (event->kind == EVENT_END)
        end(state, call, stream, event->finish, event->time);
    if (event->kind != EVENT_TOKEN)
        return;
    metrics_record_token(&call->service->metrics, &state->progress, event->time);
    state->progress.awaits_tools = event->awaits_tools;
    if (call->progress.generated++ == 0)
        call->progress.first_token = event->time;
    if (call->service->options.log.outputs)
        token_list_push(&state->reply, event->token);
}

void request_state_cancel(RequestState *state, Call *call, Stream *stream) {
    note_start(state, call, stream);
    end(state, call, stream, FINISH_NONE, clock_seconds());
}
