// Where a value ends in the qwen3_coder syntax. Nothing is escaped, so a value may hold any tag,
// and models double, misspell, misplace and leave out those that should close it. So it ends at a
// run of closing tags that more of the call, another call or the reply's end follows, unless the
// run's first tag is more likely its own.
#include "engine/text/reply/tool_call.h"

#include <ctype.h>

#define PARAMETER_CLOSE STR("</parameter>")

// A run of closing tags.
typedef struct {
    Str first;
    int count;
    bool has_parameter, has_function, has_call;
    bool has_later_parameter; // than the first tag
    bool has_foreign;         // one of no call's, before that
    bool is_disordered;       // another tag than </function> follows that
    bool ends_line;           // a line break follows one of them
} ClosingTags;

// It stops at the end of a call that is plainly whole, so that this need not wait for more text.
static ClosingTags scan_closing_tags(Scanner *scanner, bool at_line_start) {
    ClosingTags run = {0};
    bool has_foreign = false, follows_later_parameter = false;
    for (Str name; run.count < MAX_STRAY_TAGS && scan_any_closing_tag(scanner, &name);) {
        run.is_disordered |= follows_later_parameter && !str_is(name, "function");
        follows_later_parameter = run.count > 0 && str_is(name, "parameter");
        if (run.count++ == 0)
            run.first = name;
        else if (str_is(name, "parameter"))
            run.has_later_parameter = true;
        if (str_is(name, "parameter"))
            run.has_foreign = has_foreign;
        has_foreign |= !is_call_tag_name(name);
        run.has_parameter |= str_is(name, "parameter");
        run.has_function |= is_function_tag_name(name);
        run.has_call |= str_is(name, "tool_call");
        if (at_line_start && run.has_parameter && run.has_call)
            break;
        const Str start = scanner->rest;
        scan_space(scanner);
        const Str space = str_slice(start, 0, start.size - scanner->rest.size);
        run.ends_line |= str_contains(space, STR("\n"));
    }
    return run;
}

// `is_apart` if the run begins a line, or the value has no lines of its own.
static bool begins_with_markup(const ValueText *value, ClosingTags run, bool at_line_start,
                               bool is_apart) {
    const bool is_stray = is_call_tag_name(run.first) && !value->has_call_tag;
    // Where the value is closed as it should be, only a doubled tag is not its own.
    if (run.has_later_parameter)
        return is_stray && is_apart && !run.has_foreign &&
               (str_is(run.first, "parameter") || run.is_disordered);
    if (str_is(run.first, "parameter"))
        return true;
    if (STR_IS_ANY(run.first, "function", "tool_call"))
        return is_apart && (is_stray || (at_line_start && str_is(run.first, "function")));
    return is_stray || !value->has_tag;
}

static bool is_awaited(const ToolCall *call, Str key) {
    AUTO(buffer_free) Buffer line = {0};
    buffer_append_byte(&line, '\n');
    buffer_append(&line, key);
    buffer_append_byte(&line, '\n');
    const bool seen = str_contains(buffer_str(&call->xml.keys), buffer_str(&line));
    return !seen && schema_find_parameter(call->tool, key).declared;
}

// Whether the closing tags that come next, if any, are the value's end.
static bool looks_at_end(const ToolCall *call, Scanner *scanner, bool at_line_start) {
    const ValueText *value = &call->xml.text;
    const bool is_apart = at_line_start || !value->is_framed;
    const Str start = scanner->rest;
    Str name;
    if (value->has_tag && scan_any_closing_tag(scanner, &name) && !is_call_tag_name(name))
        return false; // so that HTML flows as it is written
    scanner->rest = start;
    const ClosingTags run = scan_closing_tags(scanner, at_line_start);
    if (run.count == 0 ? !at_line_start : !begins_with_markup(value, run, at_line_start, is_apart))
        return false;
    const bool is_plain = is_apart || run.ends_line; // and so not in the middle of the value's line
    const bool ends_call = (run.has_call && run.count > 1) ||
                           (run.has_function && !call->wrapped) || run.count == MAX_STRAY_TAGS;
    if (ends_call && is_plain)
        return true;
    if (scan_named_tag(scanner, PARAMETER_OPEN, &name))
        return (run.has_parameter && is_plain) || is_awaited(call, name);
    if (!run.has_parameter && !run.has_function && !run.has_call)
        return false;
    return scan_end(scanner) ||
           (is_plain && (scan_opening_tag(call->syntax, scanner) ||
                         scan_named_tag(scanner, STR(FUNCTION_OPEN "="), &name)));
}

bool xml_value_scan_end(const ToolCall *call, Scanner *scanner, bool at_line_start) {
    const Str start = scanner->rest;
    at_line_start |= scan_literal(scanner, STR("\n"));
    const Str tags = scanner->rest;
    const bool is_closed = scan_literal(scanner, PARAMETER_CLOSE);
    scanner->rest = tags;
    const Nesting nesting = call->xml.text.nesting;
    const bool may_end = nesting == NESTED_NONE || (nesting == NESTED_CALL && is_closed);
    const bool ends = call->has_grammar ? is_closed && at_line_start
                                        : may_end && looks_at_end(call, scanner, at_line_start);
    scanner->rest = ends ? tags : start;
    return ends;
}

// Steps over a tag of a call that the value holds, and gives what it leaves open.
static Nesting scan_nested_tag(const ToolCall *call, Scanner *scanner) {
    const Nesting nesting = call->xml.text.nesting;
    Str name;
    if (nesting >= NESTED_LINE)
        return scan_literal(scanner, PARAMETER_CLOSE) ? NESTED_CALL : nesting;
    if (scan_named_tag(scanner, STR(FUNCTION_OPEN "="), &name))
        return NESTED_CALL;
    if (nesting == NESTED_CALL && scan_named_tag(scanner, PARAMETER_OPEN, &name))
        return scan_literal(scanner, STR("\n")) ? NESTED_LINES : NESTED_LINE;
    if (nesting == NESTED_CALL)
        scan_literal(scanner, STR("</function>"));
    return NESTED_NONE;
}

static void note_opening_tag(ValueText *value, Scanner *scanner) {
    const Str start = scanner->rest;
    scan_literal(scanner, STR("<"));
    const Str name = scan_name(scanner, "<>/= \n");
    value->has_tag |= name.size > 0 && isalpha((uint8_t)name.data[0]);
    value->has_call_tag |= is_call_tag_name(name);
    scanner->rest = start;
}

// A call that is shown only in part ends with its line or its quotation.
static Nesting nesting_after(Nesting nesting, Str text) {
    const bool ends = nesting == NESTED_CALL   ? str_trim(text).size > 0
                      : nesting == NESTED_LINE ? is_one_of(text.data[0], "\n`")
                                               : text.data[0] == '`';
    return ends ? NESTED_NONE : nesting;
}

Str xml_value_scan_text(ToolCall *call, Scanner *scanner) {
    ValueText value = call->xml.text;
    const Str start = scanner->rest;
    if (start.data[0] == '<' && !call->has_grammar) {
        note_opening_tag(&value, scanner);
        value.nesting = scan_nested_tag(call, scanner);
    }
    if (scanner->rest.size == start.size)
        value.nesting = nesting_after(value.nesting, scan_text(scanner, "<\n`"));
    if (!scanner->starved)
        call->xml.text = value;
    return str_slice(start, 0, start.size - scanner->rest.size);
}
