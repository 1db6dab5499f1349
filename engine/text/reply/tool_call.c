#include "engine/text/reply/tool_call.h"

static bool scan_tag(Scanner *scanner, const char *tag) {
    return tag && tag[0] && scan_literal(scanner, str_from(tag));
}

bool scan_opening_tag(const ToolSyntax *syntax, Scanner *scanner) {
    return scan_tag(scanner, syntax->tags.open) || scan_tag(scanner, syntax->other_tags.open);
}

bool scan_closing_tag(const ToolSyntax *syntax, Scanner *scanner) {
    return scan_tag(scanner, syntax->tags.close) || scan_tag(scanner, syntax->other_tags.close);
}

// Models mix up the two shapes, so either is taken whatever the syntax.
static bool scan_object_start(Scanner *scanner, const char *lead) {
    scan_space(scanner);
    scan_one_of(scanner, lead);
    scan_space(scanner);
    return scan_literal(scanner, STR("{"));
}

static bool scan_opening(const ToolCall *call, Scanner *scanner, bool may_be_bare, bool *wrapped,
                         Str *name) {
    const Str start = scanner->rest;
    *wrapped = call->wrapped;
    if (call->in_list && scan_object_start(scanner, ","))
        return true;
    scanner->rest = start;
    *wrapped = scan_opening_tag(call->syntax, scanner);
    if (call->syntax->body != BODY_XML)
        return (*wrapped || (may_be_bare && !is_space(start.data[0]))) &&
               scan_object_start(scanner, "[");
    if (*wrapped)
        scan_space(scanner);
    return (*wrapped || may_be_bare) && scan_named_tag(scanner, STR(FUNCTION_OPEN "="), name);
}

bool tool_call_open(ToolCall *call, Scanner *scanner, bool at_line_start, bool at_answer_start) {
    const Str start = scanner->rest;
    const bool may_be_bare = call->syntax->body == BODY_XML ? at_line_start : at_answer_start;
    bool wrapped;
    Str name = STR("");
    if (!scan_opening(call, scanner, may_be_bare, &wrapped, &name) || scanner->starved) {
        scanner->rest = start;
        call->in_list &= scanner->starved;
        return false;
    }
    tool_call_free(call);
    *call = (ToolCall){.syntax = call->syntax, .tools = call->tools, .wrapped = wrapped};
    buffer_append(&call->name, name);
    return true;
}

CallStep tool_call_read(ToolCall *call, Scanner *scanner) {
    const CallStep step =
        (call->syntax->body == BODY_XML ? xml_call_read : json_call_read)(call, scanner);
    if (step == CALL_NAMED)
        call->tool = schema_find_tool(call->tools, buffer_str(&call->name));
    return step;
}

void tool_call_free(ToolCall *call) {
    buffer_free(&call->name);
    buffer_free(&call->arguments);
    buffer_free(&call->xml.keys);
    buffer_free(&call->xml.key);
    buffer_free(&call->xml.value);
    json_copy_free(&call->json.copy);
    buffer_free(&call->json.value);
}
