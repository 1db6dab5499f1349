// Reads one call in any syntax, as it is written, into a name and a JSON object.
#pragma once

#include "engine/text/reply/argument.h"
#include "engine/text/reply/json_copy.h"
#include "engine/text/reply/tool_syntax.h"

// Where reading has come to.
typedef enum {
    CALL_GOES_ON,   // with more text
    CALL_NAMED,     // once: its name is known, and its arguments have begun or it has none
    CALL_ENDED,     // and its arguments are whole
    CALL_MALFORMED, // before or after it was named; the scanner is at what does not fit
} CallStep;

enum {
    MAX_STRAY_TAGS = 16 // that are looked at together, so that little text is looked at twice
};

// What is open of a call that a value holds, as a file about calls may.
typedef enum {
    NESTED_NONE,
    NESTED_CALL,
    NESTED_LINE,  // a value that follows its tag directly
    NESTED_LINES, // a value on lines of its own
} Nesting;

// What is known of a value's text so far.
typedef struct {
    bool is_framed;             // a line break came before it
    bool has_tag, has_call_tag; // opening ones: any, and one whose name is like a call's
    Nesting nesting;
} ValueText;

typedef struct {
    enum {
        XML_HEAD,
        XML_BETWEEN_VALUES,
        XML_VALUE_START,
        XML_VALUE,
        XML_OVER,
    } phase;
    size_t written;        // arguments
    bool has_function_end; // since the last value

    Buffer keys; // of the arguments so far, each between line breaks
    Buffer key;
    Parameter parameter;
    ValueText text;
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
    bool has_arguments, has_other_members, is_named, ends_list;
} JsonCall;

// Begin with {.syntax, .tools}. One serves for all the calls of a reply.
typedef struct {
    const ToolSyntax *syntax;
    const ToolList *tools;
    bool has_grammar; // that the calls were written under, so that they have no slips

    bool is_xml; // models mix up the bodies, so either is read after an opening tag
    Buffer name;
    const Tool *tool; // NULL if it was not declared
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

// Steps over a closing tag whose name is like a call's, if that comes next.
bool scan_stray_tag(Scanner *scanner);

// For the readers of the bodies

// Each steps over one of the syntax's tags, if that comes next.
bool scan_opening_tag(const ToolSyntax *syntax, Scanner *scanner);
bool scan_closing_tag(const ToolSyntax *syntax, Scanner *scanner);

// Any at all, even without its '>' at the end of a line.
bool scan_any_closing_tag(Scanner *scanner, Str *name);

// Whether it is the name of one of a call's tags, however misspelled.
bool is_call_tag_name(Str name);

static inline bool is_function_tag_name(Str name) {
    return str_starts_with(name, STR("func"));
}

#define PARAMETER_OPEN STR("<parameter=")

// Steps over the line break that ends a value, if the value ends next.
bool xml_value_scan_end(const ToolCall *call, Scanner *scanner, bool at_line_start);

// Otherwise, over some of its text, of which there is at least a byte.
Str xml_value_scan_text(ToolCall *call, Scanner *scanner);

CallStep xml_call_read(ToolCall *call, Scanner *scanner);
CallStep json_call_read(ToolCall *call, Scanner *scanner);
