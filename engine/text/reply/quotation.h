// Follows Markdown's code spans and fences, byte by byte, to tell whether a tag is being quoted.
//
// It keeps to CommonMark, but for four habits of models: a fence that opens after some text, one
// that closes right after a call, one inside another, and a lone backtick before a span. It cannot
// know whether what is open will ever be closed; its users see to that. A zeroed Quotation is at
// the start of a text.
#pragma once

#include "engine/base/str.h"

// Of backticks or of tildes.
typedef struct {
    char mark, before;
    size_t length;
    size_t column, depth; // the latter in block quotes
    bool begins_line;     // but for the marks of lists and block quotes
} DelimiterRun;

typedef struct {
    enum {
        QUOTE_NONE,
        QUOTE_SPAN,
        QUOTE_FENCE,
    } kind;
    DelimiterRun opener;
    size_t inner_fences; // that are open in the fence
    DelimiterRun run;    // that the text ends with, if its length is not 0

    // Of the last line.
    size_t column, depth;
    char last_byte;
    bool has_bullet, has_text, begins_with_tag;
    bool may_be_code; // a blank line or indented code is before it, and it has no text further left
    bool has_opener, has_info; // the latter if at most a word follows the opener
    bool has_closer;           // of the fence, and only spaces since
} Quotation;

typedef enum {
    QUOTE_GOES_ON, // or there was none
    QUOTE_CLOSED,
    QUOTE_LAPSED, // what opened it was a lone run of backticks
} QuoteStep;

// What becomes of the quotation that was open. Another may open with the same byte.
QuoteStep quotation_add(Quotation *quotation, char byte);
void quotation_add_text(Quotation *quotation, Str text);

// Whether a tag that came next would be in an open quotation.
bool quotation_is_open(const Quotation *quotation);

// Whether it would be on a line of an indented code block that begins with a tag.
bool quotation_is_indented(const Quotation *quotation);

enum {
    MIN_FENCE_LENGTH = 3
};
