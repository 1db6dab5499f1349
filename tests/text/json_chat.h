// The tests write their chats as JSON.
#pragma once

#include "engine/base/memory.h"
#include "engine/types/chat.h"

// From a list in OpenAI's form; NULL for NULL. It is valid until the next call.
static inline const ToolList *tools_from_json(const Json *list) {
    static ToolList tools;
    static size_t capacity;
    tools.items = mem_grow(tools.items, &capacity, json_count(list), sizeof(Tool));
    tools.count = 0;
    JSON_FOR_EACH (item, list) {
        const Json *function = json_get(item, "function");
        tools.items[tools.count++] =
            (Tool){.name = json_get_string(function, "name"),
                   .parameters = json_get(function, "parameters"),
                   .is_strict = json_is_true(json_get(function, "strict"))};
    }
    return list ? &tools : NULL;
}

// From a list of messages in the form that templates take, with a string as each one's content.
static inline Chat chat_from_json(Arena *arena, const Json *list) {
    ChatMessage *messages = arena_alloc(arena, json_count(list), sizeof *messages);
    size_t count = 0;
    JSON_FOR_EACH (item, list) {
        ChatMessage *message = &messages[count++];
        message->other_role = json_get_string(item, "role");
        while (!str_equal(message_role_name(message), message->other_role))
            message->role++;
        message->content = json_get_string(item, "content");
        if (json_get(item, "reasoning_content"))
            message->reasoning = json_get_string(item, "reasoning_content");
        const Json *listed = json_get(item, "tool_calls");
        MessageToolCall *calls = arena_alloc(arena, json_count(listed), sizeof *calls);
        JSON_FOR_EACH (call, listed) {
            const Json *function = json_get(call, "function");
            calls[message->tool_call_count++] =
                (MessageToolCall){json_get_string(call, "id"), json_get_string(function, "name"),
                                  .arguments = json_get(function, "arguments")};
        }
        message->tool_calls = calls;
    }
    return (Chat){.messages = messages, .message_count = count};
}
