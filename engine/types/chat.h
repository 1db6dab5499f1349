// Conversations and their replies, in no API's dialect.
#pragma once

#include "engine/base/json.h"
#include "engine/types/images.h"

typedef enum {
    THINKING_DEFAULT,
    THINKING_ON,
    THINKING_OFF,
} Thinking;

typedef struct {
    // An array of {role, content, reasoning_content, tool_calls}, in the form that templates take.
    // System messages may stand anywhere, and there need be no user message. A role may be one of
    // the template's own.
    const Json *messages;
    // The content of a user's or a tool's message may be a list of {type: "text", text} and of
    // {type: "image"}, which stands for the next of these. NULL if there is none.
    const ImageList *images;
    const Json *tools;     // an array of {type, function: {name, description, parameters}}, or NULL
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

enum {
    MAX_TOOL_NAME_BYTES = 256
};

// How to steer and read a reply to a Chat.
typedef struct {
    bool split_reasoning;   // or else it is content, tags and all
    bool continues_message; // which may have left a quotation open

    bool has_thinking_budget;
    int thinking_budget; // after this many tokens of reasoning, the answer must begin

    // As in Chat, and borrowed until the stream is closed. With NULL, calls stay text. A function
    // that is "strict" is held to its schema, or refused if that cannot be enforced.
    const Json *tools;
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
