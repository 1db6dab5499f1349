// The body of a call in the qwen3_coder syntax:
//
//   <function=NAME>
//   <parameter=KEY>     (these three lines for each argument)
//   VALUE
//   </parameter>
//   </function>
//
// It only looks like XML. Nothing is escaped, and xml_value.c finds where a value ends.
#include "engine/text/reply/tool_call.h"

static void send(ToolCall *call, Str json) {
    buffer_append(&call->arguments, json);
}

// Sends `text` as a JSON string, but without the closing quote, and perhaps without the opening
// one.
static void send_open_string(ToolCall *call, Str text, bool with_opening_quote) {
    AUTO(buffer_free) Buffer json = {0};
    json_write_string(&json, text);
    send(call, str_slice(buffer_str(&json), !with_opening_quote, json.size - 1));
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
    call->xml.streaming = call->xml.has_function_end = call->well_formed = false;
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
    AUTO(buffer_free) Buffer json = {0};
    argument_write(&json, call->xml.parameter, buffer_str(&call->xml.value));
    if (json.size > 0)
        send_key(call);
    send(call, buffer_str(&json));
    buffer_truncate(&call->xml.value, 0);
}

// Each of these steps changes the call only if the scanner has not starved.

// One line break on each side frames a value. In an empty value, one may serve as both.
static void read_value(ToolCall *call, Scanner *scanner) {
    XmlCall *xml = &call->xml;
    const bool is_start = xml->phase == XML_VALUE_START;
    const bool framed = is_start && scan_literal(scanner, STR("\n"));
    const Str start = scanner->rest;
    Str key;
    if (is_start && scan_named_tag(scanner, PARAMETER_OPEN, &key) &&
        str_equal(key, buffer_str(&xml->key)))
        return; // the opening tag once more
    scanner->rest = start;
    if (is_start)
        xml->text = (ValueText){.is_framed = framed};
    const bool ends = xml_value_scan_end(call, scanner, framed);
    const bool has_text = !ends && !scanner->starved && start.size > 0;
    const Str text = has_text ? xml_value_scan_text(call, scanner) : STR("");
    if (scanner->starved)
        return;
    xml->phase = XML_VALUE;
    if (ends)
        end_value(call);
    else if (has_text)
        extend_value(call, text);
}

static void end_call(ToolCall *call) {
    send(call, STR("}"));
    call->xml.phase = XML_OVER;
}

// Steps over the call's own opening, if that comes once more before any value.
static bool scan_repeated_head(const ToolCall *call, Scanner *scanner) {
    const Str start = scanner->rest;
    Str name;
    if (call->xml.key.size == 0 && !call->well_formed &&
        scan_named_tag(scanner, STR(FUNCTION_OPEN "="), &name) &&
        str_equal(name, buffer_str(&call->name)))
        return true;
    scanner->rest = start;
    return false;
}

// Closing tags may come in any number and order, and only </function> and then the outer tag end
// the call at once. Anything unexpected ends it too, and is left for the caller as text.
static void read_between_values(ToolCall *call, Scanner *scanner) {
    const Str start = scanner->rest;
    scan_space(scanner);
    Str name;
    const bool has_value = scan_named_tag(scanner, PARAMETER_OPEN, &name);
    const bool has_closer = !has_value && scan_any_closing_tag(scanner, &name) &&
                            (call->wrapped || !call->well_formed || is_call_tag_name(name));
    const bool has_head = !has_value && !has_closer && scan_repeated_head(call, scanner);
    if (scanner->starved || has_head)
        return;
    if (has_value) {
        begin_value(call, name);
    } else if (has_closer) {
        const bool is_outer = str_is(name, "tool_call");
        call->xml.has_function_end |= is_function_tag_name(name);
        call->well_formed |= is_outer || call->xml.has_function_end;
        if (is_outer && call->xml.has_function_end)
            end_call(call);
    } else {
        scanner->rest = start;
        end_call(call);
    }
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
        else if (start.size == 0)
            break;
        else
            read_value(call, scanner);
        if (scanner->starved)
            scanner->rest = start;
    }
    return xml->phase == XML_OVER ? CALL_ENDED : CALL_GOES_ON;
}
