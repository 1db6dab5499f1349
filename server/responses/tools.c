#include "server/responses/tools.h"

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

enum {
    MAX_DEFINITIONS = 16 * MAX_TOOLS // since a history repeats the tools that each search found
};

// The model has no namespaces, so one is a prefix to its tools' names.
static Str flatten(Buffer *flat, Str space, Str name) {
    buffer_append(flat, str_slice(space, 0, MIN(space.size, MAX_TOOL_NAME_BYTES)));
    if (space.size > 0 && !str_ends_with(space, STR("__")))
        buffer_append(flat, STR("__"));
    buffer_append(flat, name);
    return buffer_str(flat);
}

Str client_tool_flatten(Arena *arena, const Json *reference) {
    AUTO(buffer_free) Buffer flat = {0};
    flatten(&flat, json_get_string(reference, "namespace"), json_get_string(reference, "name"));
    return utf8_copy_repaired(arena, buffer_str(&flat));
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
    for (size_t i = 0; i < tools->count; i++) {
        buffer_free(&tools->items[i].flat_name);
        json_free(&tools->items[i].usual_schema);
    }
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
        call_reject(call, "tools", "each tool needs a name beside its type");
    if (tools->count > MAX_TOOLS || ++tools->definitions > MAX_DEFINITIONS)
        call_reject(call, "tools", "tools exceed %d items or %d definitions; send fewer", MAX_TOOLS,
                    MAX_DEFINITIONS);
}

// Codex offers these beside its own tools, unasked.
static bool is_optional(const Json *tool) {
    return str_starts_with(json_get_string(tool, "type"), STR("web_search")) ||
           has_type(tool, "image_generation");
}

static void refuse_hosted(Call *call, const Json *tool) {
    call_reject(call, "tools",
                "the tool type \"%.40s\" is one of OpenAI's own, which are not supported; "
                "send a function that the client runs",
                json_get_string(tool, "type").data);
}

// A search by the server has nothing to find, as the model sees deferred tools from the start.
static void add_all(ClientTools *tools, Call *call, const Json *list, const Json *space,
                    Buffer *names) {
    for (const Json *item = json_first(list); item && !call->failure.code; item = json_next(item)) {
        ClientTool tool = {has_type(item, "custom") ? TOOL_CUSTOM : TOOL_FUNCTION,
                           json_get_string(item, "name"), json_get_string(space, "name"), item,
                           .space_description = json_get_string(space, "description")};
        if (has_type(item, "namespace")) {
            add_all(tools, call, json_get(item, "tools"), item, names);
        } else if (has_type(item, "tool_search")) {
            tool.kind = TOOL_SEARCH_BY_CLIENT;
            tool.name = STR(TOOL_SEARCH);
            if (str_is(json_get_string(item, "execution"), "client"))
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

// What the model sees

static void begin_paragraph(Buffer *text) {
    buffer_append(text, text->size > 0 ? STR("\n\n") : STR(""));
}

// The model reads the grammar, and nothing enforces it.
static void describe_grammar(Call *call, const Json *format, Buffer *text) {
    if (json_get_string(format, "definition").size == 0)
        call_reject(call, "tools",
                    "a custom tool's format must be text, or a grammar with a definition");
    begin_paragraph(text);
    buffer_printf(text, "The " CUSTOM_INPUT " must follow this %s grammar:\n",
                  json_get_string(format, "syntax").data);
    buffer_append(text, json_get_string(format, "definition"));
}

// A namespace is described once, by its first tool.
static bool opens_space(const ClientTools *tools, const ClientTool *tool) {
    for (const ClientTool *other = tools->items; other < tool; other++)
        if (other->space_description.size > 0 && str_equal(other->space, tool->space))
            return false;
    return tool->space_description.size > 0;
}

// Of an object with one member, which is a string.
static Json *make_schema(const char *member) {
    Json *schema = json_new_object();
    json_add_string(schema, "type", STR("object"));
    Json *properties = json_add(schema, "properties", json_new_object());
    json_add_string(json_add(properties, member, json_new_object()), "type", STR("string"));
    json_add_string(json_add(schema, "required", json_new_array()), NULL, str_from(member));
    return schema;
}

static Tool as_function(Call *call, const ClientTools *tools, ClientTool *tool) {
    const Json *format = json_get(tool->definition, "format");
    AUTO(buffer_free) Buffer notes = {0};
    if (tool->kind == TOOL_CUSTOM && format && !has_type(format, "text"))
        describe_grammar(call, format, &notes);
    if (tool->kind == TOOL_SEARCH_BY_CLIENT && !json_get(tool->definition, "description"))
        buffer_append(&notes, STR("Finds further tools, and makes them available."));
    if (opens_space(tools, tool)) {
        begin_paragraph(&notes);
        buffer_printf(&notes, "About the tools of %.*s: ", MAX_TOOL_NAME_BYTES, tool->space.data);
        buffer_append(&notes, tool->space_description);
    }
    Tool function =
        tool_describe(call, buffer_str(&tool->flat_name), tool->definition, buffer_str(&notes));
    function.parameters = json_get(tool->definition, "parameters");
    if (tool->kind == TOOL_CUSTOM || (tool->kind == TOOL_SEARCH_BY_CLIENT && !function.parameters))
        function.parameters = tool->usual_schema =
            make_schema(tool->kind == TOOL_CUSTOM ? CUSTOM_INPUT : "query");
    return function;
}

ToolList client_tools_as_functions(ClientTools *tools, Call *call) {
    if (tools->hosted && tools->count == 0) // then the request relies on it
        refuse_hosted(call, tools->hosted);
    const ToolList functions = tools_create(call, tools->count);
    for (size_t i = 0; i < functions.count; i++)
        functions.items[i] = as_function(call, tools, &tools->items[i]);
    tools_check(call, functions, "", "parameters");
    return functions;
}

// The model has no hosted tools, so to allow one allows nothing.
static void read_allowance(const ClientTools *tools, Call *call, const Json *given,
                           ToolChoice *choice) {
    Str spaces[MAX_TOOLS];
    size_t count = 0;
    JSON_FOR_EACH (entry, tool_choice_allow(call, choice, given, tools->count)) {
        if (has_type(entry, "tool_search"))
            choice->allowed[choice->allowed_count++] = STR(TOOL_SEARCH);
        else if (!is_optional(entry) && !has_type(entry, "namespace"))
            choice->allowed[choice->allowed_count++] = client_tool_flatten(&call->arena, entry);
        else if (has_type(entry, "namespace") && json_get_string(entry, "name").size > 0)
            spaces[count++] = json_get_string(entry, "name");
    }
    for (size_t i = 0; i < tools->count; i++)
        if (str_is_among(tools->items[i].space, spaces, count))
            choice->allowed[choice->allowed_count++] = buffer_str(&tools->items[i].flat_name);
}

ToolChoice client_tools_read_choice(const ClientTools *tools, Call *call) {
    const Json *given = json_get(call->body, "tool_choice");
    ToolChoice choice = {TOOL_CHOICE_NAMED,
                         .single_call = !field_bool(call, call->body, "parallel_tool_calls", true)};
    if (has_type(given, "function") || has_type(given, "custom"))
        choice.name = client_tool_flatten(&call->arena, given);
    else if (has_type(given, "tool_search"))
        choice.name = STR(TOOL_SEARCH);
    else if (has_type(given, "allowed_tools"))
        read_allowance(tools, call, given, &choice);
    else if (json_type(given) == JSON_OBJECT)
        call_reject(
            call, "tool_choice",
            "tool_choice must be none, auto, required or allowed_tools, or name a function or a "
            "custom tool");
    else
        choice.mode = tool_choice_mode(given);
    return choice;
}
