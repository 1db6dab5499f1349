// Reads one call in any syntax, as it is written, into a name and a JSON object.
#pragma once

#include "engine/text/reply/argument.h"
#include "engine/text/reply/json_copy.h"
#include "engine/text/tool_syntax.h"

// Where reading has come to.
typedef enum {
    CALL_GOES_ON,   // with more text
    CALL_NAMED,     // once: its name is known, and its arguments have begun or it has none
    CALL_ENDED,     // and its arguments are whole
    CALL_MALFORMED, // before or after it was named; the scanner is at what does not fit
} CallStep;

typedef struct {
    enum {
        XML_HEAD,
        XML_BETWEEN_VALUES,
        XML_VALUE_START,
        XML_VALUE,
        XML_TAIL, // after </function>
        XML_OVER,
    } phase;
    size_t written; // arguments

    Buffer keys; // of the arguments so far, each between line breaks
    Buffer key;
    Parameter parameter;
    Buffer value;   // what has not been sent
    bool streaming; // the value is a string, and its opening quote has been sent
} XmlCall;

typedef struct {
    enum {
        AT_MEMBER,
        IN_NAME,
        IN_ARGUMENTS,
        IN_QUOTED_ARGUMENTS, // or in any other value that is no object
        IN_OTHER_MEMBER,
        AT_TAIL,
    } phase;
    JsonCopy copy; // of the member's value
    Buffer value;  // unless that is the object of arguments
    bool has_arguments, has_other_members, is_named;
} JsonCall;

// Begin with {.syntax, .tools}. One serves for all the calls of a reply.
typedef struct {
    const ToolSyntax *syntax;
    const Json *tools;

    Buffer name;
    const Json *tool; // NULL if it was not declared
    Buffer arguments; // for the caller to take, once the call is named
    bool wrapped;     // models sometimes leave out the opening tag
    bool well_formed; // it has been closed
    bool in_list;     // another call may follow this one with no tag of its own

    XmlCall xml;
    JsonCall json;
} ToolCall;

// Steps over a call's opening, if that comes next and the scanner does not starve. One without its
// tag is taken only at the start of a line if it is XML, and of the answer if it is JSON.
bool tool_call_open(ToolCall *call, Scanner *scanner, bool at_line_start, bool at_answer_start);

// After that, until it gives CALL_ENDED or CALL_MALFORMED, or the caller loses interest.
CallStep tool_call_read(ToolCall *call, Scanner *scanner);

// Whether a call that is not yet named holds more than markup and the start of its name.
static inline bool tool_call_has_arguments(const ToolCall *call) {
    return call->json.has_arguments;
}

void tool_call_free(ToolCall *call);

// For the readers of the bodies

// Each steps over one of the syntax's tags, if that comes next.
bool scan_opening_tag(const ToolSyntax *syntax, Scanner *scanner);
bool scan_closing_tag(const ToolSyntax *syntax, Scanner *scanner);

CallStep xml_call_read(ToolCall *call, Scanner *scanner);
CallStep json_call_read(ToolCall *call, Scanner *scanner);
