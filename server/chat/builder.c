#include "server/chat/builder.h"

#include <string.h>

#include "engine/base/memory.h"

// Lists grow by doubling, and are copied as they are put in order, cut and adapted.
enum {
    MESSAGE_BYTES = 7 * sizeof(ChatMessage),
    CALL_BYTES = 4 * sizeof(MessageToolCall) + MESSAGE_BYTES, // its result may need a stand-in
};

void builder_speak(ChatBuilder *builder, MessageRole role) {
    if (builder->is_open && builder->message.role == role)
        return;
    builder_end_message(builder);
    builder->is_open = true;
    builder->message.role = role;
}

void builder_add_text(ChatBuilder *builder, Str text) {
    builder->has_content = true;
    buffer_append(&builder->text, text);
}

void builder_add_omission(ChatBuilder *builder, Str type) {
    builder_add_text(builder, STR("[unreadable "));
    builder_add_text(builder, type);
    builder_add_text(builder, STR(" left out]\n"));
}

static Str take_text(ChatBuilder *builder, Buffer *text) {
    const Str kept = arena_copy(&builder->arena, buffer_str(text));
    buffer_free(text);
    return kept;
}

static void add_part(ChatBuilder *builder, ContentPart part) {
    ARRAY_PUSH(builder->parts, builder->message.part_count, builder->part_capacity, part);
}

static void end_text_part(ChatBuilder *builder) {
    if (builder->text.size > 0)
        add_part(builder, (ContentPart){.text = take_text(builder, &builder->text)});
}

void builder_add_image(ChatBuilder *builder, Image *image) {
    builder->has_content = true;
    end_text_part(builder);
    add_part(builder, (ContentPart){STR(""), image});
}

void builder_add_call(ChatBuilder *builder, MessageToolCall call) {
    if (call_claim(builder->call, CALL_BYTES) != STATUS_OK)
        return;
    ARRAY_PUSH(builder->calls, builder->message.tool_call_count, builder->call_capacity, call);
    builder->broken_calls += !call.arguments && str_trim(call.arguments_text).size > 0;
}

static const void *keep_list(ChatBuilder *builder, const void *items, size_t count, size_t size) {
    return count > 0 ? memcpy(arena_alloc(&builder->arena, count, size), items, count * size)
                     : NULL;
}

void builder_append(ChatBuilder *builder, ChatMessage message) {
    ARRAY_PUSH(builder->messages, builder->count, builder->capacity, message);
}

static void keep_message(ChatBuilder *builder) {
    ChatMessage *message = &builder->message;
    if (message->part_count > 0)
        end_text_part(builder);
    message->content = take_text(builder, &builder->text);
    if (builder->reasoning.size > 0)
        message->reasoning = take_text(builder, &builder->reasoning);
    message->parts = keep_list(builder, builder->parts, message->part_count, sizeof(ContentPart));
    message->tool_calls =
        keep_list(builder, builder->calls, message->tool_call_count, sizeof(MessageToolCall));
    builder_append(builder, *message);
}

void builder_end_message(ChatBuilder *builder) {
    if (builder->is_open && call_status(builder->call) == STATUS_OK &&
        call_claim(builder->call, MESSAGE_BYTES) == STATUS_OK)
        keep_message(builder);
    builder->is_open = builder->has_content = false;
    builder->message = (ChatMessage){0};
}

const Json *builder_keep(ChatBuilder *builder, Json *arguments) {
    if (!builder->arguments)
        builder->arguments = json_new_array();
    return arguments ? json_add(builder->arguments, NULL, arguments) : NULL;
}

Json *tool_call_parse_arguments(Str text) {
    Json *arguments = NULL;
    if (text.size > 0 && json_parse(str_trim(text), &arguments, &(Error){{0}}) == STATUS_OK &&
        json_type(arguments) != JSON_OBJECT)
        json_free(&arguments);
    return arguments;
}

Str builder_spell_arguments(ChatBuilder *builder, const MessageToolCall *call) {
    if (call->arguments_text.data)
        return call->arguments_text;
    Buffer text = {0};
    if (call->arguments)
        json_write(&text, call->arguments);
    return take_text(builder, &text);
}

Str builder_read_optional(ChatBuilder *builder, const Json *object, const char *name) {
    const Json *value = json_get(object, name);
    if (value && json_type(value) != JSON_STRING)
        BUILDER_FAIL(builder, "%s must be a string", name);
    return value ? json_string(value) : (Str){0};
}

void builder_relay(ChatBuilder *builder, Status status, const Error *error) {
    if (status != STATUS_OK)
        call_set_failure(builder->call, status == STATUS_BUSY ? 503 : 400, builder->field,
                         "%s[%zu].%s", builder->field, builder->index, error->message);
}

void builder_free(ChatBuilder *builder) {
    free(builder->messages);
    arena_free(&builder->arena);
    json_free(&builder->arguments);
    buffer_free(&builder->text);
    buffer_free(&builder->reasoning);
    free(builder->parts);
    free(builder->calls);
    *builder = (ChatBuilder){0};
}
