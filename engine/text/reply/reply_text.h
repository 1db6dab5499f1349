// Turns a reply's bytes, token by token, into text that is safe to send: whole characters, and
// nothing that may yet prove to be part of a stop string.
#pragma once

#include "engine/base/memory.h"
#include "engine/base/str.h"

typedef struct {
    Str text;
    size_t *fallback; // [size]: the longest proper prefix that ends at each byte
    size_t matched;   // how much of it the reply ends with
} StopString;

typedef struct {
    Arena arena; // owns the stop strings
    StopString *stops;
    size_t stop_count;
    bool keep_stop; // a stop string that matches is part of the text

    Buffer broken; // the start of a character
    Buffer text;   // what the last call released, and then what it held back
    size_t released;
} ReplyText;

// Copies the stop strings, which are not empty.
ReplyText reply_text_create(const Str *stops, size_t stop_count, bool keep_stop);
void reply_text_free(ReplyText *reply);

typedef struct {
    Str text; // valid until the next call
    Str stop; // the string that has ended the reply, or empty
} ReleasedText;

// Without `may_stop`, a stop string that ends in these bytes is passed over. With `is_last`,
// nothing is held back, and any further bytes begin afresh.
ReleasedText reply_text_add(ReplyText *reply, Str bytes, bool may_stop, bool is_last);
