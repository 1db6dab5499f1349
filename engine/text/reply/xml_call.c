// The body of a call in the qwen3_coder syntax:
//
//   <function=NAME>
//   <parameter=KEY>     (these three lines for each argument)
//   VALUE
//   </parameter>
//   </function>
//
// It only looks like XML. Nothing is escaped, so a tag ends a value only if what follows fits too.
#include "engine/text/reply/tool_call.h"

#define FUNCTION_CLOSE STR("</function>")
#define PARAMETER_OPEN STR("<parameter=")
#define PARAMETER_CLOSE STR("</parameter>")

static void send(ToolCall *call, Str json) {
    buffer_append(&call->arguments, json);
}

// Sends `text` as a JSON string, but without the closing quote, and perhaps without the opening
// one.
static void send_open_string(ToolCall *call, Str text, bool with_opening_quote) {
    Buffer json = {0};
    json_write_string(&json, text);
    send(call, str_slice(buffer_str(&json), !with_opening_quote, json.size - 1));
    buffer_free(&json);
}

static void send_key(ToolCall *call) {
    if (call->xml.written++ > 0)
        send(call, STR(", "));
    send_open_string(call, buffer_str(&call->xml.key), true);
    send(call, STR("\": "));
}

static void begin_value(ToolCall *call, Str key) {
    call->xml.phase = XML_VALUE_START;
    call->xml.parameter = schema_find_parameter(call->tool, key);
    call->xml.streaming = false;
    buffer_truncate(&call->xml.key, 0);
    buffer_append(&call->xml.key, key);
    buffer_append(&call->xml.keys, key);
    buffer_append_byte(&call->xml.keys, '\n');
}

static void extend_value(ToolCall *call, Str text) {
    buffer_append(&call->xml.value, text);
    const bool opens = !call->xml.streaming &&
                       argument_is_string(call->xml.parameter, buffer_str(&call->xml.value));
    if (opens)
        send_key(call);
    call->xml.streaming |= opens;
    if (call->xml.streaming) {
        send_open_string(call, buffer_str(&call->xml.value), opens);
        buffer_truncate(&call->xml.value, 0);
    }
}

static void end_value(ToolCall *call) {
    call->xml.phase = XML_BETWEEN_VALUES;
    if (call->xml.streaming) {
        send(call, STR("\""));
        return;
    }
    Buffer json = {0};
    argument_write(&json, call->xml.parameter, buffer_str(&call->xml.value));
    if (json.size > 0)
        send_key(call);
    send(call, buffer_str(&json));
    buffer_free(&json);
    buffer_truncate(&call->xml.value, 0);
}

static bool is_awaited(const ToolCall *call, Str key) {
    Buffer line = {0};
    buffer_append_byte(&line, '\n');
    buffer_append(&line, key);
    buffer_append_byte(&line, '\n');
    const bool seen = str_find(buffer_str(&call->xml.keys), buffer_str(&line)) != STR_NOT_FOUND;
    buffer_free(&line);
    return !seen && schema_find_parameter(call->tool, key).declared;
}

static bool scan_call_end(const ToolCall *call, Scanner *scanner) {
    if (!scan_literal(scanner, FUNCTION_CLOSE))
        return false;
    if (!call->wrapped)
        return true;
    scan_space(scanner);
    return scan_closing_tag(call->syntax, scanner) || scan_opening_tag(call->syntax, scanner) ||
           scan_end(scanner);
}

// Steps over the end of a value, if that comes next. </parameter> may be missing, but then it takes
// more to end the value: a line that ends the call, or that opens a parameter which is still due.
static bool scan_value_end(const ToolCall *call, Scanner *scanner, bool at_line_start) {
    const Str start = scanner->rest;
    at_line_start |= scan_literal(scanner, STR("\n"));
    const bool closed = scan_literal(scanner, PARAMETER_CLOSE);
    const Str after = scanner->rest;
    Str key;
    bool ends = false;
    if (closed) {
        scan_space(scanner);
        ends = scan_named_tag(scanner, PARAMETER_OPEN, &key) ||
               scan_closing_tag(call->syntax, scanner) || scan_end(scanner) ||
               scan_call_end(call, scanner);
    } else if (at_line_start) {
        ends = scan_named_tag(scanner, PARAMETER_OPEN, &key) ? is_awaited(call, key)
                                                             : scan_call_end(call, scanner);
    }
    scanner->rest = ends ? after : start;
    return ends;
}

// Each of these steps changes the call only if the scanner has not starved.

// One line break on each side frames a value. In an empty value, one may serve as both.
static void read_value(ToolCall *call, Scanner *scanner) {
    const bool framed = call->xml.phase == XML_VALUE_START && scan_literal(scanner, STR("\n"));
    const bool ends = scan_value_end(call, scanner, framed);
    if (scanner->starved)
        return;
    call->xml.phase = XML_VALUE;
    if (ends)
        end_value(call);
    else if (scanner->rest.size > 0)
        extend_value(call, scan_text(scanner, "<\n"));
}

// Anything unexpected ends the call, and is left for the caller as text.
static void read_between_values(ToolCall *call, Scanner *scanner) {
    scan_space(scanner);
    Str key;
    const bool has_value = scan_named_tag(scanner, PARAMETER_OPEN, &key);
    const bool has_tail = !has_value && scan_literal(scanner, FUNCTION_CLOSE);
    const bool closed = has_tail || (!has_value && scan_closing_tag(call->syntax, scanner));
    if (scanner->starved)
        return;
    if (has_value) {
        begin_value(call, key);
        return;
    }
    send(call, STR("}"));
    call->well_formed = closed;
    call->xml.phase = has_tail ? XML_TAIL : XML_OVER;
}

static void read_tail(ToolCall *call, Scanner *scanner) {
    const Str start = scanner->rest;
    scan_space(scanner);
    if (!scan_closing_tag(call->syntax, scanner))
        scanner->rest = start;
    if (!scanner->starved)
        call->xml.phase = XML_OVER;
}

CallStep xml_call_read(ToolCall *call, Scanner *scanner) {
    XmlCall *xml = &call->xml;
    if (xml->phase == XML_HEAD) {
        xml->phase = XML_BETWEEN_VALUES;
        buffer_append_byte(&xml->keys, '\n');
        send(call, STR("{"));
        return CALL_NAMED;
    }
    while (xml->phase != XML_OVER && !scanner->starved) {
        const Str start = scanner->rest;
        if (xml->phase == XML_BETWEEN_VALUES)
            read_between_values(call, scanner);
        else if (xml->phase == XML_TAIL)
            read_tail(call, scanner);
        else if (start.size == 0)
            break;
        else
            read_value(call, scanner);
        if (scanner->starved)
            scanner->rest = start;
    }
    return xml->phase == XML_OVER ? CALL_ENDED : CALL_GOES_ON;
}
