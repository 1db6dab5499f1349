// Gathers events into choices. A stream sends a choice after each token and empties it; a whole
// response writes them all at the end. So the two cannot disagree.
#include "server/openai/response.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

#include "engine/base/sizes.h"
#include "server/api/generation.h"

typedef struct {
    Call *call;
    const CompletionRequest *completion;
    const CompletionFormat *format;
    time_t created;
    Choice *choices;
    size_t choice_count;
} CompletionResponse;

// A response or a chunk, up to its first choice.
static JsonWriter begin_envelope(const CompletionResponse *response) {
    const CompletionFormat *format = response->format;
    JsonWriter out = json_object_writer();
    json_put_format(&out, "id", "%s-%s", format->id_prefix, response->call->id);
    json_put_text(&out, "object",
                  response->completion->stream ? format->chunk_object : format->object);
    json_put_integer(&out, "created", response->created);
    json_put_text(&out, "model", call_model_name(response->call));
    if (!response->completion->stream) {
        json_put_null(&out, "service_tier");
        json_put_null(&out, "system_fingerprint");
        json_put_null(&out, "kv_transfer_params");
    }
    json_begin_array(&out, "choices");
    return out;
}

// It is the last member, and is left open.
static void put_usage(JsonWriter *out, const CompletionRequest *completion, size_t prompt_tokens,
                      Reuse reuse, size_t completion_tokens, size_t reasoning_tokens) {
    json_begin_object(out, "usage");
    json_put_count(out, "prompt_tokens", prompt_tokens);
    json_put_count(out, "completion_tokens", completion_tokens);
    json_put_count(out, "total_tokens", prompt_tokens + completion_tokens);
    json_begin_object(out, "prompt_tokens_details");
    json_put_integer(out, "cached_tokens", reuse.exact);
    if (completion->request.may_approximate)
        json_put_integer(out, "approximate_tokens", reuse.approximate);
    json_end(out);
    json_begin_object(out, "completion_tokens_details");
    json_put_count(out, "reasoning_tokens", reasoning_tokens);
}

// Of a prompt's choices, the one that reused the least has done the work for the others.
static Reuse count_reuse(const CompletionResponse *response) {
    Reuse sum = {0};
    for (size_t first = 0; first < response->choice_count; first += response->completion->n) {
        Reuse least = response->choices[first].reuse;
        for (size_t i = first + 1; i < first + response->completion->n; i++) {
            const Reuse other = response->choices[i].reuse;
            if (other.exact + other.approximate < least.exact + least.approximate)
                least = other;
        }
        sum.exact += least.exact;
        sum.approximate += least.approximate;
    }
    return sum;
}

static void put_ids(JsonWriter *out, const CompletionRequest *completion, const char *key,
                    Tokens tokens) {
    if (completion->return_token_ids)
        put_tokens(out, key, tokens);
    else if (!completion->stream)
        json_put_null(out, key);
}

static void describe_prompt(JsonWriter *out, const CompletionRequest *completion,
                            const Choice *choice) {
    put_ids(out, completion, "prompt_token_ids", choice->prompt->tokens);
    if (completion->prompt_logprobs >= 0) {
        json_begin_array(out, "prompt_logprobs");
        json_put_null(out, NULL);
        json_put_raw(out, NULL, buffer_str(&choice->prompt_scores.text));
        json_end(out);
    } else if (!completion->stream) {
        json_put_null(out, "prompt_logprobs");
    }
}

// Leaves the choice open after its text.
static void begin_choice(JsonWriter *out, const CompletionResponse *response, Choice *choice) {
    AUTO(buffer_free) Buffer text = {0};
    buffer_append(&text, choice->echo);
    buffer_append(&text, buffer_str(&choice->text));
    choice->echo = STR("");
    json_begin_object(out, NULL);
    json_put_count(out, "index", choice->index);
    if (response->format->is_chat)
        delta_message_put(out, &choice->message, buffer_str(&text), response->completion->stream);
    else
        json_put_string(out, "text", buffer_str(&text));
}

static void put_choice(JsonWriter *out, const CompletionResponse *response, Choice *choice) {
    const CompletionRequest *completion = response->completion;
    begin_choice(out, response, choice);
    if (completion->request.logprobs)
        response->format->put_logprobs(out, response->call->engine, choice);
    else
        json_put_null(out, "logprobs");
    put_ids(out, completion, "token_ids", (Tokens){choice->ids.ids, choice->ids.count});
    if (!response->format->is_chat && !choice->opened)
        describe_prompt(out, completion, choice);
    json_put_text(out, "finish_reason",
                  choice->message.ends_in_calls   ? "tool_calls"
                  : choice->finish == FINISH_NONE ? NULL
                                                  : finish_names[choice->finish]);
    const Str stop_reason = buffer_str(&choice->stop_reason.text);
    json_put_raw(out, "stop_reason", stop_reason.size > 0 ? stop_reason : STR("null"));
    json_end(out);
}

// For a choice that has no token.
static void end_empty_choice(JsonWriter *out) {
    json_put_null(out, "logprobs");
    json_put_null(out, "finish_reason");
    json_end(out);
}

// `out` holds the envelope and its one choice.
static void send_chunk(const CompletionResponse *response, const Choice *choice, size_t generated,
                       JsonWriter *out) {
    json_end(out);
    if (response->format->is_chat && !choice->opened)
        describe_prompt(out, response->completion, choice);
    if (response->completion->continuous_usage)
        put_usage(out, response->completion, choice->prompt->tokens.count, choice->reuse, generated,
                  MIN(generated, choice->message.reasoning_tokens));
    event_send(response->call->http, NULL, out);
}

// Benchmarks time the first chunk, so the opening one must not come before the first news.
// OpenAI's client fails unless the choices open in order, so they all open at once.
static void open_choices(const CompletionResponse *response) {
    if (!response->format->is_chat || response->choices[0].opened)
        return;
    for (size_t i = 0; i < response->choice_count; i++) {
        JsonWriter out = begin_envelope(response);
        json_begin_object(&out, NULL);
        json_put_count(&out, "index", i);
        json_begin_object(&out, "delta");
        json_put_text(&out, "role", "assistant");
        json_put_text(&out, "content", "");
        json_end(&out);
        end_empty_choice(&out);
        send_chunk(response, &response->choices[i], 0, &out);
        response->choices[i].opened = true;
    }
}

static void send_news(const CompletionResponse *response, Choice *choice) {
    open_choices(response);
    JsonWriter out = begin_envelope(response);
    put_choice(&out, response, choice);
    send_chunk(response, choice, choice->generated, &out);
    choice->opened = true;
    choice->ids.count = 0;
    buffer_truncate(&choice->text, 0);
    delta_message_clear(&choice->message);
    choice->token_count = 0;
    arena_free(&choice->alternatives);
}

// As in llama.cpp, it is a member of a chunk that has no text.
static void send_progress(void *context, size_t index, PromptProgress progress) {
    const CompletionResponse *response = context;
    open_choices(response);
    JsonWriter out = begin_envelope(response);
    begin_choice(&out, response, &(Choice){.index = index});
    end_empty_choice(&out);
    json_end(&out);
    put_prompt_progress(&out, progress);
    event_send(response->call->http, NULL, &out);
}

void openai_end_stream(HttpExchange *http) {
    http_send_event(http, STR("[DONE]"));
    http_end_events(http);
}

// The whole response, or the end of a stream.
static void send_rest(const CompletionResponse *response) {
    const CompletionRequest *completion = response->completion;
    if (completion->stream && !completion->include_usage) {
        openai_end_stream(response->call->http);
        return;
    }
    JsonWriter out = begin_envelope(response);
    size_t generated = 0, reasoning = 0;
    for (size_t i = 0; i < response->choice_count; i++) {
        generated += response->choices[i].generated;
        reasoning += response->choices[i].message.reasoning_tokens;
        if (!completion->stream) {
            call_respond_in_part(response->call, &out);
            put_choice(&out, response, &response->choices[i]);
        }
    }
    json_end(&out);
    if (response->format->is_chat && !completion->stream)
        describe_prompt(&out, completion, &response->choices[0]);
    put_usage(&out, completion, completion_count_prompt_tokens(completion), count_reuse(response),
              generated, reasoning);
    if (completion->stream) {
        event_send(response->call->http, NULL, &out);
        openai_end_stream(response->call->http);
    } else {
        call_respond(response->call, &out);
    }
}

static void put_ranked(JsonWriter *out, const Engine *engine, TokenScore score, int rank) {
    char id[16];
    snprintf(id, sizeof id, "%d", score.id);
    json_begin_object(out, id);
    json_put_double(out, "logprob", score.value);
    json_put_integer(out, "rank", rank);
    json_put_string(out, "decoded_token", engine_token_bytes(engine, score.id));
    json_end(out);
}

// An item of vLLM's prompt_logprobs. The prompt's own token comes first, which clients rely on.
static void put_prompt_score(JsonWriter *out, const Engine *engine, const Event *event,
                             int top_count) {
    json_begin_object(out, NULL);
    put_ranked(out, engine, (TokenScore){event->token, event->logprob}, event->rank);
    for (int i = 0; i < MIN(top_count, event->top_count); i++)
        if (event->top[i].id != event->token)
            put_ranked(out, engine, event->top[i], i + 1);
    json_end(out);
}

static void add_score(const CompletionRequest *completion, Choice *choice, const Event *event) {
    const bool is_listed =
        event->kind == EVENT_TOKEN && completion->request.logprob_token_count > 0;
    const int count =
        is_listed ? event->top_count : MIN(event->top_count, completion->request.top_logprobs);
    TokenScore *top = arena_alloc(&choice->alternatives, count, sizeof *top);
    for (int i = 0; i < count; i++)
        top[i] = event->top[i];
    const ScoredToken token = {
        .chosen = {event->token, event->logprob}, .top = top, .top_count = count};
    ARRAY_PUSH(choice->tokens, choice->token_count, choice->token_capacity, token);
}

static bool add_event(void *context, size_t index, const Event *event) {
    const CompletionResponse *response = context;
    Choice *choice = &response->choices[index];
    if (choice->finish != FINISH_NONE) // EVENT_END repeats what the last token said
        return true;
    const CompletionRequest *completion = response->completion;
    if (event->kind == EVENT_PROMPT_TOKEN) {
        if (completion->request.prompt_logprobs) // the echo is scored
            add_score(completion, choice, event);
        if (completion->prompt_logprobs >= 0)
            put_prompt_score(&choice->prompt_scores, response->call->engine, event,
                             completion->prompt_logprobs);
        return true;
    }

    choice->finish = event->finish;
    choice->reuse = event->reuse;
    if (event->kind == EVENT_TOKEN) {
        choice->generated++;
        if (completion->request.logprobs)
            add_score(completion, choice, event);
        if (completion->return_token_ids)
            token_list_push(&choice->ids, event->token);
        buffer_append(&choice->text, event->text);
        delta_message_add(&choice->message, event);
    }
    if (event->finish == FINISH_STOP && event->stop_string.size > 0)
        json_put_string(&choice->stop_reason, NULL, event->stop_string);
    else if (event->finish == FINISH_STOP && event->stop_token >= 0)
        json_put_integer(&choice->stop_reason, NULL, event->stop_token);
    else if (event->finish == FINISH_REPETITION)
        json_put_text(&choice->stop_reason, NULL, "repetition_detected");
    if (response->completion->stream)
        send_news(response, choice);
    return true;
}

Status openai_respond(Call *call, const CompletionRequest *completion,
                      const CompletionFormat *format) {
    TRY(completion_admit(call, completion));
    const size_t count = completion->prompt_count * completion->n;
    Choice *choices = arena_alloc(&call->arena, count, sizeof *choices);
    for (size_t i = 0; i < count; i++) {
        const Prompt *prompt = &completion->prompts[i / completion->n];
        choices[i] = (Choice){i, prompt, prompt->echo, .message.style = format->style,
                              .tokens_as_ids = completion->tokens_as_ids};
        if (completion->request.prompt_logprobs)
            add_score(completion, &choices[i],
                      &(Event){.token = prompt->tokens.ids[0], .logprob = NAN});
    }
    CompletionResponse response = {call, completion, format, time(NULL), choices, count};
    const EventHandlers handlers = {&response, add_event,
                                    completion->return_progress ? send_progress : NULL,
                                    .score_copies = completion->stream ? 0 : 1};
    const Status status = generation_run(call, completion, handlers);
    if (status == STATUS_OK)
        send_rest(&response);
    for (size_t i = 0; i < count; i++) {
        buffer_free(&choices[i].text);
        delta_message_clear(&choices[i].message);
        buffer_free(&choices[i].stop_reason.text);
        buffer_free(&choices[i].prompt_scores.text);
        token_list_free(&choices[i].ids);
        free(choices[i].tokens);
        arena_free(&choices[i].alternatives);
    }
    return status;
}
