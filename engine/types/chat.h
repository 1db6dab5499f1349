// Conversations and their replies, in no API's dialect. These structs own nothing, and their texts
// are valid UTF-8. An optional text has no `data` if it is absent, and a template then lacks it.
#pragma once

#include "engine/base/json.h"

typedef enum {
    MESSAGE_SYSTEM,
    MESSAGE_USER,
    MESSAGE_ASSISTANT,
    MESSAGE_TOOL,
    MESSAGE_OTHER, // of a role that is the template's own
} MessageRole;

typedef struct {
    Str text;
    struct Image *image; // NULL for a text
} ContentPart;

typedef struct {
    Str id, name;
    const Json *arguments; // an object, or NULL for none
    Str arguments_text;    // optional: as the client wrote them
} MessageToolCall;

typedef struct {
    MessageRole role;
    Str other_role; // its name, for MESSAGE_OTHER

    // A user's or a tool's message that has images is in parts, and its `content` is empty.
    Str content;
    const ContentPart *parts;
    size_t part_count;

    Str reasoning, name, tool_call_id; // optional
    const MessageToolCall *tool_calls;
    size_t tool_call_count;
} ChatMessage;

static inline Str message_role_name(const ChatMessage *message) {
    static const char *const names[] = {"system", "user", "assistant", "tool"};
    return message->role >= MESSAGE_OTHER ? message->other_role : str_from(names[message->role]);
}

enum {
    MAX_TOOL_NAME_BYTES = 256
};

typedef struct {
    Str name;
    Str description;        // optional
    const Json *parameters; // a schema, or NULL
    bool is_strict;         // its calls are held to that schema, which must be enforceable

    // As in vLLM, a template sees null for a member that the client has set to null.
    bool has_null_description, has_null_parameters;
} Tool;

typedef struct {
    Tool *items;
    size_t count;
} ToolList;

// The first tool of this name, or NULL. `tools` may be NULL.
static inline const Tool *tool_list_find(const ToolList *tools, Str name) {
    for (size_t i = 0; tools && i < tools->count; i++)
        if (str_equal(tools->items[i].name, name))
            return &tools->items[i];
    return NULL;
}

typedef enum {
    THINKING_DEFAULT,
    THINKING_ON,
    THINKING_OFF,
} Thinking;

typedef struct {
    // System messages may stand anywhere, and there need be no user message.
    const ChatMessage *messages;
    size_t message_count;
    ToolList tools;
    const Json *documents; // an array of {title, text}, or NULL

    // The template's further variables. Each of these wins over those before it, and all of them
    // over the engine's defaults.
    Thinking thinking;            // sets enable_thinking
    const char *reasoning_effort; // or NULL
    const Json *template_kwargs;  // an object, or NULL

    bool add_generation_prompt;
    bool continue_final_message; // the prompt ends where that message's content does
    bool add_special_tokens;     // what the tokenizer puts around a text, such as a BOS
} Chat;

// How to steer and read a reply to a Chat.
typedef struct {
    bool split_reasoning;   // or else it is content, tags and all
    bool continues_message; // which may have left a quotation open

    bool has_thinking_budget;
    int thinking_budget; // after this many tokens of reasoning, the answer must begin

    const ToolList *tools; // borrowed until the stream is closed; with NULL, calls stay text
    bool bars_other_tools; // a call can name no tool but these
    bool must_call;        // the answer is calls, held to what can be enforced of their schemas
    Str forced_tool;       // of this tool, unless it is empty
    bool single_call;      // the reply ends with its first call
} ChatParams;

typedef enum {
    PIECE_REASONING,
    PIECE_CONTENT,
    PIECE_CALL,      // a call begins, and the text is the tool's whole name
    PIECE_ARGUMENTS, // more of the last call's JSON object, which stays open if the call is cut off
} PieceKind;

// A stretch of a reply. Its text is whole characters, and never empty.
typedef struct {
    PieceKind kind;
    Str text;
} Piece;
