// The body of a call as JSON, {"name": ..., "arguments": ...}, from after its opening brace.
//
// The members come in either order. Arguments that come first wait for the name, and the others
// flow as they are written.
#include "engine/text/reply/tool_call.h"

#include "engine/types/chat.h"

// Steps up to a member's value, and looks at how that begins.
static bool scan_key(Scanner *scanner, Str *key, bool *holds_object) {
    const Str start = scanner->rest;
    scan_space(scanner);
    scan_literal(scanner, STR(","));
    scan_space(scanner);
    bool is_key = scan_one_of(scanner, "\"'");
    if (is_key) {
        *key = scan_name(scanner, "\"'\n");
        is_key = scan_one_of(scanner, "\"'");
    }
    if (is_key) {
        scan_space(scanner);
        is_key = scan_literal(scanner, STR(":"));
    }
    const Str end = scanner->rest;
    if (is_key) {
        scan_space(scanner);
        *holds_object = scan_literal(scanner, STR("{"));
    }
    scanner->rest = is_key ? end : start;
    return is_key;
}

static bool scan_closer(Scanner *scanner, const char *bracket) {
    const Str start = scanner->rest;
    scan_space(scanner);
    if (scan_one_of(scanner, bracket))
        return true;
    scanner->rest = start;
    return false;
}

// Each of these steps changes the call only if the scanner has not starved. It is false if the call
// is malformed.

// Other members alone may be arguments that have lost their object, and must not be dropped.
static bool end_object(ToolCall *call, bool is_closed) {
    JsonCall *json = &call->json;
    json->phase = AT_TAIL;
    if (call->name.size == 0 || json->has_arguments)
        return call->name.size > 0;
    buffer_append(&call->arguments, STR("{}"));
    json->has_arguments = is_closed && call->wrapped && !json->has_other_members;
    return json->has_arguments;
}

// The closing brace may be missing after the arguments, since models lose count.
static bool read_member(ToolCall *call, Scanner *scanner) {
    JsonCall *json = &call->json;
    Str key;
    bool holds_object = false;
    const bool has_key = scan_key(scanner, &key, &holds_object);
    const bool is_closed = !has_key && scan_closer(scanner, "}");
    if (scanner->starved)
        return true;
    if (!has_key)
        return end_object(call, is_closed);

    buffer_truncate(&json->value, 0);
    if (call->name.size == 0 && str_is(key, "name")) {
        json->phase = IN_NAME;
    } else if (!json->has_arguments && STR_IS_ANY(key, "arguments", "parameters")) {
        json->has_arguments = true;
        json->phase = holds_object ? IN_ARGUMENTS : IN_QUOTED_ARGUMENTS;
    } else {
        json->phase = IN_OTHER_MEMBER;
        json->has_other_members = true;
        return call->wrapped || json->is_named; // so that an answer in JSON is not held back
    }
    return true;
}

static bool take_name(ToolCall *call, const Json *value) {
    const Str name = json_string(value);
    buffer_append(&call->name, name);
    return name.size > 0 && name.size <= MAX_TOOL_NAME_BYTES;
}

// OpenAI's API has the arguments as the text of an object, and some models have learnt that.
static bool take_quoted_arguments(ToolCall *call, const Json *value) {
    const Str text = str_trim(json_string(value));
    if (text.size > 0)
        return text.data[0] == '{' && json_copy_whole(text, &call->arguments);
    buffer_append(&call->arguments, STR("{}"));
    return json_type(value) == JSON_STRING || json_type(value) == JSON_NULL;
}

static bool read_value(ToolCall *call, Scanner *scanner) {
    JsonCall *json = &call->json;
    const CopyStep step = json_copy(&json->copy, scanner,
                                    json->phase == IN_ARGUMENTS ? &call->arguments : &json->value);
    if (step != COPY_WHOLE)
        return step == COPY_GOES_ON;
    bool fits = true;
    if (json->phase == IN_NAME || json->phase == IN_QUOTED_ARGUMENTS) {
        AUTO(json_free) Json *value = NULL;
        fits = json_parse(buffer_str(&json->value), &value, &(Error){{0}}) == STATUS_OK &&
               (json->phase == IN_NAME ? take_name : take_quoted_arguments)(call, value);
    }
    json->phase = AT_MEMBER;
    return fits;
}

// Braces too many are forgiven, like one too few, and so are stray closing tags.
static CallStep read_tail(ToolCall *call, Scanner *scanner) {
    JsonCall *json = &call->json;
    for (bool has_tag = false; !has_tag;) {
        const Str start = scanner->rest;
        scan_space(scanner);
        Str name;
        const bool ends_list = scan_literal(scanner, STR("]"));
        has_tag = !ends_list && scan_closing_tag(call->syntax, scanner);
        const bool is_markup =
            ends_list || has_tag || scan_literal(scanner, STR("}")) ||
            (call->wrapped ? scan_any_closing_tag(scanner, &name) : scan_stray_tag(scanner));
        if (scanner->starved || !is_markup) {
            scanner->rest = start;
            break;
        }
        json->ends_list |= ends_list || has_tag;
    }
    if (scanner->starved)
        return CALL_GOES_ON;
    call->well_formed = true;
    call->in_list = !json->ends_list;
    return CALL_ENDED;
}

CallStep json_call_read(ToolCall *call, Scanner *scanner) {
    JsonCall *json = &call->json;
    while (!scanner->starved) {
        if (!json->is_named && call->name.size > 0 && json->has_arguments &&
            json->phase != IN_QUOTED_ARGUMENTS) {
            json->is_named = true;
            return CALL_NAMED;
        }
        if (json->phase == AT_TAIL)
            return read_tail(call, scanner);
        const Str start = scanner->rest;
        const bool at_member = json->phase == AT_MEMBER;
        if (!(at_member ? read_member : read_value)(call, scanner))
            return CALL_MALFORMED;
        if (at_member && scanner->starved)
            scanner->rest = start;
    }
    return CALL_GOES_ON;
}
