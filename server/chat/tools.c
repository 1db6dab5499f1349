#include "server/chat/tools.h"

enum {
    MAX_TOOLS_BYTES = 4 << 20
};

static void refuse_size(Call *call) {
    call_reject(call, "tools", "tools exceed %d items or %d bytes; send fewer", MAX_TOOLS,
                MAX_TOOLS_BYTES);
}

ToolList tools_create(Call *call, size_t count) {
    if (count <= MAX_TOOLS)
        return (ToolList){arena_alloc(&call->arena, count, sizeof(Tool)), count};
    refuse_size(call);
    return (ToolList){0};
}

// The model writes a name inside a tag, with no way to escape it.
static bool is_writable(Str name) {
    for (size_t i = 0; i < name.size; i++)
        if ((uint8_t)name.data[i] < ' ' || name.data[i] == '<' || name.data[i] == '>')
            return false;
    return name.size > 0 && name.size <= MAX_TOOL_NAME_BYTES && str_trim(name).size == name.size;
}

void tools_check(Call *call, ToolList tools, const char *path, const char *schema) {
    AUTO(buffer_free) Buffer schemas = {0};
    size_t bytes = 0;
    for (size_t i = 0; i < tools.count && call_status(call) == STATUS_OK; i++) {
        const Tool *tool = &tools.items[i];
        if (!is_writable(tool->name))
            call_reject(call, "tools",
                        "tools[%zu].%sname must be 1 to %d bytes, without <, >, control "
                        "characters or outer spaces",
                        i, path, MAX_TOOL_NAME_BYTES);
        if (tool->parameters && json_type(tool->parameters) != JSON_OBJECT)
            call_reject(call, "tools", "tools[%zu].%s%s must be an object", i, path, schema);
        json_write(&schemas, tool->parameters);
        bytes += tool->name.size + tool->description.size;
        if (bytes + schemas.size > MAX_TOOLS_BYTES)
            refuse_size(call);
    }
}

Tool tool_describe(Call *call, Str name, const Json *definition, Str notes) {
    const Json *given = field_of_type(call, definition, "description", JSON_STRING);
    Tool tool = {name, given ? json_string(given) : (Str){0},
                 .is_strict = field_bool(call, definition, "strict", false)};
    if (notes.size > 0) {
        AUTO(buffer_free) Buffer text = {0};
        buffer_append(&text, json_string(given));
        buffer_append(&text, text.size > 0 ? STR("\n\n") : STR(""));
        buffer_append(&text, notes);
        tool.description = arena_copy(&call->arena, buffer_str(&text));
    }
    return tool;
}

ToolChoiceMode tool_choice_mode(const Json *word) {
    const Str text = word ? json_string(word) : STR("auto");
    return str_is(text, "auto")       ? TOOL_CHOICE_AUTO
           : str_is(text, "none")     ? TOOL_CHOICE_NONE
           : str_is(text, "required") ? TOOL_CHOICE_REQUIRED
                                      : TOOL_CHOICE_UNKNOWN;
}

const Json *tool_choice_allow(Call *call, ToolChoice *choice, const Json *allowance, size_t extra) {
    const Json *list = json_get(allowance, "tools");
    choice->mode = tool_choice_mode(json_get(allowance, "mode"));
    if (choice->mode != TOOL_CHOICE_AUTO && choice->mode != TOOL_CHOICE_REQUIRED)
        call_reject(call, "tool_choice", "the mode of allowed_tools must be auto or required");
    if (json_type(list) != JSON_ARRAY || json_count(list) > MAX_TOOLS) {
        call_reject(call, "tool_choice", "allowed_tools needs a list of at most %d tools",
                    MAX_TOOLS);
        list = NULL;
    }
    choice->allowed = arena_alloc(&call->arena, json_count(list) + extra, sizeof(Str));
    return list;
}

static Status keep_allowed(Call *call, const ToolChoice *choice, ToolList *tools) {
    for (size_t i = 0; i < choice->allowed_count; i++) {
        if (choice->allowed[i].size == 0)
            return REJECT(call, "tool_choice",
                          "allowed_tools.tools[%zu] needs a function with a name", i);
        if (!tool_list_find(tools, choice->allowed[i]))
            return REJECT(call, "tool_choice",
                          "allowed_tools names \"%.80s\", which is not among the tools; add it",
                          choice->allowed[i].data);
    }
    const ToolList all = *tools;
    *tools = (ToolList){.items = arena_alloc(&call->arena, all.count, sizeof(Tool))};
    for (size_t i = 0; i < all.count; i++)
        if (str_is_among(all.items[i].name, choice->allowed, choice->allowed_count))
            tools->items[tools->count++] = all.items[i];
    return STATUS_OK;
}

void tool_choice_apply(Call *call, const ToolChoice *choice, ToolList tools, ChatParams *params) {
    const bool is_named = choice->mode == TOOL_CHOICE_NAMED;
    params->bars_other_tools = choice->allowed;
    params->forced_tool = is_named ? choice->name : STR("");
    params->must_call = is_named || choice->mode == TOOL_CHOICE_REQUIRED;
    params->single_call = is_named || choice->single_call;
    if (choice->mode == TOOL_CHOICE_UNKNOWN || (is_named && choice->name.size == 0))
        call_reject(call, "tool_choice",
                    "tool_choice must be \"none\", \"auto\", \"required\", allowed_tools or "
                    "{\"type\": \"function\", \"function\": {\"name\": NAME}}");
    else if (params->must_call && choice->allowed && choice->allowed_count == 0)
        call_reject(call, "tool_choice",
                    "allowed_tools demands a call, but allows no tool; list some");
    else if (params->must_call && tools.count == 0)
        call_reject(call, "tool_choice",
                    "tool_choice demands a call, but there are no tools; send some");
    else if (is_named && !tool_list_find(&tools, choice->name))
        call_reject(call, "tool_choice",
                    "tool_choice names \"%.80s\", which is not among the tools; add it",
                    choice->name.data);

    ToolList *callable = arena_alloc(&call->arena, 1, sizeof *callable);
    *callable = tools;
    if (choice->allowed)
        keep_allowed(call, choice, callable);
    params->tools = callable->count > 0 && choice->mode != TOOL_CHOICE_NONE ? callable : NULL;
}
