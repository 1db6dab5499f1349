#include "server/api/generation.h"

#include <math.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/sizes.h"
#include "server/api/logprobs.h"
#include "server/api/request_state.h"

enum {
    WAIT_MS = 100, // how long a lost client or a shutdown may go unnoticed
    BEHIND_WAIT_MS = 20,
    MAX_BEHIND_SECONDS = 600,

    STREAM_BYTES = 32 << 10,
    TOKEN_BYTES = 16,  // a job has two lists of its tokens, which grow by doubling
    REPLY_COPIES = 12, // of a token's text: kept by the parser and the dialect, and written as JSON
};

typedef struct {
    Stream *stream; // NULL once it has ended
    RequestState state;
    int processed;        // of its prompt, as `on_progress` was last told; -1 before that
    size_t bytes;         // claimed for the stream, until it ends
    size_t backlog_bytes; // those of them that are for its unread events
} EngineRequest;

typedef struct {
    Call *call;
    EventHandlers handlers;
    EngineRequest *runs; // in the order submitted
    size_t count;
    size_t oldest; // the first stream that has not ended
    size_t turn;   // the stream to try next
} Generation;

// The engine makes its own copy of each list.
size_t generation_count_bytes(const Request *request) {
    size_t items = request->prompt_count + request->allowed_token_count +
                   request->stop_token_count + request->logit_bias_count +
                   request->logprob_token_count + (size_t)request->repetition.max_pattern_size;
    for (size_t i = 0; i < request->stop_count; i++)
        items += 2 * request->stop[i].size;
    for (size_t i = 0; i < request->bad_word_count; i++)
        items += 8 + request->bad_words[i].size;
    return STREAM_BYTES + TOKEN_BYTES * items;
}

static Status submit(Generation *generation, const Request *request) {
    Call *call = generation->call;
    const size_t bytes = generation_count_bytes(request);
    TRY(call_end_reading(call));
    TRY(call_claim(call, bytes));
    Stream *stream;
    Error error;
    const double submitted = clock_seconds();
    TRY(call_relay(call, NULL, engine_submit(call->engine, request, &stream, &error), &error));
    const RequestState state = request_state_begin(call, generation->count, request, submitted);
    generation->runs[generation->count++] =
        (EngineRequest){stream, state, .processed = -1, .bytes = bytes};
    return STATUS_OK;
}

static void tell_progress(Generation *generation, size_t index) {
    EngineRequest *run = &generation->runs[index];
    if (!generation->handlers.on_progress || !run->stream ||
        run->processed == (int)run->state.progress.prompt_tokens ||
        engine_start_time(run->stream) == 0)
        return;
    const PromptProgress progress = engine_progress(run->stream);
    if (progress.processed > run->processed)
        generation->handlers.on_progress(generation->handlers.context, index, progress);
    run->processed = progress.processed;
}

// Takes a ready event from the streams in turn, or else waits on the oldest. Running requests
// advance in the same step, so when that one wakes us the others have events too.
static bool take_event(Generation *generation, size_t *index, Event *event) {
    for (size_t tries = 0; tries < generation->count; tries++) {
        *index = generation->turn++ % generation->count;
        Stream *stream = generation->runs[*index].stream;
        if (stream && engine_next_event(stream, 0, event))
            return true;
    }
    for (size_t i = generation->oldest; i < generation->count; i++)
        tell_progress(generation, i);
    *index = generation->oldest;
    return engine_next_event(generation->runs[*index].stream, WAIT_MS, event);
}

// Only the first request of a call can time out, so that work that has begun is never in vain.
static Status check_queue(const Generation *generation) {
    Call *call = generation->call;
    Progress *whole = &call->progress;
    if (whole->started == 0)
        whole->started = engine_start_time(generation->runs[0].stream);
    const double timeout = call->service->options.queue_timeout;
    if (whole->started == 0 && timeout > 0 && clock_seconds() - whole->submitted > timeout)
        return CALL_FAIL(call, 503, NULL,
                         "the request has waited %g seconds in the queue; try again later",
                         timeout);
    return STATUS_OK;
}

// A reply is claimed as it grows, since few come near their max_tokens.
static Status claim_growth(Call *call, EngineRequest *run, const Event *event) {
    const size_t backlog = MAX(event->backlog_bytes, run->backlog_bytes) - run->backlog_bytes;
    run->backlog_bytes += backlog;
    run->bytes += backlog;
    if (event->kind != EVENT_TOKEN)
        return call_claim(call, backlog);
    const size_t text = engine_token_bytes(call->engine, event->token).size;
    return call_claim(call, backlog + 2 * TOKEN_BYTES + REPLY_COPIES * text);
}

// Events that a client is not ready for stay with the engine, which then stops their request.
static Status await_client(Call *call) {
    for (const double start = clock_seconds();; usleep(BEHIND_WAIT_MS * 1000)) {
        TRY(call_check_phase(call, SERVICE_DRAINING));
        call->client_left = http_client_left(call->http);
        if (call->client_left)
            return REJECT(call, NULL, "the client closed the connection");
        if (!http_client_is_behind(call->http))
            return STATUS_OK;
        if (clock_seconds() - start > MAX_BEHIND_SECONDS)
            return CALL_FAIL(call, 408, NULL,
                             "the client has not read its stream for %d seconds; read events as "
                             "they come",
                             MAX_BEHIND_SECONDS);
    }
}

static Status next_event(Generation *generation, size_t *index, Event *event) {
    Call *call = generation->call;
    do {
        TRY(await_client(call));
        TRY(check_queue(generation));
        if (!generation->handlers.heartbeat)
            http_heartbeat(call->http);
        else if (http_heartbeat_is_due(call->http))
            generation->handlers.heartbeat(generation->handlers.context);
    } while (!take_event(generation, index, event));

    EngineRequest *run = &generation->runs[*index];
    tell_progress(generation, *index);
    request_state_update(&run->state, call, run->stream, event);
    if (event->kind != EVENT_END)
        return claim_growth(call, run, event);
    event->stop_string = STR(""); // it goes with the stream; the last token has reported it
    engine_close_stream(&run->stream);
    account_release(&call->account, run->bytes);
    while (generation->oldest < generation->count && !generation->runs[generation->oldest].stream)
        generation->oldest++;
    if (event->is_stuck)
        return REJECT(call, NULL,
                      "the answer cannot be kept to its schema or pattern from here on; send a "
                      "simpler one");
    if (event->finish == FINISH_ERROR)
        return CALL_FAIL(call, 500, NULL, "%s", engine_explain_error(call->engine));
    return STATUS_OK;
}

void put_prompt_progress(JsonWriter *out, PromptProgress progress) {
    json_begin_object(out, "prompt_progress");
    json_put_integer(out, "total", progress.total);
    json_put_integer(out, "cache", progress.cached);
    json_put_integer(out, "processed", progress.processed);
    json_put_integer(out, "time_ms", llround(1e3 * progress.seconds));
    json_end(out);
}

static Status run_all(Generation *generation, const CompletionRequest *completion) {
    Call *call = generation->call;
    const EventHandlers *handlers = &generation->handlers;
    for (size_t i = 0; i < completion->prompt_count * completion->n; i++) {
        Request request = completion_choice(completion, i);
        const int room = engine_info(call->engine)->max_model_len - (int)request.prompt_count;
        if (handlers->clamps_max_tokens && request.max_tokens > room)
            request.max_tokens = MAX_TOKENS_FILL_CONTEXT;
        TRY(submit(generation, &request));
    }
    if (completion->stream)
        http_begin_events(call->http);
    call->account.is_admitted = true;
    mem_charge_to(NULL); // so that to parse a part of the reply cannot fail
    while (generation->oldest < generation->count) {
        size_t index;
        Event event;
        TRY(next_event(generation, &index, &event));
        const bool is_scored = event.kind == EVENT_TOKEN && completion->request.logprobs;
        const size_t copies = is_scored ? handlers->score_copies : event.kind == EVENT_PROMPT_TOKEN;
        if (copies > 0)
            TRY(call_claim(call, copies * logprobs_count_bytes(call->engine, &event)));
        if (!handlers->on_event(handlers->context, index, &event))
            engine_cut_reply(generation->runs[index].stream);
    }
    return STATUS_OK;
}

Status generation_run(Call *call, const CompletionRequest *completion, EventHandlers handlers) {
    const size_t count = completion->prompt_count * completion->n;
    Generation generation = {call, handlers, .runs = mem_alloc(count, sizeof(EngineRequest))};
    const Status status = run_all(&generation, completion);
    for (EngineRequest *run = generation.runs; run < generation.runs + generation.count; run++) {
        if (run->stream)
            request_state_cancel(&run->state, call, run->stream);
        engine_close_stream(&run->stream);
    }
    free(generation.runs);
    return status;
}
