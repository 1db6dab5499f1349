#include "server/api/responses_tools.h"

#include "engine/base/sizes.h"
#include "server/api/tools.h"

enum {
    MAX_DEFINITIONS = 16 * MAX_TOOLS // since a history repeats the tools that each search found
};

static Str text_of(const Json *object, const char *member) {
    return json_string(json_get(object, member));
}

// The model has no namespaces, so one is a prefix to its tools' names.
static Str flatten(Buffer *flat, Str space, Str name) {
    buffer_append(flat, str_slice(space, 0, MIN(space.size, MAX_TOOL_NAME_BYTES)));
    if (space.size > 0 && !str_ends_with(space, STR("__")))
        buffer_append(flat, STR("__"));
    buffer_append(flat, name);
    return buffer_str(flat);
}

Str client_tool_flatten(Buffer *flat, const Json *reference) {
    return flatten(flat, text_of(reference, "namespace"), text_of(reference, "name"));
}

static size_t index_of(const ClientTools *tools, Str flat_name) {
    size_t i = 0;
    while (i < tools->count && !str_equal(buffer_str(&tools->items[i].flat_name), flat_name))
        i++;
    return i;
}

ClientTool client_tools_find(const ClientTools *tools, Str flat_name) {
    const size_t i = index_of(tools, flat_name);
    return i < tools->count ? tools->items[i] : (ClientTool){.name = flat_name};
}

void client_tools_free(ClientTools *tools) {
    for (size_t i = 0; i < tools->count; i++)
        buffer_free(&tools->items[i].flat_name);
    free(tools->items);
    *tools = (ClientTools){0};
}

// Reading

static void define(ClientTools *tools, Call *call, ClientTool tool, Buffer *names) {
    const Str flat_name = flatten(&tool.flat_name, tool.space, tool.name);
    if (names)
        buffer_printf(names, "%s\n", flat_name.data);
    const size_t i = index_of(tools, flat_name);
    tools->items = mem_grow(tools->items, &tools->capacity, i + 1, sizeof tool);
    if (i < tools->count)
        buffer_free(&tools->items[i].flat_name);
    tools->items[i] = tool;
    tools->count = MAX(tools->count, i + 1);
    if (tool.name.size == 0)
        call_set_failure(call, 400, "tools", "each tool needs a name beside its type");
    if (tools->count > MAX_TOOLS || ++tools->definitions > MAX_DEFINITIONS)
        call_set_failure(call, 400, "tools", "tools exceed %d items or %d definitions; send fewer",
                         MAX_TOOLS, MAX_DEFINITIONS);
}

// Codex offers these beside its own tools, unasked.
static bool is_optional(const Json *tool) {
    return str_starts_with(text_of(tool, "type"), STR("web_search")) ||
           has_type(tool, "image_generation");
}

static void refuse_hosted(Call *call, const Json *tool) {
    call_set_failure(call, 400, "tools",
                     "the tool type \"%.40s\" is one of OpenAI's own, which are not supported; "
                     "send a function that the client runs",
                     text_of(tool, "type").data);
}

// A search by the server has nothing to find, as the model sees deferred tools from the start.
static void add_all(ClientTools *tools, Call *call, const Json *list, const Json *space,
                    Buffer *names) {
    for (const Json *item = json_first(list); item && !call->failure.code; item = json_next(item)) {
        ClientTool tool = {has_type(item, "custom") ? TOOL_CUSTOM : TOOL_FUNCTION,
                           text_of(item, "name"), text_of(space, "name"), item,
                           .space_description = text_of(space, "description")};
        if (has_type(item, "namespace")) {
            add_all(tools, call, json_get(item, "tools"), item, names);
        } else if (has_type(item, "tool_search")) {
            tool.kind = TOOL_SEARCH_BY_CLIENT;
            tool.name = STR(TOOL_SEARCH);
            if (str_is(text_of(item, "execution"), "client"))
                define(tools, call, tool, names);
        } else if (has_type(item, "function") || tool.kind == TOOL_CUSTOM ||
                   !json_get(item, "type")) {
            define(tools, call, tool, names);
        } else if (is_optional(item)) {
            tools->hosted = item;
        } else {
            refuse_hosted(call, item);
        }
    }
}

void client_tools_add(ClientTools *tools, Call *call, const Json *list, Buffer *names) {
    add_all(tools, call, list, NULL, names);
}

// Writing

static void begin_paragraph(Buffer *text) {
    buffer_append(text, text->size > 0 ? STR("\n\n") : STR(""));
}

// The model reads the grammar, and nothing enforces it.
static void describe_grammar(Call *call, const Json *format, Buffer *text) {
    if (text_of(format, "definition").size == 0)
        call_set_failure(call, 400, "tools",
                         "a custom tool's format must be text, or a grammar with a definition");
    begin_paragraph(text);
    buffer_printf(text, "The " CUSTOM_INPUT " must follow this %s grammar:\n",
                  text_of(format, "syntax").data);
    buffer_append(text, text_of(format, "definition"));
}

// A namespace is described once, by its first tool.
static bool opens_space(const ClientTools *tools, const ClientTool *tool) {
    for (const ClientTool *other = tools->items; other < tool; other++)
        if (other->space_description.size > 0 && str_equal(other->space, tool->space))
            return false;
    return tool->space_description.size > 0;
}

static void translate_tool(const ClientTools *tools, const ClientTool *tool,
                           Translation *translation) {
    static const char *const usual_schemas[] = {
        [TOOL_CUSTOM] = "{\"type\":\"object\",\"properties\":{\"" CUSTOM_INPUT
                        "\":{\"type\":\"string\"}},\"required\":[\"" CUSTOM_INPUT "\"]}",
        [TOOL_SEARCH_BY_CLIENT] = "{\"type\":\"object\",\"properties\":{\"query\":{\"type\":"
                                  "\"string\"}},\"required\":[\"query\"]}"};
    const Json *format = json_get(tool->definition, "format");
    Buffer notes = {0};
    if (tool->kind == TOOL_CUSTOM && format && !has_type(format, "text"))
        describe_grammar(translation->call, format, &notes);
    if (tool->kind == TOOL_SEARCH_BY_CLIENT && !json_get(tool->definition, "description"))
        buffer_append(&notes, STR("Finds further tools, and makes them available."));
    if (opens_space(tools, tool)) {
        begin_paragraph(&notes);
        buffer_printf(&notes, "About the tools of %.*s: ", MAX_TOOL_NAME_BYTES, tool->space.data);
        buffer_append(&notes, tool->space_description);
    }
    const Json *schema =
        tool->kind == TOOL_CUSTOM ? NULL : json_get(tool->definition, "parameters");
    translation_add_tool(translation,
                         (ToolTranslation){buffer_str(&tool->flat_name), tool->definition,
                                           buffer_str(&notes), schema, usual_schemas[tool->kind]});
    buffer_free(&notes);
}

static void write_allowed(Buffer *out, Str flat_name) {
    buffer_append(out, out->data[out->size - 1] == '[' ? STR("") : STR(","));
    buffer_append(out, STR("{\"function\":{\"name\":"));
    json_write_string(out, flat_name);
    buffer_append(out, STR("}}"));
}

// The model has no hosted tools, so to allow one allows nothing.
static void translate_allowance(const ClientTools *tools, Translation *translation,
                                const Json *choice) {
    const Json *list = json_get(choice, "tools");
    if (json_type(list) != JSON_ARRAY || json_count(list) > MAX_TOOLS) {
        call_set_failure(translation->call, 400, "tool_choice",
                         "allowed_tools needs a list of at most %d tools", MAX_TOOLS);
        return;
    }
    Buffer *out = &translation->members;
    buffer_append(out, STR("\"tool_choice\":{\"type\":\"allowed_tools\",\"mode\":"));
    json_write(out, json_get(choice, "mode"));
    buffer_append(out, STR(",\"tools\":["));
    JSON_FOR_EACH (entry, list) {
        Buffer flat = {0};
        if (has_type(entry, "tool_search"))
            write_allowed(out, STR(TOOL_SEARCH));
        else if (!is_optional(entry) && !has_type(entry, "namespace"))
            write_allowed(out, client_tool_flatten(&flat, entry));
        buffer_free(&flat);
    }
    Str spaces[MAX_TOOLS];
    size_t count = 0;
    JSON_FOR_EACH (entry, list)
        if (has_type(entry, "namespace") && text_of(entry, "name").size > 0)
            spaces[count++] = text_of(entry, "name");
    for (size_t i = 0; i < tools->count; i++)
        if (str_is_among(tools->items[i].space, spaces, count))
            write_allowed(out, buffer_str(&tools->items[i].flat_name));
    buffer_append(out, STR("]},"));
}

void client_tools_translate(const ClientTools *tools, Translation *translation) {
    Call *call = translation->call;
    if (tools->hosted && tools->count == 0) // then the request relies on it
        refuse_hosted(call, tools->hosted);
    for (size_t i = 0; i < tools->count; i++)
        translate_tool(tools, &tools->items[i], translation);

    const Json *choice = json_get(call->body, "tool_choice");
    Buffer flat = {0};
    if (has_type(choice, "function") || has_type(choice, "custom"))
        translation_set_forced_tool(translation, client_tool_flatten(&flat, choice));
    else if (has_type(choice, "tool_search"))
        translation_set_forced_tool(translation, STR(TOOL_SEARCH));
    else if (has_type(choice, "allowed_tools"))
        translate_allowance(tools, translation, choice);
    else if (json_type(choice) == JSON_OBJECT)
        call_set_failure(
            call, 400, "tool_choice",
            "tool_choice must be none, auto, required or allowed_tools, or name a function or a "
            "custom tool");
    else
        translation_set(translation, "tool_choice", choice);
    buffer_free(&flat);
    translation_set(translation, "parallel_tool_calls",
                    json_get(call->body, "parallel_tool_calls"));
}
