#include "server/api/chat_message.h"

#include <inttypes.h>
#include <string.h>

#include "engine/base/random_id.h"

static MessageCall *add_call(ChatMessage *message) {
    message->calls = mem_grow(message->calls, &message->call_capacity, message->call_count + 1,
                              sizeof *message->calls);
    MessageCall *call = &message->calls[message->call_count++];
    *call = (MessageCall){0};
    return call;
}

void chat_message_add(ChatMessage *message, const Event *event) {
    message->is_thinking = event->is_reasoning && message->style.splits_reasoning;
    message->reasoning_tokens += event->reasoning_tokens;
    message->ends_in_calls = event->awaits_tools && !message->style.names_tool;
    for (size_t i = 0; i < event->piece_count; i++) {
        const Piece *piece = &event->pieces[i];
        if (piece->kind == PIECE_REASONING && message->style.reasoning_fields) {
            buffer_append(&message->reasoning, piece->text);
        } else if (piece->kind == PIECE_CALL) {
            buffer_append(&add_call(message)->name, piece->text);
            message->calls_begun++;
        } else if (piece->kind == PIECE_ARGUMENTS) {
            const size_t count = message->call_count;
            MessageCall *call = count > 0 ? &message->calls[count - 1] : add_call(message);
            buffer_append(&call->arguments, piece->text);
        }
    }
}

// Writes a comma, unless this is an object's first member.
static void write_key(Buffer *out, const char *key) {
    buffer_printf(out, "%s\"%s\":", str_ends_with(buffer_str(out), STR("{")) ? "" : ",", key);
}

static void write_member(Buffer *out, const char *key, Str text) {
    write_key(out, key);
    json_write_string(out, text);
}

static void write_fresh_id(Buffer *out) {
    const RandomId id = random_id();
    write_key(out, "id");
    buffer_printf(out, "\"call_%016" PRIx64 "%08" PRIx32 "\"", id.bits[0], (uint32_t)id.bits[1]);
}

static void write_calls(Buffer *out, const ChatMessage *message, bool streamed) {
    write_key(out, "tool_calls");
    for (size_t i = 0; i < message->call_count; i++) {
        const MessageCall *call = &message->calls[i];
        buffer_append(out, i == 0 ? STR("[{") : STR(",{"));
        if (streamed)
            buffer_printf(out, "\"index\":%zu", message->calls_begun - message->call_count + i);
        if (call->name.size > 0) {
            write_fresh_id(out);
            write_member(out, "type", STR("function"));
        }
        buffer_append(out, STR(",\"function\":{"));
        if (call->name.size > 0)
            write_member(out, "name", buffer_str(&call->name));
        write_member(out, "arguments", buffer_str(&call->arguments));
        buffer_append(out, STR("}}"));
    }
    buffer_append_byte(out, ']');
}

void chat_message_write(Buffer *out, const ChatMessage *message, Str content, bool streamed) {
    const Str reasoning = buffer_str(&message->reasoning);
    buffer_append(out, streamed ? STR("\"delta\":{") : STR("\"message\":{\"role\":\"assistant\""));
    // Some clients take any content, even an empty one, for the end of the reasoning.
    const bool is_only_text = !message->is_thinking && !message->calls_begun && !reasoning.size;
    if (content.size > 0 || is_only_text)
        write_member(out, "content", content);
    else if (!streamed)
        buffer_append(out, STR(",\"content\":null"));
    if (!streamed)
        buffer_append(out, STR(",\"refusal\":null,\"audio\":null,\"function_call\":null"));
    if (reasoning.size > 0 && message->style.reasoning_fields & FIELD_REASONING)
        write_member(out, "reasoning", reasoning);
    else if (!streamed)
        buffer_append(out, STR(",\"reasoning\":null"));
    if (reasoning.size > 0 && message->style.reasoning_fields & FIELD_REASONING_CONTENT)
        write_member(out, "reasoning_content", reasoning);
    if (message->call_count > 0)
        write_calls(out, message, streamed);
    buffer_append_byte(out, '}');
}

void chat_message_clear(ChatMessage *message) {
    buffer_free(&message->reasoning);
    for (size_t i = 0; i < message->call_count; i++) {
        buffer_free(&message->calls[i].name);
        buffer_free(&message->calls[i].arguments);
    }
    free(message->calls);
    message->calls = NULL;
    message->call_count = message->call_capacity = 0;
}
