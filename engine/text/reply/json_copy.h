// Copies one JSON value while it is being written, in the layout of Python's json.dumps. What has
// been copied is always the beginning of valid JSON.
//
// It mends the slips that have only one meaning: Python's quotes and words, a comma before a
// closing bracket, and control characters and stray backslashes in a string.
#pragma once

#include "engine/text/reply/scanner.h"

// A zeroed JsonCopy is before its value.
typedef struct {
    enum {
        COPY_AT_VALUE,
        COPY_AT_ITEM, // or at a key, or at the closing bracket
        COPY_AT_COLON,
        COPY_AFTER_VALUE,
        COPY_IN_STRING,
        COPY_IN_WORD, // or in a number
    } phase;
    Buffer closers;  // of the open arrays and objects, the innermost last
    bool owes_comma; // which is copied only once an item follows
    bool is_key;
    char quote;
    Buffer word;
} JsonCopy;

typedef enum {
    COPY_GOES_ON, // the scanner has starved
    COPY_WHOLE,   // and the JsonCopy is ready for another value
    COPY_MALFORMED,
} CopyStep;

CopyStep json_copy(JsonCopy *copy, Scanner *scanner, Buffer *out);
void json_copy_free(JsonCopy *copy);

// Whether all of `text` is one value.
bool json_copy_whole(Str text, Buffer *out);
