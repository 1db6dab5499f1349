#include "server/api/tools.h"

#include "engine/base/sizes.h"

enum {
    MAX_TOOLS_BYTES = 4 << 20,
    MAX_TOOL_MEMBERS = 64, // of a tool, and of its function
};

static Str name_of(const Json *tool) {
    return json_string(json_get(json_get(tool, "function"), "name"));
}

// The model writes a name inside a tag, with no way to escape it.
static bool is_writable(Str name) {
    for (size_t i = 0; i < name.size; i++)
        if ((uint8_t)name.data[i] < ' ' || name.data[i] == '<' || name.data[i] == '>')
            return false;
    return name.size > 0 && name.size <= MAX_TOOL_NAME_BYTES && str_trim(name).size == name.size;
}

static Status check_tool(const Json *tool, Error *error) {
    const Json *type = json_get(tool, "type"), *function = json_get(tool, "function");
    const Json *description = json_get(function, "description");
    const Json *parameters = json_get(function, "parameters");
    if (type && !str_is(json_string(type), "function"))
        return FAIL(error, STATUS_UNSUPPORTED, "type must be \"function\"");
    if (!is_writable(name_of(tool)))
        return FAIL(error, STATUS_INVALID,
                    "function.name must be 1 to %d bytes, without <, >, control characters or "
                    "outer spaces",
                    MAX_TOOL_NAME_BYTES);
    if (MAX(json_count(tool), json_count(function)) > MAX_TOOL_MEMBERS)
        return FAIL(error, STATUS_INVALID, "function may have at most %d members",
                    MAX_TOOL_MEMBERS);
    if (description && json_type(description) != JSON_STRING)
        return FAIL(error, STATUS_INVALID, "function.description must be a string");
    if (parameters && json_type(parameters) != JSON_OBJECT)
        return FAIL(error, STATUS_INVALID, "function.parameters must be an object");
    const Json *strict = json_get(function, "strict");
    if (strict && json_type(strict) != JSON_BOOL)
        return FAIL(error, STATUS_INVALID, "function.strict must be true or false");
    return STATUS_OK;
}

// As in vLLM, these members come in this order whatever the client's, and no others do.
static void write_tool(Buffer *json, const Json *tool) {
    static const char *const optional[] = {"description", "parameters"};
    buffer_append(json, STR("{\"type\":\"function\",\"function\":{\"name\":"));
    json_write_string(json, name_of(tool));
    for (size_t i = 0; i < COUNT_OF(optional); i++) {
        const Json *member = json_member(json_get(tool, "function"), optional[i]);
        if (member) {
            buffer_printf(json, ",\"%s\":", optional[i]);
            json_write(json, member);
        }
    }
    buffer_append(json, STR("}}"));
}

Status tools_write(Call *call, Buffer *json) {
    const Json *tools = field_of_type(call, call->body, "tools", JSON_ARRAY);
    size_t index = 0;
    JSON_FOR_EACH (tool, tools) {
        Error error;
        if (check_tool(tool, &error) != STATUS_OK)
            return REJECT(call, "tools", "tools[%zu].%s", index, error.message);
        buffer_append_byte(json, index++ == 0 ? '[' : ',');
        write_tool(json, tool);
        if (index > MAX_TOOLS || json->size > MAX_TOOLS_BYTES)
            return REJECT(call, "tools", "tools exceed %d items or %d bytes; send fewer", MAX_TOOLS,
                          MAX_TOOLS_BYTES);
    }
    if (index > 0)
        buffer_append_byte(json, ']');
    return call_status(call);
}

static bool declares(const Json *tools, Str name) {
    JSON_FOR_EACH (tool, tools)
        if (str_equal(name_of(tool), name))
            return true;
    return false;
}

// Of a tool_choice of the type allowed_tools, or NULL. As in the Responses API, `mode` and `tools`
// may stand in the choice itself.
static const Json *allowance_of(const Call *call) {
    const Json *choice = json_get(call->body, "tool_choice");
    if (!str_is(json_string(json_get(choice, "type")), "allowed_tools"))
        return NULL;
    return json_get(choice, "allowed_tools") ? json_get(choice, "allowed_tools") : choice;
}

static Str read_mode(Call *call) {
    const Json *allowance = allowance_of(call), *list = json_get(allowance, "tools");
    const Json *given =
        allowance ? json_get(allowance, "mode") : json_get(call->body, "tool_choice");
    const Str mode = given ? json_string(given) : STR("auto");
    if (!allowance)
        return mode;
    if (!str_is(mode, "auto") && !str_is(mode, "required"))
        call_set_failure(call, 400, "tool_choice",
                         "the mode of allowed_tools must be auto or required");
    if (json_type(list) != JSON_ARRAY || json_count(list) > MAX_TOOLS)
        call_set_failure(call, 400, "tool_choice", "allowed_tools needs a list of at most %d tools",
                         MAX_TOOLS);
    if (!json_first(list) && str_is(mode, "required"))
        call_set_failure(call, 400, "tool_choice",
                         "allowed_tools demands a call, but allows no tool; list some");
    return json_first(list) ? mode : STR("none");
}

void tools_read_choice(Call *call, ChatParams *params) {
    const Json *tools = field_of_type(call, call->body, "tools", JSON_ARRAY);
    const Json *choice = json_get(call->body, "tool_choice");
    const Str mode = read_mode(call);
    const bool parallel = field_bool(call, call->body, "parallel_tool_calls", true);

    params->tools = json_first(tools) && !str_is(mode, "none") ? tools : NULL;
    params->bars_other_tools = allowance_of(call);
    params->forced_tool = name_of(choice);
    params->must_call = params->forced_tool.size > 0 || str_is(mode, "required");
    params->single_call = params->forced_tool.size > 0 || !parallel;
    if (!params->must_call && !str_is(mode, "auto") && !str_is(mode, "none"))
        call_set_failure(call, 400, "tool_choice",
                         "tool_choice must be \"none\", \"auto\", \"required\", allowed_tools or "
                         "{\"type\": \"function\", \"function\": {\"name\": NAME}}");
    else if (params->must_call && !params->tools)
        call_set_failure(call, 400, "tool_choice",
                         "tool_choice demands a call, but there are no tools; send some");
    else if (params->forced_tool.size > 0 && !declares(tools, params->forced_tool))
        call_set_failure(call, 400, "tool_choice",
                         "tool_choice names \"%.80s\", which is not among the tools; add it",
                         params->forced_tool.data);
}

Status tools_keep_allowed(Call *call) {
    const Json *list = json_get(allowance_of(call), "tools");
    Json *tools = (Json *)json_get(call->body, "tools");
    if (!list)
        return STATUS_OK;
    Str *names = arena_alloc(&call->arena, json_count(list), sizeof *names);
    size_t count = 0;
    JSON_FOR_EACH (entry, list) {
        names[count] = name_of(entry);
        if (names[count].size == 0)
            return REJECT(call, "tool_choice",
                          "allowed_tools.tools[%zu] needs a function with a name", count);
        if (!declares(tools, names[count]))
            return REJECT(call, "tool_choice",
                          "allowed_tools names \"%.80s\", which is not among the tools; add it",
                          names[count].data);
        count++;
    }
    for (const Json *tool = json_first(tools), *next; tool; tool = next) {
        next = json_next(tool);
        if (!str_is_among(name_of(tool), names, count))
            json_remove(tools, tool);
    }
    return STATUS_OK;
}
