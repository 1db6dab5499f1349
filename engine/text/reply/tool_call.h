// Reads one call in the qwen3_coder format, as it is written, into a name and a JSON object:
//
//   <tool_call>
//   <function=NAME>
//   <parameter=KEY>     (these three lines for each argument)
//   VALUE
//   </parameter>
//   </function>
//   </tool_call>
//
// This is not XML. Nothing is escaped, so a tag ends a value only if what follows it fits too.
#pragma once

#include "engine/text/reply/argument.h"
#include "engine/text/reply/pieces.h"
#include "engine/text/reply/scanner.h"

#define CALL_OPEN "<tool_call>"
#define FUNCTION_OPEN "<function"

typedef struct {
    Str name;
    bool wrapped; // models sometimes leave out <tool_call>
} CallHead;

typedef enum {
    CALL_NONE, // before the first call, and after each
    CALL_BETWEEN_VALUES,
    CALL_VALUE_START,
    CALL_VALUE,
    CALL_TAIL, // after </function>
} CallPhase;

// A zeroed ToolCall is in no call. One serves for all the calls of a reply.
typedef struct {
    CallPhase phase;
    PieceList *out;
    const Json *tool; // NULL if it was not declared
    bool wrapped;
    bool well_formed; // a closing tag has ended it
    size_t written;   // arguments

    Buffer keys; // of the arguments so far, each between line breaks
    Buffer key;
    Parameter parameter;
    Buffer value;   // what has not been sent
    bool streaming; // the value is a string, and its opening quote has been sent
} ToolCall;

// Steps over a call's opening tags, if they come next.
bool tool_call_scan_head(Scanner *scanner, CallHead *head);

void tool_call_begin(ToolCall *call, CallHead head, const Json *tool, PieceList *out);

// Reads until the call is over, the scanner starves or the text ends inside a value.
void tool_call_read(ToolCall *call, Scanner *scanner);

void tool_call_free(ToolCall *call);
