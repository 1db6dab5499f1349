// Gathers events into choices. A stream sends a choice after each token and empties it; a whole
// response writes them all at the end. So the two cannot disagree.
#include <math.h>
#include <time.h>

#include "engine/base/sizes.h"
#include "server/api/generation.h"
#include "server/api/openai.h"

typedef struct {
    Call *call;
    const Order *order;
    const Dialect *dialect;
    Buffer envelope; // the JSON up to the first choice, which is the same in every chunk
    Choice *choices;
    size_t choice_count;
} Answer;

static void write_envelope(Buffer *out, const Answer *answer) {
    const Dialect *dialect = answer->dialect;
    buffer_printf(out, "{\"id\":\"%s-%s\",\"object\":\"%s\"", dialect->id_prefix, answer->call->id,
                  answer->order->stream ? dialect->chunk_object : dialect->object);
    buffer_printf(out, ",\"created\":%lld,\"model\":", (long long)time(NULL));
    json_write_string(out, str_from(answer->call->service->model.names[0]));
    if (!answer->order->stream)
        buffer_append(
            out,
            STR(",\"service_tier\":null,\"system_fingerprint\":null,\"kv_transfer_params\":null"));
    buffer_append(out, STR(",\"choices\":["));
}

static void write_usage(Buffer *out, const Order *order, size_t prompt_tokens, Reuse reuse,
                        size_t completion_tokens, size_t reasoning_tokens) {
    buffer_printf(out,
                  ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                  "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%d",
                  prompt_tokens, completion_tokens, prompt_tokens + completion_tokens, reuse.exact);
    if (order->request.may_approximate)
        buffer_printf(out, ",\"approximate_tokens\":%d", reuse.approximate);
    buffer_printf(out, "},\"completion_tokens_details\":{\"reasoning_tokens\":%zu}}",
                  reasoning_tokens);
}

// Of a prompt's choices, the one that reused the least has done the work for the others.
static Reuse count_reuse(const Answer *answer) {
    Reuse sum = {0};
    for (size_t first = 0; first < answer->choice_count; first += answer->order->n) {
        Reuse least = answer->choices[first].reuse;
        for (size_t i = first + 1; i < first + answer->order->n; i++) {
            const Reuse other = answer->choices[i].reuse;
            if (other.exact + other.approximate < least.exact + least.approximate)
                least = other;
        }
        sum.exact += least.exact;
        sum.approximate += least.approximate;
    }
    return sum;
}

// Both write members, each behind a comma.
static void write_ids(Buffer *out, const char *name, Tokens tokens) {
    buffer_printf(out, ",\"%s\":", name);
    tokens_write(out, tokens);
}

static void describe_prompt(Buffer *out, const Order *order, const Choice *choice) {
    if (order->return_token_ids)
        write_ids(out, "prompt_token_ids", choice->prompt->tokens);
    else if (!order->stream)
        buffer_append(out, STR(",\"prompt_token_ids\":null"));
    if (order->prompt_logprobs >= 0)
        buffer_printf(out, ",\"prompt_logprobs\":[null%s]",
                      buffer_str(&choice->prompt_scores).data);
    else if (!order->stream)
        buffer_append(out, STR(",\"prompt_logprobs\":null"));
}

static void write_content(Buffer *out, const Answer *answer, Choice *choice) {
    Choice whole = *choice;
    whole.text = (Buffer){0};
    buffer_append(&whole.text, choice->echo);
    buffer_append(&whole.text, buffer_str(&choice->text));
    answer->dialect->write_content(out, &whole, answer->order->stream);
    buffer_free(&whole.text);
    choice->echo = STR("");
}

static void write_choice(Buffer *out, const Answer *answer, Choice *choice) {
    static const char *const reasons[] = {[FINISH_NONE] = "null",
                                          [FINISH_STOP] = "\"stop\"",
                                          [FINISH_LENGTH] = "\"length\"",
                                          [FINISH_REPETITION] = "\"repetition\""};
    buffer_printf(out, "{\"index\":%zu,", choice->index);
    write_content(out, answer, choice);
    buffer_append(out, STR(",\"logprobs\":"));
    if (answer->order->request.logprobs)
        answer->dialect->write_logprobs(out, answer->call->engine, choice);
    else
        buffer_append(out, STR("null"));
    if (answer->order->return_token_ids)
        write_ids(out, "token_ids", (Tokens){choice->ids.ids, choice->ids.count});
    else if (!answer->order->stream)
        buffer_append(out, STR(",\"token_ids\":null"));
    if (!answer->dialect->one_prompt && !choice->opened)
        describe_prompt(out, answer->order, choice);
    buffer_printf(out, ",\"finish_reason\":%s,\"stop_reason\":%s}",
                  choice->message.ends_in_calls ? "\"tool_calls\"" : reasons[choice->finish],
                  choice->stop_reason.size > 0 ? choice->stop_reason.data : "null");
}

// Sends a chunk with the one choice in `json`, and empties `json`.
static void send_chunk(const Answer *answer, const Choice *choice, size_t generated, Buffer *json) {
    Buffer chunk = {0};
    buffer_printf(&chunk, "%s%s]", answer->envelope.data, json->data);
    if (answer->dialect->one_prompt && !choice->opened)
        describe_prompt(&chunk, answer->order, choice);
    if (answer->order->continuous_usage)
        write_usage(&chunk, answer->order, choice->prompt->tokens.count, choice->reuse, generated,
                    MIN(generated, choice->message.reasoning_tokens));
    buffer_append_byte(&chunk, '}');
    http_send_event(answer->call->http, buffer_str(&chunk));
    buffer_free(&chunk);
    buffer_free(json);
}

// Benchmarks time the first chunk, so the opening one must not come before the first news.
// OpenAI's client fails unless the choices open in order, so they all open at once.
static void open_choices(const Answer *answer, const Choice *choice) {
    Buffer json = {0};
    const char *opening = choice->opened ? NULL : answer->dialect->opening_content;
    for (size_t i = 0; opening && i < answer->choice_count; i++) {
        buffer_printf(&json, "{\"index\":%zu,%s,\"logprobs\":null,\"finish_reason\":null}", i,
                      opening);
        send_chunk(answer, &answer->choices[i], 0, &json);
        answer->choices[i].opened = true;
    }
}

static void send_news(const Answer *answer, Choice *choice) {
    open_choices(answer, choice);
    Buffer json = {0};
    write_choice(&json, answer, choice);
    send_chunk(answer, choice, choice->generated, &json);
    choice->opened = true;
    choice->ids.count = 0;
    buffer_truncate(&choice->text, 0);
    chat_message_clear(&choice->message);
    choice->token_count = 0;
    arena_free(&choice->alternatives);
}

// As in llama.cpp, it is a member of a chunk that has no text.
static void send_progress(void *context, size_t index, PromptProgress progress) {
    const Answer *answer = context;
    open_choices(answer, &answer->choices[index]);
    Buffer chunk = {0};
    buffer_printf(&chunk, "%s{\"index\":%zu,", answer->envelope.data, index);
    Choice empty = {.index = index, .message.style = answer->order->style};
    answer->dialect->write_content(&chunk, &empty, true);
    buffer_printf(&chunk,
                  ",\"logprobs\":null,\"finish_reason\":null}],\"prompt_progress\":{\"total\":%d,"
                  "\"cache\":%d,\"processed\":%d,\"time_ms\":%.0f}}",
                  progress.total, progress.cached, progress.processed, 1000 * progress.seconds);
    http_send_event(answer->call->http, buffer_str(&chunk));
    buffer_free(&chunk);
}

static void end_stream(HttpExchange *http) {
    http_send_event(http, STR("[DONE]"));
    http_end_events(http);
}

// The whole response, or the end of a stream.
static void send_rest(const Answer *answer) {
    const Order *order = answer->order;
    Buffer json = {0};
    buffer_append(&json, buffer_str(&answer->envelope));
    size_t generated = 0, reasoning = 0;
    for (size_t i = 0; i < answer->choice_count; i++) {
        generated += answer->choices[i].generated;
        reasoning += answer->choices[i].message.reasoning_tokens;
        if (order->stream)
            continue;
        if (json.size > PART_BYTES) {
            http_respond_in_part(answer->call->http, "application/json", buffer_str(&json));
            buffer_truncate(&json, 0);
        }
        if (i > 0)
            buffer_append_byte(&json, ',');
        write_choice(&json, answer, &answer->choices[i]);
    }
    buffer_append_byte(&json, ']');
    if (answer->dialect->one_prompt && !order->stream)
        describe_prompt(&json, order, &answer->choices[0]);
    write_usage(&json, order, openai_count_prompt_tokens(order), count_reuse(answer), generated,
                reasoning);
    buffer_append_byte(&json, '}');

    if (!order->stream) {
        call_respond(answer->call, &json);
        return;
    }
    if (order->include_usage)
        http_send_event(answer->call->http, buffer_str(&json));
    end_stream(answer->call->http);
    buffer_free(&json);
}

static void add_score(const Order *order, Choice *choice, const Event *event) {
    choice->tokens = mem_grow(choice->tokens, &choice->token_capacity, choice->token_count + 1,
                              sizeof *choice->tokens);
    ScoredToken *token = &choice->tokens[choice->token_count++];
    token->chosen = (TokenScore){event->token, event->logprob};
    const bool is_listed = event->kind == EVENT_TOKEN && order->request.logprob_token_count > 0;
    const int count =
        is_listed ? event->top_count : MIN(event->top_count, order->request.top_logprobs);
    TokenScore *top = arena_alloc(&choice->alternatives, count, sizeof *top);
    for (int i = 0; i < count; i++)
        top[i] = event->top[i];
    token->top = top;
    token->top_count = count;
}

static void add_event(const Answer *answer, Choice *choice, const Event *event) {
    if (choice->finish != FINISH_NONE) // EVENT_END repeats what the last token said
        return;
    const Order *order = answer->order;
    if (event->kind == EVENT_PROMPT_TOKEN) {
        if (order->request.prompt_logprobs) // the echo is scored
            add_score(order, choice, event);
        if (order->prompt_logprobs >= 0) {
            buffer_append_byte(&choice->prompt_scores, ',');
            openai_write_prompt_score(&choice->prompt_scores, answer->call->engine, event,
                                      order->prompt_logprobs);
        }
        return;
    }

    choice->finish = event->finish;
    choice->reuse = event->reuse;
    if (event->kind == EVENT_TOKEN) {
        choice->generated++;
        if (order->request.logprobs)
            add_score(order, choice, event);
        if (order->return_token_ids)
            token_list_push(&choice->ids, event->token);
        buffer_append(&choice->text, event->text);
        chat_message_add(&choice->message, event);
    }
    if (event->finish == FINISH_STOP && event->stop_string.size > 0)
        json_write_string(&choice->stop_reason, event->stop_string);
    else if (event->finish == FINISH_STOP && event->stop_token >= 0)
        buffer_printf(&choice->stop_reason, "%d", event->stop_token);
    else if (event->finish == FINISH_REPETITION)
        json_write_string(&choice->stop_reason, STR("repetition_detected"));
    if (answer->order->stream)
        send_news(answer, choice);
}

static Status submit_choice(const Answer *answer, Generation *generation, size_t index) {
    const Order *order = answer->order;
    const Prompt *prompt = &order->prompts[index / order->n];
    Request request = order->request;
    request.prompt = prompt->tokens.ids;
    request.prompt_count = prompt->tokens.count;
    request.seed += index % order->n;
    request.prompt_logprobs |= order->prompt_logprobs >= 0;
    request.top_logprobs = MAX(request.top_logprobs, order->prompt_logprobs);
    TRY(generation_submit(generation, &request));

    Choice *choice = &answer->choices[index];
    *choice = (Choice){.index = index,
                       .prompt = prompt,
                       .echo = prompt->echo,
                       .tokens_as_ids = order->tokens_as_ids,
                       .message.style = order->style};
    if (order->request.prompt_logprobs)
        add_score(order, choice, &(Event){.token = request.prompt[0], .logprob = NAN});
    return STATUS_OK;
}

static Status run(Answer *answer, Generation *generation) {
    for (size_t i = 0; i < answer->choice_count; i++)
        TRY(submit_choice(answer, generation, i));
    write_envelope(&answer->envelope, answer);
    if (answer->order->stream)
        http_begin_events(answer->call->http);
    const bool holds_scores = answer->order->request.logprobs && !answer->order->stream;
    while (!generation_is_over(generation)) {
        size_t index;
        Event event;
        TRY(generation_next(generation, &index, &event));
        if (event.kind == EVENT_PROMPT_TOKEN || (event.kind == EVENT_TOKEN && holds_scores))
            TRY(call_claim(answer->call, openai_count_score_bytes(answer->call->engine, &event)));
        add_event(answer, &answer->choices[index], &event);
    }
    send_rest(answer);
    return STATUS_OK;
}

Status openai_answer(Call *call, const Order *order, const Dialect *dialect) {
    TRY(openai_admit(call, order));
    Answer answer = {.call = call, .order = order, .dialect = dialect};
    answer.choice_count = order->prompt_count * order->n;
    answer.choices = arena_alloc(&call->arena, answer.choice_count, sizeof *answer.choices);
    Generation generation = {.call = call,
                             .on_progress = order->return_progress ? send_progress : NULL,
                             .context = &answer};
    const Status status = run(&answer, &generation);
    generation_close(&generation);
    for (size_t i = 0; i < answer.choice_count; i++) {
        buffer_free(&answer.choices[i].text);
        chat_message_clear(&answer.choices[i].message);
        buffer_free(&answer.choices[i].stop_reason);
        buffer_free(&answer.choices[i].prompt_scores);
        token_list_free(&answer.choices[i].ids);
        free(answer.choices[i].tokens);
        arena_free(&answer.choices[i].alternatives);
    }
    buffer_free(&answer.envelope);
    return status;
}

static const char *error_type(int code) {
    switch (code) {
    case 401:
        return "AuthenticationError";
    case 403:
        return "PermissionDeniedError";
    case 404:
        return "NotFoundError";
    case 500:
        return "InternalServerError";
    case 503:
        return "ServiceUnavailableError";
    default:
        return "BadRequestError";
    }
}

void openai_send_error(HttpExchange *http, const Failure *failure) {
    Buffer json = {0};
    buffer_append(&json, STR("{\"error\":{\"message\":"));
    json_write_string(&json, str_from(failure->error.message));
    buffer_printf(&json, ",\"type\":\"%s\",\"param\":", error_type(failure->code));
    if (failure->param)
        json_write_string(&json, str_from(failure->param));
    else
        buffer_append(&json, STR("null"));
    if (failure->name)
        buffer_printf(&json, ",\"code\":\"%s\"}}", failure->name);
    else
        buffer_printf(&json, ",\"code\":%d}}", failure->code);

    if (http_events_begun(http)) {
        http_send_event(http, buffer_str(&json));
        end_stream(http);
    } else {
        failure_respond(http, failure, buffer_str(&json));
    }
    buffer_free(&json);
}
