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

void tools_read_choice(Call *call, ChatRules *rules) {
    const Json *tools = field_of_type(call, call->body, "tools", JSON_ARRAY);
    const Json *choice = json_get(call->body, "tool_choice");
    const Str mode = choice ? json_string(choice) : STR("auto");
    const bool parallel = field_bool(call, call->body, "parallel_tool_calls", true);

    rules->tools = json_first(tools) && !str_is(mode, "none") ? tools : NULL;
    rules->forced_tool = name_of(choice);
    rules->must_call = rules->forced_tool.size > 0 || str_is(mode, "required");
    rules->single_call = rules->forced_tool.size > 0 || !parallel;
    if (!rules->must_call && !str_is(mode, "auto") && !str_is(mode, "none"))
        call_set_failure(call, 400, "tool_choice",
                         "tool_choice must be \"none\", \"auto\", \"required\" or "
                         "{\"type\": \"function\", \"function\": {\"name\": NAME}}");
    else if (rules->must_call && !rules->tools)
        call_set_failure(call, 400, "tool_choice",
                         "tool_choice demands a call, but there are no tools; send some");
    else if (rules->forced_tool.size > 0 && !declares(tools, rules->forced_tool))
        call_set_failure(call, 400, "tool_choice",
                         "tool_choice names \"%.80s\", which is not among the tools; add it",
                         rules->forced_tool.data);
}
