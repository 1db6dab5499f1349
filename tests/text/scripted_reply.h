// Feeds a reply parser what a model might have written, and writes down what comes out.
#pragma once

#include "engine/text/reply/reply_parser.h"

typedef struct {
    Str output;
    Finish finish;
    ReplyStart start;
    ChatParams params;
    const ToolSyntax *syntax;
    Str stop; // or empty
    bool has_grammar;
} Script;

// Where the output is cut into tokens: after `first` bytes, and then after every `size`.
typedef struct {
    size_t first, size;
    bool has_think_token; // </think> is one token, wherever it stands
} Split;

typedef struct {
    // Each run of pieces of one kind comes after a mark: {R} reasoning, {C} content, {F} a call's
    // name, {A} its arguments. The last mark is {stop}, {tools} or {cut}.
    Buffer text;
    PieceKind last_kind;
    size_t most_held; // the most bytes that were fed in a row and released nothing

    Buffer reasoning, content;
    int reasoning_tokens;
    Buffer arguments; // of each call, after a form feed
    bool awaits_tools;
} Transcript;

Transcript transcribe(const Script *script, Split split);
void transcript_free(Transcript *transcript);
