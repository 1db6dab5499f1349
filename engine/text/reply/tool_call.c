#include "engine/text/reply/tool_call.h"

#define CALL_CLOSE STR("</tool_call>")
#define FUNCTION_CLOSE STR("</function>")
#define PARAMETER_OPEN STR("<parameter=")
#define PARAMETER_CLOSE STR("</parameter>")

bool tool_call_scan_head(Scanner *scanner, CallHead *head) {
    const Str start = scanner->rest;
    head->wrapped = scan_literal(scanner, STR(CALL_OPEN));
    if (head->wrapped)
        scan_space(scanner);
    if (scan_named_tag(scanner, STR(FUNCTION_OPEN "="), &head->name))
        return true;
    scanner->rest = start;
    return false;
}

static void send(const ToolCall *call, Str json) {
    pieces_add(call->out, PIECE_ARGUMENTS, json);
}

// Sends `text` as a JSON string, but without the closing quote, and perhaps without the opening
// one.
static void send_open_string(const ToolCall *call, Str text, bool with_opening_quote) {
    Buffer json = {0};
    json_write_string(&json, text);
    send(call, str_slice(buffer_str(&json), !with_opening_quote, json.size - 1));
    buffer_free(&json);
}

static void send_key(ToolCall *call) {
    if (call->written++ > 0)
        send(call, STR(", "));
    send_open_string(call, buffer_str(&call->key), true);
    send(call, STR("\": "));
}

void tool_call_begin(ToolCall *call, CallHead head, const Json *tool, PieceList *out) {
    tool_call_free(call);
    *call =
        (ToolCall){.phase = CALL_BETWEEN_VALUES, .out = out, .tool = tool, .wrapped = head.wrapped};
    buffer_append_byte(&call->keys, '\n');
    pieces_add(out, PIECE_CALL, head.name);
    send(call, STR("{"));
}

void tool_call_free(ToolCall *call) {
    buffer_free(&call->keys);
    buffer_free(&call->key);
    buffer_free(&call->value);
}

static void begin_value(ToolCall *call, Str key) {
    call->phase = CALL_VALUE_START;
    call->parameter = schema_find_parameter(call->tool, key);
    call->streaming = false;
    buffer_truncate(&call->key, 0);
    buffer_append(&call->key, key);
    buffer_append(&call->keys, key);
    buffer_append_byte(&call->keys, '\n');
}

static void extend_value(ToolCall *call, Str text) {
    buffer_append(&call->value, text);
    const bool opens =
        !call->streaming && argument_is_string(call->parameter, buffer_str(&call->value));
    if (opens)
        send_key(call);
    call->streaming |= opens;
    if (call->streaming) {
        send_open_string(call, buffer_str(&call->value), opens);
        buffer_truncate(&call->value, 0);
    }
}

static void end_value(ToolCall *call) {
    call->phase = CALL_BETWEEN_VALUES;
    if (call->streaming) {
        send(call, STR("\""));
        return;
    }
    Buffer json = {0};
    argument_write(&json, call->parameter, buffer_str(&call->value));
    if (json.size > 0)
        send_key(call);
    send(call, buffer_str(&json));
    buffer_free(&json);
    buffer_truncate(&call->value, 0);
}

static bool is_awaited(const ToolCall *call, Str key) {
    Buffer line = {0};
    buffer_append_byte(&line, '\n');
    buffer_append(&line, key);
    buffer_append_byte(&line, '\n');
    const bool seen = str_find(buffer_str(&call->keys), buffer_str(&line)) != STR_NOT_FOUND;
    buffer_free(&line);
    return !seen && schema_find_parameter(call->tool, key).declared;
}

static bool scan_call_end(const ToolCall *call, Scanner *scanner) {
    if (!scan_literal(scanner, FUNCTION_CLOSE))
        return false;
    if (!call->wrapped)
        return true;
    scan_space(scanner);
    return scan_literal(scanner, CALL_CLOSE) || scan_literal(scanner, STR(CALL_OPEN)) ||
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
        ends = scan_named_tag(scanner, PARAMETER_OPEN, &key) || scan_literal(scanner, CALL_CLOSE) ||
               scan_end(scanner) || scan_call_end(call, scanner);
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
    const bool framed = call->phase == CALL_VALUE_START && scan_literal(scanner, STR("\n"));
    const bool ends = scan_value_end(call, scanner, framed);
    if (scanner->starved)
        return;
    call->phase = CALL_VALUE;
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
    const bool closed = has_tail || (!has_value && scan_literal(scanner, CALL_CLOSE));
    if (scanner->starved)
        return;
    if (has_value) {
        begin_value(call, key);
        return;
    }
    send(call, STR("}"));
    call->well_formed = closed;
    call->phase = has_tail ? CALL_TAIL : CALL_NONE;
}

static void read_tail(ToolCall *call, Scanner *scanner) {
    const Str start = scanner->rest;
    scan_space(scanner);
    if (!scan_literal(scanner, CALL_CLOSE))
        scanner->rest = start;
    if (!scanner->starved)
        call->phase = CALL_NONE;
}

void tool_call_read(ToolCall *call, Scanner *scanner) {
    while (call->phase != CALL_NONE && !scanner->starved) {
        const Str start = scanner->rest;
        if (call->phase == CALL_BETWEEN_VALUES)
            read_between_values(call, scanner);
        else if (call->phase == CALL_TAIL)
            read_tail(call, scanner);
        else if (start.size == 0)
            return;
        else
            read_value(call, scanner);
        if (scanner->starved)
            scanner->rest = start;
    }
}
