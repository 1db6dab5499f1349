// POST /v1/responses and /v1/responses/input_tokens
#include <stdio.h>
#include <time.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "server/responses/output.h"
#include "server/responses/request.h"
#include "server/responses/responses.h"

typedef struct {
    BlockReply reply; // first, so that its pointer is the response's too
    ResponsesContext context;
    StoredId id; // never the request's, which a client may choose and the log shows
    time_t created, completed;
    ClientToolKind tool; // of the call that is being streamed
} Response;

// A response repeats its request's settings.
static void put_settings(JsonWriter *out, const Json *request) {
    static const char *const settings[][2] = {{"instructions", "null"},
                                              {"max_output_tokens", "null"},
                                              {"metadata", "{}"},
                                              {"reasoning", "null"},
                                              {"parallel_tool_calls", "true"},
                                              {"temperature", "null"},
                                              {"top_p", "null"},
                                              {"tool_choice", "\"auto\""},
                                              {"tools", "[]"},
                                              {"background", "false"},
                                              {"frequency_penalty", "null"},
                                              {"max_tool_calls", "null"},
                                              {"presence_penalty", "null"},
                                              {"previous_response_id", "null"},
                                              {"prompt_cache_key", "null"},
                                              {"safety_identifier", "null"},
                                              {"service_tier", "\"auto\""},
                                              {"top_logprobs", "0"},
                                              {"truncation", "\"disabled\""},
                                              {"user", "null"},
                                              {"text", "{\"format\":{\"type\":\"text\"}}"}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const Json *value = json_get(request, settings[i][0]);
        if (value)
            json_put_value(out, settings[i][0], value);
        else
            json_put_raw(out, settings[i][0], str_from(settings[i][1]));
    }
}

static void put_usage(JsonWriter *out, const BlockReply *reply) {
    const size_t input = reply->request.prompt.tokens.count;
    json_begin_object(out, "usage");
    json_put_count(out, "input_tokens", input);
    json_put_count(out, "output_tokens", reply->output_tokens);
    json_put_count(out, "total_tokens", input + reply->output_tokens);
    json_begin_object(out, "input_tokens_details");
    json_put_count(out, "cached_tokens", reply->cached_tokens);
    json_put_count(out, "cache_write_tokens", 0);
    json_end(out);
    json_begin_object(out, "output_tokens_details");
    json_put_count(out, "reasoning_tokens", reply->reasoning_tokens);
    json_end(out);
    json_end(out);
}

static void put_error(JsonWriter *out, const BlockReply *reply) {
    const Failure *failure = &reply->call->failure;
    json_begin_object(out, "error");
    json_put_text(out, "code",
                  block_reply_room(reply) < 1 ? "context_length_exceeded"
                  : failure->code < 500       ? "invalid_prompt"
                                              : "server_error");
    json_put_text(out, "message", failure->error.message);
    json_end(out);
}

static const char *outcome(const BlockReply *reply) {
    return reply->call->failure.code      ? "failed"
           : reply->finish == FINISH_STOP ? "completed"
                                          : "incomplete";
}

static void put_response(JsonWriter *out, const char *key, const Response *response, bool is_over) {
    const BlockReply *reply = &response->reply;
    const bool has_failed = is_over && reply->call->failure.code,
               has_output = is_over && !has_failed;
    json_begin_object(out, key);
    json_put_text(out, "id", response->id.text);
    json_put_text(out, "object", "response");
    json_put_integer(out, "created_at", response->created);
    json_put_bool(out, "store", response->context.history.stores && !has_failed);
    json_put_text(out, "status", is_over ? outcome(reply) : "in_progress");
    json_put_raw(out, "incomplete_details",
                 has_output && reply->finish != FINISH_STOP
                     ? STR("{\"reason\":\"max_output_tokens\"}")
                     : STR("null"));
    if (has_output && reply->finish == FINISH_STOP)
        json_put_integer(out, "completed_at", response->completed);
    else
        json_put_null(out, "completed_at");
    json_put_text(out, "model", call_model_name(reply->call));
    put_settings(out, reply->call->body);
    json_begin_array(out, "output");
    for (size_t i = 0; has_output && i < reply->count; i++)
        output_put_item(out, NULL, &response->context.tools, &reply->blocks[i], true);
    json_end(out);
    if (has_failed)
        put_error(out, reply);
    else
        json_put_null(out, "error");
    if (has_output)
        put_usage(out, reply);
    else
        json_put_null(out, "usage");
    json_end(out);
}

static bool store(const Response *response) {
    const BlockReply *reply = &response->reply;
    const ResponsesHistory *history = &response->context.history;
    AUTO(buffer_free) Buffer output = {0};
    AUTO_FREE StoredId *ids = mem_alloc(reply->count, sizeof *ids);
    for (size_t i = 0; i < reply->count; i++) {
        const Block *block = &reply->blocks[i];
        AUTO(json_free) Json *item = output_make_item(&response->context.tools, block, true);
        packed_items_add(&output, item, has_type(item, "function_call") ? block->arguments : NULL);
        snprintf(ids[i].text, sizeof ids[i].text, "%s", json_get_string(item, "id").data);
    }
    AUTO(json_writer_free) JsonWriter body = {0};
    put_response(&body, NULL, response, true);
    const StoredResponse stored = {.id = response->id,
                                   .owner = call_owner(reply->call),
                                   .previous = history->previous,
                                   .input = buffer_str(&history->packed_input),
                                   .output = buffer_str(&output),
                                   .body = json_finish(&body)};
    return response_store_add(reply->call->service->responses, &stored, ids);
}

// Streams

static void send_event(BlockReply *reply) {
    json_put_count(&reply->event, "sequence_number", reply->events_sent);
    block_reply_send(reply);
}

static void send_response(BlockReply *reply, const char *subject, bool is_over) {
    JsonWriter *out = block_reply_begin_event(reply, "response.%s", subject);
    put_response(out, "response", (Response *)reply, is_over);
    send_event(reply);
}

// Codex counts only events, and not comments, as signs of life.
static void send_progress(void *context) {
    BlockReply *reply = context;
    if (reply->events_sent == 0)
        send_response(reply, "created", false);
    send_response(reply, "in_progress", false);
}

static void send_start(BlockReply *reply) {
    if (reply->events_sent == 0)
        send_progress(reply);
}

static void send_item(BlockReply *reply, const Block *block, bool is_done) {
    JsonWriter *out =
        block_reply_begin_event(reply, "response.output_item.%s", is_done ? "done" : "added");
    json_put_count(out, "output_index", block->index);
    output_put_item(out, "item", &((Response *)reply)->context.tools, block, is_done);
    send_event(reply);
}

// With the members that say where its text belongs.
static JsonWriter *begin_text_event(BlockReply *reply, const Block *block, const char *subject,
                                    const char *step) {
    JsonWriter *out = block_reply_begin_event(reply, "response.%s.%s", subject, step);
    json_put_format(out, "item_id", "%s_%s", item_names[block->kind].id_prefix, block->id);
    json_put_count(out, "output_index", block->index);
    if (block->kind != BLOCK_CALL)
        json_put_count(out, "content_index", 0);
    return out;
}

static void send_part(BlockReply *reply, const Block *block, const char *step) {
    if (block->kind == BLOCK_CALL)
        return;
    output_put_part(begin_text_event(reply, block, "content_part", step), "part", block);
    send_event(reply);
}

static void send_text(BlockReply *reply, const Block *block, const char *step, const char *member,
                      Str text, Str scores) {
    const ClientToolKind tool = ((Response *)reply)->tool;
    if (tool == TOOL_SEARCH_BY_CLIENT) // its arguments have no events
        return;
    const char *subject =
        tool == TOOL_CUSTOM ? "custom_tool_call_input" : item_names[block->kind].stream;
    JsonWriter *out = begin_text_event(reply, block, subject, step);
    json_put_string(out, member, text);
    if (block->kind == BLOCK_TEXT)
        json_put_items(out, "logprobs", scores);
    send_event(reply);
}

static void send_opening(BlockReply *reply, const Block *block) {
    Response *response = (Response *)reply;
    response->tool = output_tool_of(&response->context.tools, block).kind;
    send_item(reply, block, false);
    send_part(reply, block, "added");
}

// A custom tool's input is known only once its arguments are whole.
static void send_delta(BlockReply *reply, const Block *block, Str text, Str scores) {
    if (((Response *)reply)->tool != TOOL_CUSTOM)
        send_text(reply, block, "delta", "delta", text, scores);
}

static void send_closing(BlockReply *reply, const Block *block) {
    const bool is_custom = ((Response *)reply)->tool == TOOL_CUSTOM;
    const Str text = is_custom ? output_custom_input(block) : buffer_str(&block->text);
    if (is_custom)
        send_text(reply, block, "delta", "delta", text, STR(""));
    const char *member = block->kind != BLOCK_CALL ? "text" : is_custom ? "input" : "arguments";
    send_text(reply, block, "done", member, text, buffer_str(&block->scores.text));
    send_part(reply, block, "done");
    send_item(reply, block, true);
}

static Status answer(Response *response) {
    BlockReply *reply = &response->reply;
    Call *call = reply->call;
    ResponsesHistory *history = &response->context.history;
    TRY(responses_read_request(call, &response->context, &reply->request));
    const Status status = block_reply_run(reply);
    response->completed = time(NULL);
    if (status == STATUS_OK && history->stores) // before the client can learn of the end
        history->stores = store(response);
    // Codex learns that it must compact only from an event.
    const bool overflows = reply->request.completion.stream && block_reply_room(reply) < 1;
    if (overflows || http_events_begun(call->http)) {
        send_start(reply);
        send_response(reply, outcome(reply), true);
        http_end_events(call->http);
        return STATUS_OK;
    }
    TRY(status);
    JsonWriter out = {0};
    put_response(&out, NULL, response, true);
    return call_respond(call, &out);
}

Status route_responses(Call *call) {
    static const BlockEvents events = {send_start, send_opening, send_delta, send_closing,
                                       send_progress};
    Response response = {.reply = {.call = call, .events = &events},
                         .id = responses_make_id("resp"),
                         .created = time(NULL)};
    const Status status = answer(&response);
    block_reply_free(&response.reply);
    responses_context_free(call, &response.context);
    return status;
}

Status route_input_tokens(Call *call) {
    ResponsesContext context = {0};
    ChatRequest request;
    const Status status = responses_read_request(call, &context, &request);
    responses_context_free(call, &context);
    TRY(status);
    JsonWriter out = json_object_writer();
    json_put_text(&out, "object", "response.input_tokens");
    json_put_count(&out, "input_tokens", request.prompt.tokens.count);
    return call_respond(call, &out);
}
