// What a request's reader is told.
#pragma once

#include "engine/types/chat.h"
#include "engine/types/sampling.h"

typedef enum {
    EVENT_PROMPT_TOKEN, // only with prompt_logprobs, and before any EVENT_TOKEN
    EVENT_TOKEN,        // one for each generated token, the one that stops the reply included
    EVENT_END,          // the last event, and the only one if max_tokens is 0 and nothing is scored
} EventKind;

typedef enum {
    FINISH_NONE,
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_REPETITION,
    FINISH_ERROR, // see engine_explain_error, unless the event `is_stuck`
} Finish;

// Tokens of a prompt that came from the prefix cache, and so were not computed.
typedef struct {
    int exact, approximate;
} Reuse;

// Its pointers are valid until the next call on the stream.
typedef struct {
    EventKind kind;
    Token token;
    double time; // clock_seconds() when it was made, however late it is read
    Reuse reuse;
    size_t backlog_bytes; // that hold the stream's unread events; they grow behind a slow reader

    // EVENT_TOKEN: the text that this token releases, in whole characters. What may yet turn out to
    // be a stop string is held back, and the last token releases all that is left.
    Str text;

    // With ChatParams: all that the token releases, in order. `text` is then only the content, and
    // only that can match a stop string.
    const Piece *pieces;
    size_t piece_count;
    bool is_reasoning;    // the reasoning has begun, and is not known to be over
    int reasoning_tokens; // that are now known to be such: this one, or some that were in doubt
    bool is_forced_close; // the token is a </think> that the server has written
    bool awaits_tools;    // the reply stops here, having made calls that are all whole

    // The model's own log-probabilities, before penalties, bias and temperature. They are finite.
    float logprob;
    const TokenScore *top; // best first, or as the request has listed them
    int top_count;
    int rank; // EVENT_PROMPT_TOKEN: the token's, from 1

    // Set on the last EVENT_TOKEN and on EVENT_END. FINISH_ERROR comes only on EVENT_END.
    Finish finish;
    Str stop_string;  // the one that matched, or empty
    Token stop_token; // the one of stop_token_ids that matched, or -1
    bool is_stuck;    // no token can keep the answer in its form
} Event;

// How far a request has come through its prompt. The words are llama.cpp's.
typedef struct {
    int total;      // tokens
    int cached;     // of them, those that the prefix cache has spared it
    int processed;  // the cached ones too; it never falls, and is `total` by the first EVENT_TOKEN
    double seconds; // from when it left the queue until it got that far
} PromptProgress;
