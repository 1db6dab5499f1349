// POST /v1/responses and /v1/responses/input_tokens
#include <stdio.h>
#include <time.h>

#include "engine/base/sizes.h"
#include "server/api/blocks.h"
#include "server/api/responses.h"
#include "server/api/routes.h"

typedef struct {
    BlockReply reply; // first, so that its pointer is the response's too
    ResponsesSettings settings;
    StoredId id; // never the request's, which a client may choose and the log shows
    time_t created, completed;
    ClientTool tool; // of the call that is being streamed
} Response;

static const struct {
    const char *type, *id_prefix;
    const char *stream; // what the events of its text are named after
} items[] = {
    [BLOCK_REASONING] = {"reasoning", "rs", "reasoning_text"},
    [BLOCK_TEXT] = {"message", "msg", "output_text"},
    [BLOCK_CALL] = {"function_call", "fc", "function_call_arguments"},
};

static ClientTool tool_of(const BlockReply *reply, const Block *block) {
    return block->kind == BLOCK_CALL ? client_tools_find(&((const Response *)reply)->settings.tools,
                                                         buffer_str(&block->name))
                                     : (ClientTool){0};
}

static void write_logprobs(Buffer *out, Str scores) {
    buffer_printf(out, ",\"logprobs\":[%s]", scores.data + (scores.size > 0));
}

// Appends a member with what was written for a custom tool, which is nothing if it was cut off.
static void write_custom_input(Buffer *out, const char *name, const Block *block) {
    Json *arguments = NULL;
    Error unused;
    json_parse(buffer_str(&block->text), &arguments, &unused);
    const Json *input = json_get(arguments, CUSTOM_INPUT);
    write_string_member(out, name, json_string(input ? input : json_first(arguments)));
    json_free(&arguments);
}

static void write_part(Buffer *out, const Block *block) {
    buffer_printf(out, "{\"type\":\"%s\"", items[block->kind].stream);
    write_string_member(out, "text", buffer_str(&block->text));
    if (block->kind == BLOCK_TEXT) {
        buffer_append(out, STR(",\"annotations\":[]"));
        write_logprobs(out, buffer_str(&block->scores));
    }
    buffer_append_byte(out, '}');
}

// As events and stored items must be.
static void write_on_one_line(Buffer *out, Str json) {
    for (size_t i = 0; i < json.size; i++)
        buffer_append_byte(out, (char)(is_space(json.data[i]) ? ' ' : json.data[i]));
}

static void write_call(Buffer *out, const BlockReply *reply, const Block *block) {
    static const char *const types[] = {[TOOL_FUNCTION] = "function_call",
                                        [TOOL_CUSTOM] = "custom_tool_call",
                                        [TOOL_SEARCH_BY_CLIENT] = "tool_search_call"};
    const ClientTool tool = tool_of(reply, block);
    buffer_printf(out, ",\"type\":\"%s\",\"call_id\":\"call_%s\"", types[tool.kind], block->id);
    if (tool.kind == TOOL_SEARCH_BY_CLIENT) {
        buffer_append(out, STR(",\"execution\":\"client\",\"arguments\":"));
        write_on_one_line(out, block_arguments(block));
        return;
    }
    write_string_member(out, "name", tool.name);
    if (tool.space.size > 0)
        write_string_member(out, "namespace", tool.space);
    if (tool.kind == TOOL_CUSTOM)
        write_custom_input(out, "input", block);
    else
        write_string_member(out, "arguments", buffer_str(&block->text));
}

static void write_item(Buffer *out, const BlockReply *reply, const Block *block, bool is_done) {
    buffer_printf(out, "{\"id\":\"%s_%s\",\"status\":\"%s\"", items[block->kind].id_prefix,
                  block->id,
                  !is_done        ? "in_progress"
                  : block->is_cut ? "incomplete"
                                  : "completed");
    if (block->kind == BLOCK_CALL) {
        write_call(out, reply, block);
    } else {
        buffer_printf(out, ",\"type\":\"%s\",%s,\"content\":[", items[block->kind].type,
                      block->kind == BLOCK_TEXT ? "\"role\":\"assistant\"" : "\"summary\":[]");
        if (is_done)
            write_part(out, block);
        buffer_append_byte(out, ']');
    }
    buffer_append_byte(out, '}');
}

// A response repeats its request's settings.
static void write_settings(Buffer *out, const Json *request) {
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
        buffer_printf(out, ",\"%s\":%s", settings[i][0], value ? "" : settings[i][1]);
        if (value)
            json_write(out, value);
    }
}

static void write_usage(Buffer *out, const BlockReply *reply) {
    const size_t input = reply->chat.prompt.tokens.count;
    buffer_printf(out,
                  "{\"input_tokens\":%zu,\"output_tokens\":%zu,\"total_tokens\":%zu,"
                  "\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0},"
                  "\"output_tokens_details\":{\"reasoning_tokens\":%zu}}",
                  input, reply->output_tokens, input + reply->output_tokens, reply->cached_tokens,
                  reply->reasoning_tokens);
}

static void write_error(Buffer *out, const BlockReply *reply) {
    const Failure *failure = &reply->call->failure;
    buffer_printf(out, "{\"code\":\"%s\"",
                  block_reply_room(reply) < 1 ? "context_length_exceeded"
                  : failure->code < 500       ? "invalid_prompt"
                                              : "server_error");
    write_string_member(out, "message", str_from(failure->error.message));
    buffer_append_byte(out, '}');
}

static const char *outcome(const BlockReply *reply) {
    return reply->call->failure.code      ? "failed"
           : reply->finish == FINISH_STOP ? "completed"
                                          : "incomplete";
}

static void write_response(Buffer *out, const BlockReply *reply, bool is_over) {
    const Call *call = reply->call;
    const bool has_failed = is_over && call->failure.code;
    const Response *response = (const Response *)reply;
    buffer_printf(out,
                  "{\"id\":\"%s\",\"object\":\"response\",\"created_at\":%lld,\"store\":%s,"
                  "\"status\":\"%s\",\"incomplete_details\":%s",
                  response->id.text, (long long)response->created,
                  response->settings.history.stores && !has_failed ? "true" : "false",
                  is_over ? outcome(reply) : "in_progress",
                  is_over && !has_failed && reply->finish != FINISH_STOP
                      ? "{\"reason\":\"max_output_tokens\"}"
                      : "null");
    if (is_over && !has_failed && reply->finish == FINISH_STOP)
        buffer_printf(out, ",\"completed_at\":%lld", (long long)response->completed);
    else
        buffer_append(out, STR(",\"completed_at\":null"));
    write_string_member(out, "model", str_from(call->service->model.names[0]));
    write_settings(out, call->original);
    buffer_append(out, STR(",\"output\":["));
    for (size_t i = 0; is_over && !has_failed && i < reply->count; i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        write_item(out, reply, &reply->blocks[i], true);
    }
    buffer_append(out, has_failed ? STR("],\"usage\":null,\"error\":")
                                  : STR("],\"error\":null,\"usage\":"));
    if (is_over)
        (has_failed ? write_error : write_usage)(out, reply);
    buffer_append(out, is_over ? STR("}") : STR("null}"));
}

// Later turns have no use for logprobs, so the stored items lack them.
static bool store(const Response *response) {
    const BlockReply *reply = &response->reply;
    const ResponsesHistory *history = &response->settings.history;
    Buffer output = {0}, body = {0};
    StoredId *ids = mem_alloc(reply->count, sizeof *ids);
    for (size_t i = 0; i < reply->count; i++) {
        Block block = reply->blocks[i];
        block.scores = (Buffer){0};
        write_item(&output, reply, &block, true);
        buffer_append(&output, STR(ITEM_END));
        snprintf(ids[i].text, sizeof ids[i].text, "%s_%s", items[block.kind].id_prefix, block.id);
    }
    write_response(&body, reply, true);
    const StoredResponse stored = {response->id,   call_owner(reply->call), history->previous,
                                   history->input, buffer_str(&output),     buffer_str(&body)};
    const bool is_stored = response_store_add(reply->call->service->responses, &stored, ids);
    free(ids);
    buffer_free(&output);
    buffer_free(&body);
    return is_stored;
}

// Streams

// Sends the event response.SUBJECT, or response.SUBJECT.STEP.
static void send_event(BlockReply *reply, const char *subject, const char *step, Buffer *members) {
    char type[64];
    snprintf(type, sizeof type, "response.%s%s%s", subject, *step ? "." : "", step);
    buffer_printf(members, ",\"sequence_number\":%zu", reply->events_sent);
    block_reply_send(reply, type, members);
}

static void send_response(BlockReply *reply, const char *subject, bool is_over) {
    Buffer json = {0};
    buffer_append(&json, STR(",\"response\":"));
    write_response(&json, reply, is_over);
    send_event(reply, subject, "", &json);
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
    Buffer json = {0};
    buffer_printf(&json, ",\"output_index\":%zu,\"item\":", block->index);
    write_item(&json, reply, block, is_done);
    send_event(reply, "output_item", is_done ? "done" : "added", &json);
}

// The members that say where an event's text belongs.
static Buffer locate(const Block *block) {
    Buffer json = {0};
    buffer_printf(&json, ",\"item_id\":\"%s_%s\",\"output_index\":%zu%s",
                  items[block->kind].id_prefix, block->id, block->index,
                  block->kind == BLOCK_CALL ? "" : ",\"content_index\":0");
    return json;
}

static void send_part(BlockReply *reply, const Block *block, const char *step) {
    if (block->kind == BLOCK_CALL)
        return;
    Buffer json = locate(block);
    buffer_append(&json, STR(",\"part\":"));
    write_part(&json, block);
    send_event(reply, "content_part", step, &json);
}

static void send_text(BlockReply *reply, const Block *block, const char *step, const char *member,
                      Str text, Str scores) {
    const ClientToolKind kind = ((Response *)reply)->tool.kind;
    if (kind == TOOL_SEARCH_BY_CLIENT) // its arguments have no events
        return;
    Buffer json = locate(block);
    const bool is_custom = kind == TOOL_CUSTOM;
    if (is_custom)
        write_custom_input(&json, member, block);
    else
        write_string_member(&json, member, text);
    if (block->kind == BLOCK_TEXT)
        write_logprobs(&json, scores);
    send_event(reply, is_custom ? "custom_tool_call_input" : items[block->kind].stream, step,
               &json);
}

static void send_opening(BlockReply *reply, const Block *block) {
    ((Response *)reply)->tool = tool_of(reply, block);
    send_item(reply, block, false);
    send_part(reply, block, "added");
}

// A custom tool's input is known only once its arguments are whole.
static void send_delta(BlockReply *reply, const Block *block, Str text) {
    if (((Response *)reply)->tool.kind != TOOL_CUSTOM)
        send_text(reply, block, "delta", "delta", text,
                  str_slice(buffer_str(&block->scores), block->newest_scores, block->scores.size));
}

static void send_closing(BlockReply *reply, const Block *block) {
    const bool is_custom = ((Response *)reply)->tool.kind == TOOL_CUSTOM;
    const Str text = buffer_str(&block->text);
    if (is_custom)
        send_text(reply, block, "delta", "delta", text, STR(""));
    const char *member = block->kind != BLOCK_CALL ? "text" : is_custom ? "input" : "arguments";
    send_text(reply, block, "done", member, text, buffer_str(&block->scores));
    send_part(reply, block, "done");
    send_item(reply, block, true);
}

static Status answer(BlockReply *reply) {
    Call *call = reply->call;
    Response *response = (Response *)reply;
    ResponsesSettings *settings = &response->settings;
    TRY(responses_translate(call, settings));
    reply->chat.drops_messages = settings->truncates;
    TRY(block_reply_read_order(reply));
    const Status status = block_reply_run(reply);
    response->completed = time(NULL);
    if (status == STATUS_OK && settings->history.stores) // before the client can learn of the end
        settings->history.stores = store(response);
    // Codex learns that it must compact only from an event.
    const bool overflows = reply->chat.order.stream && block_reply_room(reply) < 1;
    if (overflows || http_events_begun(call->http)) {
        send_start(reply);
        send_response(reply, outcome(reply), true);
        http_end_events(call->http);
        return STATUS_OK;
    }
    TRY(status);
    Buffer json = {0};
    write_response(&json, reply, true);
    call_respond(call, &json);
    return STATUS_OK;
}

Status route_responses(Call *call) {
    static const BlockEvents events = {send_start, send_opening, send_delta, send_closing,
                                       send_progress};
    Response response = {.reply = {.call = call, .events = &events},
                         .id = responses_make_id("resp"),
                         .created = time(NULL)};
    const Status status = answer(&response.reply);
    block_reply_free(&response.reply);
    responses_settings_free(call, &response.settings);
    return status;
}

Status route_input_tokens(Call *call) {
    ResponsesSettings settings = {0};
    Status status = responses_translate(call, &settings);
    ChatOrder chat = {.drops_messages = settings.truncates};
    if (status == STATUS_OK)
        status = chat_read_order(call, &chat);
    responses_settings_free(call, &settings);
    TRY(status);
    Buffer json = {0};
    buffer_printf(&json, "{\"object\":\"response.input_tokens\",\"input_tokens\":%zu}",
                  chat.prompt.tokens.count);
    call_respond(call, &json);
    return STATUS_OK;
}
