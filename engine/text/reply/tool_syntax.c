#include "engine/text/reply/tool_syntax.h"

#include "engine/base/choice.h"
#include "engine/base/sizes.h"

const ToolSyntax tool_syntaxes[] = {
    {
        .name = "qwen3_coder",
        .alias = "qwen3_xml",
        .sign = FUNCTION_OPEN "=",
        .body = BODY_XML,
        .tags = {"<tool_call>", "</tool_call>"},
        .padding = "\n",
    },
    {
        .name = "hermes",
        .sign = "<tool_call>\n{\"name\"",
        .body = BODY_JSON,
        .tags = {"<tool_call>", "</tool_call>"},
        .padding = "\n",
    },
    {
        .name = "granite",
        .sign = "<|tool_call|>",
        .body = BODY_JSON_LIST,
        // The template asks for the sign, but Granite 3.1 writes this, and keeps to the syntax
        // better when its history has this too.
        .tags = {"<tool_call>", ""},
        .other_tags = {"<|tool_call|>", "</tool_call>"},
        .padding = "",
    },
    {0},
};

static bool is(Str text, const char *word) {
    return word && text.size > 0 && str_is(text, word);
}

const ToolSyntax *tool_syntax_named(const char *name) {
    for (const ToolSyntax *syntax = tool_syntaxes; syntax->name; syntax++)
        if (str_is(str_from(name), syntax->name))
            return syntax;
    return NULL;
}

const ToolSyntax *tool_syntax_shown_in(Str prompt) {
    for (const ToolSyntax *syntax = tool_syntaxes; syntax->name; syntax++)
        if (str_contains(prompt, str_from(syntax->sign)))
            return syntax;
    return NULL;
}

void tool_syntax_list_names(Buffer *out) {
    for (size_t i = 0; tool_syntaxes[i].name; i++)
        choice_list_name(out, tool_syntaxes[i].name, i, COUNT_OF(tool_syntaxes) - 1);
}

bool tool_syntax_has_tag(const ToolSyntax *syntax, Str text) {
    return is(text, syntax->tags.open) || is(text, syntax->tags.close) ||
           is(text, syntax->other_tags.open) || is(text, syntax->other_tags.close);
}

// Writing

static void write_markup(CallWriter writer, const char *markup) {
    writer.write(writer.context, str_from(markup), true);
}

static void write_text(CallWriter writer, Str text) {
    writer.write(writer.context, text, false);
}

static void write_json(CallWriter writer, const Json *value) {
    AUTO(buffer_free) Buffer json = {0};
    json_write(&json, value);
    write_text(writer, buffer_str(&json));
}

// Without a name, it ends where a token would: the "=" and the quote often join the name's first.
static void write_head(const ToolSyntax *syntax, Str name, CallWriter writer) {
    write_markup(writer, syntax->body == BODY_XML ? FUNCTION_OPEN : "{\"name\":");
    if (name.size == 0)
        return;
    AUTO(buffer_free) Buffer quoted = {0};
    json_write_string(&quoted, name);
    write_markup(writer, syntax->body == BODY_XML ? "=" : " ");
    write_text(writer, syntax->body == BODY_XML ? name : buffer_str(&quoted));
    write_markup(writer, syntax->body == BODY_XML ? ">\n" : ", \"arguments\":");
}

static void write_xml_rest(const Json *arguments, CallWriter writer) {
    JSON_FOR_EACH (argument, arguments) {
        write_markup(writer, "<parameter=");
        write_text(writer, json_key(argument));
        write_markup(writer, ">\n");
        if (json_type(argument) == JSON_STRING)
            write_text(writer, json_string(argument));
        else
            write_json(writer, argument);
        write_markup(writer, "\n</parameter>\n");
    }
    write_markup(writer, "</function>");
}

static void write_json_rest(const Json *arguments, CallWriter writer) {
    write_markup(writer, " ");
    if (arguments)
        write_json(writer, arguments);
    else
        write_text(writer, STR("{}"));
    write_markup(writer, "}");
}

static void write_opening(const ToolSyntax *syntax, Str name, CallWriter writer) {
    write_markup(writer, syntax->tags.open);
    write_markup(writer, syntax->padding);
    write_markup(writer, syntax->body == BODY_JSON_LIST ? "[" : "");
    write_head(syntax, name, writer);
}

static void write_closing(const ToolSyntax *syntax, CallWriter writer) {
    write_markup(writer, syntax->body == BODY_JSON_LIST ? "]" : "");
    write_markup(writer, syntax->padding);
    write_markup(writer, syntax->tags.close);
}

void tool_syntax_write_calls(const ToolSyntax *syntax, const ChatMessage *message,
                             CallWriter writer) {
    const bool is_list = syntax->body == BODY_JSON_LIST;
    for (size_t i = 0; i < message->tool_call_count; i++) {
        const MessageToolCall *call = &message->tool_calls[i];
        if (i > 0)
            write_markup(writer, is_list ? ", " : syntax->padding);
        (is_list && i > 0 ? write_head : write_opening)(syntax, call->name, writer);
        (syntax->body == BODY_XML ? write_xml_rest : write_json_rest)(call->arguments, writer);
        if (!is_list || i + 1 == message->tool_call_count)
            write_closing(syntax, writer);
    }
}

void tool_syntax_write_example(const ToolSyntax *syntax, CallWriter writer) {
    write_opening(syntax, STR("NAME"), writer);
    write_markup(writer, syntax->body == BODY_XML
                             ? "<parameter=KEY>\nVALUE\n</parameter>\n</function>"
                             : " {\"KEY\": VALUE}}");
    write_closing(syntax, writer);
}
