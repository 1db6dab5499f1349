#include "engine/text/reply/tool_call.h"

#include "engine/base/sizes.h"

static bool scan_tag(Scanner *scanner, const char *tag) {
    return tag && tag[0] && scan_literal(scanner, str_from(tag));
}

bool scan_opening_tag(const ToolSyntax *syntax, Scanner *scanner) {
    return scan_tag(scanner, syntax->tags.open) || scan_tag(scanner, syntax->other_tags.open);
}

bool scan_closing_tag(const ToolSyntax *syntax, Scanner *scanner) {
    return scan_tag(scanner, syntax->tags.close) || scan_tag(scanner, syntax->other_tags.close);
}

bool scan_any_closing_tag(Scanner *scanner, Str *name) {
    const Str start = scanner->rest;
    if (!scan_literal(scanner, STR("</")))
        return false;
    *name = str_trim(scan_name(scanner, "<>\n"));
    const bool is_tag = scan_literal(scanner, STR(">")) ||
                        (is_call_tag_name(*name) && str_starts_with(scanner->rest, STR("\n")));
    if (!is_tag)
        scanner->rest = start;
    return is_tag;
}

bool is_call_tag_name(Str name) {
    static const char *const stems[] = {"param",    "parm",   "func",    "tool_",
                                        "toolcall", "invoke", "argument"};
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        if (str_starts_with(name, str_from(stems[i])))
            return true;
    return false;
}

bool scan_stray_tag(Scanner *scanner) {
    const Str start = scanner->rest;
    Str name;
    if (scan_any_closing_tag(scanner, &name) && is_call_tag_name(name))
        return true;
    scanner->rest = start;
    return false;
}

// Models mix up the two shapes, so either is taken whatever the syntax.
static bool scan_object_start(Scanner *scanner, const char *lead) {
    scan_space(scanner);
    scan_one_of(scanner, lead);
    scan_space(scanner);
    return scan_literal(scanner, STR("{"));
}

// Steps over an opening tag, and over any doubled or stray tags around it.
static bool scan_wrapping(const ToolSyntax *syntax, Scanner *scanner) {
    const Str start = scanner->rest;
    bool is_wrapped = false;
    for (int i = 0; i < MAX_STRAY_TAGS; i++) {
        if (scan_opening_tag(syntax, scanner))
            is_wrapped = true;
        else if (!scan_stray_tag(scanner))
            break;
        scan_space(scanner);
    }
    if (!is_wrapped)
        scanner->rest = start;
    return is_wrapped;
}

// `name` stays empty if the body is JSON.
static bool scan_opening(const ToolCall *call, Scanner *scanner, bool may_be_bare, bool *wrapped,
                         Str *name) {
    const Str start = scanner->rest;
    *wrapped = call->wrapped;
    if (call->in_list && scan_object_start(scanner, ","))
        return true;
    scanner->rest = start;
    *wrapped = scan_wrapping(call->syntax, scanner);
    const bool is_xml = call->syntax->body == BODY_XML;
    if ((*wrapped || (may_be_bare && is_xml)) &&
        scan_named_tag(scanner, STR(FUNCTION_OPEN "="), name))
        return true;
    *name = STR("");
    return (*wrapped || (may_be_bare && !is_xml && !is_space(start.data[0]))) &&
           scan_object_start(scanner, "[");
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
    *call = (ToolCall){.syntax = call->syntax,
                       .tools = call->tools,
                       .has_grammar = call->has_grammar,
                       .is_xml = name.size > 0,
                       .wrapped = wrapped};
    buffer_append(&call->name, name);
    return true;
}

CallStep tool_call_read(ToolCall *call, Scanner *scanner) {
    const CallStep step = (call->is_xml ? xml_call_read : json_call_read)(call, scanner);
    if (step == CALL_NAMED)
        call->tool = tool_list_find(call->tools, buffer_str(&call->name));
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
