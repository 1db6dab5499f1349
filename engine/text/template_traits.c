#include "engine/text/template_traits.h"

// Empty if the template refuses. `chat_json` holds "messages", and perhaps other variables.
static RenderedChat try_chat(const ChatTemplate *template, const char *chat_json) {
    Json *json;
    RenderedChat rendered = {0};
    Error unused;
    if (json_parse(str_from(chat_json), &json, &unused) == STATUS_OK) {
        const Chat chat = {.messages = json_get(json, "messages"),
                           .tools = json_get(json, "tools"),
                           .template_kwargs = json};
        chat_template_render(template, &chat, &rendered, &unused);
    }
    json_free(&json);
    return rendered;
}

static bool shows_probe(const ChatTemplate *template, const char *chat_json) {
    RenderedChat rendered = try_chat(template, chat_json);
    const bool shown = str_find(buffer_str(&rendered.text), STR("PROBE")) != STR_NOT_FOUND;
    rendered_chat_free(&rendered);
    return shown;
}

static bool renders_alike(const ChatTemplate *template, const char *one, const char *other) {
    RenderedChat a = try_chat(template, one), b = try_chat(template, other);
    const bool are_alike = str_equal(buffer_str(&a.text), buffer_str(&b.text));
    rendered_chat_free(&a);
    rendered_chat_free(&b);
    return are_alike;
}

TemplateTraits template_probe(const ChatTemplate *template) {
#define QUERY "{\"role\":\"user\",\"content\":\"query\"}"
#define SYSTEM "{\"role\":\"system\",\"content\":\"PROBE\"}"
#define CALL_OF(name)                                                                              \
    "{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[{\"type\":\"function\","             \
    "\"id\":\"123456789\",\"function\":{\"name\":\"" name "\",\"arguments\":{}}}]}"
#define TOOL                                                                                       \
    "{\"type\":\"function\",\"function\":{\"name\":\"tool\",\"description\":\"\","                 \
    "\"parameters\":{\"type\":\"object\",\"properties\":{}}}}"
#define DOCUMENT "{\"doc_id\":\"1\",\"title\":\"title\",\"text\":\"PROBE\"}"
#define CHAT(messages) "{\"messages\":[" messages "]}"
    const char *const loop = "{\"messages\":[" QUERY "," CALL_OF("PROBE") "],\"tools\":[" TOOL "]}";
    RenderedChat with_tools = try_chat(template, loop);
    TemplateTraits traits = {
        .needs_query =
            !shows_probe(template, CHAT(SYSTEM)) && shows_probe(template, CHAT(SYSTEM "," QUERY)),
        .needs_system_first = !shows_probe(template, CHAT(QUERY "," SYSTEM)),
        .drops_system = !shows_probe(template, CHAT(SYSTEM "," QUERY)) &&
                        shows_probe(template, CHAT("{\"role\":\"user\",\"content\":\"PROBE\"}")),
        .drops_calls = with_tools.text.size > 0 && !shows_probe(template, loop),
        .drops_documents =
            !shows_probe(template, "{\"messages\":[" QUERY "],\"documents\":[" DOCUMENT "]}"),
        .syntax = tool_syntax_shown_in(buffer_str(&with_tools.text)),
    };
#define BARE "{\"role\":\"assistant\",\"content\":\"\"}"
#define RESULT "{\"role\":\"tool\",\"content\":\"result\"}"
    traits.lacks_tools = traits.drops_calls && !traits.syntax &&
                         shows_probe(template, CHAT(SYSTEM "," QUERY)) &&
                         renders_alike(template, loop, CHAT(QUERY "," BARE)) &&
                         renders_alike(template, CHAT(QUERY "," CALL_OF("tool") "," RESULT),
                                       CHAT(QUERY "," BARE "," RESULT));
    rendered_chat_free(&with_tools);
    return traits;
}

bool template_shows_role(const ChatTemplate *template, Str role) {
    Buffer json = {0};
    buffer_append(&json, str_is(role, "tool") ? STR("{\"messages\":[" QUERY "," CALL_OF("tool") ",")
                                              : STR("{\"messages\":[" QUERY ","));
    buffer_append(&json, STR("{\"tool_call_id\":\"123456789\",\"content\":\"PROBE\",\"role\":"));
    json_write_string(&json, role);
    buffer_append(&json, STR("}]}"));
    const bool is_shown = shows_probe(template, json.data);
    buffer_free(&json);
    return is_shown;
}
