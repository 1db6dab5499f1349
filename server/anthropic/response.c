// POST /v1/messages and /v1/messages/count_tokens
#include "server/anthropic/anthropic.h"
#include "server/anthropic/request.h"
#include "server/chat/blocks.h"

// Clients expect thinking to be signed. Nothing checks the signature, so the block's id serves.
static void put_block(JsonWriter *out, const char *key, const Block *block) {
    const Str text = buffer_str(&block->text);
    json_begin_object(out, key);
    if (block->kind == BLOCK_REASONING) {
        json_put_text(out, "type", "thinking");
        json_put_string(out, "thinking", text);
        json_put_text(out, "signature", text.size > 0 ? block->id : "");
    } else if (block->kind == BLOCK_TEXT) {
        json_put_text(out, "type", "text");
        json_put_string(out, "text", text);
    } else {
        json_put_text(out, "type", "tool_use");
        json_put_format(out, "id", "toolu_%s", block->id);
        json_put_string(out, "name", buffer_str(&block->name));
        json_put_raw(out, "input", block->arguments ? text : STR("{}"));
    }
    json_end(out);
}

static void put_stop(JsonWriter *out, const BlockReply *reply) {
    json_put_text(out, "stop_reason",
                  reply->finish == FINISH_NONE   ? NULL
                  : reply->awaits_tools          ? "tool_use"
                  : reply->stop_string.size > 0  ? "stop_sequence"
                  : reply->finish == FINISH_STOP ? "end_turn"
                                                 : "max_tokens");
    if (reply->stop_string.size > 0)
        json_put_string(out, "stop_sequence", buffer_str(&reply->stop_string));
    else
        json_put_null(out, "stop_sequence");
}

// Clients add the cached tokens to input_tokens to learn how full the context is.
static void put_usage(JsonWriter *out, const BlockReply *reply) {
    json_begin_object(out, "usage");
    json_put_count(out, "input_tokens", reply->request.prompt.tokens.count - reply->cached_tokens);
    json_put_count(out, "cache_read_input_tokens", reply->cached_tokens);
    json_put_count(out, "cache_creation_input_tokens", 0);
    json_put_count(out, "output_tokens", reply->output_tokens);
    json_end(out);
}

static void put_message(JsonWriter *out, const char *key, const BlockReply *reply) {
    json_begin_object(out, key);
    json_put_format(out, "id", "msg_%s", reply->call->id);
    json_put_text(out, "type", "message");
    json_put_text(out, "role", "assistant");
    json_put_text(out, "model", call_model_name(reply->call));
    json_begin_array(out, "content");
    for (size_t i = 0; i < reply->count; i++)
        put_block(out, NULL, &reply->blocks[i]);
    json_end(out);
    put_stop(out, reply);
    put_usage(out, reply);
    json_end(out);
}

// Streams

static void send_start(BlockReply *reply) {
    put_message(block_reply_begin_event(reply, "message_start"), "message", reply);
    block_reply_send(reply);
}

static JsonWriter *begin_block_event(BlockReply *reply, const Block *block, const char *step) {
    JsonWriter *out = block_reply_begin_event(reply, "content_block_%s", step);
    json_put_count(out, "index", block->index);
    return out;
}

static void send_block_start(BlockReply *reply, const Block *block) {
    put_block(begin_block_event(reply, block, "start"), "content_block", block);
    block_reply_send(reply);
}

static void send_delta(BlockReply *reply, const Block *block, const char *type, const char *member,
                       Str text) {
    JsonWriter *out = begin_block_event(reply, block, "delta");
    json_begin_object(out, "delta");
    json_put_format(out, "type", "%s_delta", type);
    json_put_string(out, member, text);
    block_reply_send(reply);
}

static void send_text(BlockReply *reply, const Block *block, Str text, Str scores) {
    static const char *const names[][2] = {[BLOCK_REASONING] = {"thinking", "thinking"},
                                           [BLOCK_TEXT] = {"text", "text"},
                                           [BLOCK_CALL] = {"input_json", "partial_json"}};
    (void)scores;
    send_delta(reply, block, names[block->kind][0], names[block->kind][1], text);
}

static void send_block_stop(BlockReply *reply, const Block *block) {
    if (block->kind == BLOCK_REASONING)
        send_delta(reply, block, "signature", "signature", str_from(block->id));
    begin_block_event(reply, block, "stop");
    block_reply_send(reply);
}

static void send_ping(void *reply) {
    block_reply_begin_event(reply, "ping");
    block_reply_send(reply);
}

static void send_end(BlockReply *reply) {
    JsonWriter *out = block_reply_begin_event(reply, "message_delta");
    json_begin_object(out, "delta");
    put_stop(out, reply);
    json_end(out);
    put_usage(out, reply);
    block_reply_send(reply);
    block_reply_begin_event(reply, "message_stop");
    block_reply_send(reply);
    http_end_events(reply->call->http);
}

// Routes

Status route_messages(Call *call) {
    static const BlockEvents events = {send_start, send_block_start, send_text, send_block_stop,
                                       send_ping};
    AUTO(block_reply_free) BlockReply reply = {.call = call, .events = &events};
    TRY(anthropic_read_request(call, false, &reply.request));
    if (block_reply_room(&reply) < 1) // in the words after which Claude Code compacts
        return REJECT(call, NULL, "prompt is too long: %zu tokens > %d maximum",
                      reply.request.prompt.tokens.count,
                      engine_info(call->engine)->max_model_len - 1);
    TRY(block_reply_run(&reply));
    if (reply.request.completion.stream) {
        send_end(&reply);
        return STATUS_OK;
    }
    JsonWriter out = {0};
    put_message(&out, NULL, &reply);
    return call_respond(call, &out);
}

Status route_count_tokens(Call *call) {
    ChatRequest request;
    TRY(anthropic_read_request(call, true, &request));
    JsonWriter out = json_object_writer();
    json_put_count(&out, "input_tokens", request.prompt.tokens.count);
    return call_respond(call, &out);
}

void anthropic_send_error(HttpExchange *http, const Failure *failure) {
    JsonWriter out = json_object_writer();
    json_put_text(&out, "type", "error");
    json_begin_object(&out, "error");
    json_put_text(&out, "type", error_types(failure)->anthropic);
    json_put_text(&out, "message", failure->error.message);
    if (http_events_begun(http)) {
        event_send(http, "error", &out);
        http_end_events(http);
    } else {
        failure_respond(http, failure, &out);
    }
}
