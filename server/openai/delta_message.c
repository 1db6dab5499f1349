#include "server/openai/delta_message.h"

#include <inttypes.h>

#include "engine/base/random_id.h"

static DeltaToolCall *add_call(DeltaMessage *message) {
    ARRAY_PUSH(message->calls, message->call_count, message->call_capacity, (DeltaToolCall){0});
    return &message->calls[message->call_count - 1];
}

void delta_message_add(DeltaMessage *message, const Event *event) {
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
            DeltaToolCall *call = count > 0 ? &message->calls[count - 1] : add_call(message);
            buffer_append(&call->arguments, piece->text);
        }
    }
}

static void put_calls(JsonWriter *out, const DeltaMessage *message, bool streamed) {
    json_begin_array(out, "tool_calls");
    for (size_t i = 0; i < message->call_count; i++) {
        const DeltaToolCall *call = &message->calls[i];
        json_begin_object(out, NULL);
        if (streamed)
            json_put_count(out, "index", message->calls_begun - message->call_count + i);
        if (call->name.size > 0) {
            const RandomId id = random_id();
            json_put_format(out, "id", "call_%016" PRIx64 "%08" PRIx32, id.bits[0],
                            (uint32_t)id.bits[1]);
            json_put_text(out, "type", "function");
        }
        json_begin_object(out, "function");
        if (call->name.size > 0)
            json_put_string(out, "name", buffer_str(&call->name));
        json_put_string(out, "arguments", buffer_str(&call->arguments));
        json_end(out);
        json_end(out);
    }
    json_end(out);
}

void delta_message_put(JsonWriter *out, const DeltaMessage *message, Str content, bool streamed) {
    const Str reasoning = buffer_str(&message->reasoning);
    json_begin_object(out, streamed ? "delta" : "message");
    if (!streamed)
        json_put_text(out, "role", "assistant");
    // Some clients take any content, even an empty one, for the end of the reasoning.
    const bool is_only_text = !message->is_thinking && !message->calls_begun && !reasoning.size;
    if (content.size > 0 || is_only_text)
        json_put_string(out, "content", content);
    else if (!streamed)
        json_put_null(out, "content");
    if (!streamed) {
        json_put_null(out, "refusal");
        json_put_null(out, "audio");
        json_put_null(out, "function_call");
    }
    if (reasoning.size > 0 && message->style.reasoning_fields & FIELD_REASONING)
        json_put_string(out, "reasoning", reasoning);
    else if (!streamed)
        json_put_null(out, "reasoning");
    if (reasoning.size > 0 && message->style.reasoning_fields & FIELD_REASONING_CONTENT)
        json_put_string(out, "reasoning_content", reasoning);
    if (message->call_count > 0)
        put_calls(out, message, streamed);
    json_end(out);
}

void delta_message_clear(DeltaMessage *message) {
    buffer_free(&message->reasoning);
    for (size_t i = 0; i < message->call_count; i++) {
        buffer_free(&message->calls[i].name);
        buffer_free(&message->calls[i].arguments);
    }
    free(message->calls);
    message->calls = NULL;
    message->call_count = message->call_capacity = 0;
}
