#include "engine/text/template_traits.h"

#include <stdlib.h>

#define PROBE STR("PROBE")
#define CALL_ID STR("123456789")
#define CHAT(...)                                                                                  \
    ((Chat){.messages = (ChatMessage[]){__VA_ARGS__},                                              \
            .message_count = sizeof((ChatMessage[]){__VA_ARGS__}) / sizeof(ChatMessage)})

// Empty if the template refuses.
static Buffer try_chat(const ChatTemplate *template, Chat chat) {
    RenderedChat rendered;
    chat_render(template, &chat, NULL, &rendered, &(Error){{0}});
    free(rendered.spans);
    return rendered.text;
}

static bool shows_probe(const ChatTemplate *template, Chat chat) {
    AUTO(buffer_free) Buffer text = try_chat(template, chat);
    return str_contains(buffer_str(&text), PROBE);
}

static bool renders_alike(const ChatTemplate *template, Chat one, Chat other) {
    AUTO(buffer_free) Buffer a = try_chat(template, one), b = try_chat(template, other);
    return str_equal(buffer_str(&a), buffer_str(&b));
}

static ChatMessage say(MessageRole role, Str content) {
    return (ChatMessage){role, .content = content};
}

static ChatMessage calling(const MessageToolCall *call) {
    return (ChatMessage){MESSAGE_ASSISTANT, .tool_calls = call, .tool_call_count = 1};
}

static bool shows_documents(const ChatTemplate *template) {
    AUTO(json_free) Json *documents = json_new_array();
    Json *document = json_add(documents, NULL, json_new_object());
    json_add_string(document, "doc_id", STR("1"));
    json_add_string(document, "title", STR("title"));
    json_add_string(document, "text", PROBE);
    Chat chat = CHAT(say(MESSAGE_USER, STR("query")));
    chat.documents = documents;
    return shows_probe(template, chat);
}

TemplateTraits template_probe(const ChatTemplate *template) {
    const ChatMessage query = say(MESSAGE_USER, STR("query")), system = say(MESSAGE_SYSTEM, PROBE);
    const ChatMessage bare = say(MESSAGE_ASSISTANT, STR(""));
    const ChatMessage result = say(MESSAGE_TOOL, STR("result"));
    const MessageToolCall probe = {CALL_ID, .name = PROBE}, call = {CALL_ID, .name = STR("tool")};
    AUTO(json_free) Json *schema = json_new_object();
    json_add_string(schema, "type", STR("object"));
    json_add(schema, "properties", json_new_object());
    Chat loop = CHAT(query, calling(&probe));
    loop.tools = (ToolList){&(Tool){call.name, STR(""), .parameters = schema}, 1};

    AUTO(buffer_free) Buffer with_tools = try_chat(template, loop);
    const bool shows_system = shows_probe(template, CHAT(system, query));
    TemplateTraits traits = {
        .needs_query = shows_system && !shows_probe(template, CHAT(system)),
        .needs_system_first = !shows_probe(template, CHAT(query, system)),
        .drops_system = !shows_system && shows_probe(template, CHAT(say(MESSAGE_USER, PROBE))),
        .drops_calls = with_tools.size > 0 && !shows_probe(template, loop),
        .drops_documents = !shows_documents(template),
        .syntax = tool_syntax_shown_in(buffer_str(&with_tools)),
    };
    traits.lacks_tools =
        traits.drops_calls && !traits.syntax && shows_system &&
        renders_alike(template, loop, CHAT(query, bare)) &&
        renders_alike(template, CHAT(query, calling(&call), result), CHAT(query, bare, result));
    return traits;
}

bool template_shows_role(const ChatTemplate *template, const ChatMessage *message) {
    const ChatMessage query = say(MESSAGE_USER, STR("query"));
    const ChatMessage probe = {message->role, message->other_role, PROBE, .tool_call_id = CALL_ID};
    const MessageToolCall call = {CALL_ID, .name = STR("tool")};
    return shows_probe(template, probe.role == MESSAGE_TOOL ? CHAT(query, calling(&call), probe)
                                                            : CHAT(query, probe));
}
