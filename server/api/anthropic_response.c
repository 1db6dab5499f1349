// POST /v1/messages and /v1/messages/count_tokens
#include "server/api/anthropic.h"
#include "server/api/blocks.h"
#include "server/api/prompt.h"
#include "server/api/routes.h"

// Clients expect thinking to be signed. Nothing checks the signature, so the block's id serves.
static void write_block(Buffer *out, const Block *block) {
    const Str text = buffer_str(&block->text);
    if (block->kind == BLOCK_REASONING) {
        buffer_append(out, STR("{\"type\":\"thinking\""));
        write_string_member(out, "thinking", text);
        write_string_member(out, "signature", text.size > 0 ? str_from(block->id) : STR(""));
    } else if (block->kind == BLOCK_TEXT) {
        buffer_append(out, STR("{\"type\":\"text\""));
        write_string_member(out, "text", text);
    } else {
        buffer_printf(out, "{\"type\":\"tool_use\",\"id\":\"toolu_%s\"", block->id);
        write_string_member(out, "name", buffer_str(&block->name));
        buffer_printf(out, ",\"input\":%s", block_arguments(block).data);
    }
    buffer_append_byte(out, '}');
}

static void write_stop(Buffer *out, const BlockReply *reply) {
    const char *reason = reply->finish == FINISH_NONE   ? "null"
                         : reply->awaits_tools          ? "\"tool_use\""
                         : reply->stop_string.size > 0  ? "\"stop_sequence\""
                         : reply->finish == FINISH_STOP ? "\"end_turn\""
                                                        : "\"max_tokens\"";
    buffer_printf(out, "\"stop_reason\":%s", reason);
    if (reply->stop_string.size > 0)
        write_string_member(out, "stop_sequence", buffer_str(&reply->stop_string));
    else
        buffer_append(out, STR(",\"stop_sequence\":null"));
}

// Clients add the cached tokens to input_tokens to learn how full the context is.
static void write_usage(Buffer *out, const BlockReply *reply) {
    buffer_printf(out,
                  ",\"usage\":{\"input_tokens\":%zu,\"cache_read_input_tokens\":%zu,"
                  "\"cache_creation_input_tokens\":0,\"output_tokens\":%zu}",
                  reply->chat.prompt.tokens.count - reply->cached_tokens, reply->cached_tokens,
                  reply->output_tokens);
}

static void write_message(Buffer *out, const BlockReply *reply) {
    buffer_printf(out, "{\"id\":\"msg_%s\",\"type\":\"message\",\"role\":\"assistant\"",
                  reply->call->id);
    write_string_member(out, "model", str_from(reply->call->service->model.names[0]));
    buffer_append(out, STR(",\"content\":["));
    for (size_t i = 0; i < reply->count; i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        write_block(out, &reply->blocks[i]);
    }
    buffer_append(out, STR("],"));
    write_stop(out, reply);
    write_usage(out, reply);
    buffer_append_byte(out, '}');
}

// Streams

static void send_start(BlockReply *reply) {
    Buffer json = {0};
    buffer_append(&json, STR(",\"message\":"));
    write_message(&json, reply);
    block_reply_send(reply, "message_start", &json);
}

static void send_block_start(BlockReply *reply, const Block *block) {
    Buffer json = {0};
    buffer_printf(&json, ",\"index\":%zu,\"content_block\":", block->index);
    write_block(&json, block);
    block_reply_send(reply, "content_block_start", &json);
}

static void send_delta(BlockReply *reply, const Block *block, const char *type, const char *member,
                       Str text) {
    Buffer json = {0};
    buffer_printf(&json, ",\"index\":%zu,\"delta\":{\"type\":\"%s_delta\"", block->index, type);
    write_string_member(&json, member, text);
    buffer_append_byte(&json, '}');
    block_reply_send(reply, "content_block_delta", &json);
}

static void send_text(BlockReply *reply, const Block *block, Str text) {
    static const char *const names[][2] = {[BLOCK_REASONING] = {"thinking", "thinking"},
                                           [BLOCK_TEXT] = {"text", "text"},
                                           [BLOCK_CALL] = {"input_json", "partial_json"}};
    send_delta(reply, block, names[block->kind][0], names[block->kind][1], text);
}

static void send_block_stop(BlockReply *reply, const Block *block) {
    if (block->kind == BLOCK_REASONING)
        send_delta(reply, block, "signature", "signature", str_from(block->id));
    Buffer json = {0};
    buffer_printf(&json, ",\"index\":%zu", block->index);
    block_reply_send(reply, "content_block_stop", &json);
}

static void send_ping(void *reply) {
    block_reply_send(reply, "ping", &(Buffer){0});
}

static void send_end(BlockReply *reply) {
    Buffer json = {0};
    buffer_append(&json, STR(",\"delta\":{"));
    write_stop(&json, reply);
    buffer_append_byte(&json, '}');
    write_usage(&json, reply);
    block_reply_send(reply, "message_delta", &json);
    block_reply_send(reply, "message_stop", &json);
    http_end_events(reply->call->http);
}

// Routes

static Status answer(BlockReply *reply) {
    Call *call = reply->call;
    TRY(anthropic_translate(call));
    TRY(block_reply_read_order(reply));
    if (block_reply_room(reply) < 1) // in the words after which Claude Code compacts
        return REJECT(call, NULL, "prompt is too long: %zu tokens > %d maximum",
                      reply->chat.prompt.tokens.count,
                      engine_info(call->engine)->max_model_len - 1);
    TRY(block_reply_run(reply));
    if (reply->chat.order.stream) {
        send_end(reply);
        return STATUS_OK;
    }
    Buffer json = {0};
    write_message(&json, reply);
    call_respond(call, &json);
    return STATUS_OK;
}

Status route_messages(Call *call) {
    static const BlockEvents events = {send_start, send_block_start, send_text, send_block_stop,
                                       send_ping};
    BlockReply reply = {.call = call, .events = &events};
    const Status status = answer(&reply);
    block_reply_free(&reply);
    return status;
}

Status route_count_tokens(Call *call) {
    Tokens tokens;
    TRY(anthropic_translate(call));
    TRY(prompt_from_messages(call, SIZE_MAX, &tokens));
    Buffer json = {0};
    buffer_printf(&json, "{\"input_tokens\":%zu}", tokens.count);
    call_respond(call, &json);
    return STATUS_OK;
}

void anthropic_send_error(HttpExchange *http, const Failure *failure) {
    const int code = failure->code;
    const char *type = code == 401   ? "authentication_error"
                       : code == 403 ? "permission_error"
                       : code == 404 ? "not_found_error"
                       : code == 413 ? "request_too_large"
                       : code == 503 ? "overloaded_error"
                       : code >= 500 ? "api_error"
                                     : "invalid_request_error";
    Buffer json = {0};
    buffer_printf(&json, "{\"type\":\"error\",\"error\":{\"type\":\"%s\"", type);
    write_string_member(&json, "message", str_from(failure->error.message));
    buffer_append(&json, STR("}}"));
    if (http_events_begun(http)) {
        http_send_named_event(http, "error", buffer_str(&json));
        http_end_events(http);
    } else {
        failure_respond(http, failure, buffer_str(&json));
    }
    buffer_free(&json);
}
